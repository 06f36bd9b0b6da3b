"""Finds the differences between two Messages API requests that affect the prompt cache.

    changes = diff(outline(earlier_body), outline(later_body))

An outline holds names, sizes and digests, never a prompt's text. Appended messages, cache
markers, deferred tools and the client's billing block are no change.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec import Struct

from warmline.core.collapse import Cause, Change, Field
from warmline.providers.anthropic.models import canonical_model

BILLING_BLOCK = "x-anthropic-billing-header"
# Under this beta, effort travels with each message and the cache survives a change.
PER_TURN_EFFORT = "per-turn-control"
_FIELDS = {"speed": Field.SPEED, "effort": Field.EFFORT}
DOUBTFUL_SETTINGS = ("thinking display", "context management")
# The order of the keys under these is part of the prompt. The API parses every other object.
_ORDERED = ("input_schema", "input")


class Part(Struct, frozen=True, array_like=True, gc=False):
    """A tool or a system block."""

    name: str
    digest: str
    size: int  # bytes of JSON
    is_deferred: bool = False


class Shape(Struct, frozen=True, array_like=True, gc=False):
    tools: tuple[Part, ...]
    system: tuple[Part, ...]


class Params(Struct, frozen=True, array_like=True, gc=False):
    model: str
    settings: dict[str, str]
    betas: tuple[str, ...]


class Outline(Struct, frozen=True):
    """A request without its text. If `shape` or `messages` is None, `diff` skips that part."""

    params: Params
    shape: Shape | None
    messages: Sequence[object] | None  # one digest for each message


def outline(body: Mapping[str, Any]) -> Outline:
    messages = [
        (_json({**message, "content": None}), *map(block_digest, blocks_of(message.get("content"))))
        for message in _objects(body.get("messages"))
    ]
    return Outline(params_of(body), shape_of(body), messages)


def shape_of(body: Mapping[str, Any]) -> Shape:
    system = [
        block
        for block in blocks_of(body.get("system"))
        if not str(block.get("text")).startswith(BILLING_BLOCK)
    ]
    return Shape(
        tuple(
            _part(tool.get("name") or tool.get("mcp_server_name") or tool.get("type"), tool)
            for tool in blocks_of(body.get("tools"))
        ),
        tuple(_part(number, block) for number, block in enumerate(system, 1)),
    )


def params_of(body: Mapping[str, Any]) -> Params:
    thinking, output = _object(body.get("thinking")), _object(body.get("output_config"))
    choice, betas = _object(body.get("tool_choice")), body.get("betas")
    settings = {
        "speed": body.get("speed") or "standard",
        "effort": output.get("effort") or "default",
        "thinking": _words(thinking.get("type", "disabled"), thinking.get("budget_tokens")),
        "tool_choice": _words(choice.get("type", "auto"), choice.get("name")),
        "parallel tool use": "off" if choice.get("disable_parallel_tool_use") else "on",
        "skills": _fingerprint(_object(body.get("container")).get("skills")),
        "thinking display": thinking.get("display") or "default",
        "context management": _fingerprint(body.get("context_management")),
        "output format": _fingerprint(output.get("format")),
    }
    return Params(
        str(body.get("model", "")),
        {name: str(value) for name, value in settings.items()},
        tuple(sorted(map(str, betas))) if isinstance(betas, list | tuple) else (),
    )


def diff(before: Outline, after: Outline) -> list[Change]:
    """Lists the changes. Those sure to break the cache come first, earliest in the prefix first."""
    changes = []
    old_model, new_model = before.params.model, after.params.model
    if canonical_model(old_model) != canonical_model(new_model):
        changes.append(
            Change(Cause.MODEL_CHANGED, f"model {old_model} → {new_model}", field=Field.MODEL)
        )
    if before.shape and after.shape:
        changes += [Change(Cause.TOOLS_CHANGED, what) for what in _tools(before.shape, after.shape)]
        system = _system(before.shape.system, after.shape.system)
        changes += [Change(Cause.SYSTEM_CHANGED, what) for what in system]
    changes += _settings(before.params, after.params)
    if before.messages is not None and after.messages is not None:
        messages = _messages(before.messages, after.messages)
        changes += [Change(Cause.HISTORY_REWRITTEN, what) for what in messages]
    return sorted(changes, key=lambda change: not change.is_certain)


def _tools(before: Shape, after: Shape) -> Iterator[str]:
    old, new = (
        {tool.name: tool.digest for tool in shape.tools if not tool.is_deferred}
        for shape in (before, after)
    )
    yield from (f"tool {name} removed" for name in old if name not in new)
    yield from (f"tool {name} added" for name in new if name not in old)
    yield from (f"tool {name} changed" for name in new if old.get(name, new[name]) != new[name])
    if [name for name in old if name in new] != [name for name in new if name in old]:
        yield "tools reordered"


def _system(old: Sequence[Part], new: Sequence[Part]) -> Iterator[str]:
    for was, now in zip(old, new, strict=False):
        if was.digest != now.digest:
            yield f"system block {now.name} changed"
    yield from (f"system block {block.name} added" for block in new[len(old) :])
    yield from (f"system block {block.name} removed" for block in old[len(new) :])


def _settings(before: Params, after: Params) -> Iterator[Change]:
    doubtful = set(DOUBTFUL_SETTINGS)
    if any(beta.startswith(PER_TURN_EFFORT) for beta in after.betas):
        doubtful.add("effort")
    for name, now in after.settings.items():
        if (was := before.settings.get(name, now)) != now:
            what, field = f"{name} {was} → {now}", _FIELDS.get(name)
            yield Change(Cause.SETTING_CHANGED, what, name not in doubtful, field)
    for beta in sorted({*before.betas} ^ {*after.betas}):
        verb = "added" if beta in after.betas else "removed"
        yield Change(Cause.SETTING_CHANGED, f"beta {beta} {verb}", is_certain=False)


def _messages(old: Sequence[object], new: Sequence[object]) -> Iterator[str]:
    """Only the first difference matters: the cache is lost from there on."""
    for index, was in enumerate(old):
        if index == len(new):
            yield f"messages from {index + 1} on removed"
        elif was == new[index]:
            continue
        elif old[index + 1 :] and old[index + 1 :] == new[index : len(old) - 1]:
            yield f"message {index + 1} removed"
        elif old[index:] == new[index + 1 : len(old) + 1]:
            yield f"message {index + 1} inserted"
        else:
            yield f"message {index + 1} rewritten"
        return


def blocks_of(content: object) -> list[Mapping[str, Any]]:
    """A bare string is one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return _objects(content)


