"""The estimate of a limit's size, on made-up subscriptions whose true rates are known."""

import random
import time
from math import floor

import pytest

from tests.support.limits import spend
from tests.support.mod import Mod
from warmline.analysis.lookups import limit_units
from warmline.core.limits import LimitChange, LimitUnits, percent_per_usd
from warmline.store import rate_limits
from warmline.store.database import reading
from warmline.wording.decisions import share_of_limit

WINDOW_S = 5 * 3600


def changes_of(rate, seed, step=1.0, elsewhere=0.0, requests=1500):
    """Mostly cheap requests, some rewrites, and breaks in which another machine may be used."""
    draw, changes = random.Random(seed), []
    now = level = resets_at = 0
    for _ in range(requests):
        is_break = draw.random() < 0.02
        now += 5400 if is_break else 40
        if now >= resets_at:
            level, resets_at = 0, now + WINDOW_S
        usd = draw.uniform(0.5, 1.5) if draw.random() < 0.05 else draw.uniform(0.02, 0.2)
        level += usd * rate + is_break * draw.uniform(0, elsewhere)
        shown = min(100, floor(level / step) * step)
        if changes:
            changes[-1][3] += usd
        if not changes or (changes[-1][0], changes[-1][2]) != (shown, resets_at):
            changes.append([shown, now, resets_at, 0, now])
        changes[-1][4] = now
    return [LimitChange(*each) for each in changes]


@pytest.mark.parametrize("rate", [0.2, 1, 5])
@pytest.mark.parametrize("step", [1, 0.1])
@pytest.mark.parametrize("elsewhere", [0, 20])
def test_the_true_rate_is_found_through_rounding_resets_and_other_machines(rate, step, elsewhere):
    found = [percent_per_usd(changes_of(rate, seed, step, elsewhere)) for seed in range(20)]
    assert found == pytest.approx([rate] * 20, rel=0.05)


def test_a_few_readings_or_ones_that_disagree_give_no_estimate():
    assert percent_per_usd(changes_of(1, seed=0, requests=40)) is None
    erratic = [LimitChange(3 * n, n, 0, [1, 2, 4][n % 3] * 10 ** (n % 2), n) for n in range(14)]
    assert percent_per_usd(erratic) is None


def test_each_account_has_its_own_level_and_the_one_in_use_gives_the_estimate(scratch_home):
    assert limit_units(time.time()) == LimitUnits()
    on_a_key = Mod("key")
    for _ in zip(spend(Mod("own"), 0.5), spend(Mod("work", account="~/work"), 2), strict=True):
        on_a_key.request()

    units = limit_units(time.time())

    assert [(each.account, each.percent) for each in units.windows] == [
        (str(scratch_home / ".claude"), 15),
        (str(scratch_home / "work"), 60),
    ]
    assert units.percent_per_usd == {"seven_day": pytest.approx(0.5, rel=0.05)}
    assert limit_units(time.time() + 2 * 86_400).windows == []


def test_a_rise_across_a_break_is_put_down_to_another_machine():
    mod, percent = Mod(), 0
    for turn in range(60):
        is_break = turn % 5 == 0
        mod.now += 3600 if is_break else 30
        percent += 0.75 + 2 * is_break
        level = {"percent": percent, "read_at": mod.now, "resets_at": 4e9}
        readings = [{"kind": "seven_day", **level}]
        mod.sync(mod.request_event(written=150_000, output=0), rate_limits=readings)
    assert limit_units(mod.now).percent_per_usd == {"seven_day": pytest.approx(1)}


def test_the_record_is_bounded(monkeypatch):
    monkeypatch.setattr(rate_limits, "MOST_CHANGES", 4)
    list(spend(Mod(), 2, turns=8))
    with reading() as db:
        assert db.execute("SELECT count(*), max(percent) FROM limit_changes").fetchone() == (4, 12)


@pytest.mark.parametrize(
    ("usd", "said"),
    [
        (15, "about 3% of your weekly limit"),
        (-15, "about 3% of your weekly limit"),
        (2, "about 4% of your 5-hour limit"),
        (0.2, "about 0.4% of your 5-hour limit"),
        (0.01, "under 0.1% of your 5-hour limit"),
        (1200, "about 2.4 times your weekly limit"),
    ],
)
def test_dollars_are_given_as_a_share_that_is_marked_as_an_estimate(usd, said):
    units = LimitUnits(percent_per_usd={"five_hour": 2, "seven_day": 0.2})
    assert share_of_limit(usd, units) == f"{said} (estimated)"
    assert share_of_limit(usd, LimitUnits()) is None
