import json
import os
import re
import sqlite3
import time
from contextlib import closing
from html import unescape
from pathlib import Path

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.mod import Mod
from tests.support.reports import HOSTILE, beaten_session, named_session, other_agents, save
from warmline.analysis.report import COSTLIEST_SESSIONS
from warmline.clients.claude_code.transcripts.demo import Script, write_demo
from warmline.history.reader import History
from warmline.store.database import ledger_path


def cost(tolls):
    return sum(toll["cost_usd"] for toll in tolls)


def test_the_page_is_written_where_asked_and_the_demo_leaves_no_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = warmline("report", "--demo")
    assert (result.exit_code, result.stdout) == (0, "")
    assert str(tmp_path / "warmline-report.html") in result.stderr
    assert "made-up" in Path("warmline-report.html").read_text()
    assert warmline("report", "--demo", "-o", "-").stdout.startswith("<!doctype html>")
    assert not os.path.exists(os.environ["WARMLINE_HOME"])


def test_every_chart_adds_up_to_the_audit():
    for seed in range(5):
        named_session(seed, at=time.time() - (seed + 1) * 200_000)
    other_agents()
    report, audit = warmline_json("report"), warmline_json("audit")
    whole = pytest.approx(audit["waste_usd"], abs=1e-4)
    bands = [band for agent in report["agents"] for band in agent["gaps"]]

    assert len(report["agents"]) == 3
    assert cost(report["causes"].values()) == whole
    for part in ("causes", "clients"):
        assert cost(toll for day in report["waste"] for toll in day[part].values()) == whole
    assert cost(band["toll"] for band in bands) == whole
    assert sum(band["gaps"] for band in bands) == audit["requests"] - audit["sessions"]
    for rows in (report["sessions"], report["projects"], report["agents"]):
        assert cost(row["toll"] for row in rows) == whole
        assert sum(row["bill_usd"] for row in rows) == pytest.approx(audit["bill_usd"], abs=1e-4)


def test_a_gap_and_its_collapse_fall_in_the_same_band():
    save(Script().prompt().reply(50_000).prompt(5).reply().prompt(5000).reply(read=0))
    bands = {
        band["up_to_s"]: (band["gaps"], list(band["causes"]))
        for band in warmline_json("report")["agents"][0]["gaps"]
        if band["gaps"]
    }
    assert bands == {300: (1, []), 7200: (1, ["expired"])}


def test_realised_savings_are_the_ledger_s():
    beaten_session()
    realised = warmline_json("report")["realised"]
    assert realised["totals"] == pytest.approx(warmline_json("log")["totals"])
    assert realised["totals"]["net_usd"] > 0
    assert [(each["outcome"], each["beats"]) for each in realised["endings"]] == [("hit", 1)]


def test_beats_outside_the_report_are_not_credited_to_it(tmp_path):
    beaten_session()
    other = Script(7).prompt().reply().save(tmp_path / "other")
    for scope in ([other], ["--project", "elsewhere"], ["--until", "5d"]):
        assert warmline_json("report", *scope)["realised"] is None


def test_the_demo_s_beats_save_what_the_same_week_without_them_costs_more(tmp_path):
    beaten_session()
    own_totals = warmline_json("log")["totals"]
    write_demo(tmp_path / "twin", time.time())
    demo, twin = warmline_json("report", "--demo"), warmline_json("audit", tmp_path / "twin")
    totals = demo["realised"]["totals"]

    assert totals["net_usd"] > 1
    saved_usd = twin["bill_usd"] - demo["audit"]["bill_usd"]
    assert totals["saved_usd"] == pytest.approx(saved_usd, rel=0.01)
    assert warmline_json("log")["totals"] == own_totals


