"""Turns what the mod reports into events for the machine."""

from functools import partial

from msgspec.structs import replace

from warmline.clients.claude_code import behaviour
from warmline.clients.claude_code.open_sessions import unreported_neighbours
from warmline.core.beat_cost import shape_before_compaction
from warmline.core.events import (
    Answer,
    CacheRenewed,
    CompactionDeclined,
    FactsReported,
    Halted,
    SideRequestInduced,
    WaitChanged,
)
from warmline.core.machine import is_reported_again
from warmline.core.policy import compacts_shorter_prefix
from warmline.core.reasons import Reason
from warmline.core.request import MAIN, UNNAMED_TOOL, Preceding, Request, Usage, Wait
from warmline.core.thread import BeatShape, RouteFacts, Thread
from warmline.engine.transaction import Transaction
from warmline.providers.anthropic.models import may_be_fast
from warmline.providers.anthropic.rules import ANTHROPIC, TTL_1H
from warmline.routes.plugin.messages import (
    AnswerNote,
    AnyNote,
    DeclinedNote,
    HaltNote,
    ModReport,
    RenewalNote,
    RequestNote,
    TurnEndNote,
)
from warmline.routes.plugin.notices import MissedTurn, expiry_of, missed_turn
from warmline.store import ledger


def facts_of(work: Transaction, thread: Thread, report: ModReport) -> RouteFacts:
    is_main, model = report.is_main(thread), thread.request.model
    jobs = sum(job.will_wake_the_session for job in report.jobs)
    has_budget = behaviour.thinks_on_a_budget(model, report.is_adaptive_thinking_off)
    shape = behaviour.UNCAPPED_BEAT if report.thinking and has_budget else BeatShape()
    may_compact = is_main and report.is_interactive and not report.is_compaction_off
    can_compact = may_compact and not report.is_compaction_refused
    rule = behaviour.idle_compaction(report.idle_compaction_tokens)
    # On any other TTL the compaction would be warmline's own.
    is_off = report.is_compaction_off and thread.ttl_s != rule.ttl_s
    facts = RouteFacts(
        is_working=thread.session == report.session and thread.name in report.working,
        has_draft=is_main and report.has_draft,
        is_known_open=is_main and report.is_interactive,
        compaction_shape=behaviour.COMPACTION if can_compact else None,
        is_compaction_asked=is_main and report.is_compaction_asked,
        ttl_choice=report.ttl_choice if is_main else thread.facts.ttl_choice,
        own_ttl_s=report.own_ttl_s,
        background_jobs=jobs if is_main else report.parked.count(thread.name),
        idle_compaction=rule if report.compacts_when_idle and not is_off else None,
        obstacle=Reason.ACCOUNT_CHANGED if report.is_logging_in else None,
    )
    was_kept = thread.facts.shape.requests > 1 or thread.facts.shape.stops_short
    is_kept = was_kept or thread.renewed_at == thread.requested_at
    is_kept = is_kept and compacts_shorter_prefix(
        replace(thread, facts=facts), work.settings.limits
    )
    expires_apart = thread.request.events & Preceding.TOOL_RESULT and not is_kept
    return replace(
        facts,
        shape=shape_before_compaction(thread, shape) if is_kept and may_compact else shape,
        compaction_expires_at=thread.requested_at + thread.ttl_s if expires_apart else None,
    )


def withdraw_unsent(work: Transaction, report: ModReport, notes: list[AnyNote]) -> None:
    """The mod drops the orders that it has not sent before it reports."""
    sent = {*report.sending, *(note.beat_id for note in notes if isinstance(note, AnswerNote))}
    for beat in ledger.unanswered_beats(work.db, work.owner.id):
        if beat.is_pending and beat.id not in sent:
            work.settle(beat, None)


def take_note(work: Transaction, note: AnyNote, report: ModReport) -> MissedTurn | None:
    match note:
        case RequestNote():
            return _take_request(work, note, report)
        case RenewalNote():
            _take_renewal(work, note, report)
        case TurnEndNote():
            work.apply_to_own(WaitChanged(Wait.USER), MAIN)
        case HaltNote():
            work.apply_to_own(Halted(note.reason), note.thread)
        case DeclinedNote():
            work.apply_to_own(CompactionDeclined(), MAIN)
        case AnswerNote():
            _take_answer(work, note)
    return None


