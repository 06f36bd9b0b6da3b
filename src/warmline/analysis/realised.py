"""Totals of what real beats cost and saved: for a report's sessions, and for a team."""

from collections import Counter
from collections.abc import Container, Iterable
from math import fsum

from msgspec import Struct
from msgspec.structs import replace

from warmline.analysis.periods import Periods, Unit
from warmline.core.collapse import Cause
from warmline.core.thread import Beat, BeatOutcome, Return
from warmline.history.reader import Scope, is_in
from warmline.store.ledger import BeatenGap, Totals, TtlGain


class Balance(Struct):
    start: float
    spent_usd: float = 0
    saved_usd: float = 0


class OutcomeTotal(Struct, frozen=True):
    """The gaps with beats that ended in one way."""

    outcome: Return | None  # None where the thread has not come back
    gaps: int
    beats: int
    net_usd: float


class Realised(Struct, frozen=True):
    totals: Totals
    outcomes: dict[BeatOutcome, int]
    endings: list[OutcomeTotal]
    start: float
    end: float
    unit: Unit
    balances: list[Balance]  # of the periods in which something was spent or saved


def realised(
    all_beats: Iterable[Beat],
    all_gaps: Iterable[BeatenGap],
    all_gains: Iterable[TtlGain],
    scope: Scope,
    only: Container[str] | None,
) -> Realised | None:
    """Totals what is in scope, limited to the sessions in `only`. None if nothing was booked."""

    def is_wanted(each: Beat | BeatenGap | TtlGain) -> bool:
        return is_in(each.project, scope.project) and (only is None or each.session in only)

    beats = [b for b in all_beats if scope.since <= b.time < scope.until and is_wanted(b)]
    gaps = [g for g in all_gaps if (g.end or g.start) < scope.until and is_wanted(g)]
    spendings = [(beat.time, beat.cost_usd or 0) for beat in beats]
    savings = [(gap.end, gap.saved_usd) for gap in gaps if gap.end and gap.saved_usd]
    gains = [(g.time, g.usd) for g in all_gains if g.time < scope.until and is_wanted(g)]
    times = [at for at, _ in spendings + savings + gains]
    if not times:
        return None
    periods = Periods(min(times), max(times))
    balances = [Balance(start) for start in periods.starts]
    for at, usd in spendings:
        balances[periods.index(at)].spent_usd += usd
    for at, usd in savings + gains:
        balances[periods.index(at)].saved_usd += usd
    spent_usd, saved_usd, ttl_usd = (
        fsum(usd for _, usd in each) for each in (spendings, savings, gains)
    )
    compactions = sum(beat.is_compaction for beat in beats)
    beats = [beat for beat in beats if not beat.is_compaction]
    unpriced = sum(beat.cost_usd is None for beat in beats)
    return Realised(
        Totals(
            len(beats),
            spent_usd,
            saved_usd,
            saved_usd + ttl_usd - spent_usd,
            unpriced,
            ttl_usd,
            compactions,
        ),
        dict(Counter(beat.outcome for beat in beats)),
        _endings(gaps),
        min(times),
        max(times),
        periods.unit,
        [balances[index] for index in sorted(set(map(periods.index, times)))],
    )


def _endings(gaps: list[BeatenGap]) -> list[OutcomeTotal]:
    return [
        OutcomeTotal(
            outcome,
            len(alike),
            sum(gap.beats for gap in alike),
            fsum((gap.saved_usd or 0) - (gap.cost_usd or 0) for gap in alike),
        )
        for outcome in (*Return, None)
        if (alike := [gap for gap in gaps if gap.outcome is outcome])
    ]


class TeamTotal(Struct, frozen=True):
    """The columns of the database's views, in their order. None is a sum with no known price."""

    requests: int
    bill_usd: float | None
    collapses: int
    lost_tokens: int
    waste_usd: float | None
    beats: int
    beats_usd: float | None
    saved_usd: float | None
    net_usd: float | None
    unpriced: int
    compactions: int
    ttl_usd: float


class TeamPeriod(Struct, frozen=True):
    start: float
    total: TeamTotal
    waste_usd: dict[Cause, float]


class TeamReport(Struct, frozen=True, kw_only=True):
    time: float
    start: float
    end: float
    is_narrowed: bool
    total: TeamTotal
    users: dict[str, TeamTotal]  # a host stands in where its rows name no user
    repositories: dict[str, TeamTotal]  # a folder stands in where it has no remote
    services: dict[str, TeamTotal]  # as named to a proxy; these are not among the repositories
    clients: dict[str, TeamTotal]
    causes: dict[Cause, TeamTotal]
    periods: list[TeamPeriod]  # local days, or hours if the span is short; none is empty


def without_names(report: TeamReport) -> TeamReport:
    def numbered(noun: str, totals: dict[str, TeamTotal]) -> dict[str, TeamTotal]:
        return {f"{noun} {number}": total for number, total in enumerate(totals.values(), 1)}

    return replace(
        report,
        users=numbered("user", report.users),
        repositories=numbered("repository", report.repositories),
        services=numbered("service", report.services),
    )
