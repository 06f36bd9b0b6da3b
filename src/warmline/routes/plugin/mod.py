"""The default route. The plugin's mod reports what its session did, and is told what to do."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from sqlite3 import Connection

import msgspec
from msgspec import Struct

from warmline.clients.claude_code import behaviour
from warmline.clients.claude_code.open_sessions import entry_path, read_entry
from warmline.clients.claude_code.plugin_files import is_plugin_on
from warmline.core import timing
from warmline.core.events import FactsReported, Halted
from warmline.core.limits import LimitUnits
from warmline.core.policy import Action, keeps_full_context
from warmline.core.reasons import COMPACTING, Reason
from warmline.core.request import MAIN, Request, Usage
from warmline.core.thread import Beat, Owner, Return, Thread, TtlChoice
from warmline.engine.situations import SituationReader, choose_ttl, ttl_in_use, ttl_of_parent
from warmline.engine.transaction import Plan, Transaction
from warmline.providers.anthropic.models import may_be_fast
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.routes.plugin.messages import (
    AnswerNote,
    AnyNote,
    BeatOrder,
    ModReport,
    Orders,
    RenewalNote,
    RequestNote,
)
from warmline.routes.plugin.notes import facts_of, take_note, withdraw_unsent
from warmline.routes.plugin.notices import ColdSend, MissedTurn, next_cold_send
from warmline.store import ledger, threads
from warmline.store.controls import announce_change
from warmline.store.paths import home, write_private
from warmline.store.rate_limits import (
    add_spending,
    estimated_rates,
    note_reply,
    save_change,
    save_reading,
)
from warmline.store.status_snapshot import forget_old_snapshots
from warmline.store.threads import LoggedTtlChoice, choice_in_force, save_name, save_ttl_choice

PATIENCE_S = 60

ROUTE = "plugin"
# The client retries a beat by itself, and a retry that left after expiry would be a full write.
ABANDON_BEFORE_EXPIRY_S = 2


class Asked(Struct, frozen=True):
    session: str
    time: float


def is_beat_asked_for(db: Connection, session: str, now: float) -> bool:
    asked = _pending(session, now)
    return asked is not None and not answer_to(db, asked)


@contextmanager
def asking(session: str, now: float) -> Iterator[Asked]:
    asked = Asked(session, now)
    write_private(_path(session), msgspec.json.encode(asked))
    try:
        announce_change()
        yield asked
    finally:
        _path(session).unlink(missing_ok=True)


def answer_to(db: Connection, asked: Asked) -> Beat | None:
    beats = ledger.beats(db, asked.time, asked.session)
    return next((b for b in beats if b.thread == MAIN and not b.is_pending), None)


def _pending(session: str, now: float) -> Asked | None:
    try:
        asked = msgspec.json.decode(_path(session).read_bytes(), type=Asked)
    except (OSError, msgspec.DecodeError):
        return None
    return asked if asked.time <= now < asked.time + PATIENCE_S else None


def _path(session: str) -> Path:
    return home() / "checks" / Path(session).name


def take_readings(work: Transaction, report: ModReport, notes: list[AnyNote]) -> None:
    """Call this once the notes have been taken, so that beats have their real cost."""
    if not report.rate_limits:  # the session is on an API key, and takes nothing from a plan
        return
    db, account = work.db, work.owner.account
    if notes:
        add_spending(db, account, sum(_cost_usd(work, note) for note in notes))
    for reading in report.rate_limits:
        save_reading(db, account, reading)
        save_change(db, account, reading)
    if replies := [note.end for note in notes if isinstance(note, RequestNote)]:
        note_reply(db, account, max(replies))


def _cost_usd(work: Transaction, note: AnyNote) -> float:
    match note:
        case RequestNote(usage=given, fast=fast):
            usage = given.split(given.ephemeral_1h_input_tokens)
            price = work.settings.prices.price(
                given.model,
                prompt_tokens=usage.prompt_tokens,
                at=work.now,
                fast=fast and may_be_fast(given.model),
            )
            return price.cost_usd(usage) if price else 0
        case RenewalNote():
            return max(0, note.cost_usd)  # /clear takes the client's total back to 0
        case AnswerNote():
            beat = ledger.find_beat(work.db, note.beat_id)
            return (beat and beat.cost_usd) or 0
    return 0


class Exchange(Struct, frozen=True):
    orders: Orders
    main: Plan | None
    totals: ledger.Totals
    shows_status: bool
    is_first: bool
    collapse: MissedTurn | None  # the latest, whatever it cost
    # These two are set only where they cost enough for a notice.
    collapses: list[MissedTurn]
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
    orders = _orders(work, report, plans, main)
    keeps_from = inf if orders.keeps_ttl_from is None else orders.keeps_ttl_from
    is_handed_back = main and main.thread.promised_until and work.now < keeps_from
    cold_send = next_cold_send(
        work, report.session, report.cache, report.own_ttl_s if is_handed_back else 0
    )
    rates = estimated_rates(work.db, work.owner.account) if report.rate_limits else None
    return Exchange(
        orders,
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


def _is_worth_a_notice(miss: MissedTurn, least_usd: float) -> bool:
    is_dear = miss.collapse.cost_usd and miss.collapse.cost_usd >= least_usd
    return bool(is_dear) or (miss.starts_a_run and least_usd < inf)


def _review(work: Transaction, thread: Thread, report: ModReport) -> Plan:
    at_once = report.is_main(thread) and is_beat_asked_for(work.db, thread.session, work.now)
    return work.review(work.apply(thread, FactsReported(facts_of(work, thread, report))), at_once)


def _orders(work: Transaction, report: ModReport, plans: list[Plan], main: Plan | None) -> Orders:
    beats = [
        BeatOrder(
            send.beat.id,
            plan.thread.name,
            send.beat.time,
            send.deadline,
            plan.thread.expires_at - ABANDON_BEFORE_EXPIRY_S,
            is_uncapped=plan.thread.facts.shape.most_output_tokens > 1,
            stops_short=plan.thread.facts.shape.stops_short,
            is_double=plan.thread.facts.shape.requests > 1,
            is_compaction=send.beat.is_compaction,
        )
        for plan in plans
        if (send := plan.send)
    ]
    review_at = min((plan.wake.at for plan in plans if plan.wake), default=None)
    orders = Orders(beats=beats, review_at=review_at, keeps_full_context=False)
    orders.own_ttl_s, orders.keeps_ttl_from = report.own_ttl_s, _keeps_ttl_from(work, report, main)
    if main and main.decision and main.decision.action is not Action.STOP:
        orders.keeps_full_context = keeps_full_context(main.thread, work.situations.of(main.thread))
        orders.plans_compaction = main.decision.reason in COMPACTING
    return orders


def ttl_for(db: Connection, report: ModReport, owner: Owner, now: float) -> TtlChoice | None:
    """None if warmline has no say in this session's TTL."""
    situations = SituationReader(db, now)
    if standing := ttl_in_use(situations, report.session, owner):
        return standing
    resumed = report.cache.resumed
    if resumed and (inherited := ttl_of_parent(situations, report.project, resumed.tokens)):
        return inherited
    closed = threads.find_thread(db, report.session, MAIN)
    if closed and now < closed.promised_until:  # whoever exits and resumes will do so again
        return TtlChoice(reason=Reason.CLOSED)
    return _fresh_choice(situations, report, owner)