def block_digest(block: Mapping[str, Any]) -> tuple[str, int]:
    """The digest and the size in bytes of what the model reads of a block."""
    try:
        encoded = msgspec.json.encode(_normal(block), order="sorted")
    except UnicodeEncodeError:  # half an emoji, which JavaScript clients do send
        encoded = ascii(sorted(_normal(block, keeps_order=ascii).items())).encode()
    return _digest(encoded), len(encoded)


def _normal(
    block: Mapping[str, Any],
    keeps_order: Callable[[object], object] = lambda value: msgspec.Raw(msgspec.json.encode(value)),
) -> dict[str, Any]:
    normal = dict(block)
    normal.pop("cache_control", None)
    if isinstance(content := normal.get("content"), str | list):
        normal["content"] = [_normal(each, keeps_order) for each in blocks_of(content)]
    for key in _ORDERED:
        if key in normal:
            normal[key] = keeps_order(normal[key])
    return normal


def _part(name: object, block: Mapping[str, Any]) -> Part:
    loaded = {key: value for key, value in block.items() if key != "defer_loading"}
    return Part(str(name), *block_digest(loaded), bool(block.get("defer_loading")))


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _objects(value: object) -> list[Mapping[str, Any]]:
    items = value if isinstance(value, list | tuple) else ()
    return [item for item in items if isinstance(item, dict)]


def _words(*values: object) -> str:
    return " ".join(str(value) for value in values if value is not None)


def _fingerprint(value: object) -> str:
    return "none" if value is None else f"#{_digest(_json(value))[:6]}"


def _json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, order="sorted")
    except UnicodeEncodeError:  # half an emoji, which JavaScript clients do send
        return ascii(value).encode()


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()
