"""Whether a thread should get its next beat: beat, wait or stop, with the reason.

`decide` is a pure function of a `Thread` and its `Situation`. It is asked again at every review, so
a stop holds only until something changes.

How it works
------------
It asks four questions in turn. Within each, the first rule that applies gives the reason.

1. Can a beat help at all? (`_ruled_out`) Not if the cache is cold, a request is under way, the
   thread has halted or its route is blocked.
2. Is the beat allowed, and does it pay? (`_weigh`) A pause, the budget and an administrator's caps
   outrank everything. A hold comes next, and outranks the user's other limits. Then comes the
   promise: where warmline shortened a session's TTL, beats must last as long as the client's own
   cache would have. Any other beat must keep the unattended beats cheaper than one rewrite, and be
   expected to save more than it costs (forecast/expected_value.py).
3. Should a compaction take the beat's place? (`_compaction`)
4. Is it time? Until shortly before the beat is due, the answer is to wait. Then the beat takes its
   turn among the others that need room in the budget (`_place_in_crowd`).

A new limit goes in `_outside_limits` if a hold may override it, and otherwise in `_ruled_out`.
If it could stop beats within the hour, `promise_breaker` must know of it too.
"""

from enum import StrEnum
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from warmline.core import beat_cost, timing
from warmline.core.cache import Price
from warmline.core.forecast.expected_value import (
    Appraisal,
    ForecastInputs,
    appraise,
    compaction_value_usd,
)
from warmline.core.limits import HOLD_RATE_LIMIT_PERCENT, Limits, Spending, Window
from warmline.core.reasons import BEATING, Reason
from warmline.core.request import Preceding, Wait
from warmline.core.thread import BeatState, Continuation, IdleCompaction, Thread
from warmline.core.timing import Time

# With no price there is no break-even to stop at, so take the lowest of any priced model.
MOST_UNPRICED_BEATS = 11
_WINDOW_REASONS = (Reason.NEAR_RATE_LIMIT, Reason.HELD, Reason.PROMISED)
# Beats stop for these in the usual course of a long pause.
_BEATS_ARE_OVER = (
    Reason.NOT_WORTH_IT,
    Reason.SPENT_A_REWRITE,
    Reason.MOST_BEATS,
    Reason.IDLE_TOO_LONG,
)


class Action(StrEnum):
    BEAT = "beat"
    WAIT = "wait"
    STOP = "stop"


class Situation(Struct, frozen=True, kw_only=True, gc=False):
    """Everything beyond the thread itself that bears on its next beat."""

    price: Price
    learned: ForecastInputs
    limits: Limits = Limits()
    spending: Spending = Spending()
    window: Window | None = None  # the fullest of the account's rate limits
    limits_reset_at: float = inf  # when the budget's day ends or a rate limit resets
    budget_resets_at: float = inf
    utc_offset_s: float = 0
    held_until: float = 0
    paused: bool = False
    forbidden: Reason | None = None  # why the user's settings allow this thread no beat at all
    at_once: bool = False  # the user wants a beat now, whatever the odds
    keeps_missing: bool = False
    refused_lately: int = 0  # beats of all threads; counted only for a thread that was refused

    def is_promised(self, thread: Thread) -> bool:
        """Whether a beat is needed to last as long as the client's own cache would have.

        A newer session in the same folder ends the promise, except to one that awaits compaction.
        """
        if thread.promised_until <= thread.expires_at:
            return False
        return not self.learned.signs.is_replaced or idle_compaction(thread) is not None

    def is_held(self, thread: Thread) -> bool:
        """A hold asks for a warm cache until its end, so it needs no beat if the cache lasts."""
        return max(self.held_until, thread.facts.held_until) > thread.expires_at


