"""Times `warmline statusline` and `warmline doctor` as whole processes.

    python -m benchmarks.statusline

The status line's runs alternate with a bare interpreter's, and times are medians.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.audit import WARMLINE, Bench
from benchmarks.history import generate
from tests.support.mod import Mod

RUNS = 101
SESSIONS = 2000
HISTORY_BYTES = 500_000_000
CACHE = {"ttl": "5m", "expires_at": time.time() + 300, "recache_tokens_if_cold": 150_000}


def time_lines(bench):
    os.environ.update(bench.env)
    for number in reversed(range(SESSIONS)):  # one starts each minute
        mod = Mod(f"session-{number}", now=time.time() - 290 - 60 * number)
        mod.request(calls_tool=True)
        mod.beat()
    line = [*WARMLINE, "statusline"]
    cases = {
        "python -c pass": ([sys.executable, "-c", "pass"], ""),
        "a session without the plugin": (line, "unknown"),
        f"one of {SESSIONS:,} beaten sessions": (line, "session-0"),
        "the same, after another line": ([*line, "--after", "echo mine"], "session-0"),
    }
    samples = {name: [] for name in cases}
    for _ in range(RUNS):
        for name, (argv, session) in cases.items():
            given = {
                "session_id": session,
                "model": {"id": "claude-opus-5-6"},
                "prompt_cache": CACHE,
            }
            data, start = json.dumps(given).encode(), time.perf_counter()
            result = subprocess.run(
                argv, input=data, env=bench.env, capture_output=True, check=True
            )
            samples[name].append((time.perf_counter() - start) * 1000)
            assert not session or b"$0.72" in result.stdout
    for name, times in samples.items():
        print(f"{name:32} {median(times):5.1f} ms, 95% under {quantiles(times, n=20)[-1]:.1f} ms")


def time_doctor(bench):
    """Given a path, it starts no client."""
    generate(bench.config, HISTORY_BYTES)
    argv = [*WARMLINE, "doctor", bench.config]
    result = json.loads(bench.run(*argv, "--json"))
    seconds = median(bench.seconds(*argv)[0] for _ in range(3))
    print(
        f"doctor, {result['requests']:,} requests in the week and "
        f"{result['prefix']['requests']:,} in the month, indexed: "
        f"{seconds:.2f} s, {bench.peak_mb(*argv):.0f} MB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        time_lines(bench)
        time_doctor(bench)
