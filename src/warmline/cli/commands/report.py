"""`report`: one HTML page about a history, or about a team."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from warmline.cli import histories
from warmline.cli.options import json_option
from warmline.errors import WarmlineError

DEFAULT_OUTPUT = Path("warmline-report.html")
STDOUT = Path("-")
Result = TypeVar("Result")


@click.command("report")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help=f"The page to write, or - for stdout.  [default: {DEFAULT_OUTPUT}]",
)
@click.option(
    "--hide-names",
    is_flag=True,
    help="Number the projects and sessions, and leave out the names of tools and servers.",
)
@click.option("--team", is_flag=True, help="Read your team's database, not this machine.")
@click.option("--postgres", "dsn", metavar="DSN", help="As --team, from this database.")
@histories.selection_options
@json_option
def report_command(
    chosen: histories.Selection,
    output: Path | None,
    hide_names: bool,
    team: bool,
    dsn: str | None,
    as_json: bool,
) -> None:
    """Write one HTML page to read or to send to your team.

    The page is one file, works offline and holds no conversation text. Nothing is opened.

    \b
      warmline report --since 30d
      warmline report --hide-names --output cache.html
      warmline report --team
      warmline report --demo
    """
    from warmline.analysis.report import anonymous, report
    from warmline.store.settings import load_settings
    from warmline.views.report.page import render_page

    paths, demo, client, scope = chosen
    histories.check_output(output, paths)
    _check_files(paths, output, as_json)
    settings = load_settings()
    if team or dsn is not None:
        if paths or demo or dsn == "":
            raise click.UsageError("A team's report takes no PATH, no --demo and no empty DSN.")
        from warmline.analysis.realised import without_names
        from warmline.cli.exports import team_report
        from warmline.views.report.team import render_team_page

        totals = team_report(dsn, scope, client)
        return _deliver(
            without_names(totals) if hide_names else totals, render_team_page, output, as_json
        )
    with chosen.opened() as history:
        result = report(history, settings, scope, time.time(), is_demo=demo, is_own=not paths)
    if not result.audit.requests and result.audit.transcripts and result.is_narrowed:
        histories.warn(["No requests match. Widen --since, --until or --project."])
    elif not result.audit.requests:
        history_places = ", ".join(result.audit.places)
        histories.warn([f"No requests were found in {history_places}. Try --demo."])
    return _deliver(anonymous(result) if hide_names else result, render_page, output, as_json)


def _deliver(
    result: Result, render: Callable[[Result], str], output: Path | None, as_json: bool
) -> None:
    from warmline.views.json import show_json

    if output or not as_json:
        _write_page(render(result).encode(), output or DEFAULT_OUTPUT)
    if as_json:
        show_json(result)


def _check_files(paths: tuple[Path, ...], output: Path | None, as_json: bool) -> None:
    if page := next((path for path in paths if path.suffix.lower() in (".html", ".htm")), None):
        raise WarmlineError(f"A PATH is a history to read. To name the page: --output {page}")
    if output and not output.parent.is_dir():
        raise WarmlineError(f"There is no folder {output.parent}. Create it, or change --output.")
    if as_json and output == STDOUT:
        raise click.UsageError("--json already prints to stdout. Give --output a file.")


def _write_page(page: bytes, output: Path) -> None:
    if output == STDOUT:
        click.echo(page, nl=False)
    else:
        output.write_bytes(page)
        click.echo(f"Wrote {click.format_filename(output.absolute())}", err=True)
