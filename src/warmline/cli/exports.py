"""The trace, CSV and PostgreSQL exports, each with a summary line, and the team's totals."""

import getpass
import gzip
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from warmline.analysis.lookups import read_beats
from warmline.analysis.realised import TeamReport
from warmline.cli import histories
from warmline.errors import WarmlineError
from warmline.export.background import DSN_VARIABLE, require_driver
from warmline.export.rows import (
    COLLAPSES,
    RowMaker,
    history_table,
    host_name,
    ledger_table,
    write_sheet,
)
from warmline.history.collapses import Beats
from warmline.history.reader import Scope
from warmline.history.traces import trace_rows, write_trace
from warmline.store.settings import Settings, load_settings
from warmline.wording.quantities import count


class Export(NamedTuple):
    chosen: histories.Selection
    host: str | None

    def to_trace(self, output: Path | None) -> str:
        scope = self.chosen.scope
        with self.chosen.opened() as history:
            rows = trace_rows(history.requests(scope.since, project=scope.project), scope.until)
        with _opened(output, "utf-8") as file:
            write_trace(rows, file)
        return f"Exported {count(len(rows), 'request')}."

    def to_csv(self, name: str, output: Path | None) -> str:
        settings, now = load_settings(), time.time()
        with ExitStack() as stack:
            if name in ("requests", "collapses"):
                history = stack.enter_context(self.chosen.opened())
                rows = self._rows(settings, read_beats(now, history.warnings))
                kind, table = history_table(history, rows, name)
            elif self.chosen.demo:
                raise WarmlineError(f"--demo does not export {name}. Leave it out for your own.")
            else:
                kind, table = ledger_table(self._rows(settings, Beats()), name, now)
            # Without a byte order mark, Excel takes a file for the system's legacy encoding.
            with _opened(output, "utf-8-sig") as file:
                written = write_sheet(kind, table, file)
        return f"Exported {count(written, name.removesuffix('s').replace('ttl_', 'TTL '))}."

    def to_postgres(self, dsn: str | None) -> str:
        require_driver()
        from warmline.export import server, sync

        settings, machine = load_settings(), sync.machine_id()
        dsn = _team_dsn(dsn, settings)
        # The scan forks, so it comes before the connection.
        with self.chosen.opened() as history, server.connected(dsn, machine) as team:
            rows = self._rows(settings, read_beats(time.time(), history.warnings))
            requests = sync.send_requests(team, history, rows, settings.in_force["prices"])
            beats, returns = sync.send_ledger(team, rows, time.time())
            collapses = team.upsert(COLLAPSES, rows.of_ledger_collapses(history))
            team.sign(rows.host)
        on_the_api = f" From the API library: {count(collapses, 'collapse')}." * bool(collapses)
        return (
            f"New or changed: {count(requests, 'request')}, {count(beats, 'beat')} and "
            f"{count(returns, 'return')}.{on_the_api}"
        )

    def _rows(self, settings: Settings, beats: Beats) -> RowMaker:
        host, user_name = self.host or host_name(), settings["user_name"] or _login_name()
        return RowMaker(host, user_name, self.chosen.scope, settings.prices, beats)


def team_report(dsn: str | None, scope: Scope, client: str) -> TeamReport:
    require_driver()
    from warmline.export.server import connected, read_team

    with connected(_team_dsn(dsn, load_settings()), only_reads=True) as server:
        return read_team(server, scope, client, time.time())


def _team_dsn(given: str | None, settings: Settings) -> str:
    if dsn := given or os.environ.get(DSN_VARIABLE) or settings["postgres"]:
        return dsn
    raise WarmlineError(
        "Name the database: --postgres postgresql://user@host/database, or "
        "`warmline config set postgres` with the same."
    )


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""


@contextmanager
def _opened(output: Path | None, encoding: str) -> Iterator[TextIO]:
    """Opens the output. A file is written under a draft name, and renamed once it is whole."""
    if output is None:
        stdout = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
        try:
            yield stdout
        finally:
            stdout.detach()
        return
    is_stream = output.exists() and not output.is_file()  # such as /dev/stdout
    target = output if is_stream else output.resolve()
    draft = target if is_stream else target.with_name(f".{target.name}.{os.getpid()}")
    opener: Any = gzip.open if output.suffix.lower() == ".gz" else open
    try:
        with opener(draft, "wt", encoding=encoding, newline="") as file:
            yield file
        if not is_stream:
            draft.replace(target)
    except OSError as error:
        raise WarmlineError(f"Cannot write {output}: {error.strerror}.") from error
    finally:
        if not is_stream:
            draft.unlink(missing_ok=True)
