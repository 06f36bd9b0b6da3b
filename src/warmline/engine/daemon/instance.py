"""Starts the daemon when it is needed, and allows only one for each state folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from warmline.engine.background import PYTHON, start_detached
from warmline.errors import WarmlineError
from warmline.store.paths import home, touch_private

WATCH = (*PYTHON, "warmline", "watch")
LOCK_WAIT_S = 1  # a launcher holds the lock for a moment, to see whether it is free


def log_path() -> Path:
    return home() / "watch.log"


@contextmanager
def sole_daemon() -> Iterator[None]:
    try:
        lock = _lock().acquire(timeout=LOCK_WAIT_S)
    except Timeout:
        raise WarmlineError(f"`warmline watch` is already running for {home()}.") from None
    with lock:
        yield


def is_watching() -> bool:
    try:
        with _lock().acquire(blocking=False):
            return False
    except Timeout:
        return True


def ensure_daemon() -> None:
    if not is_watching():
        start_detached([*WATCH, "--until-idle"], log_path())


def _lock() -> FileLock:
    return FileLock(touch_private(home() / "watch.lock"), mode=0o600)
