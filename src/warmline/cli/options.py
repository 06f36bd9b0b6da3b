"""Options and argument types that several commands share, with their shell completions.

Completions run on a keystroke, so they read little and print no errors.
"""

import os
import sys
import time
from contextlib import suppress
from heapq import nlargest
from pathlib import Path, PurePath
from typing import Any

import click
from click.shell_completion import CompletionItem

from warmline.errors import WarmlineError
from warmline.wording.quantities import parse_duration, printable, short_id
from warmline.wording.times import parse_past, phrases

ID_LENGTH = 8
MOST_OFFERED = 30

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def live_sessions(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    from warmline.analysis.names import session_names
    from warmline.analysis.status import live_threads
    from warmline.store.database import reading

    projects = {}
    with suppress(WarmlineError, OSError), reading() as db:
        projects = {thread.session: PurePath(thread.project).name for thread in live_threads(db)}
        names = session_names(db)
        projects |= {names[id_]: project for id_, project in projects.items() if id_ in names}
    return _offers(projects, typed)


def past_sessions(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """Offers the latest matching sessions. If none matches, the shell completes a path."""
    from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE, SUFFIX

    latest: list[Path] = []
    with suppress(OSError):
        files = (
            path
            for folder in CLAUDE_CODE.default_places()
            for path in folder.glob(f"*/*{SUFFIX}")
            if path.name.startswith(typed) and not path.name.startswith("agent-")
        )
        latest = nlargest(MOST_OFFERED, files, key=lambda path: path.lstat().st_mtime)
    offers = _offers({path.stem: path.parent.name.strip("-") for path in latest}, typed)
    return offers or [CompletionItem(typed, type="file")]


def setting_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    from warmline.store.setting_keys import KEYS

    return [
        CompletionItem(name, help=key.meaning.partition(". ")[0])
        for name, key in KEYS.items()
        if name.startswith(typed)
    ]


def _offers(projects: dict[str, str], typed: str) -> list[CompletionItem]:
    """Offers only ids with no special characters, because the shell inserts them unquoted."""
    return [
        CompletionItem(
            session if len(typed) >= ID_LENGTH else short_id(session),
            help=printable(project, ""),
        )
        for session, project in projects.items()
        if session.startswith(typed) and session.replace("-", "").replace("_", "").isalnum()
    ]


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        seconds = parse_duration(value)
        if seconds is None:
            self.fail(f"{value!r} is not a duration. Write it like 90m, 3h or 1h30m.", param, ctx)
        return seconds


class Moment(click.ParamType[float]):
    """A local day or time, an ISO 8601 time, or a duration back from now."""

    name = "when"

    def __init__(self, ends_the_day: bool) -> None:
        self._ends_the_day = ends_the_day

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if isinstance(value, float):
            return value
        at = parse_past(value, time.time(), self._ends_the_day)
        if at is None:
            fix = "Write it like 7d, 12h, yesterday, 09:00, 2026-12-31 or 2026-12-31T09:00."
            self.fail(f"{value!r} is not a time. {fix}", param, ctx)
        return at


def with_times_joined(args: list[str]) -> list[str]:
    """Joins the words of `--since 3 days ago` into one value, so that it needs no quotes."""
    for number, word in enumerate(args, 1):
        if word in ("--since", "--until"):
            for phrase, rest in phrases(args[number:]):
                if parse_past(phrase, time.time()) is not None:
                    return [*args[:number], phrase, *with_times_joined(rest)]
    return args


def require_posix(what: str) -> None:
    if sys.platform == "win32":
        raise WarmlineError(f"{what} needs Linux, macOS or WSL. On Windows, the reports work.")


def this_session() -> str:
    """The session in which `/warmline` was typed, if it was."""
    return os.environ.get("WARMLINE_SESSION", "")
