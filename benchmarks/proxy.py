"""What the proxy adds to a reply's first byte, how many requests it takes, and what it holds.

    python -m benchmarks.proxy
    python -m benchmarks.proxy delay --litellm venv/bin/litellm    # beside litellm[proxy]
    python -m benchmarks.proxy rate --litellm venv/bin/litellm
    python -m benchmarks.proxy crowd --conversations 1000

The proxy is the real command, and each part gets a new one. The API has a process of its own. It
answers calls at once, and takes a second over a beat. A crowd is beaten in real time: only the wait
before the first beat is skipped. The exit status is 1 if a beat is late or memory passes the cap.
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from pathlib import Path
from statistics import quantiles

import aiohttp
import psutil
from aiohttp import web

from benchmarks.library import BEAT_LATENCY_S, CROWD_BYTES, SIZES, shift_clock
from tests.support.agents import MODEL, Agent
from tests.support.api import stream_events, tool_call
from tests.support.client import wait_for
from tests.support.proxy import figures_of
from warmline.core.timing import QUIET_S
from warmline.providers.anthropic.rules import TTL_5M
from warmline.store.database import reading
from warmline.store.paths import home

CAP_MB = 1024
OUTPUT_TOKENS = 5
KEY = f"sk-{uuid.uuid4().hex}{uuid.uuid4().hex}"  # LiteLLM refuses to start with a weak one
HEADERS = {"x-api-key": KEY, "content-type": "application/json"}
# The API reads no body, so that it takes little processor time. These headers steer it.
WAITS, CONVERSATION, CONTINUES = "x-waits", "x-conversation", "x-continues"
RATE_CLIENTS, RATE_CONVERSATIONS, RATE_S = 32, 200, 45
SPAWN = multiprocessing.get_context("spawn")


class Api:
    def __init__(self, streams: int) -> None:
        self._all_open = asyncio.Barrier(streams)
        self._asked_at: dict[str, float] = {}
        self._ages_s: dict[str, float] = {}  # of each conversation's cache, at its first beat

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "GET":
            return web.json_response(list(self._ages_s.values()))
        await request.read()
        name = request.headers.get(CONVERSATION, "")
        if "x-warmline" in request.headers:
            self._ages_s.setdefault(name, time.time() - self._asked_at[name])
            await asyncio.sleep(BEAT_LATENCY_S)
            return web.json_response(message([], "max_tokens", "cache_read_input_tokens"))
        self._asked_at[name] = time.time()
        content = [tool_call("build") if name else {"type": "text", "text": "ok"}]
        billed_as = "cache_read" if CONTINUES in request.headers else "cache_creation"
        reply = message(content, "tool_use" if name else "end_turn", f"{billed_as}_input_tokens")
        *events, last = stream_of(reply)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"".join(events))
        if WAITS in request.headers:
            await self._all_open.wait()
        await response.write(last)
        return response


def message(content: list, stop_reason: str, billed_as: str) -> dict:
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": content,
        "stop_reason": stop_reason,
        "usage": {"input_tokens": 3, "output_tokens": OUTPUT_TOKENS, billed_as: 100_000},
    }


def stream_of(reply: dict) -> list[bytes]:
    return [
        f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n".encode()
        for kind, data in stream_events(reply)
    ]


def run_api(port: int, skipped_s, streams: int) -> None:
    async def serve() -> None:
        runner = web.ServerRunner(web.Server(Api(streams).handle))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        await asyncio.Event().wait()

    shift_clock(skipped_s)
    asyncio.run(serve())


def run_proxy(port: int, skipped_s, upstream: str) -> None:
    from warmline.cli.main import cli

    shift_clock(skipped_s)
    cli(["proxy", f"--port={port}", f"--upstream={upstream}", f"--max-held-mb={CAP_MB}"])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def url_once_listening(port: int, process: psutil.Process) -> str:
    def is_listening() -> bool:
        assert process.status() != psutil.STATUS_ZOMBIE, "the server has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(is_listening, patience_s=180)
    return f"http://127.0.0.1:{port}"


@contextmanager
def server(run, *args) -> Iterator[tuple[str, psutil.Process]]:
    process = SPAWN.Process(target=run, args=(port := free_port(), *args))
    process.start()
    try:
        watched = psutil.Process(process.pid)
        yield url_once_listening(port, watched), watched
    finally:
        process.kill()
        process.join()


@contextmanager
def litellm_proxy(program: str, upstream: str) -> Iterator[tuple[str, psutil.Process]]:
    """With one model and none of its optional work: no database or callbacks."""
    port, env = free_port(), {"HOME": os.environ["HOME"], "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    env |= {"LITELLM_MASTER_KEY": KEY, "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_API_BASE": upstream}
    command = [program, "--host=127.0.0.1", f"--port={port}", f"--model=anthropic/{MODEL}"]
    with psutil.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            yield url_once_listening(port, process), process
        finally:
            process.kill()


def body(messages: int, size: int) -> bytes:
    agent = Agent(None, stream=True)
    agent.messages = [
        {"role": ("user", "assistant")[i % 2], "content": uuid.uuid4().hex + "x" * size}
        for i in range(messages)
    ]
    return json.dumps(agent.request).encode()


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=HEADERS)


async def first_byte_ms(http: aiohttp.ClientSession, url: str, content: bytes, **headers) -> float:
    start = time.perf_counter()
    async with http.post(f"{url}/v1/messages", data=content, headers=headers) as response:
        first = await response.content.readany()
        waited_s = time.perf_counter() - start
        assert b"message_stop" in (whole := first + await response.read()), whole
    return waited_s * 1000


async def open_conversation(http: aiohttp.ClientSession, url: str, name: int) -> None:
    """It is held, because a tool that has never been answered gets only a few beats."""
    headers = {CONVERSATION: str(name), "x-warmline-hold": "true"}
    await first_byte_ms(http, url, body(1, CROWD_BYTES), **headers)


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def memory_mb(process: psutil.Process) -> float:
    return process.memory_info().rss / 2**20


async def measure_delay(urls: dict[str, str], calls: int) -> None:
    """The ways take turns, so that a change in the machine's load falls on all of them."""
    async with new_session() as http:
        for size, shape in SIZES.items():
            waits: dict[str, list[float]] = {way: [] for way in urls}
            for _ in range(calls):
                content = body(*shape)
                for way, url in urls.items():
                    await asyncio.sleep(0.05)  # for the work that the last one does after a reply
                    waits[way].append(await first_byte_ms(http, url, content))
            print(f"First byte, {size}: median, 90th percentile, added to the median")
            deciles = {way: quantiles(taken, n=10) for way, taken in waits.items()}
            for way, ms in deciles.items():
                added = ms[4] - deciles["direct"][4]
                print(f"  {way:<22}{ms[4]:8.2f} ms{ms[8]:8.2f} ms{added:8.2f} ms")


