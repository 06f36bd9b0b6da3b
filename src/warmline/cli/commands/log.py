import time

import click

from warmline.cli.options import Duration, json_option, this_session


@click.command("log")
@click.argument("session", default="")
@click.option("--since", type=Duration(), help="Only this far back, such as 24h or 7d.")
@click.option(
    "-n", "most_rows", type=click.IntRange(1), default=30, show_default=True, help="Rows to show."
)
@json_option
def command(session: str, since: float | None, most_rows: int, as_json: bool) -> None:
    """Show beats, decisions and returns, and the net saving.

    \b
      warmline log --since 7d
      warmline log 1e53815b --json
    """
    from warmline.analysis.log import read_log
    from warmline.store.database import reading
    from warmline.views.json import show_json
    from warmline.views.log import render_log
    from warmline.views.terminal import show

    now = time.time()
    with reading() as db:
        log = read_log(db, now, max(0, now - since) if since else 0, session or this_session())
    if as_json:
        show_json(log)
    else:
        show(render_log(log, most_rows))
