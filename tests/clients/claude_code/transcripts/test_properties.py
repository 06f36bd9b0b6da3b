"""However the bytes arrive, the result is that of one clean scan; and no bytes crash the reader.

WARMLINE_FUZZ=20000 runs that many examples of each.
"""

import json
import os
import tempfile
from pathlib import Path
from random import Random
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from warmline.analysis.audit import audit
from warmline.analysis.timeline import timeline
from warmline.clients.claude_code.transcripts import chain
from warmline.clients.claude_code.transcripts.demo import Script, tool_call
from warmline.clients.registry import open_history
from warmline.history.collapses import Beats
from warmline.history.reader import Scope
from warmline.providers.registry import PriceBook
from warmline.views.audit import render_audit
from warmline.views.timeline import render_timeline

pytestmark = pytest.mark.usefixtures("with_cursors")

thorough = settings(max_examples=int(os.environ.get("WARMLINE_FUZZ", 60)))
seeds = st.integers(0, 2**32)
ODD_VALUES = [
    None,
    True,
    -1,
    1.5,
    10**30,
    "",
    "\ud83d",
    "0001-01-01T00:00:00+23:00",
    [],
    [[]],
    {},
    {"type": 1},
]


def session(random, parent=None):
    """Prompts, tools, rewinds, compactions, recorded requests and relayed rows, at random."""
    script = Script(random.random(), parent=parent).prompt().reply(20_000)
    relayed = Script(random.random(), parent=script)
    for _ in range(random.randrange(14)):
        match random.randrange(9):
            case 0:
                script.tip = random.choice([row["uuid"] for row in script.rows if "uuid" in row])
            case 1:
                script.compact()
            case 2:
                script.ttl = random.choice(["5m", "1h"])
            case 3:
                for row in relayed.prompt().reply(9000, read=0).rows[-2:]:
                    script.add("progress", data={"agentId": relayed.agent, "message": row})
        script.prompt(random.choice([5, 400, 4000]), "é → 😀")
        if random.random() < 0.5:
            script.send({"tools": [{"name": random.choice("ab")}]}, [random.choice("xy")], {})
        passes = [
            {"type": kind, "input_tokens": 5, "output_tokens": 1}
            for kind in ("message", "fallback_message")
        ]
        script.reply(
            read=random.choice([None, None, 0]),
            content=[tool_call("Read")] * random.randint(1, 3),
            usage=random.choice([{}, {}, {"cache_creation": None}, {"iterations": passes}]),
        )
    return script


def roughened(random, script):
    rows = script.text().encode().splitlines(keepends=True)
    for _ in range(random.randrange(3)):
        at = random.randrange(len(rows))
        match random.randrange(4):
            case 0:
                rows[at] = rows[at][: random.randrange(len(rows[at]) + 1)]
            case 1:
                rows[at] = b"\0" * 20 + rows[at]
            case 2:
                rows[at : at + 2] = rows[at : at + 2][::-1]
            case 3:
                rows[at] = b""
    return b"".join(rows)


def outcome(folder, indexed):
    with open_history([folder], indexed=indexed) as history:
        result = audit(history, PriceBook(), Beats(), Scope(), "day")
        assert history.warnings == []
        return result, list(history.requests())


@thorough
@given(seeds)
@pytest.mark.slow
def test_any_split_and_order_of_appends_gives_the_result_of_one_scan(seed):
    random = Random(seed)
    main = session(random)
    whole = roughened(random, main)
    fork = whole[: random.randrange(len(whole) + 1)] + b"\n" + session(random).text().encode()
    left = {"main": whole, "fork": fork, "agent": roughened(random, session(random, main))}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (
            patch.dict(os.environ, WARMLINE_HOME=f"{name}/state"),
            patch.object(chain, "STEPS_KEPT", random.choice([2, chain.STEPS_KEPT])),
            patch("warmline.history.lines.BLOCK_BYTES", random.choice([1, 700, 5000])),
        ):
            while left:
                file = random.choice(sorted(left))
                size = random.choice([1, 300, 2000, 9000, left[file].find(b"\n", 900)])
                with (folder / f"{file}.jsonl").open("ab") as opened:
                    opened.write(left[file][:size])
                left[file] = left[file][size:]
                if not left[file]:
                    del left[file]
                appended = outcome(folder, indexed=True)
        assert appended == outcome(folder, indexed=False)


def with_odd_value(random, row):
    holder = row
    while True:
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not holder[key] or not isinstance(holder[key], dict | list) or random.random() < 0.2:
            holder[key] = json.loads(json.dumps(random.choice(ODD_VALUES)))
            return row
        holder = holder[key]


@thorough
@given(seeds, st.lists(st.binary(max_size=20), max_size=4))
@example(253, [])  # a time in the year 1
def test_no_bytes_and_no_values_crash_a_report(seed, junk):
    random = Random(seed)
    rows = json.loads(json.dumps(session(random).rows))
    ids = [row["uuid"] for row in rows if "uuid" in row]
    for row in rows:
        for _ in range(random.choice([0, 0, 1, 3])):
            with_odd_value(random, row)
        if random.random() < 0.1:
            row[random.choice(["uuid", "parentUuid"])] = random.choice(ids)
    data = bytearray("".join(json.dumps(row) + "\n" for row in rows).encode())
    for piece in junk:
        at = random.randrange(len(data) + 1)
        data[at : at + random.randrange(40)] = piece
    with tempfile.TemporaryDirectory() as name:
        Path(name, "a.jsonl").write_bytes(data)
        with open_history([Path(name)], indexed=False) as history:
            result = audit(history, PriceBook(), Beats(), Scope(), "day")
            requests = list(history.requests())
            assert (result.requests, history.warnings) == (len(requests), [])
            assert all(each.lost_tokens >= 2000 for each in result.collapses)
            msgspec.json.encode(result)
            render_audit(result, 10)
            if requests:
                render_timeline(timeline(history, "", PriceBook(), []), show_all=True)
