"""What is kept of API traffic besides its log: collapses, totals, signs of use and tool calls.

By hashed tool-call ids, one process learns that another has continued its conversation. The process
that waits and the process that answers can write in either order.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from zlib import crc32

from msgspec import DecodeError, Struct, convert, json
from msgspec.structs import asdict

from warmline.core.collapse import Collapse
from warmline.core.program_pauses import Lessons
from warmline.core.request import Request
from warmline.core.thread import Thread
from warmline.core.timing import DAY_S
from warmline.store import ledger
from warmline.store.api_log import SDK_ROUTE, log_folder
from warmline.store.paths import home, write_private

# A collapse's other fields are in the column `details`, as JSON.
_LISTED = "session, thread, project, model, time, cause, lost_tokens, cost_usd, evidence"
_COLUMNS = _LISTED.split(", ")
EVERY_OWNER = f"{SDK_ROUTE}:*"


def save_api_collapse(db: Connection, collapse: Collapse, owner: str | None = None) -> None:
    details = asdict(collapse)
    values = [*map(details.pop, _COLUMNS), json.encode(details).decode(), owner]
    slots = ", ".join("?" * len(values))
    db.execute(f"INSERT INTO api_collapses ({_LISTED}, details, owner) VALUES ({slots})", values)


def unlogged_collapses(db: Connection) -> list[Collapse]:
    """The collapses from before requests were logged. The request log shows every other."""
    return api_collapses_where(db, "owner IS NULL ORDER BY time")


def api_collapses_where(db: Connection, where: str, *values: object) -> list[Collapse]:
    rows = db.execute(f"SELECT details, {_LISTED} FROM api_collapses WHERE {where}", values)
    return [
        convert(json.decode(details) | dict(zip(_COLUMNS, row, strict=True)), Collapse)
        for details, *row in rows
    ]


class ApiTotals(Struct, frozen=True, kw_only=True):
    beats: dict[str, int]  # the answered ones, by outcome
    lost_beats: int
    spent_usd: float
    saved_usd: float
    repair_usd: float
    collapses: dict[str, int]  # by cause
    stops: dict[str, int]  # by reason


def count_stop(db: Connection, owner: str, reason: str) -> None:
    db.execute(
        "INSERT INTO api_stops VALUES (?, ?, 1)"
        " ON CONFLICT (owner, reason) DO UPDATE SET count = count + 1",
        (owner, reason),
    )


def api_totals(db: Connection, now: float, owner: str = EVERY_OWNER, since: float = 0) -> ApiTotals:
    """`since` only saves work: give a time before the owner's first beat."""
    beats, values = "FROM beats WHERE time >= ? AND owner GLOB ?", (since, owner)
    answered = f"SELECT outcome, count(*) {beats} AND state = 'answered' GROUP BY 1"
    (lost_beats,) = db.execute(f"SELECT count(*) {beats} AND state = 'lost'", values).fetchone()
    money = ledger.totals(db, now, since, owner=owner)
    collapses = "SELECT cause, count(*) FROM api_collapses WHERE owner GLOB ? GROUP BY 1"
    stops = "SELECT reason, sum(count) FROM api_stops WHERE owner GLOB ? GROUP BY 1"
    return ApiTotals(
        beats=dict(db.execute(answered, values)),
        lost_beats=lost_beats,
        spent_usd=money.spent_usd,
        saved_usd=money.saved_usd,
        repair_usd=money.repair_usd,
        collapses=dict(db.execute(collapses, (owner,))),
        stops=dict(db.execute(stops, (owner,))),
    )


def latest_api_threads(db: Connection) -> list[Thread]:
    """For each process that has followed API traffic, the thread whose cache lasts longest."""
    query = "SELECT state, max(expires_at) FROM threads WHERE owner GLOB ? GROUP BY owner"
    return [json.decode(state, type=Thread) for state, _ in db.execute(query, (EVERY_OWNER,))]


class Proxy(Struct, frozen=True):
    pid: int
    started_at: float
    observe_only: bool
    problems: tuple[str, ...] = ()  # why it is degraded


def list_proxy(proxy: Proxy) -> None:
    with suppress(OSError):  # it must serve even if nothing can be written
        write_private(home() / "proxies" / f"{proxy.pid}.json", json.encode(proxy))


def unlist_proxy(proxy: Proxy) -> None:
    with suppress(OSError):
        (home() / "proxies" / f"{proxy.pid}.json").unlink()


def listed_proxies() -> Iterator[Proxy]:
    """A proxy that was killed is still listed."""
    for path in sorted(home().glob("proxies/*.json")):
        with suppress(OSError, DecodeError):
            yield json.decode(path.read_bytes(), type=Proxy)


def unused_client_sign() -> Path:
    """The library writes this file when a program has made no call through `keep_warm`."""
    return home() / "unused-client"


def save_awaited(db: Connection, key: str, request: Request) -> None:
    """Record that the reply to this request made a tool call."""
    db.execute(
        "INSERT INTO tool_calls (key, time, session, thread) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (key) DO UPDATE"
        " SET time = excluded.time, session = excluded.session, thread = excluded.thread",
        (key, request.start, request.session, request.thread),
    )


def save_answered(db: Connection, key: str, at: float) -> tuple[str, str, float] | None:
    """Record an answer. Returns the session, thread and start of the request that waits for it."""
    db.execute(
        "INSERT INTO tool_calls (key, time, answered_at) VALUES (?, ?, ?)"
        " ON CONFLICT (key) DO UPDATE SET answered_at = coalesce(answered_at, excluded.time)",
        (key, at, at),
    )
    query = "SELECT session, thread, time FROM tool_calls WHERE key = ? AND session NOT NULL"
    waiting: tuple[str, str, float] | None = db.execute(query, (key,)).fetchone()
    return waiting


def answered(db: Connection, session: str, thread: str) -> dict[str, float]:
    """When other processes answered this thread's tool calls, by key."""
    query = (
        "SELECT key, answered_at FROM tool_calls"
        " WHERE session = ? AND thread = ? AND answered_at NOT NULL"
    )
    return dict(db.execute(query, (session, thread)))


def forget_old_tool_calls(db: Connection, now: float) -> None:
    db.execute("DELETE FROM tool_calls WHERE time < ?", (now - DAY_S,))


def lessons_path(project: str) -> Path:
    return log_folder() / f"pauses-{crc32(project.encode()):08x}.json"


def lessons_paths() -> list[Path]:
    return sorted(log_folder().glob("pauses-*.json"))


def load_lessons(path: Path) -> Lessons:
    """They can be learned again, so a file that cannot be read is as good as none."""
    with suppress(OSError, DecodeError):
        return json.decode(path.read_bytes(), type=Lessons)
    return Lessons()


def save_lessons(path: Path, lessons: Lessons) -> None:
    with suppress(OSError):  # the request log warns of the same folder
        write_private(path, json.encode(lessons))
