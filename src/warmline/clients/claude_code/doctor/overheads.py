"""Rules that find a set-up that makes every request dearer."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path

from warmline.clients.claude_code.doctor.week import (
    BYTES_PER_TOKEN,
    MOST_NAMED,
    WEEK_S,
    Detection,
    Piece,
    RuleInput,
    Run,
    Week,
    commonest,
    prefix,
    server_of,
    total_usd,
)
from warmline.clients.claude_code.settings import SHELL, SettingEdit, short
from warmline.clients.claude_code.transcripts.parser import RESULTS_CUT
from warmline.core.cache import is_miss
from warmline.core.request import Trigger
from warmline.history.collapses import Leak, leak_of
from warmline.providers.anthropic.models import canonical_model
from warmline.providers.anthropic.outline import Shape
from warmline.providers.anthropic.rules import TTL_5M
from warmline.wording.quantities import count, first_few, tokens

CACHING_SWITCHES = [
    f"DISABLE_PROMPT_CACHING{models}" for models in ("", "_OPUS", "_SONNET", "_HAIKU", "_FABLE")
]
CACHEABLE_TOKENS = 4096  # every model caches a prompt of this size
# The built-in tools that tool search defers, on 2.1.358.
DEFERRED = {
    *("CronCreate", "CronDelete", "CronList", "EnterWorktree", "ExitWorktree", "Monitor"),
    *("NotebookEdit", "SendMessage", "TaskStop", "WebFetch", "WebSearch"),
}
# The client needs each of these tools, however seldom it is called.
ESSENTIAL = {
    *("Agent", "Task", "AskUserQuestion", "Bash", "Edit", "Write", "Read", "Glob", "Grep"),
    *("EnterPlanMode", "ExitPlanMode", "Skill", "StructuredOutput", "ToolSearch"),
}
ESSENTIAL_AGENTS = {"claude", "general-purpose", "Explore", "Plan", "statusline-setup"}
LEAST_TOOL_TOKENS = 2000
LEAST_LISTED_TOKENS = 500
MODEST_MEMORY_TOKENS = 2500  # about the 200 lines that the client's documentation advises
LEAST_HOOK_TOKENS_A_PROMPT = 500
LEAST_HOOK_RUNS = 3
LEAST_UNREAD_REQUESTS = 3
LEAST_UNREAD_OPENINGS = 10


def caching_off(case: RuleInput) -> Detection | None:
    switches = [
        found for name in CACHING_SWITCHES if (found := case.variable(name)) and found.is_on
    ]
    runs = case.still_affected(_is_uncached)
    if not switches and not runs:
        return None
    evidence = [str(switch) for switch in switches]
    if runs:
        evidence.append(f"{count(len(runs), 'session')} neither read nor wrote the cache")
    usd = total_usd(leak.cost_usd for leak in _leaks(case.week, runs, is_start_cached=False))
    are_users = all(switch.is_users for switch in switches)
    edits = [SettingEdit(("env", switch.name), None) for switch in switches if are_users]
    return Detection("; ".join(evidence), usd, edits=edits)


def history_uncached(case: RuleInput) -> Detection | None:
    if not (leaks := _leaks(case.week, case.runs, is_start_cached=True)):
        return None
    requests = count(sum(each.requests for each in leaks), "request")
    resent = tokens(sum(each.lost_tokens for each in leaks))
    usd = total_usd(each.cost_usd for each in leaks)
    return Detection(f"{requests} sent {resent} tokens of history again, at full price", usd)


def _leaks(week: Week, runs: list[Run], is_start_cached: bool) -> list[Leak]:
    since, sessions = week.end - WEEK_S, {run.last.session for run in runs}
    return [
        leak_of(each, week.prices)
        for source in week.sources(since)
        for each in source.digest.resendings
        if bool(each.last.usage.cached_tokens) == is_start_cached
        if each.last.session in sessions and each.last.start >= since
    ]


def nothing_read(case: RuleInput) -> Detection | None:
    """`caching_off` covers Claude. Another maker's model may have no cache on this endpoint."""
    collapsed = {each.session for each in case.week.collapses}
    runs = case.still_affected(lambda run: _never_reads(run) and run.last.session not in collapsed)
    if not runs and not collapsed and _none_reads(case.runs):
        runs = case.runs
    if not runs:
        return None
    sent = tokens(sum(request.usage.prompt_tokens for run in runs for request in run.requests))
    models = commonest(run.last.model for run in runs)
    return Detection(
        f"{count(len(runs), 'session')} on {models} sent {sent} tokens and read none", None
    )


def _none_reads(runs: list[Run]) -> bool:
    """Sessions of a request or two prove nothing alone, but many of them should share a head."""
    if any(_is_uncached(run) or any(r.usage.cache_read for r in run.whole) for run in runs):
        return False
    starts = sorted(
        request.start
        for run in runs
        for request in run.requests
        if request.usage.prompt_tokens >= CACHEABLE_TOKENS
    )
    return sum(b - a < TTL_5M for a, b in pairwise(starts)) >= LEAST_UNREAD_OPENINGS


