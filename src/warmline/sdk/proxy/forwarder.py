"""Passes each request to the one upstream, and reports Messages calls to the worker."""

import asyncio
import time
from contextlib import ExitStack

import httpx2
from aiohttp import ClientError, ClientResponse, ClientSession, StreamReader, web
from multidict import CIMultiDict
from yarl import URL

from warmline.core.reasons import Reason
from warmline.errors import WarmlineError
from warmline.sdk.beats import BEAT_HEADERS
from warmline.sdk.calls import Call, Intent
from warmline.sdk.faults import logging_errors, warn_once
from warmline.sdk.proxy.headers import ask_for_readable_reply, intent_of, passed_on, tenant_of
from warmline.sdk.proxy.held_requests import HeldRequest, MemoryCap, as_payload
from warmline.sdk.reporter import BodyRecorder, CallReporter

# The API's own limit on a Messages request.
MOST_BODY_MB = 32
# The worker parses a body only after this long, so that it does not delay the body's sending.
PARSE_AFTER_S = 0.05


class Forwarder:
    def __init__(
        self, session: ClientSession, upstream: URL, memory: MemoryCap, observe_only: bool
    ) -> None:
        self._session, self._upstream = session, upstream
        self._memory, self._observe_only = memory, observe_only

    async def handle(self, request: web.Request) -> web.StreamResponse:
        # Only the path and query come from the caller, so no request can name another host.
        url = URL(str(self._upstream).rstrip("/") + request.rel_url.raw_path_qs, encoded=True)
        headers = passed_on(request.headers)
        if not _is_followed(request):
            body = request.content if request.body_exists else None
            return await self._forward(request, url, headers, body)
        try:
            intent, content = intent_of(request.headers), await request.read()
        except WarmlineError as error:
            return _error(400, "invalid_request_error", str(error))
        except web.HTTPRequestEntityTooLarge:
            problem = f"The body is over the API's limit of {MOST_BODY_MB} MB. Send less."
            return _error(413, "request_too_large", problem)
        ask_for_readable_reply(headers)
        with ExitStack() as stack:
            reporter = None
            with logging_errors("follow a call"):
                reporter = stack.enter_context(self._reporter(url, headers, content, intent))
                timer = asyncio.get_running_loop().call_later(PARSE_AFTER_S, reporter.begin)
                stack.callback(timer.cancel)
            return await self._forward(request, url, headers, content, reporter)

    def _reporter(
        self, url: URL, headers: CIMultiDict[str], content: bytes, intent: Intent
    ) -> CallReporter:
        held, obstacle = HeldRequest(self._session, url, headers, content), None
        if self._observe_only:
            obstacle = Reason.OBSERVING
        elif not self._memory.admit(held):
            obstacle = Reason.MEMORY_FULL
        return CallReporter(Call(held, intent, time.time(), obstacle, tenant_of(headers)))

    async def _forward(
        self,
        request: web.Request,
        url: URL,
        headers: CIMultiDict[str],
        body: bytes | StreamReader | None,
        reporter: CallReporter | None = None,
    ) -> web.StreamResponse:
        data = as_payload(body) if isinstance(body, bytes) else body
        try:
            answer = await self._session.request(
                request.method, url, headers=headers, data=data, allow_redirects=False
            )
        except ClientError as error:
            problem = f"No answer from {self._upstream} ({type(error).__name__})."
            return _error(502, "api_error", f"{problem} Check --upstream and the network.")
        with ExitStack() as stack:
            stack.callback(answer.close)  # a caller that hangs up cancels the upstream call
            recorder = None
            if reporter and isinstance(body, bytes) and 200 <= answer.status < 300:
                with logging_errors("follow a response"):
                    host, read = str(url.origin()), httpx2.Headers(answer.raw_headers)
                    recorder = reporter.record(host.partition("//")[2], len(body), read, True)
                    stack.callback(recorder.end)
            return await _relay(request, answer, recorder)


async def _relay(
    request: web.Request, answer: ClientResponse, recorder: BodyRecorder | None
) -> web.StreamResponse:
    response = web.StreamResponse(
        status=answer.status, reason=answer.reason, headers=passed_on(answer.headers)
    )
    try:
        await response.prepare(request)
        async for chunk in answer.content.iter_any():
            await response.write(chunk)
            if recorder:
                recorder.keep(chunk)
    except (ClientError, ConnectionError):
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


def _error(status: int, kind: str, problem: str) -> web.Response:
    """An error in the API's own format, which every SDK can show."""
    error = {"type": kind, "message": f"warmline proxy: {problem}"}
    return web.json_response({"type": "error", "error": error}, status=status)
