"""What the plugin's route tells a session, and the beat that doctor asks of it."""

import time

import pytest
from msgspec.structs import replace

from tests.support.command import warmline, warmline_json
from tests.support.mod import Mod, client_usage
from warmline.analysis.log import read_dashboard
from warmline.core.policy import Action, Decision
from warmline.core.reasons import BEATING, Reason
from warmline.routes.plugin.mod import PATIENCE_S, asking
from warmline.views.dashboard import frame
from warmline.views.notices import LINE_CELLS, session_line

CACHE = {"model": "claude-opus-5-6", "tokens": 150_000}


def session(**cache):
    mod = Mod(cache={**CACHE, **cache})
    mod.request(calls_tool=True)
    return mod


def halt(mod, reason):
    mod.sync({"kind": "halt", "thread": "main", "reason": reason})


@pytest.mark.parametrize(
    ("after_s", "halted", "client_says", "model", "cause"),
    [
        (400, None, ["ttl_expired_5m"], "claude-opus-5-6", "expired"),
        (400, None, ["model_changed"], "claude-opus-5-5", "expired"),
        (20, None, ["tools_changed"], "claude-opus-5-6", "tools changed"),
        (20, None, [], "claude-opus-5-5", "model changed"),
        (20, "closed", [], "claude-opus-5-6", "likely a resume"),
        (20, None, ["ttl_expired_5m"], "claude-opus-5-6", "cause unknown"),
    ],
)
def test_a_collapse_is_noticed_once_with_its_cause(after_s, halted, client_says, model, cause):
    mod = session(miss_causes=client_says)
    if halted:
        halt(mod, halted)
    mod.now += after_s
    report = mod.report(mod.request_event(read=16_000, written=135_000, model=model))

    mod.send(report)

    [notice] = mod.last.orders.notices
    assert f"({cause}): 134k tokens cost $0.64 extra" in notice
    mod.send(report)
    assert not mod.last.collapses


def test_a_first_request_a_hit_and_a_compaction_are_no_collapse():
    warmline("config", "set", "notice_min_usd", "0")
    mod = session()
    assert not mod.last.collapses
    mod.request(read=150_000, written=2000)
    assert not mod.last.collapses
    halt(mod, "setting_changed")
    halt(mod, "compacted")
    mod.request(written=60_000)
    assert not mod.last.collapses


@pytest.mark.parametrize(("least", "is_said"), [("0.7", True), ("0.8", False), ("off", False)])
def test_notices_stay_quiet_below_the_threshold(least, is_said):
    warmline("config", "set", "notice_min_usd", least)
    mod = session()
    mod.now += 400
    mod.request()
    assert bool(mod.last.collapses) == bool(mod.last.cold_send) == is_said


def test_a_cold_send_is_priced_from_the_last_beat_on():
    mod = session()
    beat = mod.beat()
    send = mod.last.cold_send
    assert (send.since, send.send_usd) == (beat.at + 300, 0.72)
    assert send.compact_usd == pytest.approx(0.75 + 0.10 + 0.105 - 0.03)
    assert send.clear_usd == pytest.approx(0.08 - 0.03)
    halt(mod, "compacted")
    assert mod.last.cold_send is None


def test_a_resumed_session_is_cold_only_once_its_beats_have_run_out():
    mod = session()
    beat = mod.beat()
    resumed = {"time": mod.now + 60, "tokens": 150_000, "idle_s": 345, "write_usd": 0.75}
    again = Mod(now=mod.now + 60, cache={"model": CACHE["model"], "resumed": resumed})
    again.sync()
    assert again.last.cold_send.since == beat.at + 300


def test_doctors_request_gets_one_beat_at_once():
    mod = session()
    with asking(mod.facts["session"], mod.now):
        [beat] = mod.sync().beats
        assert beat.at == mod.now
        assert not mod.sync(mod.answer_event(beat, usage=client_usage(150_000))).beats


def test_a_request_that_was_left_behind_lapses():
    mod = session()
    with asking(mod.facts["session"], mod.now):
        mod.now += PATIENCE_S
        assert not mod.sync().beats


def test_a_run_of_collapses_is_mentioned_as_it_starts_however_cheap():
    mod, notices = Mod(), []
    for _ in range(5):
        mod.now += 10
        notices.append(mod.request(written=20_000).notices)
    assert list(map(len, notices)) == [0, 0, 1, 0, 0]
    assert "twice in a row" in notices[2][0]


def back_after(mod, away_s, **note):
    """Sends the beats that are ordered in a break, and returns the notice of the turn after it."""
    back_at = mod.last.main.thread.requested_at + away_s
    mod.sync()
    while mod.beat():
        assert mod.now < back_at
    mod.now = back_at
    [notice] = mod.sync({**mod.request_event(), **note}).notices
    return notice


def test_the_hold_that_a_miss_suggests_does_cover_that_break_at_that_price():
    warmline("config", "set", "max_beats", "1")
    notice = back_after(session(), 1500)
    assert "because this break has had the most beats allowed" in notice
    assert "`/warmline hold 30m` would have kept it warm, for $0.12 in beats" in notice

    twin = Mod("twin")
    back_at = twin.now + 1500
    twin.request(calls_tool=True)
    warmline("hold", "30m", "twin")
    twin.sync()
    while twin.last.main.thread.expires_at < back_at:
        assert twin.beat()
    assert twin.last.totals.spent_usd == pytest.approx(0.03 + 0.12, abs=0.005)