def _take_request(work: Transaction, note: RequestNote, report: ModReport) -> MissedTurn | None:
    usage = note.usage.split(note.usage.ephemeral_1h_input_tokens)
    ttl_s = ANTHROPIC.rules.written_ttl_s(usage, ran_server_tool=bool(note.last_pass_tokens))
    request = Request(
        session=note.session,
        thread=note.thread,
        start=note.start,
        end=note.end,
        model=note.usage.model,
        usage=usage,
        provider=ANTHROPIC.name,
        client=behaviour.CLIENT,
        project=report.project,
        ttl_s=ttl_s,
        states_ttl=ttl_s is not None,
        fast=note.fast and may_be_fast(note.usage.model),
        effort=note.effort,
        is_headless=not report.is_interactive,
        events=Preceding.PROMPT * note.by_person | Preceding.TOOL_RESULT * note.follows_tool,
        context_tokens=note.last_pass_tokens,
        tools=UNNAMED_TOOL if note.calls_tool else (),
    )
    before = work.thread(request.session, request.thread)
    if before and note.has_slept:
        work.apply(before, FactsReported(replace(before.facts, has_slept=True)))
    default_ttl_s = _default_ttl_s(report, before, ttl_s) if request.thread == MAIN else None
    thread = work.record_request(
        request,
        is_opening=note.is_opening,
        default_ttl_s=default_ttl_s,
        # The client (2.1.358) leaves a bare tool call or an interrupted reply out of the beat, and
        # puts the marker one message earlier. So only what this request read is renewed.
        unreachable_tokens=0 if note.has_text else usage.cache_write,
        find_neighbours=partial(unreported_neighbours, work.owner.account),
    )
    if request.fast:
        # The client (2.1.358) sends a plugin's beat at standard speed, which has another cache.
        work.apply(thread, Halted(Reason.FAST_MODE))
    if not (before and report.is_main(before)) or is_reported_again(before, request, work.owner):
        return None
    miss = missed_turn(before, request, report.cache.miss_causes, work.settings.prices)
    if miss and miss.is_only_expired:
        expiry = expiry_of(work, before, request.start, note.has_slept, default_ttl_s)
        miss = replace(miss, expiry=expiry)
    return miss and replace(miss, in_a_row=thread.warm_misses)


def _default_ttl_s(report: ModReport, before: Thread | None, ttl_s: int | None) -> int | None:
    """The client's own TTL, if warmline chose that of this request or of the one before it."""
    chosen_s = report.ttl_choice and report.ttl_choice.ttl_s
    earlier = before and before.facts.ttl_choice
    was_chosen = before and earlier and earlier.ttl_s == before.ttl_s
    if was_chosen or (chosen_s and chosen_s == (ttl_s or (before.ttl_s if before else chosen_s))):
        return report.own_ttl_s
    return None


def _take_renewal(work: Transaction, note: RenewalNote, report: ModReport) -> None:
    """A side question that only beats let hit is a return. Its cost shows that it did hit."""
    thread = next((each for each in work.own_threads() if report.is_main(each)), None)
    if thread is None:
        return
    price, tokens = work.situations.price(thread.request), thread.prefix_tokens
    has_hit = 0 < note.cost_usd < price.rewrite_usd(tokens, price.rules.shortest_s) / 2
    if has_hit and not thread.halt and thread.baseline.expires_at <= note.at < thread.expires_at:
        usage = Usage(cache_read=tokens)
        work.record_request(
            replace(thread.request, start=note.at, end=note.at, usage=usage, events=0, ttl_s=None),
            write_ttl_s=price.rules.shortest_s,  # the client's side requests have 5m markers
            default_ttl_s=_default_ttl_s(report, thread, thread.ttl_s),
            find_neighbours=partial(unreported_neighbours, work.owner.account),
        )
        work.apply_to_own(WaitChanged(thread.waits_on), MAIN)
        return
    if note.at < thread.request.end + behaviour.SUGGESTION_WITHIN_S:
        cost_usd = behaviour.suggestion_usd(thread.request, price)
        thread = work.apply(thread, SideRequestInduced(cost_usd))
    work.apply(
        thread,
        CacheRenewed(note.at, is_certain=not compacts_shorter_prefix(thread, work.settings.limits)),
    )


def _take_answer(work: Transaction, note: AnswerNote) -> None:
    beat = ledger.find_beat(work.db, note.beat_id)
    if beat is None or beat.owner != work.owner.id:
        return
    usage, thread = None, work.thread(beat.session, beat.thread)
    second_usage, is_1h = None, beat.ttl_s == TTL_1H
    if second := note.second_usage:
        second_usage = second.split(second.cache_creation_input_tokens * is_1h)
    if note.usage and thread:
        # A beat's usage has no split by TTL. Its markers are those of the thread's requests.
        written, read = (
            note.usage.cache_creation_input_tokens,
            note.usage.cache_read_input_tokens,
        )
        lasting = thread.baseline.lasting_tokens * thread.baseline.is_lasting_renewed
        long = written if is_1h else min(written, max(0, lasting - read))
        usage = note.usage.split(0 if beat.is_compaction else long)  # that has 5m markers
    answer = Answer(
        start=note.start,
        end=note.end,
        second_usage=second_usage,
        usage=usage if usage and usage.prompt_tokens else None,
        status=note.status,
        unsent=note.unsent,
    )
    work.settle(beat, answer)
