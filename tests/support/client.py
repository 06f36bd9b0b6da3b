"""The real client, on a fast clock, in a network namespace that holds only the stand-in API."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests.support.api import Api, Clock

CLAUDE = Path(find_spec("claude_agent_sdk").origin).parent / "_bundled" / "claude"
KEY = "sk-ant-made-up-0123456789abcdefghij"
MODEL = "claude-opus-5-6"
PATIENCE_S = 45  # real seconds; only a failing test waits this long

# Opens a port inside the new namespace, hands it out, and holds the namespace until told to stop.
_HOLDER = """
import socket, subprocess
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
channel, listener = socket.socket(fileno=0), socket.create_server(("127.0.0.1", 0))
socket.send_fds(channel, [b"."], [listener.fileno()])
channel.recv(1)
"""


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def wait_for(condition, describe=lambda: "", patience_s=PATIENCE_S):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting\n{describe()}"
        time.sleep(0.05)
    return result


class Machine(ExitStack):
    """One user's computer: a home, a clock, and no network but the stand-in API."""

    def __init__(self, root, speed=1, **env):
        super().__init__()
        need("unshare", "nsenter", "ip", "faketime", "tmux")
        self.clock, self.sessions = Clock(speed), []
        self.api = self.enter_context(Api(self.clock, self._open_namespace()))
        self.home, self.project = root / "home", root / "project"
        self.config, self.state = self.home / ".claude", self.home / "warmline"
        for folder in (self.config, self.project, root / "bin"):
            folder.mkdir(parents=True, exist_ok=True)
        (root / "bin" / "claude").symlink_to(CLAUDE)
        # Socket paths are limited to about 100 bytes, which pytest's folders can exceed.
        self.sockets = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.env = {
            "PATH": f"{root / 'bin'}:/usr/bin:/bin",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "HOME": str(self.home),
            "XDG_RUNTIME_DIR": str(self.sockets),
            "CLAUDE_CONFIG_DIR": str(self.config),
            "WARMLINE_HOME": str(self.state),
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.api.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            **env,
        }
        self._skip_onboarding()

    def command(self, *argv, **env):
        """An argv that runs on this machine: its network, its clock, its environment alone."""
        variables = [f"{name}={value}" for name, value in {**self.env, **env}.items()]
        clock = []
        if self.clock.speed != 1:
            offset_s = self.clock.now() - time.time()
            clock = ["faketime", "-m", "-f", f"{offset_s:+.3f} x{self.clock.speed}"]
        return [*self._enter, "env", "-i", *variables, *clock, *map(str, argv)]

    def run(self, *argv, check=True, patience_s=PATIENCE_S, **env):
        result = subprocess.run(
            self.command(*argv, **env),
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=patience_s,
        )
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def warmline(self, *args, **options):
        return self.run(sys.executable, "-m", "warmline", *args, **options)

    def warmline_json(self, *args):
        return json.loads(self.warmline(*args, "--json").stdout)

    def session(self, *args, model=MODEL, launcher=(), **env):
        """Start an interactive client, and wait for its prompt."""
        session = Session(self, [*launcher, "claude", "--model", model, *args], env)
        self.callback(session.close)
        self.sessions.append(session)
        session.wait_to_show("❯")  # noqa: RUF001
        return session

    def _open_namespace(self):
        as_user = os.geteuid() != 0
        ours, theirs = socket.socketpair()
        unshare = ["unshare", "-rn" if as_user else "-n", sys.executable, "-c", _HOLDER]
        with theirs:
            holder = self.enter_context(subprocess.Popen(unshare, stdin=theirs))
        descriptors = socket.recv_fds(self.enter_context(ours), 1, 1)[1]
        if not descriptors:
            self.close()
            pytest.skip("unshare may not make a network namespace here")
        self._enter = ["nsenter", "-t", str(holder.pid), "-n"]
        self._enter += ["-U", "--preserve-credentials"] if as_user else []
        return socket.socket(fileno=descriptors[0])

    def _skip_onboarding(self):
        onboarded = {
            "hasCompletedOnboarding": True,
            "hasSeenAutoDefaultNudge": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        (self.config / ".claude.json").write_text(json.dumps(onboarded))
        (self.config / "settings.json").write_text('{"permissions": {"defaultMode": "default"}}')


class Session:
    """An interactive client in a tmux server of its own."""

    def __init__(self, machine, argv, env):
        self.machine, self.api = machine, machine.api
        self.socket = Path(tempfile.mkdtemp(dir=machine.sockets)) / "tmux"
        self.tmux("start-server", ";", "set", "-s", "exit-empty", "off")
        size = ["-x", "160", "-y", "50"]
        if env.get("TMUX_PANE"):  # the environment is cleared, so tmux cannot pass these on itself
            env = {**env, "TMUX": f"{self.socket},0,0"}
        self.tmux("new-session", "-d", *size, "-c", machine.project, *machine.command(*argv, **env))
        self.server = psutil.Process(int(self.tmux("display", "-p", "#{pid}")))

    def tmux(self, *args):
        argv = ["tmux", "-u", "-f", os.devnull, "-S", self.socket, *args]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.machine.home), "LANG": "C.UTF-8"}
        return subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p")

    @property
    def process(self):
        return next(p for p in self.server.children(recursive=True) if p.name() == "claude")

    def wait_to_show(self, text):
        wait_for(lambda: text in self.screen, lambda: f"for {text!r} in\n{self.screen}")

    def type(self, text):
        self.tmux("send-keys", "-l", text)
        self.wait_to_show(text[-40:])

    def press(self, *keys):
        for key in keys:
            time.sleep(0.3)  # keys that come together are taken for a paste
            self.tmux("send-keys", key)

    def enter(self, text):
        self.type(text)
        self.press("Enter")

    def say(self, text):
        """Send a prompt, and return the request that carried it."""
        before = len(self.api.turns)
        self.enter(text)
        carried = wait_for(
            lambda: [call for call in self.api.turns[before:] if text in call.last_said],
            lambda: self.screen,
        )
        time.sleep(0.5)
        return carried[0]

    def unfocus(self):
        """The client writes a recap a few minutes after its terminal loses focus."""
        self.tmux("send-keys", "-l", "\x1b[O")

    def exit(self):
        """Leave as a person would, once the plugin has handed in its notes.

        The client waits only briefly for them, and a fast clock makes that too short for Python.
        """
        self.type("/exit")
        wait_for(self._has_stopped_reporting)
        self.press("Enter")
        wait_for(lambda: not self.tmux("list-sessions"), lambda: self.screen)

    def _has_stopped_reporting(self):
        """One report can follow another, so this looks several times."""
        for _ in range(4):
            for child in self.process.children():
                with suppress(psutil.NoSuchProcess):
                    if "warmline.cli.relay" in child.cmdline():
                        return False
            time.sleep(0.1)
        return True

    def close(self):
        if self.server is None:
            return
        for process in self.server.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.name() != "faketime":  # it follows its child, and frees its semaphore
                    process.kill()
        wait_for(lambda: not self.tmux("list-sessions"))
        self.tmux("set", "-s", "exit-empty", "on")
        self.server = None
