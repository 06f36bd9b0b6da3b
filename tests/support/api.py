"""A loopback stand-in for the Messages API. It bills by the cache model and can inject errors."""

import json
import socket
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.cache import PromptCache, has_bad_markers

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}
SIDE_REQUEST_WORDS = ("SUGGESTION MODE", "stepped away")


class Clock:
    """Runs `speed` times as fast as the real one, like the client's under faketime."""

    def __init__(self, speed=1):
        self.speed = speed
        self.origin = time.time()

    def now(self):
        return self.origin + (time.time() - self.origin) * self.speed

    def sleep(self, seconds):
        time.sleep(max(0, seconds) / self.speed)


@dataclass
class Call:
    start: float
    body: dict
    headers: dict
    status: int = 200
    usage: dict | None = None

    def __str__(self):
        usage = self.usage and (self.read, self.written, self.usage["input_tokens"])
        return f"{self.start % 10_000:.0f} {self.body['model']} {usage} {self.last_said[:70]}"

    @property
    def is_beat(self):
        if self.body["messages"] == [{"role": "user", "content": "quota"}]:
            return False  # the client's own look at a subscription's limits
        return self.body["max_tokens"] <= 1 or "warmline keep-warm" in self.last_said

    @property
    def agent(self):
        return self.headers.get("x-claude-code-agent-id")

    @property
    def last_said(self):
        """Everything after the last assistant message, as JSON."""
        messages = self.body["messages"]
        replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        return json.dumps(messages[replies[-1] + 1 if replies else 0 :])

    @property
    def read(self):
        return self.usage["cache_read_input_tokens"]

    @property
    def written(self):
        return self.usage["cache_creation_input_tokens"]


def tool_call(name, **arguments):
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": arguments}


class Api:
    """Use as a context manager. Pass `listener` to serve a socket of another network namespace."""

    def __init__(self, clock=None, listener=None):
        self.clock = clock or Clock()
        self.cache = PromptCache()
        self.calls = []
        self.replies = {}  # words said -> the content blocks that answer them
        self.fault = lambda call: None  # returns an HTTP status to fail the call with
        self.delay_s = lambda call: 0
        self.streaming_s = 0  # between a reply's start and its end
        self.headers = {}  # added to every response
        self.other_streams = {}  # a path -> a function from a request's body to its events
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket = listener or socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.socket.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    @property
    def beats(self):
        return [call for call in self.calls if call.is_beat]

    @property
    def turns(self):
        """The conversation's own requests, without beats and the client's side requests."""
        return [
            call
            for call in self.calls
            if call.body.get("tools")
            and not call.is_beat
            and not any(words in call.last_said for words in SIDE_REQUEST_WORDS)
        ]

    def answer(self, body, headers):
        call = Call(self.clock.now(), body, headers)
        with self._lock:
            call.status = self.fault(call) or (400 if _is_invalid(body) else 200)
            if call.status == 200:
                usage = self.cache.bill(body, call.start, headers.get("x-api-key", ""))
                call.usage = {**usage, "output_tokens": min(5, body["max_tokens"])}
            self.calls.append(call)
        self.clock.sleep(self.delay_s(call) + self.cache.first_token_s)
        return call

    def message(self, call):
        said = call.last_said
        text = "<summary>Little happened.</summary>" if "<summary>" in said else "ok"
        if "title" in json.dumps(call.body.get("output_config", {})):
            text = '{"title": "Some work"}'  # or the client asks again at every turn
        content = [{"type": "text", "text": text}]
        if call.body.get("tools") and not call.is_beat:
            content = next((v for words, v in self.replies.items() if words in said), content)
        stop_reason = "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": call.body["model"],
            "content": content if call.body["max_tokens"] else [],
            "stop_reason": stop_reason if call.body["max_tokens"] > 1 else "max_tokens",
            "stop_sequence": None,
            "usage": {**call.usage, "speed": call.body.get("speed", "standard")},
        }


def _is_invalid(body):
    if has_bad_markers(body):
        return True
    if body.get("thinking", {}).get("budget_tokens", -1) >= body["max_tokens"]:
        return True
    forces_tool = body.get("tool_choice", {}).get("type") in ("any", "tool")
    has_format = "format" in body.get("output_config", {})
    return body["max_tokens"] == 0 and (body.get("stream") or forces_tool or has_format)


def stream_events(message):
    yield "message_start", {"message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        empty, delta = block, None
        if "input" in block:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        elif block["type"] == "text":
            empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        yield "content_block_start", {"index": index, "content_block": empty}
        if delta:
            yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield "message_delta", {"delta": delta, "usage": message["usage"]}
    yield "message_stop", {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api, path = self.server.api, self.path.partition("?")[0]
        if path in api.other_streams:
            return self._stream(api.other_streams[path](body))
        if path != "/v1/messages":
            return self._send(404, "{}")
        call = api.answer(body, {name.lower(): value for name, value in self.headers.items()})
        if call.status != 200:
            error = {"type": ERROR_TYPES[call.status], "message": "From the stand-in API."}
            return self._send(call.status, json.dumps({"type": "error", "error": error}))
        message = api.message(call)
        if not body.get("stream"):
            return self._send(200, json.dumps(message))
        return self._stream(stream_events(message))

    def _stream(self, events):
        text = "".join(
            f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"
            for kind, data in events
        )
        self._send(200, text, "text/event-stream")

    def _send(self, status, text, content_type="application/json"):
        headers = {
            "content-type": content_type,
            "content-length": len(text),
            "request-id": f"req_{uuid.uuid4().hex}",
            **self.server.api.headers,
        }
        with suppress(ConnectionError):  # the caller may have given up
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            head, last_events, tail = text.rpartition("event: content_block_stop")
            self.wfile.write(head.encode())
            self.server.api.clock.sleep(self.server.api.streaming_s)
            self.wfile.write((last_events + tail).encode())

    def log_message(self, *args):
        pass
