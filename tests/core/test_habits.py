from collections import Counter

import msgspec
import pytest

from tests.support.people import (
    DAY,
    HOUR,
    MIDNIGHT,
    MINUTE,
    MODEL,
    busy_person,
    daily,
    outcome,
    replayed,
    row,
    session,
)
from tests.support.threads import opened
from warmline.core.events import Halted
from warmline.core.habits import MOST_OPEN_GAPS
from warmline.core.limits import Limits
from warmline.core.machine import step
from warmline.core.policy import Situation, decide
from warmline.core.reasons import Reason
from warmline.core.simulation.gaps import main_gaps
from warmline.core.simulation.replay import Replay
from warmline.core.simulation.scoring import Assumptions
from warmline.providers.registry import PriceBook

PRICE = PriceBook().price(MODEL)


def learned(rows, renewals=None):
    return (
        Replay(Assumptions(), Limits(), lambda _: PRICE)
        .run(main_gaps(rows, lambda _: PRICE, renewals or {}))
        .habits
    )


def verdict_on_the_last(rows, renewals=None):
    thread = opened(rows[-1].request)
    situation = Situation(price=PRICE, learned=learned(rows, renewals).forecast_inputs(thread))
    return decide(thread, situation, thread.requested_at + 60).reason


def beats_by_day(rows):
    return Counter(int(beat.session.removeprefix("day-")) for beat in replayed(rows).beats)


@pytest.mark.parametrize("hour", [half / 2 for half in range(48)])
@pytest.mark.parametrize(
    ("ttl_s", "tool", "minutes"), [(300, False, 8), (HOUR, False, 100), (300, True, 12)]
)
def test_a_first_ever_pause_is_bridged_even_after_an_instant_reply(hour, ttl_s, tool, minutes):
    rows = daily([0], minutes * MINUTE, hour=hour, ttl_s=ttl_s, tool=tool, reply_s=0)
    back_at = rows[1].request.start
    last_beat_at = max(beat.time for beat in replayed(rows).beats if beat.time < back_at)
    assert last_beat_at + ttl_s > back_at


def test_someone_who_always_takes_the_same_break_comes_to_have_it_bridged():
    rows = daily(range(30), 20 * MINUTE, ttl_s=300)
    times = [beat.time for beat in replayed(rows).beats]

    def is_bridged(day):
        back_at = MIDNIGHT + day * DAY + 9 * HOUR + 20 * MINUTE
        return any(back_at - 300 < at < back_at for at in times)

    assert not is_bridged(0)
    assert all(map(is_bridged, range(15, 30)))


@pytest.mark.parametrize("ttl_s", [300, HOUR])
def test_someone_who_never_comes_back_gets_fewer_beats_then_none(ttl_s):
    rows = daily(range(40), ttl_s=ttl_s, reply_s=60)
    beats = beats_by_day(rows)
    assert beats[0] > 2
    assert any(0 < beats[day] < beats[0] for day in range(40))
    assert not any(beats[day] for day in range(25, 40))
    first_without = next(day for day in range(40) if not beats[day])
    assert verdict_on_the_last(rows[: first_without + 1]) is Reason.LOSING_MONEY


def test_beats_start_again_once_they_would_have_paid():
    losing = daily(range(30), reply_s=60)
    rows = losing + daily(range(30, 40), 90 * MINUTE, 90 * MINUTE, reply_s=60)
    beats = beats_by_day(rows)
    assert not beats[29]
    assert all(beats[day] >= 2 for day in range(33, 40))


def test_tool_waits_that_never_end_come_to_be_given_up():
    beats = beats_by_day(daily(range(60), tool=True, ttl_s=300, tokens=40_000))
    assert beats[0] > 0
    assert not beats[59]


def test_old_winnings_do_not_pay_for_endless_new_losses():
    winning = daily(range(30), *[90 * MINUTE] * 4, reply_s=60)
    account = learned(winning).account
    assert account.net_usd <= 3 * account.allowance_usd < outcome(replayed(winning)).net_usd / 10


def outliving():
    return [row("s", MIDNIGHT + each * 10 * MINUTE, ttl_s=300) for each in range(6)]


def test_a_cache_seen_to_outlive_its_ttl_gets_no_beats():
    assert verdict_on_the_last(outliving()[:2]) is Reason.WORTH_IT
    assert verdict_on_the_last(outliving()) is Reason.OUTLIVES_TTL


def test_a_cache_that_real_beats_kept_warm_is_not_taken_for_one():
    beats = {"s": [each.request.start - 60 for each in outliving()[1:]]}
    assert verdict_on_the_last(outliving(), beats) is Reason.WORTH_IT


def test_the_head_and_the_share_of_misses_come_from_the_person_s_own_returns():
    cold = session("cold", MIDNIGHT, *[2 * HOUR] * 95, head=30_000)
    broken = [row("broken", MIDNIGHT + each * 600, read=0) for each in range(76)]
    assert 28_000 < learned(cold).evidence.head_tokens < 30_000
    assert learned(broken).evidence.survival == pytest.approx(0.23, abs=0.01)


def test_a_session_seen_to_close_costs_the_account_nothing_more():
    first, later = row("a", MIDNIGHT).request, row("b", MIDNIGHT + DAY).request
    left_open, closed = (learned([row("a", MIDNIGHT)]) for _ in range(2))
    closing = Halted(Reason.CLOSED)
    closed.notice(step(opened(first), closing, MIDNIGHT + 60)[0], closing, MIDNIGHT + 60)
    for habits in (left_open, closed):
        habits.observe(later, opened(later), PRICE, None)
    assert left_open.account.net_usd < closed.account.net_usd == 0
    assert sum(left_open.tendency.expected) > sum(closed.tendency.expected) == 0


def test_what_is_learned_stays_small_however_long_or_crowded_the_history():
    assert len(msgspec.json.encode(learned(busy_person(1, 10_000)))) < 40_000
    crowd = [row(f"s{each}", MIDNIGHT + each, tokens=5000) for each in range(1000)]
    assert len(learned(crowd).open_gaps) == MOST_OPEN_GAPS
