"""Rules that find a set-up that makes every request dearer."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from warmline.clients.claude_code.doctor.week import (
    BYTES_PER_TOKEN,
    Detection,
    RuleInput,
    Run,
    Tool,
    Week,
    commonest,
    prefix,
    server_of,
    total_usd,
)
from warmline.core.cache import MILLION, is_miss
from warmline.core.request import Trigger
from warmline.providers.anthropic.models import canonical_model
from warmline.providers.anthropic.outline import Shape
from warmline.providers.anthropic.rules import TTL_5M
from warmline.wording.quantities import count, tokens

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
LEAST_TOOL_TOKENS = 2000
LEAST_REQUESTS_FOR_NEVER = 200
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
    usd = sum(_forgone_usd(case.week, run) for run in runs)
    return Detection("; ".join(evidence), case.week.if_priced(usd, runs) if runs else 0)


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


def _forgone_usd(week: Week, run: Run) -> float:
    """What a 5m cache would have saved, after paying for its writes."""
    usd = 0.0
    for request in run.requests:
        if (price := week.prices.price_of(request)) and not request.usage.cached_tokens:
            size, read = request.usage.prompt_tokens, 0
            if request.previous is not None and not request.after_compact:
                before = run.whole[request.previous]
                is_warm = request.start - before.start < price.rules.shortest_s
                read = min(size, before.usage.prompt_tokens) * is_warm
            cached = read * price.cache_read + (size - read) * price.cache_write_short
            usd += (size * price.input - cached) / MILLION
    return max(0, usd)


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
    snippet = '"env": {"ENABLE_TOOL_SEARCH": "true"}'
    return Detection("; ".join(evidence), total_usd(tool.week_usd for tool in tools), snippet)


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
    """Counts only the tools that no setting can defer, and that the latest session still sends."""
    sized = prefix(case.week, case.runs)
    if not sized or sized.requests < LEAST_REQUESTS_FOR_NEVER:
        return None
    latest = next(run.shape for run in reversed(list(case.week.main_runs())) if run.shape)
    spare = {tool.name for tool in latest.tools} - ESSENTIAL - DEFERRED
    tools = [tool for tool in sized.tools if tool.name in spare and not (tool.calls or tool.server)]
    if sum(tool.tokens for tool in tools) < LEAST_TOOL_TOKENS:
        return None
    return Detection(
        f"{count(len(tools), 'built-in tool')} ({_size(tools)} tokens) had no call in "
        f"{count(sized.requests, 'request')}",
        total_usd(tool.week_usd for tool in tools),
        f'"permissions": {json.dumps({"deny": sorted(tool.name for tool in tools)})}',
    )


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
    return Detection(evidence, case.week.if_priced(usd, runs))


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


def _tools(week: Week, runs: list[Run]) -> list[Tool]:
    sized = prefix(week, runs)
    return sized.tools if sized else []


def _size(tools: list[Tool]) -> str:
    return tokens(sum(tool.tokens for tool in tools))
