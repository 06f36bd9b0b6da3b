"""Events in, commands out. A 150k thread on Opus 5.6 reads for $0.03 and rewrites for $0.75."""

import pytest
from msgspec.structs import replace

from tests.support.threads import HOUR, NOON, OWNER, PRICE, UNKNOWN_PRICE, Driven, only, request
from warmline.core.events import (
    Adopted,
    BeatTurnSeen,
    BeatWithdrawn,
    CacheRenewed,
    DeleteBeat,
    FactsReported,
    Halted,
    Reviewed,
    SaveBeat,
    SendBeat,
    WakeAt,
)
from warmline.core.limits import Limits, Spending
from warmline.core.machine import step
from warmline.core.reasons import Reason
from warmline.core.request import Usage
from warmline.core.thread import BeatOutcome, BeatShape, BeatState, Continuation, RouteFacts

BUDGET = Limits(daily_budget_usd=25)
HIT = Usage(cache_read=150_000)
OTHER = replace(OWNER, id="other")


def test_a_beat_is_decided_ahead_then_booked_sent_and_answered():
    driven = Driven()
    review_at = only(WakeAt, driven.review()).at

    booking = driven.review(review_at - NOON)
    booked = only(SaveBeat, booking).beat
    assert (booked.state, booked.time - review_at) == (BeatState.BOOKED, pytest.approx(30))
    assert (only(SendBeat, booking), only(WakeAt, booking)) == (None, WakeAt(booked.time, True))

    order = only(SendBeat, driven.review(booked.time - NOON))
    assert (order.beat.state, order.deadline) == (BeatState.IN_FLIGHT, NOON + 290)
    assert only(SendBeat, driven.review()) is None

    answered = driven.answer(order.beat, usage=HIT)
    assert (answered.state, answered.outcome) == (BeatState.ANSWERED, BeatOutcome.HIT)
    assert answered.cost_usd == answered.budget_usd == pytest.approx(0.03)
    assert driven.thread.expires_at == booked.time + 300


def test_a_route_that_has_checks_to_make_is_woken_for_them_before_anything_is_sent():
    driven = Driven()
    driven.now = NOON + 286
    commands = driven.send(Reviewed(driven.situation, 1, may_send=False))
    assert (only(SendBeat, commands), only(WakeAt, commands)) == (None, WakeAt(NOON + 286, True))


@pytest.mark.parametrize("change", ["pause", "halt", "request"])
def test_a_booking_that_is_no_longer_wanted_is_released(change):
    driven = Driven()
    booked = only(SaveBeat, driven.review(260)).beat
    if change == "request":
        assert driven.request(request(270, read=150_000)) is None
    else:
        if change == "halt":
            driven.send(Halted(Reason.MODEL_CHANGED))
        assert only(DeleteBeat, driven.review(270, paused=change == "pause")) == DeleteBeat(booked)
    assert driven.thread.beat is None


def test_a_beat_that_never_left_costs_nothing_and_can_be_ordered_again():
    driven = Driven()
    beat = driven.next_beat()
    assert driven.send(BeatWithdrawn(beat)) == [DeleteBeat(beat)]
    assert driven.next_beat().time == beat.time


def test_an_answered_beat_cannot_be_withdrawn():
    driven = Driven()
    with pytest.raises(ValueError, match="cannot go from answered"):
        driven.send(BeatWithdrawn(driven.beat()))


def test_a_thread_starts_with_a_request():
    with pytest.raises(ValueError, match="starts with a request"):
        step(None, Halted(Reason.CLOSED), NOON)


@pytest.mark.parametrize("how", ["cut off", "never reported"])
def test_a_beat_with_no_answer_counts_as_a_rewrite_and_ends_the_gap_s_beats(how):
    driven = Driven()
    beat = driven.next_beat()
    driven.answer(beat) if how == "cut off" else driven.review(beat.time - NOON + 120)

    lost = driven.beats[beat.id]
    assert (lost.state, lost.outcome) == (BeatState.LOST, BeatOutcome.UNCONFIRMED)
    assert 0.75 < lost.cost_usd == lost.budget_usd == driven.thread.unattended_usd < 0.76
    assert (driven.thread.renewed_at, driven.thread.halt) == (NOON, Reason.FAILED)


