"""Reads a file of JSON lines as far as it goes, and goes on from there when the file grows.

A sound block takes one call to msgspec; damage takes longer.
"""

import errno
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from io import BufferedReader, FileIO
from typing import Any, ClassVar, Generic, Self, TypeVar
from zlib import crc32

import msgspec
from msgspec import Struct, field
from msgspec.msgpack import encode

from warmline.core.request import Request
from warmline.history.client import Damage, Transcript, unpack

MOST_LINE_BYTES = 256 << 20
MOST_FILE_BYTES = 16 << 30
# A compressed file may hold this much, and this many times its own size besides.
FREE_CONTENT_BYTES, MOST_EXPANSION = 32 << 20, 500
MOST_DAMAGED_LINES = 100_000  # in one file; each takes far longer than a sound one
MOST_HISTORY_BYTES = 500 << 30
MOST_HISTORY_FILES = 1_000_000

_EPOCH = datetime.fromtimestamp(0, UTC)
LATEST_TIME = 2.0**33  # the year 2242; far later ones overflow the calendar

BLOCK_BYTES = 256 << 10  # a block and its rows then stay in the processor's cache
# Each failed try can read the rest of the line, so these keep a hopeless line's cost linear.
MOST_FALSE_STARTS = 100
MOST_ODD_FIELDS = 50
LEAST_RESUMED_BYTES = 1 << 20  # a smaller file is read again for less than its cursor costs
SAMPLES, SAMPLE_BYTES = 4, 4096
NEWLINE = ord("\n")

OpenFile = FileIO | BufferedReader
Row = TypeVar("Row")

_LENIENT = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_UNDECODABLE = (ValueError, RecursionError, msgspec.DecodeError)
_OBJECT_START = re.compile(r'\{\s*"')
_ERROR_PATH = re.compile(r" - at `\$(.*)`$")
_PATH_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")

COMPRESSED = ".zst"
# By size. Making a buffer for each file would take half as long as reading the file.
_spare_buffers: dict[int, bytearray] = {}


def too_large(what: str, limit_bytes: int) -> OSError:
    """The error for a file that is left out, as `what` in it is over a limit."""
    limit = f"{limit_bytes >> 30} GB" if limit_bytes >> 30 else f"{limit_bytes >> 20} MB"
    return OSError(errno.EFBIG, f"{what} is over the limit of {limit}. Move the file away")


def seconds(moment: datetime | None) -> float:
    """0 for a time that is missing or cannot be real."""
    if moment is None:
        return 0
    at = (moment - _EPOCH).total_seconds()
    return at if 0.0 < at < LATEST_TIME else 0


def from_milliseconds(at_ms: float | None) -> float:
    """0 for a time that is missing or cannot be real."""
    return at_ms / 1000 if at_ms and 0 < at_ms < LATEST_TIME * 1000 else 0


def blocks(file: OpenFile) -> Iterator[memoryview]:
    """Yields runs of whole lines, each valid until the next. Only the last can lack its newline."""
    buffer = usual = _spare_buffers.pop(BLOCK_BYTES, None) or bytearray(BLOCK_BYTES)
    while size := file.readinto(buffer):
        end = buffer.rfind(b"\n", 0, size) + 1
        if end < size:
            file.seek(end - size, os.SEEK_CUR)
        if end:
            yield memoryview(buffer)[:end]
            buffer = usual
        elif size == len(buffer):  # the line is longer than the buffer
            buffer = bytearray(_line_bytes(file) + 1)
        else:
            yield memoryview(buffer)[:size]
            break
    _spare_buffers[len(usual)] = usual


def _line_bytes(file: OpenFile) -> int:
    """Measures the next line before any room is made for it, and leaves the file where it was."""
    start, size = file.tell(), 0
    while (block := file.read(BLOCK_BYTES)) and NEWLINE not in block and size < MOST_LINE_BYTES:
        size += len(block)
    if (size := size + block.find(NEWLINE) + 1) >= MOST_LINE_BYTES:
        raise too_large("a line", MOST_LINE_BYTES)
    file.seek(start)
    return size


