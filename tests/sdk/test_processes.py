"""Whole programs: exit, fork and the example."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import AgentApi
from tests.support.api import tool_call
from tests.support.client import KEY, PATIENCE_S
from tests.support.command import warmline_json
from warmline.store.database import reading
from warmline.store.ledger import beats
from warmline.store.paths import home

ROOT = Path(__file__).parents[2]
PRELUDE = """
import os, sys, time
from tests.support.agents import Agent, World
from types import SimpleNamespace

world = World(SimpleNamespace(url=sys.argv[1]))
time.time = world.now
"""


@pytest.fixture
def api():
    """The programs move their own clocks, so to this one no cache ever expires."""
    with AgentApi() as api:
        yield api


def run(api, program):
    result = subprocess.run(
        [
            sys.executable,
            "-W",
            "error",
            "-W",
            "ignore:This process",
            "-c",
            PRELUDE + program,
            api.url,
        ],
        env={"HOME": str(Path.home()), "WARMLINE_HOME": str(home())},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_a_program_that_exits_at_once_has_its_saving_booked_and_leaves_no_thread(api):
    run(api, "agent = world.agent(); world.sleep(400); agent.answer('Use build.')")
    assert warmline_json("log")["totals"]["saved_usd"] > 0
    assert not warmline_json("status")["threads"]


@pytest.mark.slow
def test_exit_gives_up_on_a_beat_that_hangs_which_stays_booked(api):
    program = """
import threading
begun = threading.Event()

def hang(request, call_next):
    if request.json["max_tokens"] == 0:
        begun.set()
        time.sleep(3600)
    return call_next(request)

Agent(world.client.with_middleware(hang)).ask()
world.jump(281)
begun.wait()
"""
    run(api, program)
    with reading() as db:
        assert [(beat.outcome, beat.cost_usd > 0) for beat in beats(db)] == [("unconfirmed", True)]


@pytest.mark.slow
def test_a_forked_child_beats_its_own_conversations_and_not_its_parents(api):
    program = """
world.agent(say="Use build. Parent")
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
else:
    world = World(world.api)
    time.time = world.now
    world.agent(say="Use build. Child")
world.sleep(290)
"""
    run(api, program)
    assert [re.search("Parent|Child", beat.last_said)[0] for beat in api.beats] == [
        "Child",
        "Parent",
    ]


@pytest.mark.slow
def test_a_program_that_makes_no_call_has_only_a_timer_which_a_fork_ends(api):
    names = "print(*(each.name for each in threading.enumerate()))"
    program = f"import threading; {names}; os.fork() or os._exit(0); {names}"
    assert run(api, program) == "MainThread warmline-unused\nMainThread\n"
    assert not home().exists()


def test_the_example_keeps_its_cache_warm_through_its_slow_tool(world, monkeypatch, capsys):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", world.api.url)
    monkeypatch.setattr(sys, "argv", ["slow_tool.py"])
    world.api.replies["Run the tests"] = [tool_call("run_tests")]
    main = runpy.run_path(ROOT / "examples" / "slow_tool.py")["main"]
    main.__globals__["time"] = world  # whose sleep moves the clock
    main()

    first, beat, back = world.api.calls
    assert back.read == beat.read == first.written > 10_000
    assert f"{back.read:,} tokens read" in capsys.readouterr().out
    assert world.totals.net_usd > 0


@pytest.mark.slow
def test_a_multiprocessing_child_has_its_saving_booked_and_leaves_no_thread(api):
    program = """
import multiprocessing

def work():
    agent = world.agent()
    world.sleep(400)
    agent.answer("Use build.")

multiprocessing.get_context("fork").Process(target=work).start()
"""
    run(api, program)
    assert warmline_json("log")["totals"]["saved_usd"] > 0
    assert not warmline_json("status")["threads"]
