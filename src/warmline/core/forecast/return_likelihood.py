"""How likely an idle thread is to come back: the prior, and how one person differs from it.

The longer a pause has lasted, the less likely it is to end soon. So returns are counted against the
logarithm of idle time: from 5 to 10 minutes is as long a stretch as from 1 to 2 hours. The rate's
own logarithm is a weighted sum of `INPUTS`. scripts/fit_prior.py fits the weights to public traces.
"""

from bisect import bisect
from functools import lru_cache
from itertools import accumulate
from math import exp, lgamma, log, log1p, sqrt
from operator import mul

from msgspec import Struct

from warmline.core.forecast.prior import WEIGHTS
from warmline.core.request import Wait
from warmline.core.thread import Thread

HOUR_S = 3600
# Work in one hour also counts, in part, for the hours around it.
BLUR_HOURS = 1.5
# No hour is ruled out: each starts with some work, and keeps a share of the average.
FLOOR_HOURS = 0.3
FLOOR_SHARE = 0.05

_BELL = [exp(-((min(apart, 24 - apart) / BLUR_HOURS) ** 2) / 2) for apart in range(24)]
_BLUR = [height / sum(_BELL) for height in _BELL]

INPUTS = (
    "base",
    "tool_wait",
    "newer_sessions",
    "active_elsewhere",
    "long_reply",
    "earlier_pauses",
    "size",
    "idle_time",
    "usual_hour",
    "usual_hours_passed",
)
Weights = tuple[float, ...]
PRIOR: Weights = tuple(WEIGHTS[name] for name in INPUTS)

# Past this a reply is slow rather than long, and says nothing more.
LONGEST_REPLY_S = 120
# Small sessions are often one-offs. Past the upper size, more says nothing.
SIZES_TOKENS = (20_000, 80_000)

# The edges of the bands of idle time: people differ in their breaks, lunches and nights.
MARKS_S = tuple(60 * minutes for minutes in (5, 10, 20, 40, 60, 120, 240, 480, 960, 1920))
BANDS = len(MARKS_S) - 1
# The prior is weighed as if it were this many observed returns: many for most people, who are near
# it, and few for those with a fixed habit. So noise moves the factor little, and a habit fast.
USUAL_RETURNS = 40
UNUSUAL_RETURNS = 1
UNUSUAL_SHARE = 0.03


