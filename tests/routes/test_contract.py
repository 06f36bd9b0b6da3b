"""What every route promises, whichever way its beats travel."""

import csv
import stat
from itertools import pairwise

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.routes import DRIVERS, MODEL, SECRET_WORDS, TOKENS
from warmline.core.reasons import Reason
from warmline.core.thread import BeatOutcome
from warmline.providers.registry import PriceBook
from warmline.sdk import hold
from warmline.store.api_traffic import api_totals
from warmline.store.database import reading
from warmline.store.paths import home
from warmline.store.settings import settings_path

MINUTE, HOUR = 60, 3600


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.name)
def route(request, world):
    """One 150k thread on the 5m TTL, which has just made its first request."""
    route = request.param(world)
    route.began = world.now
    route.request()
    return route


def reason(route):
    threads = warmline_json("status")["threads"]
    if route.name == "sdk" and not threads:  # a program's conversation leaves `status` once cold
        logged = warmline_json("log")["decisions"]
        return logged[-1]["decision"]["reason"] if logged else Reason.COLD
    [thread] = threads
    return thread["decision"]["reason"]


def test_a_beat_lands_before_expiry_and_is_confirmed_by_its_usage(route):
    route.idle(6 * MINUTE)

    [sent_at], [beat] = route.sent, route.beats
    assert 240 < sent_at - route.began < 290
    assert beat.outcome is BeatOutcome.HIT
    assert beat.usage.cache_read >= TOKENS
    reads = 2 if route.thread.owner.beats_are_turns else 1  # a suggestion follows a turn
    assert beat.cost_usd == pytest.approx(0.031 * reads, abs=0.002)


def test_status_says_which_route_has_the_thread(route):
    route.idle(MINUTE)

    [thread] = warmline_json("status")["threads"]
    assert (thread["route"], thread["decision"]["action"]) == (route.name, "wait")


def test_a_saving_is_booked_only_when_the_return_hits(route):
    route.idle(7 * MINUTE)
    assert warmline_json("log")["totals"]["saved_usd"] == 0
    route.request(read=0)
    assert warmline_json("log")["totals"]["saved_usd"] == 0

    route.idle(7 * MINUTE)
    route.request(read=TOKENS)

    log = warmline_json("log")
    assert [gap["outcome"] for gap in log["gaps"]] == ["missed", "hit"]
    assert 0.6 < log["totals"]["saved_usd"] < 0.73


def test_a_request_puts_the_beat_off(route):
    for _ in range(4):
        route.idle(200)
        route.request(read=TOKENS)

    assert route.sent == route.beats == []


def test_no_beat_goes_to_a_cache_that_expired_while_the_machine_slept(route, world):
    route.idle(MINUTE)
    world.now += 10 * MINUTE
    route.idle(20 * MINUTE)

    assert route.sent == route.beats == []
    assert reason(route) == Reason.COLD


def test_no_beat_goes_when_it_might_land_after_expiry(route, world):
    world.now += 295
    route.idle(MINUTE)

    assert route.sent == []


def test_a_miss_stops_the_thread_visibly_even_under_a_hold(route):
    warmline("hold", "3h", "--all")
    route.answer = "miss"
    route.idle(30 * MINUTE)

    assert [beat.outcome for beat in route.beats] == [BeatOutcome.MISSED]
    assert len(route.sent) == 1
    assert reason(route) == Reason.MISSED


def test_a_beat_with_no_answer_renews_nothing_and_is_not_repeated(route):
    route.answer = "nothing"
    route.idle(30 * MINUTE)

    assert len(route.sent) == 1
    assert [beat.outcome for beat in route.beats] != [BeatOutcome.HIT]
    assert route.thread.renewed_at == pytest.approx(route.began, abs=0.01)
    assert reason(route) in (Reason.FAILED, Reason.UNDELIVERED)


def test_a_beat_with_no_answer_is_booked_as_a_rewrite_unless_it_is_known_not_to_have_left(route):
    route.answer = "nothing"
    route.idle(10 * MINUTE)

    [beat] = route.beats
    expected = ("answered", 0) if route.thread.owner.beats_are_turns else ("lost", 0.77)
    assert (beat.state, beat.cost_usd) == (expected[0], pytest.approx(expected[1], abs=0.03))


def test_no_beat_goes_after_the_clock_has_stepped_back(route, world):
    route.idle(4 * MINUTE)
    world.now, world.set_back_s = world.now - MINUTE, MINUTE
    route.idle(10 * MINUTE)

    assert route.sent == route.beats == []


