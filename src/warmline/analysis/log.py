"""The ledger over a period, and the net saving that it proves."""

from sqlite3 import Connection

from msgspec import Struct

from warmline.store import ledger


class Log(Struct, frozen=True, kw_only=True):
    since: float | None
    beats: list[ledger.Beat]
    decisions: list[ledger.Change]
    gaps: list[ledger.Gap]
    totals: ledger.Totals


def read_log(db: Connection, now: float, since: float = 0, session: str = "") -> Log:
    return Log(
        since=since or None,
        beats=[beat for beat in ledger.beats(db, since, session) if not beat.is_ahead(now)],
        decisions=ledger.changes(db, since, session),
        gaps=ledger.gaps(db, now, since, session),
        totals=ledger.totals(db, now, since, session),
    )
