"""Real third-party programs, on a machine whose clock the test moves by hand."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.api import Clock
from tests.support.client import Machine, wait_for

PEERS = Path(__file__).parents[2] / ".peers"
PYTHON = PEERS / "venv" / "bin" / "python"
# Without these, the programs look for updates and price lists on a network that is not there.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "PI_OFFLINE": "1",
}
# The wrapper loads libfaketime, which reads the clock's file only if FAKETIME is unset.
FAKETIME = ["faketime", "-m", "--exclude-monotonic", "-f", "+0", "env", "-u", "FAKETIME"]


class SteppedClock(Clock):
    """Keeps real time between steps, so that a program's slow start makes no beat late."""

    def __init__(self, path):
        super().__init__()
        self.path, self.skipped_s = path, 0
        self.skip_to(0)

    def now(self):
        return time.time() + self.skipped_s

    def skip_to(self, moment):
        self.skipped_s += max(0, moment - self.now())
        draft = self.path.with_suffix(".new")
        draft.write_text(f"+{self.skipped_s:.3f}\n")
        draft.replace(self.path)


class PeerMachine(Machine):
    def __init__(self, root):
        if not PYTHON.exists():
            pytest.skip("the third-party programs are not installed: run scripts/install_peers")
        super().__init__(root, **OFFLINE, TMPDIR=str(root))
        self.clock = self.api.clock = SteppedClock(root / "clock")
        self.env["PATH"] = f"{PEERS}/node/bin:{PEERS}/node_modules/.bin:{self.env['PATH']}"
        self.env["npm_config_registry"] = self.api.url  # OpenCode looks for its plugins there
        self.env["FAKETIME_TIMESTAMP_FILE"] = str(self.clock.path)
        self.env.update(FAKETIME_NO_CACHE="1", NO_FAKE_STAT="1")

    def on_the_clock(self, *argv):
        """A command that sees the machine's time. Other commands see the real time."""
        return [*FAKETIME, *argv]

    def write(self, path, text):
        """Write a file under the home folder, or at an absolute path."""
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, *argv, **env):
        program = Program(self.command(*argv, **env), self.project)
        self.callback(program.close)
        return program

    def serve(self, port, *argv, **env):
        """Start a server, and wait until it listens. The ports are this machine's own."""
        server = self.start(*argv, **env)
        server.run_until(lambda: f":{port} " in self.run("ss", "-Hltn").stdout)


class Program:
    """A program in the background."""

    def __init__(self, command, folder):
        descriptor, self._log = tempfile.mkstemp(dir=folder.parent, suffix=".log")
        with open(descriptor, "w") as log:
            self._process = psutil.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def output(self):
        return Path(self._log).read_text()

    def run_until(self, condition):
        wait_for(lambda: self._process.poll() is not None or condition(), self.output)
        assert self._process.poll() is None, self.output()

    def wait(self):
        wait_for(lambda: self._process.poll() is not None, self.output)
        assert self._process.returncode == 0, self.output()

    def close(self):
        if self._process.poll() is None:
            for process in [self._process, *self._process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    if process.name() != "faketime":  # it follows its child, and tidies up
                        process.kill()
        wait_for(lambda: self._process.poll() is not None)
