"""Reads the history of OpenCode, in which each step of an assistant message is a request.

Sessions are in an SQLite database, of version 1 or 2, or in an older store with a JSON file for
each message. Each session is read and indexed as if it were a file of its own.

The database also holds credentials, and OpenCode may be using it. So it is opened read-only, and
SQLite is told to refuse every table but those named here.
"""

import errno
import glob
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Raw, Struct, field, json
from msgspec.structs import replace

from warmline.core.request import MAIN, UNNAMED_TOOL, Preceding, Request, Usage
from warmline.history.client import Client, Damage, StorePart, Transcript
from warmline.history.lines import RowDecoder, from_milliseconds
from warmline.providers.anthropic.rules import Count
from warmline.providers.registry import maker_of

DEEPEST_SUBAGENT = 32  # damaged ids can make a loop

LOCK_WAIT_S = 5
STEP_BYTES = 4096  # a larger part holds text or a tool's output, and is not opened

_EVENTS: dict[str | None, int] = {
    "user": Preceding.PROMPT,
    "compaction": Preceding.COMPACTION,
    "system": Preceding.INSTRUCTIONS,
    "skill": Preceding.SKILL,
}
_REASONING_IN_OUTPUT = ("0.", "1.0.", "1.1.", "1.2.")  # these versions count it there too

OLD_STORE = os.path.join("storage", "message")
_DATABASE_NAME = re.compile(r"opencode[^/\\]*\.db$")


class CacheCounts(Struct, gc=False):
    read: Count | None = None
    write: Count | None = None


class OpenCodeCounts(Struct, gc=False):
    input: Count | None = None  # without what was read or written
    output: Count | None = None
    reasoning: Count | None = None
    total: Count | None = None
    cache: CacheCounts | None = None


class Times(Struct, gc=False):
    """All in milliseconds."""

    created: float | None = None
    streamed: float | None = None
    completed: float | None = None


class Model(Struct, gc=False):
    id: str | None = None
    variant: str | None = None


class Named(Struct, gc=False):
    name: str | None = None


class OpenCodeMessage(Struct, gc=False):
    """A message, or the part that ends one of its steps."""

    role: str | None = None  # OpenCode 2 keeps this in a column
    type: str | None = None  # of a part
    time: Times | None = None
    tokens: OpenCodeCounts | None = None
    model: Model | None = None
    model_id: str | None = field(default=None, name="modelID")
    variant: str | None = None
    agent: str | None = None
    mode: str | None = None  # the agent, in the oldest clients
    summary: Raw = Raw(b"null")  # true for the reply that compacts a session
    finish: str | None = None
    error: Named | None = None


class StoredSession(Struct):
    """One session as a store gives it, with its messages still undecoded."""

    id: str
    root: str  # the session that a subagent belongs to, or else `id`
    directory: str
    version: str | None
    created_ms: float | None
    messages: list[tuple[str, str | None, bytes]]  # the id, the type if a column has it, the JSON
    steps: dict[str, list[tuple[float, bytes]]] = {}  # by message: each one's end in ms, and JSON
    pruned_ms: list[float] = []  # when old tool results were cleared


def root_of(session: str, parent_of: Callable[[str], str | None]) -> str:
    for _ in range(DEEPEST_SUBAGENT):
        if not (parent := parent_of(session)):
            break
        session = parent
    return session


DECODER = RowDecoder(
    OpenCodeMessage,
    is_row=lambda found: "role" in found and "time" in found,
    is_billed=lambda record, path: path.startswith(".tokens"),
)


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


_STEPS = """
    SELECT CAST(message_id AS TEXT), coalesce(CAST(time_created AS REAL), 0), CAST(data AS BLOB)
    FROM part WHERE session_id = ? AND instr(data, '"step-finish"') ORDER BY time_created, id
"""


def list_database_sessions(path: str) -> list[StorePart]:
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


