"""A beat is the caller's own request again, with the smallest `max_tokens` that the API takes."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from math import inf
from typing import Protocol

import httpx2
from msgspec import Struct
from msgspec.structs import replace

from warmline.core.events import Answer
from warmline.core.prefix_cache import Section
from warmline.providers.anthropic.outline import blocks_of
from warmline.providers.anthropic.rules import usage_of
from warmline.sdk.prompts import Block, Json, forces_output
from warmline.sdk.repair import Edit
from warmline.sdk.replies import read_rate_limit, read_reply
from warmline.store.rate_limits import RateLimitReading

BEAT_HEADERS = {"x-warmline": "keep-warm beat"}
# A beat is written by this long after its deadline, which is still before the cache expires.
WRITING_S = 8

_tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


class NeverLeftError(Exception):
    """The beat is known not to have reached the API."""


class RepeatableRequest(Protocol):
    """A request and the means to send it again. Nothing else here keeps a request's text."""

    loop: asyncio.AbstractEventLoop | None  # the event loop that sends its beats, if any
    sender: Hashable = None  # requests with the same sender are orphaned together

    @property
    def is_orphaned(self) -> bool:
        """Whether the means to send it have been closed."""

    def body(self) -> Json: ...

    def headers(self) -> list[tuple[str, str]]:
        """The request's headers, with their names in lower case."""

    def send(self, body: Json, within_s: float) -> httpx2.Response:
        """Send one beat and read its response. This is used if there is no `loop`.

        A beat that cannot be written `within_s` would find the cache cold, and is given up.
        """

    async def send_async(self, body: Json, within_s: float) -> httpx2.Response: ...


class BeatSource(Struct, frozen=True):
    """The request that a prefix's beats repeat."""

    repeat: RepeatableRequest
    size: int  # in bytes
    edit: Edit | None = None  # its repair
    last: Block | None = None  # set if what follows this block is left out

    def body(self) -> Json:
        """The API refuses `max_tokens: 0` with a stream, an output format or a forced tool.

        A fallback has a cache of its own, and may have a `max_tokens` that makes a whole turn.
        """
        body = self.edit.apply(self.repeat.body()) if self.edit else self.repeat.body()
        kept = {name: value for name, value in body.items() if name not in ("stream", "fallbacks")}
        if last := self.last:
            kept.pop("cache_control", None)
            first = body["messages"][0]
            kept["messages"] = [{"role": "user", "content": "."}]
            if last.section == Section.MESSAGES:
                content = blocks_of(first["content"])[: last.index + 1]
                kept["messages"] = [{**first, "content": content}]
            elif last.section == Section.SYSTEM:
                kept["system"] = body["system"][: last.index + 1]
            else:
                kept.pop("system", None)
        return {**kept, "max_tokens": 1 if forces_output(body) else 0}


class BeatAttempt:
    """One attempt to send a beat. It calls `report` exactly once."""

    def __init__(
        self,
        source: BeatSource,
        deadline: float,
        report: Callable[[Answer, RateLimitReading | None], None],
    ) -> None:
        self._source, self._deadline, self._report = source, deadline, report
        self._claim = threading.Lock()

    def start(self) -> None:
        repeat = self._source.repeat
        try:
            if repeat.loop:
                repeat.loop.call_soon_threadsafe(self._start_task, repeat)
            else:
                # An executor's threads would delay the program's exit.
                name = "warmline-beat"
                threading.Thread(target=self._send, args=(repeat,), name=name, daemon=True).start()
        except RuntimeError:  # the loop has closed, or there are no more threads to be had
            self.withdraw()

    def withdraw(self) -> None:
        """Report the beat as unsent if it has not started, as when its event loop is blocked."""
        if self._claim.acquire(blocking=False):
            now = time.time()
            self._report(Answer(start=now, end=now, unsent=True), None)

    def _start_task(self, repeat: RepeatableRequest) -> None:
        _tasks.add(task := asyncio.create_task(self._send_async(repeat), name="warmline-beat"))
        task.add_done_callback(_tasks.discard)

    def _send(self, repeat: RepeatableRequest) -> None:
        if self._begin(repeat):
            start = time.time()
            try:
                response = repeat.send(*self._order())
            except Exception as error:
                self._fail(start, error)
            else:
                self._answer(start, response)

    async def _send_async(self, repeat: RepeatableRequest) -> None:
        if self._begin(repeat):
            start = time.time()
            try:
                response = await repeat.send_async(*self._order())
            except (Exception, asyncio.CancelledError) as error:
                self._fail(start, error)
            else:
                self._answer(start, response)

    def _order(self) -> tuple[Json, float]:
        try:
            return self._source.body(), self._deadline + WRITING_S - time.time()
        except Exception as error:
            raise NeverLeftError from error

    def _begin(self, repeat: RepeatableRequest) -> bool:
        with suppress(Exception):
            is_in_time = time.time() <= self._deadline and not repeat.is_orphaned
            if is_in_time and self._claim.acquire(blocking=False):
                return True
        self.withdraw()
        return False

    def _answer(self, start: float, response: httpx2.Response) -> None:
        end, status = time.time(), None if response.is_success else response.status_code
        reply = None if status else read_reply(response.headers, response.content)
        usage = usage_of(reply.usage) if reply else None
        usage = usage if usage and usage.prompt_tokens else None
        answer = Answer(start=start, end=end, usage=usage, status=status)
        if status:
            answer = replace(answer, retry_after_s=_retry_after_s(response))
        self._report(answer, read_rate_limit(response.headers, end))

    def _fail(self, start: float, error: BaseException) -> None:
        unsent = isinstance(error, NeverLeftError)
        self._report(Answer(start=start, end=time.time(), unsent=unsent), None)


def _retry_after_s(refusal: httpx2.Response) -> float:
    """How long the API asks to be left alone. inf means that another try would be refused too."""
    headers = refusal.headers
    if headers.get("x-should-retry") == "false" or b"spend_limit_reached" in refusal.content:
        return inf
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(headers[name]) / per_second)
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0
