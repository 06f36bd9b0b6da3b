import time
from contextlib import ExitStack

import click

from warmline.cli import histories
from warmline.cli.completions import past_sessions
from warmline.cli.options import json_option, this_session


@click.command("show")
@click.argument("session", default="", shell_complete=past_sessions)
@click.option("--all", "show_all", is_flag=True, help="Draw every request, beat and subagent.")
@histories.demo_option
@json_option
def command(session: str, show_all: bool, demo: bool, as_json: bool) -> None:
    """Chart one session, with its gaps, beats and collapses.

    SESSION is a session's name, the start of its id, or a path. Without it, the latest is shown.

    \b
      warmline show
      warmline show 1e53815b --all
    """
    from warmline.analysis.sent_beats import read_whole_beats
    from warmline.analysis.timeline import timeline
    from warmline.clients.sessions import open_session
    from warmline.store.settings import load_settings

    prices = load_settings().prices
    with ExitStack() as stack:
        folders = [str(stack.enter_context(histories.demo_folder()))] if demo else []
        name = session.strip() or ("" if demo else this_session())
        history, session = stack.enter_context(open_session(name, folders, indexed=not demo))
        beats = read_whole_beats(time.time(), history.warnings, session)
        result = timeline(history, session, prices, beats)
    histories.warn(history.warnings)
    if as_json:
        from warmline.views.json import show_json

        show_json(result)
    else:
        from warmline.views.terminal import show
        from warmline.views.timeline import render_timeline

        show(render_timeline(result, show_all))
