"""What the plugin's route chooses for a session that is starting, and for parallel sessions."""

import msgspec
import pytest

from tests.support.command import warmline
from tests.support.mod import Mod
from tests.support.people import DAY, HOUR, MODEL
from warmline.routes.plugin.messages import ModReport
from warmline.routes.plugin.mod import owner_of, ttl_for
from warmline.store.database import reading
from warmline.store.threads import load_habits


def choice(now=None, model=MODEL, fast=False, **facts):
    mod = Mod("new", now=now, **{"is_interactive": True, **facts})
    report = msgspec.convert(mod.report(cache={"model": model, "fast": fast}), ModReport)
    with reading() as db:
        return ttl_for(db, report, owner_of(report, 1), mod.now)


@pytest.fixture
def auto():
    warmline("config", "set", "ttl", "auto")


def test_there_is_no_choice_unless_it_is_asked_for_and_a_person_is_there():
    assert choice() is None
    warmline("config", "set", "ttl", "auto")
    assert (choice().ttl_s, choice(is_interactive=False)) == (300, None)


@pytest.mark.parametrize(
    ("command", "session", "reason"),
    [
        (["pause"], {}, "paused"),
        (["config", "set", "daily_budget_usd", "0.1"], {}, "over_budget"),
        (["config", "set", "exclude", "/code"], {}, "excluded"),
        (["status"], {"model": "my-own"}, "unpriced"),
        (["status"], {"model": "claude-opus-4-8", "fast": True}, "fast_mode"),
    ],
)
def test_where_beats_cannot_go_the_client_keeps_its_own_ttl(auto, command, session, reason):
    warmline(*command)
    assert (choice(**session).ttl_s, choice(**session).reason) == (None, reason)


@pytest.mark.parametrize(("has_slept", "ttl_s"), [(False, 300), (True, HOUR)])
def test_a_machine_that_sleeps_through_its_pauses_gets_1h(auto, has_slept, ttl_s):
    mod = Mod(is_interactive=True)
    mod.request(written=150_000, ttl="1h")
    for _ in range(5):
        mod.now += 600
        mod.sync(mod.request_event(read=150_000, written=10, ttl="1h") | {"has_slept": has_slept})
    assert choice(mod.now).ttl_s == ttl_s


def open_sessions(projects, now=None, **facts):
    mods = []
    for project in projects:
        now = mods[-1].now + 180 if mods else now
        mods.append(Mod(f"{now}", project, now, **{"is_interactive": True, **facts}))
        mods[-1].request(written=150_000, ttl="1h")
    return mods


def gets_a_beat(mod):
    mod.sync()
    return mod.next_beat() is not None


@pytest.mark.parametrize("projects", [["/a", "/a-2", "/a-3"], ["/a", "/a", "/a"]])
def test_parallel_sessions_are_all_kept_warm_from_the_first_day(projects):
    assert all(map(gets_a_beat, open_sessions(projects)))


def test_someone_who_never_goes_back_is_learned_to_have_moved_on_within_a_folder():
    now = open_sessions(["/a"] * 3)[0].now
    for day in range(1, 9):
        mods = open_sessions(["/b", "/a", "/a", "/a"], now + day * DAY)
    with reading() as db:
        habits = load_habits(db)
    elsewhere, passed_over = (habits.signs(habits.open_gaps[m.facts["session"]]) for m in mods[:2])
    assert (elsewhere.newer_sessions, passed_over.newer_sessions) == (0, 2)
    assert passed_over.tidiness < 0.25


def test_a_side_question_that_the_clients_own_ttl_would_have_served_is_no_saving():
    mod = Mod(is_interactive=True, ttl_choice={"ttl_s": 300})
    mod.facts["rate_limits"] = [{"kind": "five_hour", "percent": 1, "read_at": mod.now}]
    mod.request()
    mod.beat()
    before_usd = mod.last.totals.net_usd
    mod.now += 100
    mod.sync({"kind": "renewed", "at": mod.now, "cost_usd": 0.03})
    assert mod.last.totals.saved_usd > 0.6
    assert mod.last.totals.net_usd == pytest.approx(before_usd)
