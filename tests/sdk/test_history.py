"""API traffic is a history, on a machine that has no Claude Code."""

import csv
import io
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import anthropic
import pytest

from tests.support.agents import MARKER, Agent
from tests.support.bill import bill_usd, twin_bill_usd
from tests.support.cache import weighing
from tests.support.client import KEY
from tests.support.command import warmline, warmline_json
from warmline.core.timing import DAY_S
from warmline.history.index import index_path
from warmline.sdk import finish, hold, keep_warm, label, worker
from warmline.store import api_log, migrations
from warmline.store.database import ledger_path
from warmline.store.paths import home, touch_private


@pytest.fixture
def observer(world):
    with keep_warm(anthropic.Anthropic(**world.options), observe_only=True) as client:
        yield client


def exported(table, *options):
    result = warmline("export", "--csv", "--table", table, *options)
    return list(csv.DictReader(io.StringIO(result.stdout)))


def said(*args):
    return " ".join(warmline(*args).stdout.split())


def lose_a_cache(world, client, **options):
    (agent := Agent(client, **options)).ask()
    world.sleep(480)
    agent.answer()
    world.settle()
    return agent


def live_a_day(world, client):
    """Returns the calls of conversations that run two at a time, all under one label."""
    first = len(world.api.calls)
    with label("builds"):
        for pause_s in (480, 20, 700, 400, 1000, 480):
            agents = [Agent(client), Agent(client)]
            for agent in agents:
                agent.ask()
            world.sleep(pause_s)
            for agent in agents:
                agent.answer()
            world.sleep(600)
    return world.api.calls[first:]


@pytest.mark.slow
def test_observe_then_backtest_then_switch_on(world, observer):
    observed = live_a_day(world, observer)
    audit, backtest = warmline_json("audit"), warmline_json("backtest", "--client", "api")
    assert (audit["requests"], audit["beats"], audit["toll"]["collapses"]) == (24, 0, 10)
    assert [audit["bill_usd"], backtest["bill_usd"]] == pytest.approx([bill_usd(observed)] * 2)
    forecast = backtest["headline"]
    assert backtest["sessions"] == 12
    assert f"16 beats would have saved ${forecast['net_usd']:.2f}" in said("backtest")
    assert warmline_json("summary")["audit"]["toll"] == audit["toll"]

    beaten = live_a_day(world, world.client)
    saved_usd = twin_bill_usd(beaten) - bill_usd(beaten)
    assert twin_bill_usd(beaten) == pytest.approx(bill_usd(observed))
    assert forecast["beats"] == len(world.api.beats)
    # The backtest holds some of each prize back, for evictions that the stand-in never makes.
    assert 0.9 * saved_usd < forecast["net_usd"] <= saved_usd

    audit = warmline_json("audit")
    assert (audit["toll"]["collapses"], audit["long_gaps"]["kept_warm"]) == (10, 10)
    assert audit["beats"] == len(world.api.beats)
    # A cache that real beats kept warm is not taken for one that needs none.
    both_days = warmline_json("backtest")["headline"]
    assert both_days["net_usd"] == pytest.approx(forecast["net_usd"] + saved_usd, rel=0.02)


def abandons_a_tool(world, agent):
    agent.ask()


def ends_in_plain_words(world, agent):
    agent.messages[0]["content"] = weighing(100_000)
    agent.ask()


def finishes(world, agent):
    finish(agent.ask())


def holds(world, agent):
    agent.messages[0]["content"] = weighing(100_000)
    with hold(agent.ask()):
        world.sleep(5000)
    agent.answer()


def thinks_on_a_budget(world, agent):
    agent.options["thinking"] = {"type": "enabled", "budget_tokens": 1024}
    agent.ask()
    world.sleep(480)
    agent.answer()


@pytest.mark.parametrize(
    "program", [abandons_a_tool, ends_in_plain_words, finishes, holds, thinks_on_a_budget]
)
def test_the_backtest_sends_the_beats_that_the_library_would(world, observer, program):
    program(world, Agent(observer))
    world.sleep(7200)
    forecast = warmline_json("backtest")["headline"]["beats"]
    world.api.cache.entries.clear()
    worker.current_worker().close()
    shutil.rmtree(api_log.log_folder())  # with it goes what observing has taught
    worker.restart()
    program(world, Agent(world.client))
    world.sleep(7200)
    assert forecast == len(world.api.beats)
    assert bool(forecast) == (program in (abandons_a_tool, holds))


