"""Reads sessions from OpenCode's SQLite database, of version 1 or 2.

The database also holds credentials, and OpenCode may be using it. So it is opened read-only, and
SQLite is told to refuse every table but those named here.
"""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from warmline.clients.opencode.rows import StoredSession, root_of
from warmline.history.client import StorePart
from warmline.history.times import from_milliseconds

LOCK_WAIT_S = 5


class Layout(NamedTuple):
    sessions: str
    messages: str
    kind: str  # the SQL for a message's type
    order: str


LAYOUTS = (
    Layout("session_v2", "session_message", "CAST(type AS TEXT)", "seq"),
    Layout("session", "message", "NULL", "time_created, id"),
)
_READABLE = {"sqlite_master", "part", *(table for each in LAYOUTS for table in each[:2])}
_PRUNED = """
    SELECT DISTINCT CAST(json_extract(data, '$.state.time.compacted') AS REAL) FROM part
    WHERE session_id = ? AND instr(data, '"compacted"') AND json_valid(data)
"""


def list_sessions(path: str) -> list[StorePart]:
    stamps: dict[str, list[tuple[int, float, float]]] = {}
    with _opened(path) as db:
        for layout in _layouts(db):
            rows = db.execute(
                "SELECT CAST(session_id AS TEXT), count(*), total(time_updated),"
                f" max(CAST(time_updated AS REAL)) FROM {layout.messages} GROUP BY session_id"
            )
            for session, count, total_ms, latest_ms in rows:
                stamps.setdefault(session, []).append((count, total_ms, latest_ms or 0))
    return [
        StorePart(session, str(stamp), from_milliseconds(max(latest_ms for *_, latest_ms in stamp)))
        for session, stamp in stamps.items()
        if session and os.sep not in session
    ]


def read_session(path: str, session: str) -> StoredSession:
    """An upgrade leaves a session in both layouts. The one with more replies is the later."""
    with _opened(path) as db:
        versions = [_read(db, layout, session) for layout in _layouts(db)]
        stored = max(versions, key=lambda one: sum(b'"tokens"' in data for _, data in one.messages))
        if "part" in _tables(db):
            stored.pruned_ms = [at for (at,) in db.execute(_PRUNED, [session]) if at]
        return stored


def _read(db: sqlite3.Connection, layout: Layout, session: str) -> StoredSession:
    def column(name: str, kind: str, of: str) -> object:
        query = f"SELECT CAST({name} AS {kind}) FROM {layout.sessions} WHERE id = ?"
        return next((value for (value,) in db.execute(query, [of])), None)

    def text(name: str, of: str) -> str:
        return str(column(name, "TEXT", of) or "")

    root = root_of(session, lambda child: text("parent_id", child))
    created_ms = column("time_created", "REAL", session)
    messages = db.execute(
        f"SELECT {layout.kind}, CAST(coalesce(data, '') AS BLOB) FROM {layout.messages}"
        f" WHERE session_id = ? ORDER BY {layout.order}",
        [session],
    )
    return StoredSession(
        session,
        root,
        text("directory", root) or text("directory", session),
        text("version", session) or None,
        created_ms if isinstance(created_ms, float) else None,
        messages.fetchall(),
    )


def _tables(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _layouts(db: sqlite3.Connection) -> list[Layout]:
    tables = _tables(db)
    if layouts := [each for each in LAYOUTS if {each.sessions, each.messages} <= tables]:
        return layouts
    raise OSError(
        errno.EINVAL, "it has no tables of OpenCode 1 or 2. If OpenCode made it, upgrade warmline"
    )


@contextmanager
def _opened(path: str) -> Iterator[sqlite3.Connection]:
    # Even a read-only connection leaves new files beside a closed database, unless it is immutable.
    is_in_use = any(os.path.exists(path + ending) for ending in ("-wal", "-journal"))
    address = f"{Path(path).as_uri()}?mode=ro{'' if is_in_use else '&immutable=1'}"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=LOCK_WAIT_S)) as db:
            db.text_factory = lambda text: text.decode(errors="replace")
            db.set_authorizer(_authorise)
            yield db
    except sqlite3.Error as error:
        raise OSError(errno.EIO, str(error)) from None
    except UnicodeDecodeError:  # SQLite's message quotes the damaged bytes
        raise OSError(errno.EIO, "its schema is damaged") from None


def _authorise(action: int, table: str | None, *_: str | None) -> int:
    is_refused = action == sqlite3.SQLITE_READ and table not in _READABLE
    return sqlite3.SQLITE_DENY if is_refused else sqlite3.SQLITE_OK
