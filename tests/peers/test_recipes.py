"""The code of each recipe in the manual waits for an 8-minute build, with warmline and without."""

import json
import os
import re
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.api import tool_call
from tests.support.bill import bill_usd
from tests.support.cache import weighing
from tests.support.client import wait_for
from tests.support.nginx import EXAMPLE, needs_nginx, nginx_command
from tests.support.peers import PEERS, PYTHON
from warmline.store import ledger, threads
from warmline.store.database import reading

pytestmark = pytest.mark.e2e

PAGE = Path(__file__).parents[2] / "docs" / "api-programs.md"
PROXY = "http://127.0.0.1:8787"
TOKENS = 100_000
TASK = f"This project {weighing(TOKENS)}. Build it."
PAUSE_S = 480
BEAT_DUE_S = 281  # just before the earliest time for a first beat
BUILD = "#!/bin/sh\ntouch begun\nuntil [ -e built ]; do sleep 0.1; done\necho Done.\n"
ASK = """
import { ask } from "./recipe.mjs";
console.log(JSON.stringify((await ask(JSON.parse(process.argv[1]))).content));
"""


def recipe(heading):
    """The first block of code under this heading."""
    section = PAGE.read_text().partition(f"\n### {heading}\n")[2]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]


def without_warmline(code, machine):
    return code.replace(PROXY, machine.api.url).replace("keep_warm(", "(")


# Each of these three starts a conversation, and returns the function that ends its build.


def in_python(machine, code):
    machine.api.replies[TASK] = [tool_call("build")]
    path = machine.write(machine.project / "agent.py", code)
    return during_a_build(machine, *machine.on_the_clock(PYTHON, path, TASK))


def in_opencode(machine, code):
    machine.api.replies[TASK] = [tool_call("shell", command="./build.sh", timeout=600_000)]
    machine.write(".config/opencode/opencode.json", code)
    return during_a_build(machine, "opencode", "run", "--standalone", TASK)


def in_typescript(machine, code, task=TASK, **env):
    """Each request has a process of its own, and none is alive during the pause."""
    machine.api.replies[TASK] = [call := tool_call("build")]
    machine.write(machine.project / "recipe.mjs", code)
    if not (modules := machine.project / "node_modules").exists():
        modules.symlink_to(PEERS / "node_modules")

    def ask(*contents):
        roles = ("user", "assistant", "user")
        messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
        node = ["node", "--input-type=module", "--eval", ASK, json.dumps(messages)]
        return json.loads(machine.run(*node, **env).stdout)

    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Done."}
    return partial(ask, task, ask(task), [result])


def during_a_build(machine, *argv):
    machine.write(machine.project / "build.sh", BUILD).chmod(0o755)
    program = machine.start(*argv)
    program.run_until((machine.project / "begun").exists)

    def end():
        (machine.project / "built").touch()
        program.wait()

    return end


def start_proxy(machine, port, state):
    proxy = [sys.executable, "-m", "warmline", "proxy", "--upstream", machine.api.url]
    machine.serve(port, *machine.on_the_clock(*proxy, "--port", port), WARMLINE_HOME=state)


def read(state, query, *args):
    with patch.dict(os.environ, WARMLINE_HOME=str(state)), reading() as db:
        return query(db, *args)


def pause(machine, *states):
    """Let 8 minutes pass. The clock stops for the beat of each ledger's one conversation."""
    calls = machine.api.turns
    for call, state in zip(calls, states, strict=False):
        wait_for(partial(read, state, threads.all_threads))
        machine.clock.skip_to(call.start + BEAT_DUE_S)
        wait_for(lambda s=state: [beat for beat in read(s, ledger.beats) if beat.usage])
    machine.clock.skip_to(calls[-1].start + PAUSE_S)


def check_the_books(warm, cold, *states):
    """Each ledger's conversation had a beat and hit, where its twin missed."""
    count = len(states)
    assert len(warm.api.turns) == len(cold.api.turns) == 2 * count
    assert [call.read > TOKENS for call in warm.api.turns[count:]] == [True] * count
    assert [call.read for call in cold.api.turns[count:]] == [0] * count
    assert (len(warm.api.beats), len(cold.api.beats)) == (count, 0)
    totals = [partial(read, state, ledger.totals, warm.clock.now()) for state in states]
    wait_for(lambda: all(each().saved_usd for each in totals))
    # OpenCode also asks for a title, the same on both machines, from a model with no price here.
    saved_usd = bill_usd(cold.api.turns) - bill_usd(warm.api.turns + warm.api.beats)
    assert saved_usd > 0.4 * count
    assert sum(each().net_usd for each in totals) == pytest.approx(saved_usd, abs=0.001)


@pytest.mark.parametrize(
    ("heading", "begin"),
    [
        ("pydantic-ai", in_python),
        ("LangChain", in_python),
        ("LiteLLM", in_python),
        ("TypeScript SDK", in_typescript),
        ("OpenCode", in_opencode),
    ],
)
def test_a_recipe_turns_a_miss_into_a_hit(new_machine, heading, begin):
    warm, cold, code = new_machine(), new_machine(), recipe(heading)
    if PROXY in code:
        start_proxy(warm, 8787, warm.state)
    end = begin(warm, code)
    pause(warm, warm.state)
    end()

    end = begin(cold, without_warmline(code, cold))
    pause(cold)
    end()

    check_the_books(warm, cold, warm.state)


@needs_nginx
def test_each_of_two_replicas_keeps_its_conversation_warm(new_machine):
    warm, cold, code = new_machine(), new_machine(), recipe("TypeScript SDK")
    states = [warm.home / "first", warm.home / "second"]
    for port, state in zip((8787, 8788), states, strict=True):
        start_proxy(warm, port, state)
    warm.serve(8080, *nginx_command(warm.home, EXAMPLE.read_text()))
    # nginx hashes these keys to the first replica and to the second.
    keys = ["sk-ant-made-up-a", "sk-ant-made-up-b"]

    for machine, its_code, its_states in [
        (warm, code.replace(PROXY, "http://127.0.0.1:8080"), states),
        (cold, without_warmline(code, cold), []),
    ]:
        ends = [in_typescript(machine, its_code, f"{k} {TASK}", ANTHROPIC_API_KEY=k) for k in keys]
        pause(machine, *its_states)
        for end in ends:
            end()

    check_the_books(warm, cold, *states)
