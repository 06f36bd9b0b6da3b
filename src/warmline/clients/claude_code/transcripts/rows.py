"""The few fields of a transcript's rows that are read. The decoder skips all others unparsed.

One flat struct serves every row type: a tagged union would scan each line twice to find its tag,
and would refuse the types that a later client adds.
"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Raw, Struct

from warmline.history.lines import RowDecoder
from warmline.providers.anthropic.usage import Count, Counts, Diagnostics, Tagged

NO_JSON = Raw(b"null")
_ROW_KEYS = {"parentUuid", "sessionId", "shapeHash"}


class Block(Struct, gc=False):
    type: str | None = None
    name: str | None = None
    text: Raw = NO_JSON


class RowMessage(Struct, gc=False):
    model: str | None = None
    id: str | None = None
    content: list[Block] | str | None = None
    usage: Counts | None = None
    stop_reason: str | None = None
    diagnostics: Diagnostics | None = None


class Origin(Struct, gc=False):
    kind: str | None = None


class Detail(Struct, gc=False, rename="camel"):
    """An attachment, or a progress row's data."""

    type: str | None = None
    hook_event: str | None = None
    content: Raw = NO_JSON
    agent_id: str | None = None
    message: "Row | str | None" = None


class Row(Struct, gc=False, rename="camel"):
    parent_uuid: str | None = ""  # None starts a chain; "" is a row that does not say
    is_sidechain: bool | None = None
    agent_id: str | None = None
    message: RowMessage | None = None
    attachment: Detail | None = None
    data: Detail | None = None
    request_id: str | None = None
    request_ref: str | None = None
    type: str | None = None
    subtype: str | None = None
    content: Raw = NO_JSON  # of a system row
    uuid: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    effort: str | Count | None = None
    permission_mode: str | None = None
    origin: Origin | None = None
    prompt_source: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    entrypoint: str | None = None
    cwd: str | None = None
    session_id: str | None = None
    version: str | None = None
    forked_from: Raw = NO_JSON
    request_session_id: str | None = None
    # Of the api-request rows:
    id: str | None = None
    shape_hash: str | None = None
    shape: Raw = NO_JSON
    params: Raw = NO_JSON
    thread: Tagged | None = None
    base: str | None = None
    keep: Count | None = None
    tail: list[str] | None = None
    # Of the rows that name a session:
    custom_title: str | None = None
    agent_name: str | None = None


DECODER = RowDecoder(
    Row,
    is_row=lambda found: "type" in found and not _ROW_KEYS.isdisjoint(found),
    is_billed=lambda record, path: path.endswith("_tokens") and record.get("type") == "assistant",
)
