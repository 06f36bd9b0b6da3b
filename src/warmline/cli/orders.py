"""Parses the target of `hold`, `pause` and `resume`, and saves the order."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from warmline.cli.completions import live_sessions
from warmline.cli.options import this_session
from warmline.errors import WarmlineError
from warmline.store.controls import Control, Mode, Target, TargetKind, announce_change, save_control

if TYPE_CHECKING:
    from rich.text import Text


def target_options(command: Callable[..., None]) -> Callable[..., Any]:
    name = click.argument(
        "words", metavar="[SESSION|PROJECT]", nargs=-1, shell_complete=live_sessions
    )
    return name(target_flags(command))


def target_flags(command: Callable[..., None]) -> Callable[..., Any]:
    for decorate in (
        click.option("--all", "everything", is_flag=True, help="Every session."),
        click.option("--project", metavar="FOLDER", help="This project, with its worktrees."),
        click.option(
            "--session",
            metavar="NAME",
            help="This session, by its name or the start of its id.",
            shell_complete=live_sessions,
        ),
    ):
        command = decorate(command)
    return command


def give_order(mode: Mode, duration_s: float | None = None, **typed: Any) -> None:
    from warmline.views.terminal import show

    show(*place_order(chosen_target(mode, **typed), mode, duration_s))


def chosen_target(
    mode: Mode, *, words: Sequence[str], session: str | None, project: str | None, everything: bool
) -> Target:
    """`words` are joined, so that a name with spaces needs no quotes."""
    from warmline.analysis.holds import find_target, nearest_target
    from warmline.store.database import reading

    name = " ".join(words) if words else None
    names = [given for given in (name, session, project) if given is not None]
    if len(names) + everything > 1 or "" in names:
        raise click.UsageError("Name one target: a session, a project or --all.")
    with reading() as db:
        if project and Path(project).is_dir():
            return Target(TargetKind.PROJECT, str(Path(project).resolve()))
        if names:
            kind = TargetKind.SESSION if session else TargetKind.PROJECT if project else None
            target = find_target(db, names[0], kind)
            if session and target.scope is not TargetKind.SESSION:
                raise click.UsageError(f"{session!r} is a project, not a session. Use --project.")
            return target
        if this_session() and not everything:
            return Target(TargetKind.SESSION, this_session())
        if mode is Mode.HOLD and not everything:
            return nearest_target(db)  # a hold spends money, so it never defaults to all
        return Target(TargetKind.ALL)


def place_order(target: Target, mode: Mode, duration_s: float | None = None) -> list["Text"]:
    """Saves an order, and returns lines that describe it and its effect on each session."""
    from rich.text import Text

    from warmline.analysis.holds import effects
    from warmline.analysis.names import session_names
    from warmline.analysis.status import is_installed
    from warmline.core.reasons import Reason
    from warmline.store.database import writing
    from warmline.store.settings import load_settings
    from warmline.views.holds import describe_order

    now = time.time()
    control = Control(target, mode, duration_s and now + duration_s)
    with writing() as db:
        save_control(db, control)
        affected = effects(db, control, now)
        reasons = {each.decision.reason for each in affected} - {Reason.NO_REQUEST_YET}
        if mode is Mode.HOLD and reasons == {Reason.UNINSTALLED} and not is_installed():
            raise WarmlineError("warmline was uninstalled. `warmline install` brings it back.")
        if mode is Mode.HOLD and not reasons:
            load_settings()  # there is no session whose line would say that they are broken
        names = session_names(db)
    announce_change()
    lines = describe_order(control, affected, names, now)
    if mode is Mode.HOLD and not reasons and not is_installed():
        lines.append(Text("Claude Code's sessions get no beats until `warmline install`."))
    return lines
