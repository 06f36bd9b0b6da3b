"""The client's own list of its running sessions, and which of those entries are stale."""

import os
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from warmline.engine.processes import began_by, process_start
from warmline.store.paths import client_config_dirs

SessionId = Annotated[str, Meta(pattern=r"^[\w-]{1,100}$")]  # it goes into file names


class OpenSession(Struct, frozen=True, rename="camel"):
    """One `sessions/<pid>.json`."""

    pid: Annotated[int, Meta(gt=0, lt=2**31)]
    session_id: SessionId
    cwd: str = ""
    started_at: float = 0  # in milliseconds
    entrypoint: str = "cli"
    status: str | None = None  # idle, busy or waiting; older clients do not say
    messaging_socket_path: str = ""
    name: str | None = None
    name_source: str | None = None

    @property
    def given_name(self) -> str | None:
        """From /rename or --name. The client makes up a name for every other session."""
        return self.name if self.name_source == "user" else None

    @property
    def is_headless(self) -> bool:
        return self.entrypoint.startswith("sdk")

    @property
    def is_stale(self) -> bool:
        """A killed client leaves its entry behind, and its process id may be used again."""
        return not began_by(process_start(self.pid), self.started_at / 1000 or inf)


def read_entry(path: str | Path) -> OpenSession | None:
    try:
        return msgspec.json.decode(Path(path).read_bytes(), type=OpenSession)
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def entry_path(config: Path, pid: int) -> Path:
    return config / "sessions" / f"{pid}.json"


def entry_paths(config: Path) -> list[str]:
    with suppress(OSError), os.scandir(config / "sessions") as files:
        return [file.path for file in files if file.name.endswith(".json")]
    return []


def live_entries(config: Path | None = None) -> list[OpenSession]:
    configs = [config] if config else client_config_dirs()
    entries = (read_entry(path) for folder in configs for path in entry_paths(folder))
    return [entry for entry in entries if entry and not entry.is_stale]
