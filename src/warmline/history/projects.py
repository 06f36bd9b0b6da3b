"""Gives each request its project. A project is a repository, with all of its worktrees."""

from collections.abc import Callable, Sequence

from warmline.core.request import Request


def settle_projects(requests: Sequence[Request], project_of: Callable[[str], str]) -> None:
    """Replaces each request's folder with its project."""
    for folder in {request.project for request in requests}:
        if (project := project_of(folder)) != folder:
            for request in requests:
                if request.project == folder:
                    request.project = project
