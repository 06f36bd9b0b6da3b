"""When a beat is due. A cache's life runs from the start of the last request or beat."""

from math import ceil
from typing import Annotated
from zlib import crc32

Time = Annotated[float, "time"]  # seconds since the epoch; `--json` prints it as ISO 8601

DAY_S = 86_400
QUARTER_S = 900  # every zone's midnight, and every change of price, falls on a quarter hour
QUIET_S = 240  # no provider's cache needs a beat this early in a gap
# A beat is decided this long before it is due, so that a slow process start cannot make it late.
LEAD_S = 30
# A beat that has had no answer for this long is lost.
ANSWER_WAIT_S = 120
# When many beats are due together, each leaves this much earlier than the one booked before it.
# Beats that are booked at just this pace all fall due at one moment. That is up to
# LEAD_S / CROWD_SPACING_S of them, which a route must be able to send within `slack_s`.
CROWD_SPACING_S = 0.02
# A beat that waits for room in the budget, or for its route to be clear, is tried again this often.
RETRY_S = 2
# A refused beat is sent again after a wait that doubles each time. Each other beat that was refused
# lately adds to the wait, so that an overload gets few second tries.
FIRST_RESEND_S = 1
RESEND_SPACING_S = 0.25
REFUSALS_COUNT_FOR_S = 30


def safety_s(ttl_s: int) -> float:
    """How long before expiry a beat is planned. One that lands late pays for a full write."""
    return min(ttl_s / 20, 60)


def slack_s(ttl_s: int) -> float:
    """How much of the safety margin a late timer may use. Any later, and the beat is dropped."""
    return safety_s(ttl_s) / 3


def longest_period_s(ttl_s: int) -> float:
    return ttl_s - safety_s(ttl_s)


def period_s(thread_id: str, ttl_s: int, interval_s: float | None = None) -> float:
    """The time between a thread's beats. An offset of its own keeps threads from firing at once."""
    longest_s = longest_period_s(ttl_s)
    offset = crc32(thread_id.encode()) / 2**32
    return min(longest_s, interval_s or longest_s) - 0.5 - offset * (safety_s(ttl_s) / 4 - 0.75)


def beats_to_last(idle_s: float, ttl_s: int, period_s: float) -> int:
    """How many beats keep a cache warm for this long after a request."""
    return max(0, ceil((idle_s - ttl_s) / period_s))


def review_at(beat_at: float, period_s: float) -> float:
    """When the beat that is due at `beat_at` is decided."""
    return beat_at - min(LEAD_S, period_s / 2)


def compaction_at(beat_at: float, ttl_s: int, period_s: float) -> float:
    """A compaction starts before the beat that it replaces, since the user's hooks run first."""
    return beat_at - min(3 * safety_s(ttl_s), period_s / 4)
