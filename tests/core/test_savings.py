"""What a return is credited with. A 5m write costs $4.80 a million tokens more than a read."""

import pytest

from tests.support.threads import HOUR, NOON, UNKNOWN_PRICE, Driven, request
from warmline.core.events import CacheRenewed, CompactionDeclined, Halted, SideRequestInduced
from warmline.core.reasons import Reason
from warmline.core.request import Usage
from warmline.core.savings import Neighbour, SharedHead
from warmline.core.thread import Return


def beaten(*args, **options):
    driven = Driven(*args, **options)
    assert driven.beat()
    return driven


def saved_tokens(driven, after_s=480, *neighbours):
    back = request(after_s, tokens=150_010, read=150_000)
    return round(driven.request(back, shared=SharedHead(neighbours=neighbours)).saved_usd / 4.8e-6)


def test_a_thread_that_shares_nothing_is_credited_with_its_whole_prefix():
    assert saved_tokens(beaten()) == 150_000


def test_a_gap_with_no_beat_is_not_booked():
    assert Driven().request(request(480, read=150_000)) is None


@pytest.mark.parametrize(
    ("after_s", "read", "outcome"),
    [(290, 150_000, Return.EARLY), (480, 14_000, Return.MISSED), (4000, 150_000, Return.LATE)],
)
def test_any_other_return_saves_nothing(after_s, read, outcome):
    booked = beaten().request(request(after_s, read=read))
    assert (booked.outcome, booked.saved_usd) == (outcome, 0)


@pytest.mark.parametrize("is_certain", [True, False])
def test_a_return_that_the_client_s_own_renewal_would_have_covered_saves_nothing(is_certain):
    driven = beaten()
    driven.send(CacheRenewed(NOON + 290, is_certain))
    assert driven.request(request(480, read=150_000)).outcome is Return.EARLY


def test_a_head_that_something_unknown_had_kept_warm_is_taken_to_stay_warm():
    assert saved_tokens(beaten(request(read=60_000), is_opening=True)) == 90_000


def test_a_head_that_a_cold_return_shows_is_learned_at_once():
    driven = Driven()
    driven.request(request(1000, read=60_000))
    assert driven.beat()
    assert saved_tokens(driven, 1480) == 90_000


@pytest.mark.parametrize(("is_still_warm", "tokens"), [(True, 90_000), (False, 150_000)])
def test_a_head_that_a_known_thread_explains_counts_only_while_that_is_warm(is_still_warm, tokens):
    driven, other = Driven(request(-5000)), Neighbour(0, 0, True)
    driven.request(request(read=60_000), shared=SharedHead(neighbours=[other]))
    assert driven.beat()
    assert saved_tokens(driven, 480, *[other] * is_still_warm) == tokens


@pytest.mark.parametrize(
    ("other", "tokens"),
    [
        (Neighbour(60_000, 0, True), 90_000),
        (Neighbour(60_000, 0, False), 150_000),
        (Neighbour(None, 0, True), 134_000),
    ],
)
def test_a_later_thread_shows_how_much_of_the_head_it_keeps_warm(other, tokens):
    assert saved_tokens(beaten(), 480, other) == tokens


def test_the_usual_head_is_assumed_for_a_thread_that_was_first_seen_warm():
    assert saved_tokens(beaten(request(read=149_000))) == 134_000


def test_a_start_that_is_cached_for_an_hour_is_not_saved():
    both = Usage(cache_write_long=60_000, cache_write_short=90_000)
    assert saved_tokens(beaten(request(usage=both))) == 90_000


def test_nor_is_an_hour_s_entry_that_is_left_from_before_the_ttl_dropped():
    driven = Driven(request(-60, tokens=100_000, ttl_s=HOUR))
    driven.request(request(read=100_000))
    assert driven.beat()
    assert saved_tokens(driven) == 50_000


@pytest.mark.parametrize("result", [{"usage": Usage(cache_write_short=150_000)}, {}])
def test_a_beat_that_rewrote_the_cache_or_may_have_spares_the_return_that_rewrite(result):
    driven = Driven()
    beat = driven.answer(driven.next_beat(), **result)
    assert saved_tokens(driven) == 150_000
    assert beat.cost_usd > 150_000 * 4.8e-6


def test_no_more_is_credited_than_the_beats_kept():
    back = request(480, tokens=170_010, read=170_000)
    assert beaten().request(back).saved_usd == pytest.approx(150_000 * 4.8e-6)


@pytest.mark.parametrize("event", [Halted(Reason.CLOCK_JUMPED), CompactionDeclined()])
def test_nothing_is_credited_where_the_baseline_is_unknown(event):
    driven = beaten()
    driven.send(Halted(Reason.SETTING_CHANGED))
    driven.send(event)
    assert saved_tokens(driven) == 0


def test_a_return_on_1h_owes_nothing_to_beats_on_5m():
    assert beaten().request(request(480, read=149_000, ttl_s=HOUR)).saved_usd == 0


def test_a_return_on_5m_is_credited_at_the_5m_price():
    assert saved_tokens(beaten(request(ttl_s=HOUR)), 5000) == 150_000


def test_an_unpriced_saving_is_unknown_and_not_zero():
    driven = beaten(price=UNKNOWN_PRICE, held_until=NOON + HOUR)
    assert driven.request(request(480, read=150_000)).saved_usd is None


def test_a_side_request_that_a_rewrite_would_have_spared_comes_off_the_saving_once():
    driven = beaten()
    saved_usd = driven.request(request(480, read=150_000)).saved_usd
    [revised] = driven.send(SideRequestInduced(0.03))
    assert revised.ending.saved_usd == pytest.approx(saved_usd - 0.03)
    assert driven.send(SideRequestInduced(0.03)) == []


def test_a_thread_that_is_nearly_all_a_head_that_stays_warm_gets_no_beat():
    assert Driven(request(tokens=62_000, read=60_000, tool=True), is_opening=True).idle() == []