def read_database_session(path: str, session: str) -> StoredSession:
    """An upgrade leaves a session in both layouts. The one with more replies is the later."""
    with _opened(path) as db:
        versions = [_read(db, layout, session) for layout in _layouts(db)]
        stored = max(
            versions, key=lambda one: sum(b'"tokens"' in data for *_, data in one.messages)
        )
        if "part" in _tables(db):
            stored.pruned_ms = [at for (at,) in db.execute(_PRUNED, [session]) if at]
            for message, ended_ms, data in db.execute(_STEPS, [session]):
                stored.steps.setdefault(message, []).append((ended_ms, data))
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
        f"SELECT CAST(id AS TEXT), {layout.kind}, CAST(coalesce(data, '') AS BLOB)"
        f" FROM {layout.messages} WHERE session_id = ? ORDER BY {layout.order}",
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
    path = os.path.realpath(path)  # its journal is beside the file, and not beside a link to it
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


class _OldSession(Struct):
    parent: str | None = field(default=None, name="parentID")
    directory: str = ""
    version: str | None = None
    time: Times = field(default_factory=Times)


def list_old_sessions(store: str) -> list[StorePart]:
    parts = []
    for folder in sorted(Path(store).iterdir()):
        if changed := [path.stat().st_mtime for path in folder.glob("*.json")]:
            parts.append(StorePart(folder.name, f"{len(changed)} {sum(changed)}", max(changed)))
    return parts


def read_old_session(store: str, session: str) -> StoredSession:
    own, root = _about(store, session), root_of(session, lambda child: _about(store, child).parent)
    paths = sorted(Path(store, session).glob("*.json"))  # message ids sort by time
    return StoredSession(
        session.encode(errors="replace").decode(),
        root.encode(errors="replace").decode(),
        _about(store, root).directory or own.directory,
        own.version,
        own.time.created,
        [(path.stem, None, path.read_bytes()) for path in paths],
        {path.stem: _old_steps(Path(store).with_name("part") / path.stem) for path in paths},
    )


def _old_steps(folder: Path) -> list[tuple[float, bytes]]:
    parts = ((path, path.stat()) for path in sorted(folder.glob("*.json")))
    small = ((s.st_mtime * 1000, path.read_bytes()) for path, s in parts if s.st_size < STEP_BYTES)
    return [(ended_ms, data) for ended_ms, data in small if b'"step-finish"' in data]


def _about(store: str, session: str) -> _OldSession:
    name = f"{glob.escape(os.path.basename(session))}.json"
    for path in Path(store).with_name("session").glob(f"*/{name}"):
        with suppress(ValueError):
            return json.decode(path.read_bytes(), type=_OldSession)
    return _OldSession()


def transcript_of(session: StoredSession) -> Transcript:
    transcript, events, agent = Transcript([]), 0, None
    requests, pruned_at = transcript.requests, list(map(from_milliseconds, session.pruned_ms))
    for message_id, kind, data in session.messages:
        for message in _decoded(data, transcript.damage):
            role = kind or message.role
            # The reply that compacts is sent with another prompt, so it is a rebuild too.
            compacts = role == "compaction" or (
                role == "assistant" and bytes(message.summary) == b"true"
            )
            events |= _EVENTS.get(role, 0)
            steps = session.steps.get(message_id, [])
            for request in _requests(session, message, steps, transcript.damage):
                if requests:
                    request.previous = len(requests) - 1
                    if any(requests[-1].start < at <= request.start for at in pruned_at):
                        events |= Preceding.MICROCOMPACTION
                if agent not in (None, now := message.agent or message.mode):
                    events |= Preceding.AGENT_CHANGE
                request.events, agent = events | Preceding.COMPACTION * compacts, now
                events = Preceding.COMPACTION * compacts | Preceding.TOOL_RESULT * bool(
                    request.tools
                )
                requests.append(request)
            if message.error:
                is_stopped = message.error.name == "MessageAbortedError"
                events |= Preceding.INTERRUPT if is_stopped else Preceding.API_ERROR
    created_at = from_milliseconds(session.created_ms)
    transcript.marked_copies = sum(request.start < created_at for request in requests)
    return transcript


