"""Short names for projects, no two of them alike."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import PurePath


def place_labels(projects: set[str]) -> dict[str, str]:
    """Each project's path, with ~ for a home folder."""
    return _labels(projects, lambda project: [_place(project)])


def folder_labels(projects: set[str]) -> dict[str, str]:
    """The shortest end of each project's path."""
    return _labels(projects, _endings)


def _labels(projects: set[str], choices: Callable[[str], list[str]]) -> dict[str, str]:
    """Gives each project its first choice that fits no other project, or else its whole path."""
    wanted = {project: choices(project) for project in projects}
    uses = Counter(label for labels in wanted.values() for label in set(labels))
    return {
        project: next((label for label in labels if uses[label] == 1), project or "no folder")
        for project, labels in wanted.items()
    }


def _endings(project: str) -> list[str]:
    """For ~/work/api, these are api, work/api and ~/work/api."""
    parts = PurePath(_place(project)).parts
    return [str(PurePath(*parts[start:])) for start in reversed(range(len(parts)))]


def _place(project: str) -> str:
    """Shortens a home folder to ~, because its name identifies a person and not a project."""
    return re.sub(r"^/(home|Users)/[^/]+", "~", project) or "no folder"