class Rhythm(Struct, frozen=True, gc=False):
    worked_by: tuple[float, ...] = (0.0,) * 25  # hours of work seen before each hour of the day

    def with_work(self, at: float) -> "Rhythm":
        hour = int(at // HOUR_S)
        added = accumulate((_BLUR[(each - hour) % 24] for each in range(24)), initial=0)
        return Rhythm(tuple(old + new for old, new in zip(self.worked_by, added, strict=True)))

    def faded(self, kept: float) -> "Rhythm":
        return Rhythm(tuple(hours * kept for hours in self.worked_by))

    def presence(self, start: float, end: float) -> float:
        """How much the person usually works between these times. 1 is their daily average."""
        average = self.worked_by[24] / 24
        floor = FLOOR_HOURS + FLOOR_SHARE * average
        usual = (self._worked(end) - self._worked(start)) * HOUR_S / (end - start)
        return (usual + floor) / (average + floor)

    def _worked(self, at: float) -> float:
        days, hours = divmod(at / HOUR_S, 24)
        hour, worked_by = int(hours), self.worked_by
        within = (hours - hour) * (worked_by[hour + 1] - worked_by[hour])
        return days * worked_by[24] + worked_by[hour] + within


class Signs(Struct, frozen=True, kw_only=True, gc=False):
    """What a thread's past and the person's other sessions say about this gap."""

    newer_sessions: int = 0  # how many sessions have started since the gap opened
    active_elsewhere: bool = False  # any other session has made a request since
    reply_s: float = 0  # a quick "done" ends a task; a long reply asks to be answered
    earlier_pauses: int = 0  # how many long pauses this session has had
    tidiness: float = 0  # how often the person closes one session before starting the next
    is_replaced: bool = False  # the person has started a newer session in the same folder


def waits_on_work(thread: Thread) -> bool:
    """A tool or a background job ends by itself, whatever the person does."""
    return thread.waits_on is Wait.TOOL or thread.facts.background_jobs > 0


def lasting_inputs(thread: Thread, signs: Signs) -> tuple[float, ...]:
    """The inputs that stay as they are while the thread idles."""
    if waits_on_work(thread):
        return 1, 1, 0, 0, 0, 0, 0
    reply = log1p(min(max(signs.reply_s, 0), LONGEST_REPLY_S) / 5)
    # Someone who closes what they have finished has left this one open on purpose.
    newer = log1p(signs.newer_sessions) * (1 - signs.tidiness)
    pauses = log1p(signs.earlier_pauses)
    least, most = SIZES_TOKENS
    size = log(min(max(thread.prefix_tokens, least), most) / most)
    return 1, 0, newer, signs.active_elsewhere, reply, pauses, size


def passing_inputs(
    rhythm: Rhythm, since: float, from_s: float, to_s: float
) -> tuple[float, float, float]:
    """The inputs for one stretch of the idle time that began at `since`.

    Someone who let their usual hours pass has probably finished; someone who slept has not. In
    the first minutes neither matters, as the person was here a moment ago.
    """
    idle_s = sqrt(from_s * to_s)
    matters = idle_s / (idle_s + HOUR_S)
    return (
        log(idle_s / HOUR_S),
        matters * log(rhythm.presence(since + from_s, since + to_s)),
        matters * log(rhythm.presence(since, since + idle_s)),
    )


class ReturnForecast:
    """The chances of a return in one gap, given what is known now."""

    __slots__ = ("_level", "_rhythm", "_since", "_weights")

    def __init__(self, prior: Weights, thread: Thread, signs: Signs, rhythm: Rhythm) -> None:
        self._level: float = sum(map(mul, prior, lasting_inputs(thread, signs)))
        self._weights, self._rhythm, self._since = prior[-3:], rhythm, thread.requested_at

    def chance(self, from_s: float, to_s: float, factor: float = 1) -> float:
        """The chance of a return by `to_s` of idle time, if there was none by `from_s`."""
        passing = passing_inputs(self._rhythm, self._since, from_s, to_s)
        rate = factor * exp(self._level + sum(map(mul, self._weights, passing)))
        return 1 - exp(-rate * log(to_s / from_s))


def cell(band: int, moved_on: bool) -> int:
    """The position of a band's counts. Gaps in which a newer session began are counted apart."""
    return 2 * band + moved_on


class Tendency(Struct, frozen=True, gc=False):
    seen: tuple[float, ...] = (0.0,) * 2 * BANDS
    expected: tuple[float, ...] = (0.0,) * 2 * BANDS

    def factor(self, from_s: float, to_s: float, moved_on: bool) -> float:
        """The factor on the prior's rate. If the interval spans two bands, use the higher one."""
        first = cell(bisect(MARKS_S, from_s, 1, BANDS) - 1, moved_on)
        last = cell(bisect(MARKS_S, to_s, 1, BANDS) - 1, moved_on)
        seen, expected = self.seen, self.expected
        return max(_ratio(seen[first], expected[first]), _ratio(seen[last], expected[last]))

    def expecting(self, cell: int, chance: float) -> "Tendency":
        return Tendency(self.seen, _added(self.expected, cell, chance))

    def with_return(self, cell: int) -> "Tendency":
        return Tendency(_added(self.seen, cell, 1), self.expected)

    def faded(self, kept: float) -> "Tendency":
        return Tendency(
            tuple(count * kept for count in self.seen),
            tuple(count * kept for count in self.expected),
        )


@lru_cache(maxsize=256)
def _ratio(seen: float, expected: float) -> float:
    """The posterior mean for Poisson counts, under a mixture of two gamma priors with mean 1."""

    def log_evidence(count: float) -> float:
        gained = lgamma(count + seen) - lgamma(count)
        return gained + count * log(count) - (count + seen) * log(count + expected)

    evidence = log_evidence(UNUSUAL_RETURNS) - log_evidence(USUAL_RETURNS)
    odds = UNUSUAL_SHARE / (1 - UNUSUAL_SHARE) * exp(min(evidence, 50))
    usual, unusual = ((seen + n) / (expected + n) for n in (USUAL_RETURNS, UNUSUAL_RETURNS))
    return (usual + odds * unusual) / (1 + odds)


def _added(counts: tuple[float, ...], cell: int, amount: float) -> tuple[float, ...]:
    return (*counts[:cell], counts[cell] + amount, *counts[cell + 1 :])
