"""What the library adds to a call, and whether a crowd of conversations is beaten on time.

    python -m benchmarks.library                  # calls, and 1,000 conversations
    python -m benchmarks.library --crowd 10000

A crowd is beaten in real time. The stand-in API has its own process, and takes a second over
each beat. Only the wait before the first beat is skipped, by moving both processes' clocks.
"""

import argparse
import asyncio
import multiprocessing
import os
import tempfile
import time
import uuid
from statistics import median

import anthropic
import httpx2
import psutil

from tests.support.agents import MARKER, Agent, AgentApi
from tests.support.client import KEY
from warmline.sdk import flush, keep_warm, worker
from warmline.store import ledger
from warmline.store.database import reading
from warmline.store.paths import home

CALLS = 200
BEAT_LATENCY_S = 1
CROWD_BYTES = 20_000
SIZES = {"1 message, 4 kB": (1, 4000), "201 messages, 600 kB": (201, 3000)}


def canned(request: httpx2.Request) -> httpx2.Response:
    usage = {"input_tokens": 3, "output_tokens": 5, "cache_read_input_tokens": 100_000}
    message = {"id": uuid.uuid4().hex, "model": "claude-opus-5-6", "content": [], "usage": usage}
    return httpx2.Response(200, json=message)


def call_ms(messages: int, size: int, is_warm: bool, repair: bool = False) -> tuple[float, float]:
    """The caller's median wait, and the processor time of all threads, with no network."""
    http_client = httpx2.Client(transport=httpx2.MockTransport(canned))
    client = anthropic.Anthropic(api_key=KEY, base_url="http://127.0.0.1", http_client=http_client)
    agent = Agent(keep_warm(client, repair=repair) if is_warm else client)
    agent.options["cache_control"] = None if repair else MARKER
    agent.messages = [
        {"role": ("user", "assistant")[i % 2], "content": [{"type": "text", "text": "x" * size}]}
        for i in range(messages)
    ]
    agent.ask()
    flush()
    waits, cpu_s = [], time.process_time()
    for _ in range(CALLS):
        agent.messages[0]["content"][0]["text"] = uuid.uuid4().hex + "x" * size
        start = time.perf_counter()
        agent.ask()
        waits.append(time.perf_counter() - start)
        time.sleep(0.01)
    flush()
    return median(waits) * 1000, (time.process_time() - cpu_s) / CALLS * 1000


def shift_clock(skipped_s) -> None:
    real_time = time.time
    time.time = lambda: real_time() + skipped_s.value


def serve(pipe, skipped_s) -> None:
    shift_clock(skipped_s)
    with AgentApi() as api:
        api.delay_s = lambda call: BEAT_LATENCY_S * call.is_beat
        pipe.send(api.url)
        pipe.recv()
        asked = {c.body["messages"][0]["content"]: c.start for c in api.calls if not c.is_beat}
        ages = [beat.start - asked[beat.body["messages"][0]["content"]] for beat in api.beats]
        pipe.send((ages, sum(beat.read > 0 for beat in api.beats)))


def crowd_agent(client) -> Agent:
    agent = Agent(client, 20_000)
    agent.options["system"] = uuid.uuid4().hex + "x" * CROWD_BYTES
    return agent


async def crowd(url: str, size: int, kind: str, skipped_s) -> tuple[float, float]:
    """Open the conversations as fast as the SDK goes, and wait out the last one's TTL."""
    process, start = psutil.Process(), time.time()
    before = process.memory_info().rss
    is_async, tickets = kind != "sync", iter(range(size))
    make = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    client = keep_warm(make(api_key=KEY, base_url=url))

    async def open_some() -> None:
        for _ in tickets:
            ask = crowd_agent(client).ask
            await (ask() if is_async else asyncio.to_thread(ask))

    # Beats on a tool that has never been answered are only a trial, so one call answers it.
    first = crowd_agent(client)
    for call in (first.ask, first.ask):
        first.add(await (call() if is_async else asyncio.to_thread(call)))
    await asyncio.gather(*(open_some() for _ in range(8)))
    opened_s = time.time() - start
    await asyncio.to_thread(flush, 60)
    held_mb = (process.memory_info().rss - before) / 1e6
    skipped_s.value += max(0, start + 250 - time.time())
    while time.time() < start + opened_s + 295:
        await asyncio.sleep(0.5)
    await asyncio.to_thread(flush, 60)
    return opened_s, held_mb


def measure_crowd(size: int, kind: str) -> None:
    context = multiprocessing.get_context("spawn")
    skipped_s, (pipe, other_end) = context.RawValue("d"), context.Pipe()
    server = context.Process(target=serve, args=(other_end, skipped_s))
    server.start()
    shift_clock(skipped_s)
    opened_s, held_mb = asyncio.run(crowd(pipe.recv(), size, kind, skipped_s))
    worker.current_worker().close()
    pipe.send("report")
    ages, warm = pipe.recv()
    server.join()
    with reading() as db:
        hits = sum(beat.outcome == "hit" for beat in ledger.beats(db))
    print(
        f"{size:,} {kind} conversations, opened in {opened_s:.0f} s, "
        f"+{held_mb:.0f} MB: {len(ages):,} beats, {warm:,} warm, {hits:,} hits in the ledger, "
        f"at ages {min(ages, default=0):.0f} to {max(ages, default=0):.0f} s of 300"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crowd", type=int, help="only a crowd, of this many conversations")
    parser.add_argument("--client", choices=["sync", "async"], help="only this crowd")
    arguments = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.clear()
        os.environ.update(HOME=folder, CLAUDE_CONFIG_DIR=folder, WARMLINE_HOME=folder)
        for name, shape in () if arguments.crowd else SIZES.items():
            (plain, plain_cpu), (warm, warm_cpu) = call_ms(*shape, False), call_ms(*shape, True)
            print(
                f"{name}: a call takes {plain:.2f} ms, and {warm:.2f} ms with keep_warm, "
                f"{call_ms(*shape, True, repair=True)[0]:.2f} ms with repair; "
                f"processor time {plain_cpu:.2f} and {warm_cpu:.2f} ms"
            )
        worker.current_worker().close()
        for kind in [arguments.client] if arguments.client else ["sync", "async"]:
            os.environ["WARMLINE_HOME"] = f"{folder}/{kind}"
            home().mkdir()
            (home() / "config.toml").write_text('daily_budget_usd = "off"')
            job = (arguments.crowd or 1000, kind)
            process = context.Process(target=measure_crowd, args=job)
            process.start()
            process.join()


if __name__ == "__main__":
    main()
