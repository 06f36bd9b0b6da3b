"""Times `warmline backtest`, and a live decision after a year of history, as whole processes.

    python -m benchmarks.backtest

The people are made up, and mix both TTLs so that every replay has to run. Times are medians.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.audit import WARMLINE, Bench
from tests.support.mod import Mod
from tests.support.people import HOUR, MODEL, busy_person, row, saved_as_trace
from warmline.analysis.simulation import PricedHistory, Question, Simulation
from warmline.core.thread import Beat
from warmline.engine.transaction import start_habits_from
from warmline.store import ledger
from warmline.store.database import writing
from warmline.store.settings import Settings

RUNS = 5
YEAR_OF_REQUESTS = 150_000  # at eight sessions a day
REFERENCE = ["--ttl", "5m", "--price-as", MODEL, "--beats", "--json"]


def person(requests, ttl_s):
    other_ttl = row("other", 1_767_000_000, ttl_s=300 if ttl_s == HOUR else HOUR)
    return [other_ttl, *busy_person(7, requests - 1, ttl_s)]


def time_backtests(bench, root):
    for requests in (10_000, 100_000):
        trace = saved_as_trace(person(requests, 300), root / "trace.csv")
        for name, options in (("both TTLs", []), ("reference rules", REFERENCE)):
            argv = [*WARMLINE, "backtest", "--trace", trace, *options]
            seconds = median(bench.seconds(*argv)[0] for _ in range(RUNS))
            peak_mb = bench.peak_mb(*argv)
            print(f"{requests:>7,} requests, {name:16} {seconds:5.2f} s {peak_mb:5.0f} MB")


def live_through_a_year():
    """Leaves the habits and the ledger that the year would have. Returns its number of beats."""
    history = PricedHistory(busy_person(8, YEAR_OF_REQUESTS, 300), Settings({}), Question())
    trial = Simulation(history, history.assumed)
    start_habits_from(trial.replay.habits)
    beats = [
        Beat(
            session=played.gap.request.session,
            thread="main",
            project="/code/shop",
            route="plugin",
            owner=played.gap.request.session,
            model=MODEL,
            gap_start=played.gap.request.start,
            time=at,
            ttl_s=300,
            expected_tokens=played.gap.request.prefix_tokens,
            outcome=ledger.BeatOutcome.HIT,
            cost_usd=0.03,
        )
        for played in trial.replay.played
        for at in played.beat_times
    ]
    with writing() as db:
        for beat in beats:
            ledger.save_beat(db, beat)
    return len(beats)


def time_decision(bench):
    os.environ.update(bench.env)
    beats, mod, samples = live_through_a_year(), Mod(), []
    for _ in range(3 * RUNS):
        mod.now = time.time()
        report = json.dumps(mod.report(mod.request_event())).encode()
        start = time.perf_counter()
        argv = [sys.executable, "-m", "warmline.cli.relay"]
        subprocess.run(argv, input=report, capture_output=True, check=True)
        samples.append(time.perf_counter() - start)
    print(
        f"A decision after {YEAR_OF_REQUESTS:,} requests and {beats:,} beats: "
        f"{median(samples) * 1000:.0f} ms, slowest {max(samples) * 1000:.0f} ms"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        time_backtests(bench, Path(folder))
        time_decision(bench)
