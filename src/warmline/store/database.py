"""The ledger's SQLite file: opening, migrating and transactions."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from warmline.errors import WarmlineError
from warmline.store.migrations import MIGRATIONS
from warmline.store.paths import home, touch_private

LOCK_WAIT_S = 30


def ledger_path() -> Path:
    return home() / "ledger.db"


@contextmanager
def writing() -> Iterator[sqlite3.Connection]:
    """One transaction that holds the write lock from its first read, so sums cannot go stale."""
    with _connect(touch_private(ledger_path())) as db:
        _use_wal(db)
        db.execute("BEGIN IMMEDIATE")
        _migrate(db)
        yield db
        db.execute("COMMIT")


@contextmanager
def reading() -> Iterator[sqlite3.Connection]:
    """A consistent view. Where there is no ledger it is an empty one, and none is created."""
    with _connect(ledger_path() if ledger_path().exists() else ":memory:") as db:
        db.execute("BEGIN" if _version(db) == len(MIGRATIONS) else "BEGIN IMMEDIATE")
        _migrate(db)  # rolled back with the rest
        yield db


@contextmanager
def _connect(path: Path | str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_WAIT_S, isolation_level=None)) as db:
            yield db
    except sqlite3.OperationalError as error:
        raise WarmlineError(
            f"Cannot use {path}: {error}. Check that its folder is writable and its disk not full."
        ) from error
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        raise WarmlineError(f"{path} is damaged: {error}. Move it away to start anew.") from error


def _use_wal(db: sqlite3.Connection) -> None:
    # SQLite's busy timeout does not cover the switch, which first writers can race for.
    give_up_at = time.monotonic() + LOCK_WAIT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)


def _version(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise WarmlineError(
            f"{ledger_path()} was written by a newer warmline (format {version}; this one reads up "
            f"to {len(MIGRATIONS)}). Upgrade warmline."
        )
    return version


def _migrate(db: sqlite3.Connection) -> None:
    for version in range(_version(db), len(MIGRATIONS)):
        # executescript would commit first, and so give up the lock.
        for statement in MIGRATIONS[version].split(";"):
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {version + 1}")
