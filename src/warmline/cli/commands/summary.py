import time

import click

from warmline.cli import histories
from warmline.cli.options import json_option


@click.command("summary")
@histories.since_option
@histories.client_option
@histories.demo_option
@json_option
def command(since: float, client: str, demo: bool, as_json: bool) -> None:
    """Say what warmline saved, what lost caches cost, and what to do next.

    It covers the last 30 days. Plain `warmline` prints this.

    \b
      warmline
      warmline summary --since 7d
      warmline summary --demo
    """
    from warmline.analysis.summary import summarise
    from warmline.store.settings import load_settings
    from warmline.views.json import show_json
    from warmline.views.summary import render_summary
    from warmline.views.terminal import show

    settings = load_settings()
    with histories.opened(demo=demo, client=client) as history:
        summary = summarise(history, settings, time.time(), since, demo)
    if as_json:
        show_json(summary)
    else:
        show(render_summary(summary))
