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

from warmline.core.collapse import Shortfall
from warmline.core.request import MAIN, Pass, Preceding, Request, Usage
from warmline.core.timing import QUARTER_S, QUIET_S
from warmline.history.client import Damage, Lead, Transcript
from warmline.history.collapses import Resending, Series

# Raise this with any change to the detector, to collapses.py or to this module. A new release of
# warmline rebuilds the digests too.
RULES_VERSION = 6
# Every long-context price starts above one of these prompt sizes.
TIER_TOPS = (100_000, 128_000, 200_000, 272_000, 10**15)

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
    latest = {each.thread: index for index, each in enumerate(requests)}
    own = set(indexes)
    pauses += [(_kept(_before_beats(requests, i)), None) for i in latest.values() if i in own]
    starts, tallies = [request.start for request in chosen], _tallies(chosen)
    return Digest(
        min(starts),
        max(starts),
        list(dict.fromkeys(tally.session for tally in tallies)),
        series.keys,
        requests[0].project,
        requests[0].thread != MAIN,
        tallies,
        [
            replace(each, request=_kept(each.request), previous=_kept(each.previous))
            for each in shortfalls.values()
        ],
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
        request = one.last
        tier = bisect_left(TIER_TOPS, request.usage.prompt_tokens)
        key = (request.thread, request.start // QUARTER_S, request.model, tier, request.fast)
        if run := runs.get(key):
            billed, new_tokens = total((run.billed, one.billed)), run.new_tokens + one.new_tokens
            one = Resending(request, one.cached_tokens, run.requests + 1, billed, new_tokens)
        runs[key] = one
    return list(runs.values())


def _kept(request: Request) -> Request:
    """A copy for a digest. Reports hold all digests at once, and need no message id."""
    return replace(request, message_id="")


def _before_beats(requests: Sequence[Request], index: int) -> Request:
    """The request that opened a gap. A beat that is a turn neither ends a gap nor opens one."""
    while (request := requests[index]).is_beat and request.previous is not None:
        if request.previous >= index:  # damaged ids can make a loop
            break
        index = request.previous
    return request


def _tallies(requests: list[Request]) -> list[Tally]:
    groups: defaultdict[tuple[str, float, str, str, int, bool, bool, str, str | None], list[Usage]]
    groups, later_passes = defaultdict(list), Counter[object]()
    for request in requests:
        passes: Sequence[Pass | Request] = request.passes or (request,)
        for each in passes:
            model, usage = each.model, each.usage
            quarter, tier = request.start // QUARTER_S, bisect_left(TIER_TOPS, usage.prompt_tokens)
            fast = request.fast and request.is_fast(model)
            group = (
                request.session,
                quarter,
                request.provider,
                model,
                tier,
                fast,
                request.us_only,
                request.client,
                request.version,
            )
            groups[group].append(usage)
            if each is not passes[0]:  # a later pass is billed, but is not a further request
                later_passes[group] += 1
    tallies = []
    for group, usages in groups.items():
        session, quarter, provider, model, tier, fast, us_only, client, version = group
        price_key = (int(quarter) * QUARTER_S, provider, model, TIER_TOPS[tier], fast, us_only)
        count = len(usages) - later_passes.get(group, 0)
        tallies.append(Tally(session, *price_key, count, total(usages), client, version))
    return tallies


def total(usages: Iterable[Usage]) -> Usage:
    uncached = read = short = long = output = 0
    for usage in usages:
        uncached += usage.input
        read += usage.cache_read
        short += usage.cache_write_short
        long += usage.cache_write_long
        output += usage.output
    return Usage(uncached, read, short, long, output)
