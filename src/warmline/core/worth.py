"""What the next beat is worth: the chance of a return, against the cost of waiting for it."""

from math import log

from msgspec import Struct

from warmline.core.prices import MILLION, Price
from warmline.core.reasons import Reason
from warmline.core.savings import SHARED_HEAD_TOKENS
from warmline.core.thread import Thread, Wait

BEAT_OVERHEAD_TOKENS = 100
SURVIVAL = 0.92
# The rate of return for each e-fold of idle time, on the public traces.
RETURN_RATES = {Wait.USER: 0.25, Wait.TOOL: 1.0}


class Outlook(Struct, frozen=True):
    """What is known of the person and of the thread's past."""


class Appraisal(Struct, frozen=True, gc=False):
    reason: Reason
    chance: float  # of a return within `horizon_s` of the beat
    horizon_s: float
    beat_usd: float
    prize_usd: float
    value_usd: float


def beat_cost_usd(thread: Thread, price: Price) -> float:
    return (thread.prefix_tokens * price.cache_read + BEAT_OVERHEAD_TOKENS * price.input) / MILLION


def appraise(
    thread: Thread,
    outlook: Outlook,
    price: Price,
    *,
    beat_at: float,
    period_s: float,
    most_beats: int,
) -> Appraisal:
    ttl_s, idle_s = thread.lifetime_s, max(1, beat_at - thread.requested_at)
    beat_usd = beat_cost_usd(thread, price)
    prize_usd = SURVIVAL * price.rewrite_usd(
        max(0, thread.prefix_tokens - SHARED_HEAD_TOKENS), ttl_s
    )
    chance = RETURN_RATES[thread.waits_on] * log((idle_s + ttl_s) / (idle_s + ttl_s - period_s))
    chance = min(chance, 0.9)
    value_usd = chance * prize_usd - beat_usd
    reason = Reason.WORTH_IT if value_usd > 0 and most_beats > 0 else Reason.NOT_WORTH_IT
    return Appraisal(reason, chance, ttl_s, beat_usd, prize_usd, value_usd)
