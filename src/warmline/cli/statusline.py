"""Prints the client's status line. It avoids slow imports, and never shows a traceback."""

from __future__ import annotations

import json
import os
import re
import sys
import time

from warmline.analysis.statusline import CacheState, cache_state
from warmline.store.status_snapshot import note_shown
from warmline.views.statusline import segment

CLIENT_MARGIN = 4
LEAST_ROOM = 40  # with fewer cells free after the user's text, the segment starts a new line
GAP = "  "
NESTED = "WARMLINE_IN_STATUSLINE"  # the user's own line may call warmline too


def print_line(after: str = "") -> None:
    given = read_input()
    room = _columns() - CLIENT_MARGIN
    lead = _run(after, given) if after else ""
    if os.environ.get(NESTED):  # the outer run adds the segment
        _write(lead)
        return
    if lead:
        used = _cells(lead.split("\n")[-1] + GAP)
        lead, room = (lead + GAP, room - used) if room - used >= LEAST_ROOM else (lead + "\n", room)
    try:
        now = time.time()
        ours = segment(current_cache_state(given, now), now, room, not os.environ.get("NO_COLOR"))
    except Exception:  # the client would show a traceback, or lose the user's own line
        ours = "cache unknown"
    _write(lead + ours)
    try:  # noqa: SIM105, as contextlib is slow to import
        note_shown(json.loads(given)["session_id"])
    except Exception:
        pass  # the plugin then shows its own line too


def _write(line: str) -> None:
    try:
        sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
        sys.stdout.flush()
    except (OSError, AttributeError):  # the client closed stdout to start a newer run
        os._exit(0)


def read_input() -> bytes:
    try:
        return b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
    except (OSError, AttributeError):  # stdin is closed
        return b""


def current_cache_state(given: bytes, now: float) -> CacheState:
    return cache_state(json.loads(given) if given.strip() else None, now)


def _columns() -> int:
    columns = os.environ.get("COLUMNS", "")
    return int(columns) if columns.isdecimal() else 120


def _cells(line: str) -> int:
    text = re.sub(r"\x1b\[[\d;]*m|\x1b\].*?(\x07|\x1b\\)", "", line)
    if text.isascii():
        return len(text)
    from unicodedata import east_asian_width

    return len(text) + sum(east_asian_width(character) in ("W", "F") for character in text)


def _run(command: str, given: bytes) -> str:
    import subprocess

    env = {**os.environ, NESTED: "1"}
    try:
        done = subprocess.run(command, shell=True, env=env, input=given, stdout=subprocess.PIPE)
    except OSError:
        return ""
    return done.stdout.decode(errors="replace").rstrip()