def _fresh_choice(situations: SituationReader, report: ModReport, owner: Owner) -> TtlChoice | None:
    if situations.settings["ttl"] != "auto" or not report.is_interactive or not is_plugin_on():
        return None
    now, cache = situations.now, report.cache
    first = Request(report.session, MAIN, now, now, cache.model, Usage(), ANTHROPIC.name)
    first.client, first.project = behaviour.CLIENT, report.project
    return choose_ttl(situations, first, owner, Reason.FAST_MODE if cache.is_fast else None)


def _keeps_ttl_from(work: Transaction, report: ModReport, main: Plan | None) -> float | None:
    """From when a request that finds the cache cold may keep the TTL that warmline chose.

    It may only if a new session would get that TTL too. And one that comes while the cache was
    promised shows that beats cannot be relied on here, whatever stopped them.
    """
    chosen_s = report.ttl_choice and report.ttl_choice.ttl_s
    fresh = chosen_s and _fresh_choice(work.situations, report, work.owner)
    if not fresh or fresh.ttl_s != chosen_s:
        return None
    if main is None or main.thread.halt in (Reason.COMPACTED, Reason.MODEL_CHANGED):
        return 0  # the client's own cache would be of no use either
    return main.thread.promised_until * work.situations.of(main.thread).is_promised(main.thread)
