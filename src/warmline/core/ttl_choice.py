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
from warmline.core.cache import MILLION, CacheRules, Price
from warmline.core.forecast.evidence import continues
from warmline.core.limits import Limits
from warmline.core.request import Preceding, Request, Wait
from warmline.core.thread import Thread, TtlChoice
from warmline.core.timing import QUIET_S, beats_to_last, longest_period_s

PAUSES_KEPT = 200

# Every record starts with this much typical work, so that a first long lunch does not decide it.
# On the shorter lifetime, each token of it costs so many more tokens of beats and of rewrites.
USUAL_WRITTEN_TOKENS, USUAL_BEAT_TOKENS = 500_000, 4
# The same where the shorter is a promise. Its cost comes in lumps, so it takes more work to judge.
PROMISED_WRITTEN_TOKENS, PROMISED_BEAT_TOKENS = 1_500_000, 8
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
    replaced_s: int | None = None  # how far into it a newer session began in the same folder
    beat_requests: int = 1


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
    is_large = bool(rule and tokens >= rule.least_tokens and thread.waits_on is Wait.USER)
    is_compacted = bool(rule and is_large and length_s > rule.after_s)
    return Pause(
        length_s, tokens, at_stake_tokens, can_beat, is_compacted, 0, None, facts.shape.requests
    )


class PauseRecord(Struct):
    """A person's latest pauses, each with what was written to the cache before it.

    That is all that the choice of a TTL needs: writes favour the shorter, and pauses the longer.
    """

    pauses: list[Pause] = []
    written_tokens: int = 0  # since the last of the pauses

    def add(self, pause: Pause) -> None:
        kept = replace(pause, written_tokens=self.written_tokens)
        self.pauses, self.written_tokens = [*self.pauses[1 - PAUSES_KEPT :], kept], 0

    def add_writes(self, before: Thread, request: Request, rules: CacheRules) -> None:
        """Counts the growth of the prefix, or all that was written if expiry was not the cause."""
        tokens = max(0, request.prefix_tokens - before.request.prefix_tokens)
        # A replay may give a thread another TTL than the one that its requests were billed under.
        logged_s = rules.written_ttl_s(before.request.usage) or before.ttl_s
        is_late = request.start >= before.baseline.expires_at - before.ttl_s + logged_s
        if not (is_late and continues(before.request, request)):
            tokens = max(tokens, request.usage.cache_write)
        self.written_tokens += tokens

    def add_opening(self, thread: Thread, quiet_s: float, usual_head_tokens: int) -> None:
        """A new session reads the head if the last request, `quiet_s` ago, has kept that warm."""
        head_tokens = min(thread.prefix_tokens, thread.facts.head_tokens or usual_head_tokens)
        if quiet_s > QUIET_S and thread.facts.head_tokens is None:
            self.add(Pause(round(quiet_s), 0, head_tokens, can_beat=False, is_compacted=False))
        self.written_tokens += thread.prefix_tokens - head_tokens


def choose_ttl(
    pauses: Sequence[Pause], written_since: int, price: Price, limits: Limits, own_ttl_s: int = 0
) -> TtlChoice:
    """`written_since` is how many tokens have been written since the last of the pauses.

    Until the client's own lifetime has been seen, it is taken to be the longer, which is then left
    to the client: a pick must never cost more than what the client would have done.
    """
    short_s, long_s = price.rules.shortest_s, price.rules.longest_s
    is_promised = own_ttl_s != short_s
    dearer_usd = (price.cache_write_long - price.cache_write_short) / MILLION  # for each token
    written_tokens = written_since + sum(pause.written_tokens for pause in pauses)
    on_pauses_usd = sum(map(_short_saves(price, limits, is_promised), pauses))
    short_saves_usd = written_tokens * dearer_usd + on_pauses_usd
    usual_tokens = PROMISED_WRITTEN_TOKENS if is_promised else USUAL_WRITTEN_TOKENS
    beat_tokens = PROMISED_BEAT_TOKENS if is_promised else USUAL_BEAT_TOKENS
    usual_cost_usd = beat_tokens * price.cache_read / MILLION
    usual_cost_usd += price.rewrite_usd(USUAL_REWRITTEN_TOKENS, short_s)
    is_short = short_saves_usd + usual_tokens * (dearer_usd - usual_cost_usd) > 0
    return TtlChoice(
        ttl_s=short_s if is_short else long_s if own_ttl_s else None,
        pauses=len(pauses),
        margin_usd=round(short_saves_usd if is_short else -short_saves_usd, 2),
    )


@lru_cache(maxsize=8)
def _short_saves(price: Price, limits: Limits, is_promised: bool) -> Callable[[Pause], float]:
    """What the shorter lifetime saves on a pause. A replay asks again at every session's start."""
    short_s, long_s = price.rules.shortest_s, price.rules.longest_s

    @lru_cache(maxsize=4 * PAUSES_KEPT)
    def saves_usd(pause: Pause) -> float:
        short_usd = _pause_usd(pause, price, short_s, limits, long_s * is_promised)
        return _pause_usd(pause, price, long_s, limits, 0) - short_usd

    return saves_usd


def _pause_usd(pause: Pause, price: Price, ttl_s: int, limits: Limits, promised_s: int) -> float:
    """The beats that a pause takes on this lifetime, and the rewrite if they do not last."""
    request_usd = read_usd(pause.tokens, price)
    beat_usd, period_s = request_usd * pause.beat_requests, longest_period_s(ttl_s)
    if pause.is_compacted and ttl_s == price.rules.longest_s:
        return request_usd  # the compaction reads the context once
    beats = 0.0
    if pause.can_beat and pause.tokens >= limits.min_context_tokens:
        if pause.is_compacted and promised_s:
            return beats_to_last(promised_s, ttl_s, period_s) * beat_usd
        patience = PATIENCE if pause.at_stake_tokens else PATIENCE_WITH_NO_RETURN
        wait_s = min(pause.length_s, limits.max_idle_s or inf, LONGEST_WAIT_S)
        affordable = patience * price.rewrite_usd(pause.tokens, ttl_s) // beat_usd
        most = inf if limits.max_beats is None else limits.max_beats
        promised = min(pause.length_s, promised_s, pause.replaced_s or inf) // period_s
        beats = max(promised, min(wait_s // period_s, affordable, most))
    is_lost = pause.length_s > ttl_s + beats * period_s
    return beats * beat_usd + is_lost * price.rewrite_usd(pause.at_stake_tokens, ttl_s)
