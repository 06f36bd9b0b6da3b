"""Opens one session's transcripts, without reading the rest of the history."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE, SUFFIX
from warmline.clients.claude_code.transcripts.relatives import last_reply_at, relatives_of
from warmline.errors import WarmlineError
from warmline.history.digest import Entry, EntryHead
from warmline.history.files import File, find_files, given_places
from warmline.history.index import Index
from warmline.history.reader import History, load_history

MOST_NAMED = 5
MOST_AT_WORK = 20  # this many of the latest sessions are searched for still later subagents
TITLE_TAIL_BYTES = 1 << 16  # the client keeps repeating a title, so that it stays this near the end
_ID_START = re.compile(r"[0-9a-f]{8}[0-9a-f-]*")


class NoSessionError(WarmlineError):
    """Claude Code has no such session, though another client may."""


def load_path(path: Path, index: Index) -> tuple[History, str]:
    """A file's history and "", or else a folder's latest session and its id."""
    if path.is_dir() and os.path.isfile(f"{path}{SUFFIX}"):
        path = Path(f"{path}{SUFFIX}")
    if not path.is_dir():
        return load_history([CLAUDE_CODE], index, [path]), ""
    return load_session("", given_places([CLAUDE_CODE], [path]), index)


def load_session(name: str, folders: list[str], index: Index) -> tuple[History, str]:
    """A history that holds the session with this name or start of an id, and the session's id.

    With no name, it is the latest session.
    """
    history, files = History(index), _files(_session_files(folders), [])
    if name and not _ID_START.fullmatch(name):
        name = session_named(name, _likely_named(name, files, folders, index)) or name
    paths = _with_id(name, files, folders, index) if name else _latest(files)
    # If no file is called so, the id or the name may still be inside a file.
    places = [place for path in paths for place in _places_of(path)] or folders
    history.load(places, _files(places, history.warnings))
    name = name if paths else session_named(name, history) or name
    session = _session_in(history, name, paths, folders)
    records = [each for each in history.entries if _is_record_of(each, paths)]
    found = {each for one in records for each in relatives_of(one, history, folders, files)}
    if relatives := sorted(found - history.entries.keys()):
        history.load(places + relatives, _files(places + relatives, history.warnings))
        if not name and not any(_is_record_of(each.path, paths) for each in history.sources()):
            session = _session_in(history, name, [], folders)  # the latest file holds only copies
    tallies = (t for each in history.sources() for t in each.digest.tallies if t.session == session)
    if not any(tally.usage.cached_tokens for tally in tallies):
        # Only the other sessions can show whether this one's model has a cache.
        history.load(folders, _files(folders, history.warnings))
    return history, session


def session_named(name: str, history: History) -> str:
    """The id of the latest session to which the user gave this name, in any case, or else ""."""
    named = {session for session, given in history.names.items() if _is_same(given, name)}
    tallies = (tally for source in history.sources() for tally in source.digest.tallies)
    return max(((t.time, t.session) for t in tallies if t.session in named), default=(0, ""))[1]


def _is_same(given: str, name: str) -> bool:
    return given.casefold() == name.casefold()


def _likely_named(name: str, files: list[File], folders: list[str], index: Index) -> History:
    """The transcripts that the index has under this name, and the changed ones that end with it."""
    places, stamps = set(), {}
    for folder in folders:
        for path, stamp, entry in index.entries(folder, Entry):
            if entry := entry or index.rebuild_entry(path, stamp):
                stamps[path] = stamp
                if any(_is_same(given, name) for given in entry.names.values()):
                    places.add(path)
    changed = (file for file in files if stamps.get(file.path) != file.stamp)
    places |= {file.path for file in changed if name.casefold() in _title_row(file).casefold()}
    history = History(index)
    history.load(sorted(places), _files(places, []))
    return history


def _title_row(file: File) -> str:
    with suppress(OSError), open(file.path, "rb", buffering=0) as opened:
        opened.seek(max(0, file.size - TITLE_TAIL_BYTES))
        _, found, rest = opened.read(TITLE_TAIL_BYTES).rpartition(b'"customTitle"')
        return rest.partition(b"\n")[0].decode(errors="replace") if found else ""
    return ""


def _files(places: Iterable[str], warnings: list[str]) -> list[File]:
    return find_files([CLAUDE_CODE], places, warnings)


def _session_files(folders: list[str]) -> Iterator[str]:
    for folder in folders:
        for within in ("", "*", os.path.join("projects", "*")):
            pattern = os.path.join(glob.escape(folder), within, f"*{SUFFIX}")
            found = glob.iglob(pattern, include_hidden=True)
            yield from (path for path in found if not os.path.basename(path).startswith("agent-"))


def _with_id(name: str, files: list[File], folders: list[str], index: Index) -> list[Path]:
    indexed = (path for folder in folders for path, _, _ in index.entries(folder, EntryHead))
    paths = _starting(name, (file.path for file in files)) or _starting(name, indexed)
    require_one({path.stem for path in paths}, name)
    return sorted(path for path in paths if not path.name.startswith("agent-"))


def _starting(name: str, paths: Iterable[str]) -> set[Path]:
    return {Path(path) for path in paths if os.path.basename(path).startswith(name.lower())}


def _latest(files: list[File]) -> list[Path]:
    """The session with the latest reply. A file can be modified long after its last reply."""
    sessions = {file: file.path for file in files}
    for each in _newest_first(sessions)[:MOST_AT_WORK]:
        sessions |= dict.fromkeys(_files([each.path.removesuffix(SUFFIX)], []), each.path)
    latest: list[Path] = []
    latest_at = 0.0
    for file in _newest_first(sessions):
        if file.modified_at < latest_at:
            break
        with suppress(OSError):
            if (at := last_reply_at(file)) > latest_at:
                latest, latest_at = [Path(sessions[file])], at
    return latest


def _newest_first(files: Iterable[File]) -> list[File]:
    return sorted(files, key=lambda file: file.modified_at, reverse=True)


def _places_of(path: Path) -> list[str]:
    """Before 2.1, subagents' files lay beside their session's, with nothing in the name to tell."""
    return [str(path), str(path.with_suffix("")), *map(str, path.parent.glob(f"agent-*{SUFFIX}"))]


def _is_record_of(record: str, paths: list[Path]) -> bool:
    """If a file was deleted and made again, the index has its old record under its path."""
    return Path(record) in paths or Path(record).parent in paths


def _session_in(history: History, name: str, paths: list[Path], folders: list[str]) -> str:
    tallies = [
        tally
        for source in history.sources()
        if not paths or _is_record_of(source.path, paths)
        for tally in source.digest.tallies
        if paths or tally.session.startswith(name)
    ]
    if name and not paths:
        require_one({tally.session for tally in tallies}, name)
    if tallies:
        stems = {path.stem for path in paths}
        return max(tallies, key=lambda tally: (tally.session in stems, tally.time)).session
    if paths:
        raise WarmlineError(" ".join(history.warnings) or f"{paths[0]} holds no request yet.")
    if name:
        raise NoSessionError(
            f"No session's id starts with {name!r} in {', '.join(folders)}, and none has that "
            "name. `warmline audit --by session` lists them."
        )
    raise NoSessionError(
        f"There is no session in {', '.join(folders)}. Give a transcript's path, or try --demo."
    )


def require_one(ids: set[str], name: str) -> None:
    if len(ids) > 1:
        some = ", ".join(sorted(ids)[:MOST_NAMED]) + (", …" if len(ids) > MOST_NAMED else "")
        raise WarmlineError(
            f"{len(ids)} sessions start with {name!r}: {some}. Give more of the id."
        )
