"""The published figures, against the public traces where they are at hand."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.command import warmline_json
from tests.support.people import HOUR, MODEL, replayed
from warmline.core.forecast.return_likelihood import PRIOR

CHECKOUT = Path(__file__).parents[2]
TRACES = CHECKOUT.parent / "shared/data/traces"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not TRACES.is_dir(), reason="../shared/data is absent"),
]


@pytest.fixture(scope="module")
def scorer():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(CHECKOUT / "scripts"), *sys.path])
        return import_module("score_policy")


@pytest.fixture(scope="module")
def people(scorer):
    return scorer.read_people(TRACES)


def test_the_shipped_prior_is_what_the_script_fits(scorer, people):
    fitted = scorer.fit([scorer.sample(rows) for rows in people.values()])
    assert fitted == pytest.approx(PRIOR, abs=0.002)


def test_left_out_people_get_the_published_figures(scorer, people):
    results = scorer.play(people, scorer.left_out_priors(people))
    tables = [scorer.nets(results, ttl_s) for ttl_s in scorer.TTLS]

    def percents(policy):
        return [
            100 * each
            for table in tables
            if policy in table
            for each in scorer.share(table, policy)
        ]

    assert percents("6 beats, 50 minutes apart") == pytest.approx([-94, -17], abs=2)
    assert percents("8 beats, 55 minutes apart") == pytest.approx([-132, -25], abs=2)
    assert percents("2 beats") == pytest.approx([9, 32, 59, 61], abs=2)
    assert percents("5 beats on fixed odds") == pytest.approx([-43, 12, 59, 61], abs=2)
    hindsight = [each for ttl_s in scorer.TTLS for each in 100 * scorer.hindsight(people, ttl_s)]
    assert hindsight == pytest.approx([22, 37, 66, 70], abs=2)
    assert min(percents("warmline")[:2]) > 42
    assert min(percents("warmline")[2:]) > 70
    for by_person in results.values():
        assert all(
            each.headline.share_of_bill > -0.01
            for each in by_person.values()
            if each.sessions >= 10
        )


def test_choosing_the_ttl_saves_the_published_share_of_the_whole_bill(people):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(CHECKOUT / "scripts")
        by_price, by_person, cold_pauses = import_module("score_whole_bill").figures(people)
    assert by_price.mean() >= 0.10
    assert by_person.min() > -0.015
    assert cold_pauses <= 80


def test_the_command_gives_what_the_script_scores(people):
    options = ["--ttl", "1h", "--price-as", MODEL]
    printed = warmline_json("backtest", "--trace", TRACES / "user-03.csv.gz", *options)
    assert (
        printed["headline"]["net_usd"] == replayed(people["user-03"], HOUR, MODEL).headline.net_usd
    )
