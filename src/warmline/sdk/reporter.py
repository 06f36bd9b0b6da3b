"""How the library and the proxy have a call repaired, and tell the worker of it."""

import asyncio
import re
import time
from concurrent.futures import Future
from contextlib import suppress
from copy import copy
from typing import Self

import httpx2

from warmline.core.reasons import Reason
from warmline.providers.anthropic.rules import usage_of
from warmline.sdk.calls import Answered, Begun, Call, Failed, Received
from warmline.sdk.faults import logging_errors, warn_once
from warmline.sdk.prompts import MALFORMED, Json
from warmline.sdk.repair import Repair
from warmline.sdk.replies import ReplyReader
from warmline.sdk.worker import current_worker

# The stream event that carries the stop reason and the final usage.
_CLOSING_EVENT = re.compile(rb'event: ?message_delta\s+data:.*"stop_reason": ?".*\n')


class CallReporter:
    """Tells the worker that a call has begun and then, once, how it ended.

    A call fails if the `with` block ends before `record` is called.
    """

    def __init__(self, call: Call) -> None:
        self._call = self._as_written = call
        # Bound now, so that a forked child that inherits a stream does not report it.
        self._worker = current_worker()
        self._has_begun = self._is_followed = False
        self._refused: Repair | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if not self._is_followed:
            self._fail()

    def repair(self) -> Json | None:
        """The body to send, or None to send it as it was written. Call this before `begin`."""
        body, leader, wait_s = self._plan()
        if leader:
            with suppress(TimeoutError):
                leader.result(wait_s)
            self._call.start = time.time()
        return body

    async def repair_async(self) -> Json | None:
        body, leader, wait_s = self._plan()
        if leader:
            await asyncio.wait([asyncio.wrap_future(leader)], timeout=wait_s)
            self._call.start = time.time()
        return body

    def undo_repair(self) -> None:
        """The API has refused the repaired request, which is now sent as it was written."""
        self._fail()
        self._refused, self._call, self._has_begun = self._call.repair, self._as_written, False
        self._call.start = time.time()
        self.begin()

    def begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            if self._worker.is_behind:
                self._call.repeat = self._as_written.repeat = None
            if self._call.repeat:
                self._worker.post(Begun(self._call))

    def record(
        self, host: str, request_bytes: int, headers: httpx2.Headers, is_encoded: bool
    ) -> "BodyRecorder":
        """Start to record a successful response. Call this as soon as its headers have come."""
        self._is_followed = True
        self._release()
        if self._refused:
            self._refused.program.refusals += 1
            warn_once("the API refused a repaired request, so it was sent again as it was written.")
        received = Received(host, request_bytes, headers, time.time())
        return BodyRecorder(self, received, ReplyReader(headers, is_encoded))

    def receive(self, received: Received) -> None:
        call, reply = self._call, received.reply
        self.begin()
        if reply and call.repair and (usage := usage_of(reply.usage)).cache_read:
            self._worker.repairer.note_read(call.repair, usage.cache_read / usage.prompt_tokens)
        if reply and not call.repeat:
            reply.content = reply.calls  # a call that is shed must hold no text either
        self._worker.post(Answered(call, received))

    def _plan(self) -> tuple[Json | None, Future[None] | None, float]:
        call = self._call
        if call.repeat and call.sender_obstacle not in (
            Reason.OBSERVING,
            Reason.SUBSCRIPTION_TOKEN,
        ):
            # If the request is malformed, the API will say how.
            with logging_errors("repair a request"), suppress(*MALFORMED):
                body, plan = call.repeat.body(), self._worker.repairer.plan
                if repair := plan(body, call.read, call.sender_obstacle, call.start):
                    edited = repair.edit.apply(body) if repair.edit else None
                    self._as_written, call.repair = copy(call), repair
                    return edited, repair.leader, repair.wait_s
        return None, None, 0

    def _fail(self) -> None:
        self._release()
        self.begin()
        if self._call.repeat:
            self._worker.post(Failed(self._call))

    def _release(self) -> None:
        if self._call.repair:
            self._worker.repairer.release(self._call.repair)


class BodyRecorder:
    """Reads a response's body as the caller does."""

    def __init__(self, reporter: CallReporter, received: Received, reader: ReplyReader) -> None:
        self._open: tuple[CallReporter, Received, ReplyReader] | None = reporter, received, reader
        self._last_chunk = b""

    def keep(self, chunk: bytes) -> None:
        """Report at the closing event, since a caller may run its tool with the stream open."""
        if self._open:
            self._open[2].feed(chunk)
            recent, self._last_chunk = self._last_chunk + chunk, chunk
            if _CLOSING_EVENT.search(recent):
                self.end()

    def end(self) -> None:
        opened, self._open, self._last_chunk = self._open, None, b""
        if opened:
            reporter, received, reader = opened
            received.end = time.time()
            with logging_errors("read a reply"):
                received.reply = reader.reply()
            reporter.receive(received)

    def __del__(self) -> None:
        self.end()  # the caller dropped the stream without closing it
