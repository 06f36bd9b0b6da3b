"""Finds the clients' history files."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from warmline.errors import WarmlineError
from warmline.history import limits
from warmline.history.client import Client

CANNOT_READ = "Cannot read"
OPENING_BYTES = 1 << 16


class File(Struct, frozen=True, gc=False):
    path: str
    client: Client
    size: int
    stamp: str  # changes whenever the bytes, or the parser that reads them, may have changed
    modified_at: float


def default_places(client: Client) -> list[str]:
    return list(dict.fromkeys(map(os.path.realpath, client.default_places())))


def given_places(clients: Sequence[Client], paths: Sequence[Path]) -> list[str]:
    places = []
    for given in paths:
        path = Path(os.path.realpath(os.path.expanduser(given)))
        if not path.exists():
            raise WarmlineError(
                f"{given} does not exist. Give a transcript ({clients[0].suffix}), or a folder of "
                "them."
            )
        if not path.is_dir() and not path.is_file():
            raise WarmlineError(f"{given} is not a regular file. Save it to one, and give that.")
        meanings = (client.places_for(path) for client in clients)
        places += next((each for each in meanings if each != [path]), [path])
    return list(dict.fromkeys(map(str, places)))


def find_files(clients: Sequence[Client], places: Iterable[str], warnings: list[str]) -> list[File]:
    """Each file once, however many links lead to it, with the client that owns it.

    A file that is named as a place goes to the first client if none owns or recognises it.
    """
    files: list[File] = []
    parsers = {client: parser_of(client) for client in clients}
    visited, pending = set(), [(place, owner_of(place, clients, True)) for place in places][::-1]
    while pending:
        path, client = pending.pop()
        try:
            status = os.stat(path)
            identity = (status.st_dev, status.st_ino or path)
            if identity in visited:
                continue
            visited.add(identity)
            is_file, is_folder = stat.S_ISREG(status.st_mode), stat.S_ISDIR(status.st_mode)
            if client and (is_file or is_folder) and (parts := client.parts(path)) is not None:
                files += (
                    File(
                        os.path.join(path, each.name),
                        client,
                        0,
                        f"{parsers[client]} {each.stamp}",
                        each.modified_at,
                    )
                    for each in parts
                )
            elif is_file:
                client, size = client or clients[0], status.st_size
                if size > limits.MOST_FILE_BYTES:
                    raise limits.too_large("it", limits.MOST_FILE_BYTES)
                stamp = f"{parsers[client]} {size} {status.st_mtime_ns} {status.st_ctime_ns}"
                files.append(File(path, client, size, stamp, status.st_mtime))
            elif is_folder:
                with os.scandir(path) as entries:
                    found = [
                        (e.path, c)
                        for e in entries
                        if (c := owner_of(e.path, clients)) or e.is_dir()
                    ]
                pending += sorted(found, reverse=True)
        except OSError as error:
            is_gone = isinstance(error, FileNotFoundError | NotADirectoryError)
            if not is_gone or os.path.islink(path):
                warnings.append(cannot_read(path, error))
    return files


def owner_of(path: str, clients: Sequence[Client], is_named: bool = False) -> Client | None:
    """Where several clients own a file, its name decides, or else its first bytes.

    A file that the user named can have any name, and so all clients are asked about it.
    """
    if len(clients) == 1:
        return clients[0] if clients[0].owns(path) else None
    owners = [client for client in clients if client.owns(path)]
    if len(owners) == 1 or not (owners or is_named):
        return next(iter(owners), None)
    name = os.path.basename(path)
    for client in owners:
        if client.usual_name and client.usual_name.fullmatch(name):
            return client
    return recognised_by(path, owners or clients) or next(iter(owners), None)


def recognised_by(path: str, clients: Sequence[Client]) -> Client | None:
    """The client whose format a file opens with. The first client has the loosest test."""
    start = _opening(path)
    return next((c for c in reversed(clients) if c.opening and c.opening.search(start)), None)


def has_unknown_format(path: str, clients: Sequence[Client]) -> bool:
    """A file whose first line is unfinished cannot be judged yet."""
    return b"\n" in _opening(path) and not recognised_by(path, clients)


def _opening(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):  # opening a pipe would wait for its writer
            with open(path, "rb") as file:
                return file.read(OPENING_BYTES)
    return b""


def check_size(files: list[File]) -> None:
    size = sum(file.size for file in files)
    if len(files) > limits.MOST_HISTORY_FILES or size > limits.MOST_HISTORY_BYTES:
        raise WarmlineError(
            f"This history has {len(files):,} files and {size >> 30:,} GB, and the limit is "
            f"{limits.MOST_HISTORY_FILES:,} files or {limits.MOST_HISTORY_BYTES >> 30} GB. Give "
            "a PATH to a part of it, or move old transcripts away."
        )


def parser_of(client: Client) -> str:
    return f"{client.name} {client.parser_version}"


def cannot_read(path: str, error: OSError) -> str:
    return f"{CANNOT_READ} {path}: {error.strerror}."
