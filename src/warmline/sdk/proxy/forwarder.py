"""Passes each request to the one upstream, and reports Messages calls to the worker."""

import asyncio
import time
from contextlib import ExitStack
from functools import partial

import httpx2
from aiohttp import ClientError, ClientResponse, ClientSession, web
from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from warmline.core.reasons import Reason
from warmline.errors import WarmlineError
from warmline.sdk.beats import BEAT_HEADERS
from warmline.sdk.calls import Call, Intent
from warmline.sdk.faults import logging_errors, warn_once
from warmline.sdk.prompts import encoded
from warmline.sdk.proxy.headers import (
    ask_for_readable_reply,
    caller_of,
    intent_of,
    passed_on,
    service_of,
    tenant_of,
)
from warmline.sdk.proxy.held_requests import STALL_S, HeldRequest, MemoryCap, Upload, as_payload
from warmline.sdk.proxy.monitor import Degraded, Monitor
from warmline.sdk.proxy.upstream import Failure, explain
from warmline.sdk.reporter import BodyRecorder, CallReporter
from warmline.store.api_log import service_project

# The API's own limit on a Messages request.
MOST_BODY_MB = 32
# The worker parses a body only after this long, so that it does not delay the body's sending.
PARSE_AFTER_S = 0.05
# A gateway would refuse a repaired body that no longer matches one of these.
BODY_CHECKSUMS = ("content-digest", "content-md5", "x-amz-content-sha256")


class Forwarder(Struct):
    session: ClientSession
    upstream: URL
    memory: MemoryCap
    monitor: Monitor
    observe_only: bool
    repairs: bool
    is_draining: bool = False

    async def handle(self, request: web.Request) -> web.StreamResponse:
        exchange, monitor, status = _Exchange(self, request), self.monitor, "cancelled"
        monitor.open_requests += 1
        try:
            response = await exchange.run()
            status = f"{response.status // 100}xx"
            return response
        finally:
            monitor.open_requests -= 1
            monitor.requests.labels(exchange.service, status).inc()
            monitor.duration_s.observe(time.monotonic() - exchange.began_at)


