"""What reports need from a transcript. The index stores it, so a repeat run unpacks few requests.

A digest holds no prices, beats or local times, because those can change while a transcript does
not. It is derived from the stored requests alone, and is rebuilt when the rules change.
"""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from zlib import crc32

from msgspec import Struct, msgpack
from msgspec.structs import replace

from warmline.core.cache import TIER_TOPS
from warmline.core.collapse import Shortfall
from warmline.core.request import MAIN, MOST_OPENING_TOKENS, Preceding, Request, Usage
from warmline.core.timing import QUARTER_S, QUIET_S
from warmline.history.client import KEY_BYTES, Damage, Lead, Transcript, keys_of, numbers
from warmline.history.collapses import Resending, Series
from warmline.providers.registry import diagnose

# Raise this with any change to the detector, to collapses.py or to this module. A new release of
# warmline rebuilds the digests too.
RULES_VERSION = 13

_Group = tuple[str, str, bool, str, str | None, str, bool, int, int]  # what a tally's passes share
# The requests on the two sides of a gap. The second is None if the thread has not come back.
GapSides = tuple[Request, Request | None]


class Tally(Struct, array_like=True, gc=False):
    """The sum of the requests that share a session, a version, a quarter hour and a price."""

    session: str
    time: int
    provider: str
    model: str
    prompt_tokens: int  # the top of their price tier
    fast: bool
    us_only: bool
    requests: int
    usage: Usage
    client: str
    version: str | None


class LongGap(Struct, frozen=True, array_like=True, gc=False):
    """A gap that outlasted the cache's lifetime."""

    session: str
    thread: str
    start: float
    end: float
    is_lost: bool  # the request that ended the gap collapsed
    has_visible_beats: bool  # beats that are turns of the conversation came within the gap


class Digest(Struct, array_like=True, gc=False):
    start: float
    end: float  # the last request's start
    sessions: list[str]  # in order of appearance
    keys: bytes  # one for each request of the series, in order
    project: str
    is_subagent: bool
    opening_tokens: int  # the size of the series' first prompt, which stands for its fixed prefix
    opening_unread_tokens: int  # what that request paid for anew, if it is among these
    tallies: list[Tally]
    shortfalls: list[Shortfall]
    resendings: list[Resending]
    packed_rebuilds: bytes
    long_gaps: list[LongGap]
    visible_beats: int
    packed_pauses: bytes
    # These hold one number for each key, by which a request is compared with its copies.
    outputs: bytes
    ends_ms: bytes

    @property
    def client(self) -> str:
        return self.tallies[0].client

    def rebuilds(self) -> list[Request]:
        return msgpack.decode(self.packed_rebuilds, type=list[Request])

    def pauses(self) -> list[GapSides]:
        """Each gap over `QUIET_S`, and the open gap at the end of each thread."""
        return msgpack.decode(self.packed_pauses, type=list[GapSides])


class Entry(Struct, array_like=True, gc=False):
    """What every report loads of a transcript."""

    ending_marks: list[int]  # checksums of the last row ids, for finding resumed sessions
    digests: Sequence[Digest | None]  # one for each series
    damage: Damage
    marked_copies: int
    lead: Lead | None
    is_unchained: bool
    names: dict[str, str]
    # Digests that allow for other transcripts, by a checksum of what those take away and add.
    adjusted: dict[int, Digest] = {}
    borrowed: frozenset[int] = frozenset()  # the keys of the requests that never count here


def entry_of(transcript: Transcript) -> Entry:
    digests = [
        digest_of(Series(transcript, number), range(len(requests))) if requests else None
        for number, requests in enumerate((transcript.requests, transcript.relayed))
    ]
    marks = list(map(ending_mark, transcript.endings))
    return Entry(
        marks,
        digests,
        transcript.damage,
        transcript.marked_copies,
        transcript.lead,
        transcript.is_unchained,
        transcript.names,
        borrowed=frozenset(numbers(keys_of(transcript.borrowed))),
    )


def ending_mark(row_id: str) -> int:
    return crc32(row_id.encode())


