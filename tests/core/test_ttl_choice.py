"""The choice of a session's TTL, and what the ledger books for it."""

import pytest

from tests.support.threads import HOUR, PRICE, Driven, only, request
from warmline.core.events import RequestEnded, SaveTtlGain, SideRequestInduced
from warmline.core.limits import Limits
from warmline.core.savings import SharedHead
from warmline.core.ttl_choice import Pause, choose_ttl
from warmline.providers.registry import PriceBook

NO_LIMITS = Limits()


def chosen_s(minutes, price=PRICE, limits=NO_LIMITS, tokens=150_000, own_ttl_s=300, **facts):
    """The choice for someone whose every 100k of writes is followed by a pause of this length."""
    pause = Pause(
        minutes * 60,
        tokens,
        tokens,
        **{"can_beat": True, "is_compacted": False, **facts},
        written_tokens=100_000,
    )
    return choose_ttl([pause] * 50, 0, price, limits, own_ttl_s).ttl_s


def test_short_pauses_choose_5m_and_long_ones_1h():
    assert (chosen_s(15), chosen_s(58)) == (300, HOUR)


def test_cheaper_reads_favour_5m():
    dear, cheap = map(PriceBook().price, ("claude-opus-5", "claude-fable-5-2"))
    assert (chosen_s(40, dear), chosen_s(40, cheap)) == (HOUR, 300)


def test_pauses_that_beats_could_not_cover_favour_1h():
    assert chosen_s(15, can_beat=False) == HOUR
    assert chosen_s(15, limits=Limits(max_beats=1)) == HOUR


def test_the_loss_of_idle_compaction_favours_1h():
    assert [chosen_s(600, tokens=250_000, is_compacted=each) for each in (False, True)] == [
        300,
        HOUR,
    ]


def gain_usd(driven, made, default_ttl_s, **options):
    driven.now = made.start
    event = RequestEnded(made, driven.owner, PRICE, default_ttl_s=default_ttl_s, **options)
    return only(SaveTtlGain, driven.send(event)).usd


def test_each_write_on_5m_gains_the_difference_in_price():
    assert gain_usd(Driven(), request(60, 160_000, 150_000), HOUR) == pytest.approx(10_000 * 3e-6)


def test_a_pause_that_1h_would_have_kept_is_a_loss_which_beats_win_back():
    lapsed, beaten = Driven(), Driven()
    beaten.beat()
    loss_usd = gain_usd(lapsed, request(500), HOUR)
    assert loss_usd == pytest.approx(-150_000 * 4.8e-6)
    assert gain_usd(beaten, request(500, read=150_000), HOUR) == pytest.approx(loss_usd)
    assert beaten.thread.last_ending.saved_usd == pytest.approx(-loss_usd)


def test_a_head_that_1h_would_have_kept_warm_counts_against_5m():
    shared = SharedHead(default_head_tokens=20_000)
    gained_usd = gain_usd(Driven(), request(2 * HOUR), HOUR, shared=shared)
    assert gained_usd == pytest.approx(130_000 * 7.8e-6 - 150_000 * 4.8e-6)


def test_1h_gains_the_rewrite_that_5m_would_have_paid_less_the_suggestion_that_follows():
    driven = Driven(request(ttl_s=HOUR))
    gained_usd = gain_usd(driven, request(900, 151_000, 150_000, HOUR), 300)
    assert gained_usd == pytest.approx(150_000 * 4.8e-6 - 1000 * 3e-6)
    assert only(SaveTtlGain, driven.send(SideRequestInduced(0.03))).usd == -0.03


def test_nothing_is_booked_where_the_choice_is_the_clients_own():
    driven = Driven()
    event = RequestEnded(request(60), driven.owner, PRICE, default_ttl_s=300)
    assert only(SaveTtlGain, driven.send(event)) is None


@pytest.mark.parametrize("after_s", [60, 900])
def test_a_return_on_the_clients_ttl_is_charged_for_the_cache_that_the_choice_lost(after_s):
    back = request(after_s, ttl_s=HOUR)
    assert gain_usd(Driven(), back, HOUR) == pytest.approx(-150_000 * 7.8e-6)


def test_the_pick_counts_the_promise_in_pauses_that_never_end():
    def chosen(own_ttl_s, **facts):
        pause = Pause(10 * HOUR, 150_000, 0, True, False, 60_000, **facts)
        return choose_ttl([pause] * 50, 0, PRICE, NO_LIMITS, own_ttl_s).ttl_s

    assert (chosen(300), chosen(HOUR), chosen(HOUR, replaced_s=200)) == (300, HOUR, 300)
    assert chosen(0) is None  # it may be an API key's session, for which 1h is the dearer
