"""`export`: a history and the ledger as a trace, as CSV, or in a team's database."""

import os
from pathlib import Path

import click

from warmline.cli import histories
from warmline.errors import WarmlineError

TABLES = ("requests", "collapses", "beats", "returns", "ttl_gains")
CONFIGURED = "configured"  # the value of a bare --postgres; never a valid DSN


@click.command("export")
@click.option("--csv", "as_csv", is_flag=True, help="One table, safe to open in a spreadsheet.")
@click.option("--table", type=click.Choice(TABLES), help="Which, for --csv.  [default: requests]")
@click.option(
    "--postgres",
    "dsn",
    is_flag=False,
    flag_value=CONFIGURED,
    metavar="[DSN]",
    help="Send what a team's database lacks. With no DSN, WARMLINE_POSTGRES or the postgres "
    "setting names it.",
)
@click.option("--trace", is_flag=True, help="Times and token counts, for `backtest --trace`.")
@click.option(
    "--host",
    metavar="NAME",
    help="Tag rows with this in place of the host name. Also WARMLINE_HOST.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write this file, gzipped if it ends in .gz, in place of stdout.",
)
@histories.selection_options
def export_command(
    chosen: histories.Selection,
    as_csv: bool,
    table: str | None,
    dsn: str | None,
    trace: bool,
    host: str | None,
    output: Path | None,
) -> None:
    """Write your history to a file or a team's database. It holds no conversation text.

    \b
      warmline export --csv --table collapses -o collapses.csv
      warmline export --postgres postgresql://me@db.example.com/metrics
      warmline export --trace --since 90d -o me.csv.gz
    """
    from warmline.cli.exports import Export

    if as_csv + trace + (dsn is not None) != 1:
        raise click.UsageError("Say what to export, one of --csv, --postgres and --trace.")
    if table and not as_csv:
        raise click.UsageError("--table goes with --csv.")
    if chosen.client and table in ("beats", "returns", "ttl_gains"):
        raise click.UsageError(f"--client picks among histories, and {table} come from the ledger.")
    if dsn is not None and (output or chosen.demo):
        raise click.UsageError("--postgres takes neither --output nor --demo.")
    if dsn is not None and not dsn.strip():
        raise click.UsageError(
            "The DSN after --postgres is empty. Is a variable unset? For the configured "
            "database, give --postgres alone."
        )
    histories.check_output(output, chosen.paths)
    for path in chosen.paths:
        _check_is_history(path)
    job = Export(chosen, host)
    if dsn is not None:
        done = job.to_postgres(None if dsn == CONFIGURED else dsn)
    else:
        done = job.to_trace(output) if trace else job.to_csv(table or "requests", output)
    click.echo(done, err=True)


def _check_is_history(path: Path) -> None:
    if path.name.endswith((".csv", ".csv.gz")):
        raise WarmlineError(f"A PATH is a history to read. To write a file: --output {path}")
    if os.path.exists(path):
        return
    if str(path) in TABLES:
        raise WarmlineError(f"A PATH is a history to read. To pick a table: --table {path}")
    # The usual message would repeat the DSN, password and all.
    if str(path).startswith(("postgres:", "postgresql:")) or "=" in str(path):
        raise WarmlineError("A PATH is a history to read. Put a DSN after --postgres, in quotes.")
