"""A history: every request of some transcripts, each counted once."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import inf
from pathlib import Path
from zlib import crc32

from msgspec import Struct
from msgspec.msgpack import encode
from msgspec.structs import replace

from warmline.core.collapse import Collapse
from warmline.core.request import Request
from warmline.errors import WarmlineError
from warmline.history.client import Client, Transcript, numbers, unpack
from warmline.history.collapses import Series
from warmline.history.digest import Digest, Entry, digest_of
from warmline.history.files import (
    CANNOT_READ,
    File,
    Job,
    check_size,
    default_places,
    find_files,
    given_places,
    has_unknown_format,
    parser_of,
    scan,
    scan_file,
)
from warmline.history.index import Index, damaged_record
from warmline.history.sources import Source, sources_of

Progress = Callable[[int, int], None]  # is told how many bytes have been read, and of how many


class Scope(Struct, frozen=True):
    """The period and the project that a report is limited to."""

    since: float = 0
    until: float = inf
    project: str = ""

    def covers(self, project: str, time: float) -> bool:
        return self.since <= time < self.until and is_in(project, self.project)


class History:
    def __init__(self, index: Index) -> None:
        self.index, self.warnings = index, index.warnings
        self.places: list[str] = []
        self.entries: dict[str, Entry] = {}
        self.files: dict[str, File] = {}  # a deleted transcript has an entry but no file
        self.ledger_collapses: list[Collapse] = []  # of API requests that were never logged
        self.totals: list[Digest] = []  # all that is left of the API requests of deleted files
        self._stamps: dict[str, str] = {}  # of each file, when its entry was made
        self._sources: list[Source] = []

    @cached_property
    def names(self) -> dict[str, str]:
        """The names that the user gave to sessions, by session."""
        return {id_: name for entry in self.entries.values() for id_, name in entry.names.items()}

    def requests(
        self,
        since: float = 0,
        until: float = inf,
        project: str = "",
        client: str = "",
        without: str = "",
    ) -> Iterator[Request]:
        """The requests come transcript by transcript, and so not in order of time."""
        for source in self.sources(since, until, project):
            if (client and source.digest.client != client) or source.digest.client == without:
                continue
            series, indexes = self.select(source, since, until)
            for index in indexes:
                request = series.requests[index]
                if request.previous is not None:
                    request.previous_end = series.requests[request.previous].end
                yield request

    def digests(self, since: float = 0, until: float = inf, project: str = "") -> Iterator[Digest]:
        for source in self.sources(since, until, project):
            if since <= source.digest.start and source.digest.end < until:
                digest = self._adjusted(source) if source.copies else source.digest
            else:
                digest = self._digest(source, since, until)
            if digest:
                yield digest
        for digest in self.totals:
            if digest.end >= since and digest.start < until and is_in(digest.project, project):
                yield digest

    def sources(self, since: float = 0, until: float = inf, project: str = "") -> list[Source]:
        found = [s for s in self._sources if s.digest.end >= since and s.digest.start < until]
        return [s for s in found if is_in(s.digest.project, project)] if project else found

    def select(
        self, source: Source, since: float = 0, until: float = inf
    ) -> tuple[Series, list[int]]:
        """A source's series, and the positions of its own requests in the period."""
        series = Series(self.transcript(source.path), source.number)
        wanted = [i for i, request in enumerate(series.requests) if since <= request.start < until]
        if source.supplement and series.requests:
            source.supplement.apply_to(series)
        if not source.copies:
            return series, wanted
        # Another run may have stored a newer transcript, so the digest's keys could be out of step.
        keys = numbers(series.keys)
        return series, [index for index in wanted if keys[index] not in source.copies]

    def transcript(self, path: str) -> Transcript:
        transcript = self.index.transcript(path)
        if not transcript and path in self.files:
            records = scan_file(Job(self.files[path])).records
            transcript = unpack(records[-1].transcript, Transcript) if records else None
        if not transcript:
            self.warnings.append(damaged_record(path))
        return transcript or Transcript([])

    def load(
        self,
        places: list[str],
        files: list[File],
        keeps_deleted: bool = True,
        progress: Progress | None = None,
    ) -> None:
        """Takes what the index has for these places, and reads the files that have changed."""
        check_size(files)
        self.places, self.files = places, {file.path: file for file in files}
        changed = set()
        for place in places:
            for path, stamp, entry in self.index.entries(place):
                file = self.files.get(path)
                is_current = file.stamp == stamp if file else keeps_deleted
                if is_current and (entry := entry or self.index.rebuild_entry(path, stamp)):
                    self.entries[path], self._stamps[path] = entry, stamp
                else:
                    changed.add(path)
        jobs = [
            Job(file, *self.index.progress(file.path, parser_of(file.client)))
            if file.path in changed
            else Job(file)
            for file in files
            if file.path not in self.entries
        ]
        self._scan(jobs, keeps_deleted, progress or (lambda done, total: None))
        found = sources_of(self.entries, self.transcript)
        self._sources = [self._supplemented(each) if each.supplement else each for each in found]

    def _scan(self, jobs: list[Job], keeps_deleted: bool, progress: Progress) -> None:
        done, total = 0, sum(job.file.size for job in jobs)
        for size, records, problems in scan(jobs, lambda: progress(0, total)):
            self.warnings += problems
            self.index.save(records)
            for record in records if keeps_deleted else records[-1:]:
                if entry := unpack(record.entry, Entry):
                    self.entries[record.path], self._stamps[record.path] = entry, record.stamp
            done += size
            progress(done, total)
        self.index.flush()

    def _supplemented(self, source: Source) -> Source:
        whole = self._adjusted(replace(source, copies=frozenset()))
        return replace(source, digest=whole or source.digest)

    def _adjusted(self, source: Source) -> Digest | None:
        """A source's digest without its copies and with its supplement. The index keeps it."""
        entry = self.entries[source.path]
        mark = crc32(encode((source.number, sorted(source.copies), source.supplement)))
        if mark not in entry.adjusted and (digest := self._digest(source, 0, inf)):
            entry.adjusted[mark] = digest
            self.index.amend(source.path, self._stamps[source.path], entry)
        return entry.adjusted.get(mark)

    def _digest(self, source: Source, since: float, until: float) -> Digest | None:
        series, indexes = self.select(source, since, until)
        return digest_of(series, indexes) if indexes else None


