"""A subscription's windows, as an idle session can know them."""

import os

import pytest

from tests.support.command import warmline
from tests.support.limits import spend
from tests.support.mod import Mod


def reading(mod, percent, kind="five_hour"):
    return [{"kind": kind, "percent": percent, "read_at": mod.now, "resets_at": mod.now + 18_000}]


@pytest.mark.parametrize("spelling", ["", "~/.claude", "{home}/.claude/", "{home}/link"])
def test_sessions_of_one_config_folder_share_a_reading_however_it_is_spelled(
    scratch_home, spelling
):
    os.symlink(scratch_home / ".claude", scratch_home / "link")
    busy = Mod("busy", account=str(scratch_home / ".claude"))
    idle = Mod("idle", account=spelling.format(home=scratch_home))
    busy.sync(rate_limits=reading(busy, 85))
    idle.request()
    assert idle.reason == "near_rate_limit"


def test_beats_since_the_last_reading_are_added_to_it():
    mod = Mod()
    mod.sync(mod.request_event(calls_tool=True), rate_limits=reading(mod, 79.8))
    assert len(list(iter(mod.beat, None))) == 2
    mod.now -= 60
    mod.sync()
    assert mod.reason == "near_rate_limit"


def test_a_hold_passes_the_level_and_says_so():
    mod = Mod()
    mod.sync(mod.request_event(), rate_limits=reading(mod, 82, "seven_day"))

    said = " ".join(warmline("hold", "1h", "--all").stdout.split())

    assert "your weekly limit is 82% used, but a hold goes on until 98%" in said
    assert "weekly limit 82% used, resets" in mod.sync().line
    assert mod.beat()


def test_beats_weigh_what_the_user_s_own_readings_show():
    mod = Mod()
    list(spend(mod, 2.5, turns=42))  # up to 78%, and each beat then adds 0.075
    warmline("config", "set", "rate_limit_percent", "78.2")
    mod.request(calls_tool=True)
    assert len(list(iter(mod.beat, None))) == 3
