"""Relates transcripts to each other: which has a request's original, and which continues which."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import repeat

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.request import Request
from warmline.history.client import KEY_BYTES, Lead, Transcript, numbers
from warmline.history.collapses import Series
from warmline.history.digest import Digest, Entry, ending_mark

LONGEST_REPLY_S = 3600
# A fork with less of its parent's prompt than this was given only a part, or a digest, of it.
LEAST_INHERITED = 0.9

Outputs = dict[int, int]  # output tokens, by key
Read = Callable[[str], Transcript]


class Supplement(Struct, frozen=True, gc=False):
    """What other transcripts add to a series."""

    outputs: Outputs  # of the requests for which a copy has a fuller count
    predecessor: Request | None  # of the first request
    project: str | None  # the session's project, if a subagent started in another folder
    caching_models: list[str] = []  # these read nothing here, but read elsewhere

    def apply_to(self, series: Series) -> None:
        requests = series.requests
        series.hides_writes |= dict.fromkeys(self.caching_models, True)
        for request, key in zip(requests, numbers(series.keys), strict=True):
            request.project = self.project or request.project
            if key in self.outputs:
                request.usage = replace(request.usage, output=self.outputs[key])
        if self.predecessor:  # it goes last, so that no position moves
            requests[0].previous = len(requests)
            requests.append(replace(self.predecessor, previous=None))


class Source(Struct, frozen=True, gc=False):
    """One series of one transcript."""

    path: str
    number: int  # of the series
    digest: Digest
    copies: frozenset[int] = frozenset()  # the keys that an earlier source accounts for
    supplement: Supplement | None = None


def sources_of(entries: Mapping[str, Entry], read: Read) -> Iterator[Source]:
    """Main conversations come before subagents, but the sources are not in order of time."""
    related, alone = _split_by_shared_keys(entries)
    originals, copied_outputs = _assign_copies(_originals_first(related, entries))
    originals += alone
    forerunners = cache(lambda: _Forerunners(entries, read))  # most histories have no lead
    projects = cache(lambda: _projects(originals))
    caching = _models_that_only_read(originals)
    for position, source in sorted(enumerate(originals), key=_kind):
        digest, project, predecessor = source.digest, None, None
        if digest.is_subagent:
            project = projects().get(digest.sessions[0])
            project = None if project == digest.project else project
        if (lead := entries[source.path].lead) and (lead.forked_at or not digest.is_subagent):
            predecessor = forerunners().find(source, lead)
        copied = copied_outputs.get(position)
        outputs = _fuller_outputs(digest, copied) if copied else {}
        missing = _never_read(digest, caching) if caching else []
        if outputs or predecessor or project or missing:
            yield replace(source, supplement=Supplement(outputs, predecessor, project, missing))
        else:
            yield source


def _kind(placed: tuple[int, Source]) -> int:
    return 2 * placed[1].number + placed[1].digest.is_subagent


def _split_by_shared_keys(entries: Mapping[str, Entry]) -> tuple[list[Source], list[Source]]:
    """The sources that have a request in common with another, and the many that need no ranking."""
    sources = [
        Source(path, number, digest, entries[path].borrowed)
        for path in sorted(entries)  # or the order would depend on which files had changed
        for number, digest in enumerate(entries[path].digests)
        if digest
    ]
    seen, shared = set[int](), set[int]()
    all_keys = [numbers(source.digest.keys) for source in sources]
    for keys in all_keys:
        known = len(seen)
        seen.update(keys)
        if len(seen) - known < len(keys):
            shared.update(keys)
    related, alone = list[Source](), list[Source]()
    for source, keys in zip(sources, all_keys, strict=True):
        (alone if not shared or shared.isdisjoint(keys) else related).append(source)
    return related, alone


def _projects(sources: list[Source]) -> dict[str, str]:
    mains = (each.digest for each in reversed(sources) if not each.digest.is_subagent)
    return {digest.sessions[-1]: digest.project for digest in mains}


def _models_that_only_read(sources: list[Source]) -> set[str]:
    """The models whose endpoint has a cache, but has never reported a write to it."""
    reading, writing = set(), set()
    for source in sources:
        for tally in source.digest.tallies:
            if tally.model in writing:
                continue
            if tally.usage.cache_write:
                writing.add(tally.model)
            elif tally.usage.cache_read:
                reading.add(tally.model)
    return reading - writing


def _never_read(digest: Digest, models: set[str]) -> list[str]:
    used = {tally.model for tally in digest.tallies} & models
    return sorted(used - {tally.model for tally in digest.tallies if tally.usage.cache_read})


def _originals_first(sources: list[Source], entries: Mapping[str, Entry]) -> list[Source]:
    """A file with no times or no chain is a log of a session, and ranks below the session's own."""
    ranked = sorted(
        (
            source.number,
            (not source.digest.start, entries[source.path].is_unchained),
            source.digest.is_subagent,
            entries[source.path].marked_copies,
            source.digest.start,
            source.digest.end,
            source.path,
            source,
        )
        for source in sources
    )
    families: defaultdict[object, list[Source]] = defaultdict(list)
    for number, is_log, is_subagent, marked, _, _, path, source in ranked:
        opening = path if is_subagent else source.digest.keys[:KEY_BYTES]
        families[number, is_log, marked, opening].append(source)
    for family in families.values():
        if len(family) > 1:
            # A fork copies all of its parent's requests, and is then used at once. So where two
            # transcripts diverge, the parent is the one that goes on later, or not at all.
            family.sort(key=lambda each: [-end for end in numbers(each.digest.ends_ms)])
    return [source for family in families.values() for source in family]


