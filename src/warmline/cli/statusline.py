"""The process behind the client's status line. It loads no framework, and never fails."""

from __future__ import annotations

import json
import os
import re
import sys
import time

from warmline.analysis.statusline import Warmth, warmth
from warmline.views.statusline import segment

CLIENT_MARGIN = 4
LEAST_ROOM = 40  # with less left beside the user's own line, the segment takes a line of its own
GAP = "  "


def print_line(after: str = "") -> None:
    given = read_input()
    room = _columns() - CLIENT_MARGIN
    lead = _run(after, given) if after else ""
    if lead:
        used = len(re.sub(r"\x1b\[[\d;]*m|\x1b\].*?(\x07|\x1b\\)", "", lead.split("\n")[-1] + GAP))
        lead, room = (lead + GAP, room - used) if room - used >= LEAST_ROOM else (lead + "\n", room)
    try:
        now = time.time()
        ours = segment(current_warmth(given, now), now, room, not os.environ.get("NO_COLOR"))
    except Exception:  # the client would show a traceback, or lose the user's own line
        ours = "cache unknown"
    try:
        sys.stdout.buffer.write(f"{lead}{ours}\n".encode(errors="replace"))
        sys.stdout.flush()
    except (OSError, AttributeError):  # the client has gone on to a newer run
        os._exit(0)


def read_input() -> bytes:
    try:
        return b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
    except (OSError, AttributeError):  # it is closed
        return b""


def current_warmth(given: bytes, now: float) -> Warmth:
    return warmth(json.loads(given) if given.strip() else None, now)


def _columns() -> int:
    columns = os.environ.get("COLUMNS", "")
    return int(columns) if columns.isdecimal() else 120


def _run(command: str, given: bytes) -> str:
    import subprocess

    try:
        printed = subprocess.run(command, shell=True, input=given, stdout=subprocess.PIPE).stdout
    except OSError:
        return ""
    return printed.decode(errors="replace").rstrip()