def test_no_hold_is_suggested_that_would_have_cost_more_than_the_miss():
    notice = back_after(session(), 5 * 3600)
    assert "Letting it go was cheaper" in notice
    assert "hold" not in notice


@pytest.mark.parametrize(
    ("orders", "said"),
    [
        (["pause"], "because warmline is paused. `/warmline resume`"),
        (["hold 3h --all", "config set daily_budget_usd 0.1"], "set daily_budget_usd"),
        (["hold 10m --all", "config set max_beats 1"], "Your hold ended at"),
    ],
)
def test_a_miss_names_what_stopped_the_beats(orders, said):
    mod = session()
    for order in orders:
        warmline(*order.split())
    notice = back_after(mod, 1500)
    assert said in notice
    assert ("/warmline hold" in notice) == ("ended at" in said)


@pytest.mark.parametrize(("has_slept", "said"), [(True, "was asleep"), (False, "not sent in time")])
def test_a_miss_during_a_hold_suggests_no_hold(has_slept, said):
    warmline("hold", "3h", "--all")
    mod = session()
    mod.now += 1500
    mod.sync()
    [notice] = mod.sync({**mod.request_event(), "has_slept": has_slept}).notices
    assert said in notice
    assert "hold" not in notice
    assert "no beat could go in time" in " ".join(warmline("log").output.split())


def test_a_pause_that_has_ended_is_not_said_to_stand():
    warmline("pause")
    mod = session()
    mod.now += 400
    mod.sync()
    warmline("resume")
    assert back_after(mod, 1500).endswith("while warmline was paused.")


def test_a_hold_is_not_blamed_if_beats_went_on_after_it():
    warmline("config", "set", "max_beats", "3")
    warmline("hold", "6m", "--all")
    assert "because this break has had the most beats" in back_after(session(), 1500)


def test_what_a_missed_beat_wrote_is_warm_for_a_lifetime():
    mod = session()
    ends_at = mod.beat(read=0, written=150_000).at + 300
    assert warmline_json("status")["threads"][0]["left_s"] > ends_at - time.time() - 1
    back_after(mod, 1500)
    assert mod.last.collapse.expiry.at == ends_at


@pytest.mark.parametrize(("away_s", "is_blamed"), [(1500, True), (4000, False)])
def test_a_miss_owns_up_to_a_choice_of_5m_and_the_log_books_it(away_s, is_blamed):
    warmline("config", "set", "max_beats", "1")
    level = {"kind": "five_hour", "percent": 10, "read_at": 0, "resets_at": 2e9}
    mod = Mod(cache=CACHE, ttl_choice={"ttl_s": 300}, rate_limits=[level])
    mod.request(calls_tool=True)

    assert ("Claude Code's 1h would have lasted" in back_after(mod, away_s)) == is_blamed
    log = warmline_json("log")
    assert [gain["usd"] for gain in log["ttl_gains"]] == [log["totals"]["ttl_usd"]]
    assert f"${abs(log['totals']['ttl_usd']):.2f} in all" in " ".join(
        warmline("log").output.split()
    )
    today = frame(read_dashboard(time.time()), 0, 0, 80, 24).lines[1].plain
    assert "lifetime" in today


def test_a_hold_that_came_too_late_is_not_suggested_again():
    warmline("config", "set", "min_context_tokens", "900000")
    mod = session()
    mod.now += 400
    warmline("hold", "3h", "--all")
    assert back_after(mod, 1500).endswith("before your hold began.")


def test_a_miss_of_a_warm_cache_is_not_blamed_on_beats():
    mod = session(miss_causes=["tools_changed"])
    assert mod.request().notices[0].endswith("No beat could have prevented that.")


# These come from API programs and other ways of sending beats, which have no such line.
NOT_OF_THE_PLUGIN = (
    *("not_awaited", "budget_thinking", "not_renewable", "forced_output", "server_thread"),
    *("subscription_token", "memory_full", "no_request_yet", "channels_off"),
)
HALTS = ("clock_jumped", "refused")


def test_the_line_under_the_prompt_fits_80_columns_uncut_whatever_the_reason():
    mod = session()
    mod.beat()
    thread, totals = mod.last.main.thread, mod.last.totals
    lines = []
    for reason in sorted(set(Reason) - set(NOT_OF_THE_PLUGIN)):
        is_planned = reason in (*BEATING, Reason.QUEUED)
        decision = (
            Decision(Action.WAIT, reason, mod.now) if is_planned else Decision(Action.STOP, reason)
        )
        halted = replace(thread, halt=reason) if reason in HALTS else thread
        lines.append(session_line(halted, decision, totals, mod.now))
    assert [line for line in lines if len(line) > LINE_CELLS or "…" in line] == []


def test_only_trouble_makes_the_line_a_warning():
    mod = session()
    assert not mod.last.orders.is_line_a_warning
    mod.beat(read=0, written=150_000)
    assert mod.last.orders.is_line_a_warning


def test_a_compaction_is_not_counted_as_a_beat():
    mod = Mod(is_interactive=True, is_compaction_asked=True)
    mod.request()
    assert mod.beat().is_compaction
    assert warmline_json("status")["threads"][0]["beats"] == 0
