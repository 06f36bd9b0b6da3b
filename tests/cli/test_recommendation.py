"""The one recommendation: what it says, and that every command says the same."""

import html
import json
import os
import re
import shutil
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.command import warmline, warmline_json
from tests.support.histories import config
from warmline.analysis import recommendation, simulation
from warmline.clients.claude_code.plugin_files import marketplace_path
from warmline.clients.claude_code.transcripts.demo import Script, tool_call
from warmline.core.timing import DAY_S

LIFETIMES_S = {"5m": 300, "1h": 3600}
NOON = time.mktime((2026, 11, 2, 12, 0, 0, 0, 0, -1))


def work(day, pauses_s, ttl="1h", **options):
    """One session, whose cache expires as documented."""
    script = Script(day, at=NOON + day * DAY_S, ttl=ttl, **options).prompt().reply(100_000)
    for pause_s in pauses_s:
        script.prompt(pause_s).reply(read=16_000 if pause_s > LIFETIMES_S[ttl] else None)
    script.save(config())
    return script


def every_day(pauses_s, days=10, **options):
    return [work(day, pauses_s, **options) for day in range(days)]


def advice():
    return warmline_json("summary")["recommendation"]


def advised():
    return tuple(advice()["advised"].values())


def words(*command):
    return " ".join(warmline(*command).stdout.split())


def pretend_installed():
    marketplace_path().mkdir(parents=True)


def test_one_request_is_too_little_history():
    work(0, [])
    assert advice()["verdict"] == "too_early"
    assert "too little history" in words()


@pytest.mark.parametrize(
    ("pauses_s", "ttl", "setup", "step"),
    [
        ([5400, 3000, 3000], "1h", (True, "1h"), "Run `warmline install`."),
        ([420, 420], "1h", (True, "auto"), "Run `warmline install --ttl auto`."),
        ([3300] * 6, "5m", (False, "1h"), 'Set `"promptCacheTtl": "1h"`'),
        ([20, 20], "5m", (False, "5m"), "Leave warmline off, and stay on the 5m"),
    ],
)
def test_the_cheapest_set_up_is_advised_with_its_command(pauses_s, ttl, setup, step):
    every_day(pauses_s, ttl=ttl)
    assert advised() == setup
    assert step in words()


def test_a_history_with_no_price_says_so_and_its_suggested_command_works():
    every_day([420, 420], model="claude-opus-70")
    assert advice()["verdict"] == "unpriced"
    assert "`warmline backtest --price-as claude-opus-5-6`" in words()
    repriced = words("backtest", "--price-as", "claude-opus-5-6")
    assert "priced as claude-opus-5-6" in repriced
    assert "5m lifetime, warmline on" in repriced


def test_a_holiday_does_not_erase_the_history():
    every_day([420, 420])
    work(-60, [420])
    work(55, [])
    assert (advice()["verdict"], advice()["comparison"]["days"]) == ("change", 12)


def test_a_table_for_another_period_stands_without_the_recommendation_s_figure():
    every_day([420, 420])
    narrowed = words("backtest", "--since", "2026-11-04")
    assert "warmline picks the lifetime" in narrowed
    assert "In a replay" not in narrowed


def test_the_gain_stays_the_same_once_the_advice_is_taken():
    every_day([420, 420])
    promised_usd = advice()["gain_usd"]
    pretend_installed()
    warmline("config", "set", "ttl", "auto")
    assert advice()["gain_usd"] == promised_usd
    assert "against the 1h lifetime alone" in words()


def test_an_installed_user_is_not_told_to_install():
    every_day([420, 420])
    pretend_installed()
    assert "`warmline config set ttl auto`" in words()
    warmline("config", "set", "ttl", "auto")
    assert (advice()["verdict"], advised()) == ("keep", (True, "auto"))
    for command in ("summary", "audit", "backtest"):
        assert "warmline install" not in words(command)


def test_advice_on_the_ttl_ends_once_it_is_taken_and_names_what_outranks_it(monkeypatch):
    every_day([3300] * 6, ttl="5m")
    (config() / "settings.json").write_text(json.dumps({"promptCacheTtl": "1h"}))
    assert (advice()["verdict"], advised()) == ("keep", (False, "1h"))
    monkeypatch.setenv("FORCE_PROMPT_CACHING_5M", "1")
    assert "remove FORCE_PROMPT_CACHING_5M" in words()


def test_warmline_is_not_asked_to_pick_a_ttl_that_the_user_has_set():
    every_day([420, 420])
    (config() / "settings.json").write_text(json.dumps({"promptCacheTtl": "1h"}))
    assert advised() == (True, "5m")


