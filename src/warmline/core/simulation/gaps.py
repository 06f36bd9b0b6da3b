"""A history as a backtest sees it: each main conversation's requests, and the gaps they open."""

from bisect import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf

from msgspec import Struct

from warmline.core.cache import Price
from warmline.core.collapse import SERVER_LABELS
from warmline.core.forecast.evidence import CacheFinding, cache_finding, continues
from warmline.core.request import MAIN, Pass, Request

# For each session, the times at which real beats hit, in order.
Renewals = Mapping[str, list[float]]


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
    is_broken: bool = False  # the server says that the return's prefix had changed
    found: CacheFinding | None = None  # how the return found the cache
    next_session_at: float = inf
    age_s: float = inf  # of the cache at a return that could use it: since a request or real beat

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


def first_gaps(gaps: Sequence[Gap]) -> list[Gap]:
    """Each session's first gap, given gaps in the order of their starts."""
    return list({gap.request.session: gap for gap in reversed(gaps)}.values())


def _return_to(before: Gap, gap: Gap, renewals: Renewals) -> None:
    request = gap.request
    before.next, before.is_broken = gap, request.miss_reason in SERVER_LABELS
    before.is_continued = not request.after_compact and continues(before.request, request)
    if before.is_continued:
        renewed_at = _renewed_at(before, request.start, renewals)
        before.age_s = request.start - renewed_at
        before.found = cache_finding(before.request, request, before.ttl_s, renewed_at)


def _start(row: TraceRow) -> float:
    return row.request.start


def _renewed_at(gap: Gap, until: float, renewals: Renewals) -> float:
    """Counting real beats keeps a cache that they kept warm from seeming to outlive its TTL."""
    if known := gap.request.expectation:
        return max(gap.request.start, min(known.renewed_at, until))
    times = renewals.get(gap.request.session)
    position = bisect(times, until) if times else 0
    return max(gap.request.start, times[position - 1]) if times and position else gap.request.start
