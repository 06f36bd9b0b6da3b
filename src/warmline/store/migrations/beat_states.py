"""Gives beats a state and a charge to the budget, threads their request, and TTLs a table."""

import json
from sqlite3 import Connection
from typing import Any

Json = dict[str, Any]


def step(db: Connection) -> None:
    db.execute("ALTER TABLE beats ADD COLUMN state TEXT NOT NULL DEFAULT 'answered'")
    db.execute("ALTER TABLE beats ADD COLUMN budget_usd REAL NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE beats ADD COLUMN is_compaction INTEGER NOT NULL DEFAULT 0")
    db.execute(
        "CREATE TABLE ttl_gains (session TEXT NOT NULL, project TEXT NOT NULL, time REAL NOT NULL,"
        " usd REAL NOT NULL, PRIMARY KEY (session, time))"
    )
    db.execute("UPDATE beats SET budget_usd = cost_usd WHERE cost_usd NOT NULL")
    db.execute(
        "UPDATE beats SET state = CASE WHEN latency_s THEN 'lost' ELSE 'in_flight' END"
        " WHERE outcome = 'unconfirmed'"
    )
    for row_id, state in db.execute("SELECT rowid, state FROM threads").fetchall():
        old = json.loads(state)
        new = _thread_2(old["thread"], old["project"], old["owner"])
        new |= {"logged_reason": old["logged_reason"], "seen_until": old["seen_until"]}
        new["beat"] = _beat_in_flight_2(db, new)
        db.execute("UPDATE threads SET state = ? WHERE rowid = ?", (json.dumps(new), row_id))
    for row_id, state in db.execute("SELECT id, state FROM habits").fetchall():
        new = _habits_2(json.loads(state))
        db.execute("UPDATE habits SET state = ? WHERE id = ?", (json.dumps(new), row_id))


def _thread_2(old: Json, project: str, owner: Json) -> Json:
    ttl_s, start = old["ttl_s"] or 300, old["requested_at"]
    usage = {"cache_read": old["prefix_tokens"]}
    request = [old["session"], old["name"], start, start, old["model"], usage, "anthropic"]
    request += ["", None, project, old["ttl_s"], old["fast"], old["us_only"]]
    return old | {
        "request": request,
        "owner": owner,
        "baseline": {"expires_at": start + ttl_s},
        "facts": old,  # Facts has the same field names as the old thread
        "ttl_s": ttl_s,
        "is_ttl_known": old["ttl_s"] is not None,
        "kept_tokens": old["beaten_tokens"] if "beaten_tokens" in old else old["prefix_tokens"],
    }


def _beat_in_flight_2(db: Connection, thread: Json) -> Json | None:
    """The thread must know of a beat that is under way, or its answer would be booked apart."""
    rows = db.execute(
        "SELECT * FROM beats WHERE (session, thread, gap_start, state) = (?, ?, ?, 'in_flight')",
        (thread["session"], thread["name"], thread["requested_at"]),
    )
    names = [column[0] for column in rows.description]
    beats = [dict(zip(names, row, strict=True)) | {"is_compaction": False} for row in rows]
    return beats[-1] if beats else None


def _habits_2(old: Json) -> Json:
    evidence, gaps = old["evidence"], old.pop("watches")
    evidence["late_hits"] = {"300": evidence["late_hits_5m"], "3600": evidence["late_hits_1h"]}
    for gap in gaps.values():
        gap["thread"] = _thread_2(gap["thread"], "", _IMAGINED_2)
        gap["has_imagined_beats"] = gap["is_shadowed"]
        if price := gap["price"]:
            price["cache_write_short"] = price["cache_write_5m"]
            price["cache_write_long"] = price["cache_write_1h"]
            price["rules"] = {"lifetimes_s": [300, 3600]}
    return old | {"open_gaps": gaps}


_IMAGINED_2 = {"id": "imagined", "route": "", "lead_s": 30, "is_watched": False}
