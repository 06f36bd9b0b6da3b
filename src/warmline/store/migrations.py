"""The ledger's schema. Append only: step N takes a ledger from version N - 1 to N.

A step is SQL statements, or a function that works on plain JSON and so needs no current type.
"""

import json
from collections.abc import Callable
from sqlite3 import Connection
from typing import Any

# The ledger's first tables.
_FIRST_TABLES = """
    CREATE TABLE beats (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        project TEXT NOT NULL,
        route TEXT NOT NULL,
        owner TEXT NOT NULL,
        model TEXT NOT NULL,
        gap_start REAL NOT NULL,
        time REAL NOT NULL,
        ttl_s INTEGER NOT NULL,
        expected_tokens INTEGER NOT NULL,
        outcome TEXT NOT NULL,
        cost_usd REAL,
        latency_s REAL,
        status INTEGER,
        usage TEXT
    );
    CREATE INDEX beats_by_time ON beats (time);
    CREATE INDEX beats_by_gap ON beats (session, thread, gap_start);
    CREATE INDEX beats_planned ON beats (owner) WHERE outcome = 'unconfirmed';

    CREATE TABLE returns (
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        gap_start REAL NOT NULL,
        time REAL NOT NULL,
        outcome TEXT NOT NULL,
        read_tokens INTEGER NOT NULL,
        saved_usd REAL,
        PRIMARY KEY (session, thread, gap_start)
    );
    CREATE INDEX returns_by_time ON returns (time);

    CREATE TABLE decisions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        project TEXT NOT NULL,
        time REAL NOT NULL,
        decision TEXT NOT NULL
    );
    CREATE INDEX decisions_by_time ON decisions (time);
    CREATE INDEX decisions_by_session ON decisions (session);

    CREATE TABLE api_collapses (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        project TEXT NOT NULL,
        model TEXT NOT NULL,
        time REAL NOT NULL,
        cause TEXT NOT NULL,
        lost_tokens INTEGER NOT NULL,
        cost_usd REAL,
        evidence TEXT NOT NULL
    );
    CREATE INDEX api_collapses_by_time ON api_collapses (time);

    CREATE TABLE threads (
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        owner TEXT NOT NULL,
        expires_at REAL NOT NULL,
        state TEXT NOT NULL,
        PRIMARY KEY (session, thread)
    );
    CREATE INDEX threads_by_expiry ON threads (expires_at);
    CREATE INDEX threads_by_owner ON threads (owner);

    CREATE TABLE owners (
        id TEXT PRIMARY KEY,
        seen_at REAL NOT NULL,
        last_event INTEGER NOT NULL
    );

    CREATE TABLE habits (
        id INTEGER PRIMARY KEY CHECK (id IN (1, 2)),
        state TEXT NOT NULL
    );

    CREATE TABLE controls (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        scope TEXT NOT NULL,
        target TEXT NOT NULL,
        mode TEXT NOT NULL,
        until REAL,
        UNIQUE (scope, target)
    );

    CREATE TABLE rate_limits (
        account TEXT NOT NULL,
        kind TEXT NOT NULL,
        percent REAL NOT NULL,
        read_at REAL NOT NULL,
        resets_at REAL NOT NULL,
        PRIMARY KEY (account, kind)
    );
    """


# Gives beats a state and a charge to the budget, threads their request, and TTLs a table.
Json = dict[str, Any]


def _beat_states(db: Connection) -> None:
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
        "facts": old,  # RouteFacts has the same field names as the old thread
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


# Adds the table by which one worker learns that another has answered a tool call.
_TOOL_CALLS = """
    CREATE TABLE tool_calls (
        key TEXT PRIMARY KEY,
        time REAL NOT NULL,
        session TEXT,
        thread TEXT,
        answered_at REAL
    );
    CREATE INDEX tool_calls_by_time ON tool_calls (time);
    CREATE INDEX tool_calls_answered ON tool_calls (session, thread) WHERE answered_at NOT NULL;
    """


# Records which process found each collapse in API traffic, and counts each process's stops.
# A collapse with no owner is from before API requests were logged, so no history holds it.
_API_TRAFFIC = """
    ALTER TABLE api_collapses ADD COLUMN owner TEXT;
    CREATE INDEX api_collapses_by_owner ON api_collapses (owner);
    CREATE TABLE api_stops (
        owner TEXT NOT NULL,
        reason TEXT NOT NULL,
        count INTEGER NOT NULL,
        PRIMARY KEY (owner, reason)
    );
    """


# Adds this machine's grants from a team's budget.
_TEAMS = """
    CREATE TABLE grants (
        day REAL PRIMARY KEY,
        id TEXT NOT NULL,
        usd REAL NOT NULL,
        unclaimed_usd REAL NOT NULL,
        problem TEXT
    );
    """


# Adds the names of sessions, a record of rate-limit readings, and each choice of TTL.
_NAMES_AND_LIMITS = """
    CREATE TABLE session_names (session TEXT PRIMARY KEY, name TEXT NOT NULL);

    CREATE TABLE limit_changes (
        id INTEGER PRIMARY KEY,
        account TEXT NOT NULL,
        kind TEXT NOT NULL,
        percent REAL NOT NULL,
        read_at REAL NOT NULL,
        resets_at REAL NOT NULL,
        usd REAL NOT NULL,
        used_at REAL NOT NULL
    );
    CREATE INDEX limit_changes_by_window ON limit_changes (account, kind);

    CREATE TABLE ttl_choices (
        session TEXT NOT NULL,
        project TEXT NOT NULL,
        time REAL NOT NULL,
        choice TEXT NOT NULL
    );
    CREATE INDEX ttl_choices_by_session ON ttl_choices (session);
    """


# Gives each collapse in API traffic the other fields that an audit gives any collapse.
_WHOLE_COLLAPSES = """
    ALTER TABLE api_collapses ADD COLUMN details TEXT NOT NULL DEFAULT '{"client": "api",
        "basis": "none", "suspects": [], "likely_cause": null,
        "read_tokens": 0, "gap_s": 0, "ttl_s": null}';
    """

# A gain that has an owner is that of a repair, by the library or the proxy.
_REPAIRS = "ALTER TABLE ttl_gains ADD COLUMN owner TEXT NOT NULL DEFAULT '';"


_CALLERS = "ALTER TABLE beats ADD COLUMN caller TEXT NOT NULL DEFAULT ''"


MIGRATIONS: list[str | Callable[[Connection], None]] = [
    _FIRST_TABLES,
    _beat_states,
    _TOOL_CALLS,
    _API_TRAFFIC,
    _TEAMS,
    _NAMES_AND_LIMITS,
    _WHOLE_COLLAPSES,
    _REPAIRS,
    _CALLERS,
]
