"""The ledger over a period, and the net saving that it proves."""

from sqlite3 import Connection

from msgspec import Struct

from warmline.store import ledger
from warmline.store.api_collapses import ApiCollapse, api_collapses_where
from warmline.store.damage import damage_notices


class Log(Struct, frozen=True, kw_only=True):
    since: float | None
    beats: list[ledger.Beat]
    decisions: list[ledger.Change]
    gaps: list[ledger.Gap]
    collapses: list[ApiCollapse]  # a session's are in the audit
    events: int  # in the whole period, as are the next two
    waiting: ledger.Waiting
    totals: ledger.Totals
    warnings: list[str]


def read_log(
    db: Connection, now: float, since: float = 0, session: str = "", last: int | None = None
) -> Log:
    """With `last`, each list holds only its newest entries, and `gaps` only those that ended."""
    where, values = ledger.within(since, session)
    newest = f"{where} ORDER BY {'+' * bool(session)}time DESC, rowid DESC LIMIT {last or -1}"
    if last:
        gaps = ledger.returns_where(db, newest, *values)
    else:
        gaps = ledger.gaps(db, now, since, session)
    totals = ledger.totals(db, now, since, session)
    others = sum(
        db.execute(
            f"SELECT count(*) FROM {table}{f' WHERE {where}' * bool(values)}", values
        ).fetchone()[0]
        for table in ("decisions", "returns", "api_collapses")
    )
    newest_collapses = f"id IN (SELECT id FROM api_collapses WHERE {newest})"
    return Log(
        since=since or None,
        beats=ledger.beats_where(db, f"{ledger.SENT} AND {newest}", now, *values)[::-1],
        decisions=ledger.changes_where(db, newest, *values)[::-1],
        gaps=gaps,
        collapses=api_collapses_where(db, newest_collapses, *values),
        events=totals.beats + others,
        waiting=ledger.waiting(db, now, since, session),
        totals=totals,
        warnings=damage_notices(),
    )