async def measure_streams(url: str, proxy: psutil.Process, count: int) -> bool:
    """The API ends no stream until all are open."""
    async with new_session() as http:
        await asyncio.gather(
            *(first_byte_ms(http, url, body(1, CROWD_BYTES), **{WAITS: "1"}) for _ in range(count))
        )
    held_mb = memory_mb(proxy)
    print(f"{count:,} streams were open at once and ended whole; memory {held_mb:.0f} MB")
    return held_mb < CAP_MB


def count_rows(table: str) -> int:
    with reading() as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def measure_crowd(
    url: str, proxy: psutil.Process, api: str, skipped_s, size: int, per_second: float
) -> bool:
    """The conversations open in one burst, so that their beats are due together."""
    start, names = time.time(), iter(range(size))
    async with new_session() as http:

        async def open_some() -> None:
            for name in names:
                await asyncio.sleep(start + name / per_second - time.time())
                await open_conversation(http, url, name)

        await asyncio.gather(*(open_some() for _ in range(8)))
        opened_s = time.time() - start
        wait_for(lambda: count_rows("threads") == size, patience_s=QUIET_S)
        skipped_s.value += max(0, start + QUIET_S - time.time())
        before_s, most_mb, hits = cpu_s(proxy), 0.0, 0
        while hits < size and time.time() + skipped_s.value < start + opened_s + TTL_5M:
            await asyncio.sleep(1)
            most_mb = max(most_mb, memory_mb(proxy))
            hits = count_rows("beats WHERE outcome = 'hit'")
        spent_ms = (cpu_s(proxy) - before_s) * 1000
        async with http.get(api) as response:
            ages_s = await response.json()
    on_time = sum(age_s < TTL_5M for age_s in ages_s)
    print(
        f"{size:,} conversations, opened in {opened_s:.0f} s: {on_time:,} beats on time, at ages "
        f"{min(ages_s, default=0):.0f} to {max(ages_s, default=0):.0f} s of {TTL_5M}, and {hits:,} "
        f"hits in the ledger; {spent_ms / size:.1f} ms of processor time for each conversation; "
        f"memory at most {most_mb:.0f} MB of {CAP_MB:,}; load {os.getloadavg()[0]:.1f}"
    )
    return on_time == hits == size and most_mb < CAP_MB


async def flood(
    url: str, server: psutil.Process, per_second: float = inf, seconds: float = RATE_S
) -> tuple[int, float]:
    """Conversations of 20 requests, of about 4 kB. Returns their count, and CPU time for each."""
    before_s, start, numbers, answered = cpu_s(server), time.monotonic(), itertools.count(), 0
    async with new_session() as http:

        async def send_some() -> None:
            nonlocal answered
            for step in itertools.cycle(range(20)):
                await asyncio.sleep(start + next(numbers) / per_second - time.monotonic())
                if time.monotonic() > start + seconds:
                    return
                if not step:
                    agent = Agent(None, say="x" * 3000, stream=True)
                content = json.dumps(agent.request).encode()
                await first_byte_ms(http, url, content, **({CONTINUES: "1"} if step else {}))
                agent.messages += [
                    {"role": role, "content": "ok"} for role in ("assistant", "user")
                ]
                answered += 1

        await asyncio.gather(*(send_some() for _ in range(RATE_CLIENTS)))
    return answered, (cpu_s(server) - before_s) * 1000 / answered


