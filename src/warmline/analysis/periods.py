"""Cuts a stretch of time into local hours, days, weeks or months, for a chart."""

import time
from bisect import bisect
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import TypeVar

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
