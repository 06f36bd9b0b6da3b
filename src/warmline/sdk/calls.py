"""One attempt at a request, from its start to the last byte of its response."""

import re
from functools import cached_property
from hashlib import blake2b

import httpx2
from msgspec import Struct

from warmline.core.reasons import Reason
from warmline.core.request import Preceding, Request
from warmline.providers.anthropic.rules import ANTHROPIC, TTL_5M, adopt_passes, states_ttl, usage_of
from warmline.sdk.baseline import UnaidedRead
from warmline.sdk.beats import RepeatableRequest
from warmline.sdk.lines import ConversationBlock
from warmline.sdk.prompts import Prompt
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
        """`obstacle` is why the caller can send no beat. Tenants never share a line."""
        self.repeat, self.intent, self.start = repeat, intent, start
        self._obstacle, self._tenant = obstacle, tenant
        self.is_shed = is_shed  # its body is not read, and only its usage is logged
        self.touched: list[int] = []  # the keys of the prefixes that it renews if it succeeds
        self.clock_steps = 0  # how often the clock had been set back when it began
        self.unaided = UnaidedRead()
        self.has_begun = False  # stays false if its body is no Messages request

    @cached_property
    def prompt(self) -> Prompt:
        listed = (value for name, value in self.repeat.headers() if name == "anthropic-beta")
        betas = [beta.strip() for each in listed for beta in each.split(",")]
        # A user profile's customer may be the one who pays, so profiles share no beats.
        tenant = f"{self._tenant} {self._header('anthropic-user-profile-id')}"
        return Prompt(self.repeat.body(), list(filter(None, betas)), tenant)

    @property
    def obstacle(self) -> Reason | None:
        """Why no beat can repeat this call, whatever its reply."""
        credentials = (v for name, v in self.repeat.headers() if name in CREDENTIAL_HEADERS)
        if any(SUBSCRIPTION_TOKEN in value for value in credentials):
            return Reason.SUBSCRIPTION_TOKEN
        return self.prompt.obstacle or self._obstacle

    @property
    def has_own_history(self) -> bool:
        return self._header("user-agent").startswith(AUDITED_AGENTS)

    @property
    def sdk_version(self) -> str | None:
        """Anthropic's SDKs state their version in every request."""
        version = self._header("x-stainless-package-version")
        return version if _VERSION.fullmatch(version) else None

    def _header(self, wanted: str) -> str:
        return next((value for name, value in self.repeat.headers() if name == wanted), "")

    def as_request(self, reply: Reply, end: float) -> Request:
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
            version=self.sdk_version,
            fast=counts.speed == "fast",
            us_only=counts.inference_geo == "us",
            is_headless=True,
            events=Preceding.PROMPT,  # a program's call resets the caps, as a person's prompt does
            inputs=self.prompt.new_blocks,
            miss_reason=reason.type if reason else None,
            tools=reply.awaited_tools,
            states_ttl=states_ttl(counts),
            # The usage is part of the id because some gateways give every reply the same id.
            message_id=blake2b(ascii((reply.id, counts)).encode(), digest_size=8).hexdigest(),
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

    end: float
    host: str
    request_bytes: int
    headers: httpx2.Headers
    chunks: list[bytes]
    is_encoded: bool

    @property
    def account(self) -> str:
        """Identifies the cache's owner from the response headers, so the API key is never read."""
        names = ("anthropic-organization-id", "anthropic-workspace-id")
        return " ".join([self.host, *(self.headers.get(name, "") for name in names)])

    @property
    def content(self) -> bytes:
        content = b"".join(self.chunks)
        if self.is_encoded and "content-encoding" in self.headers:
            return httpx2.Response(200, headers=self.headers, content=content).content
        return content
