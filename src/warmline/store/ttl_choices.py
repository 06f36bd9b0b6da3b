"""The record of the cache lifetime that warmline chose for each session."""

from sqlite3 import Connection

import msgspec
from msgspec import Struct

from warmline.core.request import MAIN
from warmline.core.thread import Thread, TtlChoice
from warmline.store.ledger import within


class LoggedTtlChoice(Struct, frozen=True):
    session: str
    project: str
    time: float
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


def ttl_choices(db: Connection, since: float, session: str) -> list[LoggedTtlChoice]:
    where, values = within(since, session)
    query = f"SELECT session, project, time, choice FROM ttl_choices WHERE {where} ORDER BY time"
    return [
        LoggedTtlChoice(id_, project, time, msgspec.json.decode(choice, type=TtlChoice))
        for id_, project, time, choice in db.execute(query, values)
    ]