def _never_reads(run: Run) -> bool:
    sizeable = sum(request.usage.prompt_tokens >= CACHEABLE_TOKENS for request in run.requests)
    is_read = any(request.usage.cache_read for request in run.whole)
    return sizeable >= LEAST_UNREAD_REQUESTS and not is_read and not _is_uncached(run)


def _is_uncached(run: Run) -> bool:
    large = [each for each in run.requests if each.usage.prompt_tokens >= CACHEABLE_TOKENS]
    is_claude = canonical_model(run.last.model).startswith("claude-")
    return is_claude and len(large) > 1 and not any(each.usage.cached_tokens for each in large[-2:])


def has_tool_search(shape: Shape) -> bool:
    return any(tool.name == "ToolSearch" for tool in shape.tools)


def tool_search_off(case: RuleInput) -> Detection | None:
    search = case.variable("ENABLE_TOOL_SEARCH")
    betas = case.variable("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS")
    is_off = search and search.value in ("0", "false", "no", "off")
    evidence = [str(search)] if is_off else []
    evidence += [str(betas)] if betas and betas.is_on else []
    runs = case.still_affected(_sends_every_tool)
    tools = [tool for tool in _tools(case.week, runs) if tool.server or tool.name in DEFERRED]
    if runs:
        sent = f"{count(len(runs), 'session')} sent up to {count(len(tools), 'tool')}"
        evidence.append(f"{sent} ({_size(tools)} tokens) that could have been deferred")
    if not evidence:
        return None
    # Whoever turned the betas off may have a gateway that needs that, and it outranks this edit.
    is_elsewhere = search and not search.is_users and search.place != SHELL
    is_outranked = is_elsewhere or (betas and betas.is_on)
    edit = SettingEdit(("env", "ENABLE_TOOL_SEARCH"), "true")
    usd = total_usd(tool.week_usd for tool in tools)
    return Detection("; ".join(evidence), usd, (), [] if is_outranked else [edit], tools)


def _sends_every_tool(run: Run) -> bool:
    """A short tool list, as from --tools or --bare, has nothing to defer and does not count."""
    if not (shape := run.shape) or has_tool_search(shape):
        return False
    return len(DEFERRED.intersection(tool.name for tool in shape.tools)) > len(DEFERRED) / 2


def always_loaded(case: RuleInput) -> Detection | None:
    def loads_a_server(run: Run) -> bool:
        shape = run.shape
        loaded = (tool for tool in shape.tools if not tool.is_deferred) if shape else ()
        return bool(shape and has_tool_search(shape) and any(server_of(t.name) for t in loaded))

    tools = [tool for tool in _tools(case.week, case.still_affected(loads_a_server)) if tool.server]
    if sum(tool.tokens for tool in tools) < LEAST_TOOL_TOKENS:
        return None
    evidence = (
        f"{count(len(tools), 'tool')} of {commonest(tool.server for tool in tools)} "
        f"({_size(tools)} tokens) went with every request, though tool search was on"
    )
    return Detection(evidence, total_usd(tool.week_usd for tool in tools))


def unused_tools(case: RuleInput) -> Detection | None:
    """Counts only the built-in tools that no setting can defer."""
    tools = [each for each in case.uncalled("tool") if not each.server]
    spare = [each for each in tools if each.name not in ESSENTIAL | DEFERRED]
    return _trim(case, "built-in tool", spare, lambda tool: _deny(tool.name), LEAST_TOOL_TOKENS)


def unused_agents(case: RuleInput) -> Detection | None:
    spare = [each for each in case.uncalled("agent") if each.name not in ESSENTIAL_AGENTS]
    return _trim(case, "agent", spare, lambda agent: _deny(f"Agent({agent.name})"))


def unused_servers(case: RuleInput) -> Detection | None:
    """Only a server's instructions give its exact name. A deny rule would leave those in."""
    used = set(map(server_of, case.week.calls)) | {"", "ide"}  # the client itself calls the IDE's
    pieces = case.uncalled("tool", "tool name", "MCP instructions")
    names = {each.server: each.name for each in pieces if each.kind == "MCP instructions"}
    with_tools = {each.server for each in pieces if each.kind != "MCP instructions"}

    def turn_off(piece: Piece) -> SettingEdit:
        if name := names.get(piece.server):
            return SettingEdit(("deniedMcpServers",), {"serverName": name}, is_item=True)
        return _deny(f"mcp__{piece.server}")

    # A server with no tools, such as a channel, can be in use without a call.
    spare = [each for each in pieces if each.server in with_tools - used]
    return _trim(case, "MCP server", spare, turn_off)


