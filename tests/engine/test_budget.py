"""The daily budget is a ceiling on what beats can be billed."""

import time
from datetime import UTC

import pytest
from msgspec.structs import replace

from tests.support.command import warmline, warmline_json
from tests.support.mod import Mod, client_usage, ledger_beats
from tests.support.people import DAY, HOUR, MIDNIGHT
from warmline.engine import budget
from warmline.engine.budget import budget_day
from warmline.errors import WarmlineError
from warmline.store import ledger
from warmline.store.controls import Control, Mode, Target, TargetKind, orders_stamp, save_control
from warmline.store.database import writing
from warmline.store.home import ADMIN_VARIABLE
from warmline.store.settings import parse_settings, settings_path

NOON = MIDNIGHT + 364 * DAY + 12 * HOUR


@pytest.fixture(autouse=True)
def machine_in_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(budget, "machine_zone", lambda: UTC)
        yield patch
    time.tzset()


def crowd_beats(read):
    """Fifty sessions of 150k fall due together, and each beat is answered after 3 seconds."""
    mods = [Mod(f"session-{number}", now=NOON) for number in range(50)]
    for mod in mods:
        mod.request(calls_tool=True)
    sending, sent = {}, []
    for now in range(NOON + 250, NOON + 300):
        for mod in mods:
            mod.now, orders = now, mod.last.orders
            if mod in sending:
                if now >= sending[mod].at + 3:
                    usage = client_usage(read, 150_000 - read, output=1)
                    mod.sync(mod.answer_event(sending.pop(mod), usage=usage))
            elif orders.beats and now >= orders.beats[0].at:
                if mod.stamp == orders_stamp() or mod.sync().beats:
                    sent.append(sending.setdefault(mod, mod.last.orders.beats[0]))
            elif now >= (orders.review_at or now + 1):
                mod.sync()
    return sent


@pytest.mark.slow
def test_a_crowd_that_hits_is_not_starved_by_its_own_reserves():
    sent = crowd_beats(read=150_000)
    assert len(sent) == 50
    assert all(beat.at <= beat.deadline for beat in sent)


@pytest.mark.slow
def test_a_crowd_that_misses_stays_under_the_budget_and_its_later_bookings_never_leave():
    sent = crowd_beats(read=0)
    assert sum(beat.cost_usd for beat in ledger_beats()) == pytest.approx(0.75 * len(sent), 0.01)
    assert 3 <= len(sent) <= 17  # half of the budget was booked for later


def test_slow_misses_count_as_rewrites_and_stop_beats_visibly():
    mod = Mod(now=time.time())
    for _ in range(2):
        mod.request(read=149_000, written=1000)
        mod.sync(mod.answer_event(mod.next_beat()))
    mod.request(read=149_000, written=1000)

    assert mod.reason == "keeps_missing"
    assert warmline_json("log")["totals"]["spent_usd"] == pytest.approx(1.51, abs=0.01)


def test_a_later_hit_clears_the_count_of_lost_beats():
    unlucky, lucky = Mod("unlucky", now=NOON), Mod("lucky")
    for _ in range(2):
        unlucky.request()
        unlucky.sync(unlucky.answer_event(unlucky.next_beat()))
    lucky.now = unlucky.now
    lucky.request()
    assert lucky.beat()
    unlucky.now = lucky.now
    unlucky.request()
    assert unlucky.reason == "worth_it"


def spend(at, usd):
    mod = Mod("earlier", now=at - 300)
    mod.request()
    mod.beat()
    with writing() as db:
        ledger.save_beat(db, replace(ledger_beats()[-1], cost_usd=usd, budget_usd=usd))


@pytest.mark.parametrize("zone", ["UTC", "ZONE-13", "ZONE+11"])
def test_the_day_is_the_machine_s_whatever_a_session_s_own_zone(machine_in_utc, zone):
    spend(NOON - 3 * HOUR, 24.9)
    machine_in_utc.setenv("TZ", zone)
    time.tzset()
    mod = Mod(now=NOON)
    mod.request()
    assert mod.reason == "over_budget"
    mod.now = NOON + 12.1 * HOUR
    mod.request()
    assert mod.reason == "worth_it"


def test_a_row_from_a_later_day_takes_nothing_from_this_one():
    spend(NOON + 3 * DAY, 24.9)
    mod = Mod(now=NOON)
    mod.request()
    assert mod.beat()


def test_a_hold_on_an_unpriced_model_ends_with_the_budget():
    warmline("config", "set", "daily_budget_usd", "5")
    mod = Mod(now=NOON)
    with writing() as db:
        save_control(db, Control(Target(TargetKind.ALL), Mode.HOLD, NOON + DAY))
    mod.request(written=150_000, model="my-gateway-model")

    beats = list(iter(mod.beat, None))

    assert len(beats) == 10  # at $0.225 each, with $2.83 kept for a miss
    assert warmline_json("log")["decisions"][-2]["decision"]["reason"] == "over_budget"
    assert {beat.cost_usd for beat in ledger_beats()} == {None}


@pytest.mark.parametrize(
    "price",
    [
        '"claude-haiku-5-5"',
        "{input=0.4,output=2,cache_read=0.02,cache_write_5m=0.5,cache_write_1h=0.8}",
    ],
)
def test_a_users_own_low_price_does_not_stretch_an_administrators_budget(
    price, tmp_path, monkeypatch
):
    (admin := tmp_path / "admin.toml").write_text("daily_budget_usd = 1\n")
    monkeypatch.setenv(ADMIN_VARIABLE, str(admin))
    mod = Mod(now=budget_day(time.time())[1] + 60)
    settings_path().write_text(f"[prices]\nclaude-opus-5-6 = {price}\n")
    warmline("hold", "3d", "--all")
    mod.request()
    beats = len(list(iter(mod.beat, None)))
    assert 0 < (beats - 1) * 0.03 <= 1 - 0.75  # at list prices, and the last had room to miss


def test_a_price_for_each_token_is_refused():
    price = "{input=4e-6,output=2e-5,cache_read=2e-7,cache_write_5m=5e-6,cache_write_1h=8e-6}"
    with pytest.raises(WarmlineError, match="per million"):
        parse_settings(f"[prices]\nclaude-opus-5-6 = {price}\n")
