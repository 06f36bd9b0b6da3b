"""Edits to the client's set-up: what one would cost now, making it, undoing it, and what it saved.

A fix is recorded before it is made, with what it replaces. An undo takes back only the edits that
still stand, so that whatever the user has changed since is kept.
"""

from contextlib import AbstractContextManager
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from warmline.clients.claude_code.doctor import window
from warmline.clients.claude_code.doctor.overheads import has_tool_search
from warmline.clients.claude_code.doctor.rules import (
    APPENDED_EDITS,
    STABLE_PREFIX,
    Finding,
    Versions,
)
from warmline.clients.claude_code.doctor.week import (
    SEASON_S,
    Piece,
    Run,
    Week,
    WindowChange,
    piece_token_usd,
    piece_tokens,
    total_usd,
    version_of,
)
from warmline.clients.claude_code.open_sessions import live_entries
from warmline.clients.claude_code.program import Version
from warmline.clients.claude_code.settings import (
    ClientSettings,
    SettingEdit,
    load_user_settings,
    save_user_settings,
    user_settings_path,
)
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.core.cold_return import cold_return_usd
from warmline.core.request import MAIN, Trigger
from warmline.core.thread import BeatOutcome
from warmline.core.timing import Time
from warmline.errors import WarmlineError
from warmline.history.collapses import Beats, Series
from warmline.history.reader import History
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.providers.registry import PriceBook
from warmline.store.paths import client_config_dirs, home, touch_private, write_private

TOO_FREQUENT = 3  # compactions that come this many times as often as was forecast
LEAST_UNCHANGED_SESSIONS = 3


class Effect(StrEnum):
    FREE = "free"
    ON_RESUME = "on_resume"  # free in an open session, but a resume rewrites the cache
    REWRITE = "rewrite"


class Edit(NamedTuple):
    kind: str
    versions: Versions
    effect: Effect
    without_tool_search: Effect


_OLD_TOOLS, _NEW_TOOLS = Versions(before=STABLE_PREFIX), Versions(since=STABLE_PREFIX)
_OLD_TEXT, _NEW_TEXT = Versions(before=APPENDED_EDITS), Versions(since=APPENDED_EDITS)
EDITS = [
    Edit("model", Versions(), Effect.REWRITE, Effect.REWRITE),
    Edit("tools", _NEW_TOOLS, Effect.ON_RESUME, Effect.REWRITE),
    Edit("tools", _OLD_TOOLS, Effect.REWRITE, Effect.REWRITE),
    Edit("mcp", _NEW_TOOLS, Effect.FREE, Effect.REWRITE),
    Edit("mcp", _OLD_TOOLS, Effect.REWRITE, Effect.REWRITE),
    Edit("claude-md", _NEW_TEXT, Effect.FREE, Effect.FREE),
    Edit("claude-md", _OLD_TEXT, Effect.ON_RESUME, Effect.ON_RESUME),
    Edit("skill", _NEW_TEXT, Effect.FREE, Effect.FREE),
    Edit("skill", _OLD_TEXT, Effect.ON_RESUME, Effect.ON_RESUME),
]
KINDS = list(dict.fromkeys(edit.kind for edit in EDITS))


class WarmSession(Struct, frozen=True):
    session: str
    project: str
    tokens: int
    expires_at: Time
    rewrite_usd: float | None  # the cost beyond a read, at the prices of the session's model
    effects: dict[str, Effect]
    name: str | None  # that the user gave it


class Estimate(Struct, frozen=True):
    kind: str
    effect: Effect  # the worst effect on a warm session or, if none is warm, on a new one
    sessions: int  # how many would pay at their next turn
    cost_usd: float | None
    resume_usd: float | None  # what the others would pay if they were resumed while warm


class Forecast(Struct, frozen=True):
    time: Time
    estimates: list[Estimate]
    sessions: list[WarmSession]


def forecast(
    kinds: list[str],
    history: History,
    prices: PriceBook,
    beats: Beats,
    client: Version | None,
    now: float,
) -> Forecast:
    sessions = [
        _warm_session(run, expires_at, kinds, prices, now, history.names.get(run.last.session))
        for run, expires_at in _warm_runs(history, beats, now)
    ]
    sessions.sort(key=lambda each: (-(each.rewrite_usd or 0), -each.tokens))
    return Forecast(now, [_estimate(kind, sessions, client) for kind in kinds], sessions)


def effect_of(kind: str, client: Version | None, searches_tools: bool = True) -> Effect:
    edit = next(edit for edit in EDITS if edit.kind == kind and edit.versions.include(client))
    return edit.effect if searches_tools else edit.without_tool_search


def _estimate(kind: str, sessions: list[WarmSession], client: Version | None) -> Estimate:
    effects = [each.effects[kind] for each in sessions] or [effect_of(kind, client)]
    now, later = (
        [each.rewrite_usd for each in sessions if each.effects[kind] is effect]
        for effect in (Effect.REWRITE, Effect.ON_RESUME)
    )
    worst = max(effects, key=list(Effect).index)
    return Estimate(kind, worst, len(now), total_usd(now), total_usd(later))


