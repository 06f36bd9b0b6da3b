"""Reports on a full log of API traffic: 270,000 requests, under three labels."""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time

from warmline.core.prefix_cache import Point, PromptPath, Section
from warmline.core.request import Expectation, Request, Usage
from warmline.store import api_log

CONVERSATIONS, TURNS, SLOW_SHARE, HEAD_TOKENS, TURN_TOKENS = 54_000, 5, 0.08, 8000, 2000
PROJECT = "/srv/app"


def conversation(number: int, at: float, rng: random.Random):
    """An agent's tool loop, whose slow turns lose the cache."""
    follows, path, read = "", [Point(1, HEAD_TOKENS, 1, Section.SYSTEM, 300)], HEAD_TOKENS
    for turn in range(TURNS):
        size, is_last = 20_000 + TURN_TOKENS * turn, turn == TURNS - 1
        is_slow, usage = (
            not is_last and rng.random() < SLOW_SHARE,
            Usage(3, read, size - read, 0, 99),
        )
        names = f"label-{number % 3}", f"{number:08x}"
        request = Request(*names, at, at + 3, "claude-opus-5-6", usage, "anthropic", "api")
        request.project, request.ttl_s, request.tools = PROJECT, 300, ("build",) * (not is_last)
        request.expectation = Expectation(HEAD_TOKENS, is_awaited=is_slow)
        end = Point(rng.getrandbits(48), size, 2 + 2 * turn, Section.MESSAGES, 300)
        name, points = f"{rng.getrandbits(64):016x}", PromptPath([*path, end], 1, not turn)
        yield api_log.ApiRow(name, request, follows, path=points)
        follows, path = name, [path[0], Point(end.key, size, end.step, end.section)]
        at, read = (at + rng.uniform(400, 900), HEAD_TOKENS) if is_slow else (at + 20, size)


def write_log() -> None:
    rng, start = random.Random(1), time.time() - 31 * CONVERSATIONS
    rows = [row for n in range(CONVERSATIONS) for row in conversation(n, start + 30 * n, rng)]
    rows.sort(key=lambda row: row.request.start)
    for first in range(0, len(rows), 500):
        path = api_log.current_file(PROJECT, rows[first].request.start)
        api_log.append_rows(path, rows[first : first + 500])


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, CLAUDE_CONFIG_DIR=home, WARMLINE_HOME=home)
        # A command's peak memory would otherwise include this process's.
        writer = multiprocessing.get_context("spawn").Process(target=write_log)
        writer.start()
        writer.join()
        for words in (["audit"], ["audit"], ["show", "label-1"], ["backtest"]):
            command = [sys.executable, "-m", "warmline", *words]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                _, status, used = os.wait4(process.pid, 0)
            assert not status
            cpu_s, megabytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 1000
            print(f"{' '.join(words):14} {cpu_s:4.1f} s of CPU, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
