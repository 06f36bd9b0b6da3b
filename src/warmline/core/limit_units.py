"""How much of a subscription's limit a dollar is, estimated from the user's own readings.

A reading is coarse, so a rate is taken over a span of several points. Use on another machine raises
the level with no dollars seen here. So a rise across a break does not count, spans are weighed by
their dollars, and outliers are left out.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec import Struct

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
    read_at: float
    resets_at: float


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
