"""Doctor's checkup, and its forecast of what an edit would cost, for the terminal."""

import json
from collections import defaultdict
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from warmline.analysis.doctor import Checkup, Proposal
from warmline.analysis.health import Check, Verdict
from warmline.clients.claude_code.doctor.edits import Effect, Estimate, Fix, Forecast, Undone
from warmline.clients.claude_code.doctor.rules import Finding
from warmline.clients.claude_code.doctor.week import SMALL_WASTE, WEEK_S, Piece, Prefix, total_usd
from warmline.clients.claude_code.settings import SettingEdit, as_json, short, user_settings_path
from warmline.views.actions import render_actions
from warmline.views.status import thread_label
from warmline.views.terminal import labelled, local_time, plain, table
from warmline.wording.quantities import count, dollars, duration, tokens

MARKS = {Verdict.OK: ("✓", "green"), Verdict.WARN: ("!", "yellow"), Verdict.FAIL: ("✗", "red")}
CHECK_NAMES = {"api": "API", "store": "Records"}
MOST_GROUPS = 9
EDIT_NAMES = {
    "model": "Switching model",
    "tools": "Denying a tool",
    "mcp": "Changing MCP servers",
    "claude-md": "Editing CLAUDE.md",
    "skill": "Editing a skill",
}
MOST_SESSIONS = 8
GROUP_NAMES = {
    "tool": "Built-in tools",
    "tool name": "Built-in tools",
    "skill": "Skills",
    "agent": "Agents",
    "memory": "Memory files",
}
UNCALLABLE = ("memory", "MCP instructions")


def render_checkup(checkup: Checkup, lists_tools: bool) -> RenderableType:
    if lists_tools:
        return Group(*_every_piece(checkup.prefix))
    parts: list[RenderableType] = []
    if checkup.checks:
        parts += [labelled(*map(_check, checkup.checks)), ""]
    parts += [*_findings(checkup), "", *render_actions(checkup.actions, checkup.recommendation)]
    if checkup.prefix:
        parts += _prefix(checkup.prefix)
    failed = [
        _check_name(check).lower() for check in checkup.checks if check.verdict is Verdict.FAIL
    ]
    if failed and checkup.findings:  # the failed checks have scrolled out of sight by now
        parts.append(Text(f"✗ Failed above: {', '.join(failed)}", "bold red"))
    return Group(*parts)


def _check(check: Check) -> tuple[Text, Text]:
    mark, colour = MARKS[check.verdict]
    label = Text.assemble((mark, colour), f" {_check_name(check)}")
    return label, plain(f"{check.detail} {check.fix}".rstrip())


def _check_name(check: Check) -> str:
    return CHECK_NAMES.get(check.name) or check.name.title()


def _findings(checkup: Checkup) -> Iterator[RenderableType]:
    found = checkup.findings
    if found:
        yield Text("What to do about your set-up, best first", "bold")
    elif checkup.waste_share > SMALL_WASTE:
        since = local_time((checkup.end or 0) - WEEK_S, "%Y-%m-%d")
        yield Text(
            f"No fault was found in your set-up, but lost caches wasted {checkup.waste_share:.0%} "
            f"of the week's usage. `warmline audit --since {since}` says why.",
            "yellow",
        )
    elif any(check.name == "hooks" and check.verdict is Verdict.WARN for check in checkup.checks):
        yield "Nothing to fix was found, but not all of your settings could be read."
    elif checkup.requests:
        yield Text("Your set-up is kind to the cache.", "bold green")
    elif not checkup.client_version and any(check.name == "api" for check in checkup.checks):
        yield "`warmline audit` says what your API traffic loses to the cache, and why."
    elif not checkup.checks:
        yield "Doctor judges Claude Code's sessions, and there is none here. Try `warmline audit`."
    else:
        yield "Your settings are kind to the cache. There is no Claude Code history yet."
    if checkup.end:
        week = f"the 7 days to {local_time(checkup.end, '%b %d %Y')}"
        dollar_note = " · dollars are at API prices" * bool(found or checkup.prefix)
        yield Text(f"{count(checkup.requests, 'request')} in {week}{dollar_note}", "dim")


