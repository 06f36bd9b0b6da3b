"""The SDK middleware that observes calls. Requests and responses pass through unchanged."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from typing import Any, Protocol, Self, TypeVar, cast

import httpx2
from anthropic import (
    APIRequest,
    APIResponse,
    AsyncAPIResponse,
    AsyncCallNext,
    CallNext,
    Middleware,
    MiddlewareInput,
)

from warmline.core.reasons import Reason
from warmline.errors import WarmlineError
from warmline.sdk.calls import Call, Intent
from warmline.sdk.faults import logging_errors, warn_once
from warmline.sdk.intents import current_label, current_scope, is_told_to_observe
from warmline.sdk.reporter import BodyRecorder, CallReporter
from warmline.sdk.sdk_request import SdkRequest
from warmline.sdk.unused import note_call, watch_for_calls


class SdkClient(Protocol):
    @property
    def middleware(self) -> tuple[MiddlewareInput, ...]: ...
    def with_middleware(self, *middleware: MiddlewareInput) -> Self: ...
    def is_closed(self) -> bool: ...


AnyClient = TypeVar("AnyClient", bound=SdkClient)


def keep_warm(client: AnyClient, *, observe_only: bool = False) -> AnyClient:
    """A copy of an `Anthropic` or `AsyncAnthropic` client, whose conversations are kept warm.

    Like any copy, it shares the client's connections. Closing either one ends its beats.
    With `observe_only` or WARMLINE_OBSERVE_ONLY=1, collapses are explained and no beat is sent.
    """
    if not isinstance(getattr(client, "middleware", None), tuple):
        raise WarmlineError(
            f"Expected a client, not {type(client).__name__}. Write keep_warm(Anthropic())."
        )
    observe_only = observe_only or is_told_to_observe()
    for each in client.middleware:
        if isinstance(each, KeepWarm):
            if each.observe_only != observe_only:
                raise WarmlineError(
                    f"This client already has observe_only={each.observe_only}. "
                    "Pass keep_warm the original client."
                )
            return client
    return client.with_middleware(KeepWarm(client.is_closed, observe_only))


class KeepWarm(Middleware):
    def __init__(self, is_client_closed: Callable[[], bool], observe_only: bool) -> None:
        self._is_client_closed, self.observe_only = is_client_closed, observe_only
        self._obstacle = Reason.OBSERVING if observe_only else None
        with logging_errors("watch for calls"):
            watch_for_calls(self)

    def handle(self, request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        if not _creates_message(request):
            return call_next(request)
        repeat = SdkRequest(request, call_next, self._is_client_closed)
        with _begin(repeat, self._obstacle) as reporter:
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
            warn_once("calls under trio get no beats. Use asyncio, or `warmline proxy`.")
        repeat = SdkRequest(request, call_next, self._is_client_closed, loop)
        with _begin(repeat, self._obstacle if loop else Reason.UNREPEATABLE) as reporter:
            response = await call_next(request)
            _follow(reporter, response.http_response, _AsyncRecordedStream)
            return response


def _creates_message(request: APIRequest) -> bool:
    return request.url.partition("?")[0] == "/v1/messages" and isinstance(request.json, dict)


def _begin(repeat: SdkRequest, obstacle: Reason | None) -> CallReporter:
    note_call()
    intent = Intent(scope=current_scope.get(), label=current_label.get())
    reporter = CallReporter(Call(repeat, intent, time.time(), obstacle))
    reporter.begin()
    return reporter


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
