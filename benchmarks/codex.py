"""Times an audit of a made-up Codex history, beside ccusage.

python -m benchmarks.codex --ccusage PATH
"""

import argparse
import json
import tempfile
from pathlib import Path
from random import Random
from statistics import median
from uuid import UUID

from benchmarks.audit import WARMLINE, Bench
from tests.support.other_clients import Turn, codex_rows

TURNS_A_THREAD = 130
OUTPUT = Path(json.__file__).read_text()  # real code, with its quotes and newlines to escape


def generate(folder, size):
    random, written = Random(1), 0
    folder.mkdir(parents=True)
    while written < size:
        thread, began = str(UUID(int=random.getrandbits(128))), -random.randrange(10**7)
        turns = [
            Turn(
                began + 20 * n,
                21_000 + 1000 * n,
                (20_000 + 1000 * n) * (random.random() > 0.04),
                "gpt-5.5",
            )
            for n in range(TURNS_A_THREAD)
        ]
        rows = codex_rows(turns, thread)
        for row in rows:
            if row["payload"].get("type") == "function_call_output":
                row["payload"]["output"] = OUTPUT[: random.randrange(len(OUTPUT))]
        text = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
        written += (folder / f"rollout-2026-12-23T04-26-40-{thread}.jsonl").write_text(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ccusage", type=Path, help="the native binary; without it, no comparison")
    parser.add_argument("--gb", type=float, default=1)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        generate(Path(scratch, ".codex", "sessions"), options.gb * 1e9)
        commands = {"audit, first run": [*WARMLINE, "audit"], "audit, repeat": [*WARMLINE, "audit"]}
        if options.ccusage:
            commands["ccusage codex daily"] = [
                options.ccusage.resolve(),
                "codex",
                "daily",
                "--offline",
            ]
        times = {name: [] for name in commands}
        for _ in range(options.runs):
            bench.forget()
            for name, argv in commands.items():
                times[name].append(bench.seconds(*argv))
        print(f"{json.loads(bench.run(*WARMLINE, 'audit', '--json'))['requests']:,} requests")
        for name, samples in times.items():
            wall_s, cpu_s = map(median, zip(*samples, strict=True))
            print(f"{name:24} {wall_s:6.2f} s {cpu_s:6.2f} s CPU")


if __name__ == "__main__":
    main()
