"""What this machine holds of a team's daily budget."""

import os
from sqlite3 import Connection

from msgspec import Struct
from msgspec.structs import astuple


class Grant(Struct, frozen=True):
    day: float  # the start of a UTC day
    # The server knows the grant by this. It is in the ledger, so that a new ledger, which knows
    # nothing of what the old one spent, cannot spend the old one's grant again.
    id: str = ""
    usd: float = 0  # for the whole day, including what is spent
    unclaimed_usd: float = 0  # what no machine held when this one last asked
    problem: str | None = None  # why the server could not be asked


def find_grant(db: Connection, day: float) -> Grant | None:
    row = db.execute("SELECT * FROM grants WHERE day = ?", (day,)).fetchone()
    return Grant(*row) if row else None


def open_grant(db: Connection, day: float, budget_usd: float) -> Grant:
    """The day's grant, which is created empty if there is none."""
    if (grant := find_grant(db, day)) is None:
        save_grant(db, grant := Grant(day, os.urandom(16).hex(), unclaimed_usd=budget_usd))
    return grant


def save_grant(db: Connection, grant: Grant) -> None:
    db.execute("REPLACE INTO grants VALUES (?, ?, ?, ?, ?)", astuple(grant))
