"""Turns a history into the rows that a backtest plays, and reads and writes them as a trace.

A trace is one person's requests as CSV, with times and counts but no text.
"""

import csv
import gzip
import hashlib
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import chain, islice, pairwise, zip_longest
from math import inf
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, TextIO

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from warmline.core.cache import TIER_TOPS
from warmline.core.request import MAIN, UNNAMED_TOOL, Preceding, Request, Trigger, Usage, Wait
from warmline.core.simulation.gaps import Summed, TraceRow
from warmline.core.timing import QUARTER_S, QUIET_S
from warmline.errors import WarmlineError
from warmline.history.digest import total
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.providers.registry import rules_of
from warmline.wording.quantities import printable

MOST_ROWS = 1_000_000
MOST_LINE_CHARACTERS = 10_000
OPENING_LINES = 8  # the header may follow a title, or a spreadsheet's sep= line
YEARS = range(1971, 2200)
CLOCK_JITTER_S = 60

Count = Annotated[int, Meta(ge=0, le=100_000_000)]
Name = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]+$")]  # a control character would split a session


def sum_bursts(
    requests: Iterable[Request], until: float
) -> Iterator[tuple[Request, Summed | None]]:
    """Each request, or a sum that stands at the time of its last. Threads must come one by one.

    No beat is decided inside a burst of requests, so a replay needs only its two ends, its bill,
    and a sign of life every few minutes. That leaves about a third of a real history's requests.
    """
    run: list[Request] = []  # each of these has a quick neighbour on both sides
    kept_at, run_key = 0.0, None
    held, is_held_inner = None, False  # a request is held until the next one shows where it stands
    for request in requests:
        is_quick = held is not None and _follows_quickly(held, request) and request.start < until
        if held:
            key = _price_key(held) if is_quick and is_held_inner else None
            if run and (key != run_key or held.start - kept_at >= QUIET_S):
                yield _summed(run)
                kept_at, run = run[-1].start, []
            if key:
                run.append(held)
                run_key = key
            else:
                yield held, None
                kept_at = held.start
        held, is_held_inner = request, is_quick
    if run:
        yield _summed(run)
    if held:
        yield held, None


def _follows_quickly(before: Request, request: Request) -> bool:
    return (
        request.previous_end == before.end
        and 0 <= request.start - before.start < QUIET_S
        and request.session == before.session
        and request.thread == before.thread
    )


def _price_key(request: Request) -> object:
    """Requests with equal keys are billed at the same rates. None for one that must stand alone."""
    usage = request.usage
    if request.passes or (usage.cache_write_short and usage.cache_write_long):
        return None
    tier, quarter = bisect_left(TIER_TOPS, usage.prompt_tokens), request.start // QUARTER_S
    return request.model, tier, quarter, request.ttl_s, request.fast, request.us_only


def _summed(run: list[Request]) -> tuple[Request, Summed | None]:
    last = run[-1]
    if len(run) == 1:
        return last, None
    has_prompt = any(each.events & Preceding.PROMPT for each in run)
    whole = replace(
        last,
        usage=total(each.usage for each in run),
        context_tokens=last.prefix_tokens,
        previous_end=run[0].previous_end,
        events=last.events | Preceding.PROMPT * has_prompt,
    )
    return whole, Summed(len(run), last.billed_passes[0])


def program_rows(requests: Sequence[Request], until: float) -> Iterator[TraceRow]:
    """Makes each conversation a session of its own.

    One label can name many conversations, and one conversation can move between processes.
    """
    for name, line in _conversations(requests).items():
        last = line[-1].expectation
        # The library would have beaten a pause that it thought awaited, though nothing came.
        is_over = not (last and last.is_awaited)
        for each, after in zip(line, [*line[1:], None], strict=True):
            if each.start < until:
                is_cut = after.start >= until if after else is_over
                yield TraceRow(replace(each, session=name, thread=MAIN), is_cut=is_cut)


def _conversations(requests: Sequence[Request]) -> dict[str, list[Request]]:
    """Where a conversation forks, the first branch continues it and the others start anew."""
    lines: dict[str, list[Request]] = {}
    by_end: dict[float | None, list[Request]] = {}
    for each in sorted(requests, key=lambda each: each.start):
        line = by_end.pop(each.previous_end, None)
        if line is None:
            name = each.session
            line = lines[f"{name}/{len(lines)}" if name in lines else name] = []
        line.append(each)
        by_end[each.end] = line
    return lines


