"""The state machine that makes every change to a thread.

    thread, commands = step(thread, event, now)

It does no I/O and reads no clock, so every route, the backtest and the loss guard can drive it.

How it works
------------
A thread is always in a gap: the time since its last real request. `RequestEnded` closes one gap and
opens the next. If the old gap had beats, the return is judged then, and its saving is saved.

Most other events only record something about the gap: the client renewed the cache, the model was
changed, another process took over. None of them decides anything. The caller reports all that has
happened, and then sends `Reviewed`. That asks policy.py for a decision, and answers with commands:
book a beat, send it, or wake at a later time for another review.

A thread has at most one pending beat, which moves only as `BEAT_MOVES` allows:

    booked -> in flight -> answered
                        -> lost -> answered (late)

Three rules keep the money right, whenever a process is killed:

1. A beat is saved before it is sent, at the cost of a rewrite. Only an answer lowers that figure.
2. A beat that may have been billed is never sent again, as that could pay for a second rewrite. If
   it misses or is lost, the thread halts until its next request. A refusal is free, so a beat that
   a busy API refused may go again.
3. Beats never move `Thread.baseline`, which is what the cache would hold without them. A saving is
   measured against that, in savings.py.
"""

from msgspec.structs import replace

from warmline.core import beat_cost, timing
from warmline.core.cache import Price, is_miss
from warmline.core.collapse import find_shortfall
from warmline.core.events import (
    Adopted,
    Answer,
    BeatAnswered,
    BeatTurnSeen,
    BeatWithdrawn,
    CacheRenewed,
    Command,
    CompactionDeclined,
    DeleteBeat,
    Event,
    FactsReported,
    Halted,
    RequestEnded,
    Reviewed,
    SaveBeat,
    SaveReturn,
    SaveTtlGain,
    SendBeat,
    ShowDecision,
    SideRequestInduced,
    WaitChanged,
    WakeAt,
)
from warmline.core.policy import (
    Action,
    Decision,
    Situation,
    decide,
    keeps_full_context,
    planned_beat_at,
    promised_compaction_at,
)
from warmline.core.reasons import COMPACTING, Reason
from warmline.core.request import Request
from warmline.core.savings import baseline_after, judge_return, ttl_gain_usd
from warmline.core.thread import (
    ENDINGS,
    Beat,
    BeatOutcome,
    BeatState,
    Continuation,
    Ending,
    Owner,
    Return,
    RouteFacts,
    Thread,
)

Step = tuple[Thread, list[Command]]

# Every move that a beat can make, and what makes it. None is a beat that is not in the ledger.
BEAT_MOVES: dict[tuple[BeatState | None, BeatState | None], str] = {
    (None, BeatState.BOOKED): "due, and its worst case fits the budget",
    (BeatState.BOOKED, BeatState.IN_FLIGHT): "handed to the route",
    (BeatState.BOOKED, None): "no longer wanted",
    (BeatState.IN_FLIGHT, None): "never left",
    (BeatState.IN_FLIGHT, BeatState.ANSWERED): "usage or a refusal came back",
    (BeatState.IN_FLIGHT, BeatState.LOST): "no answer in time",
    (BeatState.LOST, BeatState.ANSWERED): "the answer came late",
}
# The two routes of a takeover time the same request a little differently.
SAME_REQUEST_S = 5
_REFUSALS: dict[int | None, Reason] = {
    401: Reason.REFUSED,
    403: Reason.REFUSED,
    429: Reason.THROTTLED,
    529: Reason.THROTTLED,
}


