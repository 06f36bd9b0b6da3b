"""The ledger's present state: each thread, each owner's last event, and what has been learned."""

from collections import defaultdict
from sqlite3 import Connection

import msgspec

from warmline.core.habits import Habits
from warmline.core.simulation.gaps import Renewals
from warmline.core.thread import Thread
from warmline.core.timing import DAY_S
from warmline.store.api_log import SDK_ROUTE

# This is long enough for a resumed session to settle the gap that it left open.
REMEMBER_S = 30 * DAY_S

_decode_thread = msgspec.json.Decoder(Thread).decode


def cached_until(thread: Thread) -> float:
    """The latest time at which a thread may still be cached, with or without its beats."""
    return max(thread.expires_at, thread.kept_until, thread.baseline.expires_at)


def save_thread(db: Connection, thread: Thread) -> None:
    state = msgspec.json.encode(thread).decode()
    db.execute(
        "REPLACE INTO threads VALUES (?, ?, ?, ?, ?)",
        (thread.session, thread.name, thread.owner.id, cached_until(thread), state),
    )


def forget_thread(db: Connection, session: str, name: str) -> None:
    db.execute("DELETE FROM threads WHERE session = ? AND thread = ?", (session, name))


def find_thread(db: Connection, session: str, name: str) -> Thread | None:
    return next(iter(_threads(db, "session = ? AND thread = ?", session, name)), None)


def owned_threads(db: Connection, owner_id: str) -> list[Thread]:
    return _threads(db, "owner = ?", owner_id)


def warm_threads(db: Connection, at: float) -> list[Thread]:
    return _threads(db, "expires_at > ?", at)


def warm_session_threads(db: Connection, at: float) -> list[Thread]:
    """The threads that may be cached at this time, except the library's, which can be many."""
    return _threads(db, "expires_at > ? AND owner NOT LIKE ?", at, f"{SDK_ROUTE}:%")


def all_threads(db: Connection) -> list[Thread]:
    return _threads(db, "true")


def _threads(db: Connection, where: str, *values: object) -> list[Thread]:
    rows = db.execute(f"SELECT state FROM threads WHERE {where}", values)
    return [_decode_thread(state) for (state,) in rows]


def last_event(db: Connection, owner_id: str) -> int | None:
    """The number of the last event taken from an owner, which may send an event twice."""
    row = db.execute("SELECT last_event FROM owners WHERE id = ?", (owner_id,)).fetchone()
    return row[0] if row else None


def save_last_event(db: Connection, owner_id: str, number: int, now: float) -> None:
    db.execute("REPLACE INTO owners VALUES (?, ?, ?)", (owner_id, now, number))


def forget_old_threads(db: Connection, now: float) -> None:
    db.execute("DELETE FROM threads WHERE expires_at < ?", (now - REMEMBER_S,))
    db.execute("DELETE FROM owners WHERE seen_at < ?", (now - REMEMBER_S,))


def load_habits(db: Connection, of_programs: bool = False) -> Habits:
    row = db.execute("SELECT state FROM habits WHERE id = ?", (1 + of_programs,)).fetchone()
    return msgspec.json.decode(row[0], type=Habits) if row else Habits(of_programs=of_programs)


def save_habits(db: Connection, habits: Habits) -> None:
    state = msgspec.json.encode(habits).decode()
    db.execute("REPLACE INTO habits VALUES (?, ?)", (1 + habits.of_programs, state))


def renewals(db: Connection) -> Renewals:
    times = defaultdict(list)
    for session, time in db.execute(
        "SELECT session, time FROM beats WHERE thread = 'main' AND outcome = 'hit' ORDER BY time"
    ):
        times[session].append(time)
    return dict(times)
