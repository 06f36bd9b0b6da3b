"""Holds, pauses and resumes, and how running sessions hear of them without a daemon.

The newest control that covers a session is the one in force.
"""

import os
from contextlib import suppress
from enum import StrEnum
from pathlib import Path, PurePath
from sqlite3 import Connection

from msgspec import DecodeError, Struct, json

from warmline.core.timing import Time
from warmline.store.home import admin_path
from warmline.store.paths import home, repository_of, write_private
from warmline.store.settings import settings_path


class TargetKind(StrEnum):
    SESSION = "session"
    PROJECT = "project"
    ALL = "all"


class Mode(StrEnum):
    HOLD = "hold"
    PAUSE = "pause"
    RESUME = "resume"  # exempts a session or project from a wider hold or pause


class Target(Struct, frozen=True):
    scope: TargetKind
    name: str = ""  # a session's id or a project's folder

    def covers(self, session: str, project: str) -> bool:
        if self.scope is TargetKind.PROJECT:
            folders = project, repository_of(project)  # a worktree can lie anywhere
            return any(PurePath(folder).is_relative_to(self.name) for folder in folders)
        return self.scope is TargetKind.ALL or session == self.name


class Control(Struct, frozen=True):
    target: Target
    mode: Mode
    until: Time | None = None


def save_control(db: Connection, control: Control) -> None:
    target = control.target
    if target.scope is TargetKind.ALL and control.mode is not Mode.HOLD:
        db.execute("DELETE FROM controls")
        if control.mode is Mode.RESUME:
            return
    db.execute(
        "REPLACE INTO controls (scope, target, mode, until) VALUES (?, ?, ?, ?)",
        (target.scope, target.name, control.mode, control.until),
    )


def controls(db: Connection, now: float) -> list[Control]:
    """The controls that have not expired, newest first."""
    rows = db.execute(
        "SELECT scope, target, mode, until FROM controls"
        " WHERE until IS NULL OR until > ? ORDER BY id DESC",
        (now,),
    )
    return [
        Control(Target(TargetKind(scope), name), Mode(mode), end) for scope, name, mode, end in rows
    ]


def copy_pauses(db: Connection, now: float) -> None:
    """Keep the pauses in a file too, so that deleting the ledger does not lift them."""
    kept = [each for each in reversed(controls(db, now)) if each.mode is not Mode.HOLD]
    path, data = home() / "pauses.json", json.encode(kept)
    if not kept:
        path.unlink(missing_ok=True)
    elif not path.exists() or path.read_bytes() != data:
        write_private(path, data)


def restore_pauses(db: Connection) -> None:
    """Give a new ledger the pauses of the one before it."""
    try:
        kept = json.decode((home() / "pauses.json").read_bytes(), type=list[Control])
    except (FileNotFoundError, NotADirectoryError):
        kept = []
    except (OSError, DecodeError):  # something was paused, and in doubt no beat is sent
        kept = [Control(Target(TargetKind.ALL), Mode.PAUSE)]
    for control in kept:
        save_control(db, control)


def changes_path() -> Path:
    """Sessions with a warm cache watch this file, and decide again when it changes."""
    return home() / "changed"


def announce_change() -> None:
    write_private(changes_path(), os.urandom(8).hex().encode())


def file_stamp(path: Path | str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def orders_stamp() -> object:
    """A value that changes with the settings, and with each hold, pause and resume."""
    return file_stamp(changes_path()), file_stamp(settings_path()), file_stamp(admin_path())


def end_rests(now: float) -> None:
    write_private(home() / "resumed", repr(now).encode())


def rests_ended_at(now: float) -> float:
    """0 if never. A time that is ahead of the clock would excuse every miss, so it is ignored."""
    with suppress(OSError, ValueError):
        if (at := float((home() / "resumed").read_bytes())) <= now:
            return at
    return 0
