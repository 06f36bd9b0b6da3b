"""Times what reads the ledger, empty, after a year of heavy use, and after ten times that.

    python -m benchmarks.ledger

A year is 40 threads a day, with 160 beats, 60 returns and 320 changes of decision between them.
Ten times that is ten times as many each day. Times are medians of whole processes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from benchmarks.audit import WARMLINE, Bench
from tests.support.mod import Mod
from warmline.core.reasons import Reason
from warmline.core.thread import Ending, Return
from warmline.core.timing import DAY_S
from warmline.store import ledger, threads
from warmline.store.database import ledger_path, reading, writing

THREADS_A_YEAR = 40 * 365
SIZES = {"empty": 0, "a year": 1, "ten times": 10}
COMMANDS = (
    "status",
    "log",
    "log --since 24h",
    "log --since 24h --json",
    "log --json",
    "log 0000000a",
    "hold 1h --all",
    "pause",
    "resume",
)


def fill_ledger(years_worth):
    """Copies of one real thread's rows, spread over the last year."""
    now, mod = time.time(), Mod("model", now=time.time() - 2 * 365 * DAY_S)
    mod.request(calls_tool=True)
    mod.beat()
    with reading() as db:
        (beat,), change, (kept,) = (
            ledger.beats(db),
            ledger.decisions(db)[0],
            threads.all_threads(db),
        )
    count = int(THREADS_A_YEAR * years_worth)
    with writing() as db:
        for number in range(count):
            session, at = (
                f"{number:08x}-0000-4000-8000-000000000000",
                now - 3600 - 365 * DAY_S * (1 - number / count),
            )
            for gap, start in enumerate((at, at + 1000)):
                for step in (280, 560):
                    facts = {"session": session, "gap_start": start, "time": start + step}
                    ledger.save_beat(db, replace(beat, id=None, cost_usd=0.003, **facts))
                for step in range(4):
                    ledger.save_decision(db, replace(change, session=session, time=start + step))
                    ledger.prune_decisions(db, start)
                if gap == 0 or number % 2:
                    ended = (start + 700, Return.HIT, 150_000, 0.6)
                    ledger.save_return(db, session, "main", Ending(start, *ended))
            if at > now - threads.REMEMBER_S:
                # One in four was killed, so only its process id says that it is gone.
                halt = None if number % 4 == 0 else Reason.CLOSED
                request = replace(kept.request, session=session, start=at, end=at)
                owner = replace(kept.owner, id=session)
                state = replace(kept, request=request, renewed_at=at, halt=halt, owner=owner)
                threads.save_thread(db, state)


def decision_s(mod):
    mod.now = time.time()
    report = json.dumps(mod.report(mod.request_event(calls_tool=True))).encode()
    start = time.perf_counter()
    relay = [sys.executable, "-m", "warmline.cli.relay"]
    subprocess.run(relay, input=report, capture_output=True, check=True)
    return time.perf_counter() - start


def measure(bench, runs):
    mod = Mod()
    times = {"a live decision": median(decision_s(mod) for _ in range(runs))}
    for command in ("", *COMMANDS):
        argv = [*WARMLINE, *command.split()]
        times[f"warmline {command}"] = median(bench.seconds(*argv)[0] for _ in range(runs))
    figures = {name: f"{seconds * 1000:.0f} ms" for name, seconds in times.items()}
    with reading() as db:
        query = "SELECT total(pgsize) FROM dbstat WHERE name GLOB 'beats*' OR name GLOB '*returns*'"
        sizes = {
            "ledger.db": ledger_path().stat().st_size,
            "its beats and returns, which stay": db.execute(query).fetchone()[0],
        }
    return figures | {name: f"{size / 1e6:.0f} MB" for name, size in sizes.items()}


def print_table(columns):
    print(" " * 42, *(f"{name:>10}" for name in columns))
    for row in next(iter(columns.values())):
        print(f"{row:42}", *(f"{column[row]:>10}" for column in columns.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options, columns = parser.parse_args(), {}
    for name in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder))
            os.environ.update(bench.env)
            fill_ledger(SIZES[name])
            os.sync()
            columns[name] = measure(bench, options.runs)
    print_table(columns)


if __name__ == "__main__":
    main()
