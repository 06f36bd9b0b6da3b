"""A request as the cache sees it: digests of its prefixes, and whether a beat can repeat it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.collapse import Change
from warmline.core.reasons import Reason
from warmline.providers.anthropic.models import canonical_model
from warmline.providers.anthropic.outline import DOUBTFUL_SETTINGS, Outline, Shape, diff, outline
from warmline.providers.anthropic.rules import TTL_1H, TTL_5M

Json = Mapping[str, Any]
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
# The tools that the caller runs, by how their types begin. The provider may run any other.
CALLERS_TOOLS = ("custom", "bash_2", "text_editor_2", "computer_", "browser_toolset_", "memory_2")
# A shorter reply may well be given, word for word, in another conversation.
DISTINCTIVE_CHARACTERS = 80


class MarkedPrefix(Struct, frozen=True):
    """A prompt up to one of its cache markers."""

    key: int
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
    """A request's prompt, as hashes with no text. They are valid only in this process."""

    def __init__(self, body: Json, betas: list[str], tenant: str = "") -> None:
        whole = outline({**body, "betas": betas})
        self.model = whole.params.model
        self._tenant = hash(tenant)
        self._head = hash((self._tenant, self.model, whole.shape))
        self._chain = list(accumulate(whole.messages or (), _chained, initial=self._tenant))
        self.obstacle = _obstacle(body)
        self.prefixes = list(self._prefixes(body, whole))
        self.path: list[int] = []  # a key for the prompt up to each of its blocks
        self.markers: dict[int, int] = {}  # the TTL at each key in `path` that has a marker
        self._continued = (body.get("thread") or {}).get("previous_message_id")
        if self._continued:  # the server holds the prompt and its markers: usage gives the TTL
            unknown = Outline(whole.params, None, None)
            self.prefixes = [MarkedPrefix(hash(self._continued), unknown, TTL_1H)]
        else:
            self._hash_blocks(body, whole)
        self.last_marker = next(reversed(self.markers), None)

        messages = body["messages"]
        at = next((i for i in reversed(range(len(messages))) if _is_reply(messages[i])), None)
        self.is_opening = at is None and not self._continued
        blocks = [] if at is None else _blocks(messages[at].get("content"))
        self.call_ids = [block.get("id") for block in blocks if block.get("type") == "tool_use"]
        text = "".join(block["text"] for block in blocks if block.get("type") == "text")
        self.quoted_keys = [] if at is None or not text else self._text_keys(at, text)
        # The new blocks that the cache's lookback must span. Tool calls and results do not count.
        self.new_blocks = sum(
            block.get("type") not in ("tool_use", "tool_result")
            for message in messages[at or 0 :]
            for block in _blocks(message.get("content"))
        )

    @property
    def prefix(self) -> MarkedPrefix | None:
        """The longest prefix that the request asks to have cached."""
        return self.prefixes[-1] if self.prefixes else None

    def continuation_keys(self, reply_id: str, call_ids: list[str], text: str) -> list[object]:
        """The keys that identify a later request as continuing this request and its reply."""
        whole = _chained(self._head, self._chain[-1])
        return [reply_id, *call_ids, whole, *self._text_keys(-1, text)]

    def server_ids(self) -> list[object]:
        """The message and tool call ids in the prompt, which survive edits to the history."""
        return [key for key in (self._continued, *self.call_ids) if key]

    def extended_keys(self) -> Iterator[object]:
        """The key of each request that this one could extend, longest first."""
        return (_chained(self._head, link) for link in reversed(self._chain[1:]))

    def _text_keys(self, messages: int, text: str) -> list[object]:
        """The keys of a reply's text, after this many messages and, if it is long, anywhere."""
        text = text.strip()
        anywhere = [self._tenant] if len(text) >= DISTINCTIVE_CHARACTERS else []
        return [hash((history, "reply", text)) for history in (self._chain[messages], *anywhere)]

    def _hash_blocks(self, body: Json, whole: Outline) -> None:
        """Fill `path` and `markers`. These keys omit settings that may not affect the cache."""
        key = hash(canonical_model(self.model))
        for settings, digests, content in _sections(body, whole):
            marked = dict(_marked(content))
            for index, digest in enumerate(digests):
                self.path.append(key := hash((key, settings, digest)))
                if index in marked:
                    self.markers[key] = marked[index]
        if marker := body.get("cache_control"):
            self.markers[key] = _ttl_s(marker)

    def _prefixes(self, body: Json, whole: Outline) -> Iterator[MarkedPrefix]:
        assert whole.shape is not None
        assert whole.messages is not None
        params, tools, system = whole.params, whole.shape.tools, whole.shape.system
        for index, ttl_s in _marked(body.get("tools")):
            shape = Shape(tools[: index + 1], ())
            key = hash((self._tenant, self.model, shape))
            yield MarkedPrefix(key, Outline(params, shape, None), ttl_s)
        for index, ttl_s in _marked(body.get("system")):
            shape = Shape(tools, system[: index + 1])
            key = hash((self._tenant, self.model, shape, params.settings["speed"]))
            yield MarkedPrefix(key, Outline(params, shape, None), ttl_s)
        settings = hash((self._head, params.betas, *params.settings.values()))
        for index, part, ttl_s in _marked_messages(body):
            last = outline({"messages": [part]}).messages if part else None
            digests = [*whole.messages[:index], *(last or [whole.messages[index]])]
            key = hash((settings, self._chain[index], digests[-1]))
            yield MarkedPrefix(key, replace(whole, messages=digests), ttl_s, part is not None)


