"""Totals of what real beats cost and saved, by period: for a report's sessions, and for a team."""

import time
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Container, Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cache
from math import fsum
from sqlite3 import Connection
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.collapse import Cause, LeakKind
from warmline.core.thread import BeatOutcome, Return
from warmline.core.timing import QUARTER_S, Time
from warmline.history.reader import Scope, is_in
from warmline.store import ledger
from warmline.store.ledger import BeatenGap, Totals

Item = TypeVar("Item")

MOST_HOURS = 48
MOST_PERIODS = 62  # as many bars as a phone shows well


class Unit(StrEnum):
    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"

    @classmethod
    def suiting(cls, start: float, end: float) -> list["Unit"]:
        """Hours for a short span. Otherwise days, and longer units up to the first that fits."""
        if end - start < MOST_HOURS * _STEPS[cls.HOUR].total_seconds():
            return [cls.HOUR]
        units = [cls.DAY]
        for longer in (cls.WEEK, cls.MONTH):
            if end - start > MOST_PERIODS * _STEPS[units[-1]].total_seconds():
                units.append(longer)
        return units


# A step of this length from a period's start always lands in the next period.
_STEPS = {
    Unit.HOUR: timedelta(hours=1),
    Unit.DAY: timedelta(days=1),
    Unit.WEEK: timedelta(weeks=1),
    Unit.MONTH: timedelta(days=31),
}


class Periods:
    """The periods from start to end. The unit is by default the shortest that suits the span."""

    def __init__(self, start: float, end: float, unit: Unit | None = None) -> None:
        self.unit = unit or Unit.suiting(start, end)[0]
        first, last = (_floor(_wall_clock(at), self.unit) for at in (start, end))
        moments = [first]
        while moments[-1] < last:
            moments.append(_floor(moments[-1] + _STEPS[self.unit], self.unit))
        self.starts = sorted({moment.timestamp() for moment in moments})

    def index(self, at: float) -> int:
        return max(0, bisect(self.starts, at) - 1)

    def group(
        self, items: Iterable[Item], time_of: Callable[[Item], float]
    ) -> dict[int, list[Item]]:
        """The items by the index of their period. Empty periods are left out."""
        groups: dict[int, list[Item]] = {}
        for item in items:
            groups.setdefault(self.index(time_of(item)), []).append(item)
        return groups


def _wall_clock(at: float) -> datetime:
    return datetime(*time.localtime(at)[:4])  # noqa: DTZ001


def _floor(moment: datetime, unit: Unit) -> datetime:
    match unit:
        case Unit.HOUR:
            return moment
        case Unit.DAY:
            return moment.replace(hour=0)
        case Unit.WEEK:
            return moment.replace(hour=0) - timedelta(days=moment.weekday())
        case Unit.MONTH:
            return moment.replace(day=1, hour=0)


class Balance(Struct):
    start: Time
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
    start: Time
    end: Time
    unit: Unit
    balances: list[Balance]  # of the periods in which something was spent or saved


def realised(
    db: Connection, now: float, scope: Scope, only: Container[str] | None
) -> Realised | None:
    """Totals what is in scope, limited to the sessions in `only`. None if nothing was booked."""

    @cache
    def is_wanted(session: str, project: str) -> bool:
        return is_in(project or "", scope.project) and (only is None or session in only)

    # Each period starts on a quarter hour, so the sums of a quarter fall in one period.
    keys = "session", "project", f"CAST(time / {QUARTER_S} AS INTEGER) * {QUARTER_S}"
    found = ledger.totals_by(db, keys, now, scope.since, until=scope.until)
    parts = [(key[2], each) for key, each in found.items() if is_wanted(*key[:2])]
    if not parts:
        return None
    start, end = min(at for at, _ in parts), max(at for at, _ in parts)
    periods = Periods(start, end)
    by_period = periods.group(parts, lambda part: part[0])
    sums = {index: sum((each for _, each in some), Totals()) for index, some in by_period.items()}
    outcomes = Counter(
        beat.outcome
        for beat in ledger.beats(db, scope.since)
        if beat.time < scope.until
        and is_wanted(beat.session, beat.project)
        and not (beat.is_compaction or beat.is_ahead(now))
    )
    gaps = [
        gap
        for gap in ledger.gaps(db, now, scope.since)
        if (gap.end or gap.start) < scope.until and is_wanted(gap.session, gap.project)
    ]
    balances = [
        Balance(periods.starts[index], each.spent_usd, each.net_usd + each.spent_usd)
        for index, each in sorted(sums.items())
    ]
    totals = sum(sums.values(), Totals())
    return Realised(totals, dict(outcomes), _endings(gaps), start, end, periods.unit, balances)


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
    start: Time
    total: TeamTotal
    waste_usd: dict[Cause | LeakKind, float]


class TeamReport(Struct, frozen=True, kw_only=True):
    time: Time
    start: Time
    end: Time
    is_narrowed: bool
    total: TeamTotal
    users: dict[str, TeamTotal]  # a host stands in where its rows name no user
    repositories: dict[str, TeamTotal]  # a folder stands in where it has no remote
    services: dict[str, TeamTotal]  # as named to a proxy; these are not among the repositories
    clients: dict[str, TeamTotal]
    causes: dict[Cause | LeakKind, TeamTotal]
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
