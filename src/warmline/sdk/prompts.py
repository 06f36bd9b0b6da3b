"""A request as the cache sees it: the keys of its prefixes, and whether a beat can repeat it."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warmline.core.collapse import Change
from warmline.core.prefix_cache import Section
from warmline.core.reasons import Reason
from warmline.providers.anthropic.models import canonical_model, drops_thinking, least_cached_tokens
from warmline.providers.anthropic.outline import (
    BILLING_BLOCK,
    DOUBTFUL_SETTINGS,
    Outline,
    Shape,
    block_digest,
    blocks_of,
    diff,
    params_of,
    shape_of,
)
from warmline.providers.anthropic.rules import ANTHROPIC, TTL_1H, TTL_5M

Json = Mapping[str, Any]
# What reading a body that is no Messages request can raise.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
# The tools that the caller runs, by how their types begin. The provider may run any other.
CALLERS_TOOLS = ("custom", "bash_2", "text_editor_2", "computer_", "browser_toolset_", "memory_2")
THINKING = ("thinking", "redacted_thinking")
MARKABLE = ("text", "image", "document", "search_result", "tool_use", "tool_result")
# A change to one of these loses the system prompt too. Any other setting loses only the messages.
SYSTEM_SETTINGS = ("speed", "citations", "skills", "output format")
LOOKBACK = ANTHROPIC.rules.lookback_blocks or 0
IMAGE_BYTES = 6000  # an image takes about as many tokens as this much text
# A shorter reply may well be given, word for word, in another conversation.
DISTINCTIVE_CHARACTERS = 80


class Block(Struct, gc=False):
    """A block of a prompt, and the prefix that ends with it."""

    key: int  # the same in every process
    size: int  # of the prefix, in bytes
    step: int  # as the lookback counts
    section: int
    message: int  # 0 outside the messages
    index: int  # in its list of tools, system blocks or content
    digest: int
    is_markable: bool


class MarkedPrefix(Struct, frozen=True):
    """A prompt up to its last cache marker."""

    key: int  # unlike a block's, it tells tenants and doubtful settings apart
    block_key: int
    outline: Outline
    ttl_s: int
    ends_mid_message: bool = False

    @property
    def messages(self) -> int:
        return len(self.outline.messages or ())

    def changes(self, later: "MarkedPrefix") -> list[Change]:
        """How a later prompt differs, ignoring the uncached part that follows this prefix."""
        own = self.outline
        ends_alike = later.ends_mid_message and self.messages == later.messages
        if own.messages and self.ends_mid_message and not ends_alike:
            own = replace(own, messages=own.messages[:-1])
        return diff(own, later.outline)


class Prompt:
    """A request's prompt, as digests and sizes."""

    def __init__(self, body: Json, betas: list[str], tenant: str = "") -> None:
        messages = body["messages"]
        self.params, self.shape = params_of({**body, "betas": betas}), shape_of(body)
        self.model, self.tenant = canonical_model(self.params.model), hash(tenant)
        self.least_tokens = least_cached_tokens(self.model)
        # The tools say which program this is, even if its system prompt varies.
        self.program = f"{self.model} {_number(sorted(each.name for each in self.shape.tools))}"
        self.blocks: list[Block] = []
        self.markers: dict[int, int] = {}  # the TTL at each position in `blocks` that has a marker
        self.thinking_key: int | None = None  # of the prefix before its last thinking block
        self._messages: list[int] = []
        self._add_blocks(body)
        if marker := body.get("cache_control"):
            self.markers[len(self.blocks) - 1] = _ttl_s(marker)
        self.written_markers = self.markers  # a repair replaces `markers`, and leaves these
        self._head = hash((self.tenant, self.model, self.shape))
        self._chain = list(accumulate(self._messages, _chained, initial=self.tenant))
        self._thread = (body.get("thread") or {}).get("previous_message_id")
        self._opens_with_user = bool(messages) and messages[0]["role"] == "user"
        self.obstacle = _obstacle(body, self._kinds)
        self.system_texts = [str(each.get("text")) for _, each in _system_blocks(body)]

        replies = [index for index, message in enumerate(messages) if _is_reply(message)]
        self.replies, at = len(replies), replies[-1] if replies else None
        self.is_opening = at is None and not self._thread
        # Where the request that got the last reply ended, if this one only appends to it.
        self.earlier_end = self._last_before(at) if at else None
        blocks = [] if at is None else blocks_of(messages[at].get("content"))
        self.call_ids = [block.get("id") for block in blocks if block.get("type") == "tool_use"]
        text = "".join(block["text"] for block in blocks if block.get("type") == "text")
        self.quoted_keys = [] if at is None or not text else self._text_keys(at, text)
        # The new blocks that the cache's lookback must span. Tool calls and results do not count.
        self.new_blocks = sum(
            block.get("type") not in ("tool_use", "tool_result")
            for message in messages[at or 0 :]
            for block in blocks_of(message.get("content"))
        )

    @property
    def is_on_server(self) -> bool:
        """Whether the server holds the prompt and its markers, and the request only adds to it."""
        return bool(self._thread)

    @property
    def last_marker(self) -> int | None:
        return max(self.markers, default=None)

    @cached_property
    def head_end(self) -> int | None:
        """The position of the last tool or system block."""
        return self._last_before(0)

    @cached_property
    def prefix(self) -> MarkedPrefix | None:
        """The longest prefix that the request asks to have cached."""
        if self._thread:  # usage gives the TTL
            return MarkedPrefix(hash(self._thread), 0, Outline(self.params, None, None), TTL_1H)
        if (position := self.last_marker) is None:
            return None
        block, ttl_s = self.blocks[position], self.markers[position]
        key = hash((self.tenant, block.key))
        if block.section < Section.MESSAGES:
            is_tool = block.section == Section.TOOLS
            tools = self.shape.tools[: block.index + 1] if is_tool else self.shape.tools
            count = sum(each.section == Section.SYSTEM for each in self.blocks[: position + 1])
            system = self.shape.system[:count]
            outline = Outline(self.params, Shape(tools, system), None)
            return MarkedPrefix(key, block.key, outline, ttl_s)
        digests = self._messages[: block.message + 1]
        later = self.blocks[position + 1 : position + 2]
        if is_cut := bool(later) and later[0].message == block.message:
            part = self.blocks[max(0, position - block.index) : position + 1]
            digests[-1] = hash(tuple(each.digest for each in part))
        key = hash((key, self.params.betas, *self.params.settings.values()))
        outline = Outline(self.params, self.shape, digests)
        return MarkedPrefix(key, block.key, outline, ttl_s, is_cut)

    def can_read(self, prefix: MarkedPrefix) -> bool:
        """Whether one of its markers would find this earlier prefix, if that was warm."""
        found = (each for each in reversed(self.blocks) if each.key == prefix.block_key)
        block = next(found, None)
        return block is not None and any(
            0 <= self.blocks[position].step - block.step < LOOKBACK and ttl_s <= prefix.ttl_s
            for position, ttl_s in self.markers.items()
        )

    def can_end_at(self, position: int) -> bool:
        """Whether the request, cut off after this block, is valid and has the same prefix."""
        block, settings = self.blocks[position], self.params.settings
        if position == len(self.blocks) - 1 or settings["citations"] == "on":
            return False
        is_first_message = block.message == 0 and self._opens_with_user
        is_first_message &= settings["images"] == "none"
        return block.section < Section.MESSAGES or is_first_message

    def last_markable(self, position: int) -> int | None:
        return next((i for i in range(position, -1, -1) if self.blocks[i].is_markable), None)

    def continuation_keys(self, reply_id: str, call_ids: list[str], text: str) -> list[object]:
        """The keys that identify a later request as continuing this request and its reply."""
        whole = _chained(self._head, self._chain[-1])
        return [reply_id, *call_ids, whole, *self._text_keys(-1, text)]

    def server_ids(self) -> list[object]:
        """The message and tool call ids in the prompt, which survive edits to the history."""
        return [key for key in (self._thread, *self.call_ids) if key]

    def extended_keys(self) -> Iterator[object]:
        """The key of each request that this one could extend, longest first."""
        return (_chained(self._head, link) for link in reversed(self._chain[1:]))

    def _text_keys(self, messages: int, text: str) -> list[object]:
        """The keys of a reply's text, after this many messages and, if it is long, anywhere."""
        text = text.strip()
        anywhere = [self.tenant] if len(text) >= DISTINCTIVE_CHARACTERS else []
        return [hash((history, "reply", text)) for history in (self._chain[messages], *anywhere)]

    def _last_before(self, message: int) -> int | None:
        for position in reversed(range(len(self.blocks))):
            block = self.blocks[position]
            if block.section < Section.MESSAGES or block.message < message:
                return position
        return None

    def _add_blocks(self, body: Json) -> None:
        contents = [blocks_of(message.get("content")) for message in body["messages"]]
        leaves = [leaf for content in contents for block in content for leaf in _leaves(block)]
        settings = self.params.settings
        self._kinds = {each.get("type") for each in leaves}
        settings["images"] = "some" if "image" in self._kinds else "none"
        cites = (each.get("citations") for each in leaves)
        is_citing = any(isinstance(each, dict) and each.get("enabled") for each in cites)
        settings["citations"] = "on" if is_citing else "off"

        tools = zip(enumerate(blocks_of(body.get("tools"))), self.shape.tools, strict=True)
        system = zip(_system_blocks(body), self.shape.system, strict=True)
        for section, parts, salt in (
            (Section.TOOLS, tools, _number(self.model)),
            (Section.SYSTEM, system, _number([self.model, *map(settings.get, SYSTEM_SETTINGS)])),
        ):
            for (index, block), part in parts:
                if not part.is_deferred:
                    is_markable = block.get("text") != ""
                    digest = int(part.digest, 16)
                    self._add(block, salt, part.size, True, section, 0, index, digest, is_markable)
        certain = [value for name, value in settings.items() if name not in DOUBTFUL_SETTINGS]
        self._add_messages(body["messages"], contents, _number([self.model, *certain]))

    def _add_messages(self, messages: list[Json], contents: list[list[Json]], salt: int) -> None:
        thinks_from = _last_prompt(messages) if drops_thinking(self.model) else 0
        has_images, last_kind = self.params.settings["images"] != "none", None
        for number, (message, content) in enumerate(zip(messages, contents, strict=True)):
            role, digests = message["role"], []
            # Of the roles, no two have the same length.
            frame = _number({**message, "content": None}) if len(message) > 2 else len(role)
            for index, block in enumerate(content):
                (text, size), kind = block_digest(block), block.get("type")
                digests.append(digest := hash((frame, int(text, 16))))
                if kind in THINKING:
                    if number < thinks_from:
                        continue
                    self.thinking_key = self.blocks[-1].key if self.blocks else None
                if has_images:
                    size -= _image_excess(block)
                is_step = kind != last_kind or kind not in ("tool_use", "tool_result")
                is_markable = kind in MARKABLE and role != "system" and block.get("text") != ""
                place = Section.MESSAGES, number, index
                self._add(block, salt, size, is_step, *place, digest, is_markable)
                last_kind = kind
            self._messages.append(hash(tuple(digests)))

    def _add(self, block: Json, salt: int, size: int, is_step: bool, *rest: Any) -> None:
        """`rest` holds the fields of a `Block` from its section on."""
        last = self.blocks[-1] if self.blocks else _ROOT
        added = Block(0, last.size + size, last.step + is_step, *rest)
        added.key = hash((last.key, salt, added.digest))
        for leaf in _leaves(block):
            if marker := leaf.get("cache_control"):
                self.markers[len(self.blocks)] = _ttl_s(marker)
        self.blocks.append(added)


