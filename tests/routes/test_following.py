"""What a route reads from a transcript and the registry, and what it makes of its own turns."""

import os

import pytest
from msgspec.structs import replace

from tests.support.command import warmline, warmline_json
from tests.support.routes import TOKENS, ChannelDriver, ResumeDriver, TerminalDriver, WakeDriver
from warmline.clients.claude_code.transcripts.demo import Script, tool_call
from warmline.clients.claude_code.transcripts.parser import parse, read_tail
from warmline.core.reasons import Reason
from warmline.history.collapses import Series
from warmline.routes.hooks import answer_hook


@pytest.fixture
def wake(world):
    route = WakeDriver(world)
    route.request()
    return route


def test_a_file_that_is_touched_puts_no_beat_off(wake, world):
    began = world.now
    wake.idle(200)
    wake.script.add("system", subtype="away_summary")
    wake.save()
    wake.idle(100)

    assert [round(at - began, -2) for at in wake.sent] == [300]


@pytest.mark.parametrize("told_by", ["registry", "transcript"])
def test_a_long_turn_does_not_look_idle(wake, told_by):
    if told_by == "registry":
        wake.register(status="busy")
    else:
        wake.register(status=None)
        wake.script.prompt(1)
        wake.reply(TOKENS, content=[tool_call("Bash")])
    wake.idle(600)

    assert wake.sent == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda script: script.compact(), Reason.COMPACTED),
        (lambda s: s.prompt(1, "<command-name>/model</command-name>"), Reason.SETTING_CHANGED),
        (lambda s: s.prompt(1, "<command-name>/login</command-name>"), Reason.SETTING_CHANGED),
    ],
)
def test_a_cache_that_the_next_turn_cannot_use_gets_no_beat(wake, change, reason):
    change(wake.script)
    wake.save()
    wake.idle(400)

    assert (wake.sent, wake.thread.halt) == ([], reason)


def test_nor_does_one_whose_model_was_switched_by_a_shortcut(wake):
    wake.idle(10)
    answer_hook({"session_id": wake.session, "hook_event_name": "PostModelSwitch"})
    wake.idle(400)

    assert (wake.sent, wake.thread.halt) == ([], Reason.MODEL_CHANGED)


def test_a_resumed_session_waits_for_a_turn_of_its_own(wake, world):
    wake.idle(60)
    wake.register(startedAt=world.now * 1000)
    wake.restart()
    wake.idle(400)
    assert wake.sent == []

    wake.request()
    wake.idle(400)
    assert len(wake.sent) == 1


def test_a_new_process_reads_back_to_the_return_however_long_its_turn_was(wake, world):
    wake.idle(400)
    wake.script.at = world.just_now
    wake.script.prompt(0).reply()
    for _ in range(80):
        wake.script.tool_result(text="x" * 5000).reply()
    wake.save()
    world.now = wake.script.at + 1
    wake.restart()
    wake.idle(1)

    assert [gap["outcome"] for gap in warmline_json("log")["gaps"]] == ["hit"]
    assert wake.thread.unattended_usd == 0


def test_a_clock_that_is_set_back_stops_the_beats(wake, world):
    wake.idle(200)
    world.now, world.set_back_s = world.now - 100, 100
    wake.idle(400)

    assert (wake.sent, wake.thread.halt) == ([], Reason.CLOCK_JUMPED)


def test_a_beat_whose_turn_runs_on_is_paid_for_and_is_the_last(wake):
    warmline("hold", "1h", "--all")
    wake.idle(285)
    wake.script.prompt(1, "Stop hook feedback: the goal is not met", isMeta=True)
    wake.reply(wake.script.cached_tokens)
    wake.idle(900)

    assert (len(wake.sent), len(wake.beats)) == (1, 2)
    assert wake.thread.halt is Reason.RAN_ON
    assert warmline_json("log")["totals"]["saved_usd"] == 0


def test_a_notice_that_a_real_turn_folds_in_is_no_beat(world):
    channel = ChannelDriver(world)
    channel.request()
    channel.answer = "nothing"
    channel.idle(280)
    channel.script.at = world.just_now
    channel.write_beat()
    channel.request(read=TOKENS)
    channel.idle(200)

    assert (len(channel.sent), channel.beats) == (1, [])
    assert channel.thread.halt is None


