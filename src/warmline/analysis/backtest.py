"""What warmline, other published keepalives, and each TTL would have done to a bill."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from warmline.analysis.api_backtest import ApiForecast
from warmline.analysis.setups import Comparison, PresentSetup, Recommendation, Setup, choose
from warmline.analysis.simulation import (
    PricedHistory,
    Question,
    Schedule,
    Simulation,
    compare,
    half_range,
    nets_usd,
    schedule_of,
)
from warmline.clients.claude_code.behaviour import CLIENT, IDLE_COMPACTION
from warmline.core.limits import Limits
from warmline.core.request import Wait
from warmline.core.savings import USUAL_HEAD_TOKENS
from warmline.core.simulation.gaps import Gap, TraceRow
from warmline.core.simulation.replay import Replay
from warmline.core.simulation.scoring import Stake, optimum
from warmline.core.timing import DAY_S, Time
from warmline.providers.anthropic.rules import TTL_1H
from warmline.providers.registry import rules_of
from warmline.store.settings import Settings
from warmline.wording.quantities import duration


class FixedPolicy(Struct, frozen=True):
    name: str
    description: str
    beats: int
    # For a lifetime of minutes and for one of an hour or so. With None, the policy is off there.
    periods_s: tuple[float | None, float | None]
    applies: Callable[[Stake], bool]

    def period_s(self, ttl_s: int) -> float | None:
        """The longest period that fits in the lifetime, if it uses at least half of that."""
        return next((each for each in self.periods_s if each and ttl_s / 2 < each < ttl_s), None)

    def beat_times(self, stake: Stake) -> list[float]:
        period_s = self.period_s(stake.ttl_s)
        if period_s is None or period_s >= stake.gap.length_s or not self.applies(stake):
            return []
        return [stake.gap.request.start + period_s * (beat + 1) for beat in range(self.beats)]


def _between_turns(stake: Stake) -> bool:
    return stake.gap.request.waits_on is Wait.USER


def _is_large(stake: Stake) -> bool:
    return stake.gap.request.prefix_tokens >= 20_000


def _gains_five_cents(stake: Stake) -> bool:
    chance = 0.15 if _between_turns(stake) else 1
    return chance * stake.write_usd - stake.beat_usd >= 0.05


FIXED_POLICIES = (
    FixedPolicy("two_beats", "2 beats", 2, (280, 3300), _is_large),
    FixedPolicy("fixed_chance", "5 beats on fixed odds", 5, (270, 3240), _gains_five_cents),
    FixedPolicy(
        "pai",
        "6 beats, 50 minutes apart",
        6,
        (None, 3000),
        lambda stake: _between_turns(stake) and _is_large(stake),
    ),
    FixedPolicy("robot_council", "8 beats, 55 minutes apart", 8, (None, 3300), _between_turns),
)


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


class TtlBill(Struct, frozen=True):
    ttl: str
    without_usd: float
    with_usd: float


class AutoBill(Struct, frozen=True):
    """The whole bill with warmline choosing each session's TTL, beside those without warmline."""

    with_usd: float
    logged_usd: float | None  # None under the reference rules
    plain_usd: dict[str, float]  # by TTL
    own_ttl: str  # that the client uses by itself
    margin_usd: float  # half the 90% range of the saving against that


class Assumed(Struct, frozen=True):
    survival: float
    head_tokens: int
    idle_compaction: bool


class BeatSent(Struct, frozen=True):
    session: str
    thread: str
    time: Time


class Backtest(Struct, kw_only=True, omit_defaults=True):
    requests: int
    sessions: int
    unpriced_requests: int
    start: Time | None
    end: Time | None
    ttl: str | None
    price_as: str | None
    assumed: Assumed
    bill_usd: float
    headline: Headline | None
    policies: list[PolicyResult]
    ttls: list[TtlBill] | dict[str, str]  # with `--ttl auto`, the TTL of each session
    comparison: Comparison | None = None
    recommendation: Recommendation | None = None
    auto: AutoBill | None = None
    beats: list[BeatSent] | None = None
    is_api_only: bool = False  # if so, `sessions` counts conversations, and a label may have many
    over_budget_breaks: int = 0  # those whose beats the daily budget stopped
    repair_usd: float | None = None  # the most that repair would save on API traffic


