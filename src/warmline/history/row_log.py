"""Reads a file of JSON lines in which each row depends only on the rows above it."""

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


class RowLog(Struct, Generic[Row]):
    """A parser's state, which is also its cursor. A subclass adds `decoder`, `add` and fields."""

    decoder: ClassVar[lines.RowDecoder[Any]]

    session: str  # the file's name, until a row gives the session's id
    requests: list[Request] = []
    marked_copies: int = 0
    names: dict[str, str] = {}  # as in `Transcript`
    damage: Damage = field(default_factory=Damage)
    offset: int = 0
    checksum: int | None = None  # of samples up to the offset; None if reading cannot go on there

    def add(self, rows: list[Row]) -> None:
        raise NotImplementedError

    @classmethod
    def read(cls, path: str, earlier: Transcript | None) -> Transcript:
        """Reads only the bytes appended since `earlier`, unless the file has changed otherwise."""
        name = os.path.basename(path).partition(".")[0].encode(errors="replace").decode()
        with open(path, "rb") as file:
            if path.endswith(COMPRESSED):
                log = cls(name)
                log._read_on(_decompressed_blocks(file))
            else:
                log = (earlier and cls._resumed(earlier, file)) or cls(name)
                file.seek(log.offset)
                ends_a_line = log._read_on(lines.blocks(file))
                log.checksum = lines.checksum(file, log.offset) if ends_a_line else None
        requests, log.requests = log.requests, []
        return Transcript(
            requests, encode(log), log.damage, names=log.names, marked_copies=log.marked_copies
        )

    @classmethod
    def _resumed(cls, earlier: Transcript, file: lines.OpenFile) -> Self | None:
        log = unpack(earlier.cursor, cls)
        # A file that was touched but has not grown may have been edited in place.
        if not log or log.offset >= file.seek(0, os.SEEK_END):
            return None
        log.requests = list(earlier.requests)
        return log if log.checksum == lines.checksum(file, log.offset) else None

    def _read_on(self, blocks: Iterator[memoryview]) -> bool:
        """False if the last row that was read has no newline yet."""
        for block in blocks:
            if block[-1] != lines.NEWLINE:  # the client may still be writing this line
                self.add(rows := self.decoder.decode(block, Damage()))
                return not rows
            self.add(self.decoder.decode(block, self.damage))
            self.offset += len(block)
        return True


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
