"""A bounded record of how subscriptions' limits moved, beside the dollars spent meanwhile."""

from sqlite3 import Connection

from warmline.core.limit_units import FIVE_HOUR, WEEKLY, LimitChange, percent_per_usd
from warmline.store.rate_limits import RateLimitReading

MOST_CHANGES = 600  # of each window
REMEMBER_S = 60 * 86_400
_IS_LATEST = "id IN (SELECT max(id) FROM limit_changes WHERE account = ? GROUP BY kind)"
_NEWEST = (
    "SELECT percent, read_at, resets_at, usd, used_at FROM limit_changes"
    " WHERE account = ? AND kind = ? ORDER BY id DESC"
)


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
