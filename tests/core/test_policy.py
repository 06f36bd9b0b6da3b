import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.threads import (
    HOUR,
    NOON,
    PRICE,
    UNKNOWN_PRICE,
    Driven,
    opened,
    request,
    situation,
)
from warmline.clients.claude_code.behaviour import IDLE_COMPACTION
from warmline.core.events import FactsReported
from warmline.core.limits import Hours, Limits, Spending, Window
from warmline.core.policy import Action, decide
from warmline.core.reasons import Reason
from warmline.core.thread import RouteFacts


def thread(**options):
    return opened(request(**options))


def play(first=None, **facts):
    """Follow a gap that never ends. Returns the beats' times, the thread and why they stopped."""
    driven = Driven(first, **facts)
    return driven.idle(), driven.thread, driven.decision.reason


@pytest.mark.parametrize("hour", range(24))
@pytest.mark.parametrize(
    ("ttl_s", "tool", "minutes"),
    [(300, False, 8), (HOUR, False, 100), (300, True, 12)],
)
def test_a_newcomer_s_pause_is_bridged_at_any_hour(hour, ttl_s, tool, minutes):
    start = NOON + hour * HOUR
    _, kept, _ = play(request(hour * HOUR, ttl_s=ttl_s, tool=tool))
    assert kept.expires_at > start + minutes * 60


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        (Limits(max_beats=0), Reason.MOST_BEATS),
        (Limits(max_idle_s=3000), Reason.IDLE_TOO_LONG),
        (Limits(min_context_tokens=200_000), Reason.TOO_SMALL),
        (Limits(active_hours=Hours(22 * HOUR, 6 * HOUR)), Reason.OUTSIDE_HOURS),
        (Limits(daily_budget_usd=0.01), Reason.OVER_BUDGET),
        (Limits(daily_budget_usd=0), Reason.OVER_BUDGET),
    ],
)
def test_each_limit_stops_beats_under_its_own_name(limits, reason):
    times, _, stopped = play(request(ttl_s=HOUR), limits=limits)
    assert (times, stopped) == ([], reason)


def test_active_hours_wrap_midnight_in_local_time():
    night = Limits(active_hours=Hours(22 * HOUR, 6 * HOUR))
    assert play(limits=night, utc_offset_s=13 * HOUR)[0]


def test_a_cache_that_expired_outside_active_hours_gets_no_beat_when_they_open():
    afternoon = situation(limits=Limits(active_hours=Hours(13 * HOUR, 18 * HOUR)))
    assert decide(thread(), afternoon, NOON + HOUR).reason is Reason.COLD


@given(st.floats(-HOUR, 3 * HOUR), st.sampled_from([300, HOUR]), st.text(max_size=5))
def test_even_a_hold_never_beats_near_expiry_or_after_a_step_back(age_s, ttl_s, session):
    held = situation(held_until=NOON + 99 * HOUR)
    decision = decide(thread(ttl_s=ttl_s, session=session), held, NOON + age_s)
    if decision.action is Action.BEAT:
        assert NOON <= NOON + age_s <= decision.beat_at <= decision.deadline <= NOON + ttl_s - 10
    elif decision.action is Action.STOP:
        assert age_s < 0 or age_s > ttl_s - 60


def test_sessions_that_spoke_together_do_not_beat_together():
    times = {decide(thread(session=str(n)), situation(), NOON).beat_at for n in range(50)}
    assert len(times) == 50
    assert NOON + 275 <= min(times) < max(times) - 2 <= NOON + 283


def test_a_fixed_interval_replaces_the_computed_one_but_never_outlasts_the_cache():
    fixed = {"limits": Limits(interval_s=1800), "held_until": NOON + 2 * HOUR}
    assert play(request(ttl_s=HOUR), **fixed)[0][0] == pytest.approx(NOON + 1790, abs=10)
    assert play(**fixed)[0][0] < NOON + 285


def test_a_hold_outlasts_break_even_and_ends_with_its_time():
    times, kept, _ = play(held_until=NOON + 5 * HOUR)
    assert times[-1] < NOON + 5 * HOUR <= kept.expires_at
    assert kept.gap_usd > PRICE.rewrite_usd(150_000, 300)


@pytest.mark.parametrize(
    ("held", "percent", "reason"),
    [
        (False, 80, Reason.WORTH_IT),
        (False, 82, Reason.NEAR_RATE_LIMIT),
        (True, 82, Reason.HELD),
        (True, 97.9, Reason.HELD),
        (True, 98, Reason.NEAR_RATE_LIMIT),
    ],
)
def test_a_hold_passes_the_rate_limit_level_says_so_and_stops_at_98(held, percent, reason):
    window = Window("seven_day", percent, NOON + 99 * HOUR)
    limits = Limits(rate_limit_percent=80)
    decision = decide(
        thread(), situation(limits=limits, window=window, held_until=held * 2e9), NOON
    )
    assert (decision.reason, decision.window) == (reason, window if percent > 80 else None)


@pytest.mark.parametrize("held_until", [0, NOON + HOUR])
def test_the_budget_keeps_room_for_a_beat_that_misses_even_under_a_hold(held_until):
    def reason(spent_usd):
        facts = {"limits": Limits(daily_budget_usd=25), "spending": Spending(spent_usd)}
        return decide(thread(), situation(held_until=held_until, **facts), NOON).reason

    assert reason(24.24) is not Reason.OVER_BUDGET is reason(24.25)


def test_a_loop_of_automatic_prompts_gets_one_rewrite_s_worth_of_beats_in_all():
    driven, beats = Driven(), 0
    for turn in range(100):
        driven.request(request(turn * 10 * HOUR, person=False))
        beats += len(driven.idle())

    assert 0 < beats * 0.03 <= PRICE.rewrite_usd(150_000, 300)
    driven.request(request(1000 * HOUR))
    assert driven.thread.unattended_usd == 0


@pytest.mark.parametrize(
    ("price", "read", "reason"),
    [
        (UNKNOWN_PRICE, 0, Reason.UNPRICED),
        (replace(PRICE, cache_write_short=4), 0, Reason.FREE_WRITES),
        (PRICE, 150_000, Reason.FREE_WRITES),
    ],
)
def test_unknown_prices_and_free_writes_get_beats_only_when_asked(price, read, reason):
    assert play(request(read=read), price=price)[::2] == ([], reason)
    assert 0 < len(play(request(read=read), price=price, limits=Limits(beat_unpriced=True))[0]) < 20


def test_a_cache_that_reads_do_not_renew_gets_no_beat_even_under_a_hold():
    price = replace(PRICE, rules=replace(PRICE.rules, read_renews=False))
    assert play(price=price, held_until=NOON + HOUR)[::2] == ([], Reason.NOT_RENEWABLE)


def test_a_huge_session_is_beaten_if_the_compaction_never_comes():
    driven = Driven(request(tokens=250_000, ttl_s=HOUR), limits=Limits(interval_s=1800))
    driven.send(FactsReported(RouteFacts(idle_compaction=IDLE_COMPACTION)))
    driven.review()
    assert driven.decision.reason is Reason.COMPACTS_SOON
    assert driven.idle()[0] > NOON + 54 * 60
