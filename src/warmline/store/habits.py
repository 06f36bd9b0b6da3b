"""What has been learned of this person: one small row, however long the history."""

from collections import defaultdict
from sqlite3 import Connection

import msgspec

from warmline.core.gaps import Renewals
from warmline.core.habits import Habits

_decode = msgspec.json.Decoder(Habits).decode


def load_habits(db: Connection) -> Habits:
    row = db.execute("SELECT state FROM habits").fetchone()
    return _decode(row[0]) if row else Habits()


def save_habits(db: Connection, habits: Habits) -> None:
    db.execute("REPLACE INTO habits VALUES (1, ?)", (msgspec.json.encode(habits).decode(),))


def renewals(db: Connection) -> Renewals:
    times = defaultdict(list)
    for session, time in db.execute(
        "SELECT session, time FROM beats WHERE thread = 'main' AND outcome = 'hit' ORDER BY time"
    ):
        times[session].append(time)
    return dict(times)