def step(thread: Thread | None, event: Event, now: float) -> Step:
    if isinstance(event, RequestEnded):
        if thread and is_reported_again(thread, event.request, event.owner):
            return _adopt(_as_reported(thread, event), event.owner)
        return _open_gap(thread, event)
    if thread is None:
        raise ValueError(f"A thread starts with a request, not with {type(event).__name__}.")
    match event:
        case Reviewed():
            return _review(thread, event, now)
        case BeatAnswered(beat, answer, price):
            return _settle(thread, beat, answer, price)
        case BeatWithdrawn(beat):
            return _release(thread, beat)
        case BeatTurnSeen():
            return _take_turn(thread, event)
        case FactsReported(facts):
            return replace(thread, facts=facts), []
        case WaitChanged(waits_on):
            return replace(thread, waits_on=waits_on), []
        case CacheRenewed():
            return _renew(thread, event), []
        case SideRequestInduced(cost_usd):
            return _charge_last_return(thread, cost_usd)
        case Halted(reason, detail):
            return _halt(thread, reason, detail), []
        case CompactionDeclined():
            return _owe_compaction(thread), []
        case Adopted(owner):
            return _adopt(thread, owner)


# Requests, and what else happens to a thread


def is_reported_again(thread: Thread, request: Request, owner: Owner) -> bool:
    """An outside route can find a request in the transcript before the plugin has reported it."""
    is_alike = thread.owner.route != owner.route and thread.request.usage == request.usage
    return is_alike and abs(request.end - thread.request.end) < SAME_REQUEST_S


def _as_reported(thread: Thread, event: RequestEnded) -> Thread:
    """What a beat can reach depends on the route."""
    reachable_tokens = event.request.prefix_tokens - event.unreachable_tokens
    return replace(thread, prefix_tokens=reachable_tokens, resent_tokens=event.unreachable_tokens)


def _open_gap(before: Thread | None, event: RequestEnded) -> Step:
    request, rules = event.request, event.price.rules
    ttl_s = request.ttl_s or (before.ttl_s if before and before.is_ttl_known else None)
    commands: list[Command] = []
    if before and (before.beat or before.beats or before.refusals):
        before, commands = _close_gap(before, event, ttl_s or rules.shortest_s)
    ending = next((each.ending for each in commands if isinstance(each, SaveReturn)), None)
    was_spared, default_s = False, event.default_ttl_s
    differs = ttl_s != default_s or (before and before.ttl_s != default_s)
    if default_s and ttl_s and differs and event.price.is_known:
        saved_usd = (ending and ending.saved_usd) or 0
        gain_usd, was_spared = ttl_gain_usd(
            before, request, event.price, event.shared, (ttl_s, default_s), saved_usd
        )
        commands.append(SaveTtlGain(request.start, gain_usd))
    thread = Thread(
        request=request,
        owner=event.owner,
        baseline=baseline_after(
            before, request, ttl_s or rules.shortest_s, rules, event.shared, event.is_opening
        ),
        facts=before.facts if before and before.owner == event.owner else RouteFacts(),
        waits_on=request.waits_on,
        ttl_s=ttl_s or rules.shortest_s,
        is_ttl_known=ttl_s is not None,
        renewed_at=request.start,
        prefix_tokens=request.prefix_tokens - event.unreachable_tokens,
        resent_tokens=event.unreachable_tokens,
        reply_tokens=request.usage.output,
        beat=before.beat if before else None,
        output_tokens=before.output_tokens if before else 0,
        # What follows a return that the client's own TTL would have served is not owed to beats.
        last_ending=None if before and request.start < before.promised_until else ending,
        was_spared_by_ttl=was_spared,
        warm_misses=before.warm_misses + 1 if before and _misses_warm(before, request) else 0,
        unattended_usd=before.unattended_usd if before and not request.by_person else 0,
        logged_reason=before.logged_reason if before else None,
        seen_until=request.start,
    )
    return thread, commands


def _misses_warm(thread: Thread, request: Request) -> bool:
    """Only a watched owner has anyone to tell, so a replay is spared the check."""
    is_warm = thread.owner.is_watched and request.start < thread.expires_at and not thread.halt
    return is_warm and find_shortfall(thread.request, request) is not None