def test_every_command_covers_it_and_nothing_kept_has_a_key_or_a_prompt(world, observer, tmp_path):
    with label("ticket-42"):
        agent = lose_a_cache(world, observer, say="Use build. Marzipan", system="Marzipan")
        agent.options["system"] = "More Marzipan"
        agent.answer("Marzipan")
    with label("ticket-4"):
        Agent(observer, say="Marzipan", cache_control=None, tools=None).ask()
    world.settle()

    audit = warmline_json("audit", "--client", "api", "--by", "client")
    assert [(each["name"], each["requests"]) for each in audit["groups"]] == [("api", 4)]
    assert audit["bill_usd"] == pytest.approx(bill_usd(world.api.calls))
    assert {each["version"] for each in audit["collapses"]} == {anthropic.__version__}
    assert warmline_json("audit", home() / "api")["toll"] == audit["toll"]
    assert warmline_json("audit", "--client", "claude")["requests"] == 0
    gates = [warmline("audit", "--fail-over", usd, "--cause", "broken") for usd in (0.4, 0.5)]
    assert [each.exit_code for each in gates] == [1, 0]
    assert "system block 1 changed" in said("show", "ticket-42")
    assert "1 request " in said("show", "ticket-4")
    assert sum(float(row["cost_usd"]) for row in exported("requests")) == pytest.approx(
        audit["bill_usd"]
    )
    assert warmline("report", "-o", page := tmp_path / "report.html").exit_code == 0
    assert "ticket-42" in page.read_text()
    screens = said() + said("audit") + said("backtest") + said("show", "ticket-42")
    assert not any(word in screens for word in ("Claude Code", "warmline install", "subagent"))

    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"ticket-42" in kept
    assert not any(secret.encode() in kept for secret in ("Marzipan", KEY, agent.reply.id))


