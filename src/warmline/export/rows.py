"""The rows of every export, and their tables as CSV that a spreadsheet opens as plain data.

A field is a column, of the same name in CSV and in PostgreSQL.
"""

import csv
import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from math import fsum
from operator import attrgetter
from typing import Any, NamedTuple, TextIO

from msgspec import Struct
from msgspec.structs import astuple

from warmline.clients.claude_code.behaviour import CLIENT
from warmline.core.collapse import Collapse
from warmline.core.request import MAIN, Request, Usage
from warmline.core.thread import Beat
from warmline.history.client import numbers
from warmline.history.collapses import Beats, Leak, leak_of
from warmline.history.digest import total
from warmline.history.reader import History, Scope
from warmline.history.sources import Source
from warmline.providers.registry import PriceBook
from warmline.store import ledger
from warmline.store.api_log import API_CLIENT, SDK_ROUTE
from warmline.store.database import reading
from warmline.store.ledger import BeatenGap, TtlGain
from warmline.store.paths import repository_of
from warmline.wording.quantities import printable

MOST_CONFIG_BYTES = 1 << 20
_REMOTE = re.compile(r'^\s*\[remote "(.*)"\][^\[]*?^\s*url\s*=\s*"?([^\s"]+)', re.MULTILINE)
# A login before the last @ may hold a token, so it is left out, as are the port and any query.
_ADDRESS = re.compile(r"(?:\w[\w+]*://)?(?:.*@)?([\w.-]{2,})(?::\d+/|:(?!//)|/)/?([^?#]+)")

MOST_NAME_CHARACTERS = 500
Count = int | None  # a beat that got no answer has no counts

# Where the list separator is a semicolon, a spreadsheet starts a new cell at each one.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')


def host_name() -> str:
    return os.environ.get("WARMLINE_HOST") or platform.node()


@lru_cache(maxsize=4096)
def remote_of(folder: str) -> str | None:
    """Such as github.com/acme/shop. None if the folder is gone, or has no remote on a server."""
    if not os.path.isabs(folder):
        return None
    try:
        path = os.path.join(repository_of(folder), ".git", "config")
        with open(path, encoding="utf-8", errors="replace") as file:
            urls = dict(_REMOTE.findall(file.read(MOST_CONFIG_BYTES)))
    except (OSError, ValueError):
        return None
    url = urls.get("origin") or next(iter(urls.values()), "")
    if url.startswith(("/", ".", "file:")) or ":" not in url or not (match := _ADDRESS.match(url)):
        return None
    return f"{match[1].lower()}/{match[2].rstrip('/').removesuffix('.git')}"


class Tagged(Struct, kw_only=True, gc=False):
    """Keyword-only fields come last, so these are each table's last columns."""

    user_name: str | None
    repository: str | None
    client: str


class ExportRow(Tagged, gc=False):
    host: str
    project: str
    session: str
    thread: str
    time: datetime


class Billed(ExportRow, gc=False):
    model: str
    input: Count
    cache_read: Count
    cache_write_5m: Count
    cache_write_1h: Count
    output: Count
    cost_usd: float | None


class RequestRow(Billed, gc=False):
    id: int  # the same for every copy of a request, on any machine
    cause: str | None = None  # this and the next three are set only for a collapse
    suspect: str | None = None
    lost_tokens: int | None = None
    waste_usd: float | None = None
    client_version: str | None = None
    leak: str | None = None  # the dearest kind, if it has several
    leak_usd: float | None = None  # of all its kinds


class BeatRow(Billed, gc=False):
    id: int  # the beat's id in its own ledger
    gap_start: datetime
    route: str
    outcome: str
    status: int | None
    expected_tokens: int
    is_compaction: bool


class ReturnRow(ExportRow, gc=False):
    gap_start: datetime
    outcome: str
    read_tokens: int | None
    saved_usd: float | None


class TtlGainRow(ExportRow, gc=False):
    """What a session gained or lost in a quarter hour, by warmline's TTLs or repairs."""

    gain_usd: float


class Table(NamedTuple):
    name: str  # in PostgreSQL
    columns: tuple[str, ...]
    key: tuple[str, ...]


REQUESTS = Table("requests", RequestRow.__struct_fields__, ("id",))
# A collapse is its request's row, without the bill. PostgreSQL needs a table only for those that
# are older than the log of API requests.
COLLAPSES = Table(
    "api_collapses",
    tuple(
        name
        for name in REQUESTS.columns
        if name not in ("id", "cost_usd", "leak", "leak_usd", *Usage.__struct_encode_fields__)
    ),
    ("time", "session", "thread"),
)
BEATS = Table("beats", BeatRow.__struct_fields__, ("gap_start", "id", "session", "thread"))
RETURNS = Table("returns", ReturnRow.__struct_fields__, ("gap_start", "session", "thread"))
TTL_GAINS = Table("ttl_gains", TtlGainRow.__struct_fields__, ("time", "session"))


