"""Starts background processes, and tells whether a process is still the one that it was.

The mod's process loads this, so it imports little.
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from warmline.core.thread import Thread
from warmline.store.api_traffic import Proxy, listed_proxies
from warmline.store.paths import home, touch_private

CLOCK_DRIFT_S = 60

PYTHON = (sys.executable, "-E", "-P", "-m")
MOST_LOG_BYTES = 5 << 20
GRANTER_SILENT_S = 15  # a granter that has shown no sign of life for this long is replaced


def process_start(pid: int) -> float | None:
    """None if no such process runs."""
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except psutil.Error:
        return None


def began_by(start: float | None, at: float) -> bool:
    return start is not None and start < at + CLOCK_DRIFT_S


def is_running(thread: Thread, start_of: Callable[[int], float | None] = process_start) -> bool:
    """Whether a thread's owner is still there. An owner that was killed reports no end."""
    return began_by(start_of(thread.owner.pid), thread.owner.started_at or thread.requested_at)


def start_detached(argv: Sequence[str], log_path: Path) -> None:
    """The process inherits this environment, so no API key or password is stored."""
    import subprocess

    path = touch_private(log_path)
    with path.open("ab" if path.stat().st_size < MOST_LOG_BYTES else "wb") as log:
        # A shell starts the process and exits, so the process is not a child of the client.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *argv],
            cwd="/",
            env={**os.environ, "WARMLINE_HOME": str(home())},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            check=False,
        )


def granter_sign() -> Path:
    """A granter touches this file while it runs."""
    return home() / "granter.alive"


def ensure_granter() -> None:
    """Start the process that draws on the team's budget, unless it runs. Nothing waits for it."""
    sign = granter_sign()
    if not sign.exists() or abs(time.time() - sign.stat().st_mtime) > GRANTER_SILENT_S:
        touch_private(sign).touch()
        start_detached([*PYTHON, "warmline.export.granter"], home() / "granter.log")


def running_proxies() -> list[Proxy]:
    return [each for each in listed_proxies() if began_by(process_start(each.pid), each.started_at)]
