"""`doctor --fix` against the real client: what it then sends, and the bill of a twin day."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.api import tool_call
from tests.support.bill import bill_usd
from tests.support.cache import weighing

pytestmark = pytest.mark.e2e

SERVER = Path(__file__).parents[1] / "support" / "mcp_server.py"
MODEL = "claude-opus-4-8"
PREFIX_RULES = {"unused-tools", "unused-skills", "unused-agents", "unused-mcp"}


def work(machine, steps, growth=1400):
    """One session on an empty cache. Its summaries are as large as public sessions' restarts."""
    api, left = machine.api, iter(range(steps, -1, -1))
    api.cache.entries.clear()
    api.calls.clear()

    def message(call):
        reply = type(api).message(api, call)
        if "TEXT ONLY" in call.last_said:
            call.usage["output_tokens"] = 5000
            reply["content"] = [{"type": "text", "text": f"<summary>{weighing(30_000)}</summary>"}]
        elif call.body.get("tools") and (step := next(left)):
            read = tool_call("Read", file_path=str(machine.project / "notes"), limit=step)
            reply["content"] = [{"type": "text", "text": weighing(growth)}, read]
            reply["stop_reason"] = "tool_use"
        return reply

    api.message = message
    (machine.project / "notes").write_text("A note.")
    machine.run("claude", "-p", "Work.", "--model", MODEL, patience_s=240)
    return list(api.turns)


def size(call):
    return call.read + call.written + call.usage["input_tokens"]


def fix(machine, rule):
    [proposal] = machine.warmline_json("doctor", "--fix", rule, "--yes")["proposals"]
    return proposal["finding"]


def test_each_fix_saves_what_was_forecast_and_an_undo_takes_it_back(new_machine):
    machine = new_machine()
    (machine.config / "agents").mkdir()
    agent = f"---\nname: critic\ndescription: {'Finds fault. ' * 200}\n---\nFind fault."
    (machine.config / "agents" / "critic.md").write_text(agent)
    state = json.loads((machine.config / ".claude.json").read_text())
    tools = [f"{'long_' * 8}{number}" for number in range(60)]
    server = {"command": sys.executable, "args": [str(SERVER), *tools]}
    (machine.config / ".claude.json").write_text(json.dumps(state | {"mcpServers": {"db": server}}))
    plain = work(machine, 200)

    window, *trims = (fix(machine, rule) for rule in ("compaction-window", *PREFIX_RULES))
    fixed = work(machine, 200)

    freed = sum(piece["tokens"] for each in trims for piece in each["pieces"])
    assert size(plain[0]) - size(fixed[0]) == pytest.approx(freed, rel=0.05)
    [compaction] = [index for index, call in enumerate(fixed) if "TEXT ONLY" in call.last_said]
    assert size(fixed[compaction]) == pytest.approx(200_000, rel=0.03)
    # Up to the compaction, the twins differ only in their prefix.
    trimmed_usd = bill_usd(plain[:compaction]) - bill_usd(fixed[:compaction])
    forecast_usd = sum(each["week_usd"] for each in trims)
    assert trimmed_usd == pytest.approx(forecast_usd * compaction / 200, rel=0.2)
    compacted_usd = bill_usd(plain) - bill_usd(fixed) - trimmed_usd * 200 / compaction
    assert compacted_usd == pytest.approx(window["week_usd"], rel=0.2)

    machine.warmline("doctor", "--undo", "--yes")
    again = work(machine, 3, growth=100_000)
    assert again[0].body["tools"] == plain[0].body["tools"]
    assert size(again[0]) == pytest.approx(size(plain[0]), abs=20)
    assert size(again[-1]) > 300_000
