import sys
import time

import click

from warmline.cli.commands import status
from warmline.cli.options import json_option


@click.command("top")
@json_option
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """Watch open sessions, and hold or pause them.

    Arrow keys select a session; h holds it, p pauses it and r resumes it. P and R pause and resume
    every session, and q quits. With --json or no terminal, prints `warmline status` once.

    \b
      warmline top
    """
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        ctx.invoke(status.command, everything=True, as_json=as_json)
        return
    from warmline.analysis.log import read_dashboard
    from warmline.cli.orders import place_order
    from warmline.views.top.app import Top

    app = Top(read_dashboard(time.time()), place_order)
    app.run()
    ctx.exit(app.return_code or 0)
