"""Lists the live threads, each with the policy's current decision."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import pairwise
from sqlite3 import Connection
from typing import Any

import psutil
from msgspec import Struct

from warmline.analysis.lookups import read_limit_units
from warmline.analysis.names import session_named_from, session_names, sessions_meant
from warmline.clients.claude_code.hook_files import installed_hook_routes
from warmline.clients.claude_code.open_sessions import live_entries, subagent_description
from warmline.clients.claude_code.plugin_files import is_plugin_on, sdk_plugins_folder
from warmline.core.cold_return import cold_return_usd
from warmline.core.limits import LimitUnits
from warmline.core.policy import Decision
from warmline.core.reasons import Reason
from warmline.core.request import Wait
from warmline.core.thread import Thread, TtlChoice
from warmline.core.timing import Time
from warmline.engine.budget import budget_day
from warmline.engine.processes import is_running, process_start
from warmline.engine.situations import SituationReader
from warmline.store import ledger, threads
from warmline.store.api_log import SDK_ROUTE, log_files
from warmline.store.controls import Control
from warmline.store.paths import client_config_dirs
from warmline.store.threads import choice_in_force

# After these, the next request holds another context or goes to another model.
_NEW_CONTEXTS = (Reason.COMPACTED, Reason.REWOUND, Reason.MODEL_CHANGED)


class ThreadStatus(Struct, frozen=True, kw_only=True):
    session: str
    thread: str
    project: str
    route: str
    model: str
    tokens: int
    ttl_s: int | None
    expires_at: Time
    left_s: float
    beats: int  # in this gap
    beats_usd: float
    today: ledger.Totals  # the thread's part of `Status.today`
    decision: Decision
    ttl_choice: TtlChoice | None = None
    name: str | None = None  # that the user gave the session
    pid: int = 0
    cold_return_usd: float | None = None
    waits_on: str = ""  # "you", "your answer", "a subagent", "a tool" or "a background job"
    description: str | None = None  # of a subagent, as the conversation that started it gave it

    @property
    def called(self) -> str:
        return self.description or self.thread


class ApiProcess(Struct, frozen=True, kw_only=True):
    """A running program that uses the library, or a proxy."""

    pid: int
    is_proxy: bool
    project: str
    conversations: int
    warm: int


class Status(Struct, frozen=True, kw_only=True):
    time: Time
    is_installed: bool
    threads: list[ThreadStatus]
    controls: list[Control]
    today: ledger.Totals
    daily_budget_usd: float | None
    settings_problem: str | None
    names: dict[str, str]  # of the sessions in `threads` and `controls`
    limits: LimitUnits
    api_processes: list[ApiProcess]
    is_api_only: bool  # only API programs have used warmline, or there is no Claude Code
    has_sdk_plugin: bool = False  # a program has called `warmline.plugin()`


def status(db: Connection, now: float, session: str = "") -> Status:
    situations, (day_start, day_end) = SituationReader(db, now), budget_day(now)
    known, names = threads.all_threads(db), session_names(db)
    running = _running([each for each in known if each.session.startswith(session)])
    live = [thread for thread in running if not thread.has_ended]
    today = ledger.totals_by(db, ("session", "thread"), now, day_start, until=day_end)
    shown = {each.session for each in live} | {each.target.name for each in situations.controls}
    return Status(
        time=now,
        is_installed=is_installed(),
        threads=[
            _thread_status(each, situations, names.get(each.session), wait, today)
            for each, wait in zip(live, _waits(live), strict=True)
        ],
        controls=situations.controls,
        today=sum(today.values(), ledger.Totals()),
        daily_budget_usd=situations.settings.limits.daily_budget_usd,
        settings_problem=situations.settings_problem,
        names={session: name for session, name in names.items() if session in shown},
        limits=read_limit_units(db, now),
        api_processes=_api_processes(running, now),
        is_api_only=_is_api_only(known),
        has_sdk_plugin=sdk_plugins_folder().is_dir(),
    )


def is_installed() -> bool:
    return is_plugin_on() or bool(installed_hook_routes())


def live_threads(db: Connection) -> list[Thread]:
    return _running([thread for thread in threads.all_threads(db) if not thread.has_ended])


def find_session(db: Connection, typed: str) -> str:
    """The id of the session with this name. Anything else is taken as the start of an id."""
    if not typed:
        return typed
    live, names = {thread.session for thread in live_threads(db)}, session_names(db)
    if found := sessions_meant(typed, {*live, *names}, names, live):
        return typed if found[0].startswith(typed) else found[0]
    return session_named_from(typed, {s: names[s] for s in live if s in names}) or typed


def _running(known: list[Thread]) -> list[Thread]:
    """Sorts by project and session, each main thread before its subagents."""
    start_of = cache(process_start)  # one program can own thousands of threads
    running = [thread for thread in known if is_running(thread, start_of)]
    return sorted(running, key=lambda each: (each.project, each.session, not each.is_main))


def _is_of_api(thread: Thread) -> bool:
    return thread.owner.route == SDK_ROUTE


def _is_api_only(known: list[Thread]) -> bool:
    has_client = any(folder.is_dir() for folder in client_config_dirs())
    return all(map(_is_of_api, known)) and (bool(log_files()) or not has_client)


def _api_processes(running: list[Thread], now: float) -> list[ApiProcess]:
    by_pid = defaultdict(list)
    for thread in filter(_is_of_api, running):
        by_pid[thread.owner.pid].append(thread)
    return [
        ApiProcess(
            pid=pid,
            is_proxy=_is_proxy(pid),
            project=own[0].project,
            conversations=sum(not each.has_ended for each in own),
            warm=sum(not each.has_ended and each.expires_at > now for each in own),
        )
        for pid, own in by_pid.items()
    ]


def _is_proxy(pid: int) -> bool:
    with suppress(psutil.Error):
        words = pairwise(psutil.Process(pid).cmdline())
        return any(first.endswith("warmline") and then == "proxy" for first, then in words)
    return False


def _thread_status(
    thread: Thread,
    situations: SituationReader,
    name: str | None,
    waits_on: str,
    today: dict[tuple[Any, ...], ledger.Totals],
) -> ThreadStatus:
    tokens, is_subagent = thread.request.prefix_tokens, not (thread.is_main or _is_of_api(thread))
    cold_usd = cold_return_usd(tokens, thread.ttl_s, situations.price(thread.request))
    return ThreadStatus(
        session=thread.session,
        thread=thread.name,
        project=thread.project,
        route=thread.owner.route,
        model=thread.request.model,
        tokens=tokens,
        ttl_s=thread.ttl_s if thread.is_ttl_known else None,
        expires_at=thread.warm_until,
        left_s=max(0, thread.warm_until - situations.now),
        beats=thread.beats - (thread.compacted_at is not None),
        beats_usd=thread.gap_usd,
        today=today.get((thread.session, thread.name), ledger.Totals()),
        decision=situations.decide(thread),
        ttl_choice=choice_in_force(thread),
        name=name,
        pid=thread.owner.pid,
        cold_return_usd=None if thread.halt in _NEW_CONTEXTS else cold_usd,
        waits_on=waits_on,
        description=subagent_description(thread) if is_subagent else None,
    )


def _waits(live: list[Thread]) -> list[str]:
    """What each thread waits on. Only the client knows that a tool call is an open dialog."""
    asking = {entry.session_id for entry in live_entries() if entry.status == "waiting"}
    delegating = {thread.session for thread in live if not thread.is_main}

    def wait_of(thread: Thread) -> str:
        if thread.facts.is_working or _is_of_api(thread):
            return ""
        if thread.is_main and thread.session in asking:
            return "your answer"
        if thread.is_main and thread.session in delegating:
            return "a subagent"
        if thread.waits_on is Wait.TOOL:
            return "a tool"
        return "a background job" if thread.facts.background_jobs or not thread.is_main else "you"

    return list(map(wait_of, live))
