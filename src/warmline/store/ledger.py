"""The ledger's history: every beat, how each gap with beats ended, and recent decisions."""

from collections.abc import Callable, Collection, Iterable, Sequence
from math import inf
from operator import add
from sqlite3 import Connection
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from warmline.core.policy import Decision
from warmline.core.request import Usage
from warmline.core.thread import Beat, BeatMark, BeatOutcome, Ending, Return
from warmline.core.timing import DAY_S, QUARTER_S, Time

KEEP_DECISIONS_S = 30 * DAY_S
MOST_PRUNED_AT_ONCE = 200  # so that a backlog never holds the ledger's lock for long


class BeatenGap(Struct, frozen=True):
    """A gap with beats in it. It has no end while the thread has not come back."""

    session: str
    thread: str
    project: str
    start: Time
    beats: int
    cost_usd: float | None
    end: Time | None
    outcome: Return | None
    read_tokens: int | None
    saved_usd: float | None
    route: str = ""


class LoggedDecision(Struct, frozen=True):
    session: str
    thread: str
    project: str
    time: Time
    decision: Decision


class TtlGain(Struct, frozen=True):
    """What a session gained, or lost, by a TTL that warmline chose in place of the client's."""

    session: str
    project: str
    time: Time
    usd: float
    owner: str = ""  # set if the gain is that of a process's repairs to API requests


