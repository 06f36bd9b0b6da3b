"""The few fields of a pi session's rows that are read."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from warmline.core.request import Usage
from warmline.history.lines import RowDecoder
from warmline.providers.anthropic.usage import Count


class PiCounts(Struct, gc=False, rename="camel"):
    input: Count | None = None  # without what was read or written
    output: Count | None = None
    cache_read: Count | None = None
    cache_write: Count | None = None
    cache_write_1h: Count | None = field(default=None, name="cacheWrite1h")

    def usage(self) -> Usage:
        written = self.cache_write or 0
        long = min(written, self.cache_write_1h or 0)
        return Usage(self.input or 0, self.cache_read or 0, written - long, long, self.output or 0)


class PiBlock(Struct, gc=False):
    type: str | None = None
    name: str | None = None


class PiMessage(Struct, gc=False, rename="camel"):
    role: str | None = None
    content: list[PiBlock] | str | None = None
    model: str | None = None
    usage: PiCounts | None = None
    stop_reason: str | None = None
    timestamp: float | None = None  # the request's start, in milliseconds
    # Of system messages:
    sections: dict[str, Raw] | None = None
    tools_added: list[Raw] | None = None
    tools_removed: list[Raw] | None = None


class PiRow(Struct, gc=False, rename="camel"):
    type: str | None = None
    id: str | None = None
    parent_id: str | None = ""  # None starts a tree; "" is a row of format 1, which has no tree
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    message: PiMessage | None = None
    thinking_level: str | None = None
    name: str | None = None  # of the session, from /name
    # Of the first row:
    cwd: str | None = None
    parent_session: str | None = None
    branched_from: str | None = None
    # Of usage rows:
    kind: str | None = None
    model: str | None = None
    usage: PiCounts | None = None


DECODER = RowDecoder(
    PiRow,
    is_row=lambda found: "type" in found and "timestamp" in found,
    is_billed=lambda record, path: ".usage." in path,
)