def _warm_runs(history: History, beats: Beats, now: float) -> list[tuple[Run, float]]:
    """The warm sessions that may go on: open ones, and agents that are resumed for each turn."""
    hits = {
        session: max((beat.time for beat in sent if beat.outcome is BeatOutcome.HIT), default=0)
        for (session, thread), sent in beats.by_thread.items()
        if thread == MAIN
    }
    open_ids = {entry.session_id for entry in live_entries()}
    lists_open = any((folder / "sessions").is_dir() for folder in client_config_dirs())
    warm = []
    for source in history.sources():
        digest = source.digest
        renewed_at = max(digest.end, hits.get(digest.sessions[-1], 0))
        if digest.is_subagent or renewed_at + ANTHROPIC.rules.longest_s <= now:
            continue
        series = Series(history.transcript(source.path), source.number)
        run = Run.of(series, [i for i, each in enumerate(series.requests) if each.thread == MAIN])
        if not (mains := run.requests) or (last := run.last).client != CLAUDE_CODE.name:
            continue
        expires_at = max(last.start, hits.get(last.session, 0)) + (last.ttl_s or 0)
        is_agent = last.is_headless and sum(each.trigger is Trigger.PROMPT for each in mains) > 1
        goes_on = last.session in open_ids or is_agent or not (lists_open or last.is_headless)
        if goes_on and expires_at > now and last.last_usage.cached_tokens:
            warm.append((run, expires_at))
    return warm


def _warm_session(
    run: Run, expires_at: float, kinds: list[str], prices: PriceBook, now: float, name: str | None
) -> WarmSession:
    last, size = run.last, run.last.prefix_tokens
    price = prices.price(
        last.model,
        provider=last.provider,
        prompt_tokens=last.last_usage.prompt_tokens + last.usage.output,
        at=now,
        fast=last.fast,
        us_only=last.us_only,
    )
    searches_tools = has_tool_search(run.shape) if run.shape else True
    effects = {kind: effect_of(kind, version_of(last), searches_tools) for kind in kinds}
    if last.is_headless:  # every turn of a headless session is a resume
        effects = {k: Effect.REWRITE if e is Effect.ON_RESUME else e for k, e in effects.items()}
    usd = cold_return_usd(size, last.ttl_s or 0, price)
    return WarmSession(last.session, last.project, size, expires_at, usd, effects, name)


class Replaced(Struct, frozen=True):
    """An edit, and what it takes to undo it."""

    edit: SettingEdit
    old_value: object
    old_depth: int  # how many of the edit's keys the file had; the others were added for it


class Fix(Struct, frozen=True):
    time: Time
    path: str  # one warmline folder can serve several of the client's
    rule: str
    replaced: list[Replaced]
    pieces: list[Piece]
    window: WindowChange | None

    def stands_in(self, settings: dict[str, Any]) -> bool:
        return any(each.edit.is_made_in(settings) for each in self.replaced)


class Undone(Struct, frozen=True):
    rule: str
    taken_back: list[SettingEdit]
    changed_since: list[SettingEdit]  # by the user, and so left alone


class Trouble(StrEnum):
    NO_EFFECT = "no_effect"
    WINDOW_IGNORED = "window_ignored"
    FREQUENT_COMPACTIONS = "frequent_compactions"
    MUCH_REREADING = "much_rereading"
    COSTS_MORE = "costs_more"


class FixEffect(Struct, frozen=True):
    """What a fix did to the sessions that began after it. The ledger counts none of this."""

    rule: str
    time: Time
    sessions: int
    saved_usd: float
    tokens: int = 0  # by which the prefix is smaller
    compactions: int | None = None  # None unless the fix set the window
    trouble: Trouble | None = None


def make_fix(finding: Finding, now: float) -> None:
    with _locked():
        settings, replaced = load_user_settings(), []
        gone = [each for each in own_fixes(finding.rule) if not each.stands_in(settings)]
        for edit in finding.edits:
            if not edit.is_made_in(settings):
                depth = sum(value is not None for value in _along(edit, settings)[1:])
                old_value = None if edit.is_item else edit.found_in(settings)
                replaced.append(Replaced(edit, old_value, depth))
                edit.make_in(settings)
        earlier = [each for each in _recorded_fixes() if each not in gone]
        path = str(user_settings_path())
        _record([*earlier, Fix(now, path, finding.rule, replaced, finding.pieces, finding.window)])
        try:
            save_user_settings(settings)
        except (WarmlineError, OSError):
            _record(earlier)
            raise


def own_fixes(rule: str = "") -> list[Fix]:
    """The fixes made to this config folder and not undone, oldest first."""
    own = (fix for fix in _recorded_fixes() if fix.path == str(user_settings_path()))
    return [fix for fix in own if rule in ("", fix.rule)]