def digest_of(series: Series, indexes: Sequence[int]) -> Digest:
    """Digests the requests at these positions. The others still serve as predecessors."""
    requests, shortfalls = series.requests, dict(series.shortfalls(indexes))
    chosen = [requests[index] for index in indexes]
    rebuilds, long_gaps, visible_beats = [], [], 0
    pauses: list[GapSides] = []
    for index, request in zip(indexes, chosen, strict=True):
        if is_rebuild := request.previous is None or request.events & Preceding.COMPACTION:
            rebuilds.append(_kept(request))
        elif request.events >= Preceding.BEAT and request.is_beat:
            visible_beats += 1
            continue
        if request.previous is None:
            continue
        previous = opener = requests[request.previous]
        if previous.events >= Preceding.BEAT:
            opener = _before_beats(requests, request.previous)
        gap_s = request.start - opener.start
        if gap_s > QUIET_S:
            pauses.append((_kept(opener), _kept(request)))
        if opener.ttl_s and gap_s > opener.ttl_s and not is_rebuild:
            gap = (opener.start, request.start, index in shortfalls, opener is not previous)
            beaten = opener if opener.is_api else request  # a program can change processes
            long_gaps.append(LongGap(beaten.session, beaten.thread, *gap))
    # A compaction can cut the chain, so a thread's last request is found by order instead.
    own = range(len(series.keys) // KEY_BYTES)  # a predecessor from another file comes after these
    latest = {requests[index].thread: index for index in own}
    ends = sorted(set(latest.values()).intersection(indexes))
    pauses += [(_kept(_before_beats(requests, index)), None) for index in ends]
    starts, tallies = [request.start for request in chosen], _tallies(chosen)
    first = requests[0].usage
    opening = first.prompt_tokens
    if not requests[0].is_api:  # a program's fixed prefix can be of any size
        opening = min(opening, MOST_OPENING_TOKENS)
    return Digest(
        min(starts),
        max(starts),
        list(dict.fromkeys(tally.session for tally in tallies)),
        series.keys,
        requests[0].project,
        requests[0].thread != MAIN,
        opening,
        max(0, opening - first.cache_read) if indexes[0] == 0 else 0,
        tallies,
        list(map(_kept_shortfall, shortfalls.values())),
        _resendings(series, indexes),
        msgpack.encode(rebuilds),
        long_gaps,
        visible_beats,
        msgpack.encode(pauses),
        array("q", [request.usage.output for request in chosen]).tobytes(),
        array("q", [int(request.end * 1000) for request in chosen]).tobytes(),
    )


def _resendings(series: Series, indexes: Sequence[int]) -> list[Resending]:
    """Sums them by thread, quarter hour and price. With caching off, every request is one."""
    runs: dict[object, Resending] = {}
    for one in series.resendings(indexes):
        request, slip = one.last, one.slip
        tier = bisect_left(TIER_TOPS, request.usage.prompt_tokens)
        # Each of a program's calls can be a thread, and its session is what reports group by.
        place = request.session if request.is_api else request.thread
        key = (place, request.start // QUARTER_S, request.model, tier, request.fast)
        if run := runs.get((key, slip.cause)):
            billed = total((run.slip.billed, slip.billed))
            slip = replace(slip, billed=billed, new_tokens=run.slip.new_tokens + slip.new_tokens)
            one = Resending(request, run.requests + 1, slip)
        runs[key, slip.cause] = one
    return list(runs.values())


def _kept(request: Request) -> Request:
    """A copy for a digest. Reports hold all digests at once, and need no message id."""
    return replace(request, message_id="")


def _kept_shortfall(shortfall: Shortfall) -> Shortfall:
    request, previous = _kept(shortfall.request), _kept(shortfall.previous)
    return replace(shortfall, request=request, previous=previous, diagnosis=diagnose(shortfall))


def _before_beats(requests: Sequence[Request], index: int) -> Request:
    """The request that opened a gap. A beat that is a turn neither ends a gap nor opens one."""
    while (request := requests[index]).is_beat and request.previous is not None:
        if request.previous >= index:  # damaged ids can make a loop
            break
        index = request.previous
    return request


def _tallies(requests: list[Request]) -> list[Tally]:
    groups: defaultdict[_Group, list[Usage]] = defaultdict(list)
    later_passes = Counter[_Group]()  # these are billed, but are no further requests
    latest, usages = None, list[Usage]()
    for request in requests:
        if not request.passes:
            group = _group(request, request.model, request.fast, request.usage)
            if group != latest:  # comparing is quicker than hashing, and most are the same
                latest, usages = group, groups[group]
            usages.append(request.usage)
            continue
        for number, each in enumerate(request.passes):
            group = _group(request, each.model, request.is_fast(each.model), each.usage)
            groups[group].append(each.usage)
            later_passes[group] += number > 0
    tallies = []
    for group, usages in groups.items():
        session, provider, us_only, client, version, model, fast, quarter, tier = group
        price_key = (quarter * QUARTER_S, provider, model, TIER_TOPS[tier], fast, us_only)
        count = len(usages) - later_passes.get(group, 0)
        tallies.append(Tally(session, *price_key, count, total(usages), client, version))
    return tallies


def _group(request: Request, model: str, fast: bool, usage: Usage) -> _Group:
    return (
        request.session,
        request.provider,
        request.us_only,
        request.client,
        request.version,
        model,
        fast,
        int(request.start) // QUARTER_S,
        bisect_left(TIER_TOPS, usage.prompt_tokens),
    )


def total(usages: Iterable[Usage]) -> Usage:
    uncached = read = short = long = output = 0
    for usage in usages:
        uncached += usage.input
        read += usage.cache_read
        short += usage.cache_write_short
        long += usage.cache_write_long
        output += usage.output
    return Usage(uncached, read, short, long, output)
