"""Gaps worked by hand, at $4 a million input tokens, and the laws that bind every policy."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.people import HOUR, MIDNIGHT, MODEL, busy_person, outcome, replayed, row, session
from warmline.analysis.backtest import ReferenceHistory
from warmline.analysis.simulation import Question
from warmline.core.limits import Limits
from warmline.core.request import Trigger
from warmline.core.simulation.gaps import main_gaps
from warmline.core.simulation.replay import Replay
from warmline.core.simulation.scoring import Assumptions, optimum, score, stake
from warmline.providers.registry import PriceBook
from warmline.store.settings import Settings

PRICE = PriceBook().price(MODEL)
BEAT_USD = (150_000 * 0.05 + 100) * 4e-6
PRIZE_USD = (150_000 - 16_000) * (2 - 0.05) * 0.92 * 4e-6
MODELS = st.sampled_from(["claude-opus-5", MODEL, "claude-fable-5-2"])
TTLS = st.sampled_from([300, HOUR])


def first_stake(rows, **assumed):
    return stake(main_gaps(rows, lambda _: PRICE, {})[0], Assumptions(**assumed))


def net_usd(rows, *after_s, tidy=False, **assumed):
    return score(first_stake(rows, **assumed), [MIDNIGHT + s for s in after_s], tidy=tidy).net_usd


def test_the_prize_is_won_by_a_return_within_one_ttl_of_the_last_beat():
    assert net_usd(session("s", MIDNIGHT, 6600), 3000) == pytest.approx(PRIZE_USD - BEAT_USD)
    assert net_usd(session("s", MIDNIGHT, 6601), 3000) == pytest.approx(-BEAT_USD)


def test_a_return_inside_the_ttl_wins_nothing_and_ends_the_beats():
    assert net_usd(session("s", MIDNIGHT, 3500), 3000, 6000) == pytest.approx(-BEAT_USD)


@pytest.mark.parametrize(("is_ideal", "latest_s"), [(True, 3540), (False, 3560)])
def test_a_beat_too_close_to_expiry_pays_for_a_write(is_ideal, latest_s):
    rows = session("s", MIDNIGHT)
    in_time, late = (net_usd(rows, latest_s + s, has_ideal_beats=is_ideal) for s in (0, 1))
    assert (in_time, late) == pytest.approx((-BEAT_USD, -150_000 * 2 * 4e-6))


@pytest.mark.parametrize(
    "change", [{"model": "claude-opus-5"}, {"after_compact": True}, {"tokens": 119_000}]
)
def test_there_is_no_prize_where_the_return_could_not_have_used_the_cache(change):
    assert (
        first_stake([row("s", MIDNIGHT), row("s", MIDNIGHT + 5000, read=0, **change)]).prize_usd
        == 0
    )


def test_a_tidy_person_closes_only_the_sessions_that_they_have_finished():
    newer = session("newer", MIDNIGHT + 4000)
    assert net_usd(session("s", MIDNIGHT) + newer, 3000, 6000, tidy=True) == pytest.approx(
        -BEAT_USD
    )
    resumed = session("s", MIDNIGHT, 7000) + newer
    assert net_usd(resumed, 3000, 6000, tidy=True) == pytest.approx(PRIZE_USD - 2 * BEAT_USD)


def test_nothing_is_sent_after_the_present():
    assert net_usd(session("s", MIDNIGHT), 3000, until=MIDNIGHT + 2000) == 0


def test_a_logged_hit_past_the_ttl_needed_no_beat_except_under_the_reference_rules():
    rows = [row("s", MIDNIGHT), row("s", MIDNIGHT + 5000)]
    assert first_stake(rows).prize_usd == 0
    reference = ReferenceHistory(rows, Settings({}), Question(ttl_s=HOUR, price_as=MODEL))
    assert stake(reference.gaps[0], reference.assumed).prize_usd == pytest.approx(PRIZE_USD)


def test_the_optimum_sends_the_fewest_beats_or_none():
    assert len(optimum(first_stake(session("s", MIDNIGHT, 3600 + 2 * 3540)))) == 2
    assert len(optimum(first_stake(session("s", MIDNIGHT, 3601 + 2 * 3540)))) == 3
    assert optimum(first_stake(session("s", MIDNIGHT, 40 * HOUR))) == []


@st.composite
def histories(draw):
    at, rows, ends = MIDNIGHT, [], {}
    for _ in range(draw(st.integers(1, 25))):
        at += draw(st.sampled_from([10, 270, 3400, 20_000])) + draw(st.integers(0, 400))
        name, reply_s = draw(st.sampled_from("abc")), draw(st.sampled_from([0, 8, 40, 400]))
        at = max(at, ends.get(name, 0))
        ends[name] = at + reply_s
        facts = {
            "tokens": draw(st.sampled_from([10_000, 60_000, 65_000, 400_000])),
            "read": draw(st.sampled_from([0, 9500])),
            "tool": draw(st.booleans()),
            "trigger": draw(st.sampled_from(Trigger)),
        }
        rows.append(row(name, at, reply_s=reply_s, **facts))
    return rows


@given(histories(), TTLS, st.none() | MODELS)
def test_no_policy_beats_the_optimum(rows, ttl_s, model):
    result = replayed(rows, ttl_s, model)
    best = outcome(result, "optimum")
    for each in result.policies:
        assert each.net_usd <= best.net_usd + 1e-9
        assert each.tidy_net_usd <= best.tidy_net_usd + 1e-9


@given(st.integers(1, 40 * HOUR), st.lists(st.integers(1, 4000), max_size=40))
def test_no_schedule_at_all_beats_the_optimum(pause_s, intervals_s):
    played = first_stake(session("s", MIDNIGHT, pause_s))
    times = [MIDNIGHT + sum(intervals_s[: each + 1]) for each in range(len(intervals_s))]
    assert score(played, times).net_usd <= score(played, optimum(played)).net_usd + 1e-9


@given(histories(), TTLS, st.none() | MODELS, st.floats(0, 1))
@pytest.mark.slow
def test_cutting_a_history_short_changes_no_earlier_decision(rows, ttl_s, model, share):
    cut_at = rows[0].request.start + share * (rows[-1].request.start - rows[0].request.start)
    earlier = [each for each in rows if each.request.start <= cut_at]
    whole, short = (replayed(each, ttl_s, model, daily_budget_usd=4) for each in (rows, earlier))
    assert [beat for beat in whole.beats if beat.time <= cut_at] == [
        beat for beat in short.beats if beat.time <= cut_at
    ]


@settings(max_examples=20)
@given(histories(), TTLS, MODELS)
def test_a_gap_with_no_known_end_is_played_like_any_other(rows, ttl_s, model):
    all_cut = [replace(each, is_cut=True) for each in rows]
    assert replayed(all_cut, ttl_s, model).beats == replayed(rows, ttl_s, model).beats


@given(histories(), TTLS, MODELS)
def test_no_gap_s_beats_cost_more_than_its_rewrite(rows, ttl_s, model):
    price, assumed = PriceBook().price(model), Assumptions(ttl_s=ttl_s)
    for played in (
        Replay(assumed, Limits(), lambda _: PRICE).run(main_gaps(rows, lambda _: price, {})).played
    ):
        cost_usd = score(stake(played.gap, assumed), played.beat_times).cost_usd
        assert cost_usd <= price.rewrite_usd(played.gap.request.prefix_tokens, ttl_s)


@pytest.mark.parametrize("ttl_s", [300, HOUR])
def test_no_beat_is_late_or_goes_to_a_thread_that_has_moved(ttl_s):
    gaps = main_gaps(busy_person(2, 3000), lambda _: PRICE, {})
    beaten = [
        each
        for each in Replay(Assumptions(ttl_s=ttl_s), Limits(), lambda _: PRICE).run(gaps).played
        if each.beat_times
    ]
    assert len(beaten) > 20
    for played in beaten:
        times = [played.gap.request.start, *played.beat_times]
        assert all(0 < b - a <= ttl_s - 15 for a, b in pairwise(times))
        assert played.gap.request.end <= times[1] <= times[-1] < played.gap.end
