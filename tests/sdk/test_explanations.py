"""The library says when it can do nothing, and why beats ended."""

import gc
import subprocess
import sys
from datetime import timedelta

import anthropic
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.agents import PERIOD_S, Agent
from tests.support.command import warmline
from warmline.errors import WarmlineError
from warmline.sdk import conversation, faults, hold, keep_warm, label


def said(text):
    return " ".join(text.split())


@pytest.mark.parametrize(("tokens", "warnings"), [(100, 0), (100_000, 1)])
def test_a_large_request_with_no_marker_is_warned_of_once(world, caplog, tokens, warnings):
    world.agent(tokens, cache_control=None).answer()
    world.settle()
    assert caplog.text.count("Add cache_control=") == warnings


def test_budget_thinking_is_warned_of_before_the_pause_with_the_way_out(world, caplog):
    world.agent(thinking={"type": "enabled", "budget_tokens": 1024})
    world.settle()
    assert caplog.text.count("use adaptive thinking") == 1


@pytest.mark.parametrize("is_used", [False, True])
def test_a_copy_that_is_dropped_unused_is_warned_of(world, caplog, monkeypatch, is_used):
    gc.collect()
    monkeypatch.setattr(faults, "_has_had_call", False)
    with anthropic.Anthropic(**world.options) as client:
        copy = keep_warm(client)
        Agent(copy if is_used else client, say="Hello.").ask()
        del copy
        gc.collect()
    assert ("Use the copy that it returns" in caplog.text) != is_used


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


@pytest.mark.parametrize("is_used", [False, True])
def test_a_copy_that_is_kept_unused_is_warned_of_in_time(world, caplog, monkeypatch, is_used):
    """A framework whose async calls bypass its wrapped sync client looks like this."""
    gc.collect()
    assert faults.PATIENCE_S < PERIOD_S
    monkeypatch.setattr(faults, "_has_had_call", False)
    monkeypatch.setattr(faults, "_timer", None)
    monkeypatch.setattr(faults, "PATIENCE_S", 120 if is_used else 0)
    with keep_warm(anthropic.Anthropic(**world.options)) as client:
        if is_used:
            Agent(client, say="Hello.").ask()
        faults._timer.join()
        assert caplog.text.count("needs both wrapped") == (not is_used)


@pytest.mark.parametrize(("say", "warnings"), [("Use build.", 1), ("Hello.", 0)])
def test_a_spent_budget_is_warned_of_once_before_the_cache_expires(world, caplog, say, warnings):
    warmline("config", "set", "daily_budget_usd", "0.01")
    world.agent(say=say)
    world.agent(say=say)
    world.sleep(PERIOD_S)
    assert caplog.text.count("config set daily_budget_usd") == warnings


def test_an_old_sdk_is_refused_with_the_version_that_is_needed():
    old = "import sys, types; sys.modules['anthropic'] = types.SimpleNamespace(__version__='0.9.1')"
    error = python(f"{old}; import warmline.sdk")
    assert "needs anthropic 2.2 or later, and this is 0.9.1" in error


def test_a_label_names_a_conversation_and_ends_nothing(world):
    with label("ticket-42"):
        agent = world.agent()
    world.sleep(480)
    assert agent.answer().usage.cache_read_input_tokens > 100_000
    assert [beat.session for beat in world.beats] == ["ticket-42"]


def test_a_label_is_one_line():
    with pytest.raises(WarmlineError, match="one line"), label("two\nlines"):
        pass


def in_a_block(world):
    with conversation("ticket-42"):
        return world.agent()


def with_a_client_of_its_own(world):
    with keep_warm(anthropic.Anthropic(**world.options)) as client:
        agent = Agent(client)
        agent.ask()
    agent.client = world.client
    return agent


@pytest.mark.parametrize(
    ("handle", "way_out"),
    [(in_a_block, "label() names a conversation"), (with_a_client_of_its_own, "keep one client")],
)
def test_a_handler_that_ends_its_beats_is_told_why(world, caplog, handle, way_out):
    agent = handle(world)
    world.settle()
    assert way_out in caplog.text
    assert way_out in said(warmline("log").stdout)
    world.sleep(480)
    agent.answer()
    [collapse] = world.collapses
    assert way_out in collapse.evidence


def test_observing_sends_no_beat_and_prices_what_was_lost(world):
    with keep_warm(anthropic.Anthropic(**world.options), observe_only=True) as client:
        agent = Agent(client)
        with hold(agent.ask()):
            world.sleep(480)
        agent.answer()
        [collapse] = world.collapses
        with pytest.raises(WarmlineError, match="original client"):
            keep_warm(client)
    assert not world.api.beats
    assert collapse.cost_usd == pytest.approx(0.48, rel=0.01)
    assert "only to observe" in collapse.evidence


def test_a_beat_has_its_own_span_which_links_to_the_call(world, caplog, monkeypatch):
    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    with keep_warm(anthropic.Anthropic(**world.options)) as client:
        Agent(client).ask()
        world.sleep(PERIOD_S)
    call, beat = spans.get_finished_spans()
    assert (beat.name, beat.parent) == ("warmline beat", None)
    assert [link.context.span_id for link in beat.links] == [call.context.span_id]
    assert "ended span" not in caplog.text


def test_a_timed_hold_that_the_budget_stops_is_warned_of(world, caplog):
    warmline("config", "set", "daily_budget_usd", "0.01")
    with hold(world.agent(say="Hello.").reply, up_to=timedelta(hours=1)):
        world.sleep(PERIOD_S)
    assert "config set daily_budget_usd" in caplog.text


@pytest.mark.slow
def test_a_short_program_that_never_used_its_copy_is_told_at_exit_and_by_doctor():
    wraps = "c = warmline.sdk.keep_warm(anthropic.Anthropic(api_key='made-up'))"
    assert "Use the copy" in python(f"import anthropic, warmline.sdk; {wraps}")
    assert "made no call through it" in said(warmline("doctor", env={"PATH": ""}).stdout)


@pytest.mark.parametrize(("typed", "beats"), [("1", 0), ("ture", 0), ("false", 1), ("", 1)])
def test_a_variable_makes_the_library_only_observe(world, monkeypatch, typed, beats):
    monkeypatch.setenv("WARMLINE_OBSERVE_ONLY", typed)
    with keep_warm(anthropic.Anthropic(**world.options)) as client:
        Agent(client).ask()
        world.sleep(PERIOD_S)
    assert len(world.api.beats) == beats
