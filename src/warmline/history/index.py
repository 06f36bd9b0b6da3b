"""The record of every transcript that was read. It outlives the files, so it is never discarded.

The index has three tables, each with a row for a file:

requests  the file's transcript, in a form that is the same for every client. This is durable.
cursors   how far which parser has read the file. Without a cursor, the file is read again.
digests   the entry that reports load. One made under other rules is rebuilt from `requests`.
          This table also holds the few results that `remember` keeps.

A report works without the index. Failing to read or write the index is a warning, not an error.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.msgpack import encode

from warmline import __version__
from warmline.history import digest
from warmline.history.client import Client, Transcript, pack_transcript, unpack
from warmline.history.digest import Entry, entry_of
from warmline.store import database
from warmline.store.paths import home, touch_private

FORMAT = 2
LOCK_WAIT_S = 10
FLUSH_BYTES = 4 << 20
_SCHEMA = (
    "CREATE TABLE {}.requests (path BLOB PRIMARY KEY, transcript BLOB)",
    "CREATE TABLE {}.cursors (path BLOB PRIMARY KEY, parser TEXT, stamp TEXT, cursor BLOB)",
    "CREATE TABLE {}.digests (path BLOB PRIMARY KEY, rules TEXT, entry BLOB)",
    "CREATE INDEX {}.stamps ON cursors (path, stamp)",  # so that a report pages through no cursor
)
_ENTRIES = """
    SELECT r.path, coalesce(c.stamp, ''), d.entry FROM requests AS r
    LEFT JOIN cursors AS c INDEXED BY stamps ON c.path = r.path
    LEFT JOIN digests AS d ON d.path = r.path AND d.rules = :rules
    WHERE r.path >= :place AND r.path < :past AND (r.path = :place OR r.path > :inside)
"""
_AMEND = """
    REPLACE INTO digests SELECT :path, :rules, :entry
    WHERE coalesce((SELECT stamp FROM cursors WHERE path = :path), '') = :stamp
"""

Made = TypeVar("Made")


class Record(NamedTuple):
    """A file's rows in the three tables, packed."""

    path: str
    transcript: bytes
    entry: bytes
    parser: str = ""
    stamp: str = ""
    cursor: bytes | None = None


def index_path() -> Path:
    return home() / "index.db"