def _decoded(data: bytes, damage: Damage) -> list[OpenCodeMessage]:
    return DECODER.decode(data.replace(b"\n", b" "), damage)


def _requests(
    session: StoredSession,
    message: OpenCodeMessage,
    parts: list[tuple[float, bytes]],
    damage: Damage,
) -> list[Request]:
    """A message's own tokens are only those of its last step. Most messages have just the one."""
    whole = _request(session, message)
    if whole and len(parts) < 2:
        return [whole]
    steps = [
        (from_milliseconds(ended_ms), request)
        for ended_ms, data in parts
        for part in _decoded(data, damage)
        if part.type == "step-finish"
        if (request := _request(session, replace(message, tokens=part.tokens)))
    ]
    names = Counter[str]()
    for number, (ended_at, request) in enumerate(steps):
        if number:
            request.start = steps[number - 1][1].end
        if number < len(steps) - 1:
            request.end, request.tools = min(request.end, ended_at) or request.end, UNNAMED_TOOL
        request.end = max(request.start, request.end)
        names[request.message_id] += 1  # a step that was tried again has the same size
        request.message_id += "+" * (names[request.message_id] - 1)
    return [request for _, request in steps] or ([whole] if whole else [])


def _request(session: StoredSession, message: OpenCodeMessage) -> Request | None:
    if not message.tokens or not (usage := _usage(message.tokens, session.version)).prompt_tokens:
        return None
    times, chosen = message.time or Times(), message.model or Model()
    start = from_milliseconds(times.created) or from_milliseconds(session.created_ms)
    model = message.model_id or chosen.id or "unknown"
    return Request(
        session.root,
        MAIN if session.id == session.root else session.id,
        start,
        max(start, from_milliseconds(times.streamed or times.completed)),
        model,
        usage,
        maker_of(model).name,
        "opencode",
        session.version,
        session.directory or "unknown",
        effort=message.variant or chosen.variant or "default",
        tools=UNNAMED_TOOL if message.finish == "tool-calls" else (),
        has_thinking=bool(message.tokens.reasoning),
        # A fork copies messages under new ids, so a request is named by what its copies share.
        message_id=f"opencode {start} {model} {usage.prompt_tokens}",
    )


def _usage(counts: OpenCodeCounts, version: str | None) -> Usage:
    """Early versions count reasoning inside the output, and later ones beside it."""
    cache = counts.cache or CacheCounts()
    plain, read, written = counts.input or 0, cache.read or 0, cache.write or 0
    output = counts.output or 0
    if counts.total:
        is_inside = counts.total == plain + read + written + output
    else:
        is_inside = (version or "").startswith(_REASONING_IN_OUTPUT)
    return Usage(plain, read, written, 0, output + (0 if is_inside else counts.reasoning or 0))


class OpenCode(Client):
    name, title, suffix = "opencode", "OpenCode", ".db"
    parser_version, deletes_requests = 2, True
    opening = re.compile(rb"\ASQLite format 3")

    def default_places(self) -> list[Path]:
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
        return _stores_in(data / "opencode")

    def owns(self, path: str) -> bool:
        is_database = path.endswith(self.suffix) and bool(_DATABASE_NAME.search(path))
        return is_database or path.endswith(os.sep + OLD_STORE)

    def places_for(self, given: Path) -> list[Path]:
        """OpenCode's data folder stands for its stores, and not for its snapshots of projects."""
        is_data = (given / "snapshot").is_dir() and (given / "opencode.db").is_file()
        return _stores_in(given) if is_data else [given]

    def parts(self, path: str) -> list[StorePart]:

        return list_old_sessions(path) if os.path.isdir(path) else list_database_sessions(path)

    def read(self, path: str, earlier: Transcript | None) -> Transcript:
        store, session = os.path.split(path)
        read_session = read_old_session if os.path.isdir(store) else read_database_session
        return transcript_of(read_session(store, session))


def _stores_in(folder: Path) -> list[Path]:
    return [folder / "opencode.db", *sorted(folder.glob("opencode-*.db")), folder / OLD_STORE]


OPENCODE = OpenCode()
