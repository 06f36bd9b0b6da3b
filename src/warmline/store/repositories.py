"""Finds the repository of a working folder, so that its worktrees count as one project."""

import os
import re
from functools import lru_cache

_WORKTREE = re.compile(r"[/\\](?:\.claude[/\\]worktrees|\.worktrees)[/\\].*")
_GIT_LINK = re.compile(r"gitdir: (.*?)(?:[/\\]\.(?:git|bare))?[/\\]worktrees[/\\][^/\\]+")
LINK_BYTES = 4096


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
