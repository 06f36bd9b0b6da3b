"""What the plugin's route chooses for a session that is starting, and for parallel sessions."""

import time
from datetime import timedelta, timezone

import msgspec
import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import config
from tests.support.mod import Mod, ledger_beats
from tests.support.people import DAY, HOUR, MODEL
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.forecast.expected_value import Account
from warmline.core.habits import Habits
from warmline.routes.plugin.messages import BackgroundJob, ModReport
from warmline.routes.plugin.mod import owner_of, ttl_for
from warmline.store.database import reading, writing
from warmline.store.threads import load_habits, save_habits
from warmline.wording.decisions import why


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


def picked(name="s", project="/code/shop", now=None, tokens=150_000, percent=10, **facts):
    """A subscriber's session that warmline has put on 5m, just after its first reply."""
    facts = {"is_interactive": True, "compacts_when_idle": True, **facts}
    mod = Mod(name, project, now, ttl_choice={"ttl_s": 300}, cache={"model": MODEL}, **facts)
    window = {"kind": "seven_day", "percent": percent, "read_at": mod.now}
    mod.facts["rate_limits"] = [window | {"resets_at": mod.now + DAY}]
    mod.began, mod.tokens = mod.now, tokens
    mod.request(written=tokens)
    return mod


def idle(mod):
    """Follows a pause that never ends. Returns its orders, and how long the cache lasted."""
    mod.sync()
    orders = list(iter(lambda: mod.beat(read=mod.tokens), None))
    return orders, mod.last.main.thread.expires_at - mod.began


@pytest.mark.parametrize("session", [{}, {"tokens": 17_000}, {"percent": 90}])
def test_a_shortened_session_lasts_the_hour_whatever_the_odds(session):
    orders, lasted_s = idle(picked(**session))
    assert (len(orders), lasted_s >= HOUR) == (12, True)


def test_the_loss_guard_does_not_break_the_promise():
    with writing() as db:
        save_habits(db, Habits(account=Account(net_usd=-100, bill_usd=1)))
    mod = picked()
    assert idle(mod)[1] >= HOUR
    assert mod.last.totals.beats == 12


def test_no_promise_is_made_where_5m_is_the_clients_own():
    mod = Mod(is_interactive=True, ttl_choice={"ttl_s": 300})
    mod.request(written=17_000)
    assert mod.next_beat() is None


@pytest.mark.parametrize(
    ("newer", "is_kept"),
    [({}, False), ({"project": "/code/blog"}, True), ({"is_interactive": False}, True)],
)
def test_only_a_persons_newer_session_in_the_same_folder_ends_the_promise(newer, is_kept):
    mod = picked(tokens=17_000)
    picked("newer", now=mod.now + 60, **newer)
    mod.now += 60
    assert (idle(mod)[1] >= HOUR) == is_kept


@pytest.mark.parametrize("stop", [{"percent": 98}, {"budget": "1"}])
def test_a_full_limit_and_the_budget_outrank_the_promise(stop, monkeypatch):
    at_noon = timezone(timedelta(hours=12 - time.gmtime().tm_hour))  # midnight renews a budget
    monkeypatch.setattr("warmline.engine.budget.machine_zone", lambda: at_noon)
    warmline("config", "set", "daily_budget_usd", stop.get("budget", "25"))
    mod = picked(percent=stop.get("percent", 10))
    assert idle(mod)[1] < HOUR
    assert mod.last.totals.spent_usd <= 1


def test_a_large_session_gets_the_clients_compaction_at_minute_54_at_no_charge():
    mod = picked(tokens=250_000)
    picked("newer", now=mod.now + 60)
    mod.now += 60
    *beats, last = idle(mod)[0]
    assert (len(beats), last.is_compaction, last.at - mod.began) == (11, True, 54 * 60)
    assert ledger_beats()[-1].cost_usd == 0


@pytest.mark.parametrize("off", [{"compacts_when_idle": False}, {"is_compaction_off": True}])
def test_a_large_session_is_not_compacted_once_the_user_has_turned_that_off(off):
    orders, lasted_s = idle(picked(tokens=250_000, **off))
    assert (any(order.is_compaction for order in orders), lasted_s >= HOUR) == (False, True)


