"""Doctor's rules and their fixes. Each rule names the client versions for which its fix holds.

Rules are tried in order, and a collapse is blamed on the first that explains it.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from warmline.clients.claude_code.doctor import breakers, overheads, window
from warmline.clients.claude_code.doctor.week import (
    SEASON_S,
    Detection,
    Piece,
    RuleInput,
    WasteKind,
    Week,
    WindowChange,
    kind_of,
    total_usd,
    version_of,
    was_warm,
)
from warmline.clients.claude_code.program import Version
from warmline.clients.claude_code.settings import ClientSettings, SettingEdit, as_json
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.core.collapse import LeakKind
from warmline.history.regression import Rise, Sample, find_rise, version_order

# A version that explains this share of what the best day explains is the more useful answer.
VERSION_PREFERENCE = 0.8

_Work = tuple[str, str | None, float]  # a session, a client version and a time

ALWAYS_LOAD = (2, 1, 121)  # added `alwaysLoad`
STABLE_PREFIX = (2, 1, 267)  # recorded the system prompt and tools, and appended their changes
# For these changes the release is unknown, so each is the first version seen with the change.
APPENDED_EDITS = (2, 1, 328)
STABLE_HOOK_TEXT = (2, 1, 358)
COMPACTION_WINDOW = (2, 1, 221)


def regression(case: RuleInput) -> Detection | None:
    """Expiry is left out, because it follows the person's pauses and not the client."""
    week = case.week
    requests, collapses = _counts(week)
    by_version = _rise(requests, collapses, lambda version, at: version)
    by_day = _rise(requests, collapses, lambda version, at: _day(at))
    if by_version and (not by_day or by_version.score >= VERSION_PREFERENCE * by_day.score):
        rise, since = by_version, f"Claude Code {by_version.since}"
    elif by_day:
        rise, since = by_day, by_day.since
    else:
        return None
    before, after = (each.collapses / each.requests for each in (rise.before, rise.after))
    usd = total_usd(each.collapse.cost_usd for each in week.breaks)
    return Detection(
        f"From {since} on, {after:.1%} of requests lost a warm cache ({rise.after.collapses:,} of "
        f"{rise.after.requests:,}), against {before:.1%} before",
        usd and round(usd * (1 - before / after), 6),
    )


def _counts(week: Week) -> tuple[Counter[_Work], Counter[_Work]]:
    requests, collapses = Counter[_Work](), Counter[_Work]()
    scope = week.scope
    for digest in week.history.digests(
        max(scope.since, week.end - SEASON_S), scope.until, scope.project
    ):
        if digest.client != CLAUDE_CODE.name:
            continue
        for tally in digest.tallies:
            requests[tally.session, tally.version, tally.time] += tally.requests
        for each in digest.shortfalls:
            if was_warm(each, week.beats):
                collapses[each.request.session, each.request.version, each.request.start] += 1
    return requests, collapses


def _rise(
    requests: Counter[_Work],
    collapses: Counter[_Work],
    step_of: Callable[[str | None, float], str | None],
) -> Rise | None:
    counts: defaultdict[str, defaultdict[str, list[int]]]  # by step, and then by session
    counts = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for column, counter in enumerate((requests, collapses)):
        for session, version, at in sorted(counter, key=lambda work: work[2]):
            if step := step_of(version, at):
                counts[step][session][column] += counter[session, version, at]
    steps = sorted(counts, key=version_order)
    return find_rise([(step, [Sample(*each) for each in counts[step].values()]) for step in steps])


def _day(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(at))


class Versions(NamedTuple):
    since: Version = (0,)
    before: Version | None = None

    def include(self, version: Version | None) -> bool:
        """An unknown version counts as the newest."""
        if version is None:
            return self.before is None
        return self.since <= version and (self.before is None or version < self.before)


class Rule(NamedTuple):
    name: str
    detect: Callable[[RuleInput], Detection | None]
    title: str
    fix: str
    versions: Versions = Versions()
    snippet: str = ""
    is_fatal: bool = False  # nothing can be kept warm until the finding is fixed
    caveat: str = ""  # what the fix gives up
    edit_kind: str = ""  # as in `doctor --before`, if the fix can cost a warm session its cache
    leak: LeakKind | None = None  # the audit's name for what the rule finds


class Finding(Struct, frozen=True, kw_only=True):
    """A problem and its fix. Its `title`, `fix` and `caveat` hold none of the user's own names."""

    rule: str
    title: str
    evidence: str
    week_usd: float | None
    month_usd: float | None
    least_month_usd: float | None  # set where the saving rests on an estimate
    fix: str
    caveat: str
    snippet: str
    is_fatal: bool
    explains: list[WasteKind]
    edits: list[SettingEdit]  # that `doctor --fix` makes
    pieces: list[Piece]  # that those take out of the prefix
    window: WindowChange | None