class TraceLine(Struct, frozen=True, array_like=True, gc=False):
    """The columns, in order."""

    session: Name
    thread: Annotated[str, Meta(pattern=r"^[!-~]*[0-9A-Za-z]$")]  # a mangled "main" is no subagent
    start: Annotated[datetime, Meta(tz=True)]
    end: Annotated[datetime, Meta(tz=True)]
    trigger: Trigger
    waits_on: Wait
    model: Name
    input: Count
    cache_read: Count
    cache_write_5m: Count
    cache_write_1h: Count
    output: Count
    after_compact: bool
    miss_reason: str
    cut: bool


COLUMNS = TraceLine.__struct_fields__
_TRIGGER_EVENTS = {Trigger.PROMPT: Preceding.PROMPT, Trigger.TOOL_RESULT: Preceding.TOOL_RESULT}
_TIME = "a time with its zone, such as 2027-01-02T09:30:00Z"
_EXPECTED = {
    **dict.fromkeys(COLUMNS, "a whole number of tokens, such as 18899"),
    **dict.fromkeys(("session", "model"), "a name with no control character"),
    "thread": "main, or a subagent's id",
    **dict.fromkeys(("after_compact", "cut"), "0 or 1"),
    "start": _TIME,
    "end": _TIME,
    "trigger": "prompt, tool_result or other",
    "waits_on": "tool or user",
}


def read_trace(path: Path) -> list[TraceRow]:
    """Reads a trace, which is gzipped if its name ends in .gz. Columns may come in any order."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            return _rows(file, path)
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error, csv.Error) as error:
        raise WarmlineError(
            f"Cannot read {path}: {error}. A trace is UTF-8 CSV, gzipped if its name ends in .gz."
        ) from error


def _rows(file: TextIO, path: Path) -> list[TraceRow]:
    lines = _lines(file, path)
    opening = list(islice(lines, OPENING_LINES))
    delimiter = max(",;\t", key="".join(opening).count)  # as a spreadsheet may have saved it
    reader = csv.reader(chain(opening, lines), delimiter=delimiter, skipinitialspace=True)
    records = (record for record in reader if any(map(str.strip, record)))
    headings = ([name.strip().lower() for name in each] for each in islice(records, OPENING_LINES))
    header = next((names for names in headings if len(set(names) & set(COLUMNS)) > 2), [])
    if missing := [name for name in COLUMNS if header.count(name) != 1]:
        raise WarmlineError(
            f"{path} is not a trace: its header must name each column once, and "
            f"does not for {', '.join(missing)}. `warmline export --trace` writes one."
        )
    in_order = itemgetter(*map(header.index, COLUMNS))
    found = []
    for record in records:
        if len(record) < len(header) or any(record[len(header) :]):
            raise WarmlineError(
                f"{path}, line {reader.line_num}: {len(record)} values for {len(header)} columns. "
                "Mend or remove that line."
            )
        values = tuple(map(str.strip, in_order(record)))
        try:
            line = msgspec.convert(values, TraceLine, strict=False)
        except msgspec.ValidationError as error:
            raise WarmlineError(f"{path}, line {reader.line_num}: {_fault(values)}") from error
        if line.start.year not in YEARS or line.end.year not in YEARS:
            raise WarmlineError(
                f"{path}, line {reader.line_num}: start is {values[2]} and end {values[3]}. "
                f"Both must be from {YEARS[0]} to {YEARS[-1]}."
            )
        if line.input or line.cache_read or line.cache_write_5m or line.cache_write_1h:
            found.append(line)  # a line with no usage is not a request
    return list(map(_row, dict.fromkeys(found)))  # overlapping exports repeat lines


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    """Limits the lines' length and number, because a small gzip file can hold a huge one."""
    for number, line in enumerate(iter(lambda: file.readline(MOST_LINE_CHARACTERS), "")):
        if len(line) == MOST_LINE_CHARACTERS:
            raise WarmlineError(f"{path} is not a trace: line {number + 1} is far too long.")
        if number > MOST_ROWS:
            raise WarmlineError(f"{path} has over {MOST_ROWS:,} rows. Export less, with --since.")
        yield line


def _fault(values: tuple[str, ...]) -> str:
    for column, value in zip(msgspec.structs.fields(TraceLine), values, strict=True):
        try:
            msgspec.convert(value, column.type, strict=False)
        except msgspec.ValidationError:
            return f"{column.name} is {value[:40]!r}. Write {_EXPECTED[column.name]}."
    raise AssertionError("a line fails only if one of its values does")