@pytest.mark.parametrize("form", [["-o", "-"], ["--json"]])
def test_hidden_names_are_nowhere_in_the_output(form):
    script = named_session(0, name="sekrit")
    beaten = beaten_session(project="/code/sekrit")
    save(
        Script(5, cwd="/sekrit", model="acme-sekrit-70b")
        .prompt()
        .reply(9000)
        .prompt()
        .reply(read=0)
    )
    names = ["sekrit", script.session[:8], beaten.session[:8]]

    shown = warmline("report", "--project", "sekrit", *form).stdout
    hidden = warmline("report", "--project", "sekrit", "--hide-names", *form).stdout

    assert all(name in shown for name in names)
    assert not [name for name in (*names, os.environ["HOME"]) if name in hidden]
    assert "project 2" in hidden


def test_hiding_names_changes_no_figure():
    named_session(0, name=HOSTILE)
    shown, hidden = warmline_json("report"), warmline_json("report", "--hide-names")
    assert shown["causes"] == hidden["causes"]
    assert shown["audit"]["clients"] == hidden["audit"]["clients"]
    for part, figure in (("waste", "clients"), ("sessions", "toll"), ("agents", "gaps")):
        assert [each[figure] for each in shown[part]] == [each[figure] for each in hidden[part]]


def test_json_and_a_page_can_be_had_together(tmp_path):
    result = warmline("report", "--demo", "--json", "-o", tmp_path / "r.html")
    assert json.loads(result.stdout)["is_demo"]
    assert (tmp_path / "r.html").exists()


def test_collapses_that_only_an_old_ledger_holds_have_their_session_and_agent():
    named_session(0)
    ledger_path().parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(ledger_path())) as db:
        db.executescript(Path(__file__).parents[1].joinpath("store/ledger-0.2.0.sql").read_text())
    assert {row[1] for row in table_rows(page())[0]} == {"Claude Code", "API"}


@pytest.mark.parametrize(
    ("release", "net_usd"), [("0.1.1", 0.522308), ("0.2.0", -0.60013), ("0.3.0", 0.85456)]
)
def test_every_report_opens_on_every_released_ledger_with_the_same_totals(release, net_usd):
    named_session(0)
    ledger_path().parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(ledger_path())) as db:
        db.executescript((Path(__file__).parents[1] / f"store/ledger-{release}.sql").read_text())
    for command in ("summary", "audit", "backtest", "doctor", "status", "log", "show"):
        assert warmline(command).exit_code in (0, int(command == "doctor"))
    assert "</html>" in page()
    totals = warmline_json("log")["totals"]
    assert warmline_json("report")["realised"]["totals"] == pytest.approx(totals)
    assert totals["net_usd"] == pytest.approx(net_usd, abs=1e-4)


