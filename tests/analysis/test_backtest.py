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
from warmline.analysis.backtest import backtest
from warmline.analysis.setups import Setup, Verdict
from warmline.analysis.simulation import Question
from warmline.errors import WarmlineError
from warmline.providers.registry import PriceBook
from warmline.store.settings import Settings

PRICE = PriceBook().price(MODEL)


def bills(result):
    return {bill.ttl: bill for bill in result.ttls}


def test_it_pays_for_someone_who_comes_back():
    headline = replayed(daily(range(20), 90 * MINUTE)).headline
    assert 0 < headline.low_usd < headline.net_usd < headline.high_usd


def test_one_lucky_gap_is_too_little_to_go_by():
    assert replayed(daily([0], 90 * MINUTE)).recommendation.verdict is Verdict.TOO_EARLY


def test_it_says_to_leave_it_off_where_it_loses():
    result = replayed(daily(range(20), ttl_s=300))
    assert result.headline.net_usd < 0
    assert not result.recommendation.advised.is_on


def test_the_bill_as_logged_is_what_the_requests_cost_subagents_included():
    rows = [*busy_person(3, 500), row("s0", MIDNIGHT, thread="agent", ttl_s=300)]
    assert replayed(rows).bill_usd == pytest.approx(
        sum(PRICE.cost_usd(each.request.usage) for each in rows)
    )


@pytest.mark.parametrize(("logged_s", "other_s", "other"), [(300, HOUR, "1h"), (HOUR, 300, "5m")])
@pytest.mark.slow
def test_the_bill_on_the_other_ttl_is_near_what_it_would_have_logged(logged_s, other_s, other):
    predicted = bills(replayed(busy_person(4, 3000, logged_s)))[other].without_usd
    assert predicted == pytest.approx(replayed(busy_person(4, 3000, other_s)).bill_usd, rel=0.03)


def test_long_pauses_on_5m_are_told_to_move_to_1h():
    advice = replayed(daily(range(10), *[55 * MINUTE] * 6, ttl_s=300)).recommendation
    assert (advice.present.ttl, advice.advised.ttl) == ("5m", "1h")


def test_short_pauses_on_1h_are_told_that_5m_with_beats_is_cheaper():
    result = replayed(daily(range(10), 7 * MINUTE, 7 * MINUTE, model="claude-fable-5-2"))
    assert result.recommendation.advised == Setup(True, "auto")
    assert (
        bills(result)["5m"].with_usd
        < bills(result)["1h"].without_usd
        < bills(result)["5m"].without_usd
    )


def test_the_ttl_in_use_is_kept_where_it_is_best():
    assert replayed(daily(range(10), *[55 * MINUTE] * 6)).recommendation.advised.ttl == "1h"


def test_the_user_s_limits_get_their_own_row_and_make_the_headline():
    result = replayed(daily(range(10), 150 * MINUTE, tool=True), max_beats=1)
    assert outcome(result, "your_limits").beats == result.headline.beats == len(result.beats) <= 20
    assert result.headline.net_usd < outcome(result).net_usd


def test_the_daily_budget_binds_all_sessions_together():
    rows = [
        each
        for n in range(10)
        for each in session(f"s{n}", MIDNIGHT + DAY / 2, 400, tool=True, ttl_s=300)
    ]
    assert len(replayed(rows, daily_budget_usd=0.83, max_idle="5m").beats) == 3  # and a miss


def test_a_fixed_interval_is_followed():
    first, second, *_ = replayed(daily([0], ttl_s=300), interval="2m").beats
    assert second.time - first.time == pytest.approx(120, abs=5)


def test_a_large_idle_session_is_left_to_be_compacted_unless_the_user_says_otherwise():
    rows = daily([0], 90 * MINUTE, tokens=300_000)
    compacted, kept = replayed(rows), replayed(rows, keep_full_context=True)
    assert compacted.beats == []
    assert outcome(compacted, "optimum").net_usd == outcome(kept).net_usd == 0
    assert outcome(kept, "your_limits").net_usd > 1


def test_the_reference_rules_ignore_the_user_s_limits_and_idle_compaction():
    rows = daily([0], 90 * MINUTE, tokens=300_000)
    assert outcome(replayed(rows, HOUR, MODEL, max_beats=0)).net_usd > 1


def test_an_unpriced_model_is_counted_and_left_out():
    result = replayed(daily([0], 90 * MINUTE, model="mystery"))
    assert (result.unpriced_requests, result.headline, result.beats) == (2, None, [])


def test_pricing_as_an_unknown_model_is_refused():
    with pytest.raises(WarmlineError, match="No price is known for 'gpt-9'"):
        replayed(daily([0]), price_as="gpt-9")


def with_auto_ttl(rows, price_as=MODEL):
    question = Question(chooses_ttls=True, price_as=price_as)
    return backtest(rows, Settings({}), question, lists_beats=True)


@pytest.mark.parametrize("price_as", [MODEL, None])
def test_cutting_a_history_short_changes_no_earlier_choice_of_ttl(price_as):
    rows = busy_person(3, 600) + daily(range(4, 12), 3000, 3000, 3000)
    whole = with_auto_ttl(rows, price_as).ttls
    assert set(whole.values()) == {"5m", "1h"}
    assert whole.keys() == {each.request.session for each in rows}
    for until in sorted(each.request.start for each in rows)[50::60]:
        part = with_auto_ttl([each for each in rows if each.request.start < until], price_as).ttls
        assert part.items() <= whole.items()


def test_each_session_is_beaten_and_billed_on_its_own_ttl():
    result = with_auto_ttl(daily(range(6), 3000, 3000, 3000))
    first_beats = {}
    for beat in result.beats:
        first_beats.setdefault(beat.session, (beat.time - 9 * HOUR) % DAY)
    assert (result.ttls["day-0"], result.ttls["day-5"]) == ("5m", "1h")
    assert first_beats["day-0"] < 300
    assert first_beats.get("day-5", DAY) > 9000
    assert result.auto.plain_usd["1h"] < result.auto.with_usd < result.auto.plain_usd["5m"]
