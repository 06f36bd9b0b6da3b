"""What the next beat is worth, and the guard that stops beats while they keep losing money.

The guard keeps the account of an imagined policy that has no guard, whether or not those beats
were sent. So it can tell, at no cost, when beats would pay again.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, count, pairwise
from math import prod

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.beat_cost import usual_usd
from warmline.core.cache import MILLION, Price
from warmline.core.forecast.evidence import Evidence, Mean
from warmline.core.forecast.return_likelihood import (
    MARKS_S,
    PRIOR,
    ReturnForecast,
    Rhythm,
    Signs,
    Tendency,
    Weights,
    waits_on_work,
)
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.core.timing import DAY_S

# This sees across a night on a lifetime of an hour, and across a long lunch on one of minutes.
LOOK_AHEAD_BEATS = 20
# No beat counts as cheaper than this many input tokens: it is also one more request against a rate
# limit, which a gain of a tenth of a cent does not repay.
CHEAPEST_BEAT_TOKENS = 1250
# A cache that outlives its TTL this often needs no help.
OUTLIVES_SHARE = 0.6
# Traces hold no drafts, so this is a judgement and not a fit.
DRAFT_FACTOR = 3
# A compaction is weighed against the returns that come within this long.
RETURN_WITHIN_S = 3 * DAY_S

# Beats stop once the loss reaches this share of the bill.
BILL_SHARE = 0.01
# One win pays for dozens of beats, so a loss of less than this many prizes is only bad luck.
UNLUCKY_PRIZES = 1.5
# Old winnings excuse only so much of a new losing streak.
MOST_CREDIT_ALLOWANCES = 3


class ForecastInputs(Struct, frozen=True, kw_only=True, gc=False):
    """What has been learned of the person and of this gap. The defaults mean no history."""

    signs: Signs = Signs()
    rhythm: Rhythm = Rhythm()
    tendency: Tendency = Tendency()
    evidence: Evidence = Evidence()
    trust: float = 1
    prior: Weights = PRIOR


class Appraisal(Struct, frozen=True, gc=False):
    """The shortest run of beats that pays or, if none does, the next beat alone."""

    reason: Reason
    chance: float  # of a return within `horizon_s`, the time that the run adds to the cache's life
    horizon_s: float
    beat_usd: float
    prize_usd: float
    value_usd: float  # the run's expected saving, less its cost
    beats: int = 1


class Bet(Struct, frozen=True, kw_only=True, gc=False):
    """The terms of a run of beats."""

    beat_usd: float
    least_usd: float  # no beat counts as cheaper than this
    prize_usd: float
    from_s: float  # the idle time at which the cache expires without this beat
    step_s: float  # what each beat adds to that
    most_steps: int


def appraise(thread: Thread, learned: ForecastInputs, price: Price, most_beats: int) -> Appraisal:
    """Beat if some run of beats, starting with this one, is expected to save more than it costs.

    A user's fixed interval says when to beat. Whether to is still judged at the cache's own pace.
    """
    ttl_s, evidence, baseline = thread.ttl_s, learned.evidence, thread.baseline
    outliving = evidence.outliving(ttl_s)
    head_tokens: float | None = thread.facts.head_tokens
    if head_tokens is None:
        lasting_tokens = baseline.lasting_tokens if baseline.is_lasting_renewed else 0
        head_tokens = max(evidence.head_tokens, baseline.outside_tokens, lasting_tokens)
    prize_usd = evidence.prize_usd(thread.prefix_tokens, price, ttl_s, head_tokens)
    bet = Bet(
        beat_usd=usual_usd(thread, price),
        least_usd=CHEAPEST_BEAT_TOKENS * price.input / MILLION,
        prize_usd=prize_usd * (1 - outliving),
        from_s=thread.expires_at - thread.requested_at,
        step_s=thread.period_s(),
        most_steps=min(LOOK_AHEAD_BEATS, most_beats),
    )
    appraisal = _shortest_run(bet, _chances(thread, learned, _steps(bet)), trust=1)
    if outliving >= OUTLIVES_SHARE:
        return replace(appraisal, reason=Reason.OUTLIVES_TTL)
    if appraisal.reason is Reason.NOT_WORTH_IT or learned.trust >= 1:
        return appraisal
    wary = _shortest_run(bet, _chances(thread, learned, _steps(bet)), learned.trust)
    return wary if wary.reason is Reason.WORTH_IT else replace(wary, reason=Reason.LOSING_MONEY)


def compaction_value_usd(thread: Thread, learned: ForecastInputs, price: Price) -> float:
    """What compacting now is expected to save on a cold return, less its cost.

    `thread` has the compaction as its next beat. The cheaper turns after the return are left out.
    """
    from_s = thread.expires_at - thread.requested_at
    marks_s = [from_s, *(mark_s for mark_s in MARKS_S if mark_s > from_s), from_s + RETURN_WITHIN_S]
    away = prod(1 - chance for chance in _chances(thread, learned, pairwise(marks_s)))
    left_tokens = learned.evidence.head_tokens + thread.facts.shape.output_tokens
    spared_usd = price.write_usd(thread.prefix_tokens - left_tokens, thread.ttl_s)
    return (1 - away) * spared_usd * learned.trust - usual_usd(thread, price)


def _steps(bet: Bet) -> Iterator[tuple[float, float]]:
    """For each beat in turn, the stretch of idle time that only this beat would cover."""
    return pairwise(count(bet.from_s, bet.step_s))


def _chances(
    thread: Thread, learned: ForecastInputs, stretches: Iterable[tuple[float, float]]
) -> Iterator[float]:
    """The chance of a return in each stretch of idle time, if there was none before it."""
    signs, eagerness = learned.signs, 1
    if thread.facts.has_draft:  # the person means to come back, wherever else they have been
        signs, eagerness = replace(signs, newer_sessions=0, active_elsewhere=False), DRAFT_FACTOR
    forecast = ReturnForecast(learned.prior, thread, signs, learned.rhythm)
    on_work, moved_on = waits_on_work(thread), signs.newer_sessions > 0
    for from_s, to_s in stretches:
        factor = 1 if on_work else eagerness * learned.tendency.factor(from_s, to_s, moved_on)
        yield forecast.chance(from_s, to_s, factor)


def _shortest_run(bet: Bet, chances: Iterator[float], trust: float) -> Appraisal:
    stakes, cost_usd = (bet.beat_usd, bet.prize_usd), max(bet.beat_usd, bet.least_usd)
    prize_usd, first = bet.prize_usd * trust, next(chances)
    away, value_usd = 1.0, 0.0
    for beats, chance in zip(range(1, bet.most_steps + 1), chain([first], chances), strict=False):
        value_usd += away * (chance * prize_usd - cost_usd)
        away *= 1 - chance
        if value_usd > 0:
            horizon_s = beats * bet.step_s
            return Appraisal(Reason.WORTH_IT, 1 - away, horizon_s, *stakes, value_usd, beats)
        if value_usd + away * (prize_usd - cost_usd) <= 0:
            break  # not even a certain return at the next beat would make it up
    return Appraisal(Reason.NOT_WORTH_IT, first, bet.step_s, *stakes, first * prize_usd - cost_usd)


class Account(Struct, gc=False):
    net_usd: float = 0
    bill_usd: float = 0
    prizes_usd: Mean = Mean()  # of the gaps that were worth a beat

    @property
    def allowance_usd(self) -> float:
        typical_usd = self.prizes_usd.total / self.prizes_usd.count if self.prizes_usd.count else 0
        return max(BILL_SHARE * self.bill_usd, UNLUCKY_PRIZES * typical_usd)

    @property
    def trust(self) -> float:
        """The share of a prize that counts: 1 while beats pay, down to 0 as losses grow."""
        if self.net_usd >= 0:
            return 1
        allowance_usd = self.allowance_usd
        return 1 + self.net_usd / allowance_usd if -self.net_usd < allowance_usd else 0

    def book(self, usd: float) -> None:
        self.net_usd = min(self.net_usd + usd, MOST_CREDIT_ALLOWANCES * self.allowance_usd)

    def fade(self, kept: float) -> None:
        self.net_usd *= kept
        self.bill_usd *= kept
        self.prizes_usd = self.prizes_usd.faded(kept)