_ROOT = Block(0, 0, 0, Section.TOOLS, 0, 0, 0, is_markable=False)


def encoded(body: Json) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:  # half an emoji, which JavaScript clients do send
        return json.dumps(body).encode()


def _number(value: object) -> int:
    """Unlike a string's own hash, this is the same in every process."""
    return crc32(ascii(value).encode())


def _chained(earlier: int, digest: object) -> int:
    return hash((earlier, digest))


def _is_reply(message: Json) -> bool:
    return message.get("role") == "assistant"


def _system_blocks(body: Json) -> Iterator[tuple[int, Json]]:
    blocks = enumerate(blocks_of(body.get("system")))
    return (each for each in blocks if not str(each[1].get("text")).startswith(BILLING_BLOCK))


def _leaves(block: Json) -> list[Json]:
    """A block, after the blocks that it holds."""
    inner = block.get("content")
    return [*blocks_of(inner), block] if isinstance(inner, list) else [block]


def _image_excess(block: Json) -> int:
    images = (each for each in _leaves(block) if each.get("type") == "image")
    return sum(len(each["source"].get("data", "")) - IMAGE_BYTES for each in images)


def _last_prompt(messages: list[Json]) -> int:
    """The last user message that is more than tools' results."""
    for index, message in reversed(list(enumerate(messages))):
        kinds = {block.get("type") for block in blocks_of(message.get("content"))}
        if message.get("role") == "user" and kinds - {"tool_result"}:
            return index
    return 0