@pytest.mark.slow
def test_unattended_beats_never_cost_more_than_one_rewrite(route):
    if route.name == "sdk":  # a program's own turns reset the cap, so it waits instead
        with hold(route.agent.reply):
            route.idle(5 * HOUR)
    else:
        for _ in range(40):  # a loop that wakes the session just after each beat
            route.idle(7 * MINUTE)
            route.request(by_person=False, read=TOKENS)

    rewrite_usd = PriceBook().price(MODEL).rewrite_usd(TOKENS, 300)
    assert 0.8 * rewrite_usd < sum(beat.cost_usd for beat in route.beats) <= rewrite_usd


def test_a_beat_is_never_taken_for_a_return(route):
    warmline("config", "set", "max_beats", "1")
    route.idle(HOUR)

    assert len(route.sent) == 1
    assert [gap["outcome"] for gap in warmline_json("log")["gaps"]] == [None]


@pytest.mark.slow
def test_a_hold_keeps_an_unbroken_chain_until_it_ends(route):
    warmline("hold", "2h", "--all")
    route.idle(2 * HOUR)

    assert all(240 < later - sooner < 290 for sooner, later in pairwise(route.sent))
    assert route.thread.expires_at >= route.began + 2 * HOUR


def test_restarts_neither_lose_nor_double_a_beat(route):
    warmline("hold", "1h", "--all")
    for _ in range(100):
        route.idle(7)
        route.restart()

    assert len(route.sent) == 2
    assert [beat.outcome for beat in route.beats] == [BeatOutcome.HIT] * 2


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (["pause"], Reason.PAUSED),
        (["config", "set", "daily_budget_usd", "0.01"], Reason.OVER_BUDGET),
        (["config", "set", "min_context_tokens", "200000"], Reason.TOO_SMALL),
        (["config", "set", "exclude", "*/shop"], Reason.EXCLUDED),
    ],
)
def test_a_limit_that_is_set_in_the_gap_binds_at_once(route, order, expected):
    route.idle(2 * MINUTE)
    assert warmline(*order).exit_code == 0
    route.idle(MINUTE)
    assert reason(route) == expected

    route.idle(10 * MINUTE)
    assert route.sent == route.beats == []


def test_damaged_settings_allow_no_beat(route):
    settings_path().write_text("max_beats = = 3")
    route.idle(10 * MINUTE)

    assert route.sent == []


def test_a_thread_that_has_ended_gets_no_beat(route):
    route.idle(MINUTE)
    route.close()
    route.idle(10 * MINUTE)

    assert route.sent == route.beats == []
    assert warmline_json("status")["threads"] == []


def test_state_is_private_and_holds_no_conversation(route):
    route.idle(7 * MINUTE)

    files = [path for path in home().rglob("*") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert not any(SECRET_WORDS.encode() in path.read_bytes() for path in files)


def live_a_win_and_a_loss(route):
    route.idle(7 * MINUTE)
    route.request(read=TOKENS)
    route.idle(7 * MINUTE)
    route.request(read=0)
    route.idle(MINUTE)


def test_every_screen_and_export_gives_the_same_totals(route, world):
    live_a_win_and_a_loss(route)
    totals = warmline_json("log")["totals"]
    assert (totals["beats"], totals["saved_usd"] > 0.6) == (2, True)

    status = warmline_json("status")
    assert status["today"] == pytest.approx(totals)
    assert [each["today"] for each in status["threads"]] == [pytest.approx(totals)]
    assert warmline_json("summary")["ledger"] == pytest.approx(totals)
    assert warmline_json("report")["realised"]["totals"] == pytest.approx(totals)
    for table, column, total in (
        ("beats", "cost_usd", "spent_usd"),
        ("returns", "saved_usd", "saved_usd"),
    ):
        rows = csv.DictReader(warmline("export", "--csv", "--table", table).stdout.splitlines())
        assert sum(float(row[column]) for row in rows) == pytest.approx(totals[total], abs=1e-5)
    if route.name == "sdk":  # only API programs have metrics
        with reading() as db:
            published = api_totals(db, world.now)
        assert (published.spent_usd, published.saved_usd) == (
            totals["spent_usd"],
            totals["saved_usd"],
        )


def test_the_teams_database_gives_the_same_totals(route, team):
    live_a_win_and_a_loss(route)
    totals = warmline_json("log")["totals"]
    assert warmline("export", "--postgres", team.dsn).exit_code == 0

    total = warmline_json("report", "--postgres", team.dsn)["total"]
    total["spent_usd"] = total["beats_usd"]
    for name in ("beats", "spent_usd", "saved_usd", "net_usd"):
        assert total[name] == pytest.approx(totals[name], abs=1e-5)
