"""Reads a period of the ledger a few rows at a time, so that memory does not grow with it."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from sqlite3 import Connection

from warmline.core.thread import Beat
from warmline.store import ledger
from warmline.store.api_collapses import ApiCollapse, api_collapses_where

PAGE_ROWS = 1000


class LedgerStream:
    """Each method gives all the period's rows of one kind, oldest first."""

    def __init__(self, db: Connection, now: float, since: float, session: str) -> None:
        self._db, self._now, self._since, self._session = db, now, since, session

    def beats(self) -> Iterator[Beat]:
        for page in self._pages("beats"):
            where = f"{ledger.SENT} AND {page} ORDER BY +time, rowid"
            yield from ledger.beats_where(self._db, where, self._now)

    def decisions(self) -> Iterator[ledger.LoggedDecision]:
        for page in self._pages("decisions"):
            yield from ledger.decisions_where(self._db, f"{page} ORDER BY +time, rowid")

    def collapses(self) -> Iterator[ApiCollapse]:
        for page in self._pages("api_collapses"):
            yield from api_collapses_where(self._db, page)

    def gaps(self) -> Iterator[ledger.BeatenGap]:
        """Reads a session at a time, and holds a gap back only while an earlier one may come."""
        where, values = ledger.within(self._since, self._session)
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

    def _pages(self, table: str) -> Iterator[str]:
        """SQL conditions that together pick the period's rows, in order of time."""
        where, values = ledger.within(self._since, self._session)
        time = ledger.time_column(self._session)
        rows = self._db.execute(
            f"SELECT rowid FROM {table} WHERE {where} ORDER BY {time}, rowid", values
        )
        while page := rows.fetchmany(PAGE_ROWS):
            yield f"rowid IN ({','.join(str(number) for (number,) in page)})"
