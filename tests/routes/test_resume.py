"""Launching, recording and probing a headless session. A script stands in for the client."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.client import wait_for
from tests.support.command import warmline, warmline_json
from tests.support.routes import TOKENS, PluginDriver, ResumeDriver, TendedDriver, dead_pid
from warmline.clients.claude_code.launch import parse_flags, record, repeated, restore
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.reasons import Reason
from warmline.core.thread import BeatOutcome
from warmline.engine.processes import process_start
from warmline.errors import WarmlineError
from warmline.routes import resume as resume_module
from warmline.routes.enrolment import enrol
from warmline.store.enrolments import enrolment_path, enrolment_paths
from warmline.store.paths import client_config_dirs


@pytest.fixture
def resume(world):
    return ResumeDriver(world)


def last_decision():
    logged = [row["decision"] for row in warmline_json("log")["decisions"]]
    return next(each for each in reversed(logged) if each["reason"] not in ("cold", "too_late"))


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("-p secret --model opus", "--model=opus"),
        ("-p --model opus secret", "--model=opus"),
        ("-p --bare secret --max-turns 9 -r ID --output-format json", "--bare"),
        ("-p --allowedTools Read Edit -- secret", "--allowedTools=Read --allowedTools=Edit"),
        ("-p --allowedTools=Read secret", "--allowedTools=Read"),
        ("-p secret -c --fork-session -w tree --resume-session-at=ID", ""),
        ("-p secret --next-year=1 --new-switch", "--next-year=1 --new-switch"),
    ],
)
def test_the_flags_that_shape_a_prefix_are_kept_and_the_prompt_is_not(typed, kept):
    assert repeated(parse_flags(typed.split())) == kept.split()


@pytest.mark.parametrize(
    ("args", "fix"),
    [
        (["-p", "--next-year", "secret"], "--next-year=VALUE"),
        (["-p", "--continue"], "--resume ID"),
        (["-p", "--resume", "../../name"], "--resume ID"),
        (["hello"], "-p"),
        (["-p", "--from-pr=12"], "--resume ID"),
        (["-p", "- a secret list"], "before a prompt"),
        (["60", "claude", "-p", "hello"], "right before `claude`"),
        (["-p", "--agents", '{"a": {"mcpServers": []}}'], "in a file"),
        (["-p", "--plugin-url", "https://plugins.test/a.zip?sig=hush"], "in a file"),
        (["-p", "--mcp-config", '{"mcpServers": {}}'], "in a file"),
        (["-p", "--settings", '{"env": {"A": "b"}}'], "in a file"),
    ],
)
def test_a_launch_that_cannot_safely_be_recorded_is_not(args, fix):
    with pytest.raises(WarmlineError, match=fix):
        enrol(["/bin/true", *args], 60, None)
    assert enrolment_paths() == []


def test_the_launcher_runs_the_turn_all_the_same():
    argv = [sys.executable, "-m", "warmline", "run", "sh", "-c", "cat; exit 7"]

    result = subprocess.run(argv, input="piped", capture_output=True, text=True)

    assert (result.returncode, result.stdout) == (7, "piped")
    assert "not kept warm" in result.stderr


def test_a_pipe_is_left_for_the_client_to_read(tmp_path):
    client = tmp_path / "claude"
    client.write_text('#!/bin/sh\nfor last; do :; done\ncat "$last"\n')
    client.chmod(0o755)
    argv = [sys.executable, "-m", "warmline", "run", client, "-p", "--mcp-config", "/dev/stdin"]

    result = subprocess.run(argv, input="{}", capture_output=True, text=True)

    assert result.stdout == "{}"
    assert "is a pipe" in result.stderr


def test_a_launch_that_is_not_recorded_ends_the_enrolment_of_the_one_before(resume):
    with pytest.raises(WarmlineError):
        enrol(["claude", "-p", "-r", resume.session, "--mcp-config", "{}"], 60, None)

    assert enrolment_paths() == []


def test_a_turn_that_went_round_the_launcher_gets_no_probe(resume):
    resume.request()
    resume.idle(100)
    TendedDriver.request(resume, read=TOKENS)
    resume.idle(400)
    assert resume.sent == []
    assert "not launched with" in last_decision()["detail"]

    resume.request()
    resume.idle(400)
    assert len(resume.sent) == 1


def test_no_secret_is_recorded_and_none_goes_to_another_sessions_endpoint(monkeypatch):
    secrets = {
        "ANTHROPIC_API_KEY": "hush-1",
        "ANTHROPIC_CUSTOM_HEADERS": "X: hush-2",
        "ANTHROPIC_BASE_URL": "https://gateway.test/v1/hush-3",
        "HTTPS_PROXY": "http://me:hush-4@proxy.test",
        "CLAUDE_CODE_SOMETHING_NEW": "hush-5",
    }
    for name, value in {**secrets, "ENABLE_TOOL_SEARCH": "false"}.items():
        monkeypatch.setenv(name, value)
    recorded = record(os.environ)
    monkeypatch.delenv("ENABLE_TOOL_SEARCH")
    monkeypatch.setenv("ANTHROPIC_MODEL", "the daemon's own")

    assert "hush" not in repr(recorded)
    env = restore(recorded)
    assert env.items() >= {**secrets, "ENABLE_TOOL_SEARCH": "false"}.items()
    assert "ANTHROPIC_MODEL" not in env
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another workspace's")
    with pytest.raises(WarmlineError, match="ANTHROPIC_API_KEY"):
        restore(recorded)


@pytest.mark.parametrize(
    ("version", "search", "name", "text", "refuses"),
    [
        ("2.1.358", "true", "CLAUDE.md", "Be brief.", None),
        ("2.1.258", "true", "CLAUDE.md", "Be brief.", "CLAUDE.md"),
        ("2.1.258", "true", ".claude/skills/a/SKILL.md", "Do.", "SKILL.md"),
        ("2.1.358", "true", ".mcp.json", '{"mcpServers": {"a": {}}}', None),
        ("2.1.358", "false", ".mcp.json", '{"mcpServers": {"a": {}}}', "MCP servers"),
        ("2.1.358", "true", ".claude/settings.json", '{"model": "haiku"}', "setting model"),
        (
            "2.1.358",
            "true",
            ".claude/settings.json",
            '{"permissions": {"deny": ["Bash(rm)"]}}',
            None,
        ),
        ("2.1.358", "true", "../claude", "#!/bin/sh\n", "Claude Code itself"),
    ],
)
def test_it_refuses_only_for_what_enters_that_clients_prefix(
    resume, world, monkeypatch, version, search, name, text, refuses
):
    monkeypatch.setenv("ENABLE_TOOL_SEARCH", search)
    monkeypatch.setattr(resume_module, "_day", lambda at: 1)  # the test may run at midnight
    resume.script.version = version
    resume.request()
    (world.project / name).parent.mkdir(parents=True, exist_ok=True)
    (world.project / name).write_text(text)
    resume.idle(400)

    assert len(resume.sent) == (0 if refuses else 1)
    assert not refuses or refuses in last_decision()["detail"]


def test_the_baseline_is_the_latest_launch_and_not_the_last_check(resume, world):
    resume.request()
    resume.idle(100)
    (world.config / "settings.json").write_text('{"model": "opus"}')
    resume.request(read=TOKENS)
    resume.idle(400)

    assert len(resume.sent) == 1


def test_one_miss_names_what_differed_and_holds_until_the_launch_changes(resume, world):
    resume.request()
    (world.project / "CLAUDE.md").write_text("Be brief.")
    resume.answer = "miss"
    resume.idle(400)
    assert "CLAUDE.md" in last_decision()["detail"]

    resume.request()
    resume.idle(400)
    assert len(resume.sent) == 1

    resume.flags = ["--effort", "low"]
    resume.request()
    resume.idle(400)
    assert len(resume.sent) == 2


@pytest.mark.parametrize("ending", [lambda: {"for_s": 100}, lambda: {"while_pid": dead_pid()}])
def test_no_client_is_started_for_an_enrolment_that_has_ended(resume, ending):
    resume.request()
    resume.launch(**ending())
    resume.idle(400)

    assert (resume.sent, resume.thread.halt) == ([], Reason.CLOSED)


def test_agents_that_run_side_by_side_put_off_neither_each_other_nor_their_owner(world):
    person = PluginDriver(world)
    person.request()
    agents = [ResumeDriver(world, Script(n, ttl="5m"), program=f"claude{n}") for n in range(8)]
    for agent in agents:
        agent.request()

    threads = warmline_json("status")["threads"]
    assert [thread["decision"]["reason"] for thread in threads] == ["worth_it"] * 9


def test_a_lock_that_the_killed_probe_held_is_cleared(resume, world):
    resume.request()
    lock = world.config / ".claude.json.lock"
    resume.does = f"mkdir {lock}\n" + (world.folder / "claude.does").read_text()
    resume.idle(400)

    assert (len(resume.sent), lock.exists()) == (1, False)


def test_unenrol_ends_one(resume):
    assert warmline("unenrol", "nothing").exit_code == 2
    assert warmline("unenrol", resume.session[:6]).exit_code == 0
    assert not enrolment_path(resume.session).exists()


def test_the_whole_process_group_is_killed_at_the_first_usage(resume, world):
    resume.request()
    prints = (world.folder / "claude.does").read_text()
    resume.does = f'sleep 600 & echo $! > "$0.child"\n{prints}wait\n'
    resume.idle(400)

    assert [beat.outcome for beat in resume.beats] == [BeatOutcome.HIT]
    child = int((world.folder / "claude.child").read_text())
    wait_for(lambda: process_start(child) is None)


def test_a_refusal_costs_nothing_and_is_tried_again_until_time_runs_out(resume):
    resume.request()
    resume.does = """echo '{"type": "result", "api_error_status": 429}'"""
    resume.idle(900)

    assert {(beat.status, beat.cost_usd) for beat in resume.beats} == {(429, 0)}
    assert 1 < len(resume.beats) < 10
    assert resume.thread.halt is Reason.THROTTLED


def test_beat_sends_one_now_but_never_to_a_cold_cache(resume, world):
    resume.request()
    world.now += 30
    assert warmline_json("beat", resume.session[:8])["usage"]["cache_read"] == TOKENS

    world.now += 400
    late = warmline("beat", resume.session)
    assert (late.exit_code, late.stdout) == (1, "No beat: the cache has expired.\n")
    assert len(resume.beats) == 1
    assert warmline("beat", "no-such").exit_code == 2


def test_beat_and_unenrol_take_the_name_that_a_launch_gave(resume, world):
    enrol(["/bin/true", "-p", "--name", "Nightly review"], 60, None)
    [session] = warmline_json("log")["names"]
    assert warmline("beat", "nightly review", "--json").stdout.count(session) == 1
    assert session in warmline("unenrol", "Nightly review").stdout


def test_beat_takes_a_name_that_only_the_transcript_has(resume, world):
    resume.request()
    [transcript] = client_config_dirs()[0].glob("projects/*/*.jsonl")
    rows = (
        {"type": kind, key: "nightly", "sessionId": resume.session}
        for kind, key in [("custom-title", "customTitle"), ("agent-name", "agentName")]
    )
    transcript.write_text("".join(f"{json.dumps(row)}\n" for row in rows) + transcript.read_text())
    world.now += 30
    assert warmline_json("beat", "nightly")["session"] == resume.session
