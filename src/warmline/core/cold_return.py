"""The two prices that a user weighs before a break: a cold return, and a hold that prevents it."""

from math import ceil
from typing import NamedTuple

from warmline.core.beat_cost import next_hit_usd, usual_usd
from warmline.core.cache import Price
from warmline.core.policy import Situation, cap_reached, planned_beat_at
from warmline.core.thread import Thread


class HoldCost(NamedTuple):
    beats: int
    usd: float | None
    is_cut_short: bool  # by an administrator's limit


def cold_return_usd(tokens: int, ttl_s: int, price: Price | None) -> float | None:
    """What a return costs more if it finds none of a context cached. Every screen shows this."""
    return price.rewrite_usd(tokens, ttl_s) if price and price.is_known else None


def hold_cost(thread: Thread, situation: Situation, until: float) -> HoldCost:
    """What it takes to keep a thread warm until then, if nobody comes back sooner."""
    price, (first_at, period_s) = situation.price, planned_beat_at(thread, situation)
    beats = needed = max(0, ceil((until - thread.expires_at) / period_s))
    for sent in range(needed if situation.limits.caps else 0):
        if cap_reached(thread, situation, first_at + sent * period_s, thread.beats + sent):
            beats = sent
            break
    usd = next_hit_usd(thread, price) + (beats - 1) * usual_usd(thread, price) if beats else 0
    return HoldCost(beats, usd if price.is_known else None, beats < needed)
