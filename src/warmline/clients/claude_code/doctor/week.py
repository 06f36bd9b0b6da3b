"""The input to doctor's rules, which is the last week of work, and the type of their results."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from msgspec import Struct

from warmline.clients.claude_code.program import Version
from warmline.clients.claude_code.settings import ClientSettings, Setting, SettingEdit
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.clients.claude_code.transcripts.parser import DoctorFacts, HookText
from warmline.core.cache import MILLION
from warmline.core.collapse import Cause, Collapse, LeakKind, Shortfall, Suspect
from warmline.core.request import MAIN, Request
from warmline.core.timing import DAY_S, QUARTER_S
from warmline.history.client import unpack
from warmline.history.collapses import Beats, Series
from warmline.history.digest import Digest
from warmline.history.reader import History, Scope
from warmline.history.sources import Source
from warmline.providers.anthropic.outline import Shape
from warmline.providers.registry import PriceBook, rules_of
from warmline.wording.quantities import first_few

WEEK_S = 7 * DAY_S
MONTH_S = 30 * DAY_S
SEASON_S = 90 * DAY_S
BYTES_PER_TOKEN = 4
MOST_NAMED = 3
LEAST_REQUESTS_FOR_NEVER = 200
SMALL_WASTE = 0.1  # as a share of the bill

PieceKey = tuple[str, str]  # a kind and a name
WasteKind = tuple[Cause | LeakKind, Suspect | None]  # as the audit groups waste
_SYSTEM = ("system", "")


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


class _Callees(Struct):
    """The one part of `DoctorFacts` that is needed of the whole month."""

    callees: list[str] = []


class WarmCollapse(NamedTuple):
    """A collapse of a cache that was still warm. After expiry, a change costs nothing more."""

    collapse: Collapse
    shortfall: Shortfall
    run: Run


def latest_month(history: History, scope: Scope, client: str) -> tuple[float, float]:
    """When a client's latest 30 days of work began, and what part of a month they fill.

    Under a week counts as a week.
    """
    sources = history.sources(until=scope.until, project=scope.project)
    own = [each.digest for each in sources if each.digest.client == client]
    end = min(scope.until, max((each.end for each in own), default=0))
    start = max(scope.since, end - MONTH_S, min((each.start for each in own), default=0))
    return start, max(WEEK_S, end - start) / MONTH_S


def last_work(history: History, scope: Scope) -> float:
    sources = history.sources(scope.since, scope.until, scope.project)
    ends = (each.digest.end for each in sources if each.digest.client == CLAUDE_CODE.name)
    return min(scope.until, max(ends, default=0))


class Week:
    """Claude Code's requests in the 7 days, and in the 30 days, up to the latest request."""

    def __init__(self, history: History, prices: PriceBook, beats: Beats, scope: Scope) -> None:
        self.history, self.prices, self.beats, self.scope = history, prices, beats, scope
        self.end = last_work(history, scope)
        self.month_requests, self.calls = 0, Counter[str]()  # by tool, skill or agent
        since, self.months = latest_month(history, scope, CLAUDE_CODE.name)
        self.runs: list[Run] = []
        self.breaks: list[WarmCollapse] = []
        self.collapses: list[Collapse] = []  # the week's, whether the cache was warm or not
        # What each kind of warm collapse cost in the rest of the month.
        self.earlier_usd: defaultdict[WasteKind, float] = defaultdict(float)
        for source in self.sources(since):
            series, indexes = history.select(source, since, scope.until)
            self.month_requests += len(indexes)
            self.calls.update(chain.from_iterable([series.requests[i].tools for i in indexes]))
            self.calls.update((unpack(series.facts, _Callees) or _Callees()).callees)
            for each in source.digest.shortfalls:
                if since <= each.request.start < self.end - WEEK_S and was_warm(each, beats):
                    earlier = beats.collapse_of(each, prices)
                    self.earlier_usd[kind_of(earlier)] += earlier.cost_usd or 0
            if recent := [i for i in indexes if series.requests[i].start >= self.end - WEEK_S]:
                self.runs.append(run := Run.of(series, recent))
                for _, shortfall in series.shortfalls(recent):
                    self.collapses.append(collapse := beats.collapse_of(shortfall, prices))
                    if was_warm(shortfall, beats):
                        self.breaks.append(WarmCollapse(collapse, shortfall, run))
        self.runs.sort(key=lambda run: run.last.start)

    def sources(self, since: float) -> list[Source]:
        """Claude Code's transcripts with a request since then, and within the scope."""
        scope = self.scope
        found = self.history.sources(max(since, scope.since), scope.until, scope.project)
        return [source for source in found if source.digest.client == CLAUDE_CODE.name]

    def runs_since(self, since: float, is_wanted: Callable[[Digest], bool]) -> Iterator[Run]:
        """The runs of another period than the week, newest first."""
        since = max(since, self.scope.since)
        for source in sorted(self.sources(since), key=lambda each: -each.digest.end):
            if is_wanted(source.digest):
                series, indexes = self.history.select(source, since, self.scope.until)
                if indexes:
                    yield Run.of(series, indexes)

    def bill_usd(self, since: float) -> float:
        return sum(
            price.cost_usd(tally.usage)
            for source in self.sources(since)
            for tally in source.digest.tallies
            if tally.time + QUARTER_S > since
            if (price := self.prices.price(tally.model, provider=tally.provider, at=tally.time))
        )

    def as_month_usd(self, week_usd: float) -> float:
        """Scales a cost of the week's requests to a month's."""
        requests = sum(len(run.requests) for run in self.runs)
        return round(week_usd * self.month_requests / max(1, requests) / self.months, 6)

    @cached_property
    def prefix(self) -> "Prefix | None":
        return prefix(self, self.runs)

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
        bill_usd = self.bill_usd(self.end - WEEK_S)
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


