"""One attempt at a request, from its start to the last byte of its response, and its events."""

import re
from functools import cached_property

import httpx2
from msgspec import Struct

from warmline.core.reasons import Reason
from warmline.core.request import Preceding, Request
from warmline.providers.anthropic.rules import ANTHROPIC, TTL_5M, adopt_passes, states_ttl, usage_of
from warmline.sdk.beats import BeatSource, RepeatableRequest
from warmline.sdk.conversations import ConversationBlock
from warmline.sdk.prompts import Json, Prompt
from warmline.sdk.repair import Repair
from warmline.sdk.replies import Reply
from warmline.store.api_log import API_CLIENT

CREDENTIAL_HEADERS = ("authorization", "x-api-key")
SUBSCRIPTION_TOKEN = "sk-ant-oat"  # an API key can travel as a bearer token too
# These programs keep a history of their own, which the audit reads.
AUDITED_AGENTS = ("opencode/", "pi (", "pi/")
_VERSION = re.compile(r"\d+\.\d+[\w.+-]{0,30}", re.ASCII)


class Intent(Struct, frozen=True, kw_only=True):
    """What the program has said about a call."""

    scope: ConversationBlock | None = None
    label: str = ""
    hold_s: float | None = None  # from the reply's end; inf means until the beats break even
    is_last: bool = False
    project: str = ""  # in place of the working folder
    caller: str = ""  # callers get fair shares of the budget

    @property
    def name(self) -> str:
        return self.label or (self.scope.name if self.scope else "")


class Call:
    def __init__(
        self,
        repeat: RepeatableRequest,
        intent: Intent,
        start: float,
        obstacle: Reason | None = None,
        tenant: str = "",
        is_shed: bool = False,
    ) -> None:
        """`obstacle` is why the caller can send no beat. Tenants never share a line.

        The body of a call that is shed is never read, and only its usage is logged.
        """
        headers = repeat.headers()
        named = dict(headers)
        credentials = [value for name, value in headers if name in CREDENTIAL_HEADERS]
        is_subscription = any(SUBSCRIPTION_TOKEN in value for value in credentials)
        self.repeat, self.intent, self.start = None if is_shed else repeat, intent, start
        self.sender_obstacle = Reason.SUBSCRIPTION_TOKEN if is_subscription else obstacle
        self.credential = hash(tuple(credentials))
        self.has_own_history = named.get("user-agent", "").startswith(AUDITED_AGENTS)
        # A user profile's customer may be the one who pays, so profiles share no beats.
        self._tenant = f"{tenant} {named.get('anthropic-user-profile-id', '')}"
        self._betas = ",".join(value for name, value in headers if name == "anthropic-beta")
        self._version = named.get("x-stainless-package-version", "")  # every Anthropic SDK sends it
        self.repair: Repair | None = None
        self.asked_at = start  # a repair can put off its start
        # These are the worker's.
        self.has_begun = False  # stays false if it is shed, or its body is no Messages request
        self.touched: list[int] = []  # the keys of the prefixes that it renews if it succeeds
        self.clock_steps = 0  # how often the clock had been set back when it began
        self.unaided_end: int | None = None  # the last block that it could read without beats

    def read(self, body: Json) -> Prompt:
        betas = [beta.strip() for beta in self._betas.split(",")]
        return Prompt(body, list(filter(None, betas)), self._tenant)

    @cached_property
    def prompt(self) -> Prompt:
        assert self.repeat
        return self.repair.prompt if self.repair else self.read(self.repeat.body())

    @property
    def obstacle(self) -> Reason | None:
        """Why no beat can repeat this call, whatever its reply."""
        if self.sender_obstacle is Reason.SUBSCRIPTION_TOKEN:
            return self.sender_obstacle
        return self.prompt.obstacle or self.sender_obstacle

    def source(self, position: int | None, size: int) -> BeatSource:
        """What a beat of the prefix up to this block repeats."""
        assert self.repeat
        is_trimmed = position is not None and self.prompt.can_end_at(position)
        last = self.prompt.blocks[position] if position is not None and is_trimmed else None
        return BeatSource(self.repeat, size, self.repair.edit if self.repair else None, last)

    def as_request(self, reply: Reply, end: float, project: str) -> Request:
        """The call as a `Request`. Its line gives it a session and a thread later."""
        counts = reply.usage
        reason = reply.diagnostics and reply.diagnostics.cache_miss_reason
        request = Request(
            session="",
            thread="",
            start=self.start,
            end=end,
            model=reply.model,
            usage=usage_of(counts),
            provider=ANTHROPIC.name,
            client=API_CLIENT,
            project=self.intent.project or project,
            caller=self.intent.caller,
            version=self._version if _VERSION.fullmatch(self._version) else None,
            fast=counts.speed == "fast",
            us_only=counts.inference_geo == "us",
            is_headless=True,
            events=Preceding.PROMPT,  # a program's call resets the caps, as a person's prompt does
            inputs=self.prompt.new_blocks if self.has_begun else 0,
            miss_reason=reason.type if reason else None,
            tools=reply.awaited_tools,
            states_ttl=states_ttl(counts),
            message_id=reply.log_id,
        )
        if counts.iterations and (len(counts.iterations) > 1 or is_from_fallback(reply)):
            adopt_passes(request, counts.iterations)
        return request

    @property
    def ttl_s(self) -> int:
        """The TTL of the call's cache writes."""
        return self.prompt.prefix.ttl_s if self.prompt.prefix else TTL_5M


def is_from_fallback(reply: Reply) -> bool:
    """For an hour after a refusal, the fallback model answers with no `fallback` block."""
    kinds = (each.type for each in (*reply.content, *(reply.usage.iterations or ())))
    return not {"fallback", "fallback_message"}.isdisjoint(kinds)


class Received(Struct):
    """A successful response, as far as the caller read it."""

    host: str
    request_bytes: int
    headers: httpx2.Headers
    begun_at: float
    end: float = 0
    reply: Reply | None = None

    @property
    def account(self) -> str:
        """Identifies the cache's owner, which several API keys can share."""
        names = ("anthropic-organization-id", "anthropic-workspace-id")
        return " ".join([self.host, *(self.headers.get(name, "") for name in names)])

    @property
    def is_stream(self) -> bool:
        return "event-stream" in self.headers.get("content-type", "")


# What a caller's thread tells the worker.


class Begun(Struct, frozen=True):
    call: Call


class Failed(Struct, frozen=True):
    call: Call


class Answered(Struct, frozen=True):
    call: Call
    received: Received


class Held(Struct, frozen=True):
    reply_id: str
    until: float
    is_over: bool = False


class Finished(Struct, frozen=True):
    what: str | ConversationBlock  # a reply's id, or a whole block


CallEvent = Begun | Failed | Answered | Held | Finished