class Decision(Struct, frozen=True, gc=False):
    """BEAT: a beat is due at `beat_at`. WAIT: none is due yet. STOP: none is, as things stand."""

    action: Action
    reason: Reason
    beat_at: Time | None = None
    deadline: Time | None = None
    review_at: Time | None = None  # when the decision is to be made again
    appraisal: Appraisal | None = None
    detail: str = ""
    window: Window | None = None  # the rate limit that stops beats, or that a hold passes
    worst_usd: float | None = None  # what the budget has no room for, if that stops beats
    is_team_budget: bool = False  # a team's budget is what stops beats
    is_capped: bool = False  # an administrator's limit is what stops beats
    is_replaced: bool = False  # a newer session in its folder has ended the promise
    hold_percent: float = HOLD_RATE_LIMIT_PERCENT  # how full a hold lets `window` get


def planned_beat_at(thread: Thread, situation: Situation) -> tuple[float, float]:
    """When the next beat is due if nothing brings it forward, and the time between beats."""
    period_s = thread.period_s(situation.limits.interval_s)
    if thread.refusals:
        others = max(0, situation.refused_lately - thread.refusals)
        return thread.retry_at + others * timing.RESEND_SPACING_S, period_s
    return thread.renewed_at + period_s, period_s


def decide(thread: Thread, situation: Situation, now: float) -> Decision:
    if stop := _ruled_out(thread, situation, now):
        return stop
    planned_at, period_s = planned_beat_at(thread, situation)
    beat_at = now if situation.at_once else max(planned_at, now)
    reason, appraisal = _weigh(thread, situation, beat_at, period_s)
    if compaction := _compaction(thread, situation, reason, now):
        (reason, beat_at), appraisal = compaction, None
    is_near = _is_near_limit(situation, situation.limits)
    window = situation.window if is_near and reason in _WINDOW_REASONS else None
    review_at = timing.review_at(beat_at, period_s)
    if reason not in BEATING:
        # Budgets, rate limits and a person's whereabouts can all change before the beat is due.
        again_at = review_at if now < review_at else None
        stop = Decision(Action.STOP, reason, None, None, again_at, appraisal, "", window)
        if reason is Reason.OVER_BUDGET:
            return _with_budget(stop, thread, situation)
        if appraisal and thread.promised_until > thread.expires_at:
            stop = replace(stop, is_replaced=True)
        if situation.limits.caps:
            is_capped = reason is cap_reached(thread, situation, beat_at, thread.beats)
            return replace(stop, is_capped=is_capped, hold_percent=situation.limits.hold_percent)
        return stop
    if thread.refusals and beat_at > thread.deadline:
        return Decision(Action.STOP, Reason.THROTTLED)
    if now > thread.deadline:
        return Decision(Action.STOP, Reason.TOO_LATE)
    wait = Decision(Action.WAIT, reason, beat_at, thread.deadline, review_at, appraisal, "", window)
    if window:
        wait = replace(wait, hold_percent=situation.limits.hold_percent)
    if now < review_at:
        return wait
    if thread.beat:
        return replace(wait, action=Action.BEAT, beat_at=thread.beat.time, review_at=None)
    if reason is Reason.COMPACTION_OWED:  # the client would have paid for it, so it takes no budget
        return replace(wait, action=Action.BEAT, review_at=None)
    sender = beat_cost.as_compaction(thread) if compaction else thread
    if (at := _place_in_crowd(sender, situation, beat_at, now)) is None:
        return replace(wait, reason=Reason.QUEUED, review_at=None)
    return replace(
        wait, action=Action.BEAT, beat_at=beat_at if thread.refusals else at, review_at=None
    )


def _with_budget(stop: Decision, thread: Thread, situation: Situation) -> Decision:
    """Adds whose budget stops the beats, and how much it would need room for."""
    limits, spending, price = situation.limits, situation.spending, situation.price
    stop = replace(stop, worst_usd=beat_cost.worst_usd(thread, price) if price.is_known else None)
    if spending.is_teams:
        return replace(stop, is_team_budget=True, detail=spending.team_problem)
    is_capped = limits.caps and limits.caps.daily_budget_usd == limits.daily_budget_usd
    return replace(stop, is_capped=bool(is_capped))


