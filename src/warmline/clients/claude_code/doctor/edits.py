"""What a kind of edit would cost now, across the sessions that are warm."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from warmline.clients.claude_code.doctor.overheads import has_tool_search
from warmline.clients.claude_code.doctor.rules import APPENDED_EDITS, STABLE_PREFIX, Versions
from warmline.clients.claude_code.doctor.week import Run, total_usd, version_of
from warmline.clients.claude_code.open_sessions import live_entries
from warmline.clients.claude_code.program import Version
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.core.cold_return import cold_return_usd
from warmline.core.request import MAIN, Trigger
from warmline.core.thread import BeatOutcome
from warmline.history.collapses import Beats, Series
from warmline.history.reader import History
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.providers.registry import PriceBook
from warmline.store.paths import client_config_dirs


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
    expires_at: float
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
    time: float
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
