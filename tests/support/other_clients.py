"""Writes one made-up conversation in the format of Codex, OpenCode or pi."""

import json
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

START = 1_798_000_000
THREAD = "01a2d699-4131-7733-8b3d-1b3955aa1b80"


class Turn(NamedTuple):
    at: float  # seconds from START
    prompt_tokens: int
    read: int
    model: str
    effort: str = "high"
    follows_compaction: bool = False


def switch_then_pause(first, second):
    """A hit, a change of model, a pause of two hours, and a compaction."""
    return [
        Turn(0, 100_000, 0, first),
        Turn(30, 101_000, 100_000, first),
        Turn(60, 102_000, 0, second),
        Turn(7260, 103_000, 0, second),
        Turn(7290, 20_000, 0, second, follows_compaction=True),
    ]


def stamp(at):
    return datetime.fromtimestamp(START + at, UTC).isoformat()


def millis(at):
    return int((START + at) * 1000)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def save(path, data):
    path = Path.home() / path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def codex_row(at, kind, **payload):
    return {"timestamp": stamp(at), "type": kind, "payload": payload}


def codex_rows(turns, thread=THREAD, has_records=False, **meta):
    rows = [codex_row(0, "session_meta", id=thread, cwd="/code/app", cli_version="0.144.2", **meta)]
    total = 0
    for turn in turns:
        at, total = turn.at, total + turn.prompt_tokens
        usage = {"input_tokens": turn.prompt_tokens, "cached_input_tokens": turn.read}
        usage["output_tokens"] = 100
        info = {"last_token_usage": usage, "total_token_usage": {"input_tokens": total}}
        rows += [codex_row(at, "compacted")] * turn.follows_compaction
        rows += [
            codex_row(at, "event_msg", type="task_started", turn_id=thread),
            codex_row(at, "turn_context", model=turn.model, effort=turn.effort),
            codex_row(at, "response_item", type="message", role="user"),
            codex_row(at + 2, "response_item", type="function_call", name="shell"),
        ]
        record = codex_row(at + 2, "token_usage_record", response_id=f"r{at}", usage=usage)
        rows += [record] * has_records
        rows.append(codex_row(at + 9, "response_item", type="function_call_output"))
        rows += [codex_row(at + 9, "event_msg", type="token_count", info=info)] * 2
    return rows


def save_codex(rows, thread=THREAD):
    return save(
        f".codex/sessions/2026/12/23/rollout-2026-12-23T04-26-40-{thread}.jsonl", lines(rows)
    )


def pi_rows(turns, session="one", is_tree=True, **header):
    rows = []
    for turn in turns:
        usage = {"input": 0, "output": 100, "cacheRead": turn.read}
        usage["cacheWrite"] = turn.prompt_tokens - turn.read
        reply = {"role": "assistant", "model": turn.model, "usage": usage}
        new = [{"type": "compaction"}] * turn.follows_compaction + [
            {"type": "thinking_level_change", "thinkingLevel": turn.effort},
            {"type": "message", "message": {"role": "user", "content": "go on"}},
            {"type": "message", "message": {**reply, "timestamp": millis(turn.at)}},
        ]
        rows += [{**row, "timestamp": stamp(turn.at + 2)} for row in new]
    for number, row in enumerate(rows if is_tree else ()):
        row |= {"id": f"r{number}", "parentId": f"r{number - 1}" if number else None}
    return [
        {"type": "session", "id": session, "timestamp": stamp(0), "cwd": "/code/app", **header},
        *rows,
    ]


def save_pi(rows):
    return save(
        f".pi/agent/sessions/--app--/2026-12-23T04-26-40-000Z_{rows[0]['id']}.jsonl", lines(rows)
    )


def opencode_messages(turns, version=1):
    """Each message's type and data."""
    for turn in turns:
        time = {"created": millis(turn.at), "completed": millis(turn.at + 2)}
        cache = {"read": turn.read, "write": turn.prompt_tokens - turn.read}
        reply = {"time": time, "agent": "build"}
        reply["tokens"] = {"input": 0, "output": 60, "reasoning": 40, "cache": cache}
        if version == 2:
            yield from [("compaction", {"time": time})] * turn.follows_compaction
            yield "user", {"time": time}
            yield "assistant", {**reply, "model": {"id": turn.model, "variant": turn.effort}}
        else:
            yield "user", {"role": "user", "time": time, "summary": {"diffs": []}}
            reply |= {"role": "assistant", "modelID": turn.model, "variant": turn.effort}
            yield "assistant", {**reply, "summary": turn.follows_compaction}


def open_opencode(version=1):
    path = Path.home() / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    sessions, messages = TABLES[version]
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript(f"""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
        CREATE TABLE IF NOT EXISTS credential (value);
        CREATE TABLE IF NOT EXISTS part
            (session_id, data, message_id, time_created, id INTEGER PRIMARY KEY);
        CREATE TABLE IF NOT EXISTS {sessions}
            (id PRIMARY KEY, parent_id, directory, version, time_created);
        CREATE TABLE IF NOT EXISTS {messages}
            (id INTEGER PRIMARY KEY, session_id, type, seq, time_created, time_updated, data);
    """)
    return db


TABLES = {1: ("session", "message"), 2: ("session_v2", "session_message")}


def add_opencode(db, messages, version=1, session="ses_one", parent=None, created=0):
    sessions, table = TABLES[version]
    about = (session, parent, "/code/app", f"{version}.19.5", millis(created))
    db.execute(f"REPLACE INTO {sessions} VALUES (?, ?, ?, ?, ?)", about)
    for kind, data in messages:
        (number,) = db.execute(f"SELECT count(*) FROM {table}").fetchone()
        text = data if isinstance(data, bytes) else json.dumps(data)
        values = (session, kind, number, number, millis(number), text)
        db.execute(f"INSERT INTO {table} VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)


def save_opencode(messages, version=1, **session):
    with closing(open_opencode(version)) as db:
        add_opencode(db, messages, version, **session)
    return Path.home() / ".local/share/opencode/opencode.db"
