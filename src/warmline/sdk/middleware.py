"""The middleware by which the `anthropic` SDK's calls are observed, repaired and repeated.

A beat goes through the rest of its request's middleware chain, so it has the same credentials,
headers and connections. The SDK's retry loop is outside that chain, and so never sees a beat.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, Protocol, Self, TypeVar, cast

import httpx2
from anthropic import (
    APIConnectionError,
    APIRequest,
    APIResponse,
    AsyncAPIResponse,
    AsyncCallNext,
    CallNext,
    Middleware,
    MiddlewareInput,
    omit,
)
from opentelemetry import trace
from opentelemetry.context import Context

from warmline import __version__
from warmline.core.reasons import Reason
from warmline.errors import WarmlineError
from warmline.sdk.beats import BEAT_HEADERS, NeverLeftError, RepeatableRequest
from warmline.sdk.calls import Call, Intent
from warmline.sdk.faults import logging_errors, note_call, warn_once, watch_for_calls
from warmline.sdk.intents import current_label, current_scope, is_told_to_observe
from warmline.sdk.prompts import Json
from warmline.sdk.reporter import BodyRecorder, CallReporter

POOL_S, CONNECT_S, READ_S = 2, 3, 30
# The API bills nothing for a request that it did not get whole.
NEVER_LEFT = (httpx2.PoolTimeout, httpx2.ConnectTimeout, httpx2.ConnectError, httpx2.WriteTimeout)

_is_in_beat = ContextVar("warmline_is_in_beat", default=False)


class SdkClient(Protocol):
    @property
    def middleware(self) -> tuple[MiddlewareInput, ...]: ...
    def with_middleware(self, *middleware: MiddlewareInput) -> Self: ...
    def is_closed(self) -> bool: ...


AnyClient = TypeVar("AnyClient", bound=SdkClient)


def keep_warm(client: AnyClient, *, observe_only: bool = False, repair: bool = False) -> AnyClient:
    """A copy of an `Anthropic` or `AsyncAnthropic` client, whose conversations are kept warm.

    Like any copy, it shares the client's connections. Closing either one ends its beats.
    With `repair`, warmline places the cache markers itself, so the program needs none.
    With `observe_only` or WARMLINE_OBSERVE_ONLY=1, no beat is sent and no request is repaired.
    """
    if not isinstance(getattr(client, "middleware", None), tuple):
        raise WarmlineError(
            f"Expected a client, not {type(client).__name__}. Write keep_warm(Anthropic())."
        )
    observe_only = observe_only or is_told_to_observe()
    for each in client.middleware:
        if isinstance(each, KeepWarm):
            if (each.observe_only, each.repair) != (observe_only, repair):
                raise WarmlineError(
                    f"This client already has observe_only={each.observe_only} and "
                    f"repair={each.repair}. Pass keep_warm the original client."
                )
            return client
    return client.with_middleware(KeepWarm(client.is_closed, observe_only, repair))


class KeepWarm(Middleware):
    def __init__(self, is_closed: Callable[[], bool], observe_only: bool, repair: bool) -> None:
        self._is_client_closed, self.observe_only, self.repair = is_closed, observe_only, repair
        self._obstacle = Reason.OBSERVING if observe_only else None
        with logging_errors("watch for calls"):
            watch_for_calls(self)

    def handle(self, request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        if not _creates_message(request):
            return call_next(request)
        repeat = SdkRequest(request, call_next, self._is_client_closed)
        with _reporter(repeat, self._obstacle) as reporter:
            body = reporter.repair() if self.repair else None
            reporter.begin()
            response = call_next(request.copy(body=body) if body else request)
            if body and response.http_response.status_code == httpx2.codes.BAD_REQUEST:
                response.http_response.close()
                reporter.undo_repair()
                response = call_next(request)
            _follow(reporter, response.http_response, _SyncRecordedStream)
            return response

    async def handle_async(
        self, request: APIRequest, call_next: AsyncCallNext
    ) -> AsyncAPIResponse[Any]:
        if not _creates_message(request):
            return await call_next(request)
        loop = None
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            warn_once("calls under trio get no beats or repair. Use asyncio, or `warmline proxy`.")
        repeat = SdkRequest(request, call_next, self._is_client_closed, loop)
        with _reporter(repeat, self._obstacle if loop else Reason.UNREPEATABLE) as reporter:
            body = await reporter.repair_async() if self.repair and loop else None
            reporter.begin()
            response = await call_next(request.copy(body=body) if body else request)
            if body and response.http_response.status_code == httpx2.codes.BAD_REQUEST:
                await response.http_response.aclose()
                reporter.undo_repair()
                response = await call_next(request)
            _follow(reporter, response.http_response, _AsyncRecordedStream)
            return response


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


def _creates_message(request: APIRequest) -> bool:
    return request.url.partition("?")[0] == "/v1/messages" and isinstance(request.json, dict)


def _reporter(repeat: SdkRequest, obstacle: Reason | None) -> CallReporter:
    note_call()
    intent = Intent(scope=current_scope.get(), label=current_label.get())
    return CallReporter(Call(repeat, intent, time.time(), obstacle))


def _follow(
    reporter: CallReporter,
    response: httpx2.Response,
    recorded: "type[_SyncRecordedStream | _AsyncRecordedStream]",
) -> None:
    with logging_errors("follow a response"):
        if not response.is_success:
            return
        request, is_read = response.request, response.is_closed
        host, size = request.url.netloc.decode(), int(request.headers.get("content-length", 0))
        recorder = reporter.record(host, size, response.headers, is_encoded=not is_read)
        if is_read:
            recorder.keep(response.content)
            recorder.end()
        else:
            response.stream = recorded(response.stream, recorder)


class _RecordedStream:
    def __init__(self, body: object, recorder: BodyRecorder) -> None:
        self._body, self._recorder = body, recorder

    @property
    def elapsed(self) -> timedelta | None:
        """httpx looks for this on a response's stream."""
        return getattr(self._body, "elapsed", None)


class _SyncRecordedStream(_RecordedStream, httpx2.SyncByteStream):
    def __iter__(self) -> Iterator[bytes]:
        for chunk in cast(httpx2.SyncByteStream, self._body):
            self._recorder.keep(chunk)
            yield chunk

    def close(self) -> None:
        self._recorder.end()
        cast(httpx2.SyncByteStream, self._body).close()


class _AsyncRecordedStream(_RecordedStream, httpx2.AsyncByteStream):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in cast(httpx2.AsyncByteStream, self._body):
            self._recorder.keep(chunk)
            yield chunk

    async def aclose(self) -> None:
        self._recorder.end()
        await cast(httpx2.AsyncByteStream, self._body).aclose()