def checksum(file: OpenFile, end: int) -> int:
    """Samples the first `end` bytes. Any edit that shifts a byte shows in the last sample."""
    total, last = 0, max(0, end - SAMPLE_BYTES)
    for start in sorted({last * number // (SAMPLES - 1) for number in range(SAMPLES)}):
        file.seek(start)
        total = crc32(file.read(min(SAMPLE_BYTES, end)), total)
    return total


class RowDecoder(Generic[Row]):
    """Decodes one client's rows.

    `is_row` tells a row from the objects inside one. `is_billed` says whether a bill depends on a
    record's field, or on any inside it. The field is given as a path such as ".usage.input".
    """

    def __init__(
        self,
        kind: type[Row],
        is_row: Callable[[dict[str, Any]], bool],
        is_billed: Callable[[Any, str], bool],
    ) -> None:
        self._rows = msgspec.json.Decoder(kind, strict=False)
        self._is_row, self._is_billed = is_row, is_billed

    def decode(self, block: bytes | memoryview, damage: Damage) -> list[Row]:
        try:
            return self._rows.decode_lines(block)
        except _UNDECODABLE:
            pass
        rows = []
        for line in bytes(block).split(b"\n"):
            try:
                rows += self._rows.decode_lines(line)
            except _UNDECODABLE:
                rows += self._recover(line, damage)
                if damage.skipped_lines > MOST_DAMAGED_LINES:
                    raise OSError(
                        errno.EINVAL,
                        f"over {MOST_DAMAGED_LINES:,} of its lines are no records. Move it away",
                    ) from None
        return rows

    def _recover(self, line: bytes, damage: Damage) -> list[Row]:
        """Retries with the standard library, which accepts more, such as half of an emoji."""
        text = line.replace(b"\0", b"").decode("utf-8-sig", errors="replace").strip()
        if not text:
            return []
        try:
            records, is_whole = [_LENIENT.decode(text)], True
        except _UNDECODABLE:
            records, is_whole = list(self._whole_records(text)), False
        rows = [row for record in records if (row := self._row(record))]
        if not rows:
            damage.skipped_lines += 1
        elif not is_whole:
            damage.repaired_lines += 1
        return rows

    def _whole_records(self, text: str) -> Iterator[dict[str, Any]]:
        """Finds records that share a line, or that follow the cut-off start of another record."""
        position = false_starts = 0
        while false_starts < MOST_FALSE_STARTS and (start := _OBJECT_START.search(text, position)):
            try:
                found, position = _LENIENT.raw_decode(text, start.start())
            except _UNDECODABLE:
                position, false_starts = start.end(), false_starts + 1
                continue
            # A cut-off record's inner objects are whole too, but they are not rows.
            if self._is_row(found):
                yield found

    def _row(self, record: Any) -> Row | None:
        """A field of an unexpected type is dropped, unless it is a count that a bill depends on."""
        for _ in range(MOST_ODD_FIELDS):
            try:
                return self._rows.decode(
                    json.dumps(record, ensure_ascii=False).encode(errors="replace")
                )
            except msgspec.ValidationError as error:
                where = _ERROR_PATH.search(str(error))
                if not where or self._is_billed(record, where[1]):
                    return None
                *path, last = (key or int(index) for key, index in _PATH_STEP.findall(where[1]))
                holder = record
                for step in path:
                    holder = holder[step]
                if "timezone" in str(error):
                    holder[last] += "Z"  # clients write UTC
                else:
                    del holder[last]
            except _UNDECODABLE:
                return None
        return None


class Cursor(Struct, Generic[Row]):
    """A parser's state, and how far it has read. A subclass adds `decoder`, `add` and fields."""

    decoder: ClassVar[RowDecoder[Any]]

    session: str  # from the file's name, for rows that do not give theirs
    damage: Damage = field(default_factory=Damage)
    marked_copies: int = 0  # as in `Transcript`
    offset: int = 0
    checksum: int | None = None  # of samples up to the offset; None if reading cannot go on there

    def add(self, rows: list[Row]) -> None:
        raise NotImplementedError

    @classmethod
    def resumed(cls, packed: bytes | None, file: OpenFile) -> Self | None:
        """None unless the file has only grown since the cursor was packed."""
        cursor = unpack(packed, cls)
        # A file that was touched but has not grown may have been edited in place.
        if not cursor or cursor.offset >= file.seek(0, os.SEEK_END):
            return None
        return cursor if cursor.checksum == checksum(file, cursor.offset) else None

    def packed(self) -> bytes | None:
        return None if self.checksum is None else encode(self)

    def read_on(self, file: OpenFile) -> None:
        file.seek(self.offset)
        ends_a_line = self._add_blocks(blocks(file))
        can_go_on = ends_a_line and self.offset >= LEAST_RESUMED_BYTES
        self.checksum = checksum(file, self.offset) if can_go_on else None

    def _add_blocks(self, blocks: Iterator[memoryview]) -> bool:
        """False if the last row that was read has no newline yet."""
        for block in blocks:
            if block[-1] != NEWLINE:  # the client may still be writing this line
                self.add(rows := self.decoder.decode(block, Damage()))
                return not rows
            self.add(self.decoder.decode(block, self.damage))
            self.offset += len(block)
        return True


class RowLog(Cursor[Row]):
    """The whole reader of a log in which each row depends only on the rows above it."""

    requests: list[Request] = []
    names: dict[str, str] = {}  # as in `Transcript`

    @classmethod
    def read(cls, path: str, earlier: Transcript | None) -> Transcript:
        """Reads only the bytes appended since `earlier`, unless the file has changed otherwise."""
        log = cls(os.path.basename(path).partition(".")[0].encode(errors="replace").decode())
        with open(path, "rb", buffering=0) as file:
            if path.endswith(COMPRESSED):
                log._add_blocks(_decompressed_blocks(file))
            else:
                if earlier and (resumed := cls.resumed(earlier.cursor, file)):
                    log, resumed.requests = resumed, list(earlier.requests)
                log.read_on(file)
        requests, log.requests = log.requests, []
        transcript = Transcript(requests, log.packed(), log.damage, names=log.names)
        transcript.marked_copies = log.marked_copies
        return log.linked(transcript)

    def linked(self, transcript: Transcript) -> Transcript:
        """Adds to the transcript what relates it to others."""
        return transcript


def _decompressed_blocks(file: OpenFile) -> Iterator[memoryview]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.ZstdFile(file) as text:
            while block := text.read(BLOCK_BYTES):
                if len(rest := text.readline(MOST_LINE_BYTES)) == MOST_LINE_BYTES:
                    raise too_large("a line", MOST_LINE_BYTES)
                most_bytes = min(MOST_FILE_BYTES, FREE_CONTENT_BYTES + MOST_EXPANSION * file.tell())
                if text.tell() > most_bytes:
                    raise too_large("what it expands to", most_bytes)
                whole = memoryview(block := block + rest)
                end = block.rfind(b"\n") + 1
                yield from filter(None, (whole[:end], whole[end:]))
    except (zstd.ZstdError, EOFError):
        raise OSError(errno.EINVAL, "it is not a whole Zstandard file") from None
