"""`status`, `top` and `log`: what warmline is doing, and what it has done."""

import sys
import time

import click

from warmline.cli.histories import since_option, warn
from warmline.cli.options import json_option, live_sessions, this_session
from warmline.errors import WarmlineError


@click.command("status")
@click.argument("words", metavar="[SESSION]", nargs=-1, shell_complete=live_sessions)
@click.option("--all", "everything", is_flag=True, help="Inside a session, the others too.")
@json_option
def status_command(words: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Show what is warm, until when, and why.

    It lists open sessions and their subagents, API programs, and your usage limits. SESSION is a
    session's name or the start of its id.

    \b
      warmline status
      warmline status login-fix --json
    """
    from warmline.analysis.status import find_session, status
    from warmline.store.database import damage_notices, reading

    session = " ".join(words)
    with reading() as db:
        wanted = find_session(db, session) or ("" if everything else this_session())
        result = status(db, time.time(), wanted)
    if session and not result.threads:
        raise WarmlineError(f"No open session is called {session!r}. `warmline status` lists them.")
    if as_json:
        from warmline.views.json import show_json

        show_json(result)
    else:
        from warmline.views.status import render_status
        from warmline.views.terminal import show

        show(render_status(result, is_in_session=bool(wanted)))
    warn(damage_notices())
    if result.settings_problem:
        raise WarmlineError(f"{result.settings_problem} No beats are sent until it is fixed.")


@click.command("top")
@json_option
@click.pass_context
def top_command(ctx: click.Context, as_json: bool) -> None:
    """Watch open sessions, and hold or pause them.

    Arrow keys select a session; h holds it, p pauses it and r resumes it. P and R pause and resume
    every session, and q quits. With --json or no terminal, prints `warmline status` once.

    \b
      warmline top
    """
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        ctx.invoke(status_command, everything=True, as_json=as_json)
        return
    from warmline.analysis.log import read_dashboard
    from warmline.cli.commands.holds import place_order
    from warmline.views.top import Top

    app = Top(read_dashboard(time.time()), place_order)
    app.run()
    ctx.exit(app.return_code or 0)


@click.command("log")
@click.argument("words", metavar="[SESSION]", nargs=-1, shell_complete=live_sessions)
@since_option
@click.option(
    "-n", "most_rows", type=click.IntRange(1), default=30, show_default=True, help="Rows to show."
)
@json_option
def log_command(words: tuple[str, ...], since: float, most_rows: int, as_json: bool) -> None:
    """Show what warmline did, what that cost, and what it saved.

    SESSION is a session's name or the start of its id.

    \b
      warmline log --since yesterday
      warmline log login-fix --json
    """
    from warmline.analysis.log import read_log, whole_log
    from warmline.analysis.status import find_session
    from warmline.store.database import reading
    from warmline.views.json import iso_time, stream_json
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
            stream_json(
                whole_log(log, db, now, wanted) | {"since": log.since and iso_time(log.since)}
            )
            return
    show(render_log(log, most_rows))
