"""The requests that the proxy keeps in memory, the cap on them, and how it repeats one.

As memory fills, a new request first loses its beats. Then it is shed: its body is passed on as it
comes and is never parsed, and only its usage is logged. No request is refused.
"""

import asyncio
import json
import sys
import time
from collections import deque
from collections.abc import AsyncIterator
from io import BytesIO

import httpx2
import msgspec
from aiohttp import ClientError, ClientSession, ClientTimeout, StreamReader
from multidict import CIMultiDict
from yarl import URL

from warmline.sdk.beats import BEAT_HEADERS, NeverLeftError, RepeatableRequest
from warmline.sdk.prompts import Json, encoded

# Connecting is short enough for a beat that is sent at its deadline to leave before expiry.
BEAT_TIMEOUT = ClientTimeout(total=40, connect=5)
LARGE_BODY_BYTES = 2**20
STALL_S = 30  # an upload that sends nothing for this long is given up
# Shares of the cap: the bodies that wait for beats, all bodies, what the worker is told to keep
# to, and all small objects. The rest is for the connections' buffers.
BEATS_SHARE, BODIES_SHARE, MODEL_SHARE, OBJECTS_SHARE = 0.3, 0.4, 0.25, 0.35
OBJECT_BYTES = 75  # on average, with their share of the large tables that hold them
REQUEST_OVERHEAD_BYTES = 4 * 1024  # its headers
PARSING_FACTOR = 4  # while a body is parsed or repeated, it takes this many times its size


class MemoryCap:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self._held_bytes = most_bytes, 0
        self.changes: deque[int] = deque()  # any thread can free a request
        self._idle_objects, self.object_bytes = sys.getallocatedblocks(), 0

    def measure_objects(self) -> None:
        """This covers all that is tracked. Unlike the process's size, it falls again."""
        self.object_bytes = max(0, sys.getallocatedblocks() - self._idle_objects) * OBJECT_BYTES

    @property
    def held_bytes(self) -> int:
        while self.changes:
            self._held_bytes += self.changes.popleft()
        return self._held_bytes

    @property
    def has_room_for_beats(self) -> bool:
        return self.held_bytes <= BEATS_SHARE * self.most_bytes

    def has_room_for(self, body_bytes: int) -> bool:
        fits = self.held_bytes + PARSING_FACTOR * body_bytes <= BODIES_SHARE * self.most_bytes
        return fits and self.object_bytes <= OBJECTS_SHARE * self.most_bytes


class Upload:
    """A request's body. What has been read of it counts against the cap until this is freed."""

    def __init__(self, content: StreamReader, memory: MemoryCap) -> None:
        self._content, self._memory = content, memory
        self._chunks: deque[bytes] = deque()
        self._counted_bytes = 0
        self.whole = b""
        self.has_stalled = False
        self.count(REQUEST_OVERHEAD_BYTES)

    def __del__(self) -> None:
        self.count(-self._counted_bytes)

    async def read_whole(self, stated_bytes: int, most_bytes: int) -> bool:
        """Read the body into `whole`. False if it does not fit; it can then still be iterated."""
        size = 0
        while size <= most_bytes and self._memory.has_room_for(max(size, stated_bytes)):
            if not (chunk := await self._read()):
                self.whole = b"".join(self._chunks)
                self._chunks.clear()
                return True
            self._chunks.append(chunk)
            self.count(len(chunk))
            size += len(chunk)
        return False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._chunks:
            self.count(-len(self._chunks[0]))
            yield self._chunks.popleft()
        while chunk := await self._read():
            yield chunk

    async def _read(self) -> bytes:
        try:
            async with asyncio.timeout(STALL_S):
                return await self._content.readany()
        except BaseException as error:
            # The error's traceback can keep this object until Python next collects cycles.
            self._chunks.clear()
            self.count(-self._counted_bytes)
            self.has_stalled = isinstance(error, TimeoutError)
            raise

    def count(self, size: int) -> None:
        self._counted_bytes += size
        self._memory.changes.append(size)


def as_payload(content: bytes) -> bytes | BytesIO:
    """aiohttp writes bytes at one go, which for a large body would hold up the other requests."""
    return BytesIO(content) if len(content) > LARGE_BODY_BYTES else content


class _BeatBody:
    """The API bills nothing for a part of a body, so one that is not written in time is cut off."""

    def __init__(self, content: bytes, deadline: float) -> None:
        self._content, self.size, self._deadline = content, len(content), deadline
        self.is_written = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for start in range(0, self.size, LARGE_BODY_BYTES):
            if time.time() > self._deadline:
                raise TimeoutError
            self.is_written = start + LARGE_BODY_BYTES >= self.size
            yield self._content[start : start + LARGE_BODY_BYTES]
        self._content = b""


class HeldRequest(RepeatableRequest):
    """The body is kept as it came, because parsed JSON takes more memory."""

    def __init__(
        self, session: ClientSession, url: URL, headers: CIMultiDict[str], upload: Upload
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self._session, self._url, self._headers, self._upload = session, url, headers, upload

    @property
    def is_orphaned(self) -> bool:
        return self._session.closed

    def body(self) -> Json:
        try:
            body: Json = msgspec.json.decode(self._upload.whole)
        except msgspec.DecodeError:  # perhaps at half an emoji, which JavaScript clients do send
            body = json.loads(self._upload.whole)
        return body

    def headers(self) -> list[tuple[str, str]]:
        return [(name.lower(), value) for name, value in self._headers.items()]

    def send(self, body: Json, within_s: float) -> httpx2.Response:
        raise NeverLeftError  # it has a loop, so its beats go by `send_async`

    async def send_async(self, body: Json, within_s: float) -> httpx2.Response:
        headers = self._headers.copy()
        # A gateway would answer a repeated idempotency key from its own store.
        headers.popall("idempotency-key", None)
        headers.update({**BEAT_HEADERS, "accept-encoding": "identity"})
        beat = _BeatBody(encoded(body), time.time() + within_s)
        headers["content-length"] = str(beat.size)
        del body  # hundreds of beats can await their answers at once
        try:
            async with self._session.post(
                self._url, data=beat, headers=headers, timeout=BEAT_TIMEOUT, allow_redirects=False
            ) as response:
                content = await response.read()
        except (ClientError, TimeoutError) as error:
            if beat.is_written:
                raise
            raise NeverLeftError from error
        return httpx2.Response(response.status, headers=response.raw_headers, content=content)