RULES = [
    Rule(
        "caching-off",
        overheads.caching_off,
        "Prompt caching is off",
        "Remove `DISABLE_PROMPT_CACHING` and its per-model forms from your shell and from `env` in "
        "settings.json. If none is set, a proxy is dropping the cache markers.",
        is_fatal=True,
        leak=LeakKind.UNCACHED_HISTORY,
    ),
    Rule(
        "history-uncached",
        overheads.history_uncached,
        "Only the start of each conversation is cached",
        "A proxy or gateway is dropping or freezing the cache marker on the last message. Update "
        "it, or go without it.",
        leak=LeakKind.UNCACHED_HISTORY,
    ),
    Rule(
        "tool-search-off",
        overheads.tool_search_off,
        "Tool search is off",
        "Turn it on in settings.json, and remove `CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS` if it is "
        "set. Unused tools then cost nothing, and MCP servers can come and go.",
        Versions(since=STABLE_PREFIX),
        caveat="Some gateways refuse tool search.",
        edit_kind="tools",
    ),
    Rule(
        "always-load",
        overheads.always_loaded,
        "MCP tools are loaded up front",
        "Remove `alwaysLoad` from those servers' settings. This client keeps its cache without it.",
        Versions(since=STABLE_PREFIX),
    ),
    Rule(
        "mcp-churn",
        breakers.mcp_churn,
        "MCP servers come and go",
        "Keep tool search on, so that a change is appended. Without it, give every turn of a "
        "session the same servers, and fix or remove one that drops out (`claude mcp list`).",
        Versions(since=STABLE_PREFIX),
    ),
    Rule(
        "mcp-needs-always-load",
        breakers.tool_list_moves,
        "MCP servers connect late or drop out",
        "Run `claude update`. To stay on this client, have it wait for each server: add "
        "`alwaysLoad` to the server's entry in .mcp.json or ~/.claude.json.",
        Versions(ALWAYS_LOAD, before=STABLE_PREFIX),
        snippet='"alwaysLoad": true',
    ),
    Rule(
        "mcp-needs-update",
        breakers.tool_list_moves,
        "MCP servers connect late or drop out",
        "Run `claude update`. Until then, let `/mcp` show every server before the first prompt.",
        Versions(before=ALWAYS_LOAD),
    ),
    Rule(
        "snapshot-off",
        breakers.snapshot_off,
        "The prompt snapshot is off",
        "Drop `--system-prompt-snapshot off`. With `--bare`, add `--system-prompt-snapshot on`.",
        Versions(since=APPENDED_EDITS),
    ),
    Rule(
        "headless-drift",
        breakers.headless_drift,
        "A headless agent's flags change between turns",
        "Start every turn with the same model, effort, tools and `ENABLE_TOOL_SEARCH`, from one "
        "script. Its folder, shell and date may change: this client appends those.",
        Versions(since=APPENDED_EDITS),
    ),
    Rule(
        "headless-drift-old",
        breakers.headless_drift,
        "A headless agent's flags, folder or environment change between turns",
        "Run `claude update`. Until then, start every turn from one script, with the same flags, "
        "folder and environment.",
        Versions(before=APPENDED_EDITS),
    ),
    Rule(
        "hook-rewrites",
        breakers.tool_hooks_rewrite,
        "Tool hooks rewrite history",
        "Run `claude update`. This client sends a PreToolUse or PostToolUse hook's "
        "`additionalContext` in another form a turn later. Until then, return none from those.",
        Versions(before=STABLE_HOOK_TEXT),
    ),
    Rule(
        "history-rewritten",
        breakers.history_rewritten,
        "Something edits earlier messages",
        "Look for a hook that edits the transcript, a plugin that rewrites messages, or a proxy. "
        "`claude --safe-mode` runs without hooks and plugins.",
        Versions(since=STABLE_HOOK_TEXT),
    ),
    Rule(
        "hook-text",
        overheads.wordy_hooks,
        "Hooks add a lot of text to every turn",
        "Move what never changes to CLAUDE.md or a SessionStart hook, and print the rest only "
        "when it changes. `/hooks` lists them.",
    ),
    Rule(
        "late-switches",
        breakers.late_switches,
        "Model or effort changes in mid-session",
        "Choose model, effort and fast mode before the first prompt or just after `/compact`, or "
        "give the other model a subagent.",
    ),
    Rule(
        "unused-tools",
        overheads.unused_tools,
        "Unused tools go with every request",
        "Deny them in settings.json.",
        caveat="They are then off in every project, as is any command that needs one.",
        edit_kind="tools",
    ),
    Rule(
        "unused-mcp",
        overheads.unused_servers,
        "Unused MCP servers go with every request",
        "Deny them in settings.json, or turn them off for one project in `/mcp`.",
        Versions(since=APPENDED_EDITS),
        caveat="They are then off in every project, and Claude Code calls them blocked by policy.",
        edit_kind="mcp",
    ),
    Rule(
        "unused-skills",
        overheads.unused_skills,
        "Unused skills go with every request",
        "List them by name only, in settings.json.",
        Versions(since=APPENDED_EDITS),
        caveat="You can still type each one, but Claude has only its name to pick it by.",
        edit_kind="skill",
    ),
    Rule(
        "unused-agents",
        overheads.unused_agents,
        "Unused agents go with every request",
        "Deny them in settings.json.",
        Versions(since=APPENDED_EDITS),
        caveat="They are then off in every project.",
        edit_kind="skill",
    ),
    Rule(
        "long-memory",
        overheads.long_memory,
        "Long memory files go with every request",
        "Cut each to about 200 lines. Move the rest into skills, or into .claude/rules files with "
        "`paths:`, which load only when they are needed.",
    ),
    Rule(
        "compaction-window",
        window.compaction_window,
        "Long sessions are compacted too late",
        "Lower `autoCompactWindow` in settings.json.",
        Versions(since=COMPACTION_WINDOW),
        caveat="A summary loses detail, which no figure counts.",
    ),
    Rule(
        "idle-clearing",
        overheads.idle_clearing,
        "Claude Code clears old tool results after 65 idle minutes",
        "It does not see beats, and a clearing rewrites the cache all the same. So hold no longer "
        "than that, and run `warmline pause` before a longer break.",
    ),
    Rule(
        "nothing-read",
        overheads.nothing_read,
        "Nothing is ever read from the cache",
        "Check that this endpoint has a prompt cache, and that no gateway drops the cache markers "
        "or the cache counts. Short runs share a cache only if their system prompts are equal.",
    ),
    Rule(
        "collapse-run",
        breakers.collapse_runs,
        "The cache is lost on request after request",
        "Run `/compact` or start a new session, then `claude update`. If it comes back, try "
        "`claude --safe-mode` and go without any proxy.",
    ),
    Rule(
        "regression",
        regression,
        "Collapses have become more frequent",
        "Compare with `warmline audit --by version` and `--by day`. If a version is to blame, run "
        "`claude update`, or go back with `claude install VERSION`. If not, look at what else "
        "changed then: a hook, a plugin, an MCP server or a proxy.",
    ),
    Rule(
        "other-waste",
        breakers.other_waste,
        "Warm caches are lost, for no reason that doctor knows",
        "Try `claude update`, and a session with `claude --safe-mode` and no proxy. "
        "`warmline show` charts a session, with what came before each loss.",
    ),
]


