"""The default route. The plugin's mod reports what its session did, and is told what to send."""

from contextlib import suppress
from math import inf
from pathlib import Path

from msgspec import Struct

from warmline.clients.claude_code import behaviour
from warmline.clients.claude_code.open_sessions import entry_path, read_entry
from warmline.clients.claude_code.plugin_files import is_plugin_on
from warmline.core import timing
from warmline.core.events import FactsReported, Halted
from warmline.core.limit_units import LimitUnits
from warmline.core.policy import Action, keeps_full_context
from warmline.core.reasons import COMPACTING, Reason
from warmline.core.thread import Beat, Owner, Return, Thread
from warmline.engine.transaction import Plan, Transaction
from warmline.routes.plugin.beat_check import is_beat_asked_for
from warmline.routes.plugin.facts import facts_of
from warmline.routes.plugin.limits import take_readings
from warmline.routes.plugin.messages import BeatOrder, ModReport, Orders
from warmline.routes.plugin.notes import take_note, withdraw_unsent
from warmline.routes.plugin.notices import ColdSend, LiveCollapse, next_cold_send
from warmline.store import ledger, threads
from warmline.store.limit_changes import estimated_rates
from warmline.store.session_names import save_name
from warmline.store.status_snapshot import forget_old_snapshots
from warmline.store.ttl_choices import LoggedTtlChoice, choice_in_force, save_ttl_choice

ROUTE = "plugin"
# The client retries a beat by itself, and a retry that left after expiry would be a full write.
ABANDON_BEFORE_EXPIRY_S = 2


class Exchange(Struct, frozen=True):
    orders: Orders
    main: Plan | None
    totals: ledger.Totals
    shows_status: bool
    is_first: bool
    collapse: LiveCollapse | None  # the latest, whatever it cost
    # These two are set only where they cost enough for a notice.
    collapses: list[LiveCollapse]
    cold_send: ColdSend | None
    compactions: list[Beat]  # by warmline, since the last report
    compaction_savings_usd: list[float]  # of the returns that have followed one
    units: LimitUnits
    time: float


def owner_of(report: ModReport, client_pid: int) -> Owner:
    """The mod keeps its own timer, so it is handed each beat as soon as that is decided."""
    account = behaviour.account_of(report.account)
    return Owner(
        id=report.owner, route=ROUTE, pid=client_pid, account=account, lead_s=timing.LEAD_S
    )


def exchange(work: Transaction, report: ModReport) -> Exchange:
    last_number = threads.last_event(work.db, work.owner.id)
    if last_number is None:
        work.tidy()
        with suppress(OSError):
            forget_old_snapshots(work.now)
    notes = [note for note in report.events if note.number > (last_number or 0)]
    withdraw_unsent(work, report, notes)
    collapses = [collapse for note in notes if (collapse := take_note(work, note, report))]
    number = notes[-1].number if notes else last_number or 0
    threads.save_last_event(work.db, work.owner.id, number, work.now)
    take_readings(work, report, notes)
    if not (is_on := is_plugin_on()):  # an open session keeps its mod until it restarts
        work.apply_to_own(Halted(Reason.UNINSTALLED))

    plans = [_review(work, thread, report) for thread in work.own_threads()]
    main = next((plan for plan in plans if report.is_main(plan.thread)), None)
    if main:
        _save_for_the_log(work, main.thread)
    least_usd = work.settings["notice_min_usd"]
    least_usd = inf if least_usd is None or not is_on else least_usd
    cold_send = next_cold_send(work, report.session, report.cache)
    rates = estimated_rates(work.db, work.owner.account) if report.rate_limits else None
    return Exchange(
        _orders(work, plans, main),
        main,
        ledger.totals(work.db, work.now, session=report.session),
        work.settings["show_status"],
        last_number is None,
        collapses[-1] if collapses else None,
        [each for each in collapses if _is_worth_a_notice(each, least_usd)],
        cold_send if cold_send and cold_send.send_usd >= least_usd else None,
        work.compactions,
        [e.saved_usd for e in work.endings if e.outcome is Return.COMPACTED and e.saved_usd],
        LimitUnits(percent_per_usd=rates),
        work.now,
    )


def _save_for_the_log(work: Transaction, thread: Thread) -> None:
    entry = read_entry(entry_path(Path(work.owner.account), work.owner.pid))
    if entry and entry.session_id == thread.session and entry.given_name:
        save_name(work.db, thread.session, entry.given_name)
    if choice := choice_in_force(thread):
        place = thread.session, thread.project
        save_ttl_choice(work.db, LoggedTtlChoice(*place, thread.requested_at, choice))


def _is_worth_a_notice(collapse: LiveCollapse, least_usd: float) -> bool:
    is_dear = collapse.cost_usd and collapse.cost_usd >= least_usd
    return bool(is_dear) or (collapse.starts_a_run and least_usd < inf)


def _review(work: Transaction, thread: Thread, report: ModReport) -> Plan:
    at_once = report.is_main(thread) and is_beat_asked_for(work.db, thread.session, work.now)
    return work.review(work.apply(thread, FactsReported(facts_of(work, thread, report))), at_once)


def _orders(work: Transaction, plans: list[Plan], main: Plan | None) -> Orders:
    beats = [
        BeatOrder(
            send.beat.id,
            plan.thread.name,
            send.beat.time,
            send.deadline,
            plan.thread.expires_at - ABANDON_BEFORE_EXPIRY_S,
            is_uncapped=plan.thread.facts.shape.most_output_tokens > 1,
            is_double=plan.thread.facts.shape.requests > 1,
            is_compaction=send.beat.is_compaction,
        )
        for plan in plans
        if (send := plan.send)
    ]
    review_at = min((plan.wake.at for plan in plans if plan.wake), default=None)
    orders = Orders(beats=beats, review_at=review_at, keeps_full_context=False)
    if main and main.decision and main.decision.action is not Action.STOP:
        orders.keeps_full_context = keeps_full_context(main.thread, work.situations.of(main.thread))
        orders.plans_compaction = main.decision.reason in COMPACTING
    return orders
