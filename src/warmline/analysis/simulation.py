"""Simulates a history under each set-up, which gives the bills that a recommendation compares.

docs/architecture.md follows the whole path from a request to the recommendation.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property, reduce
from math import inf, sqrt

from msgspec import Struct
from msgspec.structs import replace

from warmline.analysis.setups import AUTO, Comparison, Option, Setup
from warmline.clients.claude_code.behaviour import COMPACTION, IDLE_COMPACTION, SUMMARY_TOKENS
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
from warmline.core.simulation.scoring import Assumptions, Score, Stake, bill_usd, score, stake
from warmline.core.timing import QUIET_S
from warmline.errors import WarmlineError
from warmline.history.traces import trace_rows
from warmline.providers.anthropic.rules import TTL_5M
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
        """Whether it asks for the fixed rules of `backtest.ReferenceHistory`."""
        return bool((self.ttl_s or self.chooses_ttls) and self.price_as)


class PricedHistory:
    """A person's requests, with the prices, limits and assumptions for simulating them."""

    def __init__(self, rows: Sequence[TraceRow], settings: Settings, question: Question) -> None:
        self.question, self._book = question, settings.prices
        if question.price_as and self._book.price(question.price_as) is None:
            raise WarmlineError(
                f"No price is known for {question.price_as!r}. Name a model such as "
                "claude-opus-5-6, or add this one under [prices] in the settings."
            )
        self.rows, self.gaps = rows, self.gaps_of(rows)
        self.limits, self.default_limits = settings.limits, Settings({}).limits
        findings = (gap.finding for gap in self.gaps if gap.finding)
        compacts = question.compacts_when_idle and not self.limits.keep_full_context
        self.assumed = Assumptions(
            ttl_s=question.ttl_s,
            own_ttl_s=question.own_ttl_s or self._latest_ttl_s(),
            evidence=reduce(Evidence.after, findings, Evidence()),
            idle_compaction=IDLE_COMPACTION if compacts else None,
            compaction_shape=COMPACTION,
            until=question.until,
        )

    def gaps_of(self, rows: Sequence[TraceRow]) -> list[Gap]:
        return main_gaps(rows, self.price, self.question.renewals)

    def _latest_ttl_s(self) -> int:
        """A subscriber drops to the shorter lifetime at times, so several sessions are asked."""
        latest = first_gaps(self.gaps)[:LATEST_SESSIONS]
        return max((gap.ttl_s or TTL_5M for gap in latest), default=TTL_5M)

    @cached_property
    def compacted_gaps(self) -> list[Gap]:
        """The history with the client's idle compactions, which a log may be without."""
        assumed = self.assumed
        rows, costs_usd = with_idle_compactions(
            self.rows, self.gaps, IDLE_COMPACTION, SUMMARY_TOKENS, assumed.until
        )
        gaps = self.gaps_of(rows) if costs_usd else self.gaps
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

    def keeping_full_context(self, keeps: bool) -> "PricedHistory":
        twin, compacts = copy(self), self.question.compacts_when_idle and not keeps
        twin.limits = replace(self.limits, keep_full_context=keeps)
        twin.assumed = replace(self.assumed, idle_compaction=IDLE_COMPACTION if compacts else None)
        return twin

    def on_ttl(self, ttl_s: int) -> "Simulation":
        return Simulation(self, replace(self.assumed, ttl_s=ttl_s))

    def stand_in(self, request: Request) -> Price:
        return self._book.dearest(request.provider)

    @cached_property
    def unplayed_usd(self) -> float:
        """Subagents, brief headless runs and further passes are billed as they were logged."""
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

    def __init__(
        self, history: PricedHistory, assumed: Assumptions, chooses_ttls: bool = False
    ) -> None:
        self.history, self.assumed, self.gaps = history, assumed, history.gaps
        rule = assumed.idle_compaction
        if rule and rule.ttl_s == (assumed.own_ttl_s if chooses_ttls else assumed.ttl_s):
            self.gaps = history.compacted_gaps
        if chooses_ttls:
            self.replay = self.replayed(history.limits, chooses_ttls)
            self.assumed = assumed = replace(assumed, session_ttls=self.replay.ttls)
        self.session_bills_usd: defaultdict[str, float] = defaultdict(float)
        for gap in self.gaps:
            self.session_bills_usd[gap.request.session] += bill_usd(gap, assumed)
        self.bill_usd = history.unplayed_usd + sum(self.session_bills_usd.values())
        shortest_s = 0 if history.limits.interval_s else QUIET_S
        long_gaps = (gap for gap in self.gaps if gap.length_s > shortest_s)
        self.stakes = [each for gap in long_gaps if (each := stake(gap, assumed))]

    @cached_property
    def replay(self) -> Replay:
        return self.replayed(self.history.limits)

    @cached_property
    def scores(self) -> list[tuple[str, Score]]:
        """How warmline's own beats fare in each gap, with the gap's session."""
        return self.scored(schedule_of(self.replay))

    @property
    def bill_with_beats_usd(self) -> float:
        return self.bill_usd - sum(nets_usd(self.scores).values())

    def margin_usd(self, other: "Simulation", has_beats: bool) -> float:
        """Half the 90% range of what this saves against another simulation with no beats."""
        gains_usd = nets_usd(self.scores if has_beats else [])
        return half_range(
            other.session_bills_usd[session] - usd + gains_usd[session]
            for session, usd in self.session_bills_usd.items()
        )

    def replayed(self, limits: Limits, chooses_ttls: bool = False) -> Replay:
        history, prior = self.history, self.history.question.prior
        replay = Replay(self.assumed, limits, history.stand_in, _utc_offset_s, prior, chooses_ttls)
        return replay.run(self.gaps)

    def scored(self, schedule: Schedule, tidy: bool = False) -> list[tuple[str, Score]]:
        beaten = ((each, times) for each in self.stakes if (times := schedule(each)))
        return [(each.gap.request.session, score(each, times, tidy=tidy)) for each, times in beaten]


