"""Times `warmline report` on generated histories, and one refresh of `warmline top`.

    python -m benchmarks.screens

Times are medians. The page is loaded in headless Chromium, where that is on PATH.
"""

import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median
from timeit import repeat

from benchmarks.audit import WARMLINE, Bench
from benchmarks.history import generate
from tests.support.browser import CHROMIUM, chromium
from tests.support.mod import Mod
from warmline.analysis.log import read_dashboard
from warmline.views.dashboard import frame

# With little text in them, these come to about 10,000 and 100,000 requests.
HISTORY_BYTES, TEXT_SCALE = (54_000_000, 540_000_000), 0.05
THREADS = (10, 1000)
SESSIONS = 10  # the other threads are their subagents
RUNS = 3


def medians(runs):
    clock_s, processor_s = map(median, zip(*runs, strict=True))
    return f"{clock_s:.1f} s ({processor_s:.1f} s of processor)"


def time_report(root, size):
    bench, page = Bench(root), root / "report.html"
    generate(bench.config, size, TEXT_SCALE)
    report = [*WARMLINE, "report", "--output", page]
    firsts = [bench.forget() or bench.seconds(*report) for _ in range(RUNS)]
    repeats = [bench.seconds(*report) for _ in range(RUNS)]
    requests = json.loads(bench.run(*WARMLINE, "audit", "--json"))["requests"]
    print(
        f"report, {requests:,} requests: first run {medians(firsts)}, repeat {medians(repeats)}, "
        f"page {page.stat().st_size / 1000:.0f} kB"
    )
    if CHROMIUM:
        with chromium() as browser:
            loaded = "document.body.offsetHeight && performance.now()"
            load_ms = median(browser.open(page).evaluate(loaded) for _ in range(RUNS))
        print(f"  loaded and laid out in {load_ms:.0f} ms")


def time_top(root, threads):
    os.environ["WARMLINE_HOME"] = str(root / "state")
    for session in range(SESSIONS):
        mod = Mod(f"{session:08}")
        names = ["main", *(f"agent{number}" for number in range(threads // SESSIONS - 1))]
        mod.sync(*(mod.request_event(name, calls_tool=True) for name in names))
    now = time.time()
    latest = read_dashboard(now)
    look_s = median(repeat(lambda: read_dashboard(now), number=1, repeat=RUNS))
    frame_s = median(repeat(lambda: frame(latest, 0, now, 160, 50), number=1, repeat=RUNS))
    print(
        f"top, {len(latest.status.threads):,} threads: "
        f"a look at the ledger {look_s * 1000:.0f} ms, a frame {frame_s * 1000:.0f} ms"
    )


def main():
    for measure, sizes in ((time_report, HISTORY_BYTES), (time_top, THREADS)):
        for size in sizes:
            with tempfile.TemporaryDirectory() as root:
                measure(Path(root), size)


if __name__ == "__main__":
    main()
