"""Checks that warmline itself works on this machine: the plugin, the daemon and API programs."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import StrEnum
from math import inf
from sqlite3 import Connection

from msgspec import Struct

from warmline.analysis.audit import kinds_of_waste
from warmline.clients.api import read_log
from warmline.clients.claude_code.doctor.week import WEEK_S, Week
from warmline.clients.claude_code.hook_files import installed_hook_routes
from warmline.clients.claude_code.installer import (
    OLDEST_CLIENT,
    can_start,
    dead_launchers,
    installed_plugin,
)
from warmline.clients.claude_code.open_sessions import live_entries
from warmline.clients.claude_code.plugin_files import (
    is_plugin_on,
    launched_python,
    marketplace_path,
)
from warmline.clients.claude_code.program import Version, dotted
from warmline.clients.claude_code.settings import ClientSettings, short
from warmline.core.collapse import Cause, LeakKind
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.request import MAIN, Request
from warmline.core.thread import Beat, BeatOutcome, Thread
from warmline.engine.budget import budget_day, team_days
from warmline.engine.processes import is_running, running_proxies
from warmline.engine.service import is_watching
from warmline.errors import WarmlineError
from warmline.history.client import Transcript
from warmline.history.collapses import Loss, Series, leak_of
from warmline.history.digest import digest_of
from warmline.providers.registry import PriceBook, collapse_of
from warmline.routes.plugin import mod
from warmline.store import ledger, threads
from warmline.store.api_log import log_files
from warmline.store.api_traffic import (
    latest_api_threads,
    lessons_paths,
    load_lessons,
    unused_client_sign,
)
from warmline.store.controls import Control, Mode, Target, TargetKind, controls
from warmline.store.database import check_ledger, damage_notices, reading
from warmline.store.enrolments import enrolment_paths
from warmline.store.paths import home
from warmline.store.settings import Settings, load_settings
from warmline.store.threads import find_grant
from warmline.wording.collapses import why_losing
from warmline.wording.decisions import remedy, why
from warmline.wording.quantities import (
    count,
    dollars,
    duration,
    first_few,
    sentence,
    short_id,
    tokens,
)

_RESETTING = (Reason.OVER_BUDGET, Reason.NEAR_RATE_LIMIT)
# These stop some beats every day, as they are meant to. Doctor names one only if it stops all,
# and the user did not set it.
_ROUTINE = (Reason.TOO_SMALL, Reason.OUTSIDE_HOURS, Reason.MOST_BEATS, Reason.IDLE_TOO_LONG)

REPORTS_WITHIN_S = 60
INSTALL = "Run `warmline install`."

MOST_PROCESSES = 5
NOTABLE_WASTE_SHARE = 0.05


def team_outage(db: Connection, now: float) -> Decision | None:
    """The stop that comes of today's last try at the team's database, if that failed."""
    grant = find_grant(db, min(team_days(now)))
    if grant and grant.problem and load_settings()["team_daily_budget_usd"] is not None:
        return Decision(Action.STOP, Reason.OVER_BUDGET, detail=grant.problem, is_team_budget=True)
    return None


def limit_reached(
    db: Connection, since: float, now: float, has_had_beats: bool
) -> ledger.LoggedDecision | None:
    """The latest stop at a limit, unless that limit has been reset or raised."""
    reasons = _RESETTING if has_had_beats else _RESETTING + _ROUTINE
    found = ledger.last_decision_for(db, reasons, since)
    return found if found and _holds(db, found, now) else None


def _holds(db: Connection, logged: ledger.LoggedDecision, now: float) -> bool:
    stop = logged.decision
    if stop.reason in _ROUTINE:
        return stop.is_capped
    if stop.window:
        return now < (stop.window.resets_at or inf)
    if stop.is_team_budget:  # one with a detail was an outage, which `team_outage` follows
        return not stop.detail and logged.time >= min(team_days(now))
    day, budget_usd = budget_day(now), load_settings()["daily_budget_usd"]
    needed_usd = ledger.spent_usd(db, *day, now) + (stop.worst_usd or inf)
    return logged.time >= day[0] and budget_usd is not None and needed_usd > budget_usd


class Verdict(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


class Check(Struct, frozen=True):
    name: str
    verdict: Verdict
    detail: str
    fix: str = ""


class LedgerRows:
    """The ledger rows that the checks need. Read errors are left for `check_store` to report."""

    def __init__(self, sessions: Iterable[str], now: float) -> None:
        self.beats: list[Beat] = []
        self.orders: list[Control] = []
        self.reported_at: dict[str, float] = {}
        self.outage: Decision | None = None
        self.stop: ledger.LoggedDecision | None = None  # at a limit, with no beat since
        with suppress(WarmlineError, OSError), reading() as db:
            self.beats = [b for b in ledger.beats(db, now - WEEK_S) if not b.is_ahead(now)]
            self.orders = controls(db, now)
            found = (threads.find_thread(db, session, MAIN) for session in sessions)
            self.reported_at = {k.session: k.requested_at for k in found if k}
            since = self.beats[-1].time if self.beats else now - WEEK_S
            self.stop = limit_reached(db, since, now, has_had_beats=bool(self.beats))
            self.outage = team_outage(db, now)


def check_client(version: Version) -> Check:
    if version >= OLDEST_CLIENT:
        return Check("client", Verdict.OK, f"Claude Code {dotted(version)}")
    detail = f"Claude Code {dotted(version)} is older than the plugin's {dotted(OLDEST_CLIENT)}."
    return Check("client", Verdict.FAIL, detail, "Run `claude update`.")


def check_plugin(working: list[Request], records: LedgerRows, now: float, is_wanted: bool) -> Check:
    try:
        plugin = installed_plugin()
    except (WarmlineError, json.JSONDecodeError) as error:
        return Check("plugin", Verdict.FAIL, f"Claude Code cannot list its plugins: {error}")
    if not plugin:
        used = {beat.route for beat in records.beats} | installed_hook_routes()
        if routes := used - {mod.ROUTE}:
            return Check(
                "plugin", Verdict.OK, f"Not installed; beats go by {', '.join(sorted(routes))}"
            )
        if not is_wanted:
            return Check("plugin", Verdict.OK, "Not installed, as recommended below")
        return Check("plugin", Verdict.FAIL, "Not installed, so nothing is kept warm.", INSTALL)
    if not plugin.get("enabled"):
        return Check("plugin", Verdict.FAIL, "Installed, but disabled.", INSTALL)
    if marketplace_path().exists() and not is_plugin_on():
        detail = "Switched off by an install or uninstall that did not finish."
        fix = "Run `warmline install` or `warmline uninstall` again."
        return Check("plugin", Verdict.FAIL, detail, fix)
    if not (python := launched_python()):
        fix = "Run `warmline install`. After /plugin install, `/warmline setup` does it too."
        return Check("plugin", Verdict.FAIL, "Claude Code lists it, but it is not set up.", fix)
    if not can_start(python):
        return Check("plugin", Verdict.FAIL, f"{python} can no longer run warmline.", INSTALL)
    return _check_sessions(working, records.reported_at, now)


def check_launchers() -> Iterator[Check]:
    for dead in dead_launchers():
        if dead.name != "plugin":  # `check_plugin` reports that one
            yield Check(
                dead.name, Verdict.FAIL, f"{dead.python} can no longer run warmline.", INSTALL
            )


def open_sessions(week: Week) -> list[Request]:
    """The latest request of each interactive client that has made one since it started."""
    started = {e.session_id: e.started_at / 1000 for e in live_entries() if not e.is_headless}
    latest = (run.last for run in week.main_runs())
    return [request for request in latest if request.start >= started.get(request.session, inf)]


def _check_sessions(working: list[Request], reported_at: dict[str, float], now: float) -> Check:
    """Only a report from a session proves that the plugin has loaded there."""
    reporting, silent = 0, []
    for request in working:
        if reported_at.get(request.session, 0) > request.start - REPORTS_WITHIN_S:
            reporting += 1
        elif request.end < now - REPORTS_WITHIN_S:
            silent.append(short_id(request.session))
    if silent:
        return Check(
            "plugin",
            Verdict.WARN,
            f"Installed, but not heard from in {count(len(silent), 'open session')}: "
            f"{', '.join(silent[:5])}.",
            "Type `/reload-plugins` there, or restart without `--safe-mode` and `--bare`.",
        )
    loaded = f"Loaded in {count(reporting, 'open session')}"
    return Check("plugin", Verdict.OK, loaded if reporting else "Installed and enabled")


def check_daemon(settings: Settings) -> Iterator[Check]:
    """Checks the daemon only if an enrolled session or the terminal route needs it."""
    enrolled = len(enrolment_paths())
    needs = [count(enrolled, "enrolled session")] * bool(enrolled)
    needs += ["beats typed into tmux"] * settings["terminal"]
    if needs and is_watching():
        yield Check("daemon", Verdict.OK, f"Running, for {' and '.join(needs)}")
    elif needs:
        detail = f"Not running, though it is needed for {' and '.join(needs)}."
        yield Check(
            "daemon", Verdict.FAIL, detail, "Run `warmline watch`, or `warmline service install`."
        )


def check_hooks(settings: ClientSettings) -> Check:
    if ban := settings.hook_ban():
        fix = "Remove it." if ban.name == "disableAllHooks" else "Ask your administrator."
        return Check("hooks", Verdict.FAIL, f"{ban}, so the plugin cannot run.", fix)
    if settings.unreadable:
        detail = f"Cannot read {'; '.join(settings.unreadable)}."
        return Check("hooks", Verdict.WARN, detail, "Fix it, so that it can be checked.")
    return Check("hooks", Verdict.OK, "Not disabled by any setting")


def check_last_beat(records: LedgerRows, now: float, can_try: bool = True) -> Check:
    if Control(Target(TargetKind.ALL), Mode.PAUSE) in records.orders:
        has_exceptions = any(order.mode is not Mode.PAUSE for order in records.orders)
        detail = (
            f"Every session is paused{', except those held or resumed since' * has_exceptions}."
        )
        return Check("beats", Verdict.WARN, detail, "Run `warmline resume`.")
    # A beat that has only just left may yet be answered.
    beats = [b for b in records.beats if not b.is_pending or b.time < now - REPORTS_WITHIN_S]
    beats = [beat for beat in beats if not beat.is_compaction]
    last = (
        judge_beat(beats[-1], f"The last, {duration(now - beats[-1].time)} ago,") if beats else None
    )
    if last and last.verdict is Verdict.FAIL:
        return last
    if records.outage:
        return Check("beats", Verdict.WARN, sentence(f"At the last try, {why(records.outage)}"))
    if stop := records.stop:
        detail = f"Stopped {duration(max(0, now - stop.time))} ago: {why(stop.decision)}."
        return Check("beats", Verdict.WARN, detail, remedy(stop.decision))
    hint = "; `warmline doctor --beat` tries one" * can_try
    return last or Check("beats", Verdict.OK, f"None in the last 7 days{hint}")


def judge_beat(beat: Beat, subject: str) -> Check:
    read = tokens(beat.usage.cache_read if beat.usage else 0)
    cost = "" if beat.cost_usd is None else f" for {dollars(beat.cost_usd)}"
    look = f"`warmline log {short_id(beat.session)}` has the details."
    match beat.outcome:
        case BeatOutcome.HIT:
            return Check("beats", Verdict.OK, f"{subject} read {read} tokens from the cache{cost}")
        case BeatOutcome.MISSED:
            detail = f"{subject} missed: it read {read} of {tokens(beat.expected_tokens)} tokens."
            return Check("beats", Verdict.FAIL, detail, look)
        case BeatOutcome.FAILED:
            status = f" with HTTP {beat.status}" if beat.status else ""
            return Check("beats", Verdict.FAIL, f"{subject} failed{status}.", look)
    return Check("beats", Verdict.WARN, f"{subject} was never confirmed.", look)


def check_store() -> Iterator[Check]:
    try:
        check_ledger()
    except (WarmlineError, OSError) as error:
        yield Check("store", Verdict.FAIL, str(error))
        return
    if home().exists() and not os.access(home(), os.W_OK):
        detail = f"{short(home())} is read-only, so no beat can be booked."
        yield Check("store", Verdict.FAIL, detail, "Make it writable.")
    elif notices := damage_notices():
        yield from (Check("store", Verdict.WARN, notice) for notice in notices)
    else:
        yield Check("store", Verdict.OK, f"Healthy, in {short(home())}")


def check_api(now: float) -> Iterator[Check]:
    """Checks the library and the proxy, if either has been used on this machine."""
    latest: list[Thread] = []
    times = []
    with suppress(WarmlineError, OSError), reading() as db:  # `check_store` reports the error
        latest = latest_api_threads(db)
        times += [thread.requested_at for thread in latest]
    with suppress(OSError):
        times += [path.stat().st_mtime for path in log_files()]
    observes = {t.owner.pid: t.halt is Reason.OBSERVING for t in latest if is_running(t)}
    for proxy in running_proxies():
        observes[proxy.pid] = proxy.observe_only
        for problem in proxy.problems:
            yield Check("api", Verdict.WARN, f"The proxy (pid {proxy.pid}) is degraded: {problem}")
    pids = [f"pid {pid}" + " (only observing)" * only for pid, only in observes.items()]
    detail = (
        f"Following {first_few(pids, MOST_PROCESSES)}" if pids else "No process has a conversation"
    )
    if times:
        ago = duration(max(0, now - max(times)))
        yield Check("api", Verdict.OK, f"{detail}; last active {ago} ago")
    elif pids:
        yield Check("api", Verdict.OK, f"{detail}, a proxy that has had no request yet")
    with suppress(OSError):
        yield from _check_caching(now)
        yield from _check_stopped_pauses(now)
    with suppress(OSError):
        if unused_client_sign().stat().st_mtime > max([now - WEEK_S, *times]):
            detail = "A program called keep_warm, but made no call through it."
            fix = "Use the copy that it returns: `client = keep_warm(client)`."
            yield Check("api", Verdict.WARN, detail, fix)


def _check_caching(now: float) -> Iterator[Check]:
    """Reads only the file of the request log that was written last, since each can be large."""
    path = max(log_files(), key=os.path.getmtime, default=None)
    series = Series(read_log(str(path)) if path else Transcript([]))
    recent = [index for index, each in enumerate(series.requests) if each.start > now - WEEK_S]
    if not recent:
        return
    digest, prices = digest_of(series, recent), PriceBook()
    requests = (series.requests[index] for index in recent)
    bill_usd = sum(price.cost_usd(r.usage) for r in requests if (price := prices.price_of(r)))
    losses: list[Loss] = [collapse_of(each, prices) for each in digest.shortfalls]
    for waste in kinds_of_waste([*losses, *(leak_of(each, prices) for each in digest.resendings)]):
        share = (waste.lost.cost_usd or 0) / (bill_usd or 1)
        if share >= NOTABLE_WASTE_SHARE and waste.cause not in (
            Cause.EXPIRED,
            LeakKind.REPAIR_LEARNING,
        ):
            detail = (
                f"{share:.0%} of the recent bill was {waste.title}. At worst, {waste.evidence}."
            )
            yield Check("api", Verdict.WARN, detail, waste.fix)


def _check_stopped_pauses(now: float) -> Iterator[Check]:
    records = (each for path in lessons_paths() for each in load_lessons(path).records.values())
    stopped = (each for each in records if each.stopped and each.stopped_at > now - WEEK_S)
    for why_stopped in dict.fromkeys(map(why_losing, stopped)):
        yield Check("api", Verdict.OK, f"Beats that were losing have stopped: {why_stopped}")


def checks_for_api_alone(week: Week, now: float) -> list[Check]:
    """All the checks for a machine that has API traffic and does not use Claude Code, or none."""
    uses_claude = week.runs or marketplace_path().exists() or installed_hook_routes()
    if uses_claude or not (api := list(check_api(now))):
        return []
    return [*api, check_last_beat(LedgerRows((), now), now, can_try=False), *check_store()]