def _close_gap(thread: Thread, event: RequestEnded, ttl_s: int) -> Step:
    request, beat = event.request, thread.beat
    commands: list[Command] = []
    if beat and beat.state is BeatState.BOOKED:
        thread, commands = _release(thread, beat)
    elif beat and beat.gap_start == thread.requested_at and beat.time <= request.start:
        thread = _maybe_kept_by(thread, beat)
    if thread.beats or thread.beat or thread.refusals:
        write_ttl_s = event.write_ttl_s or ttl_s
        outcome, saved_usd = judge_return(thread, request, event.price, event.shared, write_ttl_s)
        read_tokens = request.usage.cache_read
        ending = Ending(thread.requested_at, request.start, outcome, read_tokens, saved_usd)
        commands.append(SaveReturn(ending))
    return (thread if thread.owner.id == event.owner.id else _leave_beat(thread)), commands


def _renew(thread: Thread, event: CacheRenewed) -> Thread:
    if event.at <= thread.requested_at:
        return thread
    expires_at = max(thread.baseline.expires_at, event.at + thread.ttl_s)
    renewed_at = max(thread.renewed_at, event.at) if event.is_certain else thread.renewed_at
    baseline = replace(thread.baseline, expires_at=expires_at)
    return replace(thread, renewed_at=renewed_at, baseline=baseline)


def _owe_compaction(thread: Thread) -> Thread:
    """Without warmline the next request would have been a small one, of a size unknown."""
    baseline = replace(thread.baseline, is_unknown=True)
    return replace(thread, baseline=baseline, is_compaction_owed=True)


def _charge_last_return(thread: Thread, cost_usd: float) -> Step:
    """A cost that the return would not have had without warmline comes off its saving, once."""
    if thread.was_spared_by_ttl:
        return replace(thread, was_spared_by_ttl=False), [
            SaveTtlGain(thread.requested_at, -cost_usd)
        ]
    ending, thread = thread.last_ending, replace(thread, last_ending=None)
    if ending is None or ending.outcome is not Return.HIT or ending.saved_usd is None:
        return thread, []
    return thread, [SaveReturn(replace(ending, saved_usd=ending.saved_usd - cost_usd))]


def _halt(thread: Thread, reason: Reason, detail: str = "") -> Thread:
    """The first reason stands until the next request, or until the thread ends."""
    if reason is Reason.CLOCK_JUMPED:  # a return may hit an older entry, and not the beats'
        thread = replace(thread, baseline=replace(thread.baseline, is_unknown=True))
    if reason is thread.halt:
        return replace(thread, detail=detail or thread.detail)
    # A compaction changes what the next request holds, so it outranks any other halt.
    outranks = reason in (*ENDINGS, Reason.COMPACTED)
    if thread.has_ended or (thread.halt and not outranks):
        return thread
    return replace(thread, halt=reason, detail=detail)


def _adopt(thread: Thread, owner: Owner) -> Step:
    commands: list[Command] = []
    if owner.id != thread.owner.id:
        if thread.beat and thread.beat.state is BeatState.BOOKED:
            thread, commands = _release(thread, thread.beat)
        seen_until = max(thread.seen_until, thread.requested_at + SAME_REQUEST_S)
        thread = replace(_leave_beat(thread), seen_until=seen_until)
    if thread.has_ended or thread.halt is Reason.UNINSTALLED:
        thread = replace(thread, halt=None)  # that was the end of the last owner, not of the thread
    return replace(thread, owner=owner), commands


# Deciding, booking and sending


