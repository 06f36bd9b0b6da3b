"""What the ledger has gained since a reader last looked.

Rows are numbered in order. An answered beat never changes, and a revised return or gain takes a new
number. An unconfirmed beat changes in place, so a reader names those that it wants to see again.
"""

from collections.abc import Sequence
from sqlite3 import Connection

import msgspec
from msgspec import Struct

from warmline.core.thread import Beat
from warmline.store.api_collapses import UNLOGGED, ApiCollapse, api_collapses_where
from warmline.store.ledger import BeatenGap, TtlGain, beats_where, returns_where, ttl_gains_where


class Position(Struct, frozen=True):
    """The number and time of each table's newest row that will not change in place."""

    beats: tuple[int, float] = (0, 0)
    returns: tuple[int, float] = (0, 0)
    api_collapses: tuple[int, float] = (0, 0)
    ttl_gains: tuple[int, float] = (0, 0)


def position(db: Connection) -> Position:
    final = ("beats WHERE outcome != 'unconfirmed'", "returns", "api_collapses", "ttl_gains")
    queries = (f"SELECT rowid, time FROM {rows} ORDER BY rowid DESC LIMIT 1" for rows in final)
    return Position(*(db.execute(query).fetchone() or (0, 0) for query in queries))


def holds(db: Connection, at: Position) -> bool:
    """Whether this is still the ledger that gave the position. A new one reuses row numbers."""
    return all(
        db.execute(f"SELECT 1 FROM {table} WHERE rowid >= ? AND time = ?", row).fetchone()
        for table, row in msgspec.structs.asdict(at).items()
        if row[0]
    )


def beats_after(db: Connection, at: Position, also: Sequence[int]) -> list[Beat]:
    earlier = msgspec.json.encode([number for number in also if number <= at.beats[0]]).decode()
    return [
        *beats_where(db, "id IN (SELECT value FROM json_each(?))", earlier),
        *beats_where(db, "id > ?", at.beats[0]),
    ]


def returns_after(db: Connection, at: Position) -> list[BeatenGap]:
    return returns_where(db, "rowid > ?", at.returns[0])


def ttl_gains_after(db: Connection, at: Position) -> list[TtlGain]:
    return ttl_gains_where(db, "rowid > ?", at.ttl_gains[0])


def api_collapses_after(db: Connection, at: Position) -> list[ApiCollapse]:
    return api_collapses_where(db, f"id > ? AND {UNLOGGED}", at.api_collapses[0])