def test_a_damaged_ledger_costs_only_its_part():
    named_session(0)
    ledger_path().parent.mkdir(exist_ok=True)
    ledger_path().write_text("not a database, but long enough to be taken for one")
    result = warmline("report", "-o", "-")
    assert (result.exit_code, "ledger" in result.stderr) == (0, True)
    assert "waste by cause" in result.stdout


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["out.html"], "--output out.html"),
        (["-o", "session.jsonl"], "named like a transcript"),
        (["-o", "no/such/page.html"], "no folder no/such"),
        (["-o", "."], "is a directory"),
        (["-o", "-", "--json"], "already prints"),
        (["--since", "1d", "--until", "3d"], "Swap"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(words, says, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("folder"))
    result = warmline("report", *words)
    assert (result.exit_code, says in result.stderr, os.listdir()) == (2, True, [])


def test_a_filter_that_leaves_nothing_is_named(tmp_path):
    result = warmline("report", "--demo", "--project", "nope", "--output", tmp_path / "page.html")
    assert "No requests match. Widen" in result.stderr


def page(*args):
    return " ".join(warmline("report", "-o", "-", *args).stdout.split())


def table_rows(text):
    """The rows of the table of sessions, and those of the table of projects."""
    parts = map(json.loads, re.findall('<script type="application/json">(.*?)</script>', text))
    return [part["rows"] for part in parts if "rows" in part][::-1]


def test_the_recommendation_is_the_summary_s_in_any_period_and_with_names_hidden():
    script = Script(0, at=time.time() - 86_400, ttl="5m").prompt().reply(150_000)
    for _ in range(25):
        script.prompt(1500).reply(read=0)
    save(script)
    advice = warmline_json("summary")["recommendation"]
    said = " ".join(warmline("summary").stdout.replace("`", "").split())

    for words in ([], ["--since", "18h"], ["--hide-names"]):
        assert warmline_json("report", *words)["recommendation"] == advice
        [step] = re.findall(
            "<li> <p class=.cost.>(?:(?!<li>).)*promptCacheTtl.*?</li>", page(*words)
        )
        assert unescape(re.sub("<.*?>", "", step.split("<p>")[1].split("</p>")[0])) in said


def test_a_page_with_nothing_in_its_filter_says_to_widen_it():
    assert "where your coding agent keeps" in page("--since", "1h")
    named_session(0)
    for scope in (["--since", "1h"], ["--project", "nope"], ["--until", "30d"]):
        assert "<h1>No requests match" in page(*scope)


def test_a_session_counts_only_what_happened_in_the_period():
    script = Script(0, at=time.time() - 30_000).prompt().reply(50_000)
    save(script.prompt(5000).reply(read=0).prompt(20_000).reply(read=0).prompt(1500).reply())

    for since, collapses in (("1d", 2), ("3h", 1), ("70m", 0)):
        report = warmline_json("report", "--since", since)
        [session] = report["sessions"]
        assert session["toll"] == report["audit"]["toll"]
        assert session["requests"] == report["audit"]["requests"]
        assert session["toll"] == report["timelines"][0]["toll"]
        assert page("--since", since).count('<li><button class="key"') == collapses


def test_no_two_projects_share_a_label():
    projects = ["/work/a/api", "/work/b/api", "/home/ann/web", "/home/bob/web", "/home/ann/blog"]
    for seed, project in enumerate(projects):
        script = Script(seed, at=time.time() - 9000, cwd=project).prompt().reply(50_000)
        save(script.prompt(5000).reply(read=0))
    sessions, places = table_rows(page())

    in_sessions = {row[2] for row in sessions}
    assert in_sessions == {"a/api", "b/api", "/home/ann/web", "/home/bob/web", "blog"}
    assert {row[0] for row in places} == {*projects[:4], "~/blog"}


def test_a_session_goes_by_its_name_unless_names_are_hidden():
    script = named_session(0)
    for kind, field in (("custom-title", "customTitle"), ("agent-name", "agentName")):
        script.rows.append({"type": kind, field: "fix the sekrit", "sessionId": script.session})
    save(script)
    [[name, *_]], _ = table_rows(page())

    assert name == "fix the sekrit"
    assert "<b><bdi>fix the sekrit</bdi>" in page()
    assert (
        "sekrit" not in page("--hide-names") + warmline("report", "--hide-names", "--json").stdout
    )


def test_only_the_charted_sessions_and_the_latest_work_are_unpacked(monkeypatch):
    for seed in range(20):
        named_session(seed, at=time.time() - (100 + seed) * 86_400)
    named_session("latest")
    page()
    unpacked, unpack = set(), History.transcript
    monkeypatch.setattr(
        History, "transcript", lambda self, path: unpacked.add(path) or unpack(self, path)
    )

    assert len(table_rows(page())[0]) == 21
    assert len(unpacked) <= COSTLIEST_SESSIONS + 1
    unpacked.clear()
    page("--since", "7d")
    assert len(unpacked) == 1


def test_a_subscriber_gets_the_waste_as_a_share_of_their_own_limit():
    mod = Mod("subscriber", now=time.time() - 3000)
    for turn in range(1, 41):  # each turn writes $0.75, and a dollar is 3% of the weekly limit
        mod.now += 30
        level = {"percent": 2.25 * turn, "read_at": mod.now, "resets_at": time.time() + 86_400}
        mod.facts["rate_limits"] = [{"kind": "seven_day", **level}]
        mod.request(written=150_000, output=0)
    named_session(0)
    percent = 3 * warmline_json("audit")["toll"]["cost_usd"]

    for words in ([], ["--hide-names"]):
        assert f"That is about {percent:.0f}% of your weekly limit" in page(*words)
    assert "weekly limit" not in page("--demo") + page(os.environ["CLAUDE_CONFIG_DIR"])