def _review(thread: Thread, event: Reviewed, now: float) -> Step:
    situation, commands = event.situation, list[Command]()
    beat = thread.beat
    if beat and beat.state is BeatState.IN_FLIGHT and now >= beat.time + timing.ANSWER_WAIT_S:
        thread, commands = _give_up_on(thread, beat, situation.price, now)
    if now >= promised_compaction_at(thread) and keeps_full_context(thread, situation):
        thread = _owe_compaction(thread)
    if (
        not thread.owner.is_watched
        and (wakes := _put_off_review(thread, situation, now)) is not None
    ):
        return thread, commands + wakes

    decision = decide(thread, situation, now)
    is_new = decision.reason not in (thread.logged_reason, Reason.WORKING, Reason.QUEUED)
    if is_new:
        thread = replace(thread, logged_reason=decision.reason)
    commands.append(ShowDecision(decision, is_new))
    if (beat := thread.beat) and beat.state is BeatState.IN_FLIGHT:
        return thread, [*commands, WakeAt(beat.time + timing.ANSWER_WAIT_S)]
    if decision.action is Action.BEAT:
        thread, sending = _book_and_send(thread, decision, event, now)
        return thread, commands + sending
    if beat:
        thread, release = _release(thread, beat)
        commands += release
    return thread, commands + _next_review(thread, decision, situation, now)


def _put_off_review(thread: Thread, situation: Situation, now: float) -> list[Command] | None:
    """The timer to set in place of a decision that nobody needs yet. None if one is needed."""
    if thread.beat or thread.has_ended:
        return None
    is_awaited = thread.facts.continuation is not Continuation.NONE or situation.is_held(thread)
    if thread.facts.is_working or not is_awaited:
        return []
    review_at = timing.review_at(*planned_beat_at(thread, situation))
    return [WakeAt(review_at)] if now < review_at else None


def _book_and_send(thread: Thread, decision: Decision, event: Reviewed, now: float) -> Step:
    assert decision.beat_at is not None
    beat, commands = thread.beat, list[Command]()
    is_compaction = decision.reason in COMPACTING
    if beat and beat.is_compaction != is_compaction:  # decide again once its reserve is free
        thread, commands = _release(thread, beat)
        return thread, [*commands, WakeAt(now, True)]
    if beat is None:
        sender = beat_cost.as_compaction(thread) if is_compaction else thread
        beat = _new_beat(sender, event.beat_id, decision.beat_at, event.situation.price)
        if is_compaction:
            beat = _owed(thread, replace(beat, is_compaction=True))
        commands.append(SaveBeat(beat))
    send_at = beat.time - thread.owner.lead_s
    if now < send_at or not event.may_send:
        return replace(thread, beat=beat), [*commands, WakeAt(max(now, send_at), True)]
    beat = _moved(beat, BeatState.IN_FLIGHT)
    wake = WakeAt(beat.time + timing.ANSWER_WAIT_S)
    return replace(thread, beat=beat), [SaveBeat(beat), SendBeat(beat, thread.deadline), wake]


def _next_review(
    thread: Thread, decision: Decision, situation: Situation, now: float
) -> list[Command]:
    if decision.reason is Reason.QUEUED:
        return [WakeAt(now + timing.RETRY_S, True)]
    times = [decision.review_at] if decision.review_at else []
    if decision.reason is thread.facts.obstacle and now < thread.deadline:
        review_at = timing.review_at(*planned_beat_at(thread, situation))
        if now >= review_at:  # the obstacle may pass while there is still time
            return [WakeAt(now + max(timing.RETRY_S, (thread.expires_at - now) / 20), True)]
        times.append(review_at)
    if thread.owner.is_watched and now < thread.expires_at and not thread.has_ended:
        times.append(thread.expires_at)  # a hold may yet come, and the screen must say "cold"
        if decision.window or decision.reason is Reason.OVER_BUDGET:
            times.append(situation.limits_reset_at)
    return [WakeAt(min(times))] if times else []