class Totals(Struct, frozen=True):
    """What warmline has spent and saved. Every screen, metric and export shows these sums."""

    beats: int = 0
    spent_usd: float = 0  # on beats and compactions
    saved_usd: float = 0
    net_usd: float = 0  # `saved_usd`, `ttl_usd` and `repair_usd`, less `spent_usd`
    unpriced_beats: int = 0
    ttl_usd: float = 0  # gained, or lost, by the TTLs that warmline chose
    compactions: int = 0
    repair_usd: float = 0  # gained, or lost, by repairs to API requests

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(add, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


class Waiting(Struct, frozen=True):
    """Gaps with beats and no return so far."""

    gaps: int
    cost_usd: float


Record = TypeVar("Record", bound=Struct)
_GAP = "session, thread, gap_start"
# The SQL form of `not Beat.is_ahead(now)`.
SENT = "(state != 'booked' AND (state != 'in_flight' OR beats.time <= ?))"
_PENDING = "outcome = 'unconfirmed' AND state IN ('booked', 'in_flight')"  # uses an index
_BEAT_COLUMNS = ", ".join(Beat.__struct_fields__)
_decode_usage = msgspec.json.Decoder(Usage).decode
_decode_decision = msgspec.json.Decoder(Decision).decode


def save_beat(db: Connection, beat: Beat) -> None:
    beat_id, *values, usage = msgspec.structs.astuple(beat)
    values = [beat_id or None, *values, usage and msgspec.json.encode(usage).decode()]
    slots = ", ".join("?" * len(values))
    db.execute(f"REPLACE INTO beats ({_BEAT_COLUMNS}) VALUES ({slots})", values)


def delete_beat(db: Connection, beat: Beat) -> None:
    db.execute("DELETE FROM beats WHERE id = ?", (beat.id,))


def next_beat_id(db: Connection) -> int:
    row = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'beats'").fetchone()
    return int(row[0]) + 1 if row else 1


def unanswered_beats(db: Connection, owner: str) -> list[Beat]:
    return beats_where(db, "outcome = 'unconfirmed' AND owner = ?", owner)


def has_beats_ahead(db: Connection, now: float) -> bool:
    """Whether a route holds a beat that it will send later without asking again."""
    query = f"SELECT 1 FROM beats WHERE {_PENDING} AND state = 'in_flight' AND time > ?"
    return db.execute(query, (now,)).fetchone() is not None


def pending_beats(db: Connection, before: float) -> list[Beat]:
    return beats_where(db, f"{_PENDING} AND time < ?", before)


def find_beat(db: Connection, beat_id: int) -> Beat | None:
    return next(iter(beats_where(db, "id = ?", beat_id)), None)


def beats(db: Connection, since: float = 0, session: str = "") -> list[Beat]:
    """The beats since a time, oldest first. `session` is an id or the start of one."""
    where, values = within(since, session)
    return beats_where(db, f"{where} ORDER BY time", *values)


def beat_marks(
    db: Connection, now: float, since: float, but_routes: Collection[str]
) -> list[BeatMark]:
    """The beats that have left since a time, oldest first."""
    query = (
        f"SELECT {', '.join(BeatMark.__struct_fields__)} FROM beats WHERE time >= ? AND {SENT}"
        f" AND route NOT IN ({', '.join('?' * len(but_routes))}) ORDER BY time"
    )
    rows = db.execute(query, (since, now, *but_routes)).fetchall()
    return msgspec.convert(rows, list[BeatMark], strict=False)


def within(since: float, session: str) -> tuple[str, tuple[object, ...]]:
    """A SQL condition and values for a time and session, written to use the narrower index."""
    if session:
        where = f"{time_column(session)} >= ? AND session BETWEEN ? AND ?"
        return where, (since, session, f"{session}\U0010ffff")
    return ("time >= ?", (since,)) if since else ("true", ())


def time_column(session: str) -> str:
    """What to order the rows of `within` by. The plus makes SQLite use the session's index."""
    return "+time" if session else "time"


def beats_where(db: Connection, where: str, *values: object) -> list[Beat]:
    rows = db.execute(f"SELECT {_BEAT_COLUMNS} FROM beats WHERE {where}", values)
    return records(Beat, ((*row[:-1], row[-1] and _decode_usage(row[-1])) for row in rows))


def records(kind: type[Record], rows: Iterable[Iterable[object]]) -> list[Record]:
    """Convert rows whose columns are in the order of the struct's fields."""
    fields = kind.__struct_fields__
    return [
        msgspec.convert(dict(zip(fields, row, strict=True)), kind, strict=False) for row in rows
    ]


def spent_usd(db: Connection, start: float, end: float, lost_before: float) -> float:
    """The budget that a day's beats have used. A beat in flight since `lost_before` counts too."""
    query = (
        "SELECT total(budget_usd) FROM beats WHERE time >= ? AND time < ?"
        " AND state != 'booked' AND (state != 'in_flight' OR time < ?)"
    )
    return float(db.execute(query, (start, end, lost_before)).fetchone()[0])


def spent_by_caller(db: Connection, start: float) -> dict[str, float]:
    """What each of a proxy's callers has spent today. Those of the day before are there too."""
    query = (
        "SELECT caller, total(budget_usd * (time >= :start AND state IN ('answered', 'lost')))"
        " FROM beats WHERE time >= :start - :day_s AND caller != '' GROUP BY 1"
    )
    return dict(db.execute(query, {"start": start, "day_s": DAY_S}))


def reserves_usd(db: Connection, start: float, end: float) -> dict[int, float]:
    """The worst case of each beat that is booked or in flight between these times, by its id."""
    query = f"SELECT id, budget_usd FROM beats WHERE {_PENDING} AND time >= ? AND time < ?"
    return dict(db.execute(query, (start, end)))


def misses_in_a_row(
    db: Connection, since: float, lost_before: float, route: str, model: str
) -> list[str]:
    """The session of each beat that was missed or lost since this route last hit on this model."""
    sessions = []
    for session, outcome in db.execute(
        "SELECT session, outcome FROM beats WHERE time BETWEEN ? AND ? AND route = ? AND model = ?"
        " AND outcome != 'failed' AND state != 'booked' AND (state != 'in_flight' OR time < ?)"
        " ORDER BY time DESC",
        (since, since + 2 * DAY_S, route, model, lost_before),
    ):
        if outcome == BeatOutcome.HIT:
            break
        sessions.append(session)
    return sessions


def count_refused(db: Connection, since: float) -> int:
    query = "SELECT count(*) FROM beats WHERE time >= ? AND status IS NOT NULL"
    return int(db.execute(query, (since,)).fetchone()[0])


def save_return(db: Connection, session: str, thread: str, ending: Ending) -> None:
    """Record how a gap ended, if it had beats."""
    gap_start, *values = msgspec.structs.astuple(ending)
    db.execute(
        "REPLACE INTO returns SELECT session, thread, gap_start, ?, ?, ?, ? FROM beats"
        " WHERE session = ? AND thread = ? AND gap_start = ? LIMIT 1",
        (*values, session, thread, gap_start),
    )


def gaps(db: Connection, now: float, since: float = 0, session: str = "") -> list[BeatenGap]:
    """The gaps that had a beat or a return since then, oldest first."""
    where, values = within(since, session)
    picked = (
        f"SELECT {_GAP} FROM beats WHERE {where} UNION SELECT {_GAP} FROM returns WHERE {where}"
    )
    return _gaps(db, now, picked, *values, *values)


def find_return(db: Connection, session: str, thread: str, at: float) -> BeatenGap | None:
    found = returns_where(db, "(session, thread, time) = (?, ?, ?)", session, thread, at)
    return next(iter(found), None)


def returns_where(db: Connection, where: str, *values: object) -> list[BeatenGap]:
    """Gaps that have ended, picked by a condition on `returns`."""
    return _gaps(db, inf, f"SELECT {_GAP} FROM returns WHERE {where}", *values)


def _gaps(db: Connection, now: float, picked: str, *values: object) -> list[BeatenGap]:
    rows = db.execute(
        "SELECT session, thread, project, gap_start, sum(NOT is_compaction), sum(cost_usd),"
        " returns.time, returns.outcome, read_tokens, saved_usd, route"
        f" FROM ({picked}) CROSS JOIN beats USING ({_GAP}) LEFT JOIN returns USING ({_GAP})"
        f" WHERE {SENT} GROUP BY {_GAP} ORDER BY gap_start",
        (*values, now),
    )
    return records(BeatenGap, rows)


def waiting(db: Connection, now: float, since: float = 0, session: str = "") -> Waiting:
    where, values = within(since, session)
    # Without the plus, SQLite walks the whole index of gaps to spare itself a small sort.
    groups = f"+{_GAP}" if since else _GAP
    query = (
        "SELECT count(*), total(usd) FROM (SELECT total(cost_usd) AS usd FROM beats"
        f" WHERE {SENT} AND {where} AND NOT EXISTS (SELECT 1 FROM returns"
        f" WHERE ({_GAP}) = (beats.session, beats.thread, beats.gap_start)) GROUP BY {groups})"
    )
    return Waiting(*db.execute(query, (now, *values)).fetchone())


def count_sql(kind: str) -> str:
    return f"count(*) FILTER (WHERE kind = '{kind}')"


def totals_sql(usd: Callable[[str], str]) -> dict[str, str]:
    """Each field of `Totals` as SQL over rows of (kind, usd), for SQLite and PostgreSQL alike.

    `usd` gives the sum of one kind.
    """
    gained = " + ".join(map(usd, ("return", "ttl_gain", "repair")))
    return {
        "beats": count_sql("beat"),
        "spent_usd": f"{usd('beat')} + {usd('compaction')}",
        "saved_usd": usd("return"),
        "net_usd": f"{gained} - {usd('beat')} - {usd('compaction')}",
        "unpriced_beats": "count(*) FILTER (WHERE usd IS NULL AND kind = 'beat')",
        "ttl_usd": usd("ttl_gain"),
        "compactions": count_sql("compaction"),
        "repair_usd": usd("repair"),
    }


_SUMS = ", ".join(totals_sql(lambda kind: f"total(usd) FILTER (WHERE kind = '{kind}')").values())


def totals_by(
    db: Connection,
    keys: Sequence[str],
    now: float,
    since: float = 0,
    session: str = "",
    until: float = inf,
    owner: str = "",
) -> dict[tuple[Any, ...], Totals]:
    """The one query of money. `keys` are SQL over time, session, thread and project.

    A cost counts at the time of its beat, and a saving at that of its return. `owner` is a GLOB.
    """
    where, values = within(since, session)
    if until < inf:
        where, values = f"{where} AND time < ?", (*values, until)
    # A return belongs to the project and the owner of its gap's beats.
    of_gap = f"FROM beats WHERE ({_GAP}) = (returns.session, returns.thread, returns.gap_start)"
    entries = f"""
        SELECT time, session, thread, project, owner,
            iif(is_compaction, 'compaction', 'beat') AS kind, cost_usd AS usd
        FROM beats WHERE {SENT} AND {where}
        UNION ALL SELECT time, session, thread, (SELECT project {of_gap}), (SELECT owner {of_gap}),
            'return', saved_usd FROM returns WHERE {where}
        UNION ALL SELECT time, session, 'main', project, owner,
            iif(owner = '', 'ttl_gain', 'repair'), usd FROM ttl_gains WHERE {where}"""
    query = f"SELECT {', '.join([*keys, _SUMS])} FROM ({entries})"
    query += " WHERE owner GLOB ?" * bool(owner) + f" GROUP BY {', '.join(keys)}" * bool(keys)
    rows = db.execute(query, (now, *values * 3, *filter(None, [owner])))
    return {row[: len(keys)]: Totals(*row[len(keys) :]) for row in rows}


def totals(
    db: Connection,
    now: float,
    since: float = 0,
    session: str = "",
    until: float = inf,
    owner: str = "",
) -> Totals:
    return totals_by(db, (), now, since, session, until, owner)[()]


def add_ttl_gain(db: Connection, gain: TtlGain) -> None:
    """Every request has a gain or a loss, so a session's are summed by the quarter hour.

    The row gets a new number, so an export that has sent it sends it again.
    """
    quarter = gain.time // QUARTER_S * QUARTER_S
    db.execute(
        "REPLACE INTO ttl_gains SELECT ?, ?, ?, ? + total(usd), ? FROM ttl_gains"
        " WHERE session = ? AND time = ?",
        (gain.session, gain.project, quarter, gain.usd, gain.owner, gain.session, quarter),
    )


def ttl_gains(db: Connection, since: float = 0) -> list[TtlGain]:
    return ttl_gains_where(db, "time >= ?", since)


def ttl_gains_where(db: Connection, where: str, *values: object) -> list[TtlGain]:
    return records(TtlGain, db.execute(f"SELECT * FROM ttl_gains WHERE {where}", values))


def save_decision(db: Connection, change: LoggedDecision) -> None:
    *values, decision = msgspec.structs.astuple(change)
    db.execute(
        "INSERT INTO decisions (session, thread, project, time, decision) VALUES (?, ?, ?, ?, ?)",
        (*values, msgspec.json.encode(decision).decode()),
    )


def prune_decisions(db: Connection, now: float) -> None:
    """Decisions only explain recent beats: no total and no export reads them."""
    oldest = f"SELECT id FROM decisions WHERE time < ? LIMIT {MOST_PRUNED_AT_ONCE}"
    db.execute(f"DELETE FROM decisions WHERE id IN ({oldest})", (now - KEEP_DECISIONS_S,))


def decisions(db: Connection, since: float = 0, session: str = "") -> list[LoggedDecision]:
    where, values = within(since, session)
    return decisions_where(db, f"{where} ORDER BY +id", *values)


def last_decision(db: Connection, session: str, thread: str, before: float) -> Decision | None:
    where = "(session, thread) = (?, ?) AND +time < ? ORDER BY id DESC LIMIT 1"
    return next(
        (each.decision for each in decisions_where(db, where, session, thread, before)), None
    )


def last_decision_for(
    db: Connection, reasons: Sequence[str], since: float
) -> LoggedDecision | None:
    where = f"time >= ? AND json_extract(decision, '$.reason') IN ({', '.join('?' * len(reasons))})"
    return next(
        iter(decisions_where(db, f"{where} ORDER BY id DESC LIMIT 1", since, *reasons)), None
    )


def decisions_where(db: Connection, where: str, *values: object) -> list[LoggedDecision]:
    query = f"SELECT session, thread, project, time, decision FROM decisions WHERE {where}"
    return [
        LoggedDecision(session, thread, project, time, _decode_decision(decision))
        for session, thread, project, time, decision in db.execute(query, values)
    ]
