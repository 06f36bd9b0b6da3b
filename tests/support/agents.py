"""Agents on the real SDK, against the stand-in API, on a clock that tests move by hand."""

import asyncio
import time
import uuid

import anthropic

from tests.support.api import Api, tool_call
from tests.support.cache import weighing
from tests.support.client import KEY
from warmline.sdk import flush, keep_warm
from warmline.sdk.worker import current_worker
from warmline.store import ledger
from warmline.store.api_traffic import api_collapses_where
from warmline.store.database import reading

MODEL = "claude-opus-5-6"
MARKER = {"type": "ephemeral"}
TOOLS = [{"name": "build", "description": "Builds it.", "input_schema": {"type": "object"}}]
# Just past the latest time for a first beat, and well short of its deadline.
PERIOD_S = 285


class AgentApi(Api):
    """Calls a tool when the last message says "Use NAME". As in the real API, ids never repeat."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.amend = lambda message: None

    def answer(self, body, headers):
        """The SDK sends its key as a bearer token, and each key has a cache of its own."""
        return super().answer(body, {"x-api-key": headers["authorization"], **headers})

    def message(self, call):
        message = super().message(call)
        if "Use " in call.last_said and not call.is_beat:
            name = call.last_said.partition("Use ")[2].partition(".")[0]
            message.update(content=[tool_call(name)], stop_reason="tool_use")
        if not call.is_beat:
            self.amend(message)
        return message


class Agent:
    """One conversation's history, and the arguments of its next request."""

    def __init__(self, client, tokens=100_000, say="Use build.", **options):
        self.client = client
        self.options = {"model": MODEL, "tools": TOOLS, "cache_control": MARKER, **options}
        self.messages = [{"role": "user", "content": f"{uuid.uuid4()} {weighing(tokens)}. {say}"}]

    @property
    def request(self):
        given = {"max_tokens": 4096, "messages": self.messages, **self.options}
        return {name: value for name, value in given.items() if value is not None}

    def ask(self):
        self.reply = self.client.messages.create(**self.request)
        return self.reply

    def add(self, reply, say="Done."):
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": say} for c in calls]
        self.messages.append({"role": "assistant", "content": reply.content})
        self.messages.append({"role": "user", "content": results or say})

    def answer(self, say="Done."):
        self.add(self.reply, say)
        return self.ask()


def settle_library():
    """Wait until every beat that is due is sent and recorded. Returns the next timer's time."""
    worker = current_worker()
    while True:
        assert flush()
        was_sending = bool(worker.route.sending)
        assert flush()
        if not (was_sending or worker.route.sending) and worker.wake_at > time.time():
            return worker.wake_at


class World:
    def __init__(self, api):
        self.api, self.skipped_s = api, 0
        self._real_time = time.time
        self.options = {"api_key": KEY, "base_url": api.url}
        self.client = keep_warm(anthropic.Anthropic(**self.options))

    def now(self):
        return self._real_time() + self.skipped_s

    def async_client(self):
        return keep_warm(anthropic.AsyncAnthropic(**self.options))

    def agent(self, *args, **options):
        """One that has had its first reply."""
        agent = Agent(self.client, *args, **options)
        agent.ask()
        return agent

    def settle(self):
        settle_library()

    def jump(self, seconds):
        self.settle()
        self.skipped_s += seconds

    def sleep(self, seconds):
        """Stops wherever a beat is due, so that real time spent in the test makes none late."""
        self.settle()
        end = self.now() + seconds
        while self.now() < end:
            until = min(settle_library(), end)
            self.skipped_s += max(0, until - self.now())
        self.settle()

    async def asleep(self, seconds):
        await asyncio.to_thread(self.sleep, seconds)

    def read(self, query, *args):
        self.settle()
        with reading() as db:
            return query(db, *args)

    beats = property(lambda self: self.read(ledger.beats))
    collapses = property(lambda self: self.read(api_collapses_where, "true ORDER BY time"))
    totals = property(lambda self: self.read(ledger.totals, self.now()))
    reasons = property(lambda self: [each.decision.reason for each in self.read(ledger.decisions)])
