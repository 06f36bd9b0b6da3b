"""Reads a file of JSON lines as far as it goes, and goes on from there when the file grows."""

import errno
import os
import sys
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Self, TypeVar

from msgspec import Struct, field
from msgspec.msgpack import encode

from warmline.core.request import Request
from warmline.history import limits, lines
from warmline.history.client import Damage, Transcript
from warmline.history.packing import unpack

COMPRESSED = ".zst"

Row = TypeVar("Row")


class Cursor(Struct, Generic[Row]):
    """A parser's state, and how far it has read. A subclass adds `decoder`, `add` and fields."""

    decoder: ClassVar[lines.RowDecoder[Any]]

    session: str  # from the file's name, for rows that do not give theirs
    damage: Damage = field(default_factory=Damage)
    marked_copies: int = 0  # as in `Transcript`
    offset: int = 0
    checksum: int | None = None  # of samples up to the offset; None if reading cannot go on there

    def add(self, rows: list[Row]) -> None:
        raise NotImplementedError

    @classmethod
    def resumed(cls, packed: bytes | None, file: lines.OpenFile) -> Self | None:
        """None unless the file has only grown since the cursor was packed."""
        cursor = unpack(packed, cls)
        # A file that was touched but has not grown may have been edited in place.
        if not cursor or cursor.offset >= file.seek(0, os.SEEK_END):
            return None
        return cursor if cursor.checksum == lines.checksum(file, cursor.offset) else None

    def read_on(self, file: lines.OpenFile) -> None:
        file.seek(self.offset)
        ends_a_line = self._add_blocks(lines.blocks(file))
        self.checksum = lines.checksum(file, self.offset) if ends_a_line else None

    def _add_blocks(self, blocks: Iterator[memoryview]) -> bool:
        """False if the last row that was read has no newline yet."""
        for block in blocks:
            if block[-1] != lines.NEWLINE:  # the client may still be writing this line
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
        return Transcript(
            requests, encode(log), log.damage, names=log.names, marked_copies=log.marked_copies
        )


def _decompressed_blocks(file: lines.OpenFile) -> Iterator[memoryview]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.ZstdFile(file) as text:
            while block := text.read(lines.BLOCK_BYTES):
                if len(rest := text.readline(limits.MOST_LINE_BYTES)) == limits.MOST_LINE_BYTES:
                    raise limits.too_large("a line", limits.MOST_LINE_BYTES)
                if text.tell() > limits.MOST_FILE_BYTES:
                    raise limits.too_large("its content", limits.MOST_FILE_BYTES)
                whole = memoryview(block := block + rest)
                end = block.rfind(b"\n") + 1
                yield from filter(None, (whole[:end], whole[end:]))
    except (zstd.ZstdError, EOFError):
        raise OSError(errno.EINVAL, "it is not a whole Zstandard file") from None