def load_history(
    clients: Sequence[Client],
    index: Index,
    paths: Sequence[Path],
    progress: Progress | None = None,
    only: Client | None = None,
) -> History:
    """Reads these paths as they are now or, given none, all that the default places ever held.

    With `only`, the other clients' files are recognised but left out.
    """
    history, first = History(index), only or clients[0]
    if not paths:
        places = {client: default_places(client) for client in ([only] if only else clients)}
        files = [f for c in places for f in find_files([c], places[c], history.warnings)]
        history.load([place for each in places.values() for place in each], files, True, progress)
        return history
    given, unreadable = given_places(clients, paths), list[str]()
    files = [each for each in find_files(clients, given, unreadable) if only in (None, each.client)]
    if not files and unreadable and all(map(os.path.isfile, given)):
        raise WarmlineError(" ".join(unreadable))
    if not files and not unreadable:
        raise WarmlineError(
            f"There is no {f'{only.title} ' if only else ''}transcript (*{first.suffix}) in "
            f"{', '.join(map(str, paths))}. "
            f"{first.title} keeps them in {default_places(first)[0]}; give no path to read those."
        )
    history.warnings += unreadable
    history.load(given, files, False, progress)
    refusals = [each for each in history.warnings if each.startswith(CANNOT_READ)]
    if refusals and not history.entries and all(map(os.path.isfile, given)):
        raise WarmlineError(" ".join(refusals))
    _check_given_files(history, clients)
    return history


def _check_given_files(history: History, clients: Sequence[Client]) -> None:
    """A file that is no transcript is a warning among real transcripts, and an error alone.

    The files inside a folder are checked only if nothing in it held a request.
    """
    is_empty = not history.sources()
    for path in history.files if is_empty else history.places:
        entry, file = history.entries.get(path), history.files.get(path)
        if not entry or not file or any(entry.digests):
            continue
        is_unknown = file.client.opening and has_unknown_format(path, clients)
        is_broken = entry.damage.skipped_lines or not file.client.owns(path)
        if is_unknown or (is_broken and path in history.places):
            others = ", ".join(each.title for each in clients if each is not file.client)
            known = f", nor in another format that warmline knows ({others})" * bool(others)
            problem = (
                f"{path} is not a {file.client.title} transcript{known}: it holds no request. "
                f"Give a {file.client.suffix} file with one record a line, or a folder of them."
            )
            if is_empty and path in history.places:
                raise WarmlineError(problem)
            history.warnings.append(problem)
            if is_empty:
                return


def may_be_in(entry: Entry, project: str) -> bool:
    """A transcript with no request has no known project, and so may be in any."""
    projects = [digest.project for digest in entry.digests if digest]
    return not project or not projects or any(is_in(each, project) for each in projects)


def is_in(project: str, wanted: str) -> bool:
    """A path matches the projects under it. Other text matches a part of a name, in any case."""
    if os.path.isabs(wanted):
        return f"{project}{os.sep}".startswith(f"{wanted.rstrip(os.sep)}{os.sep}")
    return wanted.lower() in project.lower()
