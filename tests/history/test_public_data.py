"""Real and third-party transcripts, which are not part of the repository."""

import json
from pathlib import Path

import pytest

from tests.support.command import warmline_json

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")


def test_every_case_gives_its_expected_result():
    for case, expected in json.loads((DATA / "cases" / "expected.json").read_text()).items():
        audit = warmline_json("audit", DATA / "cases" / case)
        found = [
            {"cause": each["cause"], "cost_usd": each["cost_usd"]} for each in audit["collapses"]
        ]
        assert audit["requests"] == expected["requests"], case
        assert found == [pytest.approx(each, abs=1e-4) for each in expected["collapses"]], case


def test_totals_are_ccusages_plus_the_passes_that_it_misses():
    refused = {"input": 2, "cache_read": 32_238, "cache_write": 21_874, "output": 2}
    written_after_an_advisor = 8618
    assert warmline_json("audit", DATA / "transcripts")["tokens"] == {
        "input": 695_418 + refused["input"],
        "cache_read": 433_370_559 + refused["cache_read"],
        "cache_write": 12_231_195 + refused["cache_write"] + written_after_an_advisor,
        "output": 1_676_471 + refused["output"],
    }
