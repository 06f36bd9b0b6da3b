"""`doctor`: checking that warmline works, and that the set-up does not waste the cache."""

import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from warmline.cli import histories
from warmline.cli.options import json_option, live_sessions

EDITS = ["model", "tools", "mcp", "claude-md", "skill", "any"]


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
@click.option("--tools", "lists_tools", is_flag=True, help="Size every tool in the fixed prefix.")
@click.option(
    "--before",
    type=click.Choice(EDITS, case_sensitive=False),
    metavar="[KIND]",
    is_flag=False,
    flag_value="any",
    help=f"Price an edit now, across all warm sessions: {', '.join(EDITS)}.",
)
@histories.demo_option
@json_option
def doctor_command(
    paths: tuple[Path, ...],
    beat: bool,
    session: str,
    lists_tools: bool,
    before: str | None,
    demo: bool,
    as_json: bool,
) -> None:
    """Check that warmline works and your set-up suits the cache.

    Each finding has its evidence, its cost over your last week of work, and the fix. Nothing is
    sent without --beat. It exits with 1 if a check fails. Given a PATH, it judges only those
    transcripts.

    \b
      warmline doctor
      warmline doctor --beat
      warmline doctor --before claude-md
      warmline doctor --tools
    """
    is_own = not paths and not demo
    if beat + lists_tools + bool(before) > 1:
        raise click.UsageError("Give only one of --beat, --tools and --before.")
    if (beat or before) and not is_own:
        raise click.UsageError(
            "--beat and --before are about live sessions. Give no PATH or --demo."
        )
    if session and not beat:
        raise click.UsageError("--session chooses the session for --beat. Give both.")
    if before:
        _forecast(before, as_json)
        return

    from warmline.analysis.doctor import checkup
    from warmline.cli.check_beat import check_beat
    from warmline.views.doctor import render_checkup
    from warmline.views.json import show_json
    from warmline.views.terminal import show

    sent = check_beat(session) if beat else None
    with histories.opened(paths, demo, "" if paths else "claude") as history:
        result = checkup(history, time.time(), is_own and not lists_tools, sent, demo)
    if as_json:
        show_json(result)
    else:
        show(render_checkup(result, lists_tools))
    if not result.ok and not lists_tools:
        sys.exit(1)


def _forecast(kind: str, as_json: bool) -> None:
    from warmline.analysis.lookups import read_beats
    from warmline.clients.claude_code.doctor.edits import KINDS, forecast
    from warmline.clients.claude_code.program import client_version
    from warmline.errors import WarmlineError
    from warmline.store.settings import load_settings
    from warmline.views.doctor import render_forecast
    from warmline.views.json import show_json
    from warmline.views.terminal import show

    client, prices = None, load_settings().prices
    with suppress(WarmlineError):  # the transcripts give each warm session's version
        client = client_version()
    with histories.opened(client="claude") as history:
        now = time.time()
        beats = read_beats(now, history.warnings, since=now)
        result = forecast(KINDS if kind == "any" else [kind], history, prices, beats, client, now)
    if as_json:
        show_json(result)
    else:
        show(render_forecast(result))
