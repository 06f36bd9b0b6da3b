"""Doctor's checkup, and its forecast of what an edit would cost, for the terminal."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from warmline.analysis.doctor import Checkup
from warmline.analysis.health import Check, Verdict
from warmline.clients.claude_code.doctor.edits import Effect, Estimate, Forecast
from warmline.clients.claude_code.doctor.rules import Finding
from warmline.clients.claude_code.doctor.week import SMALL_WASTE, WEEK_S, Prefix, Tool, total_usd
from warmline.views.recommendation import recommendation
from warmline.views.status import thread_label
from warmline.views.terminal import labelled, local_time, plain, table
from warmline.wording.quantities import count, dollars, duration, first_few, tokens

MARKS = {Verdict.OK: ("✓", "green"), Verdict.WARN: ("!", "yellow"), Verdict.FAIL: ("✗", "red")}
CHECK_NAMES = {"api": "API", "store": "Records"}
MOST_SERVERS = 6
MOST_UNCALLED = 6
EDIT_NAMES = {
    "model": "Switching model",
    "tools": "Denying a tool",
    "mcp": "Changing MCP servers",
    "claude-md": "Editing CLAUDE.md",
    "skill": "Editing a skill",
}
MOST_SESSIONS = 8


def render_checkup(checkup: Checkup, lists_tools: bool) -> RenderableType:
    if lists_tools:
        return Group(*_every_tool(checkup.prefix))
    parts: list[RenderableType] = []
    if checkup.checks:
        parts += [labelled(*map(_check, checkup.checks)), ""]
    parts += [*recommendation(checkup.recommendation), *_findings(checkup)]
    if checkup.prefix:
        parts += ["", *_prefix(checkup.prefix)]
    failed = [
        _check_name(check).lower() for check in checkup.checks if check.verdict is Verdict.FAIL
    ]
    if failed and checkup.findings:  # the failed checks have scrolled out of sight by now
        parts += ["", Text(f"✗ Failed above: {', '.join(failed)}", "bold red")]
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
        yield Text(f"{count(len(found), 'thing')} to fix in your set-up", "bold")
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
    for rank, finding in enumerate(found, 1):
        yield from ("", *_finding(rank, finding))


def _finding(rank: int, finding: Finding) -> Iterator[RenderableType]:
    usd = finding.week_usd
    cost = "unpriced" if usd is None else f"{dollars(usd)} a week" if usd else "no cost yet"
    title = (f"{rank}. {finding.title}", "bold red" if finding.is_fatal else "bold")
    yield Text.assemble(title, " · ", (cost, "yellow" if usd else "dim"))
    lines = [plain(finding.evidence, "dim"), Text(finding.fix)]
    if finding.snippet:
        lines.append(plain(finding.snippet, "cyan"))
    yield Padding(Group(*lines), (0, 0, 0, 3))


def _prefix(prefix: Prefix) -> Iterator[RenderableType]:
    yield from _prefix_heading(prefix)
    servers = defaultdict(list)
    for tool in prefix.tools:
        servers[tool.server].append(tool)
    ranked = sorted(servers.values(), key=lambda tools: (bool(tools[0].server), -_weight(tools)))
    rows = table("", ">Tools?", ">Never called?", ">Tokens", ">A week")
    rows.add_row(
        "System prompt", "", "", tokens(prefix.system_tokens), _usd(prefix.system_week_usd)
    )
    rest = ranked[MOST_SERVERS:] if len(ranked) > MOST_SERVERS + 1 else []
    for tools in ranked[: len(ranked) - len(rest)]:
        _add_group(rows, f"MCP {tools[0].server}" if tools[0].server else "Built-in tools", tools)
    if rest:
        _add_group(rows, f"{len(rest):,} more servers", [tool for tools in rest for tool in tools])
    yield rows
    if uncalled := [tool for tool in prefix.tools if not tool.calls]:
        names = first_few([tool.name for tool in uncalled], MOST_UNCALLED)
        cost = total_usd(tool.week_usd for tool in uncalled)
        yield ""
        yield plain(
            f"Never called in {count(prefix.requests, 'request')}"
            f"{'' if cost is None else f', at {_usd(cost)} a week'}: {names}. "
            "`warmline doctor --tools` sizes each."
        )


def _prefix_heading(prefix: Prefix) -> Iterator[Text]:
    size = f"about {tokens(prefix.latest_tokens)} tokens in your latest session"
    yield Text.assemble(("The system prompt and tools", "bold"), f" are {size}")
    if prefix.system_tokens + sum(tool.tokens for tool in prefix.tools) > prefix.latest_tokens:
        yield Text("Below are the tools of all that week's sessions and subagents", "dim")


def _add_group(rows: Table, name: str, tools: list[Tool]) -> None:
    rows.add_row(
        plain(name),
        f"{len(tools):,}",
        f"{sum(not tool.calls for tool in tools):,}",
        tokens(sum(tool.tokens for tool in tools)),
        _usd(total_usd(tool.week_usd for tool in tools)),
    )


def _every_tool(prefix: Prefix | None) -> Iterator[RenderableType]:
    if not prefix:
        yield "No recent session recorded its tools. Current clients do: send a prompt in one."
        return
    yield from _prefix_heading(prefix)
    yield Text(
        f"Calls are counted in {count(prefix.requests, 'request')} · dollars are at API prices",
        "dim",
    )
    rows = table("Tool", ">Tokens", ">Calls", ">A week")
    for tool in prefix.tools:
        calls = Text(f"{tool.calls:,}") if tool.calls else Text("never", "yellow")
        rows.add_row(plain(tool.name), tokens(tool.tokens), calls, _usd(tool.week_usd))
    yield from ("", rows)


def _weight(tools: list[Tool]) -> float:
    return sum(tool.week_usd or 0 for tool in tools)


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
