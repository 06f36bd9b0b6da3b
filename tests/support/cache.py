"""The provider's documented prompt cache rules, as a model that tests can bill against."""

import hashlib
import json
import re
from dataclasses import dataclass

LOOKBACK_BLOCKS = 20
LEAST_TOKENS = {
    "claude-haiku-4-5": 4096,
    "claude-opus-4-8": 1024,
    "claude-sonnet-4": 1024,
    "claude-3": 1024,
}
TTLS = {"5m": 300, "1h": 3600}
_WEIGHT = re.compile(r"weighs (\d+) tokens")


def weighing(tokens):
    """A few words that the model bills as this many tokens, so that big contexts stay quick."""
    return f"weighs {tokens} tokens"


@dataclass
class Position:
    key: str  # the hash of everything up to and including this block
    tokens: int  # likewise cumulative
    ttl: str | None  # set at a breakpoint
    step: int  # what the lookback counts: a run of tool calls or results is one


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _least_tokens(model):
    return next((least for name, least in LEAST_TOKENS.items() if model.startswith(name)), 512)


def _every_block(content):
    for block in _blocks(content):
        yield block
        if isinstance(block.get("content"), list):
            yield from _every_block(block["content"])


def _text(block):
    """The order of keys counts only in a tool's schema and in a tool call's input."""
    kept = {key: value for key, value in block.items() if key != "cache_control"}
    if isinstance(kept.get("content"), list):
        kept["content"] = [json.loads(_text(each)) for each in kept["content"]]
    return json.dumps(dict(sorted(kept.items())))


def _prompt(body):
    """The blocks in prefix order, each with the settings that it and all after it depend on."""
    for tool in body.get("tools", []):
        if not tool.get("defer_loading"):
            yield tool, None
    said = [block for message in body["messages"] for block in _every_block(message["content"])]
    cites = any(block["type"] == "document" and block.get("citations") for block in said)
    output, container = body.get("output_config", {}), body.get("container")
    skills = container.get("skills") if isinstance(container, dict) else None
    settings = [body.get("speed"), cites, skills, output.get("format")]
    for block in _blocks(body.get("system")):
        if not block["text"].startswith("x-anthropic-billing-header"):
            yield block, settings
    has_image = any(block["type"] == "image" for block in said)
    more = [body.get("thinking"), output.get("effort"), body.get("tool_choice"), has_image]
    for message in body["messages"]:
        for block in _blocks(message["content"]):
            yield block, [message["role"], *settings, *more]


def positions(body, account):
    digest = hashlib.sha256(f"{account}/{body['model']}".encode())
    found, tokens, step, last_type = [], 0, 0, None
    for block, settings in _prompt(body):
        text = _text(block)
        digest.update((text + json.dumps(settings, sort_keys=True)).encode())
        tokens += len(text) // 4 + sum(map(int, _WEIGHT.findall(text)))
        kind = block.get("type")
        step += not (kind == last_type and kind in ("tool_use", "tool_result"))
        last_type = kind
        marker = block.get("cache_control")
        found.append(Position(digest.hexdigest(), tokens, marker and marker.get("ttl", "5m"), step))
    if marker := body.get("cache_control"):
        found[-1].ttl = marker.get("ttl", "5m")
    return found


def has_bad_markers(body):
    """At most four, the longer lifetimes first, and none on thinking or on empty text."""
    marked = [block for block, _ in _prompt(body) if block.get("cache_control")]
    lifetimes = [TTLS[block["cache_control"].get("ttl", "5m")] for block in marked]
    is_misplaced = any("thinking" in b.get("type", "") or b.get("text") == "" for b in marked)
    return len(marked) > 4 or lifetimes != sorted(lifetimes, reverse=True) or is_misplaced


class PromptCache:
    def __init__(self):
        self.ttls = dict(TTLS)
        self.entries = {}  # key -> (renewed at, lifetime)
        self.first_token_s = 0  # an entry can be read only once the reply that writes it has begun
        self._readable_at = {}

    def bill(self, body, start, account=""):
        """The input side of a request's usage. Entries are read, renewed and written."""
        prompt = positions(body, account)
        breakpoints = [p for p in prompt if p.ttl and p.tokens >= _least_tokens(body["model"])]
        hits = [hit for point in breakpoints if (hit := self._look_back(prompt, point, start))]
        for hit in hits:
            self.entries[hit.key] = (start, self.entries[hit.key][1])
        read = cached = max((hit.tokens for hit in hits), default=0)
        written = dict.fromkeys(TTLS, 0)
        for point in breakpoints:
            if not self._is_live(point, start):
                self._readable_at[point.key] = start + self.first_token_s
            if point.tokens > cached or not self._is_live(point, start):
                self.entries[point.key] = (start, self.ttls[point.ttl])
            if point.tokens > cached:
                written[point.ttl] += point.tokens - cached
                cached = point.tokens
        return {
            "input_tokens": prompt[-1].tokens - cached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": n for ttl, n in written.items()},
        }

    def _look_back(self, prompt, point, now):
        reach = [p for p in prompt if p.tokens <= point.tokens]
        reach = [p for p in reach if point.step - p.step < LOOKBACK_BLOCKS]
        if self.first_token_s:
            reach = [p for p in reach if self._readable_at.get(p.key, 0) <= now]
        return next((p for p in reversed(reach) if self._is_live(p, now, point.ttl)), None)

    def _is_live(self, position, now, ttl="5m"):
        """A 1h marker cannot use a 5m entry, so going from 5m to 1h rewrites the prefix."""
        renewed_at, lifetime = self.entries.get(position.key, (0, 0))
        return now < renewed_at + lifetime and lifetime >= self.ttls[ttl]
