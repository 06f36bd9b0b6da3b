"""Simulates a history under given assumptions: for each policy, and for each set-up."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from math import inf, sqrt

from msgspec import Struct
from msgspec.structs import replace

from warmline.analysis.setups import AUTO, Comparison, Option, Setup
from warmline.clients.claude_code.behaviour import COMPACTION, IDLE_COMPACTION, SUMMARY_TOKENS
from warmline.clients.claude_code.settings import ClientSettings
from warmline.core.cache import Price
from warmline.core.forecast.evidence import Evidence
from warmline.core.forecast.return_likelihood import PRIOR, Weights
from warmline.core.limits import Limits
from warmline.core.request import Pass, Request
from warmline.core.simulation.gaps import (
    Gap,
    Renewals,
    TraceRow,
    first_gaps,
    main_gaps,
    with_idle_compactions,
)
from warmline.core.simulation.replay import Replay
from warmline.core.simulation.scoring import (
    FIXED_POLICIES,
    Stake,
    World,
    bill_usd,
    optimum,
    score,
    stake,
)
from warmline.core.timing import DAY_S, QUIET_S
from warmline.errors import WarmlineError
from warmline.history.traces import trace_rows
from warmline.providers.anthropic.rules import TTL_1H, TTL_5M
from warmline.store import threads
from warmline.store.database import reading
from warmline.store.settings import Settings
from warmline.wording.quantities import duration

Z_90 = 1.645
LATEST_SESSIONS = 10

Schedule = Callable[[Stake], Sequence[float]]


class Question(Struct, frozen=True, kw_only=True):
    ttl_s: int | None = None
    chooses_ttls: bool = False  # as the setting `ttl = "auto"` does
    price_as: str | None = None
    until: float = inf
    renewals: Renewals = {}
    own_ttl_s: int = 0  # the client's own, if the plugin has seen it
    compacts_when_idle: bool = True
    prior: Weights = PRIOR

    @property
    def is_reference(self) -> bool:
        return bool((self.ttl_s or self.chooses_ttls) and self.price_as)


class PolicyResult(Struct, frozen=True, kw_only=True):
    """One policy's result, with finished sessions left open. The interval is 90%."""

    policy: str
    description: str
    beats: int
    spent_usd: float
    net_usd: float
    low_usd: float
    high_usd: float
    share_of_bill: float
    tidy_net_usd: float  # if each finished session was closed when the next one started


class Headline(Struct, frozen=True, kw_only=True):
    net_usd: float
    low_usd: float
    high_usd: float
    share_of_bill: float
    beats: int
    days: int
    unscored_beats: int = 0  # in gaps with no known end


class PricedHistory:
    """A person's requests, with the prices, limits and assumptions for simulating them."""

    def __init__(self, rows: Sequence[TraceRow], settings: Settings, question: Question) -> None:
        self.question, self._book = question, settings.prices
        if question.price_as and self._book.price(question.price_as) is None:
            raise WarmlineError(
                f"No price is known for {question.price_as!r}. Name a model such as "
                "claude-opus-5-6, or add this one under [prices] in the settings."
            )
        is_reference = question.is_reference
        self.rows = [_as_reference_row(row) for row in rows] if is_reference else rows
        self.gaps = main_gaps(self.rows, self.price, question.renewals)
        self.limits = Limits() if is_reference else settings.limits
        self.default_limits = Limits() if is_reference else Settings({}).limits
        findings = [] if is_reference else [gap.finding for gap in self.gaps if gap.finding]
        is_yardstick = is_reference and not question.chooses_ttls  # it scores the stop rule alone
        compacts = question.compacts_when_idle and not self.limits.keep_full_context
        self.world = World(
            ttl_s=question.ttl_s,
            is_reference=is_reference,
            counts_collapses=not is_yardstick,
            own_ttl_s=TTL_1H if is_reference else question.own_ttl_s or self._latest_ttl_s(),
            evidence=reduce(Evidence.after, findings, Evidence()),
            idle_compaction=IDLE_COMPACTION
            if (not is_yardstick if is_reference else compacts)
            else None,
            compaction_shape=COMPACTION,
            until=question.until,
        )

    def _latest_ttl_s(self) -> int:
        """A subscriber drops to the shorter lifetime at times, so several sessions are asked."""
        latest = first_gaps(self.gaps)[:LATEST_SESSIONS]
        return max((gap.ttl_s or TTL_5M for gap in latest), default=TTL_5M)

    @cached_property
    def compacted_gaps(self) -> list[Gap]:
        """The history with the client's idle compactions, which a log may be without."""
        world = self.world
        rows, costs_usd = with_idle_compactions(
            self.rows, self.gaps, IDLE_COMPACTION, SUMMARY_TOKENS, world.until
        )
        gaps = main_gaps(rows, self.price, self.question.renewals) if costs_usd else self.gaps
        for gap in gaps if costs_usd else ():
            gap.compaction_usd = costs_usd.get(id(gap.request), 0)
        return gaps

    def price(self, row: TraceRow, one: Pass | None = None) -> Price | None:
        """The price of a request, or of one of its passes."""
        request, one = row.request, row.summed.last if row.summed else one
        if model := self.question.price_as:
            return self._book.price(model, prompt_tokens=(one or request).usage.prompt_tokens)
        return self._book.price_of(request, one)

    @property
    def unpriced_requests(self) -> int:
        if all(gap.price for gap in self.gaps):
            return 0
        return sum(row.requests for row in self.rows if row.is_played and not self.price(row))

    @cached_property
    def offered_ttls(self) -> list[int]:
        rules = {gap.price.rules for gap in self.gaps if gap.price}
        return sorted({ttl_s for each in rules for ttl_s in each.lifetimes_s})

    def on_ttl(self, ttl_s: int) -> "Simulation":
        return Simulation(self, replace(self.world, ttl_s=ttl_s))

    def stand_in(self, request: Request) -> Price:
        return self._book.dearest(request.provider)

    @cached_property
    def unplayed_usd(self) -> float:
        """Subagents, brief headless runs and further passes are billed as they were logged."""
        if self.world.is_reference:
            return 0
        return sum(
            self._billed_usd(row) - (self._cost_usd(row) if row.is_played else 0)
            for row in self.rows
            if row.request.passes or not row.is_played
        )

    def _billed_usd(self, row: TraceRow) -> float:
        return sum(self._cost_usd(row, each) for each in row.request.passes or [None])

    def _cost_usd(self, row: TraceRow, one: Pass | None = None) -> float:
        price = self.price(row, one)
        return price.cost_usd((one or row.request).usage) if price else 0


