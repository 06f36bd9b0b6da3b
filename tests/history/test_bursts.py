"""A history with its bursts summed must replay as the whole one does."""

from itertools import pairwise

import pytest

from tests.support.people import HOUR, MIDNIGHT, busy_person, row
from warmline.analysis.backtest import backtest
from warmline.analysis.simulation import Question
from warmline.history.traces import trace_rows
from warmline.store.settings import Settings


def as_logged(rows):
    """The requests thread by thread, each linked to the one before it."""
    requests = sorted((each.request for each in rows), key=lambda each: (each.session, each.start))
    for before, request in pairwise(requests):
        request.previous_end = before.end if before.session == request.session else None
    return requests


def both_ways(requests, until=float("inf")):
    rows = [trace_rows(requests, until, sums_bursts=each) for each in (False, True)]
    question = Question(until=until)
    return *map(len, rows), *(backtest(each, Settings({}), question) for each in rows)


@pytest.mark.parametrize(("seed", "ttl_s"), [(1, 300), (2, HOUR)])
@pytest.mark.slow
def test_the_bills_are_equal_and_the_savings_near(seed, ttl_s):
    rows, fewer_rows, whole, summed = both_ways(as_logged(busy_person(seed, 3000, ttl_s)))
    assert fewer_rows < rows / 2
    assert (summed.requests, summed.sessions) == (whole.requests, whole.sessions)
    assert summed.bill_usd == pytest.approx(whole.bill_usd)
    assert summed.headline.net_usd == pytest.approx(whole.headline.net_usd, rel=0.01)
    for ours, theirs in zip(summed.comparison.options, whole.comparison.options, strict=True):
        assert ours.bill_usd == pytest.approx(theirs.bill_usd, rel=0.001)


def test_a_sum_keeps_each_request_s_price_and_stops_at_the_end_of_the_period():
    model = "claude-sonnet-4-5"  # its price rises above 200,000 tokens
    rows = [row("s", MIDNIGHT + 10 * n, 190_000 + 1000 * n, model=model) for n in range(30)]
    _, fewer_rows, whole, summed = both_ways(as_logged(rows), until=MIDNIGHT + 205)
    assert (fewer_rows, summed.requests) == (4, 21)
    assert summed.bill_usd == pytest.approx(whole.bill_usd)
