"""The ledger's present state: threads, owners, habits, sessions' names and TTLs, and grants."""

import os
from collections import defaultdict
from sqlite3 import Connection

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from warmline.core.habits import Habits
from warmline.core.request import MAIN
from warmline.core.simulation.gaps import Renewals
from warmline.core.thread import Thread, TtlChoice
from warmline.core.timing import DAY_S, Time
from warmline.providers.anthropic.rules import TTL_5M
from warmline.store.api_log import SDK_ROUTE
from warmline.store.ledger import within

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


def save_name(db: Connection, session: str, name: str) -> None:
    query = "SELECT name FROM session_names WHERE session = ?"
    if db.execute(query, (session,)).fetchone() != (name,):
        db.execute("REPLACE INTO session_names VALUES (?, ?)", (session, name))


def saved_names(db: Connection) -> dict[str, str]:
    """By session, the most recently named last."""
    return dict(db.execute("SELECT session, name FROM session_names ORDER BY rowid"))


class LoggedTtlChoice(Struct, frozen=True):
    session: str
    project: str
    time: Time
    choice: TtlChoice
    thread: str = MAIN


def choice_in_force(thread: Thread) -> TtlChoice | None:
    """None if warmline had no say, or a setting of the user's has since outranked its choice."""
    choice = thread.facts.ttl_choice
    return choice if choice and (choice.reason or choice.ttl_s == thread.ttl_s) else None


def save_ttl_choice(db: Connection, logged: LoggedTtlChoice) -> None:
    """A session that is resumed with the choice that it had gets no second row."""
    choice = msgspec.json.encode(logged.choice).decode()
    query = "SELECT choice FROM ttl_choices WHERE session = ? ORDER BY rowid DESC LIMIT 1"
    if db.execute(query, (logged.session,)).fetchone() != (choice,):
        row = logged.session, logged.project, logged.time, choice
        db.execute("INSERT INTO ttl_choices VALUES (?, ?, ?, ?)", row)


def shortened_sessions(db: Connection) -> list[str]:
    """Those on a lifetime that warmline chose and the client would not have, which books a gain."""
    query = (
        "SELECT session FROM ttl_choices WHERE json_extract(choice, '$.ttl_s') = ?"
        " AND EXISTS (SELECT 1 FROM ttl_gains WHERE ttl_gains.session = ttl_choices.session)"
    )
    return [session for (session,) in db.execute(query, (TTL_5M,))]


def ttl_choices(db: Connection, since: float, session: str) -> list[LoggedTtlChoice]:
    where, values = within(since, session)
    query = f"SELECT session, project, time, choice FROM ttl_choices WHERE {where} ORDER BY time"
    return [
        LoggedTtlChoice(id_, project, time, msgspec.json.decode(choice, type=TtlChoice))
        for id_, project, time, choice in db.execute(query, values)
    ]


class Grant(Struct, frozen=True):
    day: float  # the start of a UTC day
    # The server knows the grant by this. It is in the ledger, so that a new ledger, which knows
    # nothing of what the old one spent, cannot spend the old one's grant again.
    id: str = ""
    usd: float = 0  # for the whole day, including what is spent
    unclaimed_usd: float = 0  # what no machine held when this one last asked
    problem: str | None = None  # why the server could not be asked


def find_grant(db: Connection, day: float) -> Grant | None:
    row = db.execute("SELECT * FROM grants WHERE day = ?", (day,)).fetchone()
    return Grant(*row) if row else None


def open_grant(db: Connection, day: float, budget_usd: float) -> Grant:
    """The day's grant, which is created empty if there is none."""
    if (grant := find_grant(db, day)) is None:
        save_grant(db, grant := Grant(day, os.urandom(16).hex(), unclaimed_usd=budget_usd))
    return grant


def save_grant(db: Connection, grant: Grant) -> None:
    db.execute("REPLACE INTO grants VALUES (?, ?, ?, ?, ?)", astuple(grant))
