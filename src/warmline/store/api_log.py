"""The request log: files of JSON lines that hold the requests of API traffic, and no text.

The library and the proxy append to it, and clients/api reads it as a history. A file holds one
project's requests, from every process. Writers must hold the folder's lock. When the oldest file
is deleted, its daily totals are kept.
"""

import os
import re
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from operator import add
from pathlib import Path
from typing import TypeVar
from zlib import crc32

from msgspec import DecodeError, Struct, json
from msgspec.structs import astuple, replace

from warmline.core.cache import TIER_TOPS
from warmline.core.collapse import Change
from warmline.core.prefix_cache import PromptPath
from warmline.core.request import Expectation, Request, Usage
from warmline.store.paths import home, touch_private, write_private

Row = TypeVar("Row")

API_CLIENT = "api"  # as in `Request.client`
SDK_ROUTE = "sdk"  # the library's route, with which the id of each of its owners begins
FILE_NAME = re.compile(r"api-([0-9a-f]{8})-(\d{10})\.jsonl")  # a project, and when it was begun
FULL_FILE_BYTES = 4 << 20  # a report reads a file again whole whenever it has grown
MOST_BYTES = 128 << 20
MOST_FILES = 1000
SERVICE_PREFIX = "service:"  # a service behind the proxy is a project, with this before its name
SHED_SESSION = "(shed)"  # the session of each request of which only the usage was logged
TOTALS_SESSION = "(daily totals)"
TOTALS_FILE = "daily-totals"


class ApiRow(Struct, omit_defaults=True, gc=False):
    """A request or, with an `expectation`, news of the pause that follows a request."""

    api_request: str  # the request's id
    request: Request | None = None
    follows: str = ""  # the id of the request before it in this process
    earlier: Request | None = None  # a copy of that request, if it is in another file
    changes: list[Change] | None = None  # how the two differ, if the cache was lost
    # Digests of tool-call ids, which link the requests of different processes.
    awaits: str = ""
    answers: str = ""
    expectation: Expectation | None = None
    path: PromptPath | None = None  # keyed digests and sizes, by which the cache is replayed


class DailyTotal(Struct, gc=False):
    """The requests of one deleted file that share a day and a price."""

    id: str  # of the first of them
    request: Request  # the first of them, with the usage of all
    requests: int
    end: float  # the last one's start
    tier_top: int


def service_project(name: str) -> str:
    return name and SERVICE_PREFIX + name


def service_name(project: str) -> str:
    return project.removeprefix(SERVICE_PREFIX) if project.startswith(SERVICE_PREFIX) else ""


def log_folder() -> Path:
    return home() / "api"


def digest_secret() -> bytes:
    """The key of the log's digests, which all processes share. The first to ask makes it."""
    path, secret = log_folder() / "digest-secret", os.urandom(32)
    with suppress(OSError):
        if not path.exists():
            write_private(draft := path.with_suffix(f".{os.getpid()}"), secret)
            with suppress(FileExistsError):
                os.link(draft, path)
            draft.unlink()
        return path.read_bytes()[:64]
    return secret


def log_files() -> list[Path]:
    """The files of each project, oldest first."""
    return sorted(path for path in log_folder().glob("api-*") if FILE_NAME.fullmatch(path.name))


def begun_at(path: str | Path) -> int:
    """When a file was begun, or 0 if it has been renamed."""
    match = FILE_NAME.fullmatch(os.path.basename(path))
    return int(match[2]) if match else 0


def current_file(project: str, now: float) -> Path:
    prefix = f"api-{crc32(project.encode()):08x}-"
    latest = next((path for path in reversed(log_files()) if path.name.startswith(prefix)), None)
    if latest and latest.stat().st_size < FULL_FILE_BYTES:
        return latest
    # The names stay in order even if the clock has been set back.
    return log_folder() / f"{prefix}{max(int(now), begun_at(latest or '') + 1):010}.jsonl"


def append_rows(path: Path, rows: list[ApiRow] | list[DailyTotal]) -> None:
    with touch_private(path).open("r+b") as file:
        # A write that was cut short must not spoil the next row, so its start is removed.
        end = file.seek(0, os.SEEK_END)
        file.seek(max(0, end - 1))
        if file.read(1) not in (b"", b"\n"):
            file.truncate(file.seek(path.read_bytes().rfind(b"\n") + 1))
        file.write(json.Encoder().encode_lines(rows))


def delete_oldest_files() -> None:
    files = [(path.stat(), path) for path in log_files()]
    files.sort(key=lambda each: (each[0].st_mtime_ns, each[1]), reverse=True)
    size = 0
    for number, (status, path) in enumerate(files):
        size += status.st_size
        if size > MOST_BYTES or number >= MOST_FILES:
            append_rows(log_folder() / TOTALS_FILE, _totals_of(path))
            with suppress(PermissionError):  # Windows cannot delete a file that a report has open
                path.unlink()


def daily_totals(folder: Path) -> list[DailyTotal]:
    """A total is written twice if a process died before it deleted the file, and counts once."""
    found = _decoded(folder / TOTALS_FILE, DailyTotal)
    return list({(each.id, each.request.model, each.tier_top): each for each in found}.values())


def _totals_of(path: Path) -> list[DailyTotal]:
    totals: dict[object, DailyTotal] = {}
    rows = {row.api_request: row.request for row in _decoded(path, ApiRow) if row.request}
    for id_, request in rows.items():
        session = SHED_SESSION if request.session == SHED_SESSION else TOTALS_SESSION
        day = time.localtime(request.start)[:3]
        for number, each in enumerate(request.billed_passes):
            tier_top = TIER_TOPS[bisect_left(TIER_TOPS, each.usage.prompt_tokens)]
            fast = request.is_fast(each.model)
            key = day, session, each.model, tier_top, fast, request.us_only
            if key not in totals:
                first = replace(request, session=session, model=each.model, fast=fast)
                first.usage, first.passes = Usage(), ()
                totals[key] = DailyTotal(id_, first, 0, request.start, tier_top)
            total = totals[key]
            total.request.usage = Usage(
                *map(add, astuple(total.request.usage), astuple(each.usage))
            )
            total.requests += number == 0
            total.end = max(total.end, request.start)
    return list(totals.values())


def _decoded(path: Path, kind: type[Row]) -> Iterator[Row]:
    decode = json.Decoder(kind).decode
    with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as file:
        for line in file:
            with suppress(DecodeError, UnicodeDecodeError):
                yield decode(line)