def _prefix(prefix: Prefix) -> Iterator[RenderableType]:
    yield from _prefix_heading(prefix)
    groups = defaultdict(list)
    for piece in (*prefix.tools, *prefix.listed):
        groups[f"MCP {piece.server}" if piece.server else GROUP_NAMES[piece.kind]].append(piece)
    ranked = sorted(groups, key=lambda name: (name.startswith("MCP "), -_weight(groups[name])))
    rows = table("", ">Count?", ">Never called?", ">Tokens", ">A week")
    rows.add_row(
        "System prompt", "", "", tokens(prefix.system_tokens), _usd(prefix.system_week_usd)
    )
    rest = ranked[MOST_GROUPS:] if len(ranked) > MOST_GROUPS + 1 else []
    for name in ranked[: len(ranked) - len(rest)]:
        _add_group(rows, name, groups[name])
    if rest:
        _add_group(rows, f"{len(rest):,} more servers", [p for name in rest for p in groups[name]])
    yield rows
    calls = f"Calls are counted in {count(prefix.requests, 'request')}"
    yield Text(f"{calls}. `warmline doctor --tools` sizes each.", "dim")


def _prefix_heading(prefix: Prefix) -> Iterator[Text]:
    size = f"about {tokens(prefix.latest_tokens)} tokens in your latest session"
    yield Text.assemble(("What goes with every request", "bold"), f" is {size}")
    sizes = (piece.tokens for piece in (*prefix.tools, *prefix.listed))
    if prefix.system_tokens + sum(sizes) > prefix.latest_tokens:
        yield Text("Below is what any of that week's sessions and subagents sent", "dim")


def _add_group(rows: Table, name: str, pieces: list[Piece]) -> None:
    calls = {each.name: each.calls for each in pieces if each.kind not in UNCALLABLE}
    rows.add_row(
        plain(name),
        f"{len(calls) or len(pieces):,}",
        f"{list(calls.values()).count(0):,}" if calls else "",
        tokens(sum(each.tokens for each in pieces)),
        _usd(total_usd(each.week_usd for each in pieces)),
    )


def _every_piece(prefix: Prefix | None) -> Iterator[RenderableType]:
    if not prefix:
        yield "No recent session recorded its tools. Current clients do: send a prompt in one."
        return
    yield from _prefix_heading(prefix)
    yield Text(
        f"Calls are counted in {count(prefix.requests, 'request')} · dollars are at API prices",
        "dim",
    )
    rows = table("Name", "Kind?", ">Tokens", ">Calls", ">A week")
    for each in (*prefix.tools, *(each for each in prefix.listed if each.kind != "tool name")):
        calls = Text(f"{each.calls:,}") if each.calls else Text("never", "yellow")
        calls = Text() if each.kind in UNCALLABLE else calls
        rows.add_row(plain(each.name), each.kind, tokens(each.tokens), calls, _usd(each.week_usd))
    yield from ("", rows)


def _weight(pieces: list[Piece]) -> float:
    return sum(each.week_usd or 0 for each in pieces)


def _usd(usd: float | None) -> str:
    """Formats dollars with two decimals at most, so that a column's decimal points line up."""
    return "<$0.01" if usd and usd < 0.01 else dollars(usd)


