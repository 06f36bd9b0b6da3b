"""Whole tables, written as CSV that a spreadsheet opens as plain data."""

import csv
import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import TextIO

from warmline.export.rows import (
    BEATS,
    COLLAPSES,
    REQUESTS,
    RETURNS,
    TTL_GAINS,
    ExportRow,
    RowMaker,
    Table,
)
from warmline.history.reader import History
from warmline.store import ledger
from warmline.store.database import reading

# Where the list separator is a semicolon, a spreadsheet starts a new cell at each one.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')


def history_table(history: History, rows: RowMaker, name: str) -> tuple[Table, Iterable[ExportRow]]:
    """A table and its rows, made one transcript at a time to bound memory."""
    scope = rows.scope
    sources = history.sources(scope.since, scope.until, scope.project)
    requests = (
        row
        for source in sorted(sources, key=attrgetter("digest.start"))
        if source.digest.shortfalls or name == "requests"
        for row in rows.of_source(history, source)
    )
    if name == "requests":
        return REQUESTS, requests
    return COLLAPSES, chain(
        (row for row in requests if row.cause), rows.of_ledger_collapses(history)
    )


def ledger_table(rows: RowMaker, name: str, now: float) -> tuple[Table, Iterable[ExportRow]]:
    with reading() as db:
        if name == "returns":
            gaps = ledger.returns_where(db, "time >= ?", rows.scope.since)
            return RETURNS, rows.of_returns(gaps)
        if name == "ttl_gains":
            return TTL_GAINS, rows.of_ttl_gains(ledger.ttl_gains(db, rows.scope.since))
        beats = ledger.beats(db, rows.scope.since)
    return BEATS, rows.of_beats([beat for beat in beats if not beat.is_ahead(now)])


def write_sheet(table: Table, rows: Iterable[ExportRow], file: TextIO) -> int:
    """Write CSV and return the row count. Ids are left out, as a spreadsheet would round them."""
    columns = [name for name in table.columns if name != "id"]
    writer, values, count = csv.writer(file, lineterminator="\n"), attrgetter(*columns), 0
    writer.writerow(columns)
    for row in rows:
        writer.writerow(map(_cell, values(row)))
        count += 1
    return count


def _cell(value: object) -> object:
    if isinstance(value, str):
        return _escape_formulas(value)
    return value.isoformat(timespec="milliseconds") if isinstance(value, datetime) else value


@lru_cache(maxsize=1024)
def _escape_formulas(text: str) -> str:
    return _FORMULA.sub(r"\1'", text)
