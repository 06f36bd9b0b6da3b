"""The routes that act from outside, with the real client. Each control has no route, and misses."""

import json
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.api import tool_call
from tests.support.cache import weighing
from tests.support.client import KEY, wait_for
from tests.support.pauses import (
    BIG_PROMPT,
    SPEED_5M,
    idle_until,
    is_full_hit,
    is_rewrite,
    start_big_session,
    wait_for_reason,
)

pytestmark = pytest.mark.e2e

IN_TMUX = {"TMUX_PANE": "%0"}


def stop_daemons(machine):
    """Those that a launcher started name themselves in their log."""
    log = machine.state / "watch.log"
    for line in log.read_text().splitlines() if log.exists() else ():
        if "as process" in line:
            with suppress(psutil.NoSuchProcess):
                daemon = psutil.Process(int(line.rstrip(".").split()[-1]))
                if "watch" in daemon.cmdline():
                    daemon.terminate()


@contextmanager
def watching(machine):
    machine.state.mkdir(exist_ok=True)
    with (machine.state / "watch.log").open("a") as log:
        argv = machine.command(sys.executable, "-m", "warmline", "watch")
        with subprocess.Popen(argv, stderr=log) as process:
            try:
                wait_for(
                    lambda: (
                        watch_log(machine).count("Watching") > watch_log(machine).count("Stopped")
                    )
                )
                yield
            finally:
                stop_daemons(machine)
    assert process.returncode == 0


def watch_log(machine):
    return (machine.state / "watch.log").read_text()


def files_of(machine):
    folders = (machine.config / "projects", machine.config / "sessions", machine.sockets)
    paths = (path for folder in folders for path in folder.rglob("*") if not path.is_dir())
    return {path: path.stat().st_size for path in paths}


def add_hook(machine, event, command):
    path = machine.config / "settings.json"
    settings = json.loads(path.read_text())
    hook = {"hooks": [{"type": "command", "command": command}]}
    settings.setdefault("hooks", {})[event] = [hook]
    path.write_text(json.dumps(settings))


def answer_beats_with_a_tool_call(machine):
    reply = machine.api.message

    def message(call):
        calls = {"content": [tool_call("Bash", command="touch it")], "stop_reason": "tool_use"}
        return reply(call) | (calls if call.is_beat else {})

    machine.api.message = message


def sleepers_of(session):
    found = []
    for process in session.process.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * ("warmline.cli.hook" in process.cmdline())
    return found


def assert_bridged(machine, route):
    log = machine.warmline_json("log")
    assert [(beat["route"], beat["outcome"]) for beat in log["beats"]] == [(route, "hit")]
    assert [gap["outcome"] for gap in log["gaps"]] == ["hit"]
    assert log["totals"]["net_usd"] > 0


def wait_for_return(machine):
    wait_for(lambda: any(gap["outcome"] for gap in machine.warmline_json("log")["gaps"]))


def test_the_resume_route_bridges_a_gap_between_headless_turns(new_machine):
    machine, control = new_machine(speed=SPEED_5M), new_machine(speed=SPEED_5M)
    machine.callback(stop_daemons, machine)
    session = str(uuid.uuid4())
    flags = ["--disallowedTools", "Write", "Edit", "--allowedTools", "Bash", "--effort", "low"]
    opening = ["claude", "-p", BIG_PROMPT, "--session-id", session, *flags]
    returning = ["claude", "-p", "I am back", "--resume", session, *flags]
    add_hook(machine, "SessionStart", "echo >> started")
    answer_beats_with_a_tool_call(machine)

    # The daemon gets a clock of its own: faketime's shared one ends with the launcher.
    with watching(machine):
        assert machine.warmline("run", *opening).stdout == "ok\n"
        control.run(*opening)
        [first], before = machine.api.calls, files_of(machine)
        idle_until(machine, first, 6)

        assert [call.is_beat for call in machine.api.calls] == [False, True], watch_log(machine)
        assert files_of(machine) == before
        assert (machine.project / "started").read_text() == "\n"
        assert not (machine.project / "it").exists()
        assert machine.warmline_json("status")["threads"][0]["route"] == "resume"
        machine.warmline("run", *returning)
        control.run(*returning)
        wait_for_return(machine)

    assert is_full_hit(machine.api.turns[1], first)
    assert is_rewrite(control.api.turns[1])
    assert_bridged(machine, "resume")
    stored = b"".join(path.read_bytes() for path in machine.state.rglob("*") if path.is_file())
    assert KEY.encode() not in stored
    assert b"I am back" not in stored