def _new_beat(thread: Thread, beat_id: int, at: float, price: Price) -> Beat:
    return Beat(
        id=beat_id,
        session=thread.session,
        thread=thread.name,
        project=thread.project,
        caller=thread.request.caller,
        route=thread.owner.route,
        owner=thread.owner.id,
        model=thread.request.model,
        gap_start=thread.requested_at,
        time=at,
        ttl_s=thread.ttl_s,
        expected_tokens=thread.prefix_tokens,
        state=BeatState.BOOKED,
        cost_usd=beat_cost.miss_usd(thread, price) if price.is_known else None,
        budget_usd=beat_cost.worst_usd(thread, price),
    )


def _owed(thread: Thread, beat: Beat) -> Beat:
    """A compaction that the client would have made is its cost, unless that misses the cache."""
    is_free = _is_the_clients(thread, beat) and beat.outcome is not BeatOutcome.MISSED
    return replace(beat, cost_usd=0, budget_usd=0) if is_free else beat


def _is_the_clients(thread: Thread, beat: Beat) -> bool:
    is_due = thread.is_compaction_owed or beat.time >= promised_compaction_at(thread)
    return beat.is_compaction and is_due


# What becomes of a beat


def _moved(beat: Beat, state: BeatState | None) -> Beat:
    if (beat.state, state) not in BEAT_MOVES:
        raise ValueError(f"A beat cannot go from {beat.state} to {state}.")
    return replace(beat, state=state) if state else beat


def abandoned(beat: Beat) -> Beat | None:
    """What becomes of a pending beat whose owner was killed. None if it never left."""
    return _moved(beat, BeatState.LOST) if beat.state is BeatState.IN_FLIGHT else None


def _without(thread: Thread, beat: Beat) -> Thread:
    return replace(thread, beat=None) if thread.beat and thread.beat.id == beat.id else thread


def _release(thread: Thread, beat: Beat) -> Step:
    return _without(thread, beat), [DeleteBeat(_moved(beat, None))]


def _leave_beat(thread: Thread) -> Thread:
    """Only the last owner can settle its beat in flight. Until it does, that counts as a miss."""
    if (beat := thread.beat) is None:
        return thread
    unattended_usd = thread.unattended_usd + (beat.cost_usd or 0)
    return replace(thread, beat=None, unattended_usd=unattended_usd)


def _maybe_kept_by(thread: Thread, beat: Beat) -> Thread:
    """If a beat with no answer did arrive, it left the prefix cached, whether it hit or missed."""
    kept_tokens = max(thread.kept_tokens, beat.expected_tokens)
    return replace(thread, kept_tokens=kept_tokens, kept_until=beat.time + beat.ttl_s)


def _give_up_on(thread: Thread, beat: Beat, price: Price, now: float) -> Step:
    if not thread.owner.beats_are_turns:
        return _settle(thread, beat, Answer(start=beat.time, end=now), price)
    if beat.gap_start != thread.requested_at:  # the client folded it into a real turn
        return _release(thread, beat)
    answer = Answer(start=beat.time, end=now, unsent=True)
    return _settle(_halt(thread, Reason.UNDELIVERED), beat, answer, price)