def test_dropped_notices_show_that_channels_are_off(world):
    channel = ChannelDriver(world)
    channel.answer = "nothing"
    for _ in range(3):
        channel.request()
        channel.idle(500)
    channel.request()

    assert len(channel.sent) == 2
    assert "--dangerously-load-development-channels" in warmline("status").stdout
    assert warmline_json("log")["totals"]["spent_usd"] == 0


@pytest.mark.parametrize("driver", [WakeDriver, ChannelDriver, TerminalDriver])
def test_the_audit_and_the_trace_count_visible_beats_as_beats(world, driver):
    route = driver(world)
    warmline("hold", "1h", "--all")
    route.request()
    route.idle(700)
    route.request(read=route.script.cached_tokens)

    audit = warmline_json("audit")
    assert (audit["requests"], audit["beats"], audit["collapses"]) == (4, 2, [])
    assert audit["long_gaps"] == {"count": 1, "lost": 0, "with_beats": 1, "kept_warm": 1}
    assert len(warmline("export", "--trace").stdout.splitlines()) == 1 + 2


def test_a_person_who_mentions_a_beat_is_still_a_person(tmp_path):
    script = Script().prompt(text="warmline keep-warm: why?", origin={"kind": "human"}).reply()

    assert not read_tail(script.save(tmp_path)).requests[0].is_beat


@pytest.mark.parametrize("reaching_back", [0, 1, 40, 199])
def test_a_tail_agrees_with_a_whole_reading(tmp_path, reaching_back):
    script = Script()
    for number in range(200):
        script.prompt(text="x" * (100_000 if number % 50 == 49 else 500)).reply()
    path = script.save(tmp_path)
    whole = Series(parse(os.fspath(path)).finish()).requests[-1 - reaching_back :]

    tail = read_tail(path, whole[0].start).requests

    assert [(r.start, r.usage, r.trigger) for r in tail[-len(whole) :]] == [
        (r.start, r.usage, r.trigger) for r in whole
    ]
    assert reaching_back > 40 or len(tail) < 200


@pytest.mark.parametrize(("answer", "beats"), [("Cancelled", 1), ("Set effort level to low", 0)])
def test_a_command_stops_beats_only_if_it_changed_something(world, answer, beats):
    route = WakeDriver(world)
    route.request()
    route.script.prompt(0, "<command-name>/effort</command-name>")
    route.script.prompt(0, f"<local-command-stdout>{answer}</local-command-stdout>")
    route.save()
    route.idle(6 * 60)
    assert len(route.sent) == beats


def test_a_recap_in_the_transcript_puts_off_the_beat_and_the_saving(world):
    route = WakeDriver(world)
    route.request()
    route.idle(185)
    route.script.at = world.now
    route.script.add("system", subtype="away_summary")
    route.save()
    route.idle(235)
    route.request(read=TOKENS)
    assert route.sent == []


def test_no_beat_follows_a_turn_on_a_skill_s_own_model(world):
    route = WakeDriver(world)
    route.request()
    route.idle(10)
    route.script.at, route.script.model = world.just_now, "claude-sonnet-5-6"
    route.script.prompt(0).prompt(0, "Base directory for this skill: quick", isMeta=True)
    route.reply(0)
    route.idle(6 * 60)
    assert (route.sent, route.thread.halt) == ([], "one_off_settings")


def test_a_request_that_is_billed_us_only_has_its_beats_priced_so(world):
    route = ResumeDriver(world)
    route.script.at, route.script.cached_tokens = world.just_now, TOKENS
    route.script.prompt(0).reply(
        1, read=0, usage={"inference_geo": "us", "output_tokens": 5}, entrypoint="sdk-cli"
    )
    route.save()
    route.idle(6 * 60)
    assert route.beats[0].cost_usd == pytest.approx(0.033, abs=0.0005)


def test_a_hold_is_quoted_at_the_route_s_own_interval(world):
    route = WakeDriver(world)
    route.driver.route.owner = replace(route.driver.route.owner, interval_s=120)
    route.request()
    assert "up to 28 beats" in " ".join(warmline("hold", "1h", "--all").output.split())