def test_a_lost_beat_uses_up_the_cap_until_a_person_acts():
    driven = Driven()
    driven.answer(driven.next_beat())
    driven.request(request(400, read=150_000, person=False))
    assert (driven.idle(), driven.decision.reason) == ([], Reason.SPENT_A_REWRITE)
    driven.request(request(500, read=150_000))
    assert driven.idle()


def test_a_late_answer_settles_a_lost_beat_at_its_true_cost():
    driven = Driven()
    beat = driven.next_beat()
    driven.answer(beat)
    assert driven.answer(beat, usage=HIT).cost_usd == pytest.approx(0.03)
    assert (driven.thread.beats, driven.thread.unattended_usd) == (1, pytest.approx(0.03))


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        ({"status": 401}, Reason.REFUSED),
        ({"status": 400}, Reason.FAILED),
        ({"status": 429, "retry_after_s": 30}, Reason.THROTTLED),
    ],
)
def test_a_refusal_that_will_not_pass_in_time_costs_nothing_and_ends_the_beats(refusal, reason):
    driven = Driven()
    refused = driven.answer(driven.next_beat(), **refusal)
    assert (refused.outcome, refused.cost_usd, refused.budget_usd) == (BeatOutcome.FAILED, 0, 0)
    assert (driven.idle(), driven.decision.reason) == ([], reason)


@pytest.mark.parametrize(("status", "wait_s"), [(429, 6), (500, 0), (529, 0)])
def test_a_beat_that_a_busy_api_refused_goes_again_and_counts_once(status, wait_s):
    driven = Driven(limits=Limits(max_beats=1))
    refused = driven.answer(driven.next_beat(), status=status, retry_after_s=wait_s)
    again = driven.beat()
    assert again.time == refused.time + 1 + max(1, wait_s)
    assert (driven.thread.beats, driven.thread.renewed_at) == (1, again.time)


@pytest.mark.parametrize(("refused_lately", "tries"), [(0, 4), (20, 2), (100, 1)])
def test_second_tries_thin_out_in_an_overload_and_never_land_late(refused_lately, tries):
    driven = Driven(refused_lately=refused_lately)
    times = [driven.answer(beat, status=529).time for beat in iter(driven.next_beat, None)]
    assert (len(times), driven.decision.reason) == (tries, Reason.THROTTLED)
    assert times[-1] <= NOON + 295


def test_a_turn_that_no_transcript_shows_was_never_sent_but_is_paid_for_if_it_comes_late():
    driven = Driven(owner=replace(OWNER, beats_are_turns=True))
    beat = driven.next_beat()
    driven.review(beat.time - NOON + 120)
    assert (driven.beats[beat.id].cost_usd, driven.thread.halt) == (0, Reason.UNDELIVERED)

    driven.send(BeatTurnSeen(request(500), PRICE, ran_on=False, beat_id=2))
    assert (driven.beats[2].outcome, driven.beats[2].cost_usd) == (BeatOutcome.MISSED, 0.75)


def test_an_answer_that_comes_after_the_return_leaves_the_new_gap_alone():
    driven = Driven()
    beat = driven.next_beat()
    driven.request(request(286, read=150_000))
    driven.answer(beat, usage=Usage(cache_write_short=150_000))
    assert (driven.thread.halt, driven.thread.beats, driven.thread.beat) == (None, 0, None)


def test_a_new_owner_releases_a_booking_and_counts_a_beat_in_flight_as_a_miss():
    booked, flying = Driven(), Driven()
    booked.review(260)
    flying.next_beat()
    assert only(DeleteBeat, booked.send(Adopted(OTHER)))
    assert flying.send(Adopted(OTHER)) == []
    assert (booked.thread.unattended_usd, flying.thread.unattended_usd > 0.75) == (0, True)


def test_a_request_that_two_routes_report_is_one_request_and_no_miss():
    driven = Driven(request(-0.4), owner=replace(OWNER, id="wake", route="wake"))
    driven.owner, first = OWNER, driven.thread
    driven.request(request(), unreachable_tokens=1000)
    assert (driven.thread.owner, driven.thread.prefix_tokens) == (OWNER, 149_000)
    assert (driven.thread.warm_misses, driven.thread.baseline) == (0, first.baseline)


