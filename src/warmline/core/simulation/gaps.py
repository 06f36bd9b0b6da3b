"""A history as a backtest sees it: each main conversation's requests, and the gaps they open."""

from bisect import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.cache import Price
from warmline.core.collapse import SERVER_LABELS
from warmline.core.forecast.evidence import CacheFinding, cache_finding, continues
from warmline.core.request import MAIN, MOST_OPENING_TOKENS, Pass, Preceding, Request, Usage, Wait
from warmline.core.savings import USUAL_HEAD_TOKENS
from warmline.core.thread import IdleCompaction

# For each session, the times at which real beats hit, in order.
Renewals = Mapping[str, list[float]]

# What a compaction costs, as measured on 162 real ones. The session starts again from its opening
# size, with a summary and files to read anew, and takes a few requests to find its place.
RESTART_TOKENS = 30_000
RESTART_REQUESTS = 3
RESTART_OUTPUT_TOKENS = 300


class Summed(Struct, frozen=True, gc=False):
    """Marks a request whose usage is the sum of several, from the middle of a burst of work."""

    requests: int
    last: Pass  # it gives the price, since the size of the sum would suggest a dearer tier


class TraceRow(Struct, frozen=True, gc=False):
    """A request, and what its history says of the gap that follows it."""

    request: Request
    is_cut: bool = False  # the record stops here, though the session went on
    is_last_of_run: bool = False  # a headless run exits after this request
    is_brief_run: bool = False  # the run is headless, and over before any beat could be due
    parent: str | None = None  # the session that this one is a fork or a resume of
    summed: Summed | None = None

    @property
    def requests(self) -> int:
        return self.summed.requests if self.summed else 1

    @property
    def is_played(self) -> bool:
        return self.request.thread == MAIN and not self.is_brief_run


class Gap(Struct, gc=False):
    """From a request's start to the start of its session's next.

    A policy may see the first five fields. The rest are the future, and are for scoring it.
    """

    request: Request
    ttl_s: int | None  # as logged; None until a write has shown it
    price: Price | None
    finding: CacheFinding | None  # how the request found the cache
    is_last_of_run: bool
    is_cut: bool
    end: float = inf
    next: "Gap | None" = None  # the return, which a fork can make for a session that does not
    is_continued: bool = False  # the return could have used the cache
    is_broken: bool = False  # the server or the log says that the return's prefix had changed
    found: CacheFinding | None = None  # how the return found the cache
    has_outlived: bool = False  # the return hit after the cache's lifetime, with no beat's help
    may_change_ttl: bool = True  # false for an endpoint that reports no writes
    next_session_at: float = inf
    age_s: float = inf  # of the cache at a return that could use it: since a request or real beat
    compaction_usd: float = 0  # for one that the log does not hold, and today's client would make

    def is_left_idle(self, rule: IdleCompaction) -> bool:
        """Whether the client would compact the session in this gap, on its own lifetime."""
        request = self.request
        is_large = request.prefix_tokens >= rule.least_tokens and rule.is_for(request)
        return is_large and request.waits_on is Wait.USER and self.idle_s > rule.after_s

    @property
    def can_hit(self) -> bool:
        """Whether the return would have read a warm cache."""
        return self.is_continued and not self.is_broken

    @property
    def length_s(self) -> float:
        return self.end - self.request.start

    @property
    def idle_s(self) -> float:
        """The time until the return."""
        return self.next.request.start - self.request.start if self.next else inf


def main_gaps(
    rows: Iterable[TraceRow], price: Callable[[TraceRow], Price | None], renewals: Renewals
) -> list[Gap]:
    """The gaps of the main threads, in the order of their starts."""
    gaps: list[Gap] = []
    latest: dict[str, Gap] = {}
    session_starts = []
    for row in sorted((row for row in rows if row.is_played), key=_start):
        request = row.request
        before = latest.get(request.session)
        ttl_s = request.ttl_s or (before.ttl_s if before else None)
        gap = Gap(request, ttl_s, price(row), None, row.is_last_of_run, row.is_cut)
        gap.may_change_ttl = bool(ttl_s)
        latest[request.session] = gap
        gaps.append(gap)
        if before is None:
            session_starts.append(request.start)
            # A live route sees only a new session, and beats on. So this is for scoring alone.
            parent = latest.get(row.parent) if row.parent else None
            if parent and parent.next is None:
                _return_to(parent, gap, renewals)
            continue
        before.end = request.start
        _return_to(before, gap, renewals)
        gap.finding = before.found
    for gap in latest.values():
        position = bisect(session_starts, gap.request.start)
        gap.next_session_at = session_starts[position] if position < len(session_starts) else inf
    return gaps


