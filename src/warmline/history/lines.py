"""Decodes JSON lines into rows. A sound block takes one call to msgspec; damage takes longer."""

import json
import os
import re
from collections.abc import Callable, Iterator
from io import BufferedReader, FileIO
from typing import Any, Generic, TypeVar
from zlib import crc32

import msgspec

from warmline.history import limits
from warmline.history.client import Damage

BLOCK_BYTES = 256 << 10  # a block and its rows then stay in the processor's cache
# Each failed try can read the rest of the line, so these keep a hopeless line's cost linear.
MOST_FALSE_STARTS = 100
MOST_ODD_FIELDS = 50
SAMPLES, SAMPLE_BYTES = 4, 4096
NEWLINE = ord("\n")

OpenFile = FileIO | BufferedReader
Row = TypeVar("Row")

_LENIENT = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_UNDECODABLE = (ValueError, RecursionError, msgspec.DecodeError)
_OBJECT_START = re.compile(r'\{\s*"')
_ERROR_PATH = re.compile(r" - at `\$(.*)`$")
_PATH_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


def blocks(file: OpenFile) -> Iterator[memoryview]:
    """Yields runs of whole lines, each valid until the next. Only the last can lack its newline."""
    buffer = bytearray(min(BLOCK_BYTES, os.fstat(file.fileno()).st_size + 1))
    while size := file.readinto(buffer):
        end = buffer.rfind(b"\n", 0, size) + 1
        file.seek(end - size, os.SEEK_CUR)
        if end:
            yield memoryview(buffer)[:end]
        elif size == len(buffer):  # the line is longer than the buffer
            if size >= limits.MOST_LINE_BYTES:
                raise limits.too_large("a line", limits.MOST_LINE_BYTES)
            buffer = bytearray(2 * size)
        else:
            yield memoryview(buffer)[:size]
            return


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
    record's field, which is given as a path such as ".usage.input".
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
