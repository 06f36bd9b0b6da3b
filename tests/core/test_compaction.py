"""A compaction in place of a gap's last beat: events in, commands out."""

import pytest
from msgspec.structs import replace

from tests.support.threads import HOUR, NOON, Driven, request
from warmline.clients.claude_code.behaviour import COMPACTION, IDLE_COMPACTION
from warmline.core.events import CompactionDeclined, FactsReported
from warmline.core.limits import Limits
from warmline.core.reasons import Reason
from warmline.core.request import Usage
from warmline.core.thread import Return, RouteFacts

ABOVE_100K = Limits(compact_above_tokens=100_000, max_beats=1)


def session(tokens=150_000, tool=False, facts=(), **situation):
    driven = Driven(request(tokens=tokens, ttl_s=HOUR, tool=tool), **situation)
    known = {"idle_compaction": IDLE_COMPACTION, "compaction_shape": COMPACTION, **dict(facts)}
    driven.send(FactsReported(RouteFacts(**known)))
    return driven


def put_off(**situation):
    driven = session(320_000, **situation)
    driven.now = NOON + 54 * 60
    driven.send(CompactionDeclined())
    return driven


def kinds(driven):
    return ["compaction" if beat.is_compaction else "beat" for beat in iter(driven.beat, None)]


def test_a_compaction_that_a_hold_put_off_runs_while_the_cache_is_warm_and_costs_nothing():
    driven = put_off(held_until=NOON + 2 * HOUR)
    assert kinds(driven) == ["beat", "beat", "compaction"]
    *_, last_beat, compaction = driven.beats.values()
    assert last_beat.time + 50 * 60 < compaction.time < last_beat.time + HOUR - 120
    assert (compaction.cost_usd, compaction.budget_usd) == (0, 0)
    ending = driven.request(request(4 * HOUR, 20_000, ttl_s=HOUR))
    assert (ending.outcome, ending.saved_usd) == (Return.COMPACTED, 0)


def test_with_keep_full_context_it_runs_only_when_beats_stop():
    driven = put_off(limits=Limits(keep_full_context=True, max_beats=2))
    assert kinds(driven) == ["beat", "beat", "compaction"]


def test_a_pause_keeps_back_a_compaction_that_was_only_put_off_and_the_budget_does_not():
    assert kinds(put_off(paused=True)) == []
    assert kinds(put_off(limits=Limits(daily_budget_usd=0))) == ["compaction"]


def test_a_compaction_that_was_put_off_is_paid_for_if_it_misses():
    assert put_off().beat(cache_write_short=320_000).cost_usd == pytest.approx(1.6)


def test_nothing_is_compacted_unasked():
    assert kinds(session(limits=Limits(max_beats=1))) == ["beat"]


def test_a_compaction_that_pays_is_booked_against_a_return_to_the_whole_session():
    driven = session(limits=ABOVE_100K)
    driven.beat()
    compaction = driven.beat(cache_read=150_000, output=5000)
    assert (compaction.is_compaction, compaction.cost_usd) == (True, pytest.approx(0.13))
    assert driven.next_beat() is None
    ending = driven.request(request(9 * HOUR, 20_000, read=16_000, ttl_s=HOUR))
    assert ending.saved_usd == pytest.approx(130_000 * 8e-6)


def test_a_return_before_the_cache_would_have_ended_is_booked_as_a_loss():
    driven = session(limits=replace(ABOVE_100K, max_beats=0))
    driven.beat()
    back = request(HOUR - 30, usage=Usage(0, 16_000, 0, 10_000))
    assert driven.request(back).saved_usd == pytest.approx(134_000 * 0.2e-6 - 10_000 * 8e-6)


@pytest.mark.parametrize(
    "case",
    [
        {"tokens": 90_000},
        {"tool": True},
        {"facts": {"has_draft": True}},
        {"facts": {"background_jobs": 1}},
        {"facts": {"compaction_shape": None}},
        {"paused": True},
        {"limits": replace(ABOVE_100K, daily_budget_usd=1.5)},
        {"tokens": 30_000, "limits": Limits(compact_above_tokens=0)},  # it would not pay
    ],
    ids=str,
)
def test_no_compaction_where_it_could_be_in_the_way_or_lose_money(case):
    assert "compaction" not in kinds(session(**{"limits": ABOVE_100K, **case}))


def test_one_that_is_asked_for_takes_the_place_of_a_beat_that_is_already_booked():
    driven = session()
    driven.review(HOUR - 90)
    assert not driven.thread.beat.is_compaction
    driven.send(FactsReported(replace(driven.thread.facts, is_compaction_asked=True)))
    assert kinds(driven) == ["compaction"]
    assert driven.decision.reason is Reason.COMPACTED
