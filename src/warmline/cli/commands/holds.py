"""`hold`, `pause` and `resume`: the user's orders about when to beat."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from warmline.cli.options import live_sessions, this_session
from warmline.core.limits import LONGEST_HOLD_S
from warmline.errors import WarmlineError
from warmline.store.controls import Control, Mode, Target, TargetKind, announce_change, save_control
from warmline.wording.times import parse_wait, phrases

if TYPE_CHECKING:
    from rich.text import Text


OFFERED_S = (1800, 2 * 3600, 8 * 3600)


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
    from warmline.store.controls import copy_pauses
    from warmline.store.database import writing
    from warmline.store.settings import load_settings
    from warmline.views.status import describe_order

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
        copy_pauses(db, now)
    announce_change()
    lines = describe_order(control, affected, names, now)
    if mode is Mode.HOLD and not reasons and not is_installed():
        lines.append(Text("Claude Code's sessions get no beats until `warmline install`."))
    return lines


@click.command("hold")
@click.argument(
    "words", nargs=-1, metavar="DURATION [SESSION|PROJECT]", shell_complete=live_sessions
)
@target_flags
def hold_command(words: tuple[str, ...], **target: Any) -> None:
    """Keep sessions warm for a time, even if beats may not pay.

    With no target, holds the sessions of this folder. With no time, shows what holds would cost.
    The daily budget still applies, beats stop when a usage limit is 98% full, and a cache that is
    already cold stays cold.

    \b
      warmline hold 3h
      warmline hold until 14:00
      warmline hold 90m login-fix
      warmline hold 8 hours --all
    """
    if not words:
        _show_offers(target)
        raise SystemExit(2)
    duration_s, names = _duration_and_names(words)
    if not 0 < duration_s <= LONGEST_HOLD_S:
        raise click.BadParameter("Choose a time above 0, and at most 7d.", param_hint="DURATION")
    give_order(Mode.HOLD, duration_s, words=names, **target)


def _show_offers(typed: dict[str, Any]) -> None:
    from warmline.analysis.holds import HoldEffect, effects
    from warmline.store.database import reading
    from warmline.views.status import describe_offers
    from warmline.views.terminal import show

    now = time.time()
    offers: dict[float, list[HoldEffect]] = {hold_s: [] for hold_s in OFFERED_S}
    with suppress(WarmlineError), reading() as db:  # with no session at hand, there are no prices
        target = chosen_target(Mode.HOLD, words=(), **typed)
        offers = {s: effects(db, Control(target, Mode.HOLD, now + s), now) for s in OFFERED_S}
    show(*describe_offers(offers, now), stderr=True)


def _duration_and_names(words: tuple[str, ...]) -> tuple[float, list[str]]:
    for phrase, rest in phrases(words):
        if (duration_s := parse_wait(phrase, time.time())) is not None:
            return duration_s, rest
    for at in range(1, len(words)):  # the name came first
        if (duration_s := parse_wait(" ".join(words[at:]), time.time())) is not None:
            return duration_s, list(words[:at])
    if words[0].lower() in ("off", "stop", "end", "cancel"):
        raise WarmlineError(f"`{' '.join(['warmline resume', *words[1:]])}` ends a hold.")
    raise WarmlineError(
        f"{' '.join(words)!r} is not a duration.\n"
        "Try `warmline hold 90m`, `warmline hold 3 hours` or `warmline hold until 14:00`."
    )


@click.command("pause")
@target_options
def pause_command(**target: Any) -> None:
    """Stop beats until `warmline resume`.

    With no target, pauses every session. A repository's worktrees are paused with it.

    \b
      warmline pause
      warmline pause login-fix
      warmline pause ~/code/shop
    """
    give_order(Mode.PAUSE, **target)


@click.command("resume")
@target_options
@click.option(
    "--check-ledger",
    is_flag=True,
    help="First check warmline's records; replace them if damaged.",
)
def resume_command(check_ledger: bool, **target: Any) -> None:
    """End a pause or a hold, so that beats go when they pay.

    With no target, ends them all. Beats that have stopped because they kept missing get a new try.

    \b
      warmline resume
      warmline resume login-fix
    """
    from warmline.cli.histories import warn
    from warmline.store.controls import end_rests
    from warmline.store.database import set_aside_if_damaged

    if check_ledger and (notice := set_aside_if_damaged()):
        warn([notice])
    end_rests(time.time())
    give_order(Mode.RESUME, **target)
