"""The main job, with the real interactive client. Each control has no warmline, and misses."""

import json

import pytest

from tests.support.api import tool_call
from tests.support.cache import weighing
from tests.support.client import wait_for
from tests.support.pauses import (
    BIG_PROMPT,
    ONE_HOUR,
    SPEED_1H,
    SPEED_5M,
    idle_until,
    is_full_hit,
    is_rewrite,
    start_big_session,
    start_huge_session,
    wait_for_reason,
)

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize(
    ("minutes", "options"),
    [(8, {"speed": SPEED_5M}), (100, {"speed": SPEED_1H, **ONE_HOUR})],
    ids=["8 minutes on 5m", "100 minutes on 1h"],
)
def test_a_pause_past_the_ttl_ends_in_a_full_hit(installed, new_machine, minutes, options):
    machine, control = installed(**options), new_machine(**options)
    session, first = start_big_session(machine)
    control_session, control_first = start_big_session(control)
    session.wait_to_show("warm, next beat")

    idle_until(machine, first, minutes)
    back = session.say("I am back")
    idle_until(control, control_first, minutes)

    assert is_full_hit(back, first)
    assert is_rewrite(control_session.say("I am back"))
    [beat] = machine.api.beats
    assert is_full_hit(beat, first)
    assert len(back.body["messages"]) == len(control.api.turns[-1].body["messages"])
    transcripts = "".join(path.read_text() for path in machine.config.glob("projects/*/*.jsonl"))
    assert "I am back" in transcripts
    assert "keep-warm" not in transcripts + str(back.body)

    session.wait_to_show("1 beat, net $")
    log = machine.warmline_json("log")
    assert [row["usage"]["cache_read"] for row in log["beats"]] == [beat.read]
    assert [gap["outcome"] for gap in log["gaps"]] == ["hit"]
    assert log["totals"]["net_usd"] == pytest.approx(1.14 if minutes == 100 else 0.69, abs=0.01)


def asking_to_touch(*words):
    return [
        *({"type": "text", "text": text} for text in words),
        tool_call("Bash", command="touch it"),
    ]


def test_an_open_dialog_is_kept_warm_and_left_unanswered(installed, new_machine):
    machine, bare, control = *(installed(speed=SPEED_5M) for _ in "ab"), new_machine(speed=SPEED_5M)
    sessions = []
    for each in (machine, bare, control):
        each.api.replies["Go on"] = asking_to_touch() if each is bare else asking_to_touch("On it.")
        session, _ = start_big_session(each)
        sessions.append((session, session.say("Go on")))
        session.wait_to_show("Do you want to proceed?")

    for session, asked in sessions:
        idle_until(session.machine, asked, 12)
        assert "Do you want to proceed?" in session.screen
        assert not (session.machine.project / "it").exists()
        session.press("Enter")
        wait_for(lambda session=session: len(session.api.turns) == 3)

    assert is_full_hit(machine.api.turns[2], machine.api.turns[1])
    assert is_full_hit(bare.api.turns[2], bare.api.turns[0])
    assert len(machine.api.beats) == len(bare.api.beats) == 2
    assert is_rewrite(control.api.turns[2])


def test_a_prompt_that_a_beat_cannot_reach_gets_none(installed):
    machine = installed(speed=SPEED_5M)
    machine.api.replies[BIG_PROMPT] = asking_to_touch()
    _, first = start_big_session(machine)

    idle_until(machine, first, 5)

    wait_for_reason(machine, "not_cached")
    assert not machine.api.beats


def test_a_half_typed_draft_is_kept(installed, new_machine):
    machine, control = installed(speed=SPEED_5M), new_machine(speed=SPEED_5M)
    sessions = [start_big_session(each) for each in (machine, control)]
    for session, _ in sessions:
        session.type("half a thou")

    returns = []
    for session, first in sessions:
        idle_until(session.machine, first, 7)
        assert len(session.api.turns) == 1
        returns.append(session.say("ght"))

    assert "half a thought" in returns[0].last_said
    assert is_full_hit(returns[0], sessions[0][1])
    assert is_rewrite(returns[1])


