"""Doctor's rules and their fixes. Each rule names the client versions for which its fix holds.

Rules are tried in order, and a collapse is blamed on the first that explains it.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from warmline.clients.claude_code.doctor import breakers, overheads
from warmline.clients.claude_code.doctor.week import (
    Detection,
    RuleInput,
    Week,
    total_usd,
    version_of,
    was_warm,
)
from warmline.clients.claude_code.program import Version
from warmline.clients.claude_code.settings import ClientSettings
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.core.timing import DAY_S
from warmline.history.regression import Rise, Sample, find_rise, version_order

SPAN_S = 90 * DAY_S
# A version that explains this share of what the best day explains is the more useful answer.
VERSION_PREFERENCE = 0.8

_Work = tuple[str, str | None, float]  # a session, a client version and a time

ALWAYS_LOAD = (2, 1, 121)  # added `alwaysLoad`
STABLE_PREFIX = (2, 1, 267)  # recorded the system prompt and tools, and appended their changes
# For these two changes the release is unknown, so each is the first version seen with the change.
APPENDED_EDITS = (2, 1, 328)
STABLE_HOOK_TEXT = (2, 1, 358)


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
        max(scope.since, week.end - SPAN_S), scope.until, scope.project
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


class Finding(Struct, frozen=True):
    """A problem and its fix. Only `evidence` and `snippet` can hold the user's own names."""

    rule: str
    title: str
    evidence: str
    week_usd: float | None
    fix: str
    snippet: str
    is_fatal: bool


RULES = [
    Rule(
        "caching-off",
        overheads.caching_off,
        "Prompt caching is off",
        "Remove `DISABLE_PROMPT_CACHING` and its per-model forms from your shell and from `env` in "
        "settings.json. If none is set, a proxy is dropping the cache markers.",
        is_fatal=True,
    ),
    Rule(
        "tool-search-off",
        overheads.tool_search_off,
        "Tool search is off",
        "Turn it on in settings.json, and remove `CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS` if it is "
        "set. Unused tools then cost nothing, and MCP servers can come and go.",
        Versions(since=STABLE_PREFIX),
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
        "Tools that are never called go with every request",
        "Deny those that you can do without in settings.json. `warmline doctor --before tools` "
        "says what that costs now.",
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
        if detection := rule.detect(RuleInput(week, runs, open_breaks, settings)):
            blamed = set(map(id, detection.blamed))
            breaks = [each for each in breaks if id(each) not in blamed]
            what = (rule.name, rule.title, f"{detection.evidence}.", detection.week_usd)
            found.append(Finding(*what, rule.fix, detection.snippet or rule.snippet, rule.is_fatal))
    return sorted(found, key=lambda finding: (not finding.is_fatal, -(finding.week_usd or 0)))
