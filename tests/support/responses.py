"""A stand-in for OpenAI's Responses API, with as much of its cache as an audit can see."""

import json
import uuid

LIFETIME_S = 1800


class Responses:
    """Serves one conversation that only grows. Each model has a cache of its own."""

    def __init__(self, clock):
        self.clock = clock
        self._cached = {}  # model -> (tokens, when they were last used)

    def events(self, body):
        tokens, now = len(json.dumps(body)) // 4, self.clock.now()
        cached, used_at = self._cached.get(body["model"], (0, 0))
        self._cached[body["model"]] = tokens, now
        read = min(cached, tokens) if now < used_at + LIFETIME_S else 0
        usage = {
            "input_tokens": tokens,
            "input_tokens_details": {"cached_tokens": read},
            "output_tokens": 5,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens + 5,
        }
        name, content = uuid.uuid4().hex, [{"type": "output_text", "text": "ok"}]
        item = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": content}
        yield "response.created", {"response": {"id": f"resp_{name}"}}
        yield "response.output_item.done", {"item": item}
        yield "response.completed", {"response": {"id": f"resp_{name}", "usage": usage}}
