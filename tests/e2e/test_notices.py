"""Notices, the status line and `doctor --beat`, in the real interactive client."""

import json
import re
import sqlite3
import time
from contextlib import closing

import pytest

from tests.support.client import wait_for
from tests.support.pauses import (
    ONE_HOUR,
    SPEED_5M,
    SUBSCRIPTION,
    idle_until,
    is_full_hit,
    start_big_session,
    subscribe,
)

pytestmark = pytest.mark.e2e


def test_a_cold_send_is_priced_before_it_and_explained_after_it(installed):
    machine = installed(speed=SPEED_5M)
    machine.warmline("pause")
    session, first = start_big_session(machine)
    idle_until(machine, first, 5.5)
    assert "sending these" not in session.screen

    session.type("I am")
    session.wait_to_show("sending these 150k tokens costs $0.72 extra")
    back = session.say(" back")
    session.wait_to_show("That turn missed the cache (expired)")
    assert "because warmline is paused" in " ".join(session.screen.split())

    assert back.written * 5 / 1e6 == pytest.approx(0.75, abs=0.01)
    [collapse] = machine.warmline_json("audit")["collapses"]
    assert f"cost ${collapse['cost_usd']:.2f} extra" in session.screen
    after = json.dumps(session.say("And again").body)
    assert "missed the cache" not in after
    assert "sending these" not in after
    assert session.screen.count("sending these") == session.screen.count("missed the") == 1


def test_a_resumed_session_that_warmline_never_saw_is_priced_too(new_machine):
    machine = new_machine(speed=2, CLAUDE_CODE_PROMPT_CACHE_TTL="1h")
    start_big_session(machine)[0].close()
    machine.warmline("install")
    machine.clock.origin -= 7200  # at twice the speed, this moves the clock two hours on

    session = machine.session("--continue")
    session.type("I am back")

    session.wait_to_show("sending these 150k tokens costs $1.17 extra")
    session.press("C-u")
    session.enter("/compact")
    compaction = wait_for(
        lambda: [call for call in machine.api.calls if "TEXT ONLY" in call.last_said]
    )
    assert compaction[0].usage["cache_creation"]["ephemeral_5m_input_tokens"] > 145_000


@pytest.mark.parametrize("is_resumed", [False, True], ids=["left open", "resumed"])
def test_nothing_is_said_of_a_cold_conversation_that_was_cleared(installed, is_resumed):
    machine = installed(speed=SPEED_5M)
    machine.warmline("pause")
    session, first = start_big_session(machine)
    idle_until(machine, first, 5.5)
    if is_resumed:
        session.close()
        session = machine.session("--continue")
        machine.clock.sleep(40)

    session.enter("/clear")
    machine.clock.sleep(60)
    session.type("Something new")
    machine.clock.sleep(20)

    assert "sending these" not in session.screen


def test_a_collapse_inside_the_ttl_gets_the_clients_cause(installed):
    machine = installed()
    session, _ = start_big_session(machine, model="claude-opus-4-8")
    session.enter("/effort low")
    session.wait_to_show("Change effort level?")
    session.press("Enter")
    session.wait_to_show("Set effort level")

    session.say("Go on")

    session.wait_to_show("That turn missed the cache (effort changed)")


def test_the_status_line_counts_beats_and_keeps_the_users_own(installed):
    machine = installed(speed=SPEED_5M)
    path = machine.config / "settings.json"
    own = {"type": "command", "command": "grep -o 'Opus 5.6' | sed \"s/^/it's /\""}
    path.write_text(json.dumps({**json.loads(path.read_text()), "statusLine": own}))
    machine.warmline("statusline", "--install")
    machine.warmline("hold", "1h", "--all")
    session, first = start_big_session(machine)
    session.wait_to_show("it's Opus 5.6  ● warm")

    idle_until(machine, first, 9)  # by the client's own clock, it went cold at 5

    still_warm = re.compile(r"it's Opus 5.6  ● warm \dm · 150k, \+\$0.72 if cold · \d beats")
    wait_for(lambda: still_warm.search(session.screen), lambda: session.screen)
    session.type("I am back")
    machine.clock.sleep(20)
    assert "sending these" not in session.screen


def test_doctor_has_a_live_session_send_one_verified_beat(installed):
    machine = installed()
    session, first = start_big_session(machine)
    session.wait_to_show("warm")

    checks = machine.warmline_json("doctor", "--beat")["checks"]

    assert {check["verdict"] for check in checks} == {"ok"}, checks
    session.wait_to_show("1 beat")
    [beat] = machine.api.beats
    assert is_full_hit(beat, first)
    assert is_full_hit(session.say("I am back"), first)


def test_doctor_fails_when_its_beat_misses(installed):
    machine = installed()
    session, _ = start_big_session(machine)
    session.wait_to_show("warm")
    machine.api.cache.entries.clear()

    result = machine.warmline("doctor", "--beat", check=False)

    assert result.returncode == 1
    assert "missed" in result.stdout
    assert len(machine.api.beats) == 1


def test_the_line_under_the_prompt_follows_another_session_and_a_clear(installed):
    machine = installed(speed=5, **ONE_HOUR)
    session, _ = start_big_session(machine)
    session.wait_to_show("next beat")
    subscribe(machine)
    machine.api.headers["anthropic-ratelimit-unified-5h-utilization"] = "0.9"

    machine.session(**SUBSCRIPTION).say("A newer session")

    session.wait_to_show("5-hour limit 90% used")
    assert "5-hour limit is 90% used" in machine.warmline("status").stdout
    with closing(sqlite3.connect(machine.state / "ledger.db")) as db:
        db.execute("BEGIN IMMEDIATE")  # so that the report of the /clear is slow
        session.enter("/clear")
        time.sleep(2.5)
    wait_for(lambda: "warmline" not in session.screen, lambda: session.screen, patience_s=8)