def idle_compaction(thread: Thread) -> IdleCompaction | None:
    """The client's idle compaction, if that applies to this gap."""
    rule = thread.facts.idle_compaction
    if rule is None or not thread.is_main or thread.waits_on is not Wait.USER:
        return None
    is_on_its_ttl = thread.ttl_s == rule.ttl_s or thread.promised_until
    return rule if is_on_its_ttl and thread.prefix_tokens >= rule.least_tokens else None


def promised_compaction_at(thread: Thread) -> float:
    """When the client would compact a thread whose TTL warmline has shortened. Else inf."""
    rule = idle_compaction(thread)
    return thread.requested_at + rule.after_s if rule and thread.promised_until else inf


def compacts_shorter_prefix(thread: Thread, limits: Limits) -> bool:
    """Whether a compaction may end this gap, and would read a prefix that a beat does not renew.

    After a tool result the client (2.1.358) marks a compaction one message before that result. The
    provider does not promise that reading a long prefix renews a shorter one.
    """
    if not (thread.is_main and thread.request.events & Preceding.TOOL_RESULT):
        return False
    is_wanted = thread.prefix_tokens >= (limits.compact_above_tokens or inf)
    is_wanted |= thread.facts.is_compaction_asked
    return bool(idle_compaction(thread) or (is_wanted and thread.waits_on is Wait.USER))


def keeps_full_context(thread: Thread, situation: Situation) -> bool:
    """Whether the user has asked for beats in place of the client's idle compaction."""
    rule = thread.facts.idle_compaction
    is_held_past_it = rule and situation.held_until > thread.requested_at + rule.after_s
    return bool(is_held_past_it) or situation.limits.keep_full_context


def cap_reached(thread: Thread, situation: Situation, beat_at: float, beats: int) -> Reason | None:
    """The administrator's limit that forbids a beat at this time, after so many in its gap."""
    if (caps := situation.limits.caps) is None:
        return None
    if _is_near_limit(situation, caps):
        return Reason.NEAR_RATE_LIMIT
    return _outside_limits(thread, situation, caps, beat_at, beats)


def promise_breaker(thread: Thread, situation: Situation) -> Reason | None:
    """The limit that would stop a thread's beats before the provider's longer lifetime is over."""
    price, limits = situation.price, situation.limits
    period_s = thread.period_s(limits.interval_s)
    beats = timing.beats_to_last(price.rules.longest_s, thread.ttl_s, period_s)
    needed_usd = beats * beat_cost.usual_usd(thread, price.budgeted) + beat_cost.worst_usd(
        thread, price
    )
    if needed_usd > _budget_left_usd(situation):
        return Reason.OVER_BUDGET
    if limits.active_hours:  # the session may go on past them
        return Reason.OUTSIDE_HOURS
    if limits.min_context_tokens:  # every session is small at first
        return Reason.TOO_SMALL
    return _outside_limits(
        thread, situation, limits, thread.requested_at + beats * period_s, beats - 1
    )


def _ruled_out(thread: Thread, situation: Situation, now: float) -> Decision | None:
    """The decisions that need no weighing of costs, in the order in which they outrank another."""
    facts, beat = thread.facts, thread.beat
    if situation.forbidden is Reason.BAD_SETTINGS:
        return Decision(Action.STOP, Reason.BAD_SETTINGS)
    if facts.is_working and not thread.has_ended:
        return Decision(Action.WAIT, Reason.WORKING)
    if thread.halt:
        return Decision(Action.STOP, thread.halt, detail=thread.detail)
    if not thread.prefix_tokens:
        return Decision(Action.STOP, Reason.NOT_CACHED)
    if now < thread.renewed_at:
        return Decision(Action.STOP, Reason.CLOCK_JUMPED)
    if now >= thread.expires_at:
        return Decision(Action.STOP, Reason.COLD)
    has_left = beat and beat.state is BeatState.IN_FLIGHT and beat.time <= now
    if beat and has_left and beat.gap_start == thread.requested_at and thread.logged_reason:
        return Decision(Action.BEAT, thread.logged_reason, beat.time, thread.deadline)
    if situation.forbidden:
        return Decision(Action.STOP, situation.forbidden)
    if not situation.price.rules.read_renews:
        return Decision(Action.STOP, Reason.NOT_RENEWABLE)
    if facts.obstacle:
        return Decision(Action.STOP, facts.obstacle, detail=facts.detail)
    rule = idle_compaction(thread)
    is_put_off = thread.is_compaction_owed or keeps_full_context(thread, situation)
    if rule and not (situation.paused or is_put_off or thread.promised_until):
        over_at = thread.requested_at + rule.over_s
        if now < over_at:
            return Decision(Action.STOP, Reason.COMPACTS_SOON, review_at=over_at)
    return None


