"""The audit finds a program's waste, and by default warmline never adds to it."""

import shutil
from itertools import pairwise

import anthropic
import pytest

from tests.support.agents import MARKER, MODEL, PERIOD_S, Agent
from tests.support.bill import bill_usd
from tests.support.command import warmline, warmline_json
from tests.support.programs import (
    HOUR,
    coding_agent,
    extraction,
    help_desk,
    jury,
    plain_bill_usd,
    play,
)
from warmline.providers.registry import PriceBook
from warmline.sdk import keep_warm, worker
from warmline.store import api_log
from warmline.wording.quantities import dollars


@pytest.fixture
def observer(world):
    with keep_warm(anthropic.Anthropic(**world.options), observe_only=True) as client:
        yield client


def said(*args):
    return " ".join(warmline(*args, env={"PATH": ""}).stdout.split())


@pytest.mark.parametrize(
    ("program", "fault", "mended", "cause", "evidence"),
    [
        (coding_agent, {"head": None, "tail": None}, {}, "uncached_history", "no cache_control"),
        (coding_agent, {"tail": None}, {}, "uncached_history", "was on the system prompt"),
        (coding_agent, {"head": HOUR, "tail": HOUR, "tasks": 1}, {"tasks": 1}, "needless_hour", ""),
        (coding_agent, {"clock": True}, {}, "system_changed", "system block 1 changed"),
        (coding_agent, {"shuffles": True}, {}, "tools_changed", "tools reordered"),
        (help_desk, {}, {}, "prefix_expired", "had expired"),
        (help_desk, {"head": None}, {}, "unmarked_prefix", "no marker was at or near"),
        (help_desk, {"clock": True}, {}, "varying_prefix", "block 1 changed at character 1"),
        (extraction, {}, {"tail": None}, "unread_writes", "no later request"),
    ],
)
def test_waste_is_the_bill_less_that_of_the_mended_program(
    world, observer, program, fault, mended, cause, evidence
):
    play(world, observer, program(**fault), aftermath_s=0)
    audit = warmline_json("audit")
    due_usd = bill_usd(world.api.calls) - plain_bill_usd(program(**mended), is_perfect=True)
    assert audit["waste_usd"] == pytest.approx(due_usd, rel=0.05)
    assert audit["causes"][0]["cause"] == cause
    assert evidence in audit["causes"][0]["evidence"]
    assert warmline("audit", "--fail-over", "5%").exit_code == 1


def test_the_report_has_waste_that_is_no_collapse(world, observer):
    play(world, observer, help_desk(head=None), aftermath_s=0)
    audit = warmline_json("audit")
    [waste] = audit["causes"]
    parts = audit["bill_parts"]
    assert sorted(parts, key=parts.get)[-2:] == ["fixed_prefix", "waste"]
    for hiding in ([], ["--hide-names"]):
        page = said("report", "-o", "-", *hiding)
        assert f"Cache waste was <em>{dollars(audit['waste_usd'])}</em>" in page
        assert f"Costliest cause: <b>{waste['title']}</b>" in page


@pytest.mark.parametrize("fault", [{"clock": True}, {"shuffles": True}, {"notes": 22}])
def test_no_gain_from_beats_is_forecast_on_a_broken_prefix(world, observer, fault):
    play(world, observer, coding_agent(tasks=1, slow_turns=range(6), **fault))
    headline = warmline_json("backtest")["headline"]
    assert headline["net_usd"] < 5 * PriceBook().price(MODEL).rewrite_usd(6500, 300)  # the head's


@pytest.mark.parametrize("steps", [help_desk(), extraction(documents=12)], ids=["shared", "losing"])
@pytest.mark.slow
def test_the_backtest_forecasts_what_the_default_then_does(world, observer, steps):
    play(world, observer, steps)
    backtest = warmline_json("backtest")
    assert backtest["bill_usd"] == pytest.approx(bill_usd(world.api.calls))
    worker.current_worker().close()
    shutil.rmtree(api_log.log_folder())
    worker.restart()
    world.api.calls.clear()
    play(world, world.client, steps)
    saved_usd = plain_bill_usd(steps) - bill_usd(world.api.calls)
    assert backtest["headline"]["net_usd"] == pytest.approx(saved_usd, rel=0.2)


def test_the_backtest_forecasts_repair_and_says_when_the_budget_stops_beats(world, observer):
    warmline("config", "set", "daily_budget_usd", "0.01")
    play(world, observer, coding_agent(tasks=1, tail=None, slow_turns=(1,)))
    leaks = warmline_json("audit")["leaks"]
    repair_usd = sum(leak["cost_usd"] for leak in leaks if leak["cause"] == "uncached_history")
    assert f"turn on repair, which would save up to ${repair_usd:.2f}" in said("backtest")
    assert "The daily budget stopped the beats of" in said("backtest")


def test_a_healthy_program_has_no_waste(world, observer):
    play(world, observer, coding_agent(tasks=1), aftermath_s=0)
    assert warmline_json("audit")["waste_usd"] == 0


def test_a_marker_that_has_stopped_moving_is_named(world, observer):
    steps = coding_agent(tasks=1, tail=None)
    steps[0].body["messages"][0]["content"][0]["cache_control"] = MARKER
    play(world, observer, steps, aftermath_s=0)
    assert "the last marker had not moved" in said("audit")


