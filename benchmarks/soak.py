"""A seeded soak of `warmline proxy --repair`, against a stand-in API on loopback.

    python -m benchmarks.soak                        # 20 minutes
    python -m benchmarks.soak --seconds 60 --seed 2

Agents work all the time, and half of them send no cache markers. Meanwhile the proxy meets
overload, stalled uploads, a stalling API, a locked ledger, SIGTERM and kill -9, in a seeded order.
The exit status is 1 unless all of these hold:

- Each proxy's peak memory is within the cap plus its idle size.
- Each request that the API answered reached its caller whole, unless a kill -9 cut it off.
- The audit has the API's own totals. A kill -9 may lose the requests of its last `LAST_MOMENT_S`.

It reads peak memory from /proc, so it needs Linux.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from aiohttp import web

from benchmarks.proxy import body, free_port, message, new_session, server, stream_of
from tests.support.agents import MARKER, Agent
from tests.support.api import tool_call
from tests.support.cache import PromptCache
from warmline.store.database import ledger_path
from warmline.store.paths import home

CAP_MB = 128
LAST_MOMENT_S = 3
AGENTS = 20
SLOW_TOOL_S = 330
ROUND_S = 400  # each fault comes once in a round, which is long enough for a slow tool
WARMLINE = [sys.executable, "-m", "warmline"]
KINDS = {
    "input": "input_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
    "output": "output_tokens",
}


class Api:
    """Bills agents by the cache rules. It does not parse a flood, so as to outrun the proxy."""

    def __init__(self) -> None:
        self._cache, self._stalls_until = PromptCache(), 0.0
        self._answers: dict[str, tuple[float, dict]] = {}
        self._beats = Counter()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/answers":
            return web.json_response([self._answers, self._beats])
        if request.path == "/stall":
            self._stalls_until = time.time() + float(request.query["s"])
            return web.Response()
        name = request.headers.get("x-name", "0")  # a stalled upload has none
        stalls_at = int(name) % 3  # before the body is read, before the reply, or within it

        async def stall(at: int) -> None:
            await asyncio.sleep(max(0, self._stalls_until - time.time()) * (at == stalls_at))

        await stall(0)
        content = await request.content.read()
        billed_as = "cache_read" if "x-warmline" in request.headers else "cache_creation"
        reply = message([tool_call("build")], "tool_use", f"{billed_as}_input_tokens")
        if "x-flood" not in request.headers:
            billed = self._cache.bill(
                json.loads(content), time.time(), request.headers["x-api-key"]
            )
            reply["usage"] = {**billed, "output_tokens": 5}
        if "x-warmline" in request.headers:
            self._beats["hit" if reply["usage"]["cache_read_input_tokens"] else "missed"] += 1
            return web.json_response(reply)
        await stall(1)
        first, *rest = stream_of(reply)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(first)
        await stall(2)
        await response.write(b"".join(rest))
        self._answers[name] = time.time(), reply["usage"]
        return response


def run_api(port: int) -> None:
    async def serve() -> None:
        runner = web.ServerRunner(web.Server(Api().handle, handler_cancellation=True))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        await asyncio.Event().wait()

    asyncio.run(serve())


@dataclass
class Life:
    """One process of the proxy. Its requests name it as their service."""

    name: str
    process: asyncio.subprocess.Process
    idle_mb: float = 0
    peak_mb: float = 0
    killed_at: float | None = None
    arrived: dict[str, bool] = field(default_factory=dict)  # whether each reply came whole

    def measure(self) -> None:
        with suppress(OSError, TypeError):  # it has ended
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            self.peak_mb = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


class Soak:
    def __init__(self, http: aiohttp.ClientSession, api: str, seed: int) -> None:
        self._http, self._api, self._seed = http, api, seed
        self._port, self._names, self._is_up = free_port(), itertools.count(), asyncio.Event()
        self._url = f"http://127.0.0.1:{self._port}"
        self.lives: list[Life] = []

    async def run(self, seconds: float) -> None:
        chance, rounds = random.Random(self._seed), max(1, round(seconds / ROUND_S))
        await self._start()
        tasks = [asyncio.create_task(self._work(number)) for number in range(AGENTS)]
        tasks.append(asyncio.create_task(self._measure()))
        for _ in range(rounds):
            faults = [self.overload, self.swarm, self.swarm, self.stall, self.stall, self.lock]
            chance.shuffle(faults)
            faults += chance.sample([self.sigterm, self.kill], 2)
            for fault in faults:
                ends_at = time.time() + (slot_s := seconds / rounds / len(faults))
                print(time.strftime("%X"), fault.__name__, file=sys.stderr)
                await fault(slot_s)
                await asyncio.sleep(ends_at - time.time())
        await self._stop(signal.SIGTERM)
        for task in tasks:
            assert task.cancel(), task.result()

    async def overload(self, slot_s: float) -> None:
        """Sixteen clients send 600 kB bodies with no pause, beside 25 uploads that stall."""
        head = b"POST /v1/messages HTTP/1.1\r\nhost: a\r\ncontent-length: 9000000\r\n\r\n"
        stalled = [(await asyncio.open_connection("127.0.0.1", self._port))[1] for _ in range(25)]
        for each in stalled:
            each.write(head + bytes(8_000_000))
        await self._flood(16, min(slot_s / 2, 4))
        for each in stalled:
            each.transport.abort()

    async def swarm(self, slot_s: float) -> None:
        """Small requests, each of which leaves a conversation to remember."""
        await self._flood(16, min(slot_s / 2, 15), messages=1)

    async def stall(self, slot_s: float) -> None:
        """The API stops, and more bodies pile up than the cap can hold."""
        stall_s = min(slot_s / 2, 15)
        async with self._http.get(f"{self._api}/stall?s={stall_s}"):
            await self._flood(250, stall_s / 2)

    async def lock(self, slot_s: float) -> None:
        async with _locked_ledger():
            await asyncio.gather(self._flood(16, min(slot_s / 2, 4)), asyncio.sleep(0.8 * slot_s))

    async def sigterm(self, slot_s: float) -> None:
        """It comes under overload, with the ledger locked."""
        async with _locked_ledger():
            await self._restart(signal.SIGTERM, min(slot_s / 2, 3))

    async def kill(self, slot_s: float) -> None:
        await self._restart(signal.SIGKILL, min(slot_s / 2, 3))

    async def _restart(self, number: int, after_s: float) -> None:
        flood = asyncio.create_task(self._flood(16, after_s + 0.5))
        await asyncio.sleep(after_s)
        await self._stop(number)
        await self._start()
        await flood

    async def _start(self) -> None:
        flags = f"--repair --port={self._port} --upstream={self._api} --max-held-mb={CAP_MB}"
        process = await asyncio.create_subprocess_exec(*WARMLINE, "proxy", *flags.split())
        self.lives.append(life := Life(f"life-{len(self.lives):02}", process))
        while not self._is_up.is_set():
            assert process.returncode is None, "the proxy did not start"
            await asyncio.sleep(0.1)
            with suppress(aiohttp.ClientError):
                async with self._http.get(f"{self._url}/healthz"):
                    life.measure()
                    life.idle_mb = life.peak_mb
                    self._is_up.set()

    async def _stop(self, number: int) -> None:
        (life := self.lives[-1]).measure()
        self._is_up.clear()
        life.killed_at = time.time() if number == signal.SIGKILL else None
        life.process.send_signal(number)
        assert await life.process.wait() in (0, -signal.SIGKILL)

    async def _measure(self) -> None:
        while True:
            self.lives[-1].measure()
            await asyncio.sleep(0.1)

    async def _send(self, content: bytes, headers: dict[str, str]) -> bytes | None:
        await self._is_up.wait()
        life, name, reply = self.lives[-1], str(next(self._names)), b""
        headers = {**headers, "x-name": name, "x-warmline-service": life.name}
        with suppress(aiohttp.ClientError):
            async with self._http.post(
                f"{self._url}/v1/messages", data=content, headers=headers
            ) as response:
                reply = await response.read()
        life.arrived[name] = b"message_stop" in reply
        return reply if life.arrived[name] else None

    async def _flood(self, clients: int, seconds: float, messages: int = 201) -> None:
        ends_at, content = time.time() + seconds, body(messages, 3000)

        async def send_some() -> None:
            while time.time() < ends_at:  # each is a new conversation
                opening = b'"content": "'
                own = content.replace(opening, opening + uuid.uuid4().hex.encode(), 1)
                await self._send(own, {"x-flood": "1"})

        await asyncio.gather(*(send_some() for _ in range(clients)))

    async def _work(self, number: int) -> None:
        """An agent runs tasks of 20 steps. One agent in four has a tool that outlasts the cache."""
        chance, key = random.Random(f"{self._seed} {number}"), {"x-api-key": f"key-{number}"}
        while True:
            agent = Agent(None, stream=True, cache_control=MARKER if number % 2 else None)
            for step in range(20):
                while not (reply := await self._send(json.dumps(agent.request).encode(), key)):
                    await asyncio.sleep(0.2)
                call = {**tool_call("build"), "id": re.search(r"toolu_\w+", reply.decode())[0]}
                result = {"type": "tool_result", "tool_use_id": call["id"], "content": "x" * 2000}
                agent.messages.append({"role": "assistant", "content": [call]})
                agent.messages.append({"role": "user", "content": [result]})
                is_slow = number % 8 < 2 and step == 3
                await asyncio.sleep(SLOW_TOOL_S if is_slow else chance.uniform(0.1, 3))


@asynccontextmanager
async def _locked_ledger():
    options = {"timeout": 60, "check_same_thread": False}
    with closing(sqlite3.connect(ledger_path(), **options)) as db:
        await asyncio.to_thread(db.execute, "BEGIN IMMEDIATE")
        yield


def judge(life: Life, answers: dict[str, tuple[float, dict]]) -> bool:
    command = [*WARMLINE, "audit", "--json", "--project", life.name]
    audit = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    found = {"requests": audit["requests"], **audit["tokens"]}
    answered = {name: answers[name] for name in life.arrived.keys() & answers.keys()}
    safe_until = life.killed_at - LAST_MOMENT_S if life.killed_at else time.time()
    safe = {name: each for name, each in answered.items() if each[0] < safe_until}

    def totals(some: dict) -> dict[str, int]:
        tokens = {k: sum(usage.get(v, 0) for _, usage in some.values()) for k, v in KINDS.items()}
        return {"requests": len(some), **tokens}

    least, most = totals(safe), totals(answered)
    # A kill can also leave a row for a reply that the API had begun and could not end.
    is_right = all(least[k] <= found[k] and (found[k] <= most[k] or life.killed_at) for k in found)
    is_right &= found["requests"] <= len(life.arrived)
    failed = sum(not life.arrived[name] for name in safe)
    fits = life.peak_mb <= life.idle_mb + CAP_MB
    times = sorted(at for at, _ in answered.values())[found["requests"] :]
    lost_s = life.killed_at - times[0] if life.killed_at and times else 0
    ending = f"kill -9, which lost {lost_s:.1f} s" if life.killed_at else "SIGTERM"
    print(
        f"{life.name} ({ending}): {len(answered):,} answered, {failed} failed, "
        f"{found['requests']:,} in the audit, {audit['shed_requests']:,} shed; totals "
        f"{'right' if is_right else f'{found} and not {most}'}; "
        f"memory {life.idle_mb:.0f} MB idle, {life.peak_mb:.0f} MB at most"
    )
    return is_right and fits and not failed


async def soak(api: str, seconds: float, seed: int) -> bool:
    async with new_session() as http:
        test = Soak(http, api, seed)
        try:
            await test.run(seconds)
        finally:
            for life in test.lives:
                with suppress(ProcessLookupError):
                    life.process.kill()
        async with http.get(f"{api}/answers") as response:
            answers, beats = await response.json()
    verdicts = [judge(life, answers) for life in test.lives]
    print(f"Beats: {beats}. Cap {CAP_MB} MB. Load {os.getloadavg()[0]:.1f}.")
    return all(verdicts) and bool(answers)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOME=folder, CLAUDE_CONFIG_DIR=folder, WARMLINE_HOME=folder)
        (home() / "config.toml").write_text('daily_budget_usd = "off"')
        with server(run_api) as (api, _):
            sys.exit(not asyncio.run(soak(api, options.seconds, options.seed)))


if __name__ == "__main__":
    main()
