"""What `warmline watch` costs a machine with many open sessions, and what its helpers cost a turn.

python -m benchmarks.daemon [SESSIONS] [SECONDS]

The sessions are simulated: a sleeping process, a registry entry and a transcript each. One in
twenty is at work, with a request every 5 seconds and a turn that ends every 30.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

from warmline.clients.claude_code.transcripts.demo import Script
from warmline.engine.service import sole_daemon
from warmline.routes.hooks import TurnNote, write_turn
from warmline.store import threads
from warmline.store.database import reading
from warmline.store.settings_editor import set_setting

WORKING_SHARE = 20
REQUEST_EVERY_S = 5
REQUESTS_IN_A_TURN = 6
PAST_REQUESTS = 60
TOOL_OUTPUT = "x" * 3000


class OpenSession:
    def __init__(self, number: int, config: Path, stack: ExitStack) -> None:
        client = stack.enter_context(subprocess.Popen(["sleep", "3600"]))
        stack.callback(client.kill)
        self.script = script = Script(number, at=time.time() - 1200, cwd=f"/code/{number % 20}")
        script.prompt().reply(100_000)
        for _ in range(PAST_REQUESTS):
            script.tool_result(text=TOOL_OUTPUT).reply()
        self.transcript = script.save(config)
        self.entry = {"pid": client.pid, "sessionId": script.session, "cwd": script.cwd}
        self.entry_path = config / "sessions" / f"{client.pid}.json"
        self.register("idle")
        write_turn(script.session, TurnNote("socket", f"%{number}"))

    def register(self, status: str) -> None:
        draft = self.entry_path.with_suffix(".new")
        draft.write_text(json.dumps({**self.entry, "status": status}))
        draft.replace(self.entry_path)

    def work(self, step: int) -> None:
        self.script.rows.clear()
        self.script.at = time.time() - 6
        self.script.tool_result(text=TOOL_OUTPUT).reply()
        with self.transcript.open("a") as file:
            file.write(self.script.text())
        self.register("busy" if step % REQUESTS_IN_A_TURN else "idle")


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:4])  # with its children's


def kept_threads() -> int:
    with reading() as db:
        return len(threads.all_threads(db))


def footprint(count: int, seconds: int, config: Path) -> None:
    (config / "sessions").mkdir(parents=True)
    set_setting("terminal", "true")
    with ExitStack() as stack:
        sessions = [OpenSession(number, config, stack) for number in range(count)]
        began = time.monotonic()
        argv = [sys.executable, "-m", "warmline", "watch"]
        daemon = stack.enter_context(psutil.Popen(argv, stderr=subprocess.DEVNULL))
        stack.callback(daemon.terminate)
        while kept_threads() < count:
            time.sleep(0.5)
        print(f"{count} sessions taken up in {time.monotonic() - began:.1f} s")
        began, cpu_before_s, most_bytes = time.monotonic(), cpu_s(daemon), 0
        for step in range(seconds // REQUEST_EVERY_S):
            for session in sessions[::WORKING_SHARE]:
                session.work(step)
            time.sleep(REQUEST_EVERY_S)
            most_bytes = max(most_bytes, daemon.memory_info().rss)
        share = (cpu_s(daemon) - cpu_before_s) / (time.monotonic() - began)
        print(f"then for {seconds} s: {most_bytes / 1e6:.0f} MB resident, {share:.2%} of a core")


def median_ms(argv: list[str], stdin: str = "") -> float:
    times = []
    for _ in range(15):
        began = time.perf_counter()
        subprocess.run(argv, input=stdin, text=True, check=True)
        times.append(time.perf_counter() - began)
    return 1000 * median(times)


def helpers() -> None:
    event = json.dumps({"session_id": "s", "hook_event_name": "PreToolUse"})
    hook = [sys.executable, "-m", "warmline.cli.hook", "1"]
    print(f"a prompt's or tool call's hook: {median_ms(hook, event):.0f} ms")
    with sole_daemon():  # so that the launcher starts none
        launch = [sys.executable, "-m", "warmline", "run", "true", "-p"]
        print(f"the launcher: {median_ms(launch):.0f} ms")


def main(count: int = 200, seconds: int = 120) -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "claude")
        os.environ.update(HOME=folder, CLAUDE_CONFIG_DIR=str(config), WARMLINE_HOME=f"{folder}/w")
        footprint(count, seconds, config)
        helpers()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
