"""Runs a headless client as a child process, streams its JSON events, and cleans up after it."""

import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

import msgspec

from warmline.clients.claude_code.open_sessions import entry_paths, live_entries, read_entry
from warmline.core.request import Usage
from warmline.errors import WarmlineError
from warmline.providers.anthropic.rules import Counts, usage_of
from warmline.store.controls import file_stamp

JsonEvent = dict[str, Any]
# The client would retry for minutes, and a retry after expiry is a full write.
NO_RETRIES = {"CLAUDE_CODE_MAX_RETRIES": "0"}
LOCK_HELD_S = 6  # a live client renews its lock on the config file every 5 s
LOCK_TAKEN_S = 0.3  # long enough for a starting client, which is not in `sessions/` yet


class Child(ExitStack):
    """A context manager that starts the client, and kills its whole process group on exit."""

    def __init__(
        self, argv: list[str], folder: str, env: Mapping[str, str], stdin: str, until: float
    ) -> None:
        super().__init__()
        self.argv, self.folder, self.env, self.stdin = argv, folder, env, stdin
        self.until = until  # the deadline, which the caller may change while the child runs
        self.is_hung = False

    def __enter__(self) -> Self:
        with ExitStack() as stack, TemporaryFile() as stdin:
            stdin.write(self.stdin.encode())
            stdin.seek(0)
            self._errors = stack.enter_context(TemporaryFile())
            try:
                self._process = subprocess.Popen(
                    self.argv,
                    cwd=self.folder,
                    env={**self.env, **NO_RETRIES},
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=self._errors,
                    start_new_session=True,
                )
            except OSError as error:
                name = error.filename or self.argv[0]
                raise WarmlineError(f"cannot run in or from {name}: {error.strerror}") from None
            stack.enter_context(self._process)
            stack.callback(self._kill)
            self.enter_context(stack.pop_all())
        return self

    def events(self) -> Iterator[JsonEvent]:
        """Yields the child's JSON events until its output ends or the deadline passes."""
        assert self._process.stdout
        output, unread = self._process.stdout.fileno(), b""
        while True:
            left_s = self.until - time.time()
            if left_s <= 0:
                self.is_hung = True
                return
            # A short wait, as one that spans a laptop's sleep would outlast `until`.
            if select.select([output], [], [], min(left_s, 1))[0]:
                data = os.read(output, 1 << 16)
                *lines, unread = (unread + (data or b"\n")).split(b"\n")
                yield from (event for line in lines for event in _events_in(line))
                if not data:
                    return

    def complaint(self) -> str:
        """The end of the child's stderr. It can quote a conversation, so never store it."""
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip()[-300:]

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(self._process.pid, signal.SIGKILL)


def usage_in(counts: object) -> Usage | None:
    """Parses an event's usage. Returns None if it is malformed or counts no prompt tokens."""
    with suppress(msgspec.ValidationError):
        if (usage := usage_of(msgspec.convert(counts, Counts))).prompt_tokens:
            return usage
    return None


def clear_leftovers(config: Path, session: str, since: float) -> None:
    """Removes what a killed client leaves: its `sessions/` entry, key, socket and config lock."""
    for path in map(Path, entry_paths(config)):
        entry = read_entry(path)
        if not entry or entry.session_id != session or not entry.is_headless:
            continue
        if entry.started_at / 1000 >= since - 1 and entry.is_stale:
            socket = Path(entry.messaging_socket_path)
            own_socket = [socket] if socket.name == f"{entry.pid}.sock" else []
            for leftover in (*path.parent.glob(f"{entry.pid}.*"), *own_socket):
                leftover.unlink(missing_ok=True)
    for lock in (config / ".claude.json.lock", config.parent / ".claude.json.lock"):
        if stamp := file_stamp(lock):
            time.sleep(LOCK_HELD_S if live_entries(config) else LOCK_TAKEN_S)
            with suppress(OSError):
                if file_stamp(lock) == stamp:
                    lock.rmdir()


def _events_in(line: bytes) -> list[JsonEvent]:
    """Parses a line as one event or, from `--output-format json --verbose`, a list of events."""
    try:
        content = json.loads(line)
    except ValueError:
        return []
    return [e for e in (content if isinstance(content, list) else [content]) if isinstance(e, dict)]
