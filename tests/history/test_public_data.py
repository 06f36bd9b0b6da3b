"""Real and third-party transcripts, which are not part of the repository."""

import json
import sqlite3
from contextlib import closing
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


def field_cases():
    path = DATA / "field-cases.json"
    cases = json.loads(path.read_text()) if path.exists() else {}
    return [pytest.param(case, id=name) for name, case in cases.items()]


@pytest.mark.parametrize("case", field_cases())
def test_a_history_from_a_public_bug_report_gives_its_expected_result(case, tmp_path, monkeypatch):
    folder, run, expected = tmp_path / "case", case["run"], case["expected"]
    for name, text in case["files"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for name, script in case.get("sqlite", {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / name)) as db:
            db.executescript(script)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(folder))
    if "home" in run:
        monkeypatch.delenv("CLAUDE_CONFIG_DIR")
        monkeypatch.setenv("HOME", str(folder / run["home"]))
    audit = warmline_json("audit", *(arg.replace("@", str(folder)) for arg in run.get("args", ())))
    for name in expected.keys() & {"requests", "tokens", "sessions", "bill_usd"}:
        assert audit[name] == pytest.approx(expected[name])
    for name in expected.keys() & {"rebuilds", "groups"}:
        assert len(audit[name]) == expected[name]
    assert audit["start"].startswith(expected.get("start", ""))
    for found, wanted in zip(audit["collapses"], expected["collapses"], strict=True):
        assert found["cause"] == wanted.get("cause", found["cause"])
        assert found["lost_tokens"] == wanted["lost_tokens"]
        assert found["cost_usd"] == pytest.approx(wanted["cost_usd"], abs=1e-4)
        assert wanted.get("evidence_has", "") in found["evidence"]
    assert (audit["waste_usd"] or 0) >= expected.get("waste_at_least_usd", 0)
    if expected.get("doctor_says_something"):
        assert warmline_json("doctor", folder)["findings"]


@pytest.mark.parametrize(
    ("client", "tokens"),
    [
        ("codex", (25_511_914, 555_896_704, 0, 1_716_230)),
        ("pi", (1_461_091, 141_349_704, 5_981_552, 388_171)),
        # ccusage leaves out of the output the reasoning that newer versions count beside it.
        ("opencode", (3_365_130, 32_932_488, 0, 220_237 + 61_704)),
    ],
)
def test_the_other_agents_totals_are_ccusages(client, tokens):
    assert tuple(warmline_json("audit", DATA / "agents" / client)["tokens"].values()) == tokens


@pytest.mark.parametrize(
    ("folder", "most"),
    [("transcripts", 0.02), ("agents/codex", 0.17), ("agents/pi", 0.01), ("agents/opencode", 0.35)],
)
def test_few_lost_tokens_have_neither_a_cause_nor_a_suspect(folder, most):
    collapses = warmline_json("audit", DATA / folder)["collapses"]
    blank = [each for each in collapses if each["cause"] == "unexplained" and not each["suspects"]]
    lost, unknown = (sum(each["lost_tokens"] for each in some) for some in (collapses, blank))
    assert unknown <= most * lost
