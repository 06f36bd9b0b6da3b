"""What must never be sent, provoked in the real client."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from tests.support.cache import weighing
from tests.support.client import wait_for
from tests.support.pauses import (
    BIG_PROMPT,
    SPEED_5M,
    idle_until,
    is_full_hit,
    start_big_session,
    wait_for_reason,
    write_skill,
)

pytestmark = pytest.mark.e2e


def command(text, *keys):
    def act(session):
        session.enter(text)
        time.sleep(1)
        session.press(*keys)

    return act


def shortcut(*keys):
    return lambda session: session.press(*keys)


CHANGES = {
    "/model": (command("/model sonnet", "Enter"), "model_changed"),
    "/effort": (command("/effort low", "Enter"), "setting_changed"),
    "/fast": (command("/fast on", "Enter"), "setting_changed"),
    "thinking shortcut": (shortcut("M-t", "Down", "Enter", "Enter"), "setting_changed"),
    "effort in the picker": (shortcut("M-p", "Right", "Enter", "Enter"), "setting_changed"),
    "/compact": (command("/compact"), "compacted"),
    "/clear": (command("/clear"), "closed"),
    "/rewind": (command("/rewind", "Up", "Enter", "Enter"), "rewound"),
    "/login": (command("/login"), "account_changed"),
    "/reload-plugins": (command("/reload-plugins"), "setting_changed"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_beat_goes_to_a_prefix_that_the_next_turn_will_not_use(installed, change):
    act, reason = CHANGES[change]
    machine = installed(speed=SPEED_5M, CLAUDE_CODE_SKIP_FAST_MODE_ORG_CHECK="1")
    machine.warmline("config", "set", "interval", "2m")
    session, _ = start_big_session(machine, model="claude-opus-4-8")
    last = session.say("And one more turn")
    session.wait_to_show("next beat")

    act(session)
    idle_until(machine, last, 2.3)

    wait_for_reason(machine, reason)
    assert not machine.api.beats


def interrupt(session, text):
    session.api.streaming_s = 300
    call = session.say(text)
    session.press("Escape")
    session.wait_to_show("Interrupted")
    session.api.streaming_s = 0
    return call


def test_an_interrupted_turn_does_not_make_a_changed_model_safe_to_beat(installed):
    machine = installed(speed=SPEED_5M)
    machine.warmline("config", "set", "interval", "1m")
    session, _ = start_big_session(machine)
    command("/model sonnet", "Enter")(session)
    machine.warmline("hold", "1h", "--all")

    idle_until(machine, interrupt(session, "On the new model"), 1.5)

    assert not machine.api.beats


def test_after_an_interrupted_turn_a_beat_is_judged_by_what_it_can_reach(installed):
    machine = installed(speed=SPEED_5M)
    machine.warmline("config", "set", "interval", "1m")
    session, _ = start_big_session(machine)

    interrupt(session, f"A paste that {weighing(12_000)}")

    session.wait_to_show("1 beat")
    assert machine.warmline_json("log")["beats"][0]["outcome"] == "hit"


def test_a_beat_that_was_ordered_is_not_billed_when_the_session_exits_first(installed):
    machine = installed()
    machine.warmline("config", "set", "interval", "1m")
    session, first = start_big_session(machine)
    idle_until(machine, first, 0.6)

    session.enter("/exit")

    wait_for_reason(machine, "closed")
    with closing(sqlite3.connect(machine.state / "ledger.db")) as db:
        assert db.execute("SELECT count(*) FROM beats").fetchone() == (0,)


def test_a_side_question_or_a_closed_picker_does_not_stop_beats(installed):
    machine = installed(speed=SPEED_5M)
    machine.warmline("config", "set", "interval", "2m")
    session, first = start_big_session(machine)
    command("/btw what time is it", "Escape")(session)
    time.sleep(1)
    for picker in ("/model", "/effort", "/login"):
        command(picker, "Escape")(session)
        time.sleep(0.5)

    assert is_full_hit(wait_for(lambda: machine.api.beats)[0], first)


def test_no_beat_follows_a_sleep_that_outlasted_the_cache(installed):
    machine = installed(speed=SPEED_5M)
    session, first = start_big_session(machine)
    idle_until(machine, first, 4.3)  # the beat is already ordered

    client = session.process
    client.suspend()
    idle_until(machine, first, 6)
    client.resume()

    wait_for_reason(machine, "cold")
    assert not machine.api.beats
    assert machine.warmline_json("log")["beats"] == []


def test_beats_stop_when_the_clock_steps_back(installed):
    machine = installed()
    steps_back = {"FAKETIME_START_AFTER_SECONDS": "12", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    session, _ = start_big_session(machine, launcher=["faketime", "-m", "-f", "-5"], **steps_back)
    session.wait_to_show("next beat")

    session.wait_to_show("the clock went back")


def test_a_resumed_session_waits_for_a_real_turn(installed):
    machine = installed(speed=SPEED_5M)
    session, first = start_big_session(machine)
    session.wait_to_show("next beat")
    session.close()

    resumed = machine.session("--continue")
    resumed.enter("/warmline hold 1h")
    resumed.wait_to_show("until it has had a reply since it opened")
    idle_until(machine, first, 6)

    assert not machine.api.beats
    assert machine.warmline_json("status")["threads"] == []


def test_a_miss_that_still_reads_the_shared_head_stops_the_thread(installed):
    machine = installed(speed=SPEED_5M)
    session, first = start_big_session(machine)
    machine.warmline("hold", "1h", "--all")
    idle_until(machine, first, 1)
    machine.api.cache.entries.popitem()  # the conversation goes; tools and system stay

    idle_until(machine, first, 10)

    [beat] = machine.api.beats
    assert 0 < beat.read < 20_000
    assert "the last beat missed" in session.screen
    assert machine.warmline_json("log")["totals"]["net_usd"] < -0.6


def test_a_refusal_of_the_credentials_ends_the_gap_s_beats(installed):
    machine = installed(speed=SPEED_5M)
    machine.warmline("config", "set", "interval", "1m")
    machine.api.fault = lambda call: 401 if call.is_beat else None
    _, first = start_big_session(machine)

    idle_until(machine, first, 4)

    wait_for_reason(machine, "refused")
    assert [beat["status"] for beat in machine.warmline_json("log")["beats"]] == [401]


@pytest.mark.parametrize("status", [429, 529])
def test_a_beat_goes_again_when_the_client_s_own_retries_are_refused_too(installed, status):
    machine = installed(speed=SPEED_5M)
    machine.warmline("config", "set", "interval", "3m")
    machine.api.fault = lambda call: status if call.is_beat and len(machine.api.beats) < 3 else None
    session, first = start_big_session(machine)

    idle_until(machine, first, 5.5)

    assert is_full_hit(session.say("I am back"), first)
    *refused, last = machine.warmline_json("log")["beats"]
    assert ({beat["status"] for beat in refused}, last["outcome"]) == ({status}, "hit")


def test_the_client_s_own_retry_is_cut_off_before_expiry(installed):
    machine = installed(speed=SPEED_5M)
    machine.api.fault = lambda call: 529 if call.is_beat and not machine.api.beats else None
    machine.api.delay_s = lambda call: 40 if call.status == 529 else 0
    _, first = start_big_session(machine)

    idle_until(machine, first, 6.5)

    assert [beat.status for beat in machine.api.beats] == [529]


@pytest.mark.parametrize(
    ("model", "env", "is_capped"),
    [
        ("claude-opus-4-6", {"CLAUDE_CODE_DISABLE_ADAPTIVE_THINKING": "1"}, False),
        ("claude-sonnet-4-5", {"MAX_THINKING_TOKENS": "0"}, True),
    ],
)
def test_no_beat_is_one_that_the_api_refuses(installed, model, env, is_capped):
    machine = installed(speed=SPEED_5M, **env)
    machine.warmline("config", "set", "interval", "1m")
    machine.warmline("hold", "1h", "--all")
    _, first = start_big_session(machine, model=model)

    beat = wait_for(lambda: machine.api.beats)[0]

    assert (beat.status, beat.body["max_tokens"] == 1) == (200, is_capped)
    assert is_full_hit(beat, first)


def test_no_beat_goes_to_the_cache_of_a_skill_s_own_effort(installed):
    machine = installed(speed=SPEED_5M)
    machine.warmline("config", "set", "interval", "1m")
    write_skill(machine, "quick", "effort: low")
    session, _ = start_big_session(machine, model="claude-opus-4-8")
    session.enter("/quick")
    wait_for_reason(machine, "one_off_settings")
    beats = len(machine.api.beats)
    idle_until(machine, machine.api.turns[-1], 1.2)
    assert len(machine.api.beats) == beats

    last = session.say("Back to the usual effort")
    assert is_full_hit(wait_for(lambda: machine.api.beats[beats:])[0], last)


def test_one_session_s_rate_limit_reading_stops_another(installed):
    machine = installed(speed=SPEED_5M, CLAUDE_CODE_OAUTH_TOKEN="made-up", ANTHROPIC_API_KEY="")
    machine.warmline("config", "set", "interval", "3m")
    session, first = start_big_session(machine)
    session.wait_to_show("next beat")
    machine.api.headers = {
        "anthropic-ratelimit-unified-status": "allowed",
        "anthropic-ratelimit-unified-5h-utilization": "0.85",
        "anthropic-ratelimit-unified-5h-reset": int(machine.clock.now()) + 7200,
    }
    machine.session().say("Another session")

    idle_until(machine, first, 3.5)

    session.wait_to_show("% used, resets")
    assert not machine.api.beats


BROKEN_PYTHONS = {
    "missing": None,
    "crashing": "echo Traceback >&2; exit 1",
    "babbling": "echo not json",
    "hanging": "exec sleep 100000",
}


@pytest.mark.parametrize("fault", [*BROKEN_PYTHONS, "full disk", "no state folder"])
def test_the_client_works_on_when_warmline_cannot(installed, fault):
    machine = installed(speed=SPEED_5M)
    if fault == "full disk":
        (machine.state / "ledger.db").symlink_to("/dev/full")
    elif fault == "no state folder":
        relaunch(machine, home="/proc/warmline")
    else:
        python = machine.home / "python"
        if BROKEN_PYTHONS[fault]:
            python.write_text(f"#!/bin/sh\n{BROKEN_PYTHONS[fault]}\n")
            python.chmod(0o755)
        relaunch(machine, python=str(python))

    session, first = start_big_session(machine)
    second = session.say("Still working")
    session.wait_to_show("not running: see `warmline doctor`")

    assert is_full_hit(second, first)
    assert is_full_hit(session.say("And still"), second)
    assert "Traceback" not in session.screen
    assert BIG_PROMPT in session.screen


def relaunch(machine, **changes):
    path = machine.state / "marketplace/warmline/hooks/launch.js"
    launch = json.loads(path.read_text().removeprefix("export default "))
    path.write_text(f"export default {json.dumps(launch | changes)}")