def _sections(body: Json, whole: Outline) -> Iterator[tuple[object, Sequence[str], object]]:
    """Yield the cache settings, digests and content of the tools, system and each message."""
    assert whole.shape is not None
    settings = whole.params.settings
    loaded = [tool for tool in _blocks(body.get("tools")) if not tool.get("defer_loading")]
    yield None, [tool.digest for tool in whole.shape.tools if not tool.is_deferred], loaded
    yield settings["speed"], [block.digest for block in whole.shape.system], body.get("system")
    certain = tuple(value for name, value in settings.items() if name not in DOUBTFUL_SETTINGS)
    for message, digest in zip(body["messages"], whole.messages or (), strict=True):
        blocks = _blocks(message.get("content"))
        if len(blocks) > 1:
            apart = outline({"messages": [{**message, "content": [block]} for block in blocks]})
            yield certain, apart.messages or (), blocks
        else:
            yield certain, [digest], blocks


def _chained(earlier: int, digest: object) -> int:
    return hash((earlier, digest))


def _is_reply(message: Json) -> bool:
    return message.get("role") == "assistant"


def _blocks(content: object) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content if isinstance(content, list) else []


def _marked(content: object) -> Iterator[tuple[int, int]]:
    """The position and TTL of each block that has a cache marker on it or in it."""
    for index, block in enumerate(content if isinstance(content, list) else ()):
        if marker := block.get("cache_control"):
            yield index, _ttl_s(marker)
        elif "content" in block:
            yield from ((index, ttl_s) for _, ttl_s in _marked(block["content"]))


def _marked_messages(body: Json) -> Iterator[tuple[int, Json | None, int]]:
    """Yield each marker's message index, the message cut at the marker (or None), and TTL."""
    messages = body["messages"]
    for index, message in enumerate(messages):
        content = message.get("content")
        for position, ttl_s in _marked(content):
            part = {**message, "content": content[: position + 1]}
            yield index, None if position == len(content) - 1 else part, ttl_s
    if (marker := body.get("cache_control")) and messages:
        yield len(messages) - 1, None, _ttl_s(marker)


def _ttl_s(marker: Json) -> int:
    return TTL_1H if marker.get("ttl") == "1h" else TTL_5M


def forces_output(body: Json) -> bool:
    has_format = (body.get("output_config") or {}).get("format") or body.get("output_format")
    return bool(has_format) or (body.get("tool_choice") or {}).get("type") in ("any", "tool")


def _has_provider_tools(body: Json) -> bool:
    """A conversation can define further tools as it goes, and a compaction carries them on."""
    blocks = [block for message in body["messages"] for block in _blocks(message.get("content"))]
    blocks += [change for block in blocks for change in block.get("tool_changes") or ()]
    added = (block["tool"] for block in blocks if block.get("type") == "tool_addition")
    tools = [*_blocks(body.get("tools")), *(tool.get("definition") or {} for tool in added)]
    kinds = (tool.get("type") or "custom" for tool in tools)
    return bool(body.get("mcp_servers")) or not all(
        kind.startswith(CALLERS_TOOLS) for kind in kinds
    )


def _uploads_files(body: Json) -> bool:
    """Such a request is billed for a container's time, even if no tool runs."""
    blocks = (block for message in body["messages"] for block in _blocks(message.get("content")))
    return any(block.get("type") == "container_upload" for block in blocks)


def _obstacle(body: Json) -> Reason | None:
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
    does_more = _resumes_server_tool(body["messages"]) or _uploads_files(body)
    return Reason.UNREPEATABLE if works_once or does_more else None


def _resumes_server_tool(messages: list[Json]) -> bool:
    """Whether a repeat could run a server tool, as after `pause_turn` or a call made by code."""
    reply = next(filter(_is_reply, reversed(messages)), None)
    blocks = _blocks(reply.get("content")) if reply else []
    answered = {block.get("tool_use_id") for block in blocks}
    return any(
        (block.get("type") in SERVER_CALLS and block.get("id") not in answered)
        or (
            block.get("type") == "tool_use"
            and (block.get("caller") or {}).get("type", "direct") != "direct"
        )
        for block in blocks
    )
