"""The input to doctor's rules, which is the last week of work, and the type of their results."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import Struct

from warmline.clients.claude_code.program import Version
from warmline.clients.claude_code.settings import ClientSettings, Setting
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.clients.claude_code.transcripts.parser import DoctorFacts, HookText
from warmline.core.cache import MILLION
from warmline.core.collapse import Cause, Collapse, Shortfall
from warmline.core.request import MAIN, Request
from warmline.core.timing import DAY_S
from warmline.history.client import unpack
from warmline.history.collapses import Beats, Series
from warmline.history.reader import History, Scope
from warmline.providers.anthropic.outline import Shape
from warmline.providers.registry import PriceBook, rules_of
from warmline.wording.quantities import first_few

WEEK_S = 7 * DAY_S
MONTH_S = 30 * DAY_S
BYTES_PER_TOKEN = 4
MOST_NAMED = 3
SMALL_WASTE = 0.1  # as a share of the bill


class Run(NamedTuple):
    """Some of one transcript's requests."""

    requests: list[Request]
    shapes: list[Shape | None]  # the tools and system prompt of each request, if recorded
    whole: Sequence[Request]  # all of the transcript's requests; `Request.previous` indexes this
    facts: DoctorFacts

    @classmethod
    def of(cls, series: Series, indexes: list[int]) -> "Run":
        facts = unpack(series.facts, DoctorFacts) or DoctorFacts()
        names = dict(enumerate(facts.request_shapes))
        shapes = [facts.shapes.get(names.get(index) or "") for index in indexes]
        return cls([series.requests[index] for index in indexes], shapes, series.requests, facts)

    @property
    def last(self) -> Request:
        return self.requests[-1]

    @property
    def shape(self) -> Shape | None:
        return self.shapes[-1]

    @property
    def hook_texts(self) -> list[HookText]:
        """The hook texts among these requests, not those of earlier weeks or a fork's parent."""
        first = self.whole.index(self.requests[0])
        since = self.whole[first - 1].end if first else 0
        return [text for text in self.facts.hook_texts if since <= text.time < self.last.end]


class WarmCollapse(NamedTuple):
    """A collapse of a cache that was still warm. After expiry, a change costs nothing more."""

    collapse: Collapse
    shortfall: Shortfall
    run: Run


def last_work(history: History, scope: Scope) -> float:
    sources = history.sources(scope.since, scope.until, scope.project)
    ends = (each.digest.end for each in sources if each.digest.client == CLAUDE_CODE.name)
    return min(scope.until, max(ends, default=0))


class Week:
    """Claude Code's requests in the 7 days, and in the 30 days, up to the latest request."""

    def __init__(self, history: History, prices: PriceBook, beats: Beats, scope: Scope) -> None:
        self.history, self.prices, self.beats, self.scope = history, prices, beats, scope
        self.end = last_work(history, scope)
        self.month_requests, self.calls = 0, Counter[str]()  # the calls are by tool
        self.runs: list[Run] = []
        self.breaks: list[WarmCollapse] = []
        self.collapses: list[Collapse] = []  # the week's, whether the cache was warm or not
        since = max(scope.since, self.end - MONTH_S)
        for source in history.sources(since, scope.until, scope.project):
            if source.digest.client != CLAUDE_CODE.name:
                continue
            series, indexes = history.select(source, since, scope.until)
            self.month_requests += len(indexes)
            self.calls.update(chain.from_iterable([series.requests[i].tools for i in indexes]))
            if recent := [i for i in indexes if series.requests[i].start >= self.end - WEEK_S]:
                self.runs.append(run := Run.of(series, recent))
                for _, shortfall in series.shortfalls(recent):
                    self.collapses.append(collapse := beats.collapse_of(shortfall, prices))
                    if was_warm(shortfall, beats):
                        self.breaks.append(WarmCollapse(collapse, shortfall, run))
        self.runs.sort(key=lambda run: run.last.start)

    def main_runs(self) -> Iterator[Run]:
        """The runs of main conversations, oldest first."""
        return (run for run in self.runs if run.last.thread == MAIN)

    def share_lost(self, collapses: Sequence[Collapse]) -> float:
        """The share of the week's bill that these collapses cost, or of its tokens if unpriced."""
        if not collapses:
            return 0
        requests = [request for run in self.runs for request in run.requests]
        if any(each.cost_usd is None for each in collapses):
            sent_tokens = sum(request.usage.prompt_tokens for request in requests)
            return sum(each.lost_tokens for each in collapses) / sent_tokens
        bill_usd = sum(
            price.cost_usd(each.usage)
            for request in requests
            for each in request.billed_passes
            if (price := self.prices.price_of(request, each))
        )
        return sum(each.cost_usd or 0 for each in collapses) / bill_usd if bill_usd else 0

    def token_usd(self, request: Request, is_read: bool) -> float:
        """What one more token in a request would have cost; 0 where the model has no price."""
        if not (price := self.prices.price_of(request)):
            return 0
        if is_read:
            return price.cache_read / MILLION
        if request.usage.cache_write:
            return price.write_usd(1, request.ttl_s or price.rules.shortest_s)
        return price.input / MILLION

    def if_priced(self, usd: float, runs: Sequence[Run]) -> float | None:
        return round(usd, 6) if any(self.prices.price_of(run.last) for run in runs) else None


def was_warm(shortfall: Shortfall, beats: Beats) -> bool:
    age_s = shortfall.request.start - (beats.last_hit_at(shortfall) or shortfall.previous.start)
    return age_s <= (shortfall.previous.ttl_s or rules_of(shortfall.previous).shortest_s)


def version_of(request: Request) -> Version | None:
    numbers = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", request.version or "")
    return tuple(map(int, numbers.groups())) if numbers else None


class RuleInput(NamedTuple):
    week: Week
    runs: list[Run]  # of the client versions that the rule covers, oldest first
    breaks: list[WarmCollapse]  # of those versions, and not yet blamed on an earlier rule
    settings: ClientSettings | None  # None where only the history is judged

    def variable(self, name: str) -> Setting | None:
        return self.settings.variable(name) if self.settings else None

    def caused_by(self, *causes: Cause) -> list[WarmCollapse]:
        return [each for each in self.breaks if each.collapse.cause in causes]

    def still_affected(self, is_affected: Callable[[Run], object]) -> list[Run]:
        """Returns the affected sessions, except in projects whose latest session shows a fix."""
        mains = [run for run in self.runs if run.last.thread == MAIN]
        latest = {(run.last.project, run.last.is_headless): run for run in mains}
        unfixed = {place for place, run in latest.items() if is_affected(run)}
        return [
            run
            for run in mains
            if (run.last.project, run.last.is_headless) in unfixed and is_affected(run)
        ]


class Detection(NamedTuple):
    """A rule's evidence and weekly cost, and the collapses that it explains."""

    evidence: str
    week_usd: float | None
    snippet: str = ""
    blamed: Sequence[WarmCollapse] = ()


def commonest(names: Iterable[str]) -> str:
    return first_few([name for name, _ in Counter(names).most_common()], MOST_NAMED)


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