def kind_of(collapse: Collapse) -> WasteKind:
    return collapse.cause, next(iter(collapse.suspects), None)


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

    def is_made(self, edit: SettingEdit) -> bool:
        """Whether the user's settings have this edit, which sessions so far may not show."""
        return self.settings is not None and edit.is_made_in(self.settings.users)

    def listed(self, kind: str) -> "list[Piece]":
        sized = self.week.prefix
        return [each for each in sized.listed if each.kind == kind] if sized else []

    def uncalled(self, *kinds: str) -> "list[Piece]":
        """The pieces that a month of work never called, and that projects still send."""
        if not (sized := self.week.prefix) or sized.requests < LEAST_REQUESTS_FOR_NEVER:
            return []
        latest = {run.last.project: run for run in self.week.main_runs() if run.shape}
        sent = {key for run in latest.values() for key in piece_tokens(run, run.shape)}
        pieces = (each for each in (*sized.tools, *sized.listed) if not each.calls)
        return [each for each in pieces if each.kind in kinds and (each.kind, each.name) in sent]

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


class WindowChange(Struct, frozen=True):
    before_tokens: int
    after_tokens: int
    compactions_per_request: float  # that the replay of long sessions expects
    most_reread_tokens: float  # after a compaction, at which the change still paid


class Detection(NamedTuple):
    """A rule's evidence and weekly cost, and the collapses that it explains."""

    evidence: str
    week_usd: float | None
    blamed: Sequence[WarmCollapse] = ()
    edits: Sequence[SettingEdit] = ()  # to the user's settings.json, if that would mend it
    pieces: Sequence["Piece"] = ()  # what the edits take out of the prefix
    window: WindowChange | None = None
    month_range_usd: tuple[float, float] | None = None  # the least saving, and the likely one


def commonest(names: Iterable[str]) -> str:
    return first_few([name for name, _ in Counter(names).most_common()], MOST_NAMED)


class Piece(Struct, frozen=True):
    """A tool's definition, or an entry in one of the lists with which a conversation opens."""

    kind: str  # "tool", or a kind of listing: "skill", "agent", "memory" and so on
    name: str
    server: str  # of an MCP tool or instruction; otherwise ""
    tokens: int  # estimated from its size
    calls: int  # in the last 30 days
    week_usd: float | None
    share_sent: float  # of the week's requests, as not every project has it


