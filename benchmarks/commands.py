"""Times each command on a small and a large machine, which has both a history and a ledger.

    python -m benchmarks.commands

The client is the real one, with a stand-in API and no network. The history is indexed already,
and times are medians of whole processes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from uuid import uuid4

import click

from benchmarks.history import generate
from benchmarks.ledger import fill_ledger, print_table
from tests.support.client import Machine, wait_for
from tests.support.pauses import BIG_PROMPT
from tests.support.postgres import programs, running_cluster
from warmline.cli.main import cli

SIZES = {"small": (10_000_000, 1 / 52), "large": (1_000_000_000, 1)}  # bytes, and years of ledger
LINES = (
    "summary",
    "audit",
    "show",
    "report --output page.html",
    "backtest",
    "doctor",
    "export --csv -o out.csv",
    "export --csv --table collapses -o out.csv",
    "export --trace -o out.csv",
    "config",
    "config set max_beats 99",
    "completion bash",
    "is-beat",
    "channel",  # start-up: its input is closed
)
INPUTS = {"is-beat": '{"session_id": "5e551011", "hook_event_name": "Stop"}'}
ELSEWHERE = {"status", "log", "hold", "pause", "resume", "top", "statusline", "proxy"}
NOT_TIMED = {"probe", "service"}  # one waits for caches to expire, the other for systemd or launchd


class Stopwatch:
    def __init__(self, machine):
        self.machine, self.samples = machine, {}

    def time(self, name, *argv):
        """Exit code 1 is an answer, from `doctor` and `is-beat`."""
        start = time.perf_counter()
        options = {"input": INPUTS.get(name, ""), "text": True, "capture_output": True}
        done = subprocess.run(self.machine.command(*argv), cwd=self.machine.project, **options)
        self.note(name, start)
        if done.returncode > (name in ("doctor", "is-beat")) or "Traceback" in done.stderr:
            sys.exit(f"{name} failed: {done.stdout}{done.stderr}")

    def warmline(self, name, *args):
        self.time(name, sys.executable, "-m", "warmline", *(args or name.split()))

    def note(self, name, start):
        self.samples.setdefault(name, []).append(time.perf_counter() - start)


def time_the_resume_route(watch):
    machine, session = watch.machine, str(uuid4())
    start = time.perf_counter()
    argv = machine.command(sys.executable, "-m", "warmline", "watch")
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as daemon:
        try:
            daemon.stderr.readline()
            watch.note("watch (start-up)", start)
            turn = ("claude", "-p", f"{session}: {BIG_PROMPT}")
            watch.time("(claude -p alone)", "claude", "-p", BIG_PROMPT)
            watch.warmline("run claude -p", "run", *turn, "--session-id", session)
            wait_for(lambda: session in machine.warmline("status", "--json").stdout)
            watch.warmline("beat", "beat", session)
            watch.warmline("unenrol", "unenrol", session)
        finally:
            daemon.terminate()


def measure(machine, size, cluster, runs):
    history_bytes, years = size
    os.environ.update(
        {name: machine.env[name] for name in ("HOME", "CLAUDE_CONFIG_DIR", "WARMLINE_HOME")}
    )
    generate(machine.config, history_bytes)
    fill_ledger(years)
    os.sync()
    requests, watch = machine.warmline_json("audit")["requests"], Stopwatch(machine)
    for _ in range(runs):
        watch.warmline("install")
        for line in LINES:
            watch.warmline(line)
        watch.warmline("uninstall")
        if cluster:
            export = ("export", "--postgres", cluster.new_database().dsn)
            watch.warmline("export --postgres, first", *export)
            watch.warmline("export --postgres, repeat", *export)
        time_the_resume_route(watch)
    times = {name: f"{median(samples):.2f} s" for name, samples in watch.samples.items()}
    return {"requests": f"{requests:,}"} | times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    runs, columns = parser.parse_args().runs, {}
    for name, size in SIZES.items():
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            cluster = programs() and stack.enter_context(running_cluster())
            columns[name] = measure(stack.enter_context(Machine(folder)), size, cluster, runs)
    print_table(columns)
    covered = {name.split()[0] for name in columns["small"]} | ELSEWHERE | NOT_TIMED
    if missing := set(cli.list_commands(click.Context(cli))) - covered:
        sys.exit(f"No benchmark times {', '.join(sorted(missing))}.")


if __name__ == "__main__":
    main()
