"""Parses the fields that warmline needs from a response, whole or streamed."""

from datetime import datetime

import httpx2
import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from warmline.providers.anthropic.rules import Counts, Diagnostics
from warmline.store.rate_limits import RateLimitReading

RATE_LIMIT = "anthropic-ratelimit-requests"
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
    id: str
    model: str
    usage: Counts
    content: list[ReplyBlock] = []
    stop_reason: str | None = None
    diagnostics: Diagnostics | None = None
    context_management: ContextManagement | None = None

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


class _Event(Struct, gc=False):
    type: str = ""
    message: Reply | None = None
    content_block: ReplyBlock | None = None
    delta: ReplyBlock | None = None
    usage: Counts | None = None
    context_management: ContextManagement | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


def read_reply(headers: httpx2.Headers, content: bytes) -> Reply | None:
    """Parse a response. Returns None if it broke off before its usage."""
    if "event-stream" in headers.get("content-type", ""):
        return _streamed(content)
    try:
        return msgspec.json.decode(content, type=Reply)
    except msgspec.DecodeError:
        return None


def _streamed(content: bytes) -> Reply | None:
    reply = None
    for line in content.splitlines():
        if not line.startswith(b"data:"):
            continue
        try:
            event = _decode_event(line[5:])
        except msgspec.DecodeError:  # the event is truncated, or of an unknown kind
            continue
        if event.type == "message_start":
            reply = event.message
        elif reply is None:
            continue
        elif event.content_block:
            reply.content.append(event.content_block)
        elif event.delta and event.delta.type == "text_delta":
            reply.content.append(event.delta)
        elif event.usage:  # cumulative, and null where nothing is new
            updates = {name: value for name, value in asdict(event.usage).items() if value}
            reply.usage = replace(reply.usage, **updates)
            reply.stop_reason = event.delta.stop_reason if event.delta else None
            reply.context_management = event.context_management or reply.context_management
    return reply


def read_rate_limit(headers: httpx2.Headers, now: float) -> RateLimitReading | None:
    """Read the limit on requests a minute. A beat does not count against the token limits."""
    try:
        left = int(headers[f"{RATE_LIMIT}-remaining"]) / int(headers[f"{RATE_LIMIT}-limit"])
        resets_at = datetime.fromisoformat(headers[f"{RATE_LIMIT}-reset"]).timestamp()
    except (KeyError, ValueError, ZeroDivisionError):
        return None
    return RateLimitReading("requests", 100 * (1 - left), now, resets_at)
