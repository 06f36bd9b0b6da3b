"""The content-free record of every transcript read. It outlives them, so it is never discarded.

A report works without it. When it cannot be read or written, that is a warning, not an error.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

from warmline.history.scan import Entry, Scanned, decode
from warmline.store import damage
from warmline.store.paths import home, touch_private

FORMAT = 1
LOCK_WAIT_S = 10
FLUSH_BYTES = 4 << 20
# Transcripts stand apart, so that loading the entries does not page through them.
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS entries (path BLOB PRIMARY KEY, stamp TEXT, entry BLOB);
    CREATE TABLE IF NOT EXISTS transcripts (path BLOB PRIMARY KEY, transcript BLOB);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_ENTRIES = "SELECT path, stamp, entry FROM entries WHERE path = ? OR (path > ? AND path < ?)"

Made = TypeVar("Made")


def index_path() -> Path:
    return home() / "index.db"


class Index:
    """With no path, it holds nothing and keeps nothing."""

    def __init__(self, path: Path | None, warnings: list[str]) -> None:
        self._path, self._warnings = path, warnings
        self._db: sqlite3.Connection | None = None
        self._can_read = self._can_write = path is not None
        self._unsaved: list[Scanned] = []
        self._unsaved_bytes = 0
        self._amended: list[tuple[bytes, bytes, str]] = []
        self._outdated: set[str] = set()
        self._is_new = False
        if path and os.path.exists(path):
            self._open(path)

    def entries(self, place: str) -> list[tuple[str, str, Entry | None]]:
        """The path, stamp and entry of this file, or of each under this folder. None is damage."""
        return self._select(_ENTRIES, _bounds(place), _unpacked)

    def survey(self, place: str, signs: Sequence[bytes] = ()) -> list[tuple[str, str, bool]]:
        """Like `entries`, but only says of each whether any of the signs is among its bytes."""

        def searched(path: bytes, stamp: str, entry: bytes) -> tuple[str, str, bool]:
            return os.fsdecode(path), stamp, any(sign in entry for sign in signs)

        return self._select(_ENTRIES, _bounds(place), searched)

    def transcript(self, path: str) -> bytes | None:
        if path in self._outdated:
            return None
        query = "SELECT transcript FROM transcripts WHERE path = ?"
        return next(iter(self._select(query, [os.fsencode(path)], lambda stored: stored)), None)

    def save(self, scanned: Scanned) -> None:
        self._unsaved.append(scanned)
        self._outdated.add(scanned.file.path)
        self._unsaved_bytes += len(scanned.transcript)
        if self._unsaved_bytes > FLUSH_BYTES:
            self.flush()

    def amend(self, path: str, stamp: str, entry: bytes) -> None:
        """Put a fuller entry in the place of one, unless another run has since replaced it."""
        self._amended.append((entry, os.fsencode(path), stamp))

    def flush(self) -> None:
        unsaved, self._unsaved, self._unsaved_bytes = self._unsaved, [], 0
        if not unsaved or not self._can_write or not self._path:
            return
        try:
            db = self._db or self._create(self._path)
            with db:
                for file, entry, transcript, *_ in unsaved:
                    key = os.fsencode(file.path)
                    db.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, file.stamp, entry))
                    db.execute("REPLACE INTO transcripts VALUES (?, ?)", (key, transcript))
            self._outdated.clear()
        except (OSError, sqlite3.Error) as error:
            if self._starts_anew(error):
                self._unsaved = unsaved
                self.flush()
                return
            self._can_write = False
            self._warnings.append(
                f"Cannot write {self._path}: {getattr(error, 'strerror', error)}. The report is "
                "whole, but it will not be kept. Check that the folder is writable and not full."
            )

    def close(self) -> None:
        self.flush()
        if self._db and self._can_write and self._amended:
            query = "UPDATE entries SET entry = ? WHERE path = ? AND stamp = ?"
            with suppress(sqlite3.Error), self._db:  # these only save work
                self._db.executemany(query, self._amended)
        if self._db:
            self._db.close()

    def _open(self, path: Path) -> None:
        try:
            db = sqlite3.connect(path, timeout=LOCK_WAIT_S)
            self._db = db
            db.execute("PRAGMA cache_size = 16")  # pages; hardly any is read twice
            version = db.execute("PRAGMA user_version").fetchone()[0]
        except sqlite3.Error as error:
            if not self._starts_anew(error):
                self._give_up(f"{error}. Move it away to start anew")
            return
        if version > FORMAT:
            self._give_up(f"its format, {version}, is a newer warmline's. Upgrade warmline")
        elif version == 0:  # its creation was cut short, or is under way
            db.close()
            self._db = None

    def _create(self, path: Path) -> sqlite3.Connection:
        db = sqlite3.connect(touch_private(path), timeout=LOCK_WAIT_S)
        try:
            db.executescript(_SCHEMA)
        except sqlite3.Error:
            with suppress(sqlite3.Error):
                db.close()
            raise
        self._db = db
        return db

    def _select(self, query: str, values: list[bytes], make: Callable[..., Made]) -> list[Made]:
        """Each row is made as it comes, so that no history is held both packed and unpacked."""
        if self._db and self._can_read:
            try:
                return list(starmap(make, self._db.execute(query, values)))
            except sqlite3.Error as error:
                if self._starts_anew(error):
                    return self._select(query, values, make)
                self._give_up(f"{error}. If that lasts, move it away to start anew")
        return []

    def _starts_anew(self, error: Exception) -> bool:
        """After damage, transcripts on disk are read again, and deleted ones' rows are rescued."""
        if self._is_new or not self._path or not damage.is_sign_of_damage(error):
            return False
        self._is_new = True
        if self._db:
            self._db.close()
            self._db = None
        try:
            folder = damage.set_aside(self._path)
            with self._create(self._path) as db:
                for table in ("entries", "transcripts"):
                    for row in _readable_rows(folder / self._path.name, table):
                        if isinstance(row[0], bytes) and not os.path.exists(row[0]):
                            slots = ", ".join("?" * len(row))
                            db.execute(f"REPLACE INTO {table} VALUES ({slots})", row)
                rescued = db.execute("SELECT count(*) FROM entries").fetchone()[0]
        except (OSError, sqlite3.Error):
            return False
        self._warnings.append(
            f"The index was damaged ({damage.describe(error)}), so it is being rebuilt. Records "
            f"of deleted transcripts rescued: {rescued:,}. The old one is in {folder}."
        )
        return True

    def _give_up(self, why: str) -> None:
        self._can_read = self._can_write = False
        self._warnings.append(
            f"Cannot use {self._path}: {why}. This report covers only the transcripts on disk."
        )


def _bounds(place: str) -> list[bytes]:
    key = os.fsencode(place.rstrip(os.sep))
    return [key, *(key + bytes([ord(os.sep) + step]) for step in (0, 1))]


def _unpacked(path: bytes, stamp: str, entry: bytes) -> tuple[str, str, Entry | None]:
    return os.fsdecode(path), stamp, decode(entry, Entry)


def _readable_rows(path: Path, table: str) -> Iterator[tuple[Any, ...]]:
    """From each end, as far as the damage."""
    for order in ("ASC", "DESC"):
        with suppress(sqlite3.Error, UnicodeDecodeError), closing(sqlite3.connect(path)) as db:
            yield from db.execute(f"SELECT * FROM {table} ORDER BY rowid {order}")
            return
