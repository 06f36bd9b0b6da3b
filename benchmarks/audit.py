"""Times `warmline audit` and `show` beside ccusage's native binary, on a generated history.

    npm install ccusage@20.0.24 && npx ccusage --version
    python -m benchmarks.audit --ccusage node_modules/@ccusage/ccusage-linux-x64/bin/ccusage

Runs alternate between the tools, with the files in the page cache. Times are medians.
"""

import argparse
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.history import generate

WARMLINE = [sys.executable, "-m", "warmline"]
DECODE_ONLY = Path(__file__).with_name("decode_only.py")


class Bench:
    def __init__(self, root):
        self.config, self.state = root / "config", root / "state"
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": str(root),
            "CLAUDE_CONFIG_DIR": str(self.config),
            "WARMLINE_HOME": str(self.state),
        }

    def forget(self):
        shutil.rmtree(self.state, ignore_errors=True)

    def forget_recommendation(self):
        with closing(sqlite3.connect(self.state / "index.db")) as db, db:
            db.execute("DELETE FROM digests WHERE path NOT IN (SELECT path FROM requests)")

    def run(self, *argv):
        return subprocess.run(argv, env=self.env, capture_output=True, check=True).stdout

    def seconds(self, *argv):
        """On the clock, and of processor time."""
        start, used = time.perf_counter(), sum(os.times()[2:4])
        self.run(*argv)
        return time.perf_counter() - start, sum(os.times()[2:4]) - used

    def peak_mb(self, *argv):
        """Resident memory of all the command's processes together, shared pages counted twice."""
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process, peak = psutil.Popen(argv, env=self.env, **quiet), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children()]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.005)
        return peak / 1e6


def measure(bench, ccusage, older, runs):
    sessions = sorted(bench.config.glob("projects/*/*.jsonl"), key=lambda p: p.stat().st_size)
    largest, audit = sessions[-1], [*WARMLINE, "audit"]
    commands = {  # what comes first, untimed, and the command
        "ccusage claude daily": (None, ccusage),
        "decoding the rows, and no more": (None, [sys.executable, DECODE_ONLY]),
        "show, largest session, no index": (bench.forget, [*WARMLINE, "show", largest.stem]),
        "audit --json, first run": (bench.forget, [*audit, "--json"]),
        "audit, first run": (bench.forget, audit),
        "audit, second run": (None, audit),
        "audit, third run": (None, audit),
        "audit --json, repeat": (None, [*audit, "--json"]),
        "audit, after an append": (partial(append_to, largest), audit),
        "show, largest session": (None, [*WARMLINE, "show", largest.stem]),
        "show, latest session": (None, [*WARMLINE, "show"]),
        "audit by --older, first run": (bench.forget, older),
        "audit by --older, second run": (None, older),
        "audit by --older, third run": (None, older),
    }
    times = {name: [] for name, (_, argv) in commands.items() if argv}
    for _ in range(runs):
        for name, samples in times.items():
            prepare, argv = commands[name]
            if prepare:
                prepare()
            samples.append(bench.seconds(*argv))
    print(f"Largest session: {largest.stat().st_size / 1e6:.0f} MB")
    medians = {name: list(map(median, zip(*each, strict=True))) for name, each in times.items()}
    for name, (wall_s, cpu_s) in medians.items():
        prepare, argv = commands[name]
        if prepare:
            prepare()
        line = f"{name:32} {wall_s:6.2f} s {cpu_s:6.2f} s CPU {bench.peak_mb(*argv):6.0f} MB"
        if ccusage and name.startswith(("audit", "decoding")):
            theirs = medians["ccusage claude daily"]
            line += f" {theirs[0] / wall_s:5.1f}x {theirs[1] / cpu_s:5.1f}x CPU"
        print(line)


def append_to(transcript):
    with transcript.open("a") as file:
        print(json.dumps({"type": "last-prompt", "lastPrompt": "go on"}), file=file)


def check_totals(bench, ccusage):
    ours = json.loads(bench.run(*WARMLINE, "audit", "--json"))
    print(f"Index: {(bench.state / 'index.db').stat().st_size / 1e6:.0f} MB")
    counts = (ours["transcripts"], ours["requests"], len(ours["collapses"]))
    print("{:,} transcripts, {:,} requests, {:,} collapses".format(*counts))
    if ccusage:
        theirs = json.loads(bench.run(*ccusage, "--json"))["totals"]["totalTokens"]
        if theirs != sum(ours["tokens"].values()):
            sys.exit(f"The totals differ: {ours['tokens']} against ccusage's {theirs:,}.")
        print("Token totals equal ccusage's.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ccusage", type=Path, help="the native binary; without it, no comparison")
    parser.add_argument("--older", type=Path, help="another version's warmline, to time as well")
    parser.add_argument("--gb", type=float, default=1)
    parser.add_argument("--text-scale", type=float, default=1, help="less text means more rows")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--keep", type=Path, help="a folder to keep the history in, and reuse")
    options = parser.parse_args()
    ccusage = options.ccusage and [options.ccusage.resolve(), "claude", "daily", "--offline"]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((options.keep or Path(scratch)).resolve())
        if not bench.config.exists():
            generate(bench.config, int(options.gb * 1e9), options.text_scale)
            os.sync()
        bench.forget()
        check_totals(bench, ccusage)
        measure(bench, ccusage, options.older and [options.older.resolve(), "audit"], options.runs)


if __name__ == "__main__":
    main()
