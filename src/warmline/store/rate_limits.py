"""Rate-limit readings. An account's sessions share them, since an idle session gets no new ones."""

from sqlite3 import Connection

from msgspec import Struct

from warmline.core.limit_units import LimitLevel
from warmline.store.api_log import SDK_ROUTE

SHORTEST_WINDOW_S = 5 * 3600


class RateLimitReading(Struct, frozen=True):
    kind: str
    percent: float
    read_at: float
    resets_at: float | None = None


def save_reading(db: Connection, account: str, reading: RateLimitReading) -> None:
    resets_at = reading.resets_at or reading.read_at + SHORTEST_WINDOW_S
    db.execute(
        "INSERT INTO rate_limits VALUES (?, ?, ?, ?, ?) ON CONFLICT (account, kind) DO UPDATE"
        " SET percent = excluded.percent, read_at = excluded.read_at,"
        " resets_at = excluded.resets_at WHERE excluded.read_at >= read_at",
        (account, reading.kind, reading.percent, reading.read_at, resets_at),
    )


def readings(db: Connection, account: str, now: float) -> list[RateLimitReading]:
    """The latest reading of each of the account's windows that has not reset since."""
    columns = ", ".join(RateLimitReading.__struct_fields__)
    query = f"SELECT {columns} FROM rate_limits WHERE account = ? AND resets_at > ?"
    return [RateLimitReading(*row) for row in db.execute(query, (account, now))]


def subscription_levels(db: Connection, now: float) -> list[LimitLevel]:
    """The windows of every account but API programs', whose limits last only a minute."""
    query = (
        "SELECT account, kind, percent, read_at, resets_at FROM rate_limits"
        " WHERE resets_at > ? AND account NOT LIKE ? ORDER BY account, kind"
    )
    return [LimitLevel(*row) for row in db.execute(query, (now, f"{SDK_ROUTE}:%"))]


def spent_since_usd(db: Connection, account: str, reading: RateLimitReading) -> float:
    """The cost of the account's beats since a reading, which the reading does not include."""
    query = (
        "SELECT total(budget_usd) FROM beats WHERE time > ? AND state IN ('answered', 'lost')"
        " AND (SELECT json_extract(threads.state, '$.owner.account') FROM threads"
        " WHERE (threads.session, threads.thread) = (beats.session, beats.thread)) = ?"
    )
    return float(db.execute(query, (reading.read_at, account)).fetchone()[0])


def forget_readings(db: Connection, now: float, account: str | None = None) -> None:
    """Delete the readings whose windows have reset, and all readings of `account`."""
    db.execute("DELETE FROM rate_limits WHERE resets_at <= ? OR account = ?", (now, account))
