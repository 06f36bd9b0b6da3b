"""Finds the client's sessions that are running, or that ran so lately that they are warm."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from warmline.core.request import Request
from warmline.core.savings import Neighbour
from warmline.core.thread import Thread
from warmline.engine.processes import began_by, process_start
from warmline.providers.anthropic.rules import TTL_1H, TTL_5M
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


class _Subagent(Struct):
    description: str


def subagent_description(thread: Thread) -> str | None:
    """The client keeps it beside the subagent's transcript. warmline never stores it."""
    config = Path(thread.owner.account or client_config_dirs()[0])
    name = glob.escape(f"{thread.session}/subagents/agent-{thread.name}.meta.json")
    with suppress(OSError, ValueError):
        for path in config.glob(f"projects/*/{name}"):
            return msgspec.json.decode(path.read_bytes(), type=_Subagent).description[:60]
    return None


def unreported_neighbours(config: str | Path, request: Request, known: set[str]) -> list[Neighbour]:
    """The warm sessions that no route has reported. They keep the shared head warm too."""
    # Imported here, because it is slow to load and most of the mod's reports do not need it.
    from warmline.clients.claude_code.transcripts.parser import read_tail

    found = []
    for path in _written_since(Path(config), request):
        with suppress(OSError):
            requests = [] if path.stem in known else read_tail(path).requests
            if any(_is_warm(each, request) for each in requests):
                opening = requests[0]
                head_tokens = opening.usage.cache_read if opening.previous is None else None
                found.append(Neighbour(head_tokens, 0, is_warm_unaided=True))
    return found


def _is_warm(other: Request, request: Request) -> bool:
    is_recent = other.start + (other.ttl_s or TTL_5M) > request.start
    return is_recent and other.model == request.model and not other.is_beat


def _written_since(config: Path, request: Request) -> Iterator[Path]:
    """Yields transcripts written in the hour before the request.

    A new transcript updates its folder's mtime, so older folders are skipped, except the request's.
    """
    since = request.start - TTL_1H
    with suppress(OSError):
        for folder in list(os.scandir(config / "projects")):
            is_own = os.path.exists(f"{folder.path}/{request.session}.jsonl")
            if folder.is_dir() and (is_own or folder.stat().st_mtime > since):
                for file in list(os.scandir(folder)):
                    if file.name.endswith(".jsonl") and file.stat().st_mtime > since:
                        yield Path(file)