def _settle(thread: Thread, beat: Beat, answer: Answer, price: Price) -> Step:
    """A beat is booked at the cost of a rewrite. An answer replaces that; a lost beat keeps it."""
    was_lost, usage = beat.state is BeatState.LOST, answer.usage
    is_lost = not (usage or answer.status or answer.unsent)
    if was_lost and is_lost:
        return thread, []
    settled = _moved(beat, BeatState.LOST if is_lost else BeatState.ANSWERED)
    settled = replace(settled, time=answer.start, latency_s=answer.end - answer.start)
    if usage:
        usd = beat_cost.billed_usd(thread, price, usage, answer.second_usage)
        # A compaction may leave the end of the conversation unread.
        expected_tokens = beat.expected_tokens // 2 if beat.is_compaction else beat.expected_tokens
        missed = is_miss(usage.cache_read, expected_tokens)
        outcome = BeatOutcome.MISSED if missed else BeatOutcome.HIT
        cost_usd = usd if price.is_known else None
        settled = replace(settled, outcome=outcome, usage=usage, cost_usd=cost_usd)
        budget_usd = beat_cost.billed_usd(thread, price.budgeted, usage, answer.second_usage)
        settled = replace(settled, budget_usd=budget_usd)
        settled = _owed(thread, settled)
    elif not is_lost:
        failed = BeatOutcome.FAILED
        settled = replace(settled, outcome=failed, status=answer.status, cost_usd=0, budget_usd=0)

    thread = _without(thread, beat)
    if beat.gap_start != thread.requested_at:  # the thread came back in the meantime
        return thread, [SaveBeat(settled)]
    if not was_lost and (resending := _to_resend(thread, settled, answer)):
        return resending, [SaveBeat(settled)]
    added_usd = (settled.cost_usd or 0) - ((beat.cost_usd or 0) if was_lost else 0)
    thread = replace(
        _after_answer(thread, settled),
        beats=thread.beats + (not was_lost),
        refusals=0,
        gap_usd=thread.gap_usd + added_usd,
        unattended_usd=thread.unattended_usd + added_usd,
    )
    if settled.outcome is BeatOutcome.HIT and usage:
        # A read never lengthens a lifetime, but a short write shows that it has dropped.
        ttl_s = min(thread.ttl_s, price.rules.written_ttl_s(usage) or thread.ttl_s)
        thread = replace(thread, renewed_at=max(thread.renewed_at, answer.start), ttl_s=ttl_s)
    return thread, [SaveBeat(settled)]


def _to_resend(thread: Thread, beat: Beat, answer: Answer) -> Thread | None:
    """A beat that a busy API refused was free, so it goes again if there is time. Else None."""
    if beat.usage or not beat.status or (beat.status != 429 and beat.status < 500):
        return None
    wait_s = max(answer.retry_after_s, timing.FIRST_RESEND_S * 2**thread.refusals)
    thread = replace(thread, refusals=thread.refusals + 1, retry_at=answer.end + wait_s)
    return thread if thread.retry_at <= thread.deadline else None


def _after_answer(thread: Thread, beat: Beat) -> Thread:
    """A beat that may have been billed gets no second try, which could pay for a second rewrite."""
    if beat.state is BeatState.LOST:
        return _halt(_maybe_kept_by(thread, beat), Reason.FAILED)
    if (usage := beat.usage) is None:
        return _halt(thread, _REFUSALS.get(beat.status, Reason.FAILED))
    if beat.is_compaction:
        thread = _owe_compaction(thread) if _is_the_clients(thread, beat) else thread
        return replace(_halt(thread, Reason.COMPACTED), compacted_at=beat.time)
    thread = replace(
        thread,
        kept_tokens=usage.cached_tokens,
        kept_until=beat.time + beat.ttl_s,
        reply_tokens=0,
        added_tokens=max(0, usage.cached_tokens - thread.prefix_tokens),
        output_tokens=usage.output,
    )
    return _halt(thread, Reason.MISSED) if beat.outcome is BeatOutcome.MISSED else thread


def _take_turn(thread: Thread, event: BeatTurnSeen) -> Step:
    """A turn is paid for even if it came late, or ran on from a beat. It also grows the prefix."""
    request, beat = event.request, thread.beat
    if beat is None or beat.state is not BeatState.IN_FLIGHT:
        unplanned = _new_beat(thread, event.beat_id, request.start, event.price)
        beat = _moved(unplanned, BeatState.IN_FLIGHT)
    answer = Answer(start=request.start, end=request.end, usage=request.usage)
    thread, commands = _settle(thread, beat, answer, event.price)
    thread = replace(
        thread,
        prefix_tokens=request.prefix_tokens,
        reply_tokens=request.usage.output,
        added_tokens=0,
        seen_until=request.start,
    )
    return (_halt(thread, Reason.RAN_ON) if event.ran_on else thread), commands
