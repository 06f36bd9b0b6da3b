"""Rate-limit readings, and a bounded record of how they moved beside the dollars spent.

An account's sessions share readings, since an idle session gets no new ones.
"""

from sqlite3 import Connection

from msgspec import Struct

from warmline.core.limits import FIVE_HOUR, WEEKLY, LimitChange, LimitLevel, percent_per_usd
from warmline.store.api_log import SDK_ROUTE

SHORTEST_WINDOW_S = 5 * 3600

MOST_CHANGES = 600  # of each window
REMEMBER_S = 60 * 86_400
_IS_LATEST = "id IN (SELECT max(id) FROM limit_changes WHERE account = ? GROUP BY kind)"
_NEWEST = (
    "SELECT percent, read_at, resets_at, usd, used_at FROM limit_changes"
    " WHERE account = ? AND kind = ? ORDER BY id DESC"
)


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


def add_spending(db: Connection, account: str, usd: float) -> None:
    db.execute(f"UPDATE limit_changes SET usd = usd + ? WHERE {_IS_LATEST}", (usd, account))


def note_reply(db: Connection, account: str, at: float) -> None:
    """Call this after `save_change`, so that a rise across a break can be told from others."""
    db.execute(f"UPDATE limit_changes SET used_at = ? WHERE {_IS_LATEST}", (at, account))


def save_change(db: Connection, account: str, reading: RateLimitReading) -> None:
    """Record a reading if it is news. An idle session repeats its last one with every report."""
    if not reading.resets_at:
        return
    change = LimitChange(reading.percent, reading.read_at, reading.resets_at)
    window = account, reading.kind
    if row := db.execute(f"{_NEWEST} LIMIT 1", window).fetchone():
        last = LimitChange(*row)
        is_same = last.percent == change.percent and last.shares_window(change)
        if is_same or change.read_at <= last.read_at:
            return
    db.execute(
        "INSERT INTO limit_changes VALUES (NULL, ?, ?, ?, ?, ?, 0, ?)",
        (*window, change.percent, change.read_at, change.resets_at, change.read_at),
    )
    db.execute(
        "DELETE FROM limit_changes WHERE read_at < ? OR id IN (SELECT id FROM limit_changes"
        " WHERE account = ? AND kind = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
        (change.read_at - REMEMBER_S, *window, MOST_CHANGES),
    )


def recorded_accounts(db: Connection, now: float) -> set[str]:
    query = "SELECT DISTINCT account FROM limit_changes WHERE read_at > ?"
    return {account for (account,) in db.execute(query, (now - REMEMBER_S,))}


def estimated_rates(db: Connection, account: str) -> dict[str, float]:
    """The percent of each window that a dollar takes, where the record shows that."""
    rates = {}
    for kind in (FIVE_HOUR, WEEKLY):
        rows = db.execute(_NEWEST, (account, kind)).fetchall()
        if rate := percent_per_usd([LimitChange(*row) for row in reversed(rows)]):
            rates[kind] = rate
    return rates