async def measure_rate(
    url: str, proxy: psutil.Process, api: str, skipped_s, per_second: float
) -> tuple[float, bool]:
    """Conversations come due during a flood. Returns its rate, and whether the proxy kept up."""
    async with new_session() as http:
        start = time.time()
        for name in range(RATE_CONVERSATIONS):
            await open_conversation(http, url, name)
        wait_for(lambda: count_rows("threads") == RATE_CONVERSATIONS)
        skipped_s.value += start + TTL_5M - RATE_S - time.time()
        answered, cpu_ms = await flood(url, proxy, per_second)
        await asyncio.sleep(1)  # a backlog that takes longer to clear is a failure
        async with http.get(api) as response, http.get(f"{url}/metrics") as metrics:
            ages_s, figures = await response.json(), figures_of(await metrics.text())
    on_time = sum(age_s < TTL_5M for age_s in ages_s)
    shed = figures["shed_requests_total",] + figures["no_room_requests_total",]
    counted = figures["tokens_total", "output", ""] / OUTPUT_TOKENS - RATE_CONVERSATIONS
    print(
        f"warmline: {answered / RATE_S:,.0f} requests a second, {cpu_ms:.2f} ms of processor time "
        f"each; {on_time} of {RATE_CONVERSATIONS} beats on time; {shed:,.0f} requests shed, and "
        f"{answered - counted:,.0f} waiting; memory {memory_mb(proxy):.0f} MB; "
        f"load {os.getloadavg()[0]:.1f}"
    )
    return answered / RATE_S, (on_time, shed, counted) == (RATE_CONVERSATIONS, 0, answered)


def find_rate(options: argparse.Namespace) -> bool:
    """Start with no limit, and go down by a fifth until the proxy keeps up."""
    per_second, has_kept_up = inf, False
    for _ in range(6):
        with servers(options) as (url, proxy, api, skipped_s):
            rate, has_kept_up = asyncio.run(measure_rate(url, proxy, api, skipped_s, per_second))
        if has_kept_up:
            break
        per_second = 0.8 * rate
    if not options.litellm:
        return has_kept_up
    with servers(options) as (_, _, api, _), litellm_proxy(options.litellm, api) as (url, peer):
        for way, base in {"LiteLLM": url, "LiteLLM, pass-through": f"{url}/anthropic"}.items():
            asyncio.run(flood(base, peer, seconds=3))  # it imports much at its first requests
            answered, cpu_ms = asyncio.run(flood(base, peer))
            print(
                f"{way}: {answered / RATE_S:,.0f} requests a second, {cpu_ms:.2f} ms of processor "
                f"time each; warmline sustains {rate * RATE_S / answered:.1f} times as many; "
                f"load {os.getloadavg()[0]:.1f}"
            )
    return has_kept_up


@contextmanager
def servers(options: argparse.Namespace) -> Iterator[tuple]:
    with ExitStack() as stack:
        folder, skipped_s = stack.enter_context(tempfile.TemporaryDirectory()), SPAWN.RawValue("d")
        os.environ.update(HOME=folder, CLAUDE_CONFIG_DIR=folder, WARMLINE_HOME=folder)
        (home() / "config.toml").write_text('daily_budget_usd = "off"')
        api, _ = stack.enter_context(server(run_api, skipped_s, options.streams))
        yield *stack.enter_context(server(run_proxy, skipped_s, api)), api, skipped_s


def measure(part: str, options: argparse.Namespace) -> bool:
    if part == "rate":
        return find_rate(options)
    with servers(options) as (url, proxy, api, skipped_s), ExitStack() as stack:
        if part == "streams":
            return asyncio.run(measure_streams(url, proxy, options.streams))
        if part == "crowd":
            crowd = options.conversations, options.per_second
            return asyncio.run(measure_crowd(url, proxy, api, skipped_s, *crowd))
        urls = {"direct": api, "warmline": url}
        if options.litellm:
            peer, _ = stack.enter_context(litellm_proxy(options.litellm, api))
            urls |= {"LiteLLM": peer, "LiteLLM, pass-through": f"{peer}/anthropic"}
        asyncio.run(measure_delay(urls, options.calls))
        return True


def main() -> None:
    parts = ["delay", "rate", "streams", "crowd"]
    parser = argparse.ArgumentParser("python -m benchmarks.proxy", description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="only this part")
    parser.add_argument("--litellm", type=Path, help="its command, to time beside warmline")
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--conversations", type=int, default=10_000)
    parser.add_argument("--per-second", type=float, default=250, help="the pace at which they open")
    options = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 1024 + 2 * options.streams), hard))
    passed = [measure(part, options) for part in parts if options.part in (None, part)]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