def render_forecast(forecast: Forecast) -> RenderableType:
    sessions = forecast.sessions
    parts: list[RenderableType] = [
        labelled(*((EDIT_NAMES[each.kind], _verdict(each)) for each in forecast.estimates)),
        "",
    ]
    if not sessions:
        return Group(*parts, "No session is warm, so this is a good time for any change.")
    rows = table("Warm session", ">Tokens", ">Left", ">Rewrite")
    for each in sessions[:MOST_SESSIONS]:
        left = duration(max(60, (each.expires_at - forecast.time) // 60 * 60))
        label = thread_label(each.project, each.session, name=each.name)
        rows.add_row(label, tokens(each.tokens), left, dollars(each.rewrite_usd))
    parts.append(rows)
    if len(sessions) > MOST_SESSIONS:
        parts.append(Text(f"and {len(sessions) - MOST_SESSIONS:,} more; --json lists them", "dim"))
    return Group(*parts, "", Text("At each session's present prices, API-equivalent.", "dim"))


def _verdict(estimate: Estimate) -> Text:
    if estimate.effect is Effect.FREE:
        return Text.assemble(("Free", "green"), " on this client, which appends the change")
    if estimate.sessions:
        cost = (dollars(estimate.cost_usd).capitalize(), "yellow")
        now = Text.assemble(cost, f" to rewrite {count(estimate.sessions, 'session')}")
    else:
        now = Text.assemble(("Free", "green"), " now")
    if estimate.resume_usd != 0:
        more = " more" * bool(estimate.sessions)
        cost_later = "a rewrite" if estimate.resume_usd is None else dollars(estimate.resume_usd)
        return now + f"; {cost_later}{more} on resume"
    if estimate.sessions:
        return now
    when = " on resume" * (estimate.effect is Effect.ON_RESUME)
    return now + f"; it would rewrite a warm session{when}"


def render_proposal(proposal: Proposal) -> RenderableType:
    finding = proposal.finding
    amounts = (_usd(usd) for usd in (finding.least_month_usd, finding.month_usd) if usd is not None)
    saving = f"About {' to '.join(amounts)} a month at API prices" if finding.month_usd else ""
    rows: dict[str, str | Text] = {
        "Why": plain(finding.evidence),
        "Edit": _in_settings(_describe_edits(finding.edits, proposal.old_values)),
        "Saves": saving,
        "Gives up": finding.caveat,
        "Warm sessions": _cost_now(finding, proposal.estimate),
    }
    return Group(Text(finding.title, "bold"), labelled(*(row for row in rows.items() if row[1])))


def render_undo(fix: Fix, estimate: Estimate | None) -> RenderableType:
    return Group(
        Text(f"The {fix.rule} fix of {local_time(fix.time)}", "bold"),
        labelled(
            ("Undo", _in_settings(_describe_undo(fix))),
            ("Warm sessions", _cost_now(fix, estimate)),
        ),
    )


def _describe_edits(edits: list[SettingEdit], old_values: list[object]) -> list[str]:
    removed = [f"remove {edit.name}" for edit in edits if edit.value is None]
    return [as_json(edits), *removed, *(f"which is now {json.dumps(old)}" for old in old_values)]


def _describe_undo(fix: Fix) -> list[str]:
    back = [
        SettingEdit(each.edit.keys, each.old_value)
        for each in fix.replaced
        if each.old_value is not None
    ]
    added = as_json(each.edit for each in fix.replaced if each.old_value is None)
    return [added and f"take out {added}", as_json(back) and f"go back to {as_json(back)}"]


def _in_settings(changes: list[str]) -> Text:
    said = plain(", ".join(filter(None, changes)), "cyan")
    return Text.assemble("In ", plain(short(user_settings_path())), ": ", said)


def _cost_now(fix: Finding | Fix, estimate: Estimate | None) -> Text:
    if fix.window:  # on 2.1.358
        return Text("Free. An open session keeps its window until you restart it")
    return _verdict(estimate) if estimate else Text("Free")


def describe_fixed(finding: Finding) -> Text:
    undo = f"`warmline doctor --undo {finding.rule}` takes it back"
    measured = ", and `warmline` will say what it saved" * bool(finding.window or finding.pieces)
    return Text.assemble(("Done", "bold green"), f", for new sessions. {undo}{measured}.")


def describe_undone(undone: Undone) -> Text:
    if not undone.changed_since:
        return Text("Undone, for new sessions.", "bold green")
    outcome = "The rest is undone" if undone.taken_back else "Nothing was undone"
    changed = ", ".join(dict.fromkeys(edit.name for edit in undone.changed_since))
    return plain(f"{outcome}. You have changed {changed} since, so that stays as you set it.")


def nothing_to_fix(rule: str, found: list[Finding]) -> Text:
    if rule and found:
        advice = "" if found[0].window else found[0].fix
        return plain(f"No edit of your settings mends that. {found[0].evidence} {advice}")
    if rule:
        return Text(f"Nothing was changed: doctor has no {rule} finding for you.")
    return Text("Nothing was found that a setting mends. `warmline doctor` has any other advice.")
