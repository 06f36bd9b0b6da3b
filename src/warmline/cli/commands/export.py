import gzip
import io
from pathlib import Path

import click

from warmline.cli import histories
from warmline.core.words import count
from warmline.errors import WarmlineError


@click.command("export")
@histories.paths_argument
@click.option("--trace", is_flag=True, help="Times and token counts, for `backtest --trace`.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write this file, gzipped if it ends in .gz, in place of stdout.",
)
@histories.since_option
@histories.until_option
@histories.project_option
@histories.demo_option
def command(
    paths: tuple[Path, ...],
    trace: bool,
    output: Path | None,
    since: float,
    until: float,
    project: str,
    demo: bool,
) -> None:
    """Write your history in another format. It holds no conversation text.

    \b
      warmline export --trace > me.csv
      warmline export --trace --since 90d -o me.csv.gz
    """
    from warmline.history.traces import trace_rows, write_trace

    if not trace:
        raise click.UsageError("Say what to export: --trace.")
    if named := next((path for path in paths if path.name.endswith((".csv", ".csv.gz"))), None):
        raise WarmlineError(f"A PATH is a history to read. To write a file: --output {named}")
    with histories.opened(paths, demo) as history:
        rows = trace_rows(history.requests(since, until, project))
    text = io.StringIO()
    write_trace(rows, text)
    _deliver(text.getvalue().encode(), output)
    click.echo(f"Exported {count(len(rows), 'request')}.", err=True)


def _deliver(data: bytes, output: Path | None) -> None:
    if output is None:
        click.echo(data, nl=False)
    else:
        output.write_bytes(gzip.compress(data) if output.suffix.lower() == ".gz" else data)
