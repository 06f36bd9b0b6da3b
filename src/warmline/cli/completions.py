"""Shell completion callbacks. They run on a keystroke, so they read little and print no errors."""

from contextlib import suppress
from heapq import nlargest
from pathlib import Path, PurePath

import click
from click.shell_completion import CompletionItem

from warmline.errors import WarmlineError
from warmline.wording.quantities import short_id

ID_LENGTH = 8
MOST_OFFERED = 30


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
            help="".join(filter(str.isprintable, project)),
        )
        for session, project in projects.items()
        if session.startswith(typed) and session.replace("-", "").replace("_", "").isalnum()
    ]
