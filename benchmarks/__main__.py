"""Runs every benchmark, or those named, one after another.

python -m benchmarks
python -m benchmarks ledger commands
python -m benchmarks --ccusage node_modules/@ccusage/ccusage-linux-x64/bin/ccusage
"""

import argparse
import ast
import subprocess
import sys
import time
from pathlib import Path

# Two serve the others, and one needs real transcripts.
NOT_BENCHMARKS = {"history", "decode_only", "agreement"}
BESIDE_CCUSAGE = {"audit", "codex", "reports"}


def benchmarks():
    """Each one's name, and the first line of its docstring."""
    return {
        path.stem: ast.get_docstring(ast.parse(path.read_text())).splitlines()[0]
        for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
        if path.stem not in NOT_BENCHMARKS
    }


def main():
    known, failed = benchmarks(), []
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--ccusage", help="its native binary, to time beside the audit")
    options = parser.parse_args()
    if unknown := set(options.names) - known.keys():
        parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join(known)}")
    for name in options.names or known:
        print(f"\n== {name}: {known[name]}", flush=True)
        peer = ["--ccusage", options.ccusage] if name in BESIDE_CCUSAGE and options.ccusage else []
        start = time.monotonic()
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *peer]).returncode:
            failed.append(name)
        print(f"({time.monotonic() - start:.0f} s)")
    sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