def _assign_copies(sources: list[Source]) -> tuple[list[Source], dict[int, Outputs]]:
    """Gives each request to the first source that holds it, and notes its copies' top output."""
    originals: list[Source] = []
    owners: dict[int, int] = {}  # for each key, the position of its source in `originals`
    copied: defaultdict[int, Outputs] = defaultdict(dict)
    for source in sources:
        position, keys = len(originals), numbers(source.digest.keys)
        firsts = list(map(owners.setdefault, keys, repeat(position)))
        if (own := firsts.count(position)) < len(keys):
            copies = []
            for first, (key, output) in zip(firsts, _outputs(source.digest), strict=False):
                if first != position:
                    copies.append(key)
                    if output > copied[first].get(key, 0):
                        copied[first][key] = output
            source = replace(source, copies=source.copies.union(copies))
        if own:
            originals.append(source)
    return originals, copied


def _fuller_outputs(digest: Digest, copied: Outputs) -> Outputs:
    """An original can be logged before its reply ends, while a copy has the final count."""
    return {key: copied[key] for key, output in _outputs(digest) if copied.get(key, 0) > output}


def _outputs(digest: Digest) -> Iterator[tuple[int, int]]:
    return zip(numbers(digest.keys), numbers(digest.outputs), strict=False)


class _Forerunners:
    """Finds the request in another transcript that a transcript's first request follows."""

    def __init__(self, entries: Mapping[str, Entry], read: Read) -> None:
        self._read = lru_cache(4)(read)  # one parent can have many forks
        self._by_folder: defaultdict[str, list[tuple[str, Digest]]] = defaultdict(list)
        self._by_ending: defaultdict[int, list[str]] = defaultdict(list)
        for path, entry in entries.items():
            if (digest := entry.digests[0]) and not digest.is_subagent:
                self._by_folder[os.path.dirname(path)].append((path, digest))
            if digest:
                for mark in entry.ending_marks:
                    self._by_ending[mark].append(path)

    def find(self, source: Source, lead: Lead) -> Request | None:
        if lead.replied_at:
            beside = self._by_folder[os.path.dirname(source.path)]
            paths = [
                path
                for path, digest in beside
                if digest.start <= lead.replied_at <= digest.end + LONGEST_REPLY_S
            ]
        else:
            paths = self._by_ending[ending_mark(lead.name)]
        found = (self._named(path, lead) for path in sorted(paths) if path != source.path)
        return next((each for each in found if each and each.start < source.digest.start), None)

    def _named(self, path: str, lead: Lead) -> Request | None:
        transcript = self._read(path)
        requests = Series(transcript).requests
        if lead.forked_at:
            last = next((each for each in reversed(requests) if each.end <= lead.forked_at), None)
            inherits = last and lead.prompt_tokens >= LEAST_INHERITED * last.usage.prompt_tokens
            return last if inherits else None
        if lead.replied_at:
            return next((each for each in reversed(requests) if each.message_id == lead.name), None)
        return requests[transcript.endings[lead.name]] if lead.name in transcript.endings else None
