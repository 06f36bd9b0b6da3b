"""The TTL that the real client asks for, with `ttl = "auto"`."""

import json

import pytest

from tests.support.api import tool_call
from tests.support.client import MODEL, wait_for
from tests.support.pauses import (
    BIG_PROMPT,
    SPEED_5M,
    SUBSCRIPTION,
    idle_until,
    is_full_hit,
    start_big_session,
    subscribe,
    written_ttl,
)

pytestmark = pytest.mark.e2e
LOGIN = "CLAUDE_CODE_OAUTH_TOKEN=made-up"  # the client keeps its own from its tools


@pytest.fixture
def machine(installed):
    machine = installed(**SUBSCRIPTION)
    subscribe(machine)
    machine.warmline("config", "set", "ttl", "auto")
    return machine


def test_the_choice_is_shown_and_does_not_reach_a_nested_client(machine):
    nested = tool_call("Bash", command=f"{LOGIN} claude --print 'I am nested' </dev/null")
    machine.api.replies["Start another"] = [nested]
    session = machine.session("--allowedTools", "Bash")

    assert written_ttl(session.say("Start another")) == "5m"

    inner = wait_for(lambda: [c for c in machine.api.turns if "I am nested" in c.last_said])
    assert written_ttl(inner[0]) == "1h"
    session.wait_to_show("warm")
    assert "warmline chose the 5m cache lifetime" in machine.warmline("status").stdout


def test_a_nested_client_drops_the_variable_that_it_inherits(machine):
    # A tool that starts during the first request gets the variable that covers that request.
    inherited = "WARMLINE_SET_TTL=5m CLAUDE_CODE_PROMPT_CACHE_TTL=5m"
    command = f"{LOGIN} {inherited} claude --print 'I am nested' </dev/null"
    machine.api.replies["Start another"] = [tool_call("Bash", command=command)]
    machine.session("--allowedTools", "Bash").say("Start another")

    inner = wait_for(lambda: [c for c in machine.api.turns if "I am nested" in c.last_said])
    assert written_ttl(inner[0]) == "1h"


def test_a_prompt_that_comes_with_the_command_gets_the_chosen_ttl_too(machine):
    session = machine.session("The first prompt")
    first = wait_for(lambda: machine.api.turns)[0]
    assert written_ttl(session.say("The second prompt")) == written_ttl(first) == "5m"


def test_a_ttl_that_the_user_set_is_never_overridden(machine):
    for args, env in (
        (("--settings", json.dumps({"promptCacheTtl": "1h"})), {}),
        ((), {"ENABLE_PROMPT_CACHING_1H": "1"}),
    ):
        session = machine.session(*args, **env)
        assert written_ttl(session.say(f"Hello, with {len(args)} flags")) == "1h"
        session.exit()
    assert machine.warmline_json("log")["totals"]["ttl_usd"] == 0


def test_a_warm_session_keeps_its_ttl_through_a_resume_while_new_ones_get_the_default(machine):
    session, first = start_big_session(machine)
    session.wait_to_show("warm")
    session.exit()
    machine.warmline("pause")

    machine.run("claude", "--continue", "--model", MODEL, "-p", "I am a script")
    assert written_ttl(machine.api.turns[-1]) == "5m"
    back = machine.session("--continue").say("I am back")

    assert (written_ttl(back), is_full_hit(back, first)) == ("5m", True)
    new = machine.session()
    assert written_ttl(new.say("A new session")) == "1h"
    new.wait_to_show("paused")
    assert "left to Claude Code: warmline is paused" in machine.warmline("status").stdout


def test_a_compaction_can_be_asked_for_once_and_waits_for_a_draft(installed):
    machine = installed(speed=SPEED_5M)
    session, first = start_big_session(machine)
    session.enter("/warmline compact")
    session.wait_to_show("Compacting before the cache ends: you asked for it")
    session.type("A draft")
    session.wait_to_show("warm, next beat")
    assert "ompacting" not in machine.warmline("status").stdout
    session.press("C-u")
    session.wait_to_show("warm, compacting at")

    idle_until(machine, first, 5)

    session.wait_to_show("Compacted 150k tokens at")
    [compaction] = [call for call in machine.api.calls if "TEXT ONLY" in call.last_said]
    assert is_full_hit(compaction, first)
    assert not machine.api.beats


@pytest.mark.parametrize("how", ["with the setting off", "as a fork", "in a running process"])
def test_a_warm_session_keeps_its_ttl_however_it_is_resumed(machine, how):
    session, first = start_big_session(machine)
    session.wait_to_show("warm")
    [thread] = machine.warmline_json("status")["threads"]
    session.exit()
    if how == "with the setting off":
        machine.warmline("config", "set", "ttl", "default")
        session = machine.session("--continue")
    elif how == "as a fork":
        machine.warmline("pause")
        session = machine.session("--continue", "--fork-session")
    else:
        machine.warmline("pause")
        session = machine.session()
        assert written_ttl(session.say("Another matter")) == "1h"
        session.enter(f"/resume {thread['session']}")
        session.wait_to_show("This prompt weighs")

    back = session.say("I am back")

    assert (written_ttl(back), is_full_hit(back, first)) == ("5m", True)


def test_a_compaction_that_a_dialog_blocks_gives_way_to_a_beat(installed):
    machine = installed(speed=SPEED_5M)
    session = machine.session()
    session.enter("/warmline compact")
    session.wait_to_show("No compaction is planned")
    first = session.say(BIG_PROMPT)
    session.enter("/warmline compact")
    session.wait_to_show("Compacting before the cache ends")
    session.enter("/help")

    idle_until(machine, first, 5.5)

    [beat] = machine.api.beats
    assert is_full_hit(beat, first)