@pytest.mark.parametrize("output", [["text"], ["stream-json", "--verbose"]], ids=lambda o: o[0])
def test_one_command_enrols_a_session_and_starts_the_daemon(new_machine, output):
    machine = new_machine()
    machine.callback(stop_daemons, machine)
    machine.warmline("run", "claude", "-p", BIG_PROMPT, "--output-format", *output)

    wait_for_reason(machine, "worth_it")
    [thread] = machine.warmline_json("status")["threads"]
    assert thread["route"] == "resume"
    assert machine.warmline("watch", check=False).returncode == 2
    assert machine.warmline_json("beat", thread["session"][:8])["hit"]
    assert is_full_hit(machine.api.beats[0], machine.api.turns[0])

    settings = machine.config / "settings.json"
    settings.write_text('{"permissions": {"defaultMode": "default", "deny": ["Write"]}}')
    refused = machine.warmline("beat", thread["session"], check=False)
    assert refused.returncode == 1
    assert "the denied tools" in " ".join(refused.stdout.split())
    assert len(machine.api.calls) == 2


def test_a_probe_that_is_never_killed_still_runs_no_tool(new_machine):
    machine = new_machine()
    session, flags = str(uuid.uuid4()), ["--allowedTools", "Bash"]
    machine.run("claude", "-p", BIG_PROMPT, "--session-id", session, *flags)
    answer_beats_with_a_tool_call(machine)
    unkilled = (
        "import os, sys; from warmline.__main__ import main;"
        "os.killpg = lambda pid, _: os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT); main()"
    )

    machine.run(sys.executable, "-c", unkilled, "beat", session, "--", *flags)

    assert len(machine.api.calls) == 2
    assert not (machine.project / "it").exists()


def test_the_wake_route_bridges_a_gap_with_one_sleeper(new_machine):
    machine, control = new_machine(speed=SPEED_5M), new_machine(speed=SPEED_5M)
    machine.warmline("install", "--route", "wake")
    session, _ = start_big_session(machine)
    first = session.say("And one more thing")
    control_session, _ = start_big_session(control)

    idle_until(machine, first, 6)
    assert len(sleepers_of(session)) == 1
    assert len(machine.api.beats) == 1, session.screen
    idle_until(control, control.api.turns[0], 6)

    assert is_full_hit(session.say("I am back"), first)
    assert is_rewrite(control_session.say("I am back"))
    wait_for_return(machine)
    assert_bridged(machine, "wake")
    assert machine.api.beats[0].written < 400
    audit = machine.warmline_json("audit")
    assert (audit["beats"], audit["long_gaps"]["kept_warm"], audit["collapses"]) == (1, 1, [])


def test_a_woken_turn_can_run_no_tool_and_the_next_real_one_can(new_machine):
    machine = new_machine(speed=SPEED_5M)
    machine.warmline("install", "--route", "wake")
    machine.warmline("config", "set", "interval", "1m")
    answer_beats_with_a_tool_call(machine)
    session, first = start_big_session(machine, "--allowedTools", "Bash")

    wait_for(lambda: machine.api.beats, lambda: session.screen)
    machine.warmline("pause")
    time.sleep(2)
    assert not (machine.project / "it").exists()
    assert machine.api.turns == [first]

    machine.api.replies["Go on"] = [tool_call("Bash", command="touch it")]
    session.enter("Go on")
    wait_for((machine.project / "it").exists, lambda: session.screen)


def test_a_model_switch_by_shortcut_is_noticed_and_uninstall_leaves_no_hook(new_machine):
    machine = new_machine()
    machine.warmline("install", "--route", "wake")
    session, _ = start_big_session(machine)

    session.press("M-p")
    session.wait_to_show("esc to cancel")
    session.press("Down", "Enter")
    session.wait_to_show("Model set to")

    [note] = machine.state.glob("turns/*.json")
    wait_for(lambda: json.loads(note.read_text())["switched_at"], lambda: session.screen, 10)
    machine.warmline("uninstall")
    assert "warmline" not in machine.run("claude", "plugin", "list").stdout
    wait_for(lambda: not sleepers_of(session))


