"""A small file for each session, so that the status line never opens the ledger.

Even `typing` and `pathlib` would cost the status line a fifth of its time, so it loads neither.
"""

import json
import os
from types import SimpleNamespace

from warmline.store.home import home_folder

FORMAT = 1
KEEP_S = 7 * 86_400
SHOWN = ".shown"  # ends the name of an empty file that a session's status line touches


class StatusSnapshot(SimpleNamespace):
    """The state of a session's main thread, as the status line needs it."""

    model: str
    fast: bool
    tokens: int
    ttl_s: int
    expires_at: float
    cold_return_usd: float | None
    next_beat_at: float | None
    beats: int  # in the whole session
    collapse: dict[str, object] | None
    verdict: str  # changes with the decision, which tells the session's plugin to ask again


def read_snapshot(session: str) -> StatusSnapshot | None:
    try:
        with open(_path(session), "rb") as file:
            fields = json.load(file)
        if (
            fields.pop("format") == FORMAT
            and fields.keys() >= StatusSnapshot.__annotations__.keys()
        ):
            return StatusSnapshot(**fields)
    except (OSError, ValueError, LookupError, AttributeError, TypeError):
        pass  # the session's next report writes it anew
    return None


def save_snapshot(session: str, snapshot: StatusSnapshot) -> None:
    from pathlib import Path

    from warmline.store.paths import write_private

    write_private(Path(_path(session)), json.dumps({"format": FORMAT, **vars(snapshot)}).encode())


def note_shown(session: str) -> None:
    if not os.path.isdir(snapshots_folder()):
        os.mkdir(snapshots_folder(), 0o700)
    os.close(os.open(_path(session + SHOWN), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))


def is_shown_since(session: str, since: float) -> bool:
    """Whether the session has a status line with warmline's segment in it, drawn since then."""
    path = _path(session + SHOWN)
    return os.path.exists(path) and os.path.getmtime(path) >= since


def latest_session() -> str:
    written = {name: at for name, at in _written().items() if not name.endswith(SHOWN)}
    return max(written, key=written.__getitem__, default="")


def forget_old_snapshots(now: float) -> None:
    for session, written_at in _written().items():
        if written_at < now - KEEP_S:
            os.unlink(_path(session))


def _written() -> dict[str, float]:
    if not os.path.isdir(snapshots_folder()):
        return {}
    with os.scandir(snapshots_folder()) as entries:
        return {entry.name: entry.stat().st_mtime for entry in entries if entry.name[0] != "."}


def snapshots_folder() -> str:
    return os.path.join(home_folder(), "glances")


def _path(session: str) -> str:
    return os.path.join(snapshots_folder(), os.path.basename(session))
