"""A short simulation. `python -m benchmarks.simulation` runs the whole month."""

import os
import time
from datetime import UTC
from tempfile import TemporaryDirectory

import pytest
from msgspec.structs import replace

from tests.simulation.checks import breaches
from tests.simulation.month import simulate
from warmline.core import machine, policy, savings
from warmline.core.cache import Price
from warmline.core.forecast.expected_value import Appraisal
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.engine import budget
from warmline.store import ledger

BUDGET_USD = 12
MISHAPS = {
    *("sleep", "clock step", "TTL flip", "429", "eviction", "hold", "compaction"),
    *("client closed", "client killed", "client killed during a beat"),
    *("relay killed before its commit", "relay killed after its commit"),
    *("beat dropped as late or stale", "recap", "slow miss", "burst"),
}


@pytest.fixture(autouse=True)
def in_memory_and_in_utc(monkeypatch):
    """Thousands of commits need not wait for a disk, and the zone would move the budget's day."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with TemporaryDirectory(dir=memory) as folder, monkeypatch.context() as patch:
        patch.setenv("WARMLINE_HOME", folder)
        patch.setenv("TZ", "UTC")
        patch.setattr(budget, "machine_zone", lambda: UTC)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.slow
def test_the_promises_hold_through_every_kind_of_mishap():
    laptop = simulate(
        seed=1, threads=32, days=3, budget_usd=BUDGET_USD, days_between=0.5, bad_luck=5
    )
    assert set(+laptop.happened) == MISHAPS
    assert sum(call.is_beat for call in laptop.provider.calls) > 150
    assert breaches(laptop, BUDGET_USD) == {}


def _always_worth_it(*args):
    return Appraisal(Reason.WORTH_IT, 1, 0, 0, 0, 0)


def _never_counted(*args, settle=machine._settle):
    thread, commands = settle(*args)
    return replace(thread, unattended_usd=0), commands


FALSE_SAVING = [(machine, "judge_return", lambda *args: (savings.Return.HIT, 5))]
BUGS = {
    "cold_beats": [
        (Thread, "expires_at", property(lambda self: self.renewed_at + 3600)),
        (Thread, "period_s", lambda self, interval_s=None: 400),
    ],
    "budget_overruns": [(ledger, "spent_usd", lambda *args: 0)],
    "ledger_mismatches": [(Price, "cost_usd", lambda self, usage: usage.cache_read * 2e-7)],
    "beats_after_a_failure": [(machine, "_after_answer", lambda thread, beat: thread)],
    "more_than_a_rewrite": [
        (policy, "appraise", _always_worth_it),
        (machine, "_settle", _never_counted),
        (ledger, "spent_usd", lambda *args: 0),
    ],
    "false_savings": FALSE_SAVING,
    "overstated_total": FALSE_SAVING,
}


@pytest.mark.parametrize("check", BUGS)
@pytest.mark.slow
def test_each_check_catches_a_bug_that_breaks_its_promise(check, monkeypatch):
    for target, name, bug in BUGS[check]:
        monkeypatch.setattr(target, name, bug)
    budget_usd = 2 if check == "budget_overruns" else BUDGET_USD
    laptop = simulate(
        seed=1, threads=8, days=1, budget_usd=budget_usd, days_between=0.3, bad_luck=3
    )
    assert check in breaches(laptop, budget_usd)
