"""A request that the `anthropic` SDK made, and how to repeat it.

A beat goes through the rest of the request's middleware chain, so it has the same credentials,
headers and connections. The SDK's retry loop is outside that chain, and so never sees a beat.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import httpx2
from anthropic import APIConnectionError, APIRequest, AsyncCallNext, CallNext, omit
from opentelemetry import trace
from opentelemetry.context import Context

from warmline import __version__
from warmline.sdk.beats import BEAT_HEADERS, NeverLeftError, RepeatableRequest
from warmline.sdk.prompts import Json

POOL_S, CONNECT_S, READ_S = 2, 3, 30
# The API bills nothing for a request that it did not get whole.
NEVER_LEFT = (httpx2.PoolTimeout, httpx2.ConnectTimeout, httpx2.ConnectError, httpx2.WriteTimeout)

_is_in_beat = ContextVar("warmline_is_in_beat", default=False)


class SdkRequest(RepeatableRequest):
    def __init__(
        self,
        request: APIRequest,
        call_next: CallNext | AsyncCallNext,
        is_client_closed: Callable[[], bool],
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self._request, self._call_next, self.loop = request, call_next, loop
        self._is_client_closed, self._span = is_client_closed, _current_span()
        self.sender = is_client_closed, loop

    @property
    def is_orphaned(self) -> bool:
        return self._is_client_closed() or (self.loop is not None and self.loop.is_closed())

    def body(self) -> Json:
        return cast(Json, self._request.json)

    def headers(self) -> list[tuple[str, str]]:
        given = self._request.headers.items()
        return [(name.lower(), value) for name, value in given if isinstance(value, str)]

    def send(self, body: Json, within_s: float) -> httpx2.Response:
        with self._beat(body, within_s) as beat:
            response = cast(CallNext, self._call_next)(beat).http_response
            response.read()
            return response

    async def send_async(self, body: Json, within_s: float) -> httpx2.Response:
        with self._beat(body, within_s) as beat:
            response = (await cast(AsyncCallNext, self._call_next)(beat)).http_response
            await response.aread()
            return response

    @contextmanager
    def _beat(self, body: Json, within_s: float) -> Iterator[APIRequest]:
        try:
            # A gateway would answer a repeated idempotency key from its own store.
            own: dict[str, Any] = {**BEAT_HEADERS, "idempotency-key": omit}
            headers = {**self._request.headers, **own}
            timeout = httpx2.Timeout(pool=POOL_S, connect=CONNECT_S, write=within_s, read=READ_S)
            beat = self._request.copy(body=body, headers=headers, timeout=timeout)
            beat.stream, beat.retries_taken = False, 0
        except Exception as error:
            raise NeverLeftError from error
        try:
            with _beat_span(self._span):
                yield beat
        except APIConnectionError as error:
            if isinstance(error.__cause__, NEVER_LEFT):
                raise NeverLeftError from error
            raise


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """The SDK counts a beat as a retry of the call, on the call's span, which has long ended."""
    return not (_is_in_beat.get() and "ended span" in str(record.msg))


def _current_span() -> trace.SpanContext | None:
    span = trace.get_current_span()
    return span.get_span_context() if span.is_recording() else None


@contextmanager
def _beat_span(call: trace.SpanContext | None) -> Iterator[None]:
    """A beat has a span of its own, linked to the call that it repeats, if that was traced."""
    if call is None:
        yield
        return
    logging.getLogger("opentelemetry.sdk.trace").addFilter(_is_worth_logging)
    token = _is_in_beat.set(True)
    try:
        # An error's message may quote the conversation, so the span records none.
        with trace.get_tracer("warmline", __version__).start_as_current_span(
            "warmline beat",
            context=Context(),
            kind=trace.SpanKind.CLIENT,
            links=[trace.Link(call)],
            record_exception=False,
            set_status_on_exception=False,
        ):
            yield
    finally:
        _is_in_beat.reset(token)
