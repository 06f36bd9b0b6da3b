"""Reads a large ledger in little memory: a period for `log`, or what is new for an export."""

from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count, islice
from sqlite3 import Connection
from typing import TypeVar

import msgspec
from msgspec import Struct

from warmline.core.collapse import Collapse
from warmline.core.thread import Beat
from warmline.core.timing import QUARTER_S
from warmline.store import ledger
from warmline.store.api_traffic import api_collapses_where
from warmline.store.ledger import BeatenGap, TtlGain, beats_where, returns_where, ttl_gains_where

PAGE_ROWS = 1000
NO_LIMIT = 2**63 - 1

Row = TypeVar("Row")


class LedgerPeriod:
    """The rows since a time, oldest first. With `last`, only so many of the newest of each kind."""

    def __init__(
        self, db: Connection, now: float, since: float, session: str, last: int | None = None
    ) -> None:
        self._db, self._now, self._since, self._session, self._last = db, now, since, session, last
        self._where, self._values = ledger.within(since, session)

    def beats(self) -> Iterator[Beat]:
        return self._paged(beats_where, "beats", ledger.SENT, self._now)

    def decisions(self) -> Iterator[ledger.LoggedDecision]:
        return self._paged(ledger.decisions_where, "decisions")

    def collapses(self) -> Iterator[Collapse]:
        return self._paged(api_collapses_where, "api_collapses")

    def returns(self) -> list[BeatenGap]:
        return sorted(self._paged(returns_where, "returns"), key=lambda gap: gap.start)

    def gaps(self) -> Iterator[ledger.BeatenGap]:
        """Reads a session at a time, and holds a gap back only while an earlier one may come."""
        where, values = self._where, self._values
        both = (
            f"SELECT session, gap_start FROM {each} WHERE {where}" for each in ("beats", "returns")
        )
        sessions = self._db.execute(
            f"SELECT session, min(gap_start) AS first FROM ({' UNION ALL '.join(both)})"
            " GROUP BY session ORDER BY first",
            values * 2,
        )
        held: list[tuple[float, int, ledger.BeatenGap]] = []
        order = count()
        for session, first_at in sessions:
            while held and held[0][0] < first_at:
                yield heappop(held)[-1]
            for gap in ledger.gaps(self._db, self._now, self._since, session):
                if gap.session == session:  # and not a longer id that starts like it
                    heappush(held, (gap.start, next(order), gap))
        yield from (gap for *_, gap in sorted(held))

    def ttl_gains(self) -> list[ledger.TtlGain]:
        """Each session's sum over the whole period, timed at the end of its last quarter hour."""
        query = (
            f"SELECT session, project, min(?, max(time) + {QUARTER_S}), total(usd), owner"
            f" FROM ttl_gains WHERE {self._where} GROUP BY +session HAVING total(usd) != 0"
            " ORDER BY 3"
        )
        return ledger.records(ledger.TtlGain, self._db.execute(query, (self._now, *self._values)))

    def count_all_but_beats(self) -> int:
        """Count over the whole period. SQLite is far faster with no WHERE than with `true`."""
        where = f" WHERE {self._where}" if self._values else ""
        return sum(
            self._db.execute(f"SELECT count(*) FROM {table}{where}", self._values).fetchone()[0]
            for table in ("decisions", "returns", "api_collapses")
        )

    def _paged(
        self,
        read: Callable[[Connection, str], list[Row]],
        table: str,
        only: str = "true",
        *values: object,
    ) -> Iterator[Row]:
        time = ledger.time_column(self._session)
        query = f"SELECT rowid FROM {table} WHERE {only} AND {self._where} ORDER BY "
        if self._last:
            query += f"{time} DESC, rowid DESC LIMIT {min(self._last, NO_LIMIT)}"
        else:
            query += f"{time}, rowid"
        found = self._db.execute(query, (*values, *self._values))
        numbers = iter(found.fetchall()[::-1] if self._last else found)
        while page := ",".join(str(number) for (number,) in islice(numbers, PAGE_ROWS)):
            yield from read(self._db, f"rowid IN ({page}) ORDER BY +time, rowid")


class Position(Struct, frozen=True):
    """The number and time of each table's newest row that will not change in place.

    An answered beat never changes, and a revised return or gain takes a new number. An unconfirmed
    beat changes in place, so a reader names those that it wants to see again.
    """

    beats: tuple[int, float] = (0, 0)
    returns: tuple[int, float] = (0, 0)
    ttl_gains: tuple[int, float] = (0, 0)


def position(db: Connection) -> Position:
    final = ("beats WHERE outcome != 'unconfirmed'", "returns", "ttl_gains")
    queries = (f"SELECT rowid, time FROM {rows} ORDER BY rowid DESC LIMIT 1" for rows in final)
    return Position(*(db.execute(query).fetchone() or (0, 0) for query in queries))


def holds(db: Connection, at: Position) -> bool:
    """Whether this is still the ledger that gave the position. A new one reuses row numbers."""
    return all(
        db.execute(f"SELECT 1 FROM {table} WHERE rowid >= ? AND time = ?", row).fetchone()
        for table, row in msgspec.structs.asdict(at).items()
        if row[0]
    )


def beats_after(db: Connection, at: Position, also: Sequence[int]) -> list[Beat]:
    earlier = msgspec.json.encode([number for number in also if number <= at.beats[0]]).decode()
    return [
        *beats_where(db, "id IN (SELECT value FROM json_each(?))", earlier),
        *beats_where(db, "id > ?", at.beats[0]),
    ]


def returns_after(db: Connection, at: Position) -> list[BeatenGap]:
    return returns_where(db, "rowid > ?", at.returns[0])


def ttl_gains_after(db: Connection, at: Position) -> list[TtlGain]:
    return ttl_gains_where(db, "rowid > ?", at.ttl_gains[0])
