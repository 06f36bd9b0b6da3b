"""Counts how often doctor, and ccdrift, flag planted regressions and clean histories.

python -m benchmarks.regressions --ccdrift PATH
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from random import Random

from benchmarks.audit import WARMLINE, Bench
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.timing import DAY_S

DAYS, BAD_DAYS, DAYS_A_VERSION, SESSIONS_A_DAY = 40, 10, 5, 3
USUAL_RATE = 0.01


def write_history(config, seed, factor):
    """For the last days, warm caches are lost `factor` times as often. Sessions vary a lot."""
    random, today = Random(seed), time.time() // DAY_S * DAY_S
    for day in range(DAYS):
        rate = USUAL_RATE * (factor if day >= DAYS - BAD_DAYS else 1)
        for number in range(SESSIONS_A_DAY):
            script = Script((seed, day, number), at=today - (DAYS - day) * DAY_S + number * 7200)
            script.version, own_rate = (
                f"2.1.{300 + day // DAYS_A_VERSION}",
                rate * random.expovariate(1),
            )
            script.prompt().reply(40_000, entrypoint="cli")
            for _ in range(int(random.lognormvariate(3.5, 0.7))):
                script.prompt().reply(
                    read=0 if random.random() < own_rate else None, entrypoint="cli"
                )
            script.save(config)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ccdrift", type=Path, help="its command; without it, no comparison")
    parser.add_argument("--histories", type=int, default=5)
    options = parser.parse_args()
    for factor in (1, 3, 5, 10):
        ours = theirs = 0
        for seed in range(options.histories):
            with tempfile.TemporaryDirectory() as folder:
                bench = Bench(Path(folder))
                write_history(bench.config, seed, factor)
                found = json.loads(bench.run(*WARMLINE, "doctor", bench.config, "--json"))
                ours += any(each["rule"] == "regression" for each in found["findings"])
                if options.ccdrift:
                    theirs += b"ccdrift flag" in bench.run(options.ccdrift, "replay")
        line = f"{factor:2}x the usual rate: doctor flags {ours} of {options.histories}"
        print(line + f", ccdrift {theirs}" * bool(options.ccdrift), flush=True)


if __name__ == "__main__":
    main()