class ReferenceHistory(PricedHistory):
    """A history under fixed rules, so that the results of different people compare.

    The rules ignore the user's settings, forks and subagents, and all that the log shows of how the
    cache behaved. Every prompt counts as wholly cached.
    """

    unplayed_usd = 0

    def __init__(self, rows: Sequence[TraceRow], settings: Settings, question: Question) -> None:
        super().__init__(list(map(_as_reference_row, rows)), settings, question)
        self.limits = self.default_limits = Limits()
        # With a fixed TTL, the stop rule is scored alone.
        self.assumed = replace(
            self.assumed,
            head_tokens=USUAL_HEAD_TOKENS,
            has_ideal_beats=True,
            own_ttl_s=TTL_1H,
            counts_collapses=question.chooses_ttls,
            idle_compaction=IDLE_COMPACTION if question.chooses_ttls else None,
        )

    def gaps_of(self, rows: Sequence[TraceRow]) -> list[Gap]:
        for gap in (gaps := super().gaps_of(rows)):
            gap.finding, gap.is_broken, gap.has_outlived = None, False, False
            gap.may_change_ttl = True
        return gaps


def _as_reference_row(row: TraceRow) -> TraceRow:
    request = row.request
    size = request.prefix_tokens if request.passes else request.usage.prompt_tokens
    request = replace(request, context_tokens=size, fast=False, project="", is_headless=False)
    return replace(row, request=request, parent=None)


def backtest(
    rows: Sequence[TraceRow],
    settings: Settings,
    question: Question,
    lists_beats: bool = False,
    comparison: Comparison | None = None,
) -> Backtest:
    """Set-ups are compared on these rows, unless a `comparison` or a TTL is given."""
    history = (ReferenceHistory if question.is_reference else PricedHistory)(
        rows, settings, question
    )
    simulation = Simulation(history, history.assumed, question.chooses_ttls)
    gaps, evidence = history.gaps, history.assumed.evidence
    top = _headline(simulation)
    rule = history.assumed.idle_compaction
    compacts = rule is not None and any(rule.is_for(gap.request) for gap in gaps)
    if top and not (comparison or question.ttl_s or question.chooses_ttls):
        comparison = compare(history)
    heads = [gap.request.expectation.head_tokens for gap in gaps if gap.request.expectation]
    is_api_only = 0 < len(heads) == len(gaps)
    head_tokens = history.assumed.head_tokens or (
        fmean(heads) if is_api_only else evidence.head_tokens
    )
    ttl = duration(question.ttl_s) if question.ttl_s else None
    return Backtest(
        requests=sum(row.requests for row in rows),
        sessions=len({row.request.session for row in rows}),
        unpriced_requests=history.unpriced_requests,
        start=gaps[0].request.start if gaps else None,
        end=gaps[-1].request.start if gaps else None,
        ttl="auto" if question.chooses_ttls else ttl,
        price_as=question.price_as,
        assumed=Assumed(evidence.survival, round(head_tokens), compacts),
        bill_usd=simulation.bill_usd,
        headline=top,
        policies=_policies(simulation) if top else [],
        ttls=_session_ttls(simulation) if question.chooses_ttls else _ttl_bills(comparison),
        comparison=comparison,
        auto=_auto_bill(simulation) if top and question.chooses_ttls else None,
        beats=_beats(simulation.replay) if lists_beats else None,
        is_api_only=is_api_only,
        over_budget_breaks=sum(each.is_over_budget for each in simulation.replay.played),
    )


def with_api_forecast(result: Backtest, api: ApiForecast) -> Backtest:
    """The rows of API traffic are its pauses, so they do not show how many conversations it had."""
    sessions = result.sessions - len({row.request.session for row in api.rows}) + api.conversations
    end = max(result.end or 0, api.end)
    return replace(result, sessions=sessions, end=end, repair_usd=api.repair_usd)


def backtest_trace(
    rows: Sequence[TraceRow], settings: Settings, question: Question, lists_beats: bool = False
) -> Backtest:
    """A trace may be anyone's, so its recommendation takes no account of this machine."""
    result = backtest(rows, settings, question, lists_beats)
    if result.comparison is None:
        return result
    return replace(result, recommendation=choose(result.comparison, PresentSetup(client=CLIENT)))


