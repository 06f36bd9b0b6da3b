"""Which cache lifetime a new session should ask for.

The longer lifetime makes every write dearer. The shorter one needs more beats, and loses the pauses
that beats cannot cover. The choice prices this person's recent pauses and writes under both.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf

from warmline.core.beat_cost import read_usd
from warmline.core.cache import MILLION, Price
from warmline.core.forecast.pauses import PAUSES_KEPT, Pause
from warmline.core.limits import Limits
from warmline.core.thread import TtlChoice
from warmline.core.timing import longest_period_s

# Every record starts with this much typical work, so that a first long lunch does not decide it.
# On the shorter lifetime, each token of it costs so many more tokens of beats and of rewrites.
USUAL_WRITTEN_TOKENS = 500_000
USUAL_BEAT_TOKENS = 4
USUAL_REWRITTEN_TOKENS = 0.25
# The policy gives up on a pause at about this share of a rewrite's cost, or after this long.
PATIENCE = 0.7
PATIENCE_WITH_NO_RETURN = 0.1  # by then there are usually signs that the person has moved on
LONGEST_WAIT_S = 3 * 3600


def choose_ttl(
    pauses: Sequence[Pause], written_since: int, price: Price, limits: Limits
) -> TtlChoice:
    """`written_since` is how many tokens have been written since the last of the pauses."""
    short_s, long_s = price.rules.shortest_s, price.rules.longest_s
    dearer_usd = (price.cache_write_long - price.cache_write_short) / MILLION  # for each token
    written_tokens = written_since + sum(pause.written_tokens for pause in pauses)
    short_saves_usd = written_tokens * dearer_usd + sum(map(_short_saves(price, limits), pauses))
    usual_cost_usd = USUAL_BEAT_TOKENS * price.cache_read / MILLION
    usual_cost_usd += price.rewrite_usd(USUAL_REWRITTEN_TOKENS, short_s)
    is_short = short_saves_usd + USUAL_WRITTEN_TOKENS * (dearer_usd - usual_cost_usd) > 0
    return TtlChoice(
        ttl_s=short_s if is_short else long_s,
        pauses=len(pauses),
        margin_usd=round(short_saves_usd if is_short else -short_saves_usd, 2),
    )


@lru_cache(maxsize=8)
def _short_saves(price: Price, limits: Limits) -> Callable[[Pause], float]:
    """What the shorter lifetime saves on a pause. A replay asks again at every session's start."""
    short_s, long_s = price.rules.shortest_s, price.rules.longest_s

    @lru_cache(maxsize=4 * PAUSES_KEPT)
    def saves_usd(pause: Pause) -> float:
        return _cost_usd(pause, price, long_s, limits) - _cost_usd(pause, price, short_s, limits)

    return saves_usd


def _cost_usd(pause: Pause, price: Price, ttl_s: int, limits: Limits) -> float:
    """The beats that a pause takes on this lifetime, and the rewrite if they do not last."""
    beat_usd, period_s = read_usd(pause.tokens, price), longest_period_s(ttl_s)
    if pause.is_compacted and ttl_s == price.rules.longest_s:
        return beat_usd  # the compaction reads the context once
    beats = 0.0
    if pause.can_beat and pause.tokens >= limits.min_context_tokens:
        patience = PATIENCE if pause.at_stake_tokens else PATIENCE_WITH_NO_RETURN
        wait_s = min(pause.length_s, limits.max_idle_s or inf, LONGEST_WAIT_S)
        affordable = patience * price.rewrite_usd(pause.tokens, ttl_s) // beat_usd
        beats = min(
            wait_s // period_s, affordable, inf if limits.max_beats is None else limits.max_beats
        )
    is_lost = pause.length_s > ttl_s + beats * period_s
    return beats * beat_usd + is_lost * price.rewrite_usd(pause.at_stake_tokens, ttl_s)
