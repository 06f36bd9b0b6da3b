import time
from pathlib import Path

import click

from warmline.cli import histories
from warmline.cli.options import json_option

# An audit that has had to read this much does not keep the user waiting for a replay as well.
LONG_SCAN_BYTES = 100_000_000


@click.command("audit")
@histories.paths_argument
@histories.since_option
@histories.until_option
@histories.project_option
@histories.client_option
@click.option(
    "--by",
    type=click.Choice(
        ["cause", "project", "model", "day", "session", "client", "version"], case_sensitive=False
    ),
    default="cause",
    help="How to group the collapses.",
)
@click.option("-n", "most_rows", type=click.IntRange(1), help="Rows to show in the table.")
@click.option(
    "--fail-over",
    metavar="LIMIT",
    help="Exit 1 if collapses exceed dollars (5), a share of the bill (10%) or tokens (500k).",
)
@click.option(
    "--cause",
    "causes",
    multiple=True,
    metavar="CAUSE",
    help="Count only these toward --fail-over: a cause, or `broken` for all but expiry.",
)
@histories.demo_option
@json_option
def command(
    paths: tuple[Path, ...],
    since: float,
    until: float,
    project: str,
    client: str,
    by: str,
    most_rows: int | None,
    fail_over: str | None,
    causes: tuple[str, ...],
    demo: bool,
    as_json: bool,
) -> None:
    """Find every cache collapse, its cause and its cost.

    Reads the history of Claude Code, Codex, OpenCode, pi and API traffic, or the paths given.

    \b
      warmline audit --since 7d
      warmline audit --project . --by session
      warmline audit run/transcripts --fail-over 5% --cause broken
    """
    from warmline.analysis.audit import audit, read_limits
    from warmline.analysis.gate import breach, parse_limit, unchecked_data
    from warmline.analysis.recommendation import recommend
    from warmline.analysis.sent_beats import read_beats
    from warmline.history.reader import Scope
    from warmline.store.settings import load_settings

    histories.check_period(since, until)
    if causes and fail_over is None:
        raise click.UsageError("--cause says what counts toward --fail-over. Give both.")
    limit = None if fail_over is None else parse_limit(fail_over, causes)
    settings, now, scope = load_settings(), time.time(), Scope(since, until, project)
    with histories.opened(paths, demo, client) as history:
        beats = read_beats(now, history.warnings, since=since)
        may_simulate = history.scanned_bytes < LONG_SCAN_BYTES
        advice = recommend(history, settings, now, not demo, may_simulate)
        result = audit(history, settings.prices, beats, scope, by, advice, lists_rebuilds=as_json)
    failure = limit and (breach(result, limit) or unchecked_data(history, scope))
    if as_json:
        from warmline.views.json import show_json

        show_json(result)
    else:
        from warmline.views.audit import render_audit
        from warmline.views.terminal import show

        limits = None if demo else read_limits(now)
        show(render_audit(result, most_rows or (4 if by == "cause" else 14), limits))
    if failure:
        click.echo(f"Failed: {failure}", err=True)
        raise SystemExit(1)