def rows_to_play(logged: Iterable[Request], question: Question, limits: Limits) -> list[TraceRow]:
    """The reference rules bill each request by itself, and a fixed interval beats within bursts."""
    sums_bursts = not (question.is_reference or limits.interval_s)
    return trace_rows(logged, question.until, sums_bursts=sums_bursts)


def schedule_of(replay: Replay) -> Schedule:
    times = {id(played.gap): played.beat_times for played in replay.played}
    return lambda each: times.get(id(each.gap), ())


def nets_usd(scores: Iterable[tuple[str, Score]]) -> defaultdict[str, float]:
    by_session: defaultdict[str, float] = defaultdict(float)
    for session, each in scores:
        by_session[session] += each.net_usd
    return by_session


def half_range(amounts: Iterable[float]) -> float:
    """Half the 90% range of the total of sessions' amounts, by its standard error."""
    return Z_90 * sqrt(sum(amount * amount for amount in amounts))


def _utc_offset_s(at: float) -> float:
    return time.localtime(at).tm_gmtoff


def compare(history: PricedHistory) -> Comparison | None:
    """None if no conversation has a price and a known TTL."""
    gaps = [gap for gap in history.gaps if gap.price and gap.ttl_s in history.offered_ttls]
    if not gaps:
        return None
    # The client alone compacts an idle session, whatever warmline's settings say.
    is_whole = history.limits.keep_full_context
    alone = history.keeping_full_context(False) if is_whole else history
    plain = {duration(ttl_s): alone.on_ttl(ttl_s) for ttl_s in history.offered_ttls}
    own_ttl = duration(history.assumed.own_ttl_s)
    own_ttl = own_ttl if own_ttl in plain else next(iter(plain))
    setups = [(Setup(is_on, ttl), each) for ttl, each in plain.items() for is_on in (False, True)]
    if not all(gap.request.is_api for gap in gaps):  # a program sets its own TTL
        setups.append((Setup(True, AUTO), Simulation(alone, alone.assumed, chooses_ttls=True)))
    options = [_option(setup, each, plain[own_ttl], is_whole) for setup, each in setups]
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
        keeps_full_context=is_whole,
    )


def _option(setup: Setup, simulation: Simulation, plain: Simulation, is_whole: bool) -> Option:
    """`simulation` lets the client compact. `is_whole` says that the user has chosen not to."""
    history, whole_usd = simulation.history, None
    if setup.is_on and simulation.gaps is not history.gaps:  # the client would compact some
        kept = history.keeping_full_context(True)
        assumed = replace(kept.assumed, ttl_s=simulation.assumed.ttl_s)
        whole = Simulation(kept, assumed, chooses_ttls=setup.ttl == AUTO)
        whole_usd = round(simulation.bill_with_beats_usd - whole.bill_with_beats_usd, 6)
        simulation = whole if is_whole else simulation
    bill_usd = simulation.bill_with_beats_usd if setup.is_on else simulation.bill_usd
    beats = sum(each.beats for _, each in simulation.scores) if setup.is_on else 0
    margin_usd = simulation.margin_usd(plain, setup.is_on)
    return Option(setup, round(bill_usd, 6), beats, round(margin_usd, 6), whole_usd)
