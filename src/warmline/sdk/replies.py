"""Parses the fields that warmline needs from a response, whole or streamed."""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from itertools import count
from typing import TypeVar

import httpx2
import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from warmline.providers.anthropic.rules import Counts, Diagnostics, usage_of
from warmline.store.rate_limits import RateLimitReading

Parsed = TypeVar("Parsed")

RATE_LIMIT = "anthropic-ratelimit-requests"
# A stream's events take 30 times the room of its text, so they are parsed once this many wait.
MOST_UNPARSED_BYTES = 32 * 1024
# With these stop reasons, the caller will not run the reply's tool calls.
CUT_OFF = (
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
    "schema_enforcement_failed",
    "server_timeout",
)


class ReplyBlock(Struct, gc=False):
    """A content block, or a streamed piece of one."""

    type: str = ""
    id: str = ""
    name: str | None = None
    text: str = ""
    stop_reason: str | None = None


class ContextEdit(Struct, frozen=True, gc=False):
    cleared_input_tokens: int = 0


class ContextManagement(Struct, gc=False):
    applied_edits: list[ContextEdit] = []


class Reply(Struct):
    usage: Counts
    id: str = ""
    model: str = ""
    content: list[ReplyBlock] = []
    stop_reason: str | None = None
    diagnostics: Diagnostics | None = None
    context_management: ContextManagement | None = None
    log_id: str = ""  # unlike `id`, it is unique even behind a gateway that reuses ids

    @property
    def calls(self) -> list[ReplyBlock]:
        return [block for block in self.content if block.type == "tool_use"]

    @property
    def awaited_tools(self) -> tuple[str, ...]:
        return () if self.stop_reason in CUT_OFF else tuple(call.name or "" for call in self.calls)

    @property
    def cleared_tokens(self) -> int:
        """What context editing took out of the prompt, on the server."""
        edits = self.context_management.applied_edits if self.context_management else ()
        return sum(edit.cleared_input_tokens for edit in edits)

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content)

    @property
    def is_compacted(self) -> bool:
        return any(block.type == "compaction" for block in self.content)

    @property
    def hides_passes(self) -> bool:
        """Whether a server tool made the model reread the prompt, with no usage for each pass."""
        used_one = any(block.type.endswith("_tool_result") for block in self.content)
        return used_one and not self.usage.iterations


class _Opening(Struct, gc=False):
    """The message that opens a stream. A gateway may not know its usage yet."""

    id: str = ""
    model: str = ""
    usage: Counts | None = None
    content: list[ReplyBlock] | None = None
    diagnostics: Diagnostics | None = None


class _Event(Struct, gc=False):
    message: _Opening | None = None
    content_block: ReplyBlock | None = None
    delta: ReplyBlock | None = None
    usage: Counts | None = None
    context_management: ContextManagement | None = None


class ReplyReader:
    """Takes a response's body chunk by chunk. Of a long stream it keeps only the text."""

    def __init__(self, headers: httpx2.Headers, is_encoded: bool = False) -> None:
        self._headers = headers
        self._is_stream = "event-stream" in headers.get("content-type", "")
        self._encoding = headers.get("content-encoding", "") if is_encoded else ""
        self._gzip = zlib.decompressobj(zlib.MAX_WBITS | 16) if self._encoding == "gzip" else None
        self._unparsed = bytearray()
        self._streamed = Reply(Counts())

    def feed(self, chunk: bytes) -> None:
        with suppress(zlib.error):  # the caller cannot read such a reply either
            self._unparsed += self._gzip.decompress(chunk) if self._gzip else chunk
        is_long = self._is_stream and len(self._unparsed) > MOST_UNPARSED_BYTES
        if is_long and (self._gzip or not self._encoding) and b"\n" in self._unparsed:
            lines, _, self._unparsed = self._unparsed.rpartition(b"\n")
            self._take_events(bytes(lines))

    def reply(self) -> Reply | None:
        """Call this once. Returns None if the response broke off before any usage."""
        content = bytes(self._unparsed)
        if self._encoding and not self._gzip:
            content = httpx2.Response(200, headers=self._headers, content=content).content
        if self._is_stream:
            self._take_events(content)
        reply = self._streamed if self._is_stream else _parsed(content, Reply)
        if reply is None or reply.usage == Counts():
            return None
        # The library and a proxy behind it must agree on the id, so that the request counts once.
        marks = reply.id, reply.usage, self._headers.get("request-id"), self._headers.get("date")
        name = ascii(marks)
        reply.log_id = blake2b(f"{name}{next(_repeats(name))}".encode(), digest_size=8).hexdigest()
        return reply

    def _take_events(self, content: bytes) -> None:
        reply, texts = self._streamed, list[str]()
        for line in content.splitlines():
            event = _parsed(line[5:], _Event) if line.startswith(b"data:") else None
            if event is None:  # it is truncated, or of an unknown kind
                continue
            if opening := event.message:
                reply.id, reply.model = opening.id, opening.model
                reply.usage, reply.diagnostics = opening.usage or Counts(), opening.diagnostics
                reply.content = opening.content or []
            elif event.content_block:
                reply.content += [*_joined(texts), event.content_block]
            elif event.delta:
                texts.append(event.delta.text)
                reply.stop_reason = event.delta.stop_reason or reply.stop_reason
            if event.usage:
                reply.usage = _updated(reply.usage, event.usage)
            reply.context_management = event.context_management or reply.context_management
        reply.content += _joined(texts)


def read_reply(headers: httpx2.Headers, content: bytes) -> Reply | None:
    """Parse a whole body that is no longer compressed."""
    reader = ReplyReader(headers)
    reader.feed(content)
    return reader.reply()


def _parsed(content: bytes, kind: type[Parsed]) -> Parsed | None:
    with suppress(ValueError, msgspec.ValidationError):
        try:
            return msgspec.json.decode(content, type=kind)
        except msgspec.DecodeError:  # perhaps at half an emoji, which only `json` accepts
            return msgspec.convert(json.loads(content), kind)
    return None


def _joined(texts: list[str]) -> list[ReplyBlock]:
    """Empty the list into one block."""
    text = "".join(texts)
    texts.clear()
    return [ReplyBlock("text_delta", text=text)] if text else []


def _updated(usage: Counts, news: Counts) -> Counts:
    """A stream's counts are cumulative, and null where nothing is new."""
    stated = {name: value for name, value in asdict(news).items() if value is not None}
    if not usage_of(replace(usage, **stated)).prompt_tokens:  # some gateways send 0 for null
        stated = {name: value for name, value in stated.items() if value}
    return replace(usage, **stated)


@lru_cache(maxsize=1024)
def _repeats(name: str) -> Iterator[int]:
    """Numbers the recent replies that nothing else tells apart."""
    return count()


def read_rate_limit(headers: httpx2.Headers, now: float) -> RateLimitReading | None:
    """Read the limit on requests a minute. A beat does not count against the token limits."""
    try:
        left = int(headers[f"{RATE_LIMIT}-remaining"]) / int(headers[f"{RATE_LIMIT}-limit"])
        resets_at = datetime.fromisoformat(headers[f"{RATE_LIMIT}-reset"]).timestamp()
    except (KeyError, ValueError, ZeroDivisionError):
        return None
    return RateLimitReading("requests", 100 * (1 - left), now, resets_at)