def unused_skills(case: RuleInput) -> Detection | None:
    """The client ignores the setting for a plugin's skills, whose names have a colon."""
    skills = case.listed("skill")
    overridden = case.settings.users.get("skillOverrides") if case.settings else None
    chosen = overridden if isinstance(overridden, dict) else {}
    spare = [s for s in case.uncalled("skill") if ":" not in s.name and s.name not in chosen]
    # The list has a budget. Once that is full, the room that is freed goes to the other skills.
    if any(not each.tokens and each.name not in chosen and each not in spare for each in skills):
        return None
    return _trim(
        case, "skill", spare, lambda s: SettingEdit(("skillOverrides", s.name), "name-only")
    )


def _deny(rule: str) -> SettingEdit:
    return SettingEdit(("permissions", "deny"), rule, is_item=True)


def _trim(
    case: RuleInput,
    noun: str,
    spare: list[Piece],
    edit_for: Callable[[Piece], SettingEdit],
    least_tokens: int = LEAST_LISTED_TOKENS,
) -> Detection | None:
    """Proposes to take these pieces out of the prefix, if together they are large enough."""
    spare = [piece for piece in spare if not case.is_made(edit_for(piece))]
    if sum(piece.tokens for piece in spare) < least_tokens:
        return None
    edits = {piece.server or piece.name: edit_for(piece) for piece in spare}
    return Detection(
        f"{count(len(edits), noun)} ({_size(spare)} tokens) had no call in "
        f"{count(case.week.month_requests, 'request')}: {first_few(list(edits), MOST_NAMED)}",
        total_usd(piece.week_usd for piece in spare),
        edits=[edits[name] for name in sorted(edits)],
        pieces=spare,
    )


def long_memory(case: RuleInput) -> Detection | None:
    """Prices only what each file has beyond a modest length."""
    least_tokens = MODEST_MEMORY_TOKENS + LEAST_TOOL_TOKENS
    files = [each for each in case.listed("memory") if each.tokens >= least_tokens]
    if not files:
        return None
    sizes = [f"{short(Path(each.name))} has {tokens(each.tokens)} tokens" for each in files]
    usd = total_usd(
        f.week_usd and f.week_usd * (1 - MODEST_MEMORY_TOKENS / f.tokens) for f in files
    )
    return Detection(first_few(sizes, MOST_NAMED), usd)


def idle_clearing(case: RuleInput) -> Detection | None:
    """Client 2.1.358 has this feature behind a switch on the server, and logs each clearing."""
    if runs := [run for run in case.runs if RESULTS_CUT in run.facts.attachments]:
        return Detection(f"It did so in {count(len(runs), 'session')}", 0)
    return None


def wordy_hooks(case: RuleInput) -> Detection | None:
    runs = case.still_affected(_wordy_events)
    if not runs:
        return None
    added: Counter[str] = Counter()
    usd = 0.0
    for run in runs:
        events = _wordy_events(run)
        added.update(events)
        usd += _carrying_usd(case.week, run, events)
    each = tokens(added.total() / sum(map(_prompts, runs)))
    named = ", ".join(event for event, _ in added.most_common())
    evidence = (
        f"Hooks on {named} added about {each} tokens a prompt in {count(len(runs), 'session')}"
    )
    return Detection(evidence, round(usd, 6) or None)


def _wordy_events(run: Run) -> dict[str, int]:
    """Returns the tokens added by each hook event that adds a lot of text on every turn."""
    sizes = defaultdict(list)
    for text in run.hook_texts:
        if text.event != "SessionStart":
            sizes[text.event].append(text.size // BYTES_PER_TOKEN)
    return {
        event: sum(added)
        for event, added in sizes.items()
        if len(added) >= LEAST_HOOK_RUNS
        and sum(added) >= LEAST_HOOK_TOKENS_A_PROMPT * _prompts(run)
    }


def _prompts(run: Run) -> int:
    return sum(request.trigger is Trigger.PROMPT for request in run.requests) or 1


def _carrying_usd(week: Week, run: Run, events: Iterable[str]) -> float:
    """The cost of hook text, which is written once and then resent until a compaction."""
    texts = [text for text in run.hook_texts if text.event in events]
    texts.sort(key=lambda text: -text.time)
    usd = carried = 0.0
    for request in run.requests:
        new = 0.0
        while texts and texts[-1].time < request.end:
            new += texts.pop().size / BYTES_PER_TOKEN
        if request.is_rebuild or request.previous is None:
            carried = 0
        else:
            cached_tokens = run.whole[request.previous].usage.prompt_tokens
            is_read = not is_miss(request.usage.cache_read, cached_tokens)
            usd += carried * week.token_usd(request, is_read)
        usd += new * week.token_usd(request, is_read=False)
        carried += new
    return usd


def _tools(week: Week, runs: list[Run]) -> list[Piece]:
    sized = prefix(week, runs)
    return sized.tools if sized else []


def _size(tools: list[Piece]) -> str:
    return tokens(sum(tool.tokens for tool in tools))
