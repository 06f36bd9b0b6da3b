"""Reads only the newest rows of a period, so that a short log is fast on a large ledger."""

from sqlite3 import Connection

from warmline.core.thread import Beat
from warmline.core.timing import QUARTER_S
from warmline.store import ledger
from warmline.store.api_collapses import ApiCollapse, api_collapses_where

NO_LIMIT = 2**63 - 1


class LedgerTail:
    """Each method that returns rows gives at most `last` of them, oldest first."""

    def __init__(self, db: Connection, since: float, session: str, last: int | None) -> None:
        self._db = db
        self._where, self._values = ledger.within(since, session)
        time, limit = ledger.time_column(session), min(last or NO_LIMIT, NO_LIMIT)
        self._newest = f"{self._where} ORDER BY {time} DESC, rowid DESC LIMIT {limit}"

    def beats(self, now: float) -> list[Beat]:
        sent = f"{ledger.SENT} AND {self._newest}"
        return ledger.beats_where(self._db, sent, now, *self._values)[::-1]

    def decisions(self) -> list[ledger.LoggedDecision]:
        return ledger.decisions_where(self._db, self._newest, *self._values)[::-1]

    def returns(self) -> list[ledger.BeatenGap]:
        return ledger.returns_where(self._db, self._newest, *self._values)

    def collapses(self) -> list[ApiCollapse]:
        picked = f"id IN (SELECT id FROM api_collapses WHERE {self._newest})"
        return api_collapses_where(self._db, picked, *self._values)

    def ttl_gains(self, now: float) -> list[ledger.TtlGain]:
        """Each session's sum over the whole period, timed at the end of its last quarter hour."""
        query = (
            f"SELECT session, project, min(?, max(time) + {QUARTER_S}), total(usd) FROM ttl_gains"
            f" WHERE {self._where} GROUP BY +session HAVING total(usd) != 0 ORDER BY 3"
        )
        return ledger.records(ledger.TtlGain, self._db.execute(query, (now, *self._values)))

    def count_all_but_beats(self) -> int:
        """Count over the whole period. SQLite is far faster with no WHERE than with `true`."""
        where = f" WHERE {self._where}" if self._values else ""
        return sum(
            self._db.execute(f"SELECT count(*) FROM {table}{where}", self._values).fetchone()[0]
            for table in ("decisions", "returns", "api_collapses")
        )
