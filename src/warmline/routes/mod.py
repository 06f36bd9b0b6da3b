"""The default route. The plugin's mod reports what its session did, and is told what to send."""

import re
from sqlite3 import Connection

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.policy import Action, keeps_full_context
from warmline.core.prices import canonical_model
from warmline.core.reasons import Reason
from warmline.core.thread import MAIN, Request, Thread, Wait, halted
from warmline.core.usage import TTL_1H, Usage
from warmline.routes.keeper import Answer, Keeper, Plan
from warmline.routes.plugin_files import marketplace_path
from warmline.store import ledger, threads
from warmline.store.rate_limits import Reading, save_reading
from warmline.store.threads import Owner

ROUTE = "plugin"
ABANDON_BEFORE_EXPIRY_S = 2
# On these the client (2.1.358) keeps a thinking budget above the beat's one token, which the API
# refuses. A different budget would miss the cache, so no beat can work.
BUDGET_THINKING = re.compile(r"claude-(3-7-sonnet|(haiku|sonnet|opus)-4(-[15])?)")
SERVER_COMMAND = re.compile(r"\b(dev|serve|server|runserver|start|watch|up|tail -[fF])\b")


class ClientUsage(Struct, frozen=True):
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    ephemeral_1h_input_tokens: int = 0
    model: str = ""

    def split(self, written_1h: int) -> Usage:
        written_5m = self.cache_creation_input_tokens - written_1h
        read = self.cache_read_input_tokens
        return Usage(self.input_tokens, read, written_5m, written_1h, self.output_tokens)


class Event(Struct, frozen=True, kw_only=True, tag_field="kind"):
    number: int


class Requested(Event, frozen=True, tag="request"):
    session: str
    thread: str
    start: float
    end: float
    usage: ClientUsage
    calls_tool: bool
    by_person: bool
    has_text: bool = True
    fast: bool = False
    last_pass_tokens: int | None = None


class TurnEnded(Event, frozen=True, tag="turn_ended"):
    pass


class Halted(Event, frozen=True, tag="halt"):
    thread: str
    reason: Reason


class Answered(Event, frozen=True, tag="answer"):
    beat_id: int
    start: float
    end: float
    usage: ClientUsage | None = None
    status: int | None = None
    unsent: bool = False


class Job(Struct, frozen=True):
    type: str
    command: str = ""
    is_old: bool = False  # it was already running at the end of an earlier turn

    @property
    def will_wake_the_session(self) -> bool:
        if self.type not in ("shell", "monitor"):
            return True
        return not self.is_old and not SERVER_COMMAND.search(self.command)


class Report(Struct, frozen=True, kw_only=True):
    """A mod loaded before an upgrade goes on sending these, so a new field needs a default."""

    owner: str
    session: str
    project: str
    account: str = ""
    events: tuple[Requested | TurnEnded | Halted | Answered, ...] = ()
    sending: tuple[int, ...] = ()
    working: tuple[str, ...] = ()
    rate_limits: tuple[Reading, ...] = ()
    jobs: tuple[Job, ...] = ()
    has_draft: bool = False
    compacts_when_idle: bool = False


class BeatOrder(Struct, frozen=True):
    id: int
    thread: str
    at: float
    deadline: float
    abandon_at: float


class Orders(Struct, kw_only=True):
    beats: list[BeatOrder]
    review_at: float | None
    keeps_full_context: bool
    line: str | None = None


class Exchange(Struct, frozen=True):
    orders: Orders
    main: Plan | None
    totals: ledger.Totals
    shows_status: bool
    is_first: bool


