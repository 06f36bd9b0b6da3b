"""Holds and pauses reach a running session."""

import pytest

from tests.support.client import wait_for
from tests.support.pauses import SPEED_5M, idle_until, is_full_hit, start_big_session

pytestmark = pytest.mark.e2e


def test_a_hold_from_the_shell_revives_a_thread_that_was_given_up_but_is_still_warm(installed):
    machine = installed(speed=SPEED_5M)
    machine.warmline("config", "set", "interval", "1m")
    session, first = start_big_session(machine, prompt="Too small to be worth a beat")
    idle_until(machine, first, 2)
    assert "back later? /warmline hold" in session.screen
    assert not machine.api.beats

    assert "past break-even" in machine.warmline("hold", "3h").stdout
    idle_until(machine, first, 6)

    assert is_full_hit(session.say("I am back"), first)


def test_a_pause_from_the_shell_stops_a_beat_that_is_already_ordered(installed):
    machine = installed(speed=5)
    machine.warmline("config", "set", "interval", "1m")
    session, first = start_big_session(machine)
    idle_until(machine, first, 0.6)

    machine.warmline("pause", "project")
    idle_until(machine, first, 1.2)

    assert not machine.api.beats
    machine.warmline("resume")
    session.wait_to_show("1 beat")


def test_the_slash_command_costs_no_model_call_and_stays_out_of_the_conversation(installed):
    machine = installed(speed=SPEED_5M)
    session, first = start_big_session(machine)
    session.wait_to_show("next beat")
    calls = len(machine.api.calls)

    for typed, shown in [
        ("/warmline", "of 5m left"),
        ("/warmline hold", "`/warmline hold 30m`"),
        ("/warmline hold 3h", "past break-even"),
        ("/warmline hold soon", "is not a duration"),
        ("/warmline audit", "1 request in 1 session"),
        ("/warmline doctor", "What goes with every request"),
        ("/warmline config set max_beats 77", "77"),
        ("/warmline config daily_budget_usd", "warmline: 25"),
        ("/warmline off", "Paused every session until `/warmline on`"),
        ("/warmline on", "Resumed every session"),
        ("/warmline pause", "Paused session"),
    ]:
        session.enter(typed)
        session.wait_to_show(shown)
    idle_until(machine, first, 5)

    assert len(machine.api.calls) == calls
    assert "warmline" not in session.say("I am back").last_said


def test_a_session_goes_by_its_name_and_its_line_is_calm_at_80_columns(installed):
    machine = installed()
    session, _ = start_big_session(machine, "--name", "first name")
    session.tmux("resize-window", "-x", "80")
    session.wait_to_show("next beat")
    assert 'project "first name"' in machine.warmline("status").stdout

    session.enter("/rename login fix")
    session.wait_to_show("Session renamed")
    assert "Paused session login fix" in machine.warmline("pause", "login", "fix").stdout

    session.wait_to_show("· warmline is paused")
    assert "⚠" not in session.screen
    (machine.state / "config.toml").write_text("max_beats = 'many'")
    session.wait_to_show("settings have an error")
    # The client draws the warning one frame before it removes the calm line.
    wait_for(lambda: session.screen.count("warmline: ") == 1, lambda: session.screen)
    assert "⚠ warmline: " in session.screen
    session.exit()
    assert 'project "login fix"' in machine.warmline("log", "login fix").stdout
