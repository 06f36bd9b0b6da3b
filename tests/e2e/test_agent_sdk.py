"""A program on the real Agent SDK, with its bundled client."""

import sys

import pytest

from tests.support.pauses import BIG_PROMPT, SPEED_5M, is_full_hit, is_rewrite

pytestmark = pytest.mark.e2e
PROGRAM = """
import asyncio, sys
import warmline
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

async def converse(name, **options):
    options = ClaudeAgentOptions(model="claude-opus-5-6", system_prompt=name, **options)
    async with ClaudeSDKClient(options) as client:
        for prompt, pause_s in ((sys.argv[1], 8 * 60), ("I am back", 40)):
            await client.query(f"{name}: {prompt}")
            async for _ in client.receive_response():
                pass
            await asyncio.sleep(pause_s)

async def main():
    await asyncio.gather(%s)

asyncio.run(main())
"""


def run_conversations(machine, **conversations):
    """Returns the two turns of each conversation, which are 8 minutes apart."""
    calls = ", ".join(f"converse({name!r}, {options})" for name, options in conversations.items())
    machine.run(sys.executable, "-c", PROGRAM % calls, BIG_PROMPT, patience_s=120)
    return [[t for t in machine.api.turns if f"{name}: " in t.last_said] for name in conversations]


def test_one_line_keeps_a_pause_warm_beside_a_control_that_misses(new_machine):
    machine = new_machine(speed=SPEED_5M)
    (machine.home.with_name("bin") / "claude").unlink()

    (first, back), (_, control_back) = run_conversations(
        machine,
        kept="setting_sources=[], plugins=[warmline.plugin()]",
        control="setting_sources=[]",
    )

    assert (is_full_hit(back, first), is_rewrite(control_back)) == (True, True)
    totals = machine.warmline_json("log")["totals"]
    assert (len(machine.api.beats), totals["beats"], totals["net_usd"] > 0) == (1, 1, True)
    assert not (machine.state / "marketplace").exists()


def test_a_program_that_also_loads_the_installed_plugin_is_beaten_once(installed):
    machine = installed(speed=SPEED_5M)

    [(first, back)] = run_conversations(
        machine, both="setting_sources=['user'], plugins=[warmline.plugin()]"
    )

    assert (is_full_hit(back, first), len(machine.api.beats)) == (True, 1)