def _row(line: TraceLine) -> TraceRow:
    usage = Usage(
        line.input, line.cache_read, line.cache_write_5m, line.cache_write_1h, line.output
    )
    request = Request(
        line.session,
        MAIN if line.thread.lower() == MAIN else line.thread,
        line.start.timestamp(),
        line.end.timestamp(),
        line.model,
        usage,
        ANTHROPIC.name,
        ttl_s=ANTHROPIC.rules.written_ttl_s(usage),
        events=_TRIGGER_EVENTS.get(line.trigger, 0) | line.after_compact * Preceding.COMPACTION,
        miss_reason=line.miss_reason or None,
        tools=UNNAMED_TOOL if line.waits_on is Wait.TOOL else (),
    )
    return TraceRow(request, line.cut)


def trace_rows(
    logged: Iterable[Request], until: float = inf, *, sums_bursts: bool = False
) -> list[TraceRow]:
    """Puts requests in order. Those from `until` on only tell which sessions continued.

    Requests to a cache that no beat is known to renew are left out.
    """
    of_programs: list[Request] = []

    def of_people() -> Iterator[Request]:  # no list, which would hold a whole history in memory
        for each in logged:
            if each.is_beat or not rules_of(each).read_renews:
                continue
            if each.is_api:
                of_programs.append(each)
            else:
                yield each

    played = of_people()
    found = list(sum_bursts(played, until) if sums_bursts else ((each, None) for each in played))
    sums = {id(each): summed for each, summed in found if summed}
    requests = sorted((each for each, _ in found), key=lambda each: each.start)
    sessions: dict[str, list[Request]] = {}
    for each in requests:
        if each.thread == MAIN:
            sessions.setdefault(each.session, []).append(each)
    ended_by = {line[-1].end: session for session, line in sessions.items()}
    rows = {
        id(each): row
        for line in sessions.values()
        for each, row in zip(line, _main_rows(line, ended_by, until), strict=True)
    }
    in_order = (rows.get(id(each)) or TraceRow(each) for each in requests if each.start < until)
    own = [
        replace(row, summed=summed) if (summed := sums.get(id(row.request))) else row
        for row in in_order
    ]
    return sorted([*own, *program_rows(of_programs, until)], key=lambda row: row.request.start)


def _main_rows(line: list[Request], ended_by: dict[float, str], until: float) -> Iterator[TraceRow]:
    """Marks as cut each gap whose end is unknown.

    A conversation that stops at a tool call was not left waiting on it for ever, and nor was a
    headless run left open. Where the clock was set back, the order of times is not that of events.
    """
    has_pause = any(after.start - each.start > QUIET_S for each, after in pairwise(line))
    went_back = any((each.previous_end or 0) > each.end + CLOCK_JITTER_S for each in line)
    followed = {each.previous_end for each in line} if went_back else set()
    parent = ended_by.get(line[0].previous_end or -1)
    for each, after in zip_longest(line, line[1:]):
        if after is None:
            is_cut = bool(each.tools or each.is_headless) or each.end in followed
        else:
            is_cut = after.start >= until or (went_back and after.previous_end != each.end)
        yield TraceRow(
            each,
            is_cut=is_cut,
            is_last_of_run=after is None and each.is_headless,
            is_brief_run=each.is_headless and not has_pause,
            parent=parent if each is line[0] and parent != each.session else None,
        )


def write_trace(rows: Iterable[TraceRow], file: TextIO) -> None:
    """Ids are hashed, so that a trace can be shared without them."""

    @cache
    def opaque(name: str) -> str:
        # The letter keeps a spreadsheet from reading an id such as 1246e5 as a number.
        data = name.encode(errors="replace")
        return "x" + hashlib.blake2s(data, digest_size=6).hexdigest()

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in rows:
        request = row.request
        writer.writerow(
            (
                opaque(request.session),
                MAIN if request.thread == MAIN else opaque(request.thread),
                _iso(request.start),
                _iso(request.end),
                request.trigger,
                request.waits_on,
                _inert(request.model) or "unknown",
                *msgspec.structs.astuple(request.usage),
                int(request.after_compact),
                _inert(request.miss_reason or ""),
                int(row.is_cut),
            )
        )


def _iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _inert(text: str) -> str:
    """Makes a gateway's text harmless: no terminal escape, and no spreadsheet formula."""
    text = printable(text[:200], "").strip()
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
