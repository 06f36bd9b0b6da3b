"""Which lines are due for a beat. A crowd starts early, so that its last beat is still on time."""

from heapq import heappop, heappush
from itertools import count
from math import inf

from warmline.sdk.lines import Line

# A pace that one process keeps up beside its own work.
BEATS_A_SECOND = 200


class Timetable:
    """An entry is void once its line's `beat_at` has moved."""

    def __init__(self) -> None:
        self._later: list[tuple[float, int, float, Line]] = []  # by the earliest time to decide
        self._soon: list[tuple[float, int, Line]] = []
        self._order = count()

    def add(self, line: Line, beat_at: float, earliest: float) -> None:
        if line.beat_at != beat_at:
            line.beat_at = beat_at
            heappush(self._later, (earliest, next(self._order), beat_at, line))

    def next_at(self, now: float) -> float:
        while self._later and self._later[0][0] <= now:
            _, order, beat_at, line = heappop(self._later)
            if line.beat_at == beat_at:
                heappush(self._soon, (beat_at, order, line))
        while self._soon and self._soon[0][2].beat_at != self._soon[0][0]:
            heappop(self._soon)
        soon_at = self._soon[0][0] - len(self._soon) / BEATS_A_SECOND if self._soon else inf
        return min(soon_at, self._later[0][0] if self._later else inf)

    def take_due(self, now: float, most: int) -> list[Line]:
        due: list[Line] = []
        while len(due) < most and self.next_at(now) <= now:
            due.append(line := heappop(self._soon)[2])
            line.beat_at = None
        return due
