"""One daily budget across machines, on a real PostgreSQL."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from random import Random

import pytest

from tests.support.api import Api
from tests.support.bill import bill_usd
from tests.support.cache import positions
from tests.support.client import wait_for
from tests.support.command import warmline
from tests.support.mod import Mod, client_usage, ledger_beats
from tests.support.routes import DRIVERS, World
from warmline.core.timing import DAY_S
from warmline.engine import processes
from warmline.export.granter import Granter
from warmline.store.controls import orders_stamp
from warmline.store.database import ledger_path
from warmline.store.paths import home

MIDNIGHT = (time.time() // DAY_S + 2) * DAY_S
REWRITE_USD = 0.755  # the worst case of a beat on 150k tokens


class Clock:
    def __init__(self):
        self.at = MIDNIGHT + DAY_S / 4

    def now(self):
        return self.at

    def sleep(self, seconds):
        pass


def set_budget(team, monkeypatch, usd):
    monkeypatch.setenv("WARMLINE_POSTGRES", team.dsn)
    monkeypatch.setenv("WARMLINE_TEAM_DAILY_BUDGET_USD", str(usd))


def granted_usd(team):
    return team.column("SELECT coalesce(sum(usd), 0) FROM warmline.grants")[0]


class Team:
    """Ten machines that all take each step at the same moment."""

    def __init__(self, api, folder, stack):
        self.api, self.folder, self.stack = api, folder, stack
        self.kill_orders, self.kills, self.are_stopped = folder / "kills", 0, []
        self.kill_orders.mkdir()
        self.machines = {number: self.start(number) for number in range(10)}

    def kill_at(self, *points):
        """Kills the first machine at each point. They race for grants, so some never get there."""
        for point in points:
            (self.kill_orders / point).touch(exist_ok=False)

    def start(self, number):
        machine = subprocess.Popen(
            [sys.executable, "-m", "tests.support.team_machine", self.api.url, self.kill_orders],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"WARMLINE_HOME": str(self.folder / str(number))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        return self.stack.enter_context(machine)

    def run(self, seconds):
        clock, end = self.api.clock, self.api.clock.at + seconds
        while clock.at < end:
            for machine in self.machines.values():
                machine.stdin.write(f"{clock.at}\n".encode())
            answers = []
            for number, machine in self.machines.items():
                if line := machine.stdout.readline():
                    answers.append(json.loads(line))
                else:
                    assert machine.wait() == -9
                    self.kills += 1
                    self.machines[number] = self.start(number)
            wakes, self.are_stopped = zip(*answers, strict=True)
            clock.at = max(clock.at + 5, min(wakes) - 10)


def test_ten_machines_use_the_budget_and_never_pass_it(team, tmp_path, monkeypatch):
    budget_usd, random = 16, Random(1)
    set_budget(team, monkeypatch, budget_usd)
    for number in range(10):
        monkeypatch.setenv("WARMLINE_HOME", str(tmp_path / str(number)))
        warmline("hold", "7d", "--all")

    def evict_some(call):
        if call.is_beat and random.random() < 0.25:
            for position in positions(call.body, ""):
                api.cache.entries.pop(position.key, None)

    with Api(Clock()) as api, ExitStack() as stack:
        api.fault, machines = evict_some, Team(api, tmp_path, stack)
        machines.run(200)
        machines.kill_at("claiming", "claimed", "sent")
        machines.run(250)

        granted_before_usd, beats_before = granted_usd(team), len(api.beats)
        team.cluster.crash()
        try:
            machines.run(350)
        finally:
            team.cluster.start()
        assert len(api.beats) > beats_before
        assert bill_usd(api.beats) <= granted_before_usd < budget_usd

        machines.kill_at("claimed", "sent")
        for _ in range(12):
            machines.run(280)
            if all(machines.are_stopped) and granted_usd(team) > budget_usd - REWRITE_USD:
                break

    assert machines.kills == 5
    assert all(machines.are_stopped)
    assert max(bill_usd(api.beats), granted_usd(team)) <= budget_usd
    # A beat whose machine was killed counts as a rewrite, and the last beat needs room for one.
    lost = 0
    for number in range(10):
        monkeypatch.setenv("WARMLINE_HOME", str(tmp_path / str(number)))
        lost += sum(beat.outcome == "unconfirmed" for beat in ledger_beats())
    assert bill_usd(api.beats) > max(budget_usd - (lost + 1) * REWRITE_USD, budget_usd / 2)


@pytest.mark.parametrize("driver", DRIVERS, ids=lambda driver: driver.name)
def test_every_route_beats_in_time_with_a_grant_and_never_without(
    team, monkeypatch, tmp_path, driver
):
    set_budget(team, monkeypatch, 10)
    monkeypatch.setattr(processes, "ensure_granter", lambda: None)
    with World(monkeypatch, tmp_path) as world:
        route = driver(world)
        route.request()
        route.idle(310)
        assert route.sent == []

        route.request()
        route.idle(230)
        Granter().round()
        route.idle(80)
        assert [beat.outcome for beat in route.beats] == ["hit"]


@pytest.fixture
def clock(team, monkeypatch):
    """A team with $10, whose granters the test runs by hand."""
    set_budget(team, monkeypatch, 10)
    monkeypatch.setattr(processes, "ensure_granter", lambda: None)
    monkeypatch.setattr(time, "time", (clock := Clock()).now)
    return clock


def session_at_its_review(clock):
    mod = Mod(os.urandom(4).hex(), now=clock.at)
    mod.now = clock.at = mod.request(calls_tool=True).review_at
    return mod


def test_a_beat_waits_for_its_grant_and_what_is_not_spent_goes_back(team, clock):
    mod = session_at_its_review(clock)
    assert mod.reason == "worth_it"
    assert (mod.sync().beats, mod.reason) == ([], "queued")

    assert Granter().round()
    assert REWRITE_USD < granted_usd(team) < 10 / 4
    (beat,) = mod.sync().beats
    assert beat.at == pytest.approx(mod.now + 30)

    mod.sync(mod.answer_event(beat, usage=client_usage(150_000, output=1)))
    clock.at += 400
    assert not Granter().round()
    assert granted_usd(team) == pytest.approx(0.03, abs=0.001)


def test_a_machine_that_never_reached_the_database_sends_nothing_until_it_does(team, clock):
    mod, granter = session_at_its_review(clock), Granter()
    team.cluster.crash()
    try:
        granter.round()
    finally:
        team.cluster.start()
    assert (mod.sync().beats, mod.reason) == ([], "over_budget")
    assert "team's beat budget can't be reached" in " ".join(warmline("status").stdout.split())
    assert "can't be reached" in " ".join(warmline("doctor").stdout.split())
    granter.round()
    assert "can't be reached" not in " ".join(warmline("doctor").stdout.split())
    assert mod.stamp != orders_stamp()
    assert mod.sync().beats


def test_a_new_ledger_cannot_spend_the_old_one_s_grant_again(team, clock, monkeypatch):
    set_budget(team, monkeypatch, 1)
    for may_beat in (True, False):
        mod = session_at_its_review(clock)
        Granter().round()
        assert bool(mod.sync().beats) == may_beat
        ledger_path().unlink()


def test_a_beat_near_midnight_needs_a_grant_for_both_days(team, clock):
    clock.at = MIDNIGHT - 290
    mod = Mod(now=clock.at)
    review_at = mod.request(calls_tool=True).review_at
    Granter().round()
    mod.now = clock.at = review_at
    assert not mod.sync().beats
    Granter().round()
    assert mod.sync().beats
    assert team.column("SELECT count(DISTINCT day) FROM warmline.grants") == [2]


def test_a_machine_s_own_budget_still_holds(team, clock):
    warmline("config", "set", "daily_budget_usd", "0.5")
    mod = session_at_its_review(clock)
    Granter().round()
    assert (mod.sync().beats, mod.reason) == ([], "over_budget")


def test_a_route_starts_the_granter_which_ends_with_the_last_session(team, monkeypatch):
    set_budget(team, monkeypatch, 10)
    mod = Mod()
    mod.request(calls_tool=True)
    try:
        wait_for(lambda: team.column("SELECT to_regclass('warmline.grants')") != [None])
        wait_for(lambda: granted_usd(team) > REWRITE_USD)
    finally:
        mod.sync({"kind": "halt", "thread": "main", "reason": "closed"})
        wait_for(lambda: not processes.granter_sign().exists())
    assert granted_usd(team) == 0
    assert (home() / "granter.log").read_text() == ""


def test_a_grant_has_the_host_name_that_exports_have(team, clock, monkeypatch):
    monkeypatch.setenv("WARMLINE_HOST", "build-7")
    session_at_its_review(clock).sync()
    Granter().round()
    assert team.column("SELECT DISTINCT host FROM warmline.grants") == ["build-7"]