def undo_fix(fix: Fix) -> Undone:
    with _locked():
        settings, undone = load_user_settings(), Undone(fix.rule, [], [])
        for each in reversed(fix.replaced):
            if each.edit.is_made_in(settings):
                _take_back(each, settings)
                undone.taken_back.insert(0, each.edit)
            else:
                undone.changed_since.insert(0, each.edit)
        if undone.taken_back:
            save_user_settings(settings)
        _record([each for each in _recorded_fixes() if each != fix])
    return undone


def _take_back(replaced: Replaced, settings: dict[str, Any]) -> None:
    edit = replaced.edit
    if edit.is_item:
        edit.found_in(settings).remove(edit.value)
    else:
        SettingEdit(edit.keys, replaced.old_value).make_in(settings)
    values = _along(edit, settings)
    for depth in reversed(range(replaced.old_depth, len(edit.keys))):
        if values[depth + 1] in ([], {}):
            del values[depth][edit.keys[depth]]


def _along(edit: SettingEdit, settings: dict[str, Any]) -> list[Any]:
    """The settings, and then the value after each of the edit's keys."""
    return [SettingEdit(edit.keys[:n], None).found_in(settings) for n in range(len(edit.keys) + 1)]


def _record_path() -> Path:
    return home() / "fixes.json"


def _recorded_fixes() -> list[Fix]:
    try:
        return msgspec.json.decode(_record_path().read_bytes(), type=list[Fix])
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise WarmlineError(
            f"{_record_path()} is damaged: {error}. Delete it, and undo any earlier fix by hand."
        ) from None


def _record(fixes: list[Fix]) -> None:
    write_private(_record_path(), msgspec.json.encode(fixes))


def _locked() -> AbstractContextManager[object]:
    from filelock import FileLock

    return FileLock(touch_private(_record_path().with_suffix(".lock")), mode=0o600)


def fix_effects(week: Week) -> list[FixEffect]:
    """Measures each fix that still stands, over at most the last 90 days."""
    if not (fixes := own_fixes()):
        return []
    settings, effects = load_user_settings(), []
    for fix in fixes:
        if fix.stands_in(settings):
            since = max(fix.time, week.end - SEASON_S)
            if change := fix.window:
                effects.append(_window_effect(fix, change, week, since))
            elif fix.pieces:
                effects.append(_prefix_effect(fix, week, since))
    return effects


def _prefix_effect(fix: Fix, week: Week, since: float) -> FixEffect:
    """Credits a piece only to sessions whose own record shows that they went without it."""
    runs = [run for run in week.runs_since(since, lambda d: d.start >= fix.time) if run.shape]
    saved_usd, most_tokens = 0.0, 0
    for run in runs:
        sent = piece_tokens(run, run.shape)
        gone = [each for each in fix.pieces if not sent.get((each.kind, each.name))]
        token_usd = piece_token_usd(week, run.requests, run.shape)
        saved_usd += sum(p.tokens * p.share_sent * token_usd[p.kind] for p in gone)
        if run.last.thread == MAIN:
            most_tokens = max(most_tokens, sum(each.tokens for each in gone))
    sessions = sum(run.last.thread == MAIN for run in runs)
    if most_tokens:
        return FixEffect(fix.rule, fix.time, sessions, round(saved_usd, 6), most_tokens)
    trouble = Trouble.NO_EFFECT if sessions >= LEAST_UNCHANGED_SESSIONS else None
    return FixEffect(fix.rule, fix.time, sessions, 0, trouble=trouble)


def _window_effect(fix: Fix, change: WindowChange, week: Week, since: float) -> FixEffect:
    """Replays the sessions under the old window, at what their compactions really cost."""
    compacts_when_idle = ClientSettings(None).compacts_when_idle()
    begun, _ = window.long_sessions(week, since, compacts_when_idle, fix.time)
    sessions = [each for each in begun if each.kept_within(change.after_tokens)]
    trouble = Trouble.WINDOW_IGNORED if len(begun) - len(sessions) > 1 else None
    if not (restarts := window.measured_restarts(sessions)):
        return FixEffect(fix.rule, fix.time, len(begun), 0, compactions=0, trouble=trouble)
    restart = window.mean_restart(restarts)
    old, new = (
        sum(window.replay(each, size, change.after_tokens, restart).usd for each in sessions)
        for size in (change.before_tokens, change.after_tokens)
    )
    if len(restarts) >= window.LEAST_OWN_COMPACTIONS:
        rate = window.compaction_rate(sessions, len(restarts))
        signs = {
            Trouble.FREQUENT_COMPACTIONS: rate > TOO_FREQUENT * change.compactions_per_request,
            Trouble.MUCH_REREADING: restart.reread_tokens > change.most_reread_tokens,
            Trouble.COSTS_MORE: new > old,
        }
        trouble = next((each for each, is_seen in signs.items() if is_seen), trouble)
    saved_usd = round(old - new, 6)
    return FixEffect(fix.rule, fix.time, len(sessions), saved_usd, 0, len(restarts), trouble)
