"""The two prices that a user weighs before a break: a cold return, and a hold that prevents it."""

from math import ceil, inf
from typing import NamedTuple

from warmline.core.beat_cost import next_hit_usd, usual_usd, worst_usd
from warmline.core.cache import Price
from warmline.core.policy import Situation, cap_reached, planned_beat_at
from warmline.core.thread import Thread
from warmline.core.timing import DAY_S, beats_to_last


class EarlyEnd(NamedTuple):
    """When a held cache ends all the same, because of a limit that no hold passes."""

    at: float
    is_budget: bool  # otherwise it is an administrator's limit


class HoldCost(NamedTuple):
    beats: int
    usd: float | None
    early_end: EarlyEnd | None


def cold_return_usd(tokens: int, ttl_s: int, price: Price | None) -> float | None:
    """What a return costs more if it finds none of a context cached. Every screen shows this."""
    return price.rewrite_usd(tokens, ttl_s) if price and price.is_known else None


def hold_cost(thread: Thread, situation: Situation, until: float) -> HoldCost:
    """What it takes to keep a thread warm until then, if nobody comes back sooner."""
    price, (first_at, period_s) = situation.price, planned_beat_at(thread, situation)
    needed = beats_to_last(until - thread.renewed_at, thread.ttl_s, period_s)
    affordable = _beats_in_budget(thread, situation, first_at, period_s)
    beats = int(min(needed, affordable))
    for sent in range(beats if situation.limits.caps else 0):
        if cap_reached(thread, situation, first_at + sent * period_s, thread.beats + sent):
            beats = sent
            break
    end = EarlyEnd(thread.expires_at + beats * period_s, is_budget=beats == affordable)
    usd = next_hit_usd(thread, price) + (beats - 1) * usual_usd(thread, price) if beats else 0
    return HoldCost(beats, usd if price.is_known else None, end if beats < needed else None)


def _beats_in_budget(
    thread: Thread, situation: Situation, first_at: float, period_s: float
) -> float:
    """If no other thread spends any. A team's budget is granted bit by bit, so it has no figure."""
    budget_usd, spending = situation.limits.daily_budget_usd, situation.spending
    if budget_usd is None or spending.is_teams:
        return inf
    room_usd = budget_usd - worst_usd(thread, situation.price)
    beat_usd = usual_usd(thread, situation.price.budgeted)
    today, each_day = (max(0, 1 + (room_usd - usd) // beat_usd) for usd in (spending.spent_usd, 0))
    if first_at + today * period_s < situation.budget_resets_at:
        return today
    before_reset = max(0, ceil((situation.budget_resets_at - first_at) / period_s))
    return inf if each_day * period_s >= DAY_S else before_reset + each_day
