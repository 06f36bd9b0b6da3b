import subprocess
import sys
import time

import msgspec
import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import config
from tests.support.mod import Mod, client_usage, ledger_beats
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.routes.plugin.messages import BackgroundJob
from warmline.store.settings import settings_path


def test_a_beat_that_was_ordered_but_not_sent_leaves_no_trace():
    mod = Mod()
    mod.request()
    mod.next_beat()
    assert len(ledger_beats()) == 1

    mod.request(read=150_000, written=10)

    assert ledger_beats() == []


def test_a_beat_under_way_is_neither_released_nor_doubled_and_may_end_after_the_return():
    mod = Mod()
    mod.request()
    beat = mod.next_beat()

    assert mod.sync(sending=[beat.id]).beats == []
    mod.now += 1
    mod.sync(mod.request_event(read=150_000, written=10), sending=[beat.id])
    mod.sync(mod.answer_event(beat, usage=client_usage(150_000)))

    assert [beat.outcome for beat in ledger_beats()] == ["hit"]
    assert mod.last.main.thread.beats == 0


def test_a_report_that_is_sent_twice_counts_once():
    mod = Mod()
    first = mod.report(mod.request_event())
    mod.send(first)
    mod.beat()

    mod.send(first)

    assert mod.last.main.thread.beats == 1


def test_a_beat_whose_client_died_stays_in_the_ledger_as_the_rewrite_that_it_may_have_been():
    mod = Mod()
    mod.request()
    mod.next_beat()

    Mod(now=mod.now + 10).request(read=150_000, written=10)

    [beat] = ledger_beats()
    assert (beat.outcome, beat.cost_usd) == ("unconfirmed", pytest.approx(0.75, abs=0.01))


def test_a_beat_that_got_no_answer_is_paid_for_and_not_tried_again():
    mod = Mod()
    mod.request()
    mod.sync(mod.answer_event(mod.next_beat(), usage=client_usage(output=0)))

    assert mod.reason == "failed"
    assert mod.next_beat() is None
    assert [beat.cost_usd > 0 for beat in ledger_beats()] == [True]


def test_a_session_open_twice_is_beaten_only_by_the_process_that_spoke_last():
    first, second = Mod(), Mod()
    first.request()
    second.request(read=150_000, written=10)

    assert first.next_beat() is None
    assert second.next_beat()


def test_a_miss_in_every_gap_is_paid_for_twice_and_then_rests_for_a_day():
    mod = Mod()
    for _ in range(2):
        mod.request()
        assert mod.beat(read=14_000, written=136_000)
        assert mod.reason == "missed"
    mod.request()
    assert mod.reason == "keeps_missing"

    other = Mod("07e4", now=mod.now)
    other.request()
    assert other.reason == "worth_it"
    mod.now += 86_400
    mod.request()
    assert mod.reason == "worth_it"


def test_a_rate_limit_reading_is_shared_until_its_window_resets():
    busy, idle, other_account = Mod("a"), Mod("b"), Mod("c", account="/work-config")
    reading = {"kind": "five_hour", "percent": 81, "read_at": busy.now, "resets_at": busy.now + 100}
    busy.sync(rate_limits=[reading])
    stale = {**reading, "percent": 10, "read_at": busy.now - 500}
    idle.sync(idle.request_event(calls_tool=True), rate_limits=[stale])
    other_account.request()

    assert (idle.reason, other_account.reason) == ("near_rate_limit", "worth_it")
    assert idle.next_beat()


def test_broken_settings_stop_beats_but_lose_no_answer():
    mod = Mod()
    mod.request()
    beat = mod.next_beat()
    settings_path().write_text("max_beats = many")

    mod.sync(mod.answer_event(beat, usage=client_usage(150_000)))

    assert mod.reason == "bad_settings"
    assert [beat.outcome for beat in ledger_beats()] == ["hit"]
    settings_path().write_text("")
    mod.sync()
    assert mod.next_beat()


@pytest.mark.parametrize(
    ("job", "wakes"),
    [
        (BackgroundJob("subagent"), True),
        (BackgroundJob("shell", "pytest -q"), True),
        (BackgroundJob("shell", "npm run dev"), False),
        (BackgroundJob("shell", "./bin/thing", is_old=True), False),
    ],
)
def test_a_dev_server_is_not_pending_work(job, wakes):
    assert job.will_wake_the_session is wakes


@pytest.mark.slow
def test_fifty_sessions_that_wake_together_stay_within_the_budget_and_lose_no_row():
    warmline("config", "set", "daily_budget_usd", "11")
    warmline("config", "set", "interval", "1m")
    reports = []
    for number in range(50):
        mod = Mod(f"session-{number}", now=time.time() - 60)
        reports.append(msgspec.json.encode(mod.report(mod.request_event(calls_tool=True))))
    relay = [sys.executable, "-m", "warmline.cli.relay"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(relay, **pipes) for _ in reports]

    for process, report in zip(processes, reports, strict=True):
        with process.stdin:
            process.stdin.write(report)
    ordered = []
    for process in processes:
        with process:
            ordered += msgspec.json.decode(process.stdout.read())["beats"]

    assert len(ordered) == 14  # each reserves the $0.755 that a miss would cost
    assert {beat["id"] for beat in ordered} == {beat.id for beat in ledger_beats()}


def test_a_recap_puts_off_the_beat_the_cold_warning_and_the_saving():
    mod = Mod(cache={"model": "claude-opus-5-6", "tokens": 150_000})
    mod.request()
    start, mod.now = mod.now, mod.now + 185
    orders = mod.sync({"kind": "renewed", "at": start + 180})

    assert orders.cold_warning.since == pytest.approx(start + 480)
    assert mod.beat().at > start + 460
    mod.now = start + 470
    mod.request(read=150_000, written=10)
    assert mod.last.totals.net_usd == pytest.approx(-0.03, abs=0.001)


def test_fast_mode_stops_beats_only_for_the_models_that_have_it():
    mod = Mod()
    subagent = mod.request_event("helper", True, written=150_000, model="claude-sonnet-5-6")
    mod.sync(mod.request_event() | {"fast": True}, subagent | {"fast": True})

    reasons = {
        each["thread"]: each["decision"]["reason"] for each in warmline_json("status")["threads"]
    }
    assert reasons == {"main": "fast_mode", "helper": "worth_it"}


@pytest.mark.parametrize(
    ("model", "facts", "is_uncapped"),
    [
        ("claude-sonnet-4-5", {}, True),
        ("claude-sonnet-4-5", {"thinking": False}, False),
        ("claude-opus-4-6", {}, False),
        ("claude-opus-4-6", {"is_adaptive_thinking_off": True}, True),
        ("claude-opus-5-6", {"is_adaptive_thinking_off": True}, False),
    ],
)
def test_a_beat_is_uncapped_only_where_thinking_has_a_budget(model, facts, is_uncapped):
    mod = Mod(**facts)
    mod.request(calls_tool=True, written=150_000, model=model)
    assert mod.next_beat().is_uncapped == is_uncapped


def test_a_session_that_no_route_reports_is_seen_to_keep_the_head_warm():
    mod = Mod()
    mod.request()
    assert mod.beat()
    run = Script(at=mod.now, model="claude-opus-5-6", ttl="5m")
    run.cached_tokens = 60_000
    run.prompt().reply().save(config())

    mod.now += 200
    mod.request(read=150_000, written=10)

    assert mod.last.totals.saved_usd == pytest.approx(90_000 * 4.8e-6)
