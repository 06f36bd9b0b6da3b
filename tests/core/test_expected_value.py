import pytest
from msgspec.structs import replace

from tests.support.people import HOUR, MIDNIGHT, MODEL, row
from tests.support.threads import opened
from warmline.core.forecast.evidence import Evidence, Mean
from warmline.core.forecast.expected_value import ForecastInputs, appraise
from warmline.core.forecast.return_likelihood import Rhythm, Signs, Tendency, cell
from warmline.core.reasons import Reason
from warmline.providers.registry import PriceBook

NOON = MIDNIGHT + 12 * HOUR
PRICE = PriceBook().price(MODEL)


def idle(at=NOON, tokens=150_000, tool=False, **facts):
    return opened(row("s", at, tokens, tool=tool).request, **facts)


def appraised(thread=None, beat=1, most_beats=30, **learned):
    thread = thread or idle()
    renewed_at = thread.requested_at + (beat - 1) * thread.period_s()
    return appraise(
        replace(thread, renewed_at=renewed_at), ForecastInputs(**learned), PRICE, most_beats
    )


def chance(*args, **options):
    return appraised(*args, most_beats=1, **options).chance


def office_hours():
    rhythm = Rhythm()
    for hour in list(range(9, 18)) * 10:
        rhythm = rhythm.with_work(MIDNIGHT + hour * HOUR)
    return rhythm


def test_a_beat_and_its_prize_are_priced_as_by_hand():
    appraisal = appraised()
    assert appraisal.beat_usd == pytest.approx((150_000 * 0.2 + 100 * 4) / 1e6)
    assert appraisal.prize_usd == pytest.approx(134_000 * (8 - 0.2) * 0.92 / 1e6)


@pytest.mark.parametrize(
    ("less", "more"),
    [
        ({"beat": 3}, {}),
        ({"signs": Signs(newer_sessions=1)}, {}),
        ({"signs": Signs(active_elsewhere=True)}, {}),
        ({"thread": idle(tokens=25_000)}, {}),
        ({}, {"signs": Signs(reply_s=30)}),
        ({}, {"signs": Signs(earlier_pauses=4)}),
        ({}, {"thread": idle(tool=True)}),
        ({}, {"thread": idle(has_draft=True)}),
    ],
)
def test_each_sign_moves_the_chance_the_way_one_would_expect(less, more):
    assert chance(**less) < chance(**more)


def test_a_tail_that_every_beat_sends_again_is_paid_as_input():
    dearer = appraised(replace(idle(), resent_tokens=1000))
    assert dearer.beat_usd - appraised().beat_usd == pytest.approx(0.004)


def test_a_background_job_is_waited_for_like_a_tool():
    assert chance(idle(background_jobs=1)) == chance(idle(tool=True))


def test_a_newer_session_stops_beats_unless_a_draft_or_a_tool_is_waiting():
    moved_on = Signs(newer_sessions=1, active_elsewhere=True)
    assert appraised(signs=moved_on).reason is Reason.NOT_WORTH_IT
    assert appraised(idle(has_draft=True), signs=moved_on).reason is Reason.WORTH_IT
    assert appraised(idle(tool=True), signs=moved_on).reason is Reason.WORTH_IT


def test_the_chance_follows_the_person_s_hours_from_lunch_through_the_night():
    lunch, evening = idle(NOON), idle(MIDNIGHT + 17 * HOUR)
    after_lunch = chance(lunch, beat=2, rhythm=office_hours())
    after_work, night, morning = (
        chance(evening, beat, rhythm=office_hours()) for beat in (2, 8, 17)
    )
    assert after_lunch > 3 * after_work
    assert morning > 10 * night


def test_a_beat_that_loses_alone_is_sent_for_the_sake_of_later_ones():
    """This person is never back within 2 to 4 hours, and often is within 4 to 8."""
    back_after_hours = Tendency().expecting(cell(5, False), 40)
    for _ in range(100):
        back_after_hours = back_after_hours.with_return(cell(6, False))
    appraisal = appraised(beat=3, tendency=back_after_hours)
    assert (appraisal.reason, appraisal.beats) == (Reason.WORTH_IT, 2)
    assert appraised(beat=3, tendency=back_after_hours, most_beats=1).reason is Reason.NOT_WORTH_IT


def test_a_thread_that_is_nearly_all_shared_head_gets_no_beat():
    assert appraised(idle(tokens=16_500, tool=True)).reason is Reason.NOT_WORTH_IT


def test_returns_that_miss_anyway_and_a_large_head_shrink_the_prize():
    usual = appraised().prize_usd
    assert appraised(evidence=Evidence(warm_hits=Mean(25, 75))).prize_usd < 0.6 * usual
    assert appraised(evidence=Evidence(cold_reads=Mean(9e6, 100))).prize_usd < 0.6 * usual


def test_less_trust_drops_the_doubtful_beats_first_and_says_why():
    assert appraised(trust=0.3).reason is Reason.LOSING_MONEY
    assert appraised(idle(tool=True), trust=0.3).reason is Reason.WORTH_IT
    assert appraised(idle(tool=True), trust=0).reason is Reason.LOSING_MONEY


def test_presence_averages_one_over_a_day_and_peaks_in_working_hours():
    rhythm = office_hours()
    assert rhythm.presence(NOON + 1234, NOON + 1234 + 24 * HOUR) == pytest.approx(1)
    assert rhythm.presence(NOON, NOON + HOUR) > 2 > 0.2 > rhythm.presence(MIDNIGHT, MIDNIGHT + HOUR)
