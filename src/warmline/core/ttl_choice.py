"""Which cache lifetime a new session should ask for, judged by the person's latest pauses.

The longer lifetime makes every write dearer. The shorter one needs more beats, and loses the pauses
that beats cannot cover. The choice prices this person's recent pauses and writes under both.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.beat_cost import read_usd
from warmline.core.cache import MILLION, Price
from warmline.core.forecast.evidence import continues
from warmline.core.limits import Limits
from warmline.core.request import Preceding, Request
from warmline.core.thread import Thread, TtlChoice
from warmline.core.timing import QUIET_S, longest_period_s

PAUSES_KEPT = 200

# Every record starts with this much typical work, so that a first long lunch does not decide it.
# On the shorter lifetime, each token of it costs so many more tokens of beats and of rewrites.
USUAL_WRITTEN_TOKENS = 500_000
USUAL_BEAT_TOKENS = 4
USUAL_REWRITTEN_TOKENS = 0.25
# The policy gives up on a pause at about this share of a rewrite's cost, or after this long.
PATIENCE = 0.7
PATIENCE_WITH_NO_RETURN = 0.1  # by then there are usually signs that the person has moved on
LONGEST_WAIT_S = 3 * 3600


class Pause(Struct, frozen=True, array_like=True, gc=False):
    """A gap that outlasted the shorter lifetime, with the work that came before it."""

    length_s: float
    tokens: int  # what a beat would read
    at_stake_tokens: int  # what the return would write again if the cache had expired
    can_beat: bool  # false if the machine slept, the session was closed or the model takes no beat
    is_compacted: bool  # on the longer lifetime, the client would have compacted the session
    written_tokens: int = 0  # by all sessions, since the pause before


def pause_of(
    thread: Thread, until: float, back: Request | None, head_tokens: int, is_priced: bool
) -> Pause:
    """`back` is the return, if there was one. `head_tokens` would have been warm for it anyway."""
    facts, rule, tokens = thread.facts, thread.facts.idle_compaction, thread.request.prefix_tokens
    length_s, at_stake_tokens = round(until - thread.requested_at), 0
    if back and not back.after_compact and continues(thread.request, back):
        at_stake_tokens = max(0, tokens - (facts.head_tokens or head_tokens))
    was_closed = back and (thread.has_ended or back.events & Preceding.RESUME)
    can_beat = is_priced and not (was_closed or facts.has_slept or thread.request.fast)
    is_compacted = rule and tokens >= rule.least_tokens and length_s > rule.after_s
    return Pause(length_s, tokens, at_stake_tokens, can_beat, bool(is_compacted))


class PauseRecord(Struct):
    """A thread with a fixed head is under a backtest's reference rules, which ignore its hits."""

    pauses: list[Pause] = []
    written_tokens: int = 0  # since the last of the pauses

    def add(self, pause: Pause) -> None:
        kept = replace(pause, written_tokens=self.written_tokens)
        self.pauses, self.written_tokens = [*self.pauses[1 - PAUSES_KEPT :], kept], 0

    def add_writes(self, before: Thread, request: Request) -> None:
        """Counts the growth of the prefix, or all that was written if expiry was not the cause."""
        tokens = max(0, request.prefix_tokens - before.request.prefix_tokens)
        is_late = request.start >= before.baseline.expires_at
        if before.facts.head_tokens is None and not (
            is_late and continues(before.request, request)
        ):
            tokens = max(tokens, request.usage.cache_write)
        self.written_tokens += tokens

    def add_opening(self, thread: Thread, quiet_s: float, usual_head_tokens: int) -> None:
        """A new session reads the head if the last request, `quiet_s` ago, has kept that warm."""
        head_tokens = min(thread.prefix_tokens, thread.facts.head_tokens or usual_head_tokens)
        if quiet_s > QUIET_S and thread.facts.head_tokens is None:
            self.add(Pause(round(quiet_s), 0, head_tokens, can_beat=False, is_compacted=False))
        self.written_tokens += thread.prefix_tokens - head_tokens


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
