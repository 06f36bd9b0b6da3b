"""Sizes the fixed start of every request, by tool and MCP server, from the recorded shapes."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from warmline.clients.claude_code.doctor.week import BYTES_PER_TOKEN, Run, Week
from warmline.core.request import MAIN
from warmline.providers.anthropic.outline import Shape


class Tool(Struct, frozen=True):
    name: str
    server: str  # "" for a built-in one
    tokens: int  # estimated from its size
    calls: int  # in the last 30 days
    week_usd: float | None


class Prefix(Struct, frozen=True):
    """The system prompt and the tools. Deferred tools cost nothing yet, and are left out."""

    latest_tokens: int  # in the latest session; other projects may load other tools
    system_tokens: int
    system_week_usd: float | None
    tools: list[Tool]  # costliest first
    requests: int  # the number of requests in which calls were counted


def server_of(tool: str) -> str:
    return tool.split("__")[1] if tool.startswith("mcp__") else ""


def total_usd(costs: Iterable[float | None]) -> float | None:
    """The sum of the known costs. None if there are costs and none of them is known."""
    given = list(costs)
    priced = [cost for cost in given if cost is not None]
    return round(sum(priced), 6) if priced or not given else None


def prefix(week: Week, runs: list[Run]) -> Prefix | None:
    """Sizes and prices the system prompt and tools. None if no session recorded its requests."""
    shapes: dict[int, Shape] = {}  # keyed by id(), as hashing a shape hashes all its tools
    token_usd: defaultdict[int, float] = defaultdict(float)
    for run in runs:
        for request, shape in zip(run.requests, run.shapes, strict=True):
            if shape:
                shapes[id(shape)] = shape
                token_usd[id(shape)] += week.token_usd(request, request.usage.cache_read > 0)
    mains = [run for run in runs if run.shape and run.last.thread == MAIN]
    if not mains or not (latest := mains[-1].shape):
        return None
    tokens: dict[str, int] = {}
    costs: defaultdict[str, float] = defaultdict(float)
    system_usd = 0.0
    for key, shape in shapes.items():
        system_usd += _system_tokens(shape) * token_usd[key]
        for name, size in _tool_tokens(shape).items():
            tokens[name] = size
            costs[name] += size * token_usd[key]
    tokens |= _tool_tokens(latest)
    is_priced = any(token_usd.values())
    tools = [
        Tool(name, server_of(name), size, week.calls[name], costs[name] if is_priced else None)
        for name, size in tokens.items()
    ]
    return Prefix(
        latest_tokens=_system_tokens(latest) + sum(_tool_tokens(latest).values()),
        system_tokens=_system_tokens(latest),
        system_week_usd=system_usd if is_priced else None,
        tools=sorted(tools, key=lambda tool: (-(tool.week_usd or 0), -tool.tokens, tool.name)),
        requests=week.month_requests,
    )


def _system_tokens(shape: Shape) -> int:
    return sum(block.size for block in shape.system) // BYTES_PER_TOKEN


def _tool_tokens(shape: Shape) -> dict[str, int]:
    return {tool.name: tool.size // BYTES_PER_TOKEN for tool in shape.tools if not tool.is_deferred}