def test_the_terminal_route_bridges_a_gap_across_a_restart(new_machine):
    machine, control = new_machine(speed=SPEED_5M), new_machine(speed=SPEED_5M)
    machine.warmline("install", "--route", "terminal")
    quiet = f"{sys.executable} -m warmline is-beat || echo >> prompts"
    add_hook(machine, "UserPromptSubmit", quiet)
    session, first = start_big_session(machine, **IN_TMUX)
    control_session, control_first = start_big_session(control)

    with watching(machine):
        idle_until(machine, first, 2)
    with watching(machine):
        idle_until(machine, first, 6)
        assert len(machine.api.beats) == 1, watch_log(machine) + session.screen
        assert "❯ keepalive" in session.screen  # noqa: RUF001
        idle_until(control, control_first, 6)
        assert is_full_hit(session.say("I am back"), first)
        wait_for_return(machine)

    assert is_rewrite(control_session.say("I am back"))
    assert_bridged(machine, "terminal")
    assert (machine.project / "prompts").read_text() == "\n\n"
    audit = machine.warmline_json("audit")
    assert (audit["beats"], audit["long_gaps"]["kept_warm"], audit["collapses"]) == (1, 1, [])


def test_the_terminal_route_leaves_a_dialog_a_draft_and_copy_mode_alone(new_machine):
    machine = new_machine(speed=SPEED_5M)
    machine.warmline("install", "--route", "terminal")
    machine.api.replies["Go on"] = [tool_call("Bash", command="touch it")]
    names = ("dialog", "draft", "copy", "free")
    sessions = {name: machine.session(**IN_TMUX) for name in names}
    for name, session in sessions.items():
        last = session.say(f"{'Go on' if name == 'dialog' else name} {BIG_PROMPT}")
    sessions["dialog"].wait_to_show("Do you want to proceed?")
    sessions["draft"].type("half a thought")
    sessions["copy"].tmux("copy-mode")
    machine.warmline("hold", "1h", "--all")

    with watching(machine):
        idle_until(machine, last, 5)

    assert len(machine.api.beats) == 1, watch_log(machine)
    assert [name for name in names if "keepalive" in sessions[name].screen] == ["free"]
    assert "Do you want to proceed?" in sessions["dialog"].screen
    assert not (machine.project / "it").exists()
    assert "half a thought" in sessions["draft"].screen
    assert sessions["copy"].tmux("display", "-p", "#{pane_in_mode}") == "1\n"
    for reason in ("a dialog is open", "not seen to be empty", "copy mode"):
        assert reason in watch_log(machine)


def test_workers_are_kept_warm_once_a_probe_shows_that_it_pays(new_machine):
    machine, control = new_machine(speed=SPEED_5M), new_machine(speed=SPEED_5M)
    worker = [
        "claude",
        "-p",
        "--output-format",
        "json",
        "--append-system-prompt",
        weighing(120_000),
    ]

    with watching(machine):
        probe = machine.command(sys.executable, "-m", "warmline", "probe", "--json", "--yes")
        probe += ["--max-gap", "6m", "--arm", "--", *worker]
        found = json.loads(subprocess.check_output(probe, cwd=machine.project))
        assert 240 < found["ttl_above_s"] < 300 < found["ttl_below_s"] < 400
        assert found["verdict"] == "pays"

        for each in (machine, control):
            each.run(*worker, "--", "First task")
        idle_until(machine, machine.api.turns[-1], 6)
        idle_until(control, control.api.turns[-1], 6)
        for each in (machine, control):
            each.run(*worker, "--", "Second task")
        wait_for_return(machine)

    assert machine.api.turns[-1].read > 120_000
    assert is_rewrite(control.api.turns[-1])
    assert_bridged(machine, "workers")


def test_the_probe_says_dont_of_an_endpoint_whose_cache_lives_fifteen_seconds(new_machine):
    machine = new_machine(speed=4)
    machine.api.cache.ttls["5m"] = 15
    argv = machine.command(sys.executable, "-m", "warmline", "probe", "--yes", "--max-gap", "30s")

    printed = subprocess.check_output(argv, cwd=machine.project, text=True)

    assert "Don't keep it warm: the cache is gone too soon" in " ".join(printed.split())
    assert not list(machine.config.glob("projects/*/*.jsonl"))
