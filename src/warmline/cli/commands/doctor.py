"""`doctor`: checking that warmline works, and that the set-up does not waste the cache."""

import sys
import time
from pathlib import Path

import click

from warmline.cli import histories
from warmline.cli.options import json_option, live_sessions

EDITS = ["model", "tools", "mcp", "claude-md", "skill", "any"]
EVERY_RULE = "all"


@click.command("doctor")
@histories.paths_argument
@click.option("--beat", is_flag=True, help="Have a live session send one verified beat now.")
@click.option(
    "--session",
    default="",
    metavar="ID",
    shell_complete=live_sessions,
    help="The session for --beat.",
)
@click.option("--tools", "lists_tools", is_flag=True, help="Size all that goes with every request.")
@click.option(
    "--before",
    type=click.Choice(EDITS, case_sensitive=False),
    metavar="[KIND]",
    is_flag=False,
    flag_value="any",
    help=f"Price an edit now, across all warm sessions: {', '.join(EDITS)}.",
)
@click.option(
    "--fix",
    metavar="[RULE]",
    is_flag=False,
    flag_value=EVERY_RULE,
    help="Show each edit to settings.json that mends a finding, and ask whether to make it.",
)
@click.option(
    "--undo", metavar="[RULE]", is_flag=False, flag_value=EVERY_RULE, help="Take a fix back."
)
@click.option("-y", "--yes", is_flag=True, help="With --fix or --undo, ask nothing.")
@histories.demo_option
@json_option
def doctor_command(
    paths: tuple[Path, ...],
    beat: bool,
    session: str,
    lists_tools: bool,
    before: str | None,
    fix: str | None,
    undo: str | None,
    yes: bool,
    demo: bool,
    as_json: bool,
) -> None:
    """Check that warmline works and your set-up suits the cache.

    Each finding has its evidence, its cost in a month of your work, and the fix. Nothing is sent
    without --beat, or changed without --fix or --undo. It exits with 1 if a check fails. Given a
    PATH, it judges only those transcripts.

    \b
      warmline doctor
      warmline doctor --fix
      warmline doctor --undo compaction-window
      warmline doctor --beat
      warmline doctor --before claude-md
      warmline doctor --tools
    """
    modes = [mode for mode in (before, fix, undo) if mode is not None] + ["beat"] * beat
    if len(modes) + lists_tools > 1:
        raise click.UsageError("Give only one of --fix, --undo, --beat, --tools and --before.")
    if modes and (paths or demo):
        raise click.UsageError(
            "--fix, --undo, --beat and --before are about this machine. Give no PATH or --demo."
        )
    if session and not beat:
        raise click.UsageError("--session chooses the session for --beat. Give both.")
    if yes and fix is None and undo is None:
        raise click.UsageError("--yes answers the questions of --fix or --undo. Give one of those.")
    if before:
        _forecast(before, as_json)
    elif fix is not None:
        _fix(_rule_named(fix), yes, as_json)
    elif undo is not None:
        _undo(_rule_named(undo), yes, as_json)
    else:
        _check(paths, demo, session if beat else None, lists_tools, as_json)


def _check(
    paths: tuple[Path, ...], demo: bool, beaten: str | None, lists_tools: bool, as_json: bool
) -> None:
    from warmline.analysis.doctor import checkup
    from warmline.cli.check_beat import check_beat
    from warmline.views.doctor import render_checkup
    from warmline.views.json import show_json
    from warmline.views.terminal import show

    sent = None if beaten is None else check_beat(beaten)
    is_own = not (paths or demo or lists_tools)
    with histories.opened(paths, demo, "" if paths else "claude") as history:
        result = checkup(history, time.time(), is_own, sent, demo)
    if as_json:
        show_json(result)
    else:
        show(render_checkup(result, lists_tools))
    if not result.ok and not lists_tools:
        sys.exit(1)


def _forecast(kind: str, as_json: bool) -> None:
    from warmline.analysis.doctor import edit_forecast
    from warmline.clients.claude_code.doctor.edits import KINDS
    from warmline.views.doctor import render_forecast
    from warmline.views.json import show_json
    from warmline.views.terminal import show

    with histories.opened(client="claude") as history:
        result = edit_forecast(history, KINDS if kind == "any" else [kind], time.time())
    if as_json:
        show_json(result)
    else:
        show(render_forecast(result))


def _rule_named(typed: str) -> str:
    """Returns "" for every rule."""
    from warmline.clients.claude_code.doctor.rules import RULES

    names, name = [rule.name for rule in RULES], typed.strip().lower().replace("_", "-")
    if name not in (*names, EVERY_RULE):
        raise click.UsageError(f"There is no rule {typed!r}. The rules are: {', '.join(names)}.")
    return "" if name == EVERY_RULE else name


def _fix(rule: str, yes: bool, as_json: bool) -> None:
    from warmline.analysis.doctor import proposals
    from warmline.clients.claude_code.doctor.edits import make_fix
    from warmline.views.doctor import describe_fixed, nothing_to_fix, render_proposal
    from warmline.views.json import show_json
    from warmline.views.terminal import show

    with histories.opened(client="claude") as history:
        found = proposals(history, rule, time.time())
    offered, fixed = [each for each in found if each.finding.edits], []
    for proposal in offered:
        show(render_proposal(proposal), stderr=as_json)
        if yes or _agrees("Make this edit?"):
            make_fix(proposal.finding, time.time())
            fixed.append(proposal.finding.rule)
            show(describe_fixed(proposal.finding), "", stderr=as_json)
    if not offered:
        show(nothing_to_fix(rule, [each.finding for each in found]), stderr=as_json)
    if as_json:
        show_json({"proposals": offered, "fixed": fixed})
    if rule and found and not offered:
        sys.exit(1)


def _undo(rule: str, yes: bool, as_json: bool) -> None:
    from warmline.analysis.doctor import undo_proposals
    from warmline.clients.claude_code.doctor.edits import undo_fix
    from warmline.views.doctor import describe_undone, render_undo
    from warmline.views.json import show_json
    from warmline.views.terminal import show

    with histories.opened(client="claude") as history:
        found = undo_proposals(history, rule, time.time())
    undone = []
    for fix, estimate in found:
        show(render_undo(fix, estimate), stderr=as_json)
        if yes or _agrees("Take this edit back?"):
            undone.append(undo_fix(fix))
            show(describe_undone(undone[-1]), "", stderr=as_json)
    if not found:
        show(f"doctor has made no {f'{rule} ' * bool(rule)}fix to undo.", stderr=as_json)
    if as_json:
        show_json({"undone": undone})


def _agrees(question: str) -> bool:
    """Asks only at a terminal. A session's `/warmline` has none, and nor has a script."""
    if sys.stdin and sys.stdin.isatty():
        return click.confirm(question, err=True)
    click.echo("Nothing was changed. Add --yes to go ahead.\n", err=True)
    return False