def exchange(db: Connection, report: Report, client_pid: int, now: float) -> Exchange:
    owner = Owner(id=report.owner, route=ROUTE, pid=client_pid, account=report.account)
    keeper = Keeper(db, owner, now)
    last_event = threads.last_event(db, owner)
    if last_event is None:
        threads.forget_old_threads(db, now)
    fresh = [event for event in report.events if event.number > (last_event or 0)]
    for event in fresh:
        _take(keeper, event, report.project)
    threads.save_last_event(db, owner, fresh[-1].number if fresh else last_event or 0, now)
    for reading in report.rate_limits:
        save_reading(db, owner.account, reading)
    keeper.update(lambda thread: _as_reported(thread, report))
    if not marketplace_path().exists():  # an open session keeps its mod until it restarts
        keeper.update(lambda thread: halted(thread, Reason.UNINSTALLED))

    plans = keeper.plan(report.sending)
    main = next((plan for plan in plans if _is_main(plan.kept.thread, report)), None)
    orders = Orders(
        beats=[order for plan in plans if (order := _order(plan))],
        review_at=min((at for plan in plans if (at := _review_at(plan, now))), default=None),
        keeps_full_context=main is not None
        and main.decision.action is not Action.STOP
        and keeps_full_context(main.kept.thread, keeper.judge.situation(main.kept)),
    )
    totals = ledger.totals(db, now, session=report.session)
    return Exchange(orders, main, totals, keeper.judge.settings["show_status"], last_event is None)


def _take(keeper: Keeper, event: Requested | TurnEnded | Halted | Answered, project: str) -> None:
    match event:
        case Requested():
            _take_request(keeper, event, project)
        case TurnEnded():
            keeper.update(lambda thread: replace(thread, waits_on=Wait.USER), MAIN)
        case Halted(thread=name, reason=reason):
            keeper.update(lambda thread: halted(thread, reason), name)
        case Answered():
            _take_answer(keeper, event)


def _take_request(keeper: Keeper, event: Requested, project: str) -> None:
    request = Request(
        session=event.session,
        thread=event.thread,
        start=event.start,
        end=event.end,
        model=event.usage.model,
        usage=event.usage.split(event.usage.ephemeral_1h_input_tokens),
        waits_on=Wait.TOOL if event.calls_tool else Wait.USER,
        by_person=event.by_person,
        fast=event.fast,
        last_pass_tokens=event.last_pass_tokens,
        # The client (2.1.358) leaves a reply with no text, such as a bare tool call, out of the
        # beat, and puts the marker one message earlier: only what this request read is renewed.
        unreachable_tokens=0 if event.has_text else event.usage.cache_creation_input_tokens,
    )
    keeper.record_request(request, project)
    if BUDGET_THINKING.fullmatch(canonical_model(request.model)):
        keeper.update(lambda thread: halted(thread, Reason.BUDGET_THINKING), event.thread)


def _take_answer(keeper: Keeper, event: Answered) -> None:
    beat = keeper.booking(event.beat_id)
    if beat is None:
        return
    usage = None
    if event.usage:
        # A beat's usage has no split by TTL. Its markers follow the thread's.
        written = event.usage.cache_creation_input_tokens
        usage = event.usage.split(written if beat.ttl_s == TTL_1H else 0)
    answer = Answer(
        start=event.start,
        end=event.end,
        usage=usage if usage and usage.prompt_tokens else None,
        status=event.status,
        unsent=event.unsent,
    )
    keeper.record_answer(beat, answer)


def _is_main(thread: Thread, report: Report) -> bool:
    return thread.name == MAIN and thread.session == report.session


def _as_reported(thread: Thread, report: Report) -> Thread:
    is_main = _is_main(thread, report)
    return replace(
        thread,
        is_working=thread.session == report.session and thread.name in report.working,
        has_draft=is_main and report.has_draft,
        compacts_when_idle=is_main and report.compacts_when_idle,
        background_jobs=sum(job.will_wake_the_session for job in report.jobs) if is_main else 0,
    )


def _order(plan: Plan) -> BeatOrder | None:
    thread, at, deadline = plan.kept.thread, plan.decision.beat_at, plan.decision.deadline
    if plan.beat_id is None or at is None or deadline is None:
        return None
    abandon_at = thread.expires_at - ABANDON_BEFORE_EXPIRY_S
    return BeatOrder(plan.beat_id, thread.name, at, deadline, abandon_at)


def _review_at(plan: Plan, now: float) -> float | None:
    """A thread that was given up on is watched until it is cold, as a hold may yet come."""
    expires_at = plan.kept.thread.expires_at
    return plan.decision.review_at or (expires_at if expires_at > now else None)
