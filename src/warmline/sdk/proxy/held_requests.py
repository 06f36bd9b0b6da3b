"""The requests that the proxy keeps in memory, and how it repeats one."""

import asyncio
import json
import weakref
from collections import deque
from io import BytesIO

import httpx2
import msgspec
from aiohttp import ClientConnectorError, ClientSession, ClientTimeout, ConnectionTimeoutError
from multidict import CIMultiDict
from yarl import URL

from warmline.sdk.beats import BEAT_HEADERS, NeverLeftError, RepeatableRequest
from warmline.sdk.prompts import Json

# Connecting is short enough for a beat that is sent at its deadline to leave before expiry.
BEAT_TIMEOUT = ClientTimeout(total=40, connect=5)
LARGE_BODY_BYTES = 2**20


def as_payload(content: bytes) -> bytes | BytesIO:
    """aiohttp writes bytes at one go, which for a large body would hold up the other requests."""
    return BytesIO(content) if len(content) > LARGE_BODY_BYTES else content


class HeldRequest(RepeatableRequest):
    """The body is kept as it came, because parsed JSON takes more memory."""

    def __init__(
        self, session: ClientSession, url: URL, headers: CIMultiDict[str], content: bytes
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self._session, self._url, self._headers, self._content = session, url, headers, content

    @property
    def size(self) -> int:
        return len(self._content) + sum(len(n) + len(v) for n, v in self._headers.items())

    @property
    def is_orphaned(self) -> bool:
        return self._session.closed

    def body(self) -> Json:
        try:
            body: Json = msgspec.json.decode(self._content)
        except msgspec.DecodeError:  # perhaps at half an emoji, which JavaScript clients do send
            body = json.loads(self._content)
        return body

    def headers(self) -> list[tuple[str, str]]:
        return [(name.lower(), value) for name, value in self._headers.items()]

    def send(self, body: Json, within_s: float) -> httpx2.Response:
        raise NeverLeftError  # it has a loop, so its beats go by `send_async`

    async def send_async(self, body: Json, within_s: float) -> httpx2.Response:
        headers = self._headers.copy()
        # A gateway would answer a repeated idempotency key from its own store.
        for name in ("content-length", "idempotency-key"):
            headers.popall(name, None)
        headers.update({**BEAT_HEADERS, "accept-encoding": "identity"})
        content = json.dumps(body, separators=(",", ":")).encode()
        try:
            async with self._session.post(
                self._url,
                data=as_payload(content),
                headers=headers,
                timeout=BEAT_TIMEOUT,
                allow_redirects=False,
            ) as response:
                content = await response.read()
        except (ClientConnectorError, ConnectionTimeoutError) as error:
            raise NeverLeftError from error
        return httpx2.Response(response.status, headers=response.raw_headers, content=content)


class MemoryCap:
    """Counts the bytes of the requests that may be kept for beats, until each is freed."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._held_bytes = most_bytes, 0
        self._freed: deque[int] = deque()  # any thread can free a request

    @property
    def held_bytes(self) -> int:
        while self._freed:
            self._held_bytes -= self._freed.popleft()
        return self._held_bytes

    def admit(self, request: HeldRequest) -> bool:
        size = request.size
        if self.held_bytes + size > self._most_bytes:
            return False
        self._held_bytes += size
        weakref.finalize(request, self._freed.append, size)
        return True