class _Exchange:
    """One request and its response."""

    def __init__(self, proxy: Forwarder, request: web.Request) -> None:
        self._proxy, self._request, self._monitor = proxy, request, proxy.monitor
        self.began_at = time.monotonic()
        self.service = proxy.monitor.admit_service(service_of(request.headers))
        # Only the path and query come from the caller, so no request can name another host.
        self._url = URL(str(proxy.upstream).rstrip("/") + request.rel_url.raw_path_qs, encoded=True)
        self._headers: CIMultiDict[str] = passed_on(request.headers)
        self._upload = Upload(request.content, proxy.memory)

    async def run(self) -> web.StreamResponse:
        request, upload = self._request, self._upload
        try:
            intent = intent_of(request.headers) if _is_followed(request) else None
        except WarmlineError as error:
            return _error(400, "invalid_request_error", str(error))
        if intent is None:
            return await self._forward(upload if request.body_exists else None)
        stated_bytes, most_bytes = request.content_length or 0, MOST_BODY_MB * 2**20
        if stated_bytes > most_bytes:
            problem = f"The body is over the API's limit of {MOST_BODY_MB} MB. Send less."
            return _error(413, "request_too_large", problem)
        try:
            is_whole = await upload.read_whole(stated_bytes, most_bytes)
        except TimeoutError:
            return _stalled()
        ask_for_readable_reply(self._headers)
        with ExitStack() as stack:
            reporter = stack.enter_context(CallReporter(self._call(intent, is_whole)))
            repaired = await self._repaired(reporter) if self._proxy.repairs else None
            timer = asyncio.get_running_loop().call_later(PARSE_AFTER_S, reporter.begin)
            stack.callback(timer.cancel)
            if repaired:
                upload.count(len(repaired))
                stack.callback(upload.count, -len(repaired))
            body = as_payload(upload.whole) if is_whole else upload
            return await self._forward(body, reporter, repaired)

    async def _repaired(self, reporter: CallReporter) -> bytes | None:
        if any(name in self._headers for name in BODY_CHECKSUMS):
            return None
        body = await reporter.repair_async()
        return encoded(body) if body else None

    def _call(self, intent: Intent, is_whole: bool) -> Call:
        proxy, obstacle, tenant = self._proxy, None, tenant_of(self._headers)
        if proxy.observe_only:
            obstacle = Reason.OBSERVING
        elif is_whole and not proxy.memory.has_room_for_beats:
            obstacle = Reason.MEMORY_FULL
            self._monitor.count_no_room()
        held = HeldRequest(proxy.session, self._url, self._headers, self._upload)
        project = service_project(self.service)
        intent = replace(intent, project=project, caller=project or caller_of(self._headers))
        return Call(held, intent, time.time(), obstacle, tenant, is_shed=not is_whole)

    async def _send(
        self, body: object, reporter: CallReporter | None, repaired: bytes | None
    ) -> ClientResponse:
        method = self._request.method
        send = partial(self._proxy.session.request, method, self._url, allow_redirects=False)
        if repaired and reporter:
            headers = self._headers.copy()
            headers["content-length"] = str(len(repaired))
            answer = await send(headers=headers, data=as_payload(repaired))
            if answer.status != 400:
                return answer
            answer.close()  # the repair may have caused the refusal
            reporter.undo_repair()
        return await send(headers=self._headers, data=body)

    async def _forward(
        self, body: object, reporter: CallReporter | None = None, repaired: bytes | None = None
    ) -> web.StreamResponse:
        url, monitor = self._url, self._monitor
        try:
            answer = await self._send(body, reporter, repaired)
        except (ClientError, TimeoutError) as error:
            if self._upload.has_stalled:
                return _stalled()
            failure, problem = explain(error, self._proxy.upstream)
            monitor.failures.labels(failure).inc()
            monitor.health.note(Degraded.UPSTREAM, problem)
            return _error(502, "api_error", problem)
        monitor.first_byte_s.observe(time.monotonic() - self.began_at)
        if answer.status == 429 or answer.status >= 500:
            failure = Failure.RATE_LIMITED if answer.status == 429 else Failure.SERVER_ERROR
            monitor.failures.labels(failure).inc()
        with ExitStack() as stack:
            stack.callback(answer.close)  # a caller that hangs up cancels the upstream call
            recorder = None
            if reporter and 200 <= answer.status < 300:
                with logging_errors("follow a response"):
                    host, read = str(url.origin()), httpx2.Headers(answer.raw_headers)
                    size = len(self._upload.whole)
                    recorder = reporter.record(host.partition("//")[2], size, read, True)
                    stack.callback(recorder.end)
            return await self._relay(answer, recorder)

    async def _relay(
        self, answer: ClientResponse, recorder: BodyRecorder | None
    ) -> web.StreamResponse:
        request, headers = self._request, passed_on(answer.headers)
        response = web.StreamResponse(status=answer.status, reason=answer.reason, headers=headers)
        if self._proxy.is_draining:  # so that the caller takes its next request elsewhere
            response.force_close()
        try:
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                if recorder:  # first, because the API has billed it even if the caller has gone
                    recorder.keep(chunk)
                await response.write(chunk)
        except (ClientError, ConnectionError):
            if answer.content.exception():
                self._monitor.failures.labels(Failure.BROKE_OFF).inc()
            if request.transport:  # so that the caller cannot take a broken reply for a whole one
                request.transport.close()
        return response


def _is_followed(request: web.Request) -> bool:
    if (request.method, request.path) != ("POST", "/v1/messages"):
        return False
    if BEAT_HEADERS.keys() & map(str.lower, request.headers):
        warn_once("a program uses both keep_warm and the proxy, so both send beats. Use one.")
        return False
    is_claude_cli = request.headers.get("user-agent", "").startswith("claude-cli/")
    if is_claude_cli or "x-claude-code-session-id" in request.headers:
        warn_once("Claude Code gets no beats from the proxy. `warmline install` keeps it warm.")
        return False
    if request.headers.get("content-encoding", "identity") != "identity":
        warn_once("a compressed request gets no beats. Send it without a content-encoding.")
        return False
    return True


def _stalled() -> web.Response:
    problem = f"Nothing of the body came for {STALL_S} seconds. Send the request again."
    response = _error(408, "timeout_error", problem)
    response.force_close()
    return response


def _error(status: int, kind: str, problem: str) -> web.Response:
    """An error in the API's own format, which every SDK can show."""
    error = {"type": kind, "message": f"warmline proxy: {problem}"}
    return web.json_response({"type": "error", "error": error}, status=status)
