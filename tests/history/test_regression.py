from random import Random

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import audited, config, expired, warm
from warmline.history.regression import Sample, find_rise

DAY_S = 86_400


def sessions(random, count, rate):
    """Sessions differ in length, and some are far more prone to collapses than others."""
    for _ in range(count):
        requests = 1 + int(random.lognormvariate(3.5, 1))
        own_rate = rate * random.gammavariate(1, 1)
        yield Sample(requests, sum(random.random() < own_rate for _ in range(requests)))


def rises(rates, histories=100):
    for random in map(Random, range(histories)):
        yield find_rise(
            [(str(n), list(sessions(random, 10, rate))) for n, rate in enumerate(rates)]
        )


def test_noise_is_seldom_flagged():
    assert sum(map(bool, rises([0.01] * 12))) <= 1


def test_a_fivefold_rise_is_usually_flagged():
    assert sum(map(bool, rises([0.01] * 8 + [0.05] * 4))) >= 75


def test_a_rise_that_has_ended_is_seldom_flagged():
    assert sum(map(bool, rises([0.01] * 6 + [0.2] * 3 + [0.01] * 3))) <= 1


def test_one_bad_session_is_no_regression():
    calm = [Sample(50, 0)] * 30
    assert (
        find_rise([("1", calm), ("2", [*calm, Sample(50, 1), Sample(50, 1), Sample(50, 49)])])
        is None
    )


@pytest.mark.parametrize(
    ("later", "since"), [("2.1.10", "Claude Code 2.1.10"), ("2.1.9", "2026-12-2")]
)
def test_doctor_names_the_version_or_else_the_day(later, since):
    for number in range(16):
        script = warm(number, at=1_798_000_000 + number // 2 * DAY_S, model="claude-opus-4-6")
        for turn in range(10):
            script.prompt().reply(read=0 if number >= 8 and turn % 5 == 0 else None)
        for row in script.rows:
            row["version"] = later if number >= 8 else "2.1.9"
        script.save(config())
    found = {each["rule"]: each for each in warmline_json("doctor", config())["findings"]}
    assert found["regression"]["evidence"].startswith(f"From {since}")
    groups = warmline_json("audit", "--by", "version")["groups"]
    assert [each["name"] for each in groups] == list(dict.fromkeys(["2.1.9", later]))
    assert groups[-1]["toll"]["collapses"] == 16


@pytest.mark.parametrize(
    ("cause", "exit_code"),
    [("broken", 0), ("tools_changed", 0), ("unexplained,expired", 1), ("expiry", 2)],
)
def test_the_gate_counts_only_the_chosen_causes(cause, exit_code):
    audited(expired())
    assert warmline("audit", "--fail-over", "0", "--cause", cause).exit_code == exit_code


def test_the_gate_fails_on_a_broken_prefix():
    audited(warm().prompt().reply(read=0, label="tools_changed"))
    assert warmline("audit", "--fail-over", "0", "--cause", "broken").exit_code == 1
