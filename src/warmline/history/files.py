"""Where the transcripts are."""

import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from warmline.errors import WarmlineError
from warmline.store.paths import client_config_dirs

SUFFIX = ".jsonl"
CANNOT_READ = "Cannot read"


class File(Struct, frozen=True, gc=False):
    path: str
    size: int
    stamp: str  # changes whenever the bytes may have
    modified_at: float


def project_folders() -> list[str]:
    real = (os.path.realpath(folder / "projects") for folder in client_config_dirs())
    return list(dict.fromkeys(real))


def given_places(paths: Sequence[Path]) -> list[str]:
    """A session's file stands for its subagents too, and a config folder for its projects."""
    places = []
    for given in paths:
        path = Path(os.path.realpath(os.path.expanduser(given)))
        if not path.exists():
            raise WarmlineError(
                f"{given} does not exist. Give a transcript ({SUFFIX}), or a folder of them."
            )
        if not path.is_dir() and not path.is_file():
            raise WarmlineError(f"{given} is not a regular file. Save it to one, and give that.")
        is_config = (path / "projects").is_dir() and (path / "settings.json").is_file()
        places.append(str(path / "projects" if is_config else path))
        if path.is_file() and path.with_suffix("").is_dir():
            places.append(str(path.with_suffix("")))
    return list(dict.fromkeys(places))


def find_files(places: Iterable[str], warnings: list[str]) -> list[File]:
    """Each file once, however many links lead to it."""
    files, visited, pending = [], set(), list(places)[::-1]
    while pending:
        path = pending.pop()
        try:
            status = os.stat(path)
            identity = (status.st_dev, status.st_ino or path)
            if identity in visited:
                continue
            visited.add(identity)
            if stat.S_ISREG(status.st_mode):
                stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                files.append(File(path, status.st_size, stamp, status.st_mtime))
            elif stat.S_ISDIR(status.st_mode):
                with os.scandir(path) as entries:
                    found = [e.path for e in entries if e.name.endswith(SUFFIX) or e.is_dir()]
                pending += sorted(found, reverse=True)
        except OSError as error:
            is_gone = isinstance(error, FileNotFoundError | NotADirectoryError)
            if not is_gone or os.path.islink(path):
                warnings.append(cannot_read(path, error))
    return files


def cannot_read(path: str, error: OSError) -> str:
    return f"{CANNOT_READ} {path}: {error.strerror}."
