"""The daemon's loop: what it finds, and that one thread's trouble is no other's."""

import json
import logging
import os
import plistlib
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.client import need, wait_for
from tests.support.command import warmline, warmline_json
from tests.support.routes import ResumeDriver, TerminalDriver, dead_pid
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.thread import BeatOutcome
from warmline.engine import service
from warmline.routes.daemon import Daemon, Discovery
from warmline.store.enrolments import enrolment_path
from warmline.store.paths import home

WATCH = [sys.executable, "-m", "warmline", "watch"]


@pytest.fixture
def daemon(world, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("warmline"), "propagate", True)
    daemon = Daemon(Discovery())
    yield daemon
    daemon.close()


def run(daemon, world, seconds, waits_for_senders=True):
    for _ in range(seconds // 5):
        before = set(threading.enumerate())
        daemon.round()
        for sender in set(threading.enumerate()) - before:
            sender.join(None if waits_for_senders else 0)
        world.now += 5


def agent(world, name):
    """An enrolled session with a client of its own."""
    resume = ResumeDriver(world, Script(name, cwd=str(world.project), ttl="5m"), program=name)
    resume.request()
    return resume


def details():
    return " ".join(row["decision"]["detail"] for row in warmline_json("log")["decisions"])


def test_the_terminal_route_is_off_until_a_setting_turns_it_on(daemon, world):
    terminal = TerminalDriver(world)
    terminal.request()
    run(daemon, world, 400)
    assert terminal.keys == []

    terminal.request()
    warmline("config", "set", "terminal", "true")
    run(daemon, world, 400)
    assert len(terminal.sent) == 1


def test_stale_and_damaged_files_are_named_once_and_stop_nothing(daemon, world, caplog):
    warmline("config", "set", "terminal", "true")
    healthy = agent(world, "healthy")
    sessions = world.config / "sessions"
    sessions.mkdir()
    for name, pid, started_at in (("dead", dead_pid(), world.now), ("reused", os.getpid(), 1e9)):
        entry = {"pid": pid, "sessionId": name, "startedAt": started_at * 1000}
        (sessions / f"{name}.json").write_text(json.dumps(entry))
    (sessions / "cut.json").write_text('{"pid": 4')
    enrolment_path("broken").write_bytes(b"\xff{")
    run(daemon, world, 400)

    assert len(daemon.drivers) == 1
    assert [beat.outcome for beat in healthy.beats] == [BeatOutcome.HIT]
    for name in (
        "dead.json, which is stale",
        "reused.json, which is stale",
        "cut.json",
        "broken.json",
    ):
        assert caplog.text.count(name) == 1


def test_a_missing_program_or_a_hung_child_stops_no_other_thread(daemon, world):
    warmline("hold", "1h", "--all")
    hung, missing, healthy = (agent(world, name) for name in ("hung", "missing", "healthy"))
    hung.program.with_suffix(".does").write_text("sleep 600")
    missing.program.chmod(0o644)
    run(daemon, world, 255)
    run(daemon, world, 15, waits_for_senders=False)

    def has_logged(text):
        daemon.round()
        return text in details()

    wait_for(hung.calls.read_text)
    wait_for(lambda: has_logged("Permission denied"))
    hits = wait_for(lambda: [b.session for b in healthy.beats if b.outcome is BeatOutcome.HIT])
    assert hits == [healthy.session]
    world.now += 60
    wait_for(lambda: has_logged("the client hung"))


def test_a_beat_whose_sender_was_killed_is_not_sent_again(daemon, world):
    resume = agent(world, "claude")

    def killed(thread, deadline):
        raise SystemExit

    resume.driver.route.send = killed
    with pytest.raises(SystemExit):
        resume.idle(280)
    run(daemon, world, 400)

    assert resume.calls.read_text() == ""
    assert [beat.outcome for beat in resume.beats] == [BeatOutcome.UNCONFIRMED]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_there_is_one_instance_and_it_stops_cleanly(number):
    with subprocess.Popen(WATCH, stderr=subprocess.PIPE, text=True) as first:
        try:
            assert "Watching" in first.stderr.readline()
            second = subprocess.run(WATCH, capture_output=True, text=True)
        finally:
            first.send_signal(number)
        assert "Stopped" in first.stderr.read()

    assert (first.returncode, second.returncode) == (0, 2)
    assert "already running" in second.stderr


@pytest.fixture
def managers(tmp_path, monkeypatch):
    """Stand-ins for the service managers, which record what they are asked."""
    for name in ("systemctl", "launchctl"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("WARMLINE_HOME", str(tmp_path / 'a "100%" home'))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "hush")
    return tmp_path / "asked"


def test_the_systemd_unit_is_valid_and_holds_no_secret(managers, monkeypatch, tmp_path):
    need("systemd-analyze")
    monkeypatch.setattr(sys, "platform", "linux")

    assert warmline("service", "install").exit_code == 0

    unit = service.service_path()
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (checked.returncode, "warmline" in checked.stderr) == (0, False)
    assert "hush" not in unit.read_text()
    assert "--user enable warmline.service" in managers.read_text()
    assert warmline("service", "uninstall").exit_code == 0
    assert not unit.exists()


def test_the_launchd_agent_runs_watch_with_this_home(managers, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    service.install_service()

    agent = plistlib.loads(service.service_path().read_bytes())
    assert agent["ProgramArguments"][-2:] == ["warmline", "watch"]
    assert agent["EnvironmentVariables"]["WARMLINE_HOME"] == str(home())
    assert "bootstrap gui/" in managers.read_text()


def test_with_no_service_manager_it_says_what_to_do(monkeypatch):
    monkeypatch.setenv("PATH", "")

    result = warmline("service", "install")

    assert result.exit_code == 2
    assert "supervisor" in result.stderr
