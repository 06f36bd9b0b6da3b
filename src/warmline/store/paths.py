"""The paths of warmline's folders, the client's and a project's, and private writes to files."""

import os
import re
from functools import lru_cache
from pathlib import Path

from warmline.store.home import home_folder

_WORKTREE = re.compile(r"[/\\](?:\.claude[/\\]worktrees|\.worktrees)[/\\].*")
_GIT_LINK = re.compile(r"gitdir: (.*?)(?:[/\\]\.(?:git|bare))?[/\\]worktrees[/\\][^/\\]+")
LINK_BYTES = 4096


def home() -> Path:
    """The folder for all of warmline's state and settings."""
    return Path(home_folder())


def client_config_dirs() -> list[Path]:
    """The client's config folders. CLAUDE_CONFIG_DIR replaces the defaults and may list several."""
    if listed := os.environ.get("CLAUDE_CONFIG_DIR"):
        return [Path(part.strip()).expanduser() for part in listed.split(",") if part.strip()]
    xdg = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [Path.home() / ".claude", xdg / "claude"]


def touch_private(path: Path) -> Path:
    """Create a missing state file and its folders, readable only by their owner."""
    # Closing a descriptor would drop the locks that SQLite holds on the file in this process.
    if not path.exists():
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600)
    return path


def write_private(path: Path, data: bytes) -> None:
    """Replace a state file whole, so that no reader and no crash sees half of it."""
    draft = touch_private(path.with_name(f".{path.name}.{os.urandom(4).hex()}"))
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        # The error for a full disk has no path, so this adds it.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def without_worktree(folder: str) -> str:
    """Judges by the path alone, so it also serves for a folder that is gone."""
    return _WORKTREE.sub("", folder) or folder


@lru_cache(maxsize=4096)
def repository_of(folder: str) -> str:
    """The main checkout of the repository that holds a folder, or else the folder itself.

    The search stops below the home folder, which may be a repository of dotfiles.
    """
    folder = place = without_worktree(folder)
    home = os.path.expanduser("~")
    while os.path.isabs(place) and place not in (home, os.path.dirname(place)):
        mark = os.path.join(place, ".git")
        if os.path.isdir(mark):
            return place
        if os.path.isfile(mark):
            return _main_checkout(mark) or place
        place = os.path.dirname(place)
    return folder


def _main_checkout(link: str) -> str | None:
    try:
        with open(link, encoding="utf-8", errors="replace") as file:
            match = _GIT_LINK.fullmatch(file.read(LINK_BYTES).strip())
    except OSError:
        return None
    return os.path.normpath(os.path.join(os.path.dirname(link), match[1])) if match else None