class Prefix(Struct, frozen=True):
    """What goes with every request. A deferred tool costs only its name, which is in `listed`."""

    latest_tokens: int  # in the latest session; other projects may load other tools
    system_tokens: int
    system_week_usd: float | None
    tools: list[Piece]  # costliest first
    listed: list[Piece]  # likewise
    requests: int  # the number of requests in which calls were counted


def server_of(tool: str) -> str:
    return tool.split("__")[1] if tool.startswith("mcp__") else ""


def total_usd(costs: Iterable[float | None]) -> float | None:
    """The sum of the known costs. None if there are costs and none of them is known."""
    given = list(costs)
    priced = [cost for cost in given if cost is not None]
    return round(sum(priced), 6) if priced or not given else None


def prefix(week: Week, runs: list[Run]) -> Prefix | None:
    """Sizes and prices the fixed prefix. None if no session recorded its requests."""
    mains = [run for run in runs if run.shape and run.last.thread == MAIN]
    if not mains:
        return None
    tokens: dict[PieceKey, int] = {}
    costs: defaultdict[PieceKey, float] = defaultdict(float)
    sent = Counter[PieceKey]()
    for run in runs:
        shapes = {id(shape): shape for shape in run.shapes}  # hashing one would hash all its tools
        for shape in shapes.values():
            requests = [r for r, its in zip(run.requests, run.shapes, strict=True) if its is shape]
            token_usd = piece_token_usd(week, requests, shape)
            for key, size in piece_tokens(run, shape).items():
                tokens[key] = size
                costs[key] += size * token_usd[key[0]]
                sent[key] += len(requests)
    tokens |= (latest := piece_tokens(mains[-1], mains[-1].shape))
    is_priced, requests_sent = any(costs.values()), sum(len(run.requests) for run in runs)

    def piece(kind: str, name: str) -> Piece:
        server = re.sub(r"[^\w-]", "_", name) if kind == "MCP instructions" else server_of(name)
        usd, share = costs[kind, name] if is_priced else None, sent[kind, name] / requests_sent
        return Piece(kind, name, server, tokens[kind, name], week.calls[name], usd, share)

    pieces = [piece(*key) for key in tokens if key != _SYSTEM]
    pieces.sort(key=lambda each: (-(each.week_usd or 0), -each.tokens, each.name))
    return Prefix(
        latest_tokens=sum(latest.values()),
        system_tokens=latest[_SYSTEM],
        system_week_usd=piece(*_SYSTEM).week_usd,
        tools=[each for each in pieces if each.kind == "tool"],
        listed=[each for each in pieces if each.kind != "tool"],
        requests=week.month_requests,
    )


def piece_tokens(run: Run, shape: Shape | None) -> dict[PieceKey, int]:
    """The size of everything in the prefix of those requests of a run that had this shape."""
    if not shape:
        return {}
    sizes = {_SYSTEM: sum(block.size for block in shape.system)}
    sizes |= {("tool", tool.name): tool.size for tool in shape.tools if not tool.is_deferred}
    for kind, named in run.facts.listed.items():
        sizes |= {(kind, name): size for name, size in named.items()}
    return {key: size // BYTES_PER_TOKEN for key, size in sizes.items()}


def piece_token_usd(week: Week, requests: list[Request], shape: Shape | None) -> dict[str, float]:
    """What one token of each kind of piece cost in all these requests.

    Sessions share the head, which is the tools and the system prompt. Each writes its own listings.
    """
    head_size = sum(part.size for part in (*shape.tools, *shape.system)) if shape else 0
    head_usd = listed_usd = 0.0
    for request in requests:
        read = request.usage.cache_read
        head_usd += (usd := week.token_usd(request, is_read=read > 0))
        is_read = not request.is_rebuild and read > head_size / BYTES_PER_TOKEN
        listed_usd += usd if is_read else week.token_usd(request, is_read=False)
    return defaultdict(lambda: listed_usd, system=head_usd, tool=head_usd)