class RowMaker(Struct, frozen=True):
    """Makes one machine's export rows, leaving out those that are outside the scope."""

    host: str
    user_name: str
    scope: Scope
    prices: PriceBook
    beats: Beats

    def of_source(self, history: History, source: Source) -> Iterator[RequestRow]:
        series, indexes = history.select(source, self.scope.since, self.scope.until)
        ids, shortfalls = numbers(series.keys), dict(series.shortfalls(indexes))
        leaks: dict[int, list[Leak]] = {}
        for each in series.resendings(indexes) if source.digest.resendings else ():
            leaks.setdefault(id(each.last), []).append(leak_of(each, self.prices))
        for index in indexes:
            request = series.requests[index]
            row = self._of_request(request, source.digest.project, ids[index])
            if shortfall := shortfalls.get(index):
                row = _with_collapse(row, self.beats.collapse_of(shortfall, self.prices))
            if found := leaks.get(id(request)):
                row.leak = max(found, key=lambda each: each.cost_usd or 0).cause
                row.leak_usd = _sum_usd([each.cost_usd for each in found])
            yield row

    def of_beats(self, beats: list[Beat]) -> Iterator[BeatRow]:
        for beat in beats:
            if self.scope.covers(beat.project, beat.time):
                yield BeatRow(
                    *self._place(beat.project, beat.session, beat.thread, beat.time),
                    _name(beat.model),
                    *_counts(beat.usage),
                    _rounded(beat.cost_usd),
                    beat.id,
                    moment(beat.gap_start),
                    beat.route,
                    beat.outcome,
                    beat.status,
                    beat.expected_tokens,
                    beat.is_compaction,
                    **self._tags(beat.project, _client_of(beat.route)),
                )

    def of_returns(self, gaps: list[BeatenGap]) -> Iterator[ReturnRow]:
        for gap in gaps:
            if gap.end and gap.outcome and self.scope.covers(gap.project, gap.end):
                yield ReturnRow(
                    *self._place(gap.project, gap.session, gap.thread, gap.end),
                    moment(gap.start),
                    gap.outcome,
                    gap.read_tokens,
                    _rounded(gap.saved_usd),
                    **self._tags(gap.project, _client_of(gap.route)),
                )

    def of_ttl_gains(self, gains: list[TtlGain]) -> Iterator[TtlGainRow]:
        for gain in gains:
            if self.scope.covers(gain.project, gain.time):
                place = self._place(gain.project, gain.session, MAIN, gain.time)
                tags = self._tags(gain.project, API_CLIENT if gain.owner else CLIENT)
                yield TtlGainRow(*place, round(gain.usd, 9), **tags)

    def of_ledger_collapses(self, history: History) -> Iterator[RequestRow]:
        for each in history.ledger_collapses:
            if self.scope.covers(each.project, each.time):
                place = self._place(each.project, each.session, each.thread, each.time)
                tags = self._tags(each.project, each.client)
                row = RequestRow(*place, _name(each.model), *_counts(None), None, 0, **tags)
                yield _with_collapse(row, each)

    def _of_request(self, request: Request, project: str, key: int) -> RequestRow:
        passes = request.billed_passes
        costs_usd = [
            price.cost_usd(each.usage)
            for each in passes
            if (price := self.prices.price_of(request, each))
        ]
        return RequestRow(
            *self._place(project, request.session, request.thread, request.start),
            _name(request.model),
            *_counts(total(each.usage for each in passes) if request.passes else request.usage),
            _sum_usd(costs_usd),
            key,
            client_version=request.version and _name(request.version),
            **self._tags(project, request.client),
        )

    def _tags(self, project: str, client: str) -> dict[str, Any]:
        remote = remote_of(project)
        return {
            "user_name": _name(self.user_name) or None,
            "repository": remote and _name(remote),
            "client": client,
        }

    def _place(
        self, project: str, session: str, thread: str, time: float
    ) -> tuple[str, str, str, str, datetime]:
        return _name(self.host), _name(project), _name(session), _name(thread), moment(time)


def moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def _with_collapse(row: RequestRow, collapse: Collapse) -> RequestRow:
    row.cause, row.suspect = collapse.cause, next(iter(collapse.suspects), None)
    row.lost_tokens, row.waste_usd = collapse.lost_tokens, _rounded(collapse.cost_usd)
    return row


def _client_of(route: str) -> str:
    return API_CLIENT if route == SDK_ROUTE else CLIENT


def _counts(usage: Usage | None) -> tuple[Count, Count, Count, Count, Count]:
    return astuple(usage) if usage else (None, None, None, None, None)


def _sum_usd(costs_usd: Sequence[float | None]) -> float | None:
    known = [usd for usd in costs_usd if usd is not None]
    return _rounded(fsum(known)) if known else None


def _rounded(usd: float | None) -> float | None:
    return usd and round(usd, 9)


def _name(text: str) -> str:
    return printable(text[:MOST_NAME_CHARACTERS])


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