def with_idle_compactions(
    rows: Sequence[TraceRow],
    gaps: list[Gap],
    rule: IdleCompaction,
    summary_tokens: int,
    until: float,
) -> tuple[list[TraceRow], dict[int, float]]:
    """The rows as a client with idle compaction would have sent them, and what each one cost.

    A compaction shrinks every later request of its session. Costs are by the row's `id(request)`.
    """
    counts = {id(row.request): row.requests for row in rows if row.summed}
    openings: dict[str, int] = {}
    dropped: dict[str, int] = {}  # by session, the logged tokens that its context no longer holds
    restarts: dict[str, int] = {}  # by session, the size at which its next request starts again
    changed: dict[int, Request] = {}
    costs_usd = {}
    for gap in gaps:
        logged, session = gap.request, gap.request.session
        request, opening = logged, openings.setdefault(session, logged.prefix_tokens)
        if logged.after_compact:
            dropped.pop(session, None)
        elif session in dropped:
            is_restart = restarts.pop(session, None) is not None
            request = _shrunk(logged, dropped[session], counts.get(id(logged), 1), is_restart)
            changed[id(logged)] = request
        is_over = gap.next and gap.next.request.after_compact  # the log has this one already
        if is_over or gap.is_cut or logged.start + rule.after_s > until or not gap.price:
            continue
        if (
            replace(gap, request=request).is_left_idle(rule)
            if session in dropped
            else gap.is_left_idle(rule)
        ):
            restarts[session] = tokens = min(opening, MOST_OPENING_TOKENS) + RESTART_TOKENS
            dropped[session] = logged.prefix_tokens - tokens
            extra = RESTART_REQUESTS if gap.next else 0
            read = request.prefix_tokens + extra * tokens
            usage = Usage(0, read, 0, 0, summary_tokens + extra * RESTART_OUTPUT_TOKENS)
            costs_usd[id(request)] = gap.price.cost_usd(usage)
    shrunk = [
        replace(row, request=new) if (new := changed.get(id(row.request))) else row for row in rows
    ]
    return shrunk, costs_usd


def _shrunk(request: Request, tokens: int, requests: int, is_restart: bool) -> Request:
    """A request, or a sum of several, without so many tokens of its context."""
    usage = request.usage
    tokens = min(tokens, max(0, request.prefix_tokens - RESTART_TOKENS))
    cached = max(0, usage.cached_tokens - tokens * requests)
    head = min(usage.cache_read, USUAL_HEAD_TOKENS, cached)
    read = head if is_restart else max(head, usage.cache_read - tokens * requests)
    writes = (0, cached - read) if usage.cache_write_long else (cached - read, 0)
    return replace(
        request,
        usage=Usage(usage.input, read, *writes, usage.output),
        context_tokens=request.prefix_tokens - tokens,
        events=request.events | Preceding.COMPACTION * is_restart,
    )


def first_gaps(gaps: Sequence[Gap]) -> list[Gap]:
    """Each session's first gap, given gaps in the order of their starts."""
    return list({gap.request.session: gap for gap in reversed(gaps)}.values())


def _return_to(before: Gap, gap: Gap, renewals: Renewals) -> None:
    request = gap.request
    before.next, before.is_broken = gap, request.miss_reason in SERVER_LABELS
    before.is_broken |= bool(request.expectation and request.expectation.is_broken)
    before.is_continued = not request.after_compact and continues(before.request, request)
    if before.is_continued:
        renewed_at = _renewed_at(before, request.start, renewals)
        before.age_s = request.start - renewed_at
        found = before.found = cache_finding(before.request, request, before.ttl_s, renewed_at)
        before.has_outlived = bool(found and found.hit and found.age_s > found.ttl_s)


def _start(row: TraceRow) -> float:
    return row.request.start


def _renewed_at(gap: Gap, until: float, renewals: Renewals) -> float:
    """Counting real beats keeps a cache that they kept warm from seeming to outlive its TTL."""
    if known := gap.request.expectation:
        return max(gap.request.start, min(known.renewed_at, until))
    times = renewals.get(gap.request.session)
    position = bisect(times, until) if times else 0
    return max(gap.request.start, times[position - 1]) if times and position else gap.request.start
