"""The provider's documented prompt cache rules, as a model that tests can bill against."""

import hashlib
import json
import re
from dataclasses import dataclass

LOOKBACK_BLOCKS = 20
LEAST_TOKENS = 512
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


def _prompt(body):
    """The blocks in prefix order, each with the settings that it and all after it depend on."""
    for tool in body.get("tools", []):
        if not tool.get("defer_loading"):
            yield tool, None
    for block in _blocks(body.get("system")):
        if not block["text"].startswith("x-anthropic-billing-header"):
            yield block, body.get("speed")
    effort = body.get("output_config", {}).get("effort")
    settings = [body.get("speed"), body.get("thinking"), effort, body.get("tool_choice")]
    for message in body["messages"]:
        for block in _blocks(message["content"]):
            yield block, [message["role"], *settings]


def positions(body, account):
    digest = hashlib.sha256(f"{account}/{body['model']}".encode())
    found, tokens, step, last_type = [], 0, 0, None
    for block, settings in _prompt(body):
        text = json.dumps({k: v for k, v in block.items() if k != "cache_control"}, sort_keys=True)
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


class PromptCache:
    def __init__(self):
        self.ttls = dict(TTLS)
        self.entries = {}  # key -> (renewed at, lifetime)

    def bill(self, body, start, account=""):
        """The input side of a request's usage. Entries are read, renewed and written."""
        prompt = positions(body, account)
        breakpoints = [p for p in prompt if p.ttl and p.tokens >= LEAST_TOKENS]
        hits = [hit for point in breakpoints if (hit := self._look_back(prompt, point, start))]
        for hit in hits:
            self.entries[hit.key] = (start, self.entries[hit.key][1])
        read = cached = max((hit.tokens for hit in hits), default=0)
        written = dict.fromkeys(TTLS, 0)
        for point in breakpoints:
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
        return next((p for p in reversed(reach) if self._is_live(p, now, point.ttl)), None)

    def _is_live(self, position, now, ttl="5m"):
        """A 1h marker cannot use a 5m entry, so going from 5m to 1h rewrites the prefix."""
        renewed_at, lifetime = self.entries.get(position.key, (0, 0))
        return now < renewed_at + lifetime and lifetime >= self.ttls[ttl]
