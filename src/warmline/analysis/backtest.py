"""What each policy, and each TTL, would have done to one person's bill."""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from warmline.analysis.api_backtest import ApiForecast
from warmline.analysis.setups import Comparison, PresentSetup, Recommendation, Setup, choose
from warmline.analysis.simulation import (
    Headline,
    PolicyResult,
    PricedHistory,
    Question,
    Simulation,
    compare,
)
from warmline.clients.claude_code.behaviour import CLIENT
from warmline.core.simulation.gaps import TraceRow
from warmline.core.simulation.replay import Replay
from warmline.core.timing import Time
from warmline.providers.registry import rules_of
from warmline.store.settings import Settings
from warmline.wording.quantities import duration


class TtlBill(Struct, frozen=True):
    ttl: str
    without_usd: float
    with_usd: float


class AutoBill(Struct, frozen=True):
    """The whole bill with warmline choosing each session's TTL, beside those without warmline."""

    with_usd: float
    logged_usd: float | None  # None under the reference rules
    plain_usd: dict[str, float]  # by TTL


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


def backtest(
    rows: Sequence[TraceRow],
    settings: Settings,
    question: Question,
    lists_beats: bool = False,
    comparison: Comparison | None = None,
) -> Backtest:
    """Set-ups are compared on these rows, unless a `comparison` or a TTL is given."""
    history = PricedHistory(rows, settings, question)
    simulation = Simulation(history, history.world, question.chooses_ttls)
    gaps, evidence = history.gaps, history.world.evidence
    top = simulation.headline()
    compacts = bool(history.world.idle_compaction) and any(not g.request.expectation for g in gaps)
    if top and not (comparison or question.ttl_s or question.chooses_ttls):
        comparison = compare(history)
    heads = [gap.request.expectation.head_tokens for gap in gaps if gap.request.expectation]
    is_api_only = 0 < len(heads) == len(gaps)
    # API traffic logs its own heads, except that the reference rules fix them.
    head_tokens = (
        fmean(heads) if is_api_only and not question.is_reference else evidence.head_tokens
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
        policies=simulation.outcomes() if top else [],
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


def _ttl_bills(comparison: Comparison | None) -> list[TtlBill]:
    if comparison is None:
        return []
    bill_usd = comparison.bill_usd
    return [
        TtlBill(ttl, bill_usd(Setup(False, ttl)), bill_usd(Setup(True, ttl)))
        for ttl in comparison.ttls
    ]


def _auto_bill(auto: Simulation) -> AutoBill:
    history, world = auto.history, auto.history.world
    plain_usd = {duration(s): history.on_ttl(s).bill_usd for s in history.offered_ttls}
    logged_usd = None if world.is_reference else Simulation(history, world).bill_usd
    return AutoBill(auto.bill_with_beats_usd, logged_usd, plain_usd)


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