def test_a_renewal_by_the_client_puts_the_beat_off_unless_it_is_in_doubt():
    plain, renewed, doubtful = Driven(), Driven(), Driven()
    renewed.send(CacheRenewed(NOON + 180))
    doubtful.send(CacheRenewed(NOON + 180, is_certain=False))
    renewed.now = NOON + 181
    due_at = plain.next_beat().time
    assert (renewed.next_beat().time, doubtful.next_beat().time) == (due_at + 180, due_at)


def test_the_ttl_is_that_of_the_latest_write_and_the_shorter_if_it_wrote_both():
    def ttl_after(**usage):
        driven = Driven(request(ttl_s=HOUR))
        driven.request(request(10, usage=Usage(cache_read=150_000, **usage)))
        return driven.thread.ttl_s

    assert ttl_after() == ttl_after(cache_write_long=9) == HOUR
    assert (
        ttl_after(cache_write_short=9) == ttl_after(cache_write_short=9, cache_write_long=9) == 300
    )


def test_the_first_halt_stands_until_the_next_request():
    driven = Driven()
    driven.send(Halted(Reason.MODEL_CHANGED))
    driven.send(Halted(Reason.REWOUND))
    assert (driven.idle(), driven.decision.reason) == ([], Reason.MODEL_CHANGED)
    driven.request(request(10))
    assert driven.idle()


def test_an_unpriced_beat_has_no_cost_but_takes_the_dearest_price_from_the_budget():
    driven = Driven(price=UNKNOWN_PRICE, held_until=NOON + HOUR)
    beat = driven.beat()
    assert (beat.cost_usd, beat.budget_usd) == (None, pytest.approx(150_000 * 1.5e-6))


def test_an_uncapped_beat_reserves_its_longest_reply_and_is_priced_with_its_usual_one():
    capped, uncapped = Driven(), Driven()
    uncapped.send(
        FactsReported(RouteFacts(shape=BeatShape(output_tokens=200, most_output_tokens=64_000)))
    )
    assert uncapped.next_beat().budget_usd - capped.next_beat().budget_usd == pytest.approx(
        1.28, 1e-3
    )
    dearer_usd = uncapped.decision.appraisal.beat_usd - capped.decision.appraisal.beat_usd
    assert dearer_usd == pytest.approx(0.004)


def test_a_beat_waits_for_room_in_the_budget_and_then_leaves_at_once():
    driven = Driven(limits=BUDGET)
    waiting = driven.review(260, spending=Spending(0, 24.5, 33))
    assert (driven.decision.reason, only(SaveBeat, waiting)) == (Reason.QUEUED, None)
    assert only(WakeAt, waiting).at == NOON + 262

    assert (
        only(SendBeat, driven.review(262, spending=Spending(0.5, 13, 17))).beat.time == NOON + 262
    )


def test_a_crowd_starts_early_so_that_its_last_beat_is_on_time():
    alone = only(SaveBeat, Driven().review(260)).beat
    crowded = only(SaveBeat, Driven().review(260, spending=Spending(pending_beats=500))).beat
    assert crowded.time == pytest.approx(alone.time - 10)


def test_no_more_beats_wait_than_can_be_sent_in_time_if_all_fall_due_together():
    sendable = 400 * 5  # a second's beats of one proxy, times the seconds that a beat may be late
    assert only(SendBeat, Driven().review(255, spending=Spending(pending_beats=sendable)))


def test_an_obstacle_is_looked_at_again_while_there_is_still_time():
    driven = Driven()
    driven.send(FactsReported(RouteFacts(obstacle=Reason.IN_USE)))
    assert only(WakeAt, driven.review(270)) == WakeAt(NOON + 272, True)
    assert only(WakeAt, driven.review(291)) == WakeAt(NOON + 300)


def test_a_thread_that_nobody_watches_is_decided_only_when_due_and_only_if_awaited():
    driven = Driven(owner=replace(OWNER, is_watched=False))
    assert [type(command) for command in driven.review()] == [WakeAt]
    driven.send(FactsReported(RouteFacts(continuation=Continuation.NONE)))
    assert driven.review(270) == []
    assert only(SaveBeat, driven.review(270, held_until=NOON + HOUR))
