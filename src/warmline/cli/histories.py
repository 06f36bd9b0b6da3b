"""The options, checks and progress bar shared by the commands that read transcripts."""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from warmline.cli.options import Moment
from warmline.errors import WarmlineError

if TYPE_CHECKING:
    from warmline.history.reader import History, Progress, Scope

QUIET_BYTES = 200 << 20  # a smaller scan is over before a bar could be read


def _project(ctx: click.Context, param: click.Parameter, value: str) -> str:
    is_path = value in (".", "..") or value.startswith(("~", f".{os.sep}", f"..{os.sep}"))
    if not is_path and not os.path.isabs(value):
        return value
    from warmline.store.paths import repository_of

    return repository_of(os.path.abspath(os.path.expanduser(value)))


paths_argument = click.argument(
    "paths", nargs=-1, type=click.Path(readable=False, path_type=Path), metavar="[PATH]..."
)
since_option = click.option(
    "--since",
    type=Moment(ends_the_day=False),
    default=0.0,
    help="From this time on: 7d, yesterday, 2026-12-31.",
)
until_option = click.option(
    "--until",
    type=Moment(ends_the_day=True),
    default=inf,
    help="Up to this time, or through this day.",
)
project_option = click.option(
    "--project",
    default="",
    metavar="NAME",
    callback=_project,
    help="Only this project: a part of its path, or a folder such as `.`.",
)
client_option = click.option(
    "--client",
    default="",
    metavar="NAME",
    callback=lambda ctx, param, value: value.strip().lower(),
    help="Only this client: claude, codex, opencode, pi, or api for the library and proxy.",
)
demo_option = click.option("--demo", is_flag=True, help="Use a built-in, made-up history.")


class Selection(NamedTuple):
    """The history that a command was asked about, and the part of it that counts."""

    paths: tuple[Path, ...]
    demo: bool
    client: str
    scope: "Scope"

    def opened(self) -> AbstractContextManager["History"]:
        return opened(self.paths, self.demo, self.client)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that make a `Selection`, which becomes its first argument."""

    @wraps(command)
    def select(paths: tuple[Path, ...], demo: bool, client: str, **rest: Any) -> None:
        from warmline.history.reader import Scope

        scope = Scope(rest.pop("since"), rest.pop("until"), rest.pop("project"))
        if scope.since >= scope.until:
            raise click.UsageError("--since is not before --until, so no time is left. Swap them.")
        command(Selection(paths, demo, client, scope), **rest)

    decorated: Callable[..., None] = select
    for add in (demo_option, client_option, project_option, until_option, since_option):
        decorated = add(decorated)
    return paths_argument(decorated)


def check_output(output: Path | None, paths: Sequence[Path]) -> None:
    """Refuses an output path that may be a transcript, which is a conversation's only copy."""
    if output is None:
        return
    names = (output.name, os.path.realpath(output))
    is_read = output.is_file() and any(path.exists() and output.samefile(path) for path in paths)
    if is_read or any(name.lower().endswith((".jsonl", ".jsonl.zst", ".db")) for name in names):
        raise WarmlineError(
            f"{output} is a transcript, or is named like a transcript. Give --output another "
            "file. A history to read goes without --output."
        )


@contextmanager
def opened(paths: Sequence[Path] = (), demo: bool = False, client: str = "") -> Iterator["History"]:
    """Opens a history, and prints its warnings once the command is done with it."""
    from warmline.clients.registry import open_history

    if demo and paths:
        raise click.UsageError("--demo brings its own history. Give it or a path, not both.")
    with ExitStack() as stack:
        if gc.isenabled():  # reports make many objects and no cycles
            gc.disable()
            stack.callback(gc.enable)
            stack.callback(gc.freeze)  # or the next collection would go through all those objects
        if demo:
            paths = [stack.enter_context(demo_folder())]
        with progress_bar() as progress:
            history = stack.enter_context(
                open_history(paths, progress, indexed=not demo, client=client)
            )
        yield history
        # Freeing a large history is slow, and the process is about to end. A frozen cycle stays.
        cycle: list[object] = [history]
        cycle.append(cycle)
    warn(history.warnings)


@contextmanager
def demo_folder() -> Iterator[Path]:
    """Writes the demo's history. While that is open, the demo's ledger stands in for the user's."""
    from tempfile import TemporaryDirectory

    from warmline.clients.claude_code.transcripts.demo import write_demo

    own_home = os.environ.get("WARMLINE_HOME", "")
    with TemporaryDirectory() as folder:
        os.environ["WARMLINE_HOME"] = os.path.join(folder, "state")
        try:
            write_demo(config := Path(folder, "history"), time.time(), has_beats=True)
            click.echo("This is a demo. Its history is made up.\n", err=True)
            yield config
        finally:
            os.environ["WARMLINE_HOME"] = own_home


@contextmanager
def progress_bar() -> Iterator["Progress"]:
    with ExitStack() as stack:
        bars: list[Any] = []

        def advance(done: int, total: int) -> None:
            if total < QUIET_BYTES:
                return
            if not bars:
                label = f"Reading {total / 1e9:.1f} GB of transcripts"
                bar: Any = click.progressbar(length=total, label=label, file=sys.stderr)
                bars.append(stack.enter_context(bar))
            bars[0].update(done - bars[0].pos)

        yield advance


def warn(warnings: list[str]) -> None:
    if warnings:
        from warmline.views.terminal import plain

        for warning in dict.fromkeys(warnings):
            click.echo(f"Warning: {plain(warning).plain}", err=True)