def findings(week: Week, version: Version | None, settings: ClientSettings | None) -> list[Finding]:
    """Applies the rules for the present client version. The costliest finding comes first."""
    version = version or next((version_of(run.last) for run in reversed(week.runs)), None)
    found, breaks = [], week.breaks
    for rule in RULES:
        applies = rule.versions.include
        if not applies(version):
            continue
        runs = [run for run in week.runs if applies(version_of(run.last))]
        open_breaks = [each for each in breaks if applies(version_of(each.shortfall.request))]
        case = RuleInput(week, runs, open_breaks, settings)
        if detection := rule.detect(case):
            blamed = set(map(id, detection.blamed))
            breaks = [each for each in breaks if id(each) not in blamed]
            is_fixed = detection.edits and all(map(case.is_made, detection.edits))
            found += [] if is_fixed else [_finding(rule, detection, week)]
    return sorted(found, key=lambda finding: (not finding.is_fatal, -(finding.month_usd or 0)))


def _finding(rule: Rule, detection: Detection, week: Week) -> Finding:
    week_usd = month_usd = detection.week_usd
    kinds = list(dict.fromkeys(kind_of(each.collapse) for each in detection.blamed))
    if week_usd and kinds:  # a few collapses say little of the other weeks, so those are looked up
        earlier_usd = sum(week.earlier_usd.pop(kind, 0) for kind in kinds)
        month_usd = round((week_usd + earlier_usd) / week.months, 6)
    elif week_usd:
        month_usd = week.as_month_usd(week_usd)
    least_usd, month_usd = detection.month_range_usd or (None, month_usd)
    return Finding(
        rule=rule.name,
        title=rule.title,
        evidence=f"{detection.evidence}.",
        week_usd=week_usd,
        month_usd=month_usd,
        least_month_usd=least_usd,
        fix=rule.fix,
        caveat=rule.caveat,
        snippet=as_json(detection.edits) or rule.snippet,
        is_fatal=rule.is_fatal,
        explains=[(rule.leak, None)] if rule.leak else kinds,
        edits=list(detection.edits),
        pieces=list(detection.pieces),
        window=detection.window,
    )