class Simulation:
    """The policies' results on one history, under one set of assumptions."""

    def __init__(self, history: PricedHistory, world: World, chooses_ttls: bool = False) -> None:
        self.history, self.world, self.gaps = history, world, history.gaps
        rule = world.idle_compaction
        if rule and rule.ttl_s == (world.own_ttl_s if chooses_ttls else world.ttl_s):
            self.gaps = history.compacted_gaps
        if chooses_ttls:
            self.replay = self.replayed(history.limits, chooses_ttls)
            self.world = world = replace(world, session_ttls=self.replay.ttls)
        self.session_bills_usd: defaultdict[str, float] = defaultdict(float)
        for gap in self.gaps:
            self.session_bills_usd[gap.request.session] += bill_usd(gap, world)
        self.bill_usd = history.unplayed_usd + sum(self.session_bills_usd.values())
        shortest_s = 0 if history.limits.interval_s else QUIET_S
        long_gaps = (gap for gap in self.gaps if gap.length_s > shortest_s)
        self.stakes = [each for gap in long_gaps if (each := stake(gap, world))]

    @cached_property
    def replay(self) -> Replay:
        return self.replayed(self.history.limits)

    @cached_property
    def outcome(self) -> PolicyResult:
        """The result of warmline's own policy, with this user's limits."""
        return self.scored("your_limits", "warmline, your limits", _schedule(self.replay))

    @property
    def bill_with_beats_usd(self) -> float:
        return self.bill_usd - self.outcome.net_usd

    def margin_usd(self, other: "Simulation", has_beats: bool) -> float:
        """Half the 90% range of what this saves against another simulation with no beats."""
        gains_usd = self._session_nets_usd(_schedule(self.replay)) if has_beats else {}
        return Z_90 * _standard_error(
            other.session_bills_usd[session] - usd + gains_usd.get(session, 0)
            for session, usd in self.session_bills_usd.items()
        )

    def _session_nets_usd(self, schedule: Schedule) -> dict[str, float]:
        nets_usd: defaultdict[str, float] = defaultdict(float)
        for each in self.stakes:
            nets_usd[each.gap.request.session] += score(each, schedule(each)).net_usd
        return nets_usd

    def replayed(self, limits: Limits, chooses_ttls: bool = False) -> Replay:
        history, prior = self.history, self.history.question.prior
        replay = Replay(self.world, limits, history.stand_in, _utc_offset_s, prior, chooses_ttls)
        return replay.run(self.gaps)

    def scored(self, policy: str, description: str, schedule: Schedule) -> PolicyResult:
        by_session: defaultdict[str, float] = defaultdict(float)
        beats, spent_usd, tidy_usd = 0, 0.0, 0.0
        for each in self.stakes:
            if times := schedule(each):
                result = score(each, times)
                by_session[each.gap.request.session] += result.net_usd
                beats, spent_usd = beats + result.beats, spent_usd + result.cost_usd
                tidy_usd += score(each, times, tidy=True).net_usd
        net_usd = sum(by_session.values())
        margin_usd = Z_90 * _standard_error(by_session.values())
        return PolicyResult(
            policy=policy,
            description=description,
            beats=beats,
            spent_usd=spent_usd,
            net_usd=net_usd,
            low_usd=net_usd - margin_usd,
            high_usd=net_usd + margin_usd,
            share_of_bill=net_usd / self.bill_usd if self.bill_usd else 0,
            tidy_net_usd=tidy_usd,
        )

    def outcomes(self) -> list[PolicyResult]:
        history, ttls = self.history, {each.ttl_s for each in self.stakes}
        own = [replace(self.outcome, policy="warmline", description="warmline")]
        if history.limits != history.default_limits:
            rule = IDLE_COMPACTION if history.question.compacts_when_idle else None
            free = Simulation(history, replace(self.world, idle_compaction=rule))
            schedule = _schedule(free.replayed(history.default_limits))
            own = [free.scored("warmline", "warmline, default limits", schedule), self.outcome]
        return [
            self.scored("none", "no keepalive", lambda each: ()),
            *own,
            *(
                self.scored(fixed.name, fixed.description, fixed.beat_times)
                for fixed in FIXED_POLICIES
                if any(map(fixed.period_s, ttls))
            ),
            self.scored("optimum", "the best possible, with hindsight", optimum),
        ]

    def headline(self) -> Headline | None:
        gaps, outcome = self.history.gaps, self.outcome
        if not any(gap.price for gap in gaps):
            return None
        return Headline(
            net_usd=outcome.net_usd,
            low_usd=outcome.low_usd,
            high_usd=outcome.high_usd,
            share_of_bill=outcome.share_of_bill,
            beats=outcome.beats,
            days=1 + int((gaps[-1].request.start - gaps[0].request.start) // DAY_S),
            unscored_beats=sum(len(each.beat_times) for each in self.replay.played) - outcome.beats,
        )


def own_question(now: float) -> Question:
    """The options for this machine's history, which ends now and may hold real beats."""
    with reading() as db:
        return Question(
            until=now,
            renewals=threads.renewals(db),
            own_ttl_s=threads.load_habits(db).own_ttl_s,
            compacts_when_idle=ClientSettings(None).compacts_when_idle(),
        )


def rows_to_play(logged: Iterable[Request], question: Question, limits: Limits) -> list[TraceRow]:
    """The reference rules bill each request by itself, and a fixed interval beats within bursts."""
    sums_bursts = not (question.is_reference or limits.interval_s)
    return trace_rows(logged, question.until, sums_bursts=sums_bursts)


def _schedule(replay: Replay) -> Schedule:
    times = {id(played.gap): played.beat_times for played in replay.played}
    return lambda each: times.get(id(each.gap), ())


def _standard_error(amounts: Iterable[float]) -> float:
    """The standard error of the total, across sessions."""
    return sqrt(sum(amount * amount for amount in amounts))


def _as_reference_row(row: TraceRow) -> TraceRow:
    """Adapts a row to the reference rules: the whole prompt is cached, and forks are ignored."""
    request = row.request
    size = request.prefix_tokens if request.passes else request.usage.prompt_tokens
    request = replace(request, context_tokens=size, fast=False, project="", is_headless=False)
    return replace(row, request=request, parent=None)


def _utc_offset_s(at: float) -> float:
    return time.localtime(at).tm_gmtoff


def compare(history: PricedHistory) -> Comparison | None:
    """None if no conversation has a price and a known TTL."""
    gaps = [gap for gap in history.gaps if gap.price and gap.ttl_s in history.offered_ttls]
    if not gaps:
        return None
    fixed = {duration(ttl_s): history.on_ttl(ttl_s) for ttl_s in history.offered_ttls}
    own_ttl = duration(history.world.own_ttl_s)
    own_ttl = own_ttl if own_ttl in fixed else next(iter(fixed))
    setups = [(Setup(is_on, ttl), each) for ttl, each in fixed.items() for is_on in (False, True)]
    if not all(gap.request.expectation for gap in gaps):  # a program sets its own TTL
        setups.append((Setup(True, AUTO), Simulation(history, history.world, chooses_ttls=True)))
    options = [_option(setup, each, fixed[own_ttl]) for setup, each in setups]
    return Comparison(
        start=history.rows[0].request.start,
        end=history.rows[-1].request.start,
        requests=sum(row.requests for row in history.rows),
        pauses=sum(gap.length_s > QUIET_S and not gap.is_cut for gap in gaps),
        days=len({time.localtime(gap.request.start)[:3] for gap in gaps}),
        latest_ttl=duration(gaps[-1].ttl_s or 0),
        longest_ttl=duration(max(gap.ttl_s or 0 for gap in gaps)),
        own_ttl=own_ttl,
        options=options,
    )


def _option(setup: Setup, simulation: Simulation, plain: Simulation) -> Option:
    bill_usd = simulation.bill_with_beats_usd if setup.is_on else simulation.bill_usd
    beats = simulation.outcome.beats if setup.is_on else 0
    margin_usd = simulation.margin_usd(plain, setup.is_on)
    return Option(setup, round(bill_usd, 6), beats, round(margin_usd, 6))
