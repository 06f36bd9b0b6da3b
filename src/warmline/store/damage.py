"""Recognising a damaged SQLite file, and setting it aside. Nothing is ever deleted."""

import os
import sqlite3
import time
from json import JSONDecodeError
from pathlib import Path

import msgspec

from warmline.store.paths import home

# SQLite keeps no checksums, so damage inside a value shows only when it is parsed.
_JSON_COLUMNS = {"beats": "usage", "decisions": "decision", "threads": "state", "habits": "state"}
# SQLite has no specific error code for these messages.
_GARBLED = (
    "Could not decode to UTF-8",
    "unsupported file format",
    "no such column",
    "no such table",
)


def is_sign_of_damage(error: Exception) -> bool:
    """Whether an error means damage, rather than a lock, a full disk or a missing permission."""
    if not isinstance(error, sqlite3.Error):
        return isinstance(error, msgspec.DecodeError | UnicodeDecodeError | JSONDecodeError)
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_corrupt = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return is_corrupt or str(error).startswith(_GARBLED)


def describe(error: Exception) -> str:
    """The error's message, without the garbled bytes that SQLite quotes."""
    return str(error).partition(" with text")[0]


def first_fault(ledger: sqlite3.Connection) -> str | None:
    verdict: str = ledger.execute("PRAGMA integrity_check(1)").fetchone()[0]
    if verdict != "ok":
        return verdict.splitlines()[-1]
    for table, column in _JSON_COLUMNS.items():
        for (text,) in ledger.execute(f"SELECT {column} FROM {table} WHERE {column} NOT NULL"):
            msgspec.json.decode(text, type=msgspec.Raw)
    return None


def columns(db: sqlite3.Connection) -> set[str]:
    query = (
        "SELECT t.name || '.' || c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c"
        " WHERE t.type = 'table'"
    )
    return {name for (name,) in db.execute(query)}


def logs(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in ("-wal", "-journal")]


def sidecars(path: Path) -> list[Path]:
    return [*logs(path), path.with_name(f"{path.name}-shm")]


def set_aside(path: Path) -> Path:
    """Move a database and its logs into a new folder beside it, which is returned."""
    from tempfile import mkdtemp

    prefix = f"damaged-{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}-"
    folder = Path(mkdtemp(prefix=prefix, dir=path.parent))
    # The logs go first: left behind, they would be taken for the next database's.
    for part in (*sidecars(path), path):
        if os.path.lexists(part):
            part.rename(folder / part.name)
    return folder


def damage_notices() -> list[str]:
    """A notice for each ledger that was set aside, until the user moves its folder away."""
    return [notice(folder) for folder in sorted(home().glob("damaged-ledger-*"))]


def notice(folder: Path) -> str:
    return (
        f"A damaged record of beats was set aside in {folder}. The new one knows nothing of "
        "earlier beats, that day's spending, holds or pauses, so it began paused until "
        "`warmline resume`. Move that folder away to end this notice."
    )
