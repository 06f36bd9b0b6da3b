"""Times the reports on an indexed history beside ccusage, and the summary on many tiny sessions.

    python -m benchmarks.reports --ccusage node_modules/@ccusage/ccusage-linux-x64/bin/ccusage

Times are medians of processor time. The default history has about 565,000 requests.
"""

import argparse
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.audit import WARMLINE, Bench, append_to
from benchmarks.history import generate
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.timing import DAY_S

TEXT_SCALE = 0.02  # little text, which is the harder case: ccusage has less to read
TINY_SESSIONS = 50_000
COMMANDS = (
    "summary",
    "audit",
    "backtest",
    "backtest --json",
    "doctor {config}",
    "report -o {config}/../page.html",
    "report -o {config}/../page.html --since 2030-01-01",
)


def show(bench, name, argv, runs, prepare=lambda: None, theirs_s=None):
    samples = []
    for _ in range(runs):
        prepare()
        samples.append(bench.seconds(*argv)[1])
    prepare()
    cpu_s = median(samples)
    ratio = f" {theirs_s / cpu_s:5.1f}x" if theirs_s else ""
    print(f"{name:48} {cpu_s:6.2f} s {bench.peak_mb(*argv):6.0f} MB{ratio}", flush=True)
    return cpu_s


def large_history(bench, options):
    if not bench.config.exists():
        generate(bench.config, int(options.gb * 1e9), TEXT_SCALE)
    print(bench.run(*WARMLINE, "audit").decode().splitlines()[1])
    bench.run(*WARMLINE, "backtest")
    theirs_s = None
    if options.ccusage:
        ccusage = [options.ccusage.resolve(), "claude", "daily", "--offline"]
        theirs_s = show(bench, "ccusage claude daily", ccusage, options.runs)
    timing = {"runs": options.runs, "theirs_s": theirs_s}
    for line in COMMANDS:
        argv = [*WARMLINE, *(word.format(config=bench.config) for word in line.split())]
        show(bench, line.replace("{config}/../", "").format(config="PATH"), argv, **timing)
    transcript = next(bench.config.glob("projects/*/*.jsonl"))
    for name, command, prepare in (
        ("audit, after an append", "audit", lambda: append_to(transcript)),
        ("backtest, the first of a day", "backtest", bench.forget_recommendation),
    ):
        show(bench, name, [*WARMLINE, command], prepare=prepare, **timing)


def tiny_sessions(bench, runs):
    random, now = Random(1), time.time()
    for number in range(0 if bench.config.exists() else TINY_SESSIONS):
        script = Script(number, at=now - random.uniform(0, 25 * DAY_S), cwd=f"/code/{number % 40}")
        script.prompt().reply(20_000).prompt().reply(read=None if number % 40 else 0)
        script.save(bench.config)
    bench.run(*WARMLINE)
    show(bench, f"summary, on {TINY_SESSIONS:,} sessions of 2 requests", WARMLINE, runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ccusage", type=Path, help="the native binary; without it, no comparison")
    parser.add_argument("--gb", type=float, default=2.75)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder to keep the histories in, and reuse")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).resolve()
        large_history(Bench(root / "large"), options)
        tiny_sessions(Bench(root / "tiny"), options.runs)


if __name__ == "__main__":
    main()