def _weigh(
    thread: Thread, situation: Situation, beat_at: float, period_s: float
) -> tuple[Reason, Appraisal | None]:
    """The limits, in the order in which they outrank each other, and then the odds."""
    price, limits, is_held = situation.price, situation.limits, situation.is_held(thread)
    if situation.paused:
        return Reason.PAUSED, None
    if not _fits_budget(thread, situation):
        return Reason.OVER_BUDGET, None
    if reason := cap_reached(thread, situation, beat_at, thread.beats):
        return reason, None
    window, is_promised = situation.window, situation.is_promised(thread)
    may_pass = (is_held or is_promised) and window and window.percent < HOLD_RATE_LIMIT_PERCENT
    if _is_near_limit(situation, limits) and not may_pass:
        return Reason.NEAR_RATE_LIMIT, None
    if is_held:
        return Reason.HELD, None
    if situation.keeps_missing and not situation.at_once:
        return Reason.KEEPS_MISSING, None
    if thread.facts.continuation is Continuation.NONE:
        return Reason.NOT_AWAITED, None
    if reason := _outside_limits(thread, situation, limits, beat_at, thread.beats):
        return reason, None
    if is_promised:
        return Reason.PROMISED, None
    if not price.is_known:
        if not limits.beat_unpriced:
            return Reason.UNPRICED, None
        has_had_most = thread.beats >= MOST_UNPRICED_BEATS
        return Reason.MOST_BEATS if has_had_most else Reason.UNPRICED_ALLOWED, None
    has_free_writes = not thread.is_ttl_known or price.cache_write(thread.ttl_s) <= price.input
    if has_free_writes and not limits.beat_unpriced:
        return Reason.FREE_WRITES, None

    allowance_usd = price.rewrite_usd(thread.prefix_tokens, thread.ttl_s) - thread.unattended_usd
    if beat_cost.next_hit_usd(thread, price) > allowance_usd:
        return Reason.SPENT_A_REWRITE if thread.unattended_usd else Reason.NOT_WORTH_IT, None
    if thread.facts.continuation is Continuation.CERTAIN:
        return Reason.HELD, None
    if situation.at_once:
        return Reason.REQUESTED, None
    beat_usd = beat_cost.usual_usd(thread, price)
    most_beats = min(
        allowance_usd / beat_usd, _beats_within_limits(thread, limits, beat_at, period_s)
    )
    appraisal = appraise(_as_weighed(thread, limits), situation.learned, price, int(most_beats))
    return appraisal.reason, replace(appraisal, beat_usd=beat_usd)


def _as_weighed(thread: Thread, limits: Limits) -> Thread:
    """A beat's second request serves a later compaction, so it must not bring one on sooner."""
    if not (limits.keep_full_context and idle_compaction(thread)):
        return thread
    shape = replace(thread.facts.shape, requests=1)
    return replace(thread, facts=replace(thread.facts, shape=shape))


