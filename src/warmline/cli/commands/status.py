import time

import click

from warmline.cli.completions import live_sessions
from warmline.cli.options import json_option, this_session


@click.command("status")
@click.argument("words", metavar="[SESSION]", nargs=-1, shell_complete=live_sessions)
@click.option("--all", "everything", is_flag=True, help="Inside a session, the others too.")
@json_option
def command(words: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Show what is warm, until when, and why.

    It lists open sessions and their subagents, API programs, and your usage limits. SESSION is a
    session's name or the start of its id.

    \b
      warmline status
      warmline status login-fix --json
    """
    from warmline.analysis.status import find_session, status
    from warmline.cli.histories import warn
    from warmline.errors import WarmlineError
    from warmline.store.damage import damage_notices
    from warmline.store.database import reading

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
