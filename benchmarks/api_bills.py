"""What faulty API programs pay: as written, with LiteLLM's marker injection, and with warmline.

    scripts/install_peers && python -m benchmarks.api_bills

The bills are simulated, by the tests' stand-in API. warmline and LiteLLM are the real libraries.
LiteLLM marks the system prompt and the last message. It does nothing in a pause, so its requests
are recorded at once and billed at the program's own times.
"""

import json
import logging
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from unittest.mock import patch

import anthropic

from tests.support.agents import AgentApi, World
from tests.support.bill import bill_usd
from tests.support.client import KEY
from tests.support.peers import OFFLINE, PYTHON
from tests.support.programs import (
    HOUR,
    coding_agent,
    extraction,
    help_desk,
    jury,
    plain_bill_usd,
    play,
)
from warmline.sdk import keep_warm, worker

SLOW = {"tasks": 4, "turns": 12, "slow_turns": (3, 8)}
PROGRAMS = {
    "agent, slow tools": coding_agent(**SLOW),
    "agent, no markers": coding_agent(**SLOW, head=None, tail=None),
    "agent, system marker only": coding_agent(**SLOW, tail=None),
    "agent, shuffled tools": coding_agent(**SLOW, shuffles=True),
    "agent, 23 blocks a turn": coding_agent(**SLOW, notes=22),
    "agent, needless 1h": coding_agent(4, 12, head=HOUR, tail=HOUR),
    "agent, timestamp": coding_agent(**SLOW, clock=True),
    "chatbot, thin traffic": help_desk(),
    "parallel questions": jury(),
    "batch that is never read": extraction(60),
}
THROUGH_LITELLM = """
import asyncio, json, sys, litellm

async def main(url, key):
    points = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
    for body in json.load(sys.stdin):
        body["model"] = "anthropic/" + body["model"]
        await litellm.anthropic.messages.acreate(
            **body, api_base=url, api_key=key, cache_control_injection_points=points
        )

asyncio.run(main(*sys.argv[1:]))
"""


def through_litellm(steps: list) -> list:
    """The steps, with the bodies that LiteLLM sends."""
    with AgentApi() as api, tempfile.TemporaryDirectory() as home:
        api.answer = lambda body, headers: super(AgentApi, api).answer(body, headers)
        subprocess.run(
            [PYTHON, "-c", THROUGH_LITELLM, api.url, KEY],
            input=json.dumps([step.body for step in steps]).encode(),
            env={"HOME": home, **OFFLINE},
            check=True,
        )
        return [replace(s, body=call.body) for s, call in zip(steps, api.calls, strict=True)]


def warmline_usd(steps: list, repair: bool) -> tuple[float, float]:
    """The bill, and the saving that the ledger claims."""
    with AgentApi() as api, tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, CLAUDE_CONFIG_DIR=home, WARMLINE_HOME=home)
        worker.restart()
        world = World(api)
        client = keep_warm(anthropic.Anthropic(**world.options), repair=repair)
        with patch.object(time, "time", world.now), client:
            play(world, client, steps)
            booked_usd = world.totals.net_usd
            worker.current_worker().close()
        return bill_usd(api.calls), booked_usd


def main() -> None:
    logging.getLogger("warmline").setLevel(logging.ERROR)
    injected = iter(through_litellm([step for steps in PROGRAMS.values() for step in steps]))
    columns = "plain", "LiteLLM", "default", "repair", "booked"
    print(f"{'':28}", *(f"{each:>9}" for each in columns))
    rows = {
        name: (
            plain_bill_usd(steps),
            plain_bill_usd([next(injected) for _ in steps]),
            warmline_usd(steps, repair=False)[0],
            *warmline_usd(steps, repair=True),
        )
        for name, steps in PROGRAMS.items()
    }
    rows["all"] = tuple(map(sum, zip(*rows.values(), strict=True)))
    for name, row in rows.items():
        print(f"{name:28}", *(f"{usd:9.2f}" for usd in row))


if __name__ == "__main__":
    main()