def test_the_short_ttl_is_advised_only_after_days_without_a_long_pause():
    for session in range(10):
        work(4 + session / 100, [420])
    assert advised()[1] == "1h"
    work(0, [420])
    assert advised()[1] != "1h"


def test_a_report_that_hides_names_keeps_the_value_in_the_ttl_fix():
    every_day([3300] * 6, ttl="5m")
    page = html.unescape(warmline("report", "--hide-names", "-o", "-").stdout)
    assert '"promptCacheTtl": "1h"' in page


def test_todays_work_leaves_a_large_history_s_comparison_standing(monkeypatch):
    monkeypatch.setattr(recommendation, "LARGE_MONTH_REQUESTS", 20)
    *_, today = every_day([420, 420])
    before, compare, runs = advice(), simulation.compare, []
    monkeypatch.setattr(simulation, "compare", lambda rows: runs.append(1) or compare(rows))
    today.prompt(420).reply().save(config())
    assert (advice(), runs) == (before, [])
    warmline("config", "set", "max_beats", "0")
    assert advice()["advised"]["ttl"] != "auto"
    assert advice()["gain_usd"] < before["gain_usd"]
    work(10, [420])
    assert advice()["comparison"]["requests"] == before["comparison"]["requests"] + 4


def test_a_kept_comparison_ends_when_the_client_stops_compacting():
    for day in range(10):
        script = Script(day, at=NOON + day * DAY_S).prompt().reply(210_000)
        script.prompt(4500).reply(read=16_000).save(config())
    before = advice()["comparison"]
    (config() / "settings.json").write_text('{"idleCompaction": false}')
    assert advice()["comparison"] != before


def test_a_busy_month_is_cut_to_its_latest_pauses(monkeypatch):
    monkeypatch.setattr(recommendation, "MOST_PAUSES", 11)
    every_day([420, 420])
    assert advice()["comparison"]["requests"] == 4 * 3


PAUSES_S = st.lists(st.sampled_from([20, 200, 420, 1500, 3300, 5400, 30_000]), max_size=6)
DAYS = st.lists(st.tuples(PAUSES_S, st.sampled_from(["5m", "1h"])), min_size=1, max_size=12)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(days=DAYS, is_installed=st.booleans())
@pytest.mark.slow
def test_no_two_commands_give_different_advice_on_one_history(days, is_installed):
    for folder in (config(), os.environ["WARMLINE_HOME"]):
        shutil.rmtree(folder, ignore_errors=True)
    for day, (pauses_s, ttl) in enumerate(days):
        work(day, pauses_s, ttl)
    if is_installed:
        pretend_installed()
    commands = [("summary",), ("summary", "--since", "2026-11-05"), ("backtest",)]
    commands += [("backtest", "--compare"), ("doctor", config())]
    answers = [json.loads(warmline(*each, "--json").stdout)["recommendation"] for each in commands]
    assert answers == [answers[0]] * len(commands)

    said = words("backtest").partition(" Nov ")[0].partition(" This is a simulation")[0]
    page = warmline("report", "-o", "-").stdout
    page = " ".join(html.unescape(re.sub("</?span.*?>", "", re.sub("</?code>", "`", page))).split())
    for screen in (words("summary"), words("doctor", config()), page):
        for sentence in re.split(r"(?<=\.) (?=[A-Z])", said):
            assert sentence.rstrip(".") in screen


@pytest.mark.parametrize("later_requests", [1, 200])
def test_keeping_large_sessions_whole_is_listed_only_where_it_pays(later_requests):
    """A compaction costs more than a beat, but makes every later request cheaper."""
    for day in range(10):
        script = Script(day, at=NOON + day * DAY_S).prompt().reply(40_000).prompt().reply(170_000)
        script.prompt(3000).reply().prompt(3000).reply().prompt(4500).reply(read=16_000)
        for _ in range(later_requests):
            script.prompt().reply(0)
        script.reply(0, content=[tool_call("Bash")]).save(config())
    pretend_installed()
    (config() / "settings.json").write_text('{"promptCacheTtl": "1h"}')

    rules = {action["rule"] for action in warmline_json("summary")["actions"]}

    assert ("keep-full-context" in rules) == (later_requests == 1)
    alone = [each for each in advice()["comparison"]["options"] if not each["setup"]["is_on"]]
    warmline("config", "set", "keep_full_context", "true")
    assert all(each in advice()["comparison"]["options"] for each in alone)
    assert ("keep_full_context false" in words("summary")) == (later_requests > 1)