def _compaction(
    thread: Thread, situation: Situation, reason: Reason, now: float
) -> tuple[Reason, float] | None:
    """Why and when a compaction takes the next beat's place, given the reason about that beat."""
    facts = thread.facts
    is_at_rest = facts.compaction_shape and thread.waits_on is Wait.USER and not situation.at_once
    if not is_at_rest or reason in (Reason.HELD, Reason.PAUSED):
        return None
    expires_at = facts.compaction_expires_at or thread.expires_at
    if now >= expires_at - timing.slack_s(thread.ttl_s):
        return None
    planned_at, period_s = planned_beat_at(thread, situation)
    last_at = timing.compaction_at(
        planned_at - thread.expires_at + expires_at, thread.ttl_s, period_s
    )
    if thread.is_compaction_owed:
        is_kept = reason in BEATING and situation.limits.keep_full_context
        return None if is_kept else (Reason.COMPACTION_OWED, max(now, last_at))
    due_at = promised_compaction_at(thread)
    if due_at <= last_at and not keeps_full_context(thread, situation):
        return Reason.COMPACTION_OWED, max(now, due_at)
    wanted = _wanted_compaction(thread, situation, reason)
    return (wanted, max(now, last_at)) if wanted else None


def _wanted_compaction(thread: Thread, situation: Situation, reason: Reason) -> Reason | None:
    """One that the client would not have made, so it comes out of the budget."""
    facts, limits = thread.facts, situation.limits
    compacting, price = beat_cost.as_compaction(thread), situation.price
    is_affordable = _fits_budget(compacting, situation)
    is_stopped = reason is Reason.NEAR_RATE_LIMIT or not is_affordable
    if facts.has_draft or facts.background_jobs or is_stopped:
        return None
    if facts.is_compaction_asked:
        return Reason.COMPACTION_ASKED
    least_tokens = limits.compact_above_tokens
    if least_tokens is None or thread.prefix_tokens < least_tokens or reason not in _BEATS_ARE_OVER:
        return None
    pays = compaction_value_usd(compacting, situation.learned, price) > 0
    return Reason.COMPACTION_PAYS if pays else None


def _fits_budget(thread: Thread, situation: Situation) -> bool:
    left_usd = _budget_left_usd(situation)
    return left_usd == inf or beat_cost.worst_usd(thread, situation.price) <= left_usd


def _budget_left_usd(situation: Situation) -> float:
    budget_usd = situation.limits.daily_budget_usd
    return inf if budget_usd is None else budget_usd - situation.spending.spent_usd


def _is_near_limit(situation: Situation, limits: Limits) -> bool:
    window, level = situation.window, limits.rate_limit_percent
    return window is not None and level is not None and window.percent > level


def _place_in_crowd(
    thread: Thread, situation: Situation, beat_at: float, now: float
) -> float | None:
    """When a beat that is due may leave. None while others' reserves leave no room for its own.

    A booking holds its reserve until it is answered. So bookings wait for their time only while
    they hold under half of what is left. The rest leave at once, and take turns in the other half.
    """
    spending, left_usd = situation.spending, _budget_left_usd(situation)
    if left_usd < inf:
        reserved_usd = spending.reserved_usd + beat_cost.worst_usd(thread, situation.price)
        if reserved_usd > left_usd / 2:
            return None if reserved_usd > left_usd else now
    return max(now, beat_at - spending.pending_beats * timing.CROWD_SPACING_S)


def _outside_limits(
    thread: Thread, situation: Situation, limits: Limits, beat_at: float, beats: int
) -> Reason | None:
    if thread.prefix_tokens < limits.min_context_tokens:
        return Reason.TOO_SMALL
    if limits.max_beats is not None and beats >= limits.max_beats:
        return Reason.MOST_BEATS
    if limits.max_idle_s is not None and beat_at - thread.requested_at > limits.max_idle_s:
        return Reason.IDLE_TOO_LONG
    if limits.active_hours and beat_at + situation.utc_offset_s not in limits.active_hours:
        return Reason.OUTSIDE_HOURS
    return None


def _beats_within_limits(thread: Thread, limits: Limits, beat_at: float, period_s: float) -> float:
    """How many beats the limits leave, this one included. The appraisal may count on no more."""
    most = inf if limits.max_beats is None else limits.max_beats - thread.beats
    if limits.max_idle_s is not None:
        most = min(most, 1 + (thread.requested_at + limits.max_idle_s - beat_at) // period_s)
    return most
