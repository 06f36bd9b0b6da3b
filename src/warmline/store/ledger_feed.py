"""What the ledger has gained since a reader last looked.

Rows are numbered in order, and an answered beat or a return never changes. An unconfirmed beat
does, so a reader names those that it wants to see again.
"""

from collections.abc import Sequence
from sqlite3 import Connection

import msgspec
from msgspec import Struct

from warmline.store.ledger import Beat, Gap, beats_where, returns_where


class Position(Struct, frozen=True):
    """The number and time of the newest answered beat, and of the newest return."""

    beat: tuple[int, float] = (0, 0)
    ended: tuple[int, float] = (0, 0)


def position(db: Connection) -> Position:
    beat = db.execute("SELECT id, time FROM beats WHERE outcome != 'unconfirmed' ORDER BY id DESC")
    ended = db.execute("SELECT rowid, time FROM returns ORDER BY rowid DESC")
    return Position(beat.fetchone() or (0, 0), ended.fetchone() or (0, 0))


def holds(db: Connection, at: Position) -> bool:
    """False once the ledger has been replaced, as a new one uses the same numbers again."""
    return all(
        db.execute(f"SELECT 1 FROM {table} WHERE rowid = ? AND time = ?", row).fetchone()
        for table, row in (("beats", at.beat), ("returns", at.ended))
        if row[0]
    )


def beats_after(db: Connection, at: Position, also: Sequence[int]) -> list[Beat]:
    earlier = msgspec.json.encode([number for number in also if number <= at.beat[0]]).decode()
    return [
        *beats_where(db, "id IN (SELECT value FROM json_each(?))", earlier),
        *beats_where(db, "id > ?", at.beat[0]),
    ]


def returns_after(db: Connection, at: Position) -> list[Gap]:
    return returns_where(db, "rowid > ?", at.ended[0])
