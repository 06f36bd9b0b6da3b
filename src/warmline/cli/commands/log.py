import time

import click

from warmline.cli.completions import live_sessions
from warmline.cli.histories import since_option, warn
from warmline.cli.options import json_option, this_session


@click.command("log")
@click.argument("words", metavar="[SESSION]", nargs=-1, shell_complete=live_sessions)
@since_option
@click.option(
    "-n", "most_rows", type=click.IntRange(1), default=30, show_default=True, help="Rows to show."
)
@json_option
def command(words: tuple[str, ...], since: float, most_rows: int, as_json: bool) -> None:
    """Show what warmline did, what that cost, and what it saved.

    SESSION is a session's name or the start of its id.

    \b
      warmline log --since yesterday
      warmline log login-fix --json
    """
    from warmline.analysis.log import read_log, whole_log
    from warmline.analysis.status import find_session
    from warmline.store.database import reading
    from warmline.views.json import stream_json
    from warmline.views.log import render_log
    from warmline.views.terminal import show

    now, session = time.time(), " ".join(words)
    with reading() as db:
        wanted = find_session(db, session) or this_session()
        log = read_log(db, now, since, wanted, most_rows)
        warn(log.warnings)
        if session and not (log.decisions or log.beats):
            warn([f"No session in this period is called {session!r}."])
        if as_json:
            stream_json(whole_log(log, db, now, wanted))
            return
    show(render_log(log, most_rows))
