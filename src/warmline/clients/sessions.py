"""Opens one session of any client, for `warmline show`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from warmline.clients.claude_code.transcripts import sessions as claude_sessions
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE, open_index
from warmline.clients.registry import CLIENTS
from warmline.history.files import default_places, find_files
from warmline.history.index import Index
from warmline.history.reader import History, load_history

Opened = tuple[History, str]


@contextmanager
def open_session(name: str, folders: list[str], indexed: bool) -> Iterator[Opened]:
    """Gives a history that holds the session, and the session's id, or "" for the whole history.

    `name` is a name that the user gave, the start of an id, a path, or "" for the latest session.
    """
    with open_index(indexed) as index:
        yield _opened(name, folders, index)


def _opened(name: str, folders: list[str], index: Index) -> Opened:
    path = Path(os.path.expanduser(name))
    if os.sep not in name and not name.endswith(CLAUDE_CODE.suffix) and not os.path.isfile(name):
        return _by_name(name, folders, index)
    if not name.endswith(CLAUDE_CODE.suffix) and not os.path.exists(path):
        with suppress(claude_sessions.NoSessionError):  # people name sessions after git branches
            return _by_name(name, folders, index)
    return _at_path(path, index)


def _by_name(name: str, folders: list[str], index: Index) -> Opened:
    if folders:
        return claude_sessions.load_session(name, folders, index)
    return _in_default_places(name, index)


def _at_path(path: Path, index: Index) -> Opened:
    clients = list(CLIENTS.values())
    files = find_files(clients, [os.path.realpath(path)], [])
    if all(file.client is CLAUDE_CODE for file in files) and not (path.is_file() and not files):
        return claude_sessions.load_path(path, index)
    history = load_history(clients, index, [path])
    return history, _latest(history)[1]


def _in_default_places(name: str, index: Index) -> Opened:
    """Claude Code is asked first, as it can open a session without reading all the others."""
    try:
        own = claude_sessions.load_session(name, default_places(CLAUDE_CODE), index)
    except claude_sessions.NoSessionError:
        others = _other_clients(index, 0)
        if session := claude_sessions.session_named(name, others):
            return others, session
        sessions = {
            s for each in others.sources() for s in each.digest.sessions if s.startswith(name)
        }
        if not sessions:
            raise
        if not name:
            return others, _latest(others)[1]
        if name in sessions:  # a label can be the start of another
            return others, name
        claude_sessions.require_one(sessions, name)
        return others, sessions.pop()
    if not name:
        own_at = _latest(own[0])[0]
        at, session = _latest(others := _other_clients(index, own_at))
        if at > own_at:
            return others, session
    return own


def _other_clients(index: Index, since: float) -> History:
    """The history of each other client that has written a file since that time."""
    history, places, files = History(index), [], []
    for client in CLIENTS.values():
        if client is not CLAUDE_CODE:
            found = find_files([client], own_places := default_places(client), history.warnings)
            if not since or any(file.modified_at > since for file in found):
                places += own_places
                files += found
    history.load(places, files)
    return history


def _latest(history: History) -> tuple[float, str]:
    """The time and the session of the latest request."""
    ends = ((each.digest.end, each.digest.sessions[-1]) for each in history.sources())
    return max(ends, default=(0, ""))
