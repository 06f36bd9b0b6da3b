"""What the plugin costs a session: time in a request, resident processes, and one decision.

python -m benchmarks.plugin
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from tests.support.api import tool_call
from tests.support.client import Machine, wait_for
from tests.support.mod import Mod
from tests.support.pauses import start_big_session

STEPS = 40
ROUNDS = 7
# The client hands each streamed event to the mod, which shows most when all arrive at once.
REPLIES = {"streamed over 50 ms": 0.05, "in one piece": 0}


def request_loop_ms(machine: Machine) -> float:
    """The median time from one request to the next, in a turn of quick tool calls."""
    said = "Read them all"
    for step in range(STEPS):
        path = machine.project / f"{step}.txt"
        machine.api.replies[said] = [tool_call("Read", file_path=str(path))]
        said = f"This is file {step}."
        path.write_text(said)
    machine.api.calls.clear()
    session = machine.session()
    session.say("Read them all")
    time.sleep(STEPS * (machine.api.streaming_s + 0.04))  # polling would slow the stand-in
    wait_for(lambda: len(machine.api.turns) > STEPS)
    session.close()
    return median(b.start - a.start for a, b in pairwise(machine.api.turns)) * 1000


def resident_processes(machine: Machine) -> list[str]:
    session, _ = start_big_session(machine)
    session.wait_to_show("next beat")
    time.sleep(3)
    seen = set()
    for _ in range(100):
        seen |= {child.name() for child in session.process.children(recursive=True)}
        time.sleep(0.1)
    return sorted(seen)


def decision_ms() -> float:
    mod, times = Mod(), []
    for _ in range(30):
        report = json.dumps(mod.report(mod.request_event())).encode()
        start = time.perf_counter()
        relay = [sys.executable, "-E", "-P", "-m", "warmline.cli.relay"]
        subprocess.run(relay, input=report, capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return median(times) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        os.environ.update(HOME=folder, CLAUDE_CONFIG_DIR=folder, WARMLINE_HOME=folder)
        print(f"one decision, whole process: {decision_ms():.0f} ms")
        with Machine(root / "with") as plugin, Machine(root / "without") as control:
            plugin.warmline("install")
            for reply, streaming_s in REPLIES.items():
                plugin.api.streaming_s = control.api.streaming_s = streaming_s
                added = [request_loop_ms(plugin) - request_loop_ms(control) for _ in range(ROUNDS)]
                print(f"added to a request, reply {reply}: {median(added):.1f} ms")
            print(f"processes between beats: {resident_processes(plugin) or 'none'}")


if __name__ == "__main__":
    main()