class Index:
    """With no path, the index keeps its records in memory until it is closed.

    Format 1 stored one client's parser state, so only that client can supply `from_format_1`.
    """

    def __init__(
        self,
        path: Path | None,
        clients: Mapping[str, Client],
        from_format_1: Callable[[bytes], Transcript | None],
    ) -> None:
        self.warnings: list[str] = []
        self._path, self._clients, self._from_format_1 = path, clients, from_format_1
        self._rules = f"{__version__} {digest.RULES_VERSION}"
        self._db: sqlite3.Connection | None = None
        self._can_read = self._can_write = path is not None
        self._unsaved: dict[str, Record] = {}
        self._unsaved_bytes = 0
        self._amended: dict[str, tuple[str, Entry]] = {}
        self._was_rebuilt = False
        if path and os.path.exists(path):
            self._open(path)

    def entries(self, place: str) -> list[tuple[str, str, Entry | None]]:
        """The path, stamp and entry of this file, or of each file under this folder.

        An entry is None if it is damaged or was made under other rules. See `rebuild_entry`.
        """
        key, separator = os.fsencode(place.rstrip(os.sep)), ord(os.sep)
        bounds = {"inside": key + bytes([separator]), "past": key + bytes([separator + 1])}
        return self._select(
            _ENTRIES,
            {"rules": self._rules, "place": key, **bounds},
            lambda path, stamp, entry: (os.fsdecode(path), stamp, unpack(entry, Entry)),
        )

    def rebuild_entry(self, path: str, stamp: str) -> Entry | None:
        """Derives a file's entry from its stored requests. None if those are damaged."""
        if not (transcript := self.transcript(path)):
            return None
        self.amend(path, stamp, entry := entry_of(transcript))
        return entry

    def transcript(self, path: str) -> Transcript | None:
        """None if the file's record is missing or damaged."""
        query, unsaved = "SELECT transcript FROM requests WHERE path = ?", self._unsaved.get(path)
        found = (
            [unsaved.transcript]
            if unsaved
            else self._select(query, [os.fsencode(path)], lambda packed: packed)
        )
        transcript = unpack(found[0], Transcript) if found else None
        # An older warmline may have stored it, before its client had today's rules.
        requests = transcript and (transcript.requests or transcript.relayed)
        if transcript and requests and (client := self._clients.get(requests[0].client)):
            client.mend(transcript)
        return transcript

    def progress(self, path: str, parser: str) -> tuple[bytes | None, bytes | None]:
        """A file's transcript and this parser's cursor, read together so that they agree."""
        query = """
            SELECT transcript, cursor FROM requests AS r
            LEFT JOIN cursors AS c ON c.path = r.path AND parser = ? WHERE r.path = ?
        """
        rows = self._select(query, [parser, os.fsencode(path)], lambda *row: (row[0], row[1]))
        return rows[0] if rows else (None, None)

    def recall(self, name: str, inputs: str, kind: type[Made]) -> Made | None:
        """The result that was remembered under this name, if it was made from these inputs."""
        query = "SELECT entry FROM digests WHERE path = ? AND rules = ?"
        found = self._select(query, self._memo_key(name, inputs), lambda row: unpack(row, kind))
        return next(iter(found), None)

    def remember(self, name: str, inputs: str, result: object) -> None:
        if self._db and self._can_write:
            row = (*self._memo_key(name, inputs), encode(result))
            with suppress(sqlite3.Error), self._db as db:  # this only saves later work
                db.execute("REPLACE INTO digests VALUES (?, ?, ?)", row)

    def save(self, records: Iterable[Record]) -> None:
        """Records that are saved together are written in one transaction."""
        for record in records:
            self._unsaved[record.path] = record if self._can_write else record._replace(cursor=None)
            self._unsaved_bytes += len(record.transcript) + len(record.cursor or b"")
        if self._unsaved_bytes > FLUSH_BYTES:
            self.flush()

    def amend(self, path: str, stamp: str, entry: Entry) -> None:
        """Replace a file's entry on closing, unless another run has read the file again by then."""
        self._amended[path] = stamp, entry

    def forget_deleted(self, folder: str) -> None:
        """Drops the records of this folder's deleted files."""
        query = "SELECT path FROM requests WHERE path > ? AND path < ?"
        bounds = [os.fsencode(folder + each) for each in (os.sep, chr(ord(os.sep) + 1))]
        gone = [
            row for row in self._select(query, bounds, lambda *r: r) if not os.path.exists(*row)
        ]
        if gone and self._db and self._can_write:
            with suppress(sqlite3.Error), self._db:  # the next report tries again
                for table in ("requests", "cursors", "digests"):
                    self._db.executemany(f"DELETE FROM {table} WHERE path = ?", gone)

    def flush(self) -> None:
        if not self._unsaved or not self._can_write or not self._path:
            return
        try:
            with self._db or self._create(self._path) as db:
                for path, transcript, entry, *cursor in self._unsaved.values():
                    key = os.fsencode(path)
                    db.execute("REPLACE INTO requests VALUES (?, ?)", (key, transcript))
                    db.execute("REPLACE INTO cursors VALUES (?, ?, ?, ?)", (key, *cursor))
                    db.execute("REPLACE INTO digests VALUES (?, ?, ?)", (key, self._rules, entry))
            self._unsaved, self._unsaved_bytes = {}, 0
        except (OSError, sqlite3.Error) as error:
            if self._recovers_from(error):
                self.flush()
            else:
                self._stop_writing(error)

    def close(self) -> None:
        self.flush()
        if self._db and self._can_write and self._amended:
            rows = (
                {"path": os.fsencode(path), "rules": self._rules, "stamp": s, "entry": encode(e)}
                for path, (s, e) in self._amended.items()
            )
            with suppress(sqlite3.Error), self._db:  # an amendment only saves later work
                self._db.executemany(_AMEND, rows)
        if self._db:
            self._db.close()

    def _memo_key(self, name: str, inputs: str) -> tuple[bytes, str]:
        return f"memo {name}".encode(), f"{self._rules} {inputs}"

    def _open(self, path: Path) -> None:
        try:
            db = self._db = sqlite3.connect(path, timeout=LOCK_WAIT_S)
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version == 1:
                self._migrate(db)
            db.execute("PRAGMA cache_size = 16")  # pages; hardly any page is read twice
        except sqlite3.Error as error:
            if not self._recovers_from(error):
                self._give_up(f"{error}. Move it away to start anew")
            return
        if version > FORMAT:
            self._give_up(f"its format, {version}, is a newer warmline's. Upgrade warmline")
        elif version == 0:  # its creation was cut short, or is under way
            db.close()
            self._db = None

    def _migrate(self, db: sqlite3.Connection) -> None:
        """If the file cannot be written, the new tables are made in memory for this run."""
        try:
            self._make_tables(db, "main")
        except sqlite3.Error as error:
            if database.is_sign_of_damage(error):
                raise
            db.execute("PRAGMA temp_store = MEMORY")
            self._make_tables(db, "temp")
            self._stop_writing(error)

    def _create(self, path: Path) -> sqlite3.Connection:
        db = sqlite3.connect(touch_private(path), timeout=LOCK_WAIT_S)
        try:
            db.execute("PRAGMA page_size = 16384")
            self._make_tables(db, "main")
        except sqlite3.Error:
            db.close()
            raise
        self._db = db
        return db

    def _make_tables(self, db: sqlite3.Connection, schema: str) -> None:
        """One transaction makes the tables and moves in the records of format 1, if any."""
        with db:
            db.execute("BEGIN IMMEDIATE" if schema == "main" else "BEGIN")
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version >= FORMAT:  # another run came first
                return
            for statement in _SCHEMA:
                db.execute(statement.format(schema))
            if version == 1:
                old = db.execute("SELECT path, transcript FROM transcripts")
                db.executemany("REPLACE INTO requests VALUES (?, ?)", self._converted(old))
            if schema == "main":
                db.execute("DROP TABLE IF EXISTS entries")
                db.execute("DROP TABLE IF EXISTS transcripts")
                db.execute(f"PRAGMA user_version = {FORMAT}")

    def _converted(self, rows: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
        for path, packed in rows:
            if transcript := self._from_format_1(packed):
                yield path, pack_transcript(transcript)
            elif not os.path.exists(path):
                self.warnings.append(damaged_record(os.fsdecode(path)))

    def _select(self, query: str, values: Any, make: Callable[..., Made]) -> list[Made]:
        """Each row is unpacked as it comes, so that no history is in memory twice."""
        if self._db and self._can_read:
            try:
                return list(starmap(make, self._db.execute(query, values)))
            except sqlite3.Error as error:
                if self._recovers_from(error):
                    return self._select(query, values, make)
                self._give_up(f"{error}. If that lasts, move it away to start anew")
        return []

    def _recovers_from(self, error: Exception) -> bool:
        """After damage, starts a new index with what is readable of the deleted files' requests."""
        if self._was_rebuilt or not self._path or not database.is_sign_of_damage(error):
            return False
        self._was_rebuilt = True
        if self._db:
            self._db.close()
            self._db = None
        try:
            old = database.set_aside(self._path) / self._path.name
            with self._create(self._path) as db:
                for rows in _rescue(old, "requests"), self._converted(_rescue(old, "transcripts")):
                    db.executemany("REPLACE INTO requests VALUES (?, ?)", rows)
                rescued = db.execute("SELECT count(*) FROM requests").fetchone()[0]
        except (OSError, sqlite3.Error):
            return False
        self.warnings.append(
            f"The index was damaged ({database.describe(error)}), so it is being rebuilt. Records "
            f"of deleted transcripts rescued: {rescued:,}. The old one is in {old.parent}."
        )
        return True

    def _stop_writing(self, error: Exception) -> None:
        self._can_write = False
        self.warnings.append(
            f"Cannot write {self._path}: {getattr(error, 'strerror', error)}. The report is "
            "whole, but it will not be kept. Check that the folder is writable and not full."
        )

    def _give_up(self, why: str) -> None:
        self._can_read = self._can_write = False
        self.warnings.append(
            f"Cannot use {self._path}: {why}. This report covers only the transcripts on disk."
        )


def damaged_record(path: str) -> str:
    return f"The index's record of {path} is damaged, so it is left out."


def _rescue(index: Path, table: str) -> Iterator[tuple[bytes, bytes]]:
    """The rows of deleted files, read from each end of a table as far as the damage."""
    for order in ("ASC", "DESC"):
        with suppress(sqlite3.Error, UnicodeDecodeError), closing(sqlite3.connect(index)) as db:
            rows = db.execute(f"SELECT path, transcript FROM {table} ORDER BY rowid {order}")
            yield from (r for r in rows if isinstance(r[0], bytes) and not os.path.exists(r[0]))
            return
