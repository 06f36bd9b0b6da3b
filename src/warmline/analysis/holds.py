"""Finds the sessions that a hold, pause or resume applies to, and estimates a hold's cost."""

from pathlib import Path
from sqlite3 import Connection

from msgspec import Struct

from warmline.analysis.names import session_named_from, session_names, sessions_meant
from warmline.analysis.status import live_threads
from warmline.clients.claude_code.open_sessions import live_entries
from warmline.core.cold_return import EarlyEnd, cold_return_usd, hold_cost
from warmline.core.policy import Action, Decision, idle_compaction
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.engine.situations import SituationReader
from warmline.errors import WarmlineError
from warmline.store.api_log import SDK_ROUTE
from warmline.store.controls import Control, Target, TargetKind
from warmline.store.paths import repository_of


class HoldEffect(Struct, frozen=True):
    session: str
    project: str
    decision: Decision
    beats: int  # how many a hold takes if nobody comes back before its end
    cost_usd: float | None
    cold_return_usd: float | None
    lasts: bool = False  # its cache outlasts the hold with no beat
    early_end: EarlyEnd | None = None
    is_shortened: bool = False  # warmline has picked a shorter TTL than the client's own
    ends_in_compaction: bool = False  # the client's idle compaction comes after the hold


def find_target(db: Connection, name: str, kind: TargetKind | None = None) -> Target:
    """Finds an open session by name or the start of its id, or a project by path or folder name."""
    sessions = _open_sessions(db)
    names = {each: given for each, given in session_names(db).items() if each in sessions}
    named = sessions_meant(name, sessions, names, sessions)
    matches = {Target(TargetKind.SESSION, each) for each in named}
    folders = [folder for folder in _folders(sessions) if Path(folder).name == name]
    matches |= {Target(TargetKind.PROJECT, folder) for folder in folders}
    matches = {match for match in matches if match.scope is kind} or matches
    if len(matches) > 1:
        choices = ", ".join(sorted(match.name for match in matches))
        raise WarmlineError(f"{name!r} could be any of {choices}. Give one of them in full.")
    if matches:
        return matches.pop()
    if (folder := Path(name).expanduser()).is_dir():
        return Target(TargetKind.PROJECT, str(folder.resolve()))
    if session := session_named_from(name, names):
        return Target(TargetKind.SESSION, session)
    raise WarmlineError(
        f"{name!r} is neither an open session nor a project folder. `warmline status` lists them."
    )


def nearest_target(db: Connection) -> Target:
    """The default target of `hold`: this folder's project, or else the only open session."""
    here, sessions = Path.cwd(), _open_sessions(db)
    if projects := [folder for folder in _folders(sessions) if here.is_relative_to(folder)]:
        return Target(TargetKind.PROJECT, max(projects, key=len))
    if len(sessions) == 1:
        return Target(TargetKind.SESSION, *sessions)
    raise WarmlineError(
        "No session is open in this folder. Name a session or a project, or pass --all. "
        "`warmline status` lists them."
    )


def effects(db: Connection, control: Control, now: float) -> list[HoldEffect]:
    situations, target = SituationReader(db, now), control.target
    found = [
        _effect(thread, control.until, situations)
        for thread in live_threads(db)
        if (thread.is_main or thread.owner.route == SDK_ROUTE)
        and target.covers(thread.session, thread.project)
    ]
    # A beat repeats the process's last request, and a just-resumed session has not made one.
    silent = {
        session: project
        for session, project in _open_sessions(db).items()
        if target.covers(session, project) and all(each.session != session for each in found)
    }
    if target.scope is TargetKind.SESSION and not found:
        silent.setdefault(target.name, "")
    stop = Decision(Action.STOP, Reason.NO_REQUEST_YET)
    return found + [HoldEffect(*each, stop, 0, None, None) for each in silent.items()]


def _open_sessions(db: Connection) -> dict[str, str]:
    """The project of each session that a route has reported or that the client has open."""
    unreported = {each.session_id: each.cwd for each in live_entries() if not each.is_headless}
    return unreported | {thread.session: thread.project for thread in live_threads(db)}


def _folders(sessions: dict[str, str]) -> set[str]:
    """A repository counts too, even if only its worktrees have sessions."""
    return {*sessions.values(), *map(repository_of, sessions.values())}


def _effect(thread: Thread, until: float | None, situations: SituationReader) -> HoldEffect:
    situation = situations.of(thread)
    beats, cost_usd, early_end = hold_cost(thread, situation, until or situations.now)
    is_usable = not thread.halt and thread.expires_at > situations.now
    may_compact = thread.facts.compaction_shape and not situation.limits.keep_full_context
    is_compacted = may_compact and idle_compaction(thread)
    return HoldEffect(
        thread.session,
        thread.project,
        situations.decide(thread),
        beats,
        cost_usd if is_usable else None,
        cold_return_usd(thread.request.prefix_tokens, thread.ttl_s, situation.price),
        lasts=bool(until and is_usable and not beats and not early_end),
        early_end=early_end if is_usable else None,
        is_shortened=is_usable and thread.promised_until > 0,
        ends_in_compaction=bool(until and is_usable and is_compacted),
    )