def _result(
    simulation: Simulation, policy: str, description: str, schedule: Schedule
) -> PolicyResult:
    scores, bill_usd = simulation.scored(schedule), simulation.bill_usd
    by_session = nets_usd(scores).values()
    net_usd, margin_usd = sum(by_session), half_range(by_session)
    return PolicyResult(
        policy=policy,
        description=description,
        beats=sum(each.beats for _, each in scores),
        spent_usd=sum((each.cost_usd for _, each in scores), 0.0),
        net_usd=net_usd,
        low_usd=net_usd - margin_usd,
        high_usd=net_usd + margin_usd,
        share_of_bill=net_usd / bill_usd if bill_usd else 0,
        tidy_net_usd=sum((each.net_usd for _, each in simulation.scored(schedule, tidy=True)), 0.0),
    )


def _policies(simulation: Simulation) -> list[PolicyResult]:
    history, ttls = simulation.history, {each.ttl_s for each in simulation.stakes}
    result, schedule = partial(_result, simulation), schedule_of(simulation.replay)
    own = [result("warmline", "warmline", schedule)]
    if history.limits != history.default_limits:
        rule = IDLE_COMPACTION if history.question.compacts_when_idle else None
        free = Simulation(history, replace(simulation.assumed, idle_compaction=rule))
        unlimited = schedule_of(free.replayed(history.default_limits))
        own = [
            _result(free, "warmline", "warmline, default limits", unlimited),
            result("your_limits", "warmline, your limits", schedule),
        ]
    published = (each for each in FIXED_POLICIES if any(map(each.period_s, ttls)))
    return [
        result("none", "no keepalive", lambda each: ()),
        *own,
        *(result(each.name, each.description, each.beat_times) for each in published),
        result("optimum", "the best possible, with hindsight", optimum),
    ]


def _headline(simulation: Simulation) -> Headline | None:
    gaps, replay = simulation.history.gaps, simulation.replay
    if not any(gap.price for gap in gaps):
        return None
    own = _result(simulation, "warmline", "warmline", schedule_of(replay))
    return Headline(
        net_usd=own.net_usd,
        low_usd=own.low_usd,
        high_usd=own.high_usd,
        share_of_bill=own.share_of_bill,
        beats=own.beats,
        days=1 + int((gaps[-1].request.start - gaps[0].request.start) // DAY_S),
        unscored_beats=sum(len(each.beat_times) for each in replay.played) - own.beats,
    )


def _ttl_bills(comparison: Comparison | None) -> list[TtlBill]:
    if comparison is None:
        return []
    bill_usd = comparison.bill_usd
    return [
        TtlBill(ttl, bill_usd(Setup(False, ttl)), bill_usd(Setup(True, ttl)))
        for ttl in comparison.ttls
    ]


def _auto_bill(auto: Simulation) -> AutoBill:
    history, assumed = auto.history, auto.history.assumed
    plain = {duration(s): history.on_ttl(s) for s in history.offered_ttls}
    own_ttl = (
        duration(assumed.own_ttl_s) if assumed.own_ttl_s in history.offered_ttls else min(plain)
    )
    plain_usd = {ttl: each.bill_usd for ttl, each in plain.items()}
    logged_usd = None if history.question.is_reference else Simulation(history, assumed).bill_usd
    margin_usd = auto.margin_usd(plain[own_ttl], has_beats=True)
    return AutoBill(auto.bill_with_beats_usd, logged_usd, plain_usd, own_ttl, margin_usd)


def _session_ttls(auto: Simulation) -> dict[str, str]:
    """A session for which warmline makes no choice keeps the TTL of its first request."""
    firsts = (row.request for row in reversed(auto.history.rows))
    logged = {each.session: each.ttl_s or rules_of(each).shortest_s for each in firsts}
    return {session: duration(ttl_s) for session, ttl_s in (logged | auto.replay.ttls).items()}


def _beats(replay: Replay) -> list[BeatSent]:
    beats = (
        BeatSent(played.gap.request.session, played.gap.request.thread, at)
        for played in replay.played
        for at in played.beat_times
    )
    return sorted(beats, key=lambda beat: beat.time)
