"""When a beat is due. A cache's life runs from the start of the last request or beat."""

from zlib import crc32

from warmline.core.thread import Thread
from warmline.core.usage import TTL_1H, TTL_5M

# With less time left than this, a beat may land after expiry and pay for a full write.
SAFETY_S = {TTL_5M: 15, TTL_1H: 60}
# Room for a late timer, so that it does not lose the beat.
SLACK_S = {TTL_5M: 6, TTL_1H: 20}
SPREAD_S = {TTL_5M: 4, TTL_1H: 20}
# A beat is decided this long before it is sent, so a slow process start cannot make it late.
LEAD_S = 30


def longest_period_s(ttl_s: int) -> int:
    return ttl_s - SAFETY_S[ttl_s] - SLACK_S[ttl_s]


def period_s(thread: Thread, ttl_s: int, interval_s: float | None = None) -> float:
    """The time between this thread's beats. Its own offset keeps sessions from firing together."""
    longest_s = longest_period_s(ttl_s)
    offset = crc32(f"{thread.session}/{thread.name}".encode()) / 2**32
    return min(longest_s, interval_s or longest_s) - offset * SPREAD_S[ttl_s]


def deadline(thread: Thread, ttl_s: int) -> float:
    """The last moment at which a beat may be sent."""
    return thread.renewed_at + ttl_s - SAFETY_S[ttl_s]