def _ttl_s(marker: Json) -> int:
    return TTL_1H if marker.get("ttl") == "1h" else TTL_5M


def forces_output(body: Json) -> bool:
    has_format = (body.get("output_config") or {}).get("format") or body.get("output_format")
    return bool(has_format) or (body.get("tool_choice") or {}).get("type") in ("any", "tool")


def _has_provider_tools(body: Json) -> bool:
    """A conversation can define further tools as it goes, and a compaction carries them on."""
    blocks = [block for message in body["messages"] for block in blocks_of(message.get("content"))]
    blocks += [change for block in blocks for change in block.get("tool_changes") or ()]
    added = (block["tool"] for block in blocks if block.get("type") == "tool_addition")
    tools = [*blocks_of(body.get("tools")), *(tool.get("definition") or {} for tool in added)]
    kinds = (tool.get("type") or "custom" for tool in tools)
    return bool(body.get("mcp_servers")) or not all(
        kind.startswith(CALLERS_TOOLS) for kind in kinds
    )


def _obstacle(body: Json, kinds: set[object]) -> Reason | None:
    """Why the API would refuse a beat of this request, or do more than read it."""

    def part(name: str, field: str) -> Any:
        return (body.get(name) or {}).get(field)

    if body.get("thread"):
        return Reason.SERVER_THREAD
    if part("thinking", "type") == "enabled":
        return Reason.BUDGET_THINKING
    if forces_output(body) and _has_provider_tools(body):
        return Reason.FORCED_OUTPUT
    if body.get("compaction") is not None:
        return Reason.COMPACTED
    works_once = body.get("fallback_credit_token") or part("resumption", "token")
    # An upload is billed for a container's time, even if no tool runs.
    does_more = "container_upload" in kinds or _resumes_server_tool(body["messages"])
    return Reason.UNREPEATABLE if works_once or does_more else None


def _resumes_server_tool(messages: list[Json]) -> bool:
    """Whether a repeat could run a server tool, as after `pause_turn` or a call made by code."""
    reply = next(filter(_is_reply, reversed(messages)), None)
    blocks = blocks_of(reply.get("content")) if reply else []
    answered = {block.get("tool_use_id") for block in blocks}
    return any(
        (block.get("type") in SERVER_CALLS and block.get("id") not in answered)
        or (
            block.get("type") == "tool_use"
            and (block.get("caller") or {}).get("type", "direct") != "direct"
        )
        for block in blocks
    )
