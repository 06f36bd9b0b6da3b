"""The bounds on beats: the user's own, and how much of a subscription's limit a dollar takes.

That share is estimated from the user's own readings of the limit. A reading is coarse, so a rate is
taken over a span of several points. Use on another machine raises the level with no dollars seen
here. So a rise across a break does not count, spans are weighed by their dollars, and outliers are
left out.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec import Struct

from warmline.core.timing import DAY_S, Time

FIVE_HOUR, WEEKLY = "five_hour", "seven_day"
SPAN_POINTS = 3
LEAST_SPANS = 3
LATEST_SPANS = 20  # older ones may be from another plan
AGREE_WITHIN = 1.4  # times the median rate
LEAST_AGREEING_SHARE = 0.6  # of the dollars
SAME_RESET_S = 600
BREAK_S = 1200
# Replies can arrive out of order. A larger fall means that the provider has cleared the window.
MOST_FALL_POINTS = 1

LONGEST_HOLD_S = 7 * DAY_S
# A hold passes the user's own rate-limit level, but leaves the last of a window for real work.
HOLD_RATE_LIMIT_PERCENT = 98


class LimitChange(Struct, frozen=True, gc=False):
    """A reading that differed from the one before it."""

    percent: float
    read_at: float
    resets_at: float
    usd: float = 0  # spent on this machine from this reading until the next
    used_at: float = 0  # when the last reply before the next reading came

    def shares_window(self, other: "LimitChange") -> bool:
        return abs(self.resets_at - other.resets_at) < SAME_RESET_S


class LimitLevel(Struct, frozen=True):
    account: str  # the client's config folder
    kind: str
    percent: float
    read_at: Time
    resets_at: Time


class LimitUnits(Struct, frozen=True):
    windows: list[LimitLevel] = []  # of every account, if they have not reset since their reading
    percent_per_usd: dict[str, float] | None = None  # by kind of window; None without enough data


class _Span(NamedTuple):
    points: float
    usd: float

    @property
    def rate(self) -> float:
        return self.points / self.usd


def percent_per_usd(changes: Sequence[LimitChange]) -> float | None:
    """The rate of one account's window. None if the readings are too few, or disagree."""
    spans = sorted(list(_spans(changes))[-LATEST_SPANS:], key=lambda span: span.rate)
    if not spans:
        return None
    sums = list(accumulate(span.usd for span in spans))
    median = next(span.rate for span, usd in zip(spans, sums, strict=True) if usd >= sums[-1] / 2)
    agreeing = [each for each in spans if 1 / AGREE_WITHIN <= each.rate / median <= AGREE_WITHIN]
    usd = sum(span.usd for span in agreeing)
    if len(agreeing) < LEAST_SPANS or usd < LEAST_AGREEING_SHARE * sums[-1]:
        return None
    return sum(span.points for span in agreeing) / usd


def _spans(changes: Sequence[LimitChange]) -> Iterator[_Span]:
    """The first reading of a run can lie anywhere within a point, so spans start at the second."""
    points = usd = 0.0
    is_anchored = False
    for before, after in pairwise(changes):
        rise = after.percent - before.percent
        continues = before.shares_window(after) and rise >= -MOST_FALL_POINTS
        continues &= after.read_at - before.used_at < BREAK_S
        if continues and is_anchored and after.percent < 100:  # a full window stops counting
            points, usd = points + rise, usd + before.usd
        is_anchored = continues
        if points >= SPAN_POINTS:
            if usd > 0:
                yield _Span(points, usd)
            points = usd = 0


class Hours(Struct, frozen=True):
    """A daily window in seconds after local midnight. It may wrap midnight."""

    opens_s: int
    closes_s: int

    def __contains__(self, local_time: float) -> bool:
        return (local_time - self.opens_s) % DAY_S < (self.closes_s - self.opens_s) % DAY_S

    def __str__(self) -> str:
        return "-".join(f"{s // 3600:02}:{s // 60 % 60:02}" for s in (self.opens_s, self.closes_s))


class Limits(Struct, frozen=True, kw_only=True):
    """The user's settings. A limit that is None does not apply."""

    max_beats: int | None = None
    max_idle_s: float | None = None
    active_hours: Hours | None = None
    min_context_tokens: int = 0
    interval_s: float | None = None
    daily_budget_usd: float | None = None
    rate_limit_percent: float | None = None
    keep_full_context: bool = False
    beat_unpriced: bool = False
    compact_above_tokens: int | None = None
    caps: "Limits | None" = None  # an administrator's, which not even a hold passes

    @property
    def hold_percent(self) -> float:
        cap = self.caps.rate_limit_percent if self.caps else None
        return HOLD_RATE_LIMIT_PERCENT if cap is None else min(cap, HOLD_RATE_LIMIT_PERCENT)


class Spending(Struct, frozen=True, gc=False):
    """What all threads' beats take from today's budget."""

    spent_usd: float = 0  # by beats that were answered or lost
    reserved_usd: float = 0  # the worst case of every beat that is booked or in flight
    pending_beats: int = 0  # how many of those there are
    is_teams: bool = False  # the budget in force is this machine's part of a team's
    team_problem: str = ""  # why no more of the team's could be asked for


class Window(Struct, frozen=True, gc=False):
    """One of an account's rate limits."""

    kind: str
    percent: float  # used
    resets_at: Time