@pytest.mark.parametrize("options", [(), ("--client", "api"), ("--client", "claude")])
def test_collapses_from_before_the_log_count_once_in_audit_and_export(world, observer, options):
    with closing(sqlite3.connect(touch_private(ledger_path()))) as db:
        db.executescript(
            f"{migrations._FIRST_TABLES} PRAGMA user_version = 1; PRAGMA journal_mode = WAL;"
        )
        row = (
            "old",
            "0a1b2c3d",
            "/old",
            "claude-opus-4-8",
            world.now() - 9000,
            "expired",
            9,
            2,
            "",
        )
        db.execute("INSERT INTO api_collapses VALUES (1, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        db.commit()
    assert "Cache waste was $2.00" in said("audit")
    lose_a_cache(world, observer)
    audit, rows = warmline_json("audit", "--by", "model", *options), exported("collapses", *options)
    assert audit["toll"]["collapses"] == len(rows) == (0 if "claude" in options else 2)
    assert audit["toll"]["cost_usd"] == pytest.approx(sum(float(row["waste_usd"]) for row in rows))
    assert sum(group["toll"]["collapses"] for group in audit["groups"]) == len(rows)


def test_a_log_from_0_3_0_gives_the_figures_that_it_gave_then(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_798_900_000)
    rows = Path(__file__).with_name("api-log-0.3.0.jsonl").read_bytes()
    touch_private(api_log.log_folder() / "api-f1adcb1a-1798804800.jsonl").write_bytes(rows)
    audit, headline = warmline_json("audit"), warmline_json("backtest")["headline"]
    assert (audit["requests"], audit["bill_usd"]) == (4, 1.902078)
    assert [each["cause"] for each in audit["collapses"]] == ["expired", "system_changed"]
    assert (headline["beats"], headline["net_usd"]) == (1, pytest.approx(0.421415))


def test_a_large_batch_is_one_session_with_the_same_bill(world, monkeypatch):
    monkeypatch.setattr("warmline.clients.api.MOST_SINGLE_CALLS", 3)
    world.agent().answer()
    for _ in range(4):
        world.agent(say="Hello.")
    world.settle()
    audit = warmline_json("audit", "--by", "session")
    assert sorted(group["requests"] for group in audit["groups"]) == [2, 4]
    assert audit["bill_usd"] == pytest.approx(bill_usd(world.api.calls))
    assert "4 requests" in said("show", "single-calls")


def test_show_draws_only_the_latest_of_a_busy_label(world, observer, monkeypatch):
    monkeypatch.setattr(api_log, "FULL_FILE_BYTES", 1)
    monkeypatch.setattr("warmline.cli.commands.audit.MOST_SHOWN_REQUESTS", 6)
    monkeypatch.setattr("warmline.views.timeline.MOST_THREADS", 2)
    with label("busy"):
        for _ in range(5):
            lose_a_cache(world, observer)
    screen = said("show", "busy")
    assert ("The latest" in screen, screen.count("▲"), "left out" in screen) == (True, 2, True)
    assert said("show", "busy", "--all").count("▲") == 5


def test_a_conversation_is_whole_across_files(world, observer, monkeypatch):
    monkeypatch.setattr(api_log, "FULL_FILE_BYTES", 1)
    (slow := Agent(observer)).ask()
    world.sleep(10)
    (quick := Agent(observer)).ask()
    for agents in ([quick], [slow, quick]):
        world.sleep(480)
        for agent in agents:
            agent.answer("Use build." if len(agents) == 1 else "Done.")
    world.settle()
    audit = warmline_json("audit")
    assert len(api_log.log_files()) >= 4
    assert (audit["requests"], len(audit["rebuilds"]), audit["toll"]["collapses"]) == (5, 2, 3)
    assert audit["bill_usd"] == pytest.approx(bill_usd(world.api.calls))
    assert warmline_json("backtest")["headline"]["beats"] == 5


@pytest.mark.parametrize(("limit", "most"), [("MOST_BYTES", 3000), ("MOST_FILES", 3)])
def test_the_oldest_requests_go_from_the_log_and_the_index(world, monkeypatch, limit, most):
    monkeypatch.setattr(api_log, "FULL_FILE_BYTES", 1)
    monkeypatch.setattr(api_log, limit, most)
    for _ in range(12):
        world.agent(10, say="Hello.")
        world.sleep(1)
        audit = warmline_json("audit")
    files = api_log.log_files()
    assert sum(path.stat().st_size for path in files) <= 3000
    assert 3 <= len(files) == 12 - audit["totalled_requests"] < audit["requests"] == 12
    assert audit["bill_usd"] == pytest.approx(bill_usd(world.api.calls), abs=1e-6)
    assert "Detail begins on" in warmline("audit", "--since", "30d").stdout
    assert warmline_json("audit", "--since", "1d")["end"] == audit["end"]
    with closing(sqlite3.connect(index_path())) as db:
        assert db.execute("SELECT count(*) FROM requests").fetchone() == (len(files),)


def test_totals_count_each_request_once_when_a_conversation_outlasts_its_files(
    world, observer, monkeypatch
):
    monkeypatch.setattr(api_log, "FULL_FILE_BYTES", 1)
    monkeypatch.setattr(api_log, "MOST_FILES", 2)
    (agent := Agent(observer)).ask()
    for pause_s in (1, 1, DAY_S, 1, 400):
        world.sleep(pause_s)
        agent.answer("Use build.")
    world.settle()
    totals = api_log.log_folder() / api_log.TOTALS_FILE
    totals.write_bytes(2 * totals.read_bytes())  # as after a crash before the deletion

    audit = warmline_json("audit", "--by", "day")
    assert (audit["requests"], len(audit["groups"]) > 1) == (6, True)
    assert audit["bill_usd"] == pytest.approx(bill_usd(world.api.calls), abs=1e-5)
    assert warmline_json("audit", "--since", "1h")["requests"] == 3
    assert warmline_json("audit", api_log.log_folder())["requests"] == 6
    assert warmline_json("audit", "--client", "claude")["requests"] == 0
    assert warmline("audit", "--fail-over", "60%").exit_code == 1  # of what could be examined
    assert warmline_json("report")["audit"]["requests"] == 6


def test_a_write_that_was_cut_short_spoils_no_other_row(world):
    agent = world.agent()
    world.settle()
    [path] = api_log.log_files()
    path.write_bytes(path.read_bytes() + path.read_bytes()[:50])
    for requests in (1, 2):
        audit = warmline_json("audit")
        assert (audit["requests"], audit["skipped_lines"]) == (requests, 0)
        agent.answer()
        world.settle()


def test_beats_go_on_if_the_log_cannot_be_written(world, caplog):
    touch_private(api_log.log_folder())
    lose_a_cache(world, world.client)
    assert [beat.outcome for beat in world.beats] == ["hit"]
    assert caplog.text.count("will lack these requests") == 1


def test_questions_on_a_shared_prompt_are_no_collapses_in_a_file_with_no_write(world):
    system = [{"type": "text", "text": weighing(20_000), "cache_control": MARKER}]
    with anthropic.Anthropic(**world.options) as elsewhere:
        Agent(elsewhere, 10, system=system, cache_control=None).ask()
    for _ in range(3):
        world.agent(30_000, say="Hello.", system=system, cache_control=None)
    world.settle()
    audit = warmline_json("audit")
    assert (audit["requests"], audit["collapses"]) == (3, [])


def test_doctor_shows_the_process_and_asks_for_no_claude_code(world, observer, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert warmline("doctor").exit_code == 1
    Agent(observer).ask()
    world.settle()
    result = warmline("doctor")
    assert result.exit_code == 0
    assert f"pid {os.getpid()} (only observing)" in result.stdout
    assert not any(word in result.stdout.lower() for word in ("claude", "install"))
    worker.current_worker().close()
    assert [(each["name"], each["verdict"]) for each in warmline_json("doctor")["checks"]] == [
        ("api", "ok"),
        ("beats", "ok"),
        ("store", "ok"),
    ]


def test_the_backtest_of_a_day_with_beats_is_what_they_saved(world):
    calls = live_a_day(world, world.client)
    backtest = warmline_json("backtest")
    assert backtest["bill_usd"] == pytest.approx(twin_bill_usd(calls), rel=0.01)
    saved_usd = twin_bill_usd(calls) - bill_usd(calls)
    assert backtest["headline"]["net_usd"] == pytest.approx(saved_usd, rel=0.01)
    assert "in 12 conversations" in said("backtest")
    assert "stay cached" not in said("backtest")
