import time

import click

from warmline.cli.completions import live_sessions
from warmline.cli.options import json_option, this_session


@click.command("status")
@click.argument("session", default="", shell_complete=live_sessions)
@click.option("--all", "everything", is_flag=True, help="Inside a session, the others too.")
@json_option
def command(session: str, everything: bool, as_json: bool) -> None:
    """Show each live thread, its next action and why.

    \b
      warmline status
      warmline status 1e53815b --json
    """
    from warmline.analysis.status import status
    from warmline.cli.histories import warn
    from warmline.errors import WarmlineError
    from warmline.store.damage import damage_notices
    from warmline.store.database import reading

    with reading() as db:
        result = status(db, time.time(), session or ("" if everything else this_session()))
    if session and not result.threads:
        raise WarmlineError(f"No live session starts with {session!r}. Give no id to see them all.")
    if as_json:
        from warmline.views.json import show_json

        show_json(result)
    else:
        from warmline.views.status import render_status
        from warmline.views.terminal import show

        show(render_status(result))
    warn(damage_notices())
    if result.settings_problem:
        raise WarmlineError(f"{result.settings_problem} No beats are sent until it is fixed.")