def test_parallel_calls_that_write_one_prefix_are_named(world, observer):
    play(world, observer, steps := jury(cases=1), aftermath_s=0)
    [waste] = warmline_json("audit")["causes"]
    due_usd = bill_usd(world.api.calls) - plain_bill_usd(steps, is_perfect=True)
    assert (waste["cause"], waste["fix_usd"]) == ("parallel_writes", pytest.approx(due_usd, 0.01))


def test_an_upstream_that_strips_markers_is_blamed_and_not_the_program(world, observer, caplog):
    def strip(message):
        usage = message["usage"]
        cached = usage.pop("cache_read_input_tokens") + usage.pop("cache_creation_input_tokens")
        message["usage"] = {"input_tokens": usage["input_tokens"] + cached, "output_tokens": 5}

    world.api.amend = strip
    agent = Agent(observer)
    agent.ask()
    agent.answer()
    world.settle()
    screens = said("audit") + said("doctor") + caplog.text
    assert screens.count("A gateway strips your markers") == 3
    assert "Add cache_control" not in screens


def test_a_caller_that_changes_its_key_is_named(world):
    agent = world.agent()
    agent.client = world.client.with_options(api_key="sk-ant-made-up-other")
    agent.answer()
    assert [each.evidence for each in world.collapses] == ["the API key changed"]


def test_a_schema_whose_keys_change_order_is_a_changed_tool(world):
    schema = {"type": "object", "properties": {"path": {}, "depth": {}}}
    agent = world.agent(tools=[{"name": "build", "input_schema": schema}])
    schema["properties"] = {"depth": {}, "path": {}}
    agent.answer()
    assert [each.evidence for each in world.collapses] == ["tool build changed"]


def test_waste_is_found_across_processes_by_digests_that_need_the_secret(world, observer):
    def keys():
        rows = [path.read_text().partition('"path":')[2] for path in api_log.log_files()]
        return {row.partition(",")[0] for row in rows}

    for step in help_desk(gaps_s=(400,), head=None):
        play(world, observer, [step], aftermath_s=0)
        worker.current_worker().close()
        worker.restart()
    assert [each["cause"] for each in warmline_json("audit")["causes"]] == ["unmarked_prefix"]
    before = keys()
    for path in api_log.log_folder().iterdir():
        path.unlink()
    play(world, observer, help_desk(gaps_s=(), head=None), aftermath_s=0)
    assert keys().isdisjoint(before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        extraction(),
        extraction(forced=True),
        extraction(every_s=1),
        extraction(every_s=400),
        coding_agent(clock=True, slow_turns=(0, 2, 4)),
        coding_agent(notes=22, slow_turns=(0, 2, 4)),
        help_desk(gaps_s=(30,) * 12),
        help_desk(clock=True),
    ],
    ids=["batch", "forced", "burst", "slow", "clock", "lookback", "one rush", "desk clock"],
)
def test_a_program_that_beats_cannot_help_pays_at_most_three_percent_more(world, steps):
    play(world, world.client, steps, aftermath_s=7200)
    assert bill_usd(world.api.calls) < 1.03 * plain_bill_usd(steps)


def test_a_replica_does_not_wait_for_answers_that_go_to_another(world):
    steps = coding_agent(tasks=4)
    with anthropic.Anthropic(**world.options) as other:
        for number, step in enumerate(steps):
            pause_s = steps[number + 1].at - step.at if step is not steps[-1] else 7200
            step.at = 0
            play(world, other if number % 2 else world.client, [step], pause_s)
    assert all(beat.body["messages"][0]["content"] == "." for beat in world.api.beats)
    assert bill_usd(world.api.calls) < plain_bill_usd(coding_agent(tasks=4))


@pytest.mark.slow
def test_what_is_losing_stops_says_so_and_stays_stopped_after_a_restart(world, caplog):
    play(world, world.client, extraction(), aftermath_s=7200)
    why = "too few calls to record have come back"
    assert all(why in each for each in (said("log"), said("doctor"), caplog.text))
    worker.current_worker().close()
    worker.restart()
    world.api.calls.clear()
    play(world, world.client, extraction(documents=2))
    assert not world.api.beats


def test_a_stopped_tool_gets_beats_again_once_they_would_have_paid(world):
    for _ in range(3):
        world.agent()
    world.sleep(7200)
    reads = []
    for _ in range(2):
        agent = world.agent()
        world.sleep(400)
        reads.append(agent.answer().usage.cache_read_input_tokens > 0)
    assert reads == [False, True]


def test_a_shared_prefix_gets_one_beat_at_a_time_while_traffic_is_thin(world):
    steps = help_desk()
    play(world, world.client, steps)
    starts = [beat.start for beat in world.api.beats]
    assert all(later - start > PERIOD_S - 10 for start, later in pairwise(starts))
    assert {beat.written for beat in world.api.beats} == {0}
    saved_usd = plain_bill_usd(steps) - bill_usd(world.api.calls)
    assert saved_usd > 0.4 * plain_bill_usd(steps)
    assert 0.95 * saved_usd < world.totals.net_usd <= saved_usd + 1e-9
