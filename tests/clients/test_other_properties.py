"""The readers of Codex, OpenCode and pi give one result however a history is split or damaged."""

import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.command import warmline_json
from tests.support.other_clients import (
    Turn,
    codex_rows,
    lines,
    opencode_messages,
    pi_rows,
    save,
    save_codex,
    save_opencode,
    save_pi,
)
from warmline.clients.registry import CLIENTS
from warmline.history.client import Transcript, pack_transcript, unpack

pytestmark = pytest.mark.usefixtures("with_cursors")

quick = settings(
    max_examples=int(os.environ.get("WARMLINE_FUZZ", 25)), suppress_health_check=list(HealthCheck)
)
turns = st.lists(
    st.builds(
        Turn,
        at=st.integers(0, 10_000),
        prompt_tokens=st.integers(50_000, 60_000),
        read=st.sampled_from([0, 50_000]),
        model=st.sampled_from(["gpt-5.5", "claude-opus-4-6", "gemini-2.5-pro", "local"]),
        effort=st.sampled_from(["low", "high"]),
        follows_compaction=st.booleans(),
    ),
    min_size=1,
    max_size=5,
    unique_by=lambda turn: turn.at,
).map(sorted)
ODD_VALUES = [None, True, -1, 1e300, 10**30, "", "\ud83d", "a/\0", [], [1], {}, {"type": 1}]
ROWS = {
    "codex": lambda turns, is_new: codex_rows(turns, has_records=is_new),
    "pi": lambda turns, is_new: pi_rows(turns, is_tree=is_new),
}


def start_anew():
    for folder in (".codex", ".pi", ".local", "warmline"):
        shutil.rmtree(Path.home() / folder, ignore_errors=True)


def spoil(record, random):
    """Gives one field, at any depth, an odd value."""
    key = random.choice(list(record))
    if isinstance(record[key], dict) and record[key] and random.random() < 0.8:
        spoil(record[key], random)
    else:
        record[key] = random.choice(ODD_VALUES)


def scramble(data, random):
    at = random.randrange(len(data))
    return data[:at] + random.randbytes(random.randrange(9)) + data[at + random.randrange(30) :]


@pytest.mark.parametrize("name", ROWS)
@quick
@given(turns=turns, is_new=st.booleans(), random=st.randoms(use_true_random=False))
def test_any_split_and_any_appends_give_the_result_of_one_reading(name, turns, is_new, random):
    client, data = CLIENTS[name], lines(ROWS[name](turns, is_new))
    whole = client.read(str(save("log.jsonl", data)), None)
    assert len(whole.requests) == len(turns)
    cuts = [random.randrange(len(data)) for _ in range(4)] + [data.index(b"\n", len(data) // 2)]
    earlier = None
    with patch("warmline.history.lines.BLOCK_BYTES", random.choice([1, 300, 5000])):
        for cut in [*sorted(cuts), len(data)]:
            latest = client.read(str(save("log.jsonl", data[:cut])), earlier)
            earlier = unpack(pack_transcript(latest), Transcript)
            earlier.cursor = latest.cursor
    assert pack_transcript(latest) == pack_transcript(whole)


@quick
@given(turns=turns, version=st.sampled_from([1, 2]), cut=st.integers(0, 10))
def test_opencode_read_as_it_grows_gives_the_result_of_one_reading(turns, version, cut):
    start_anew()
    messages = list(opencode_messages(turns, version))
    for piece in (messages[:cut], messages[cut:]):
        save_opencode(piece, version)
        grown = warmline_json("audit")
    shutil.rmtree(Path.home() / "warmline")
    assert (grown, grown["requests"]) == (warmline_json("audit"), len(turns))


@pytest.mark.parametrize("name", [*ROWS, "opencode"])
@quick
@given(turns=turns, is_new=st.booleans(), random=st.randoms(use_true_random=False))
def test_odd_values_and_stray_bytes_spoil_only_their_own_rows(name, turns, is_new, random):
    start_anew()
    if name == "opencode":
        messages = json.loads(json.dumps(list(opencode_messages(turns, 1 + is_new))))
        spoil(random.choice(messages)[1], random)
        victim = random.choice(messages)
        victim[1] = scramble(json.dumps(victim[1]).encode(), random)
        save_opencode(messages, 1 + is_new)
    else:
        rows = json.loads(json.dumps(ROWS[name](turns, is_new)))
        path = (save_codex if name == "codex" else save_pi)(rows)
        spoil(random.choice(rows), random)
        path.write_bytes(scramble(lines(rows), random))
    assert abs(warmline_json("audit")["requests"] - len(turns)) <= 3
