"""Sums over what the ledger has of API traffic, and the processes that it comes from."""

from sqlite3 import Connection

from msgspec import Struct, json

from warmline.core.thread import Thread
from warmline.store.api_log import SDK_ROUTE

EVERY_OWNER = f"{SDK_ROUTE}:*"


class ApiTotals(Struct, frozen=True, kw_only=True):
    beats: dict[str, int]  # the answered ones, by outcome
    lost_beats: int
    spent_usd: float
    saved_usd: float
    collapses: dict[str, int]  # by cause
    stops: dict[str, int]  # by reason


def count_stop(db: Connection, owner: str, reason: str) -> None:
    db.execute(
        "INSERT INTO api_stops VALUES (?, ?, 1)"
        " ON CONFLICT (owner, reason) DO UPDATE SET count = count + 1",
        (owner, reason),
    )


def api_totals(db: Connection, owner: str = EVERY_OWNER, since: float = 0) -> ApiTotals:
    """`since` only saves work: give a time before the owner's first beat."""
    beats, values = "FROM beats WHERE time >= ? AND owner GLOB ?", (since, owner)
    answered = f"SELECT outcome, count(*) {beats} AND state = 'answered' GROUP BY 1"
    lost_beats, spent_usd = db.execute(
        f"SELECT total(state = 'lost'), total(cost_usd) {beats} AND state IN ('answered', 'lost')",
        values,
    ).fetchone()
    (saved_usd,) = db.execute(
        "SELECT total(saved_usd) FROM returns WHERE (session, thread, gap_start) IN"
        f" (SELECT session, thread, gap_start {beats})",
        values,
    ).fetchone()
    collapses = "SELECT cause, count(*) FROM api_collapses WHERE owner GLOB ? GROUP BY 1"
    stops = "SELECT reason, sum(count) FROM api_stops WHERE owner GLOB ? GROUP BY 1"
    return ApiTotals(
        beats=dict(db.execute(answered, values)),
        lost_beats=int(lost_beats),
        spent_usd=spent_usd,
        saved_usd=saved_usd,
        collapses=dict(db.execute(collapses, (owner,))),
        stops=dict(db.execute(stops, (owner,))),
    )


def latest_api_threads(db: Connection) -> list[Thread]:
    """For each process that has followed API traffic, the thread whose cache lasts longest."""
    query = "SELECT state, max(expires_at) FROM threads WHERE owner GLOB ? GROUP BY owner"
    return [json.decode(state, type=Thread) for state, _ in db.execute(query, (EVERY_OWNER,))]