def test_a_hold_puts_the_compaction_off_until_its_end():
    mod = picked(tokens=250_000)
    warmline("hold", "2h", "--all")
    *beats, last = idle(mod)[0]
    assert (any(beat.is_compaction for beat in beats), last.is_compaction) == (False, True)
    assert last.at - mod.began > 2 * HOUR - 60


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        (["max_beats", "11"], "most_beats"),
        (["max_idle", "45m"], "idle_too_long"),
        (["active_hours", "00:00-23:59"], "outside_hours"),
        (["min_context_tokens", "30000"], "too_small"),
        (["daily_budget_usd", "0.7"], "over_budget"),
        (["max_beats", "12"], None),
        (["max_idle", "1h"], None),
    ],
)
def test_5m_is_not_picked_under_a_limit_that_would_break_the_promise(auto, setting, reason):
    warmline("config", "set", *setting)
    made = choice()
    assert (made.ttl_s, made.reason) == (None if reason else 300, reason)


@pytest.mark.parametrize(
    "order",
    [["pause"], ["config", "set", "ttl", "default"], ["config", "set", "daily_budget_usd", "0"]],
)
def test_the_mod_is_told_to_hand_the_ttl_back_once_beats_cannot_go(auto, order):
    mod = picked()
    assert mod.last.orders.keeps_ttl_from == mod.began + HOUR
    warmline(*order)
    orders = mod.sync()
    assert (orders.keeps_ttl_from, orders.own_ttl_s) == (None, HOUR)


def test_the_audit_names_auto_where_its_pick_caused_a_miss():
    script = Script(0, at=time.time() - HOUR, ttl="5m")
    script.prompt().reply(150_000).ttl = "1h"
    script.prompt(600).reply(read=0).save(config())
    [collapse] = warmline_json("audit")["collapses"]
    assert "auto" not in collapse["evidence"]
    picked(collapse["session"])
    assert 'ttl = "auto" had picked 5m' in warmline_json("audit")["collapses"][0]["evidence"]


@pytest.mark.parametrize(
    ("command", "is_server"),
    [
        ("make test 2>/dev/null", False),
        ("cd ~/dev/shop && pytest", False),
        ("cd dev && pytest tests/server -k start", False),
        ("git push origin dev", False),
        ("docker compose up -d && make test", False),
        ("cd ~/shop && PORT=3000 npm run dev >/dev/null 2>&1", True),
        ("pnpm dev:web", True),
        ("python -m http.server 8000", True),
        ("python manage.py runserver", True),
        ("node src/server.js", True),
        ("docker compose up", True),
        ("npx tsc -p . --watch", True),
        ("tail -f app.log", True),
    ],
)
def test_a_background_job_wakes_the_session_unless_it_is_a_server(command, is_server):
    assert BackgroundJob("shell", command).will_wake_the_session != is_server


@pytest.mark.parametrize(("result_tokens", "is_double"), [(5000, False), (20_000, True)])
def test_a_beat_before_a_compaction_is_two_requests_only_after_a_large_result(
    result_tokens, is_double
):
    mod = picked(tokens=250_000)
    mod.now += 10
    mod.sync(mod.request_event(read=250_000, written=result_tokens) | {"follows_tool": True})
    beat = mod.next_beat()
    assert (beat.is_double, beat.stops_short) == (is_double, not is_double)


@pytest.mark.parametrize(("away_s", "ttl_s"), [(200, 300), (420, None), (2 * HOUR, 300)])
def test_a_session_that_is_resumed_cold_within_the_hour_gets_the_clients_ttl(auto, away_s, ttl_s):
    mod = picked("new")
    mod.sync({"kind": "halt", "thread": "main", "reason": "closed"})
    assert choice(mod.now + away_s).ttl_s == ttl_s


def test_the_notices_around_a_hand_back_give_one_price_and_name_auto(auto):
    mod = picked()
    assert "a break of 5 minutes now loses the cache" in " ".join(warmline("pause").stdout.split())
    mod.now += 420
    mod.facts["cache"] |= {"tokens": 150_000, "miss_causes": ["cache_scope_or_ttl_changed"]}
    assert "$1.17 extra" in mod.sync().cold_warning.text
    [notice] = mod.request(written=150_000, ttl="1h").notices
    assert ("$1.17 extra" in notice, 'ttl = "auto"' in notice) == (True, True)


def test_status_says_when_a_newer_session_has_ended_the_promise():
    mod = picked(tokens=17_000)
    picked("t", now=mod.now + 60)
    mod.now += 60
    mod.sync()
    assert why(mod.last.main.decision) == "you began a newer session in this folder"