def test_a_parent_and_its_blocked_subagent_are_kept_until_the_subagent_ends(installed):
    machine = installed(speed=SPEED_5M, CLAUDE_CODE_DISABLE_BACKGROUND_TASKS="1")
    errand, on_it = f"This errand {weighing(120_000)}", {"type": "text", "text": "On it."}
    machine.api.replies = {
        BIG_PROMPT: [on_it, tool_call("Agent", description="Wait", prompt=errand)],
        errand: [on_it, tool_call("Bash", command="cat pipe", timeout=600_000)],
    }
    machine.run("mkfifo", "pipe")
    _, first = start_big_session(machine, "--allowedTools", "Bash")

    idle_until(machine, first, 7)
    parent, child = machine.warmline_json("status")["threads"]
    assert (parent["waits_on"], child["waits_on"]) == ("a subagent", "a tool")
    assert child["description"] == "Wait"
    (machine.project / "pipe").write_text("done")
    wait_for(lambda: len(machine.api.turns) >= 4)

    child_first, child_back = (call for call in machine.api.turns if call.agent)
    parent_back = [call for call in machine.api.turns if not call.agent][1]
    assert is_full_hit(child_back, child_first)
    assert is_full_hit(parent_back, first)
    assert len(machine.api.beats) == 2

    idle_until(machine, parent_back, 5.5)
    wait_for_reason(machine, "finished")
    assert all(is_full_hit(beat, parent_back) for beat in machine.api.beats[2:])


def test_a_subagent_that_waits_on_its_own_background_shell_is_kept(installed):
    machine = installed(speed=SPEED_5M)
    errand, on_it = f"This errand {weighing(120_000)}", {"type": "text", "text": "On it."}
    machine.api.replies = {
        BIG_PROMPT: [on_it, tool_call("Agent", description="Wait", prompt=errand)],
        errand: [on_it, tool_call("Bash", command="cat pipe", run_in_background=True)],
    }
    machine.run("mkfifo", "pipe")
    _, first = start_big_session(machine, "--allowedTools", "Bash")

    idle_until(machine, first, 7)
    before = [call for call in machine.api.turns if call.agent]
    (machine.project / "pipe").write_text("done")

    woken = wait_for(lambda: [call for call in machine.api.turns if call.agent][len(before) :])
    assert is_full_hit(woken[0], before[-1])
    wait_for_reason(machine, "finished")


def test_the_clock_follows_a_ttl_that_drops_mid_session(installed):
    machine = installed(speed=SPEED_5M, **ONE_HOUR)
    session, _ = start_big_session(machine)
    bill = machine.api.cache.bill
    machine.api.cache.bill = lambda body, *args: bill(
        json.loads(json.dumps(body).replace('"1h"', '"5m"')), *args
    )
    second = session.say("Usage credits have started")

    idle_until(machine, second, 7)

    assert len(machine.api.beats) == 1
    assert is_full_hit(session.say("I am back"), second)


def test_usage_summed_over_server_passes_does_not_make_a_good_beat_a_miss(installed):
    machine = installed(speed=SPEED_5M)
    machine.api.replies["Ask the advisor"] = ADVICE
    session, _ = start_big_session(machine)
    message = machine.api.message
    machine.api.message = lambda call: in_two_passes(message(call))
    advised = session.say("Ask the advisor")

    idle_until(machine, advised, 5.3)

    assert [beat["outcome"] for beat in machine.warmline_json("log")["beats"]] == ["hit"]


ADVICE = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "advisor", "input": {}},
    {
        "type": "advisor_tool_result",
        "tool_use_id": "srvtoolu_1",
        "content": {"type": "advisor_result", "text": "Carry on."},
    },
    {"type": "text", "text": "ok"},
]


def in_two_passes(message):
    if message["content"] != ADVICE:
        return message
    one = {**message["usage"], "type": "message"}
    summed = {"cache_read_input_tokens": 2 * one["cache_read_input_tokens"]}
    return {**message, "usage": {**message["usage"], **summed, "iterations": [one, one]}}


def test_a_huge_session_is_left_to_idle_compaction_unless_held_or_asked(installed):
    default, held, asked = machines = [installed(speed=SPEED_1H, **ONE_HOUR) for _ in range(3)]
    asked.warmline("install", "--keep-full-context")
    sessions = [start_huge_session(machine) for machine in machines]
    wait_for_reason(held, "compacts_soon")
    held.warmline("hold", "2h")
    assert "compacts it after 54 idle minutes" in default.warmline("status").stdout

    idle_until(asked, sessions[-1][1], 65)

    wait_for_reason(default, "compacted")
    assert not default.api.beats
    sessions[0][0].wait_to_show("the conversation was compacted")
    for session, first in sessions[1:]:
        assert is_full_hit(session.say("I am back"), first)
