import time

import pytest

from tests.support.browser import CHROMIUM, chromium
from tests.support.command import warmline, warmline_json
from tests.support.histories import config, expired
from tests.support.mod import Mod
from warmline.analysis.realised import without_names
from warmline.cli.exports import team_report
from warmline.clients.claude_code.transcripts.demo import write_demo
from warmline.errors import WarmlineError
from warmline.history.reader import Scope
from warmline.views.report.team import render_team_page
from warmline.wording.quantities import dollars

SERVICE = "<script>alert(1)</script>"


@pytest.fixture
def members(team, tmp_path, monkeypatch):
    """Each member's own audit and ledger totals."""
    own = {}
    for name in ("laptop user", SERVICE):
        for variable in ("WARMLINE_HOME", "CLAUDE_CONFIG_DIR"):
            monkeypatch.setenv(variable, str(tmp_path / str(len(own))))
        monkeypatch.setenv("WARMLINE_USER_NAME", name)
        if own:
            expired(cwd="/srv/bot").save(config())
        else:
            write_demo(config() / "projects", time.time())
        mod = Mod(str(len(own)), now=time.time() - 3600)
        mod.request(calls_tool=True)
        mod.beat()
        mod.now += 200 if own else 2000
        mod.request(read=150_000)
        assert warmline("export", "--postgres", team.dsn).exit_code == 0
        own[name] = warmline_json("audit"), warmline_json("log")["totals"]
    return own


def test_the_team_s_totals_are_the_members_own(team, members):
    report = team_report(team.dsn, Scope(), "")

    for name, (audit, totals) in members.items():
        user = report.users[name]
        assert (user.bill_usd, user.waste_usd, user.net_usd) == pytest.approx(
            (audit["bill_usd"], audit["toll"]["cost_usd"], totals["net_usd"])
        )
    by_day = [period.total for period in report.periods]
    for parts in (report.repositories.values(), report.clients.values(), by_day):
        assert sum(each.net_usd for each in parts) == pytest.approx(report.total.net_usd)
    for cause, total in report.causes.items():
        daily_usd = [period.waste_usd.get(cause, 0) for period in report.periods]
        assert sum(daily_usd) == pytest.approx(total.waste_usd)
    assert sum(each.collapses for each in report.causes.values()) == report.total.collapses > 1

    assert list(team_report(team.dsn, Scope(project="BOT"), "claude").users) == [SERVICE]
    assert team_report(team.dsn, Scope(time.time() - 7200), "").total.beats == 2
    with pytest.raises(WarmlineError, match="Widen"):
        team_report(team.dsn, Scope(), "codex")
    assert "laptop user" not in render_team_page(without_names(report))


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_draws_its_charts_and_tables_at_any_width(team, members, tmp_path):
    page, total = tmp_path / "team.html", team_report(team.dsn, Scope(), "").total
    with chromium() as tab:
        for hiding, name, width in (([], SERVICE, 1366), (["--hide-names"], "user 2", 320)):
            warmline("report", "--postgres", team.dsn, "--output", page, *hiding)
            tab.open(page, width, "dark").fill("#users input", name)
            tab.click("#savings .peak")

            assert tab.texts("#users td:first-child") == [name]
            assert tab.texts("#agents td:first-child") == ["Claude Code"]
            assert tab.texts("h1 em") == [dollars(total.waste_usd)]
            assert tab.texts(".figures .gain") == [dollars(total.net_usd)]
            assert "saved" in tab.texts("#savings .tip")[0]
            assert tab.evaluate("Object.keys(Chart.instances).length") == 2
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            assert tab.console == tab.requests[1:] == []


def test_the_command_writes_the_page_or_its_json(team, members, monkeypatch):
    assert "laptop user" in warmline("report", "--postgres", team.dsn, "-o", "-").stdout
    monkeypatch.setenv("WARMLINE_POSTGRES", team.dsn)
    assert list(warmline_json("report", "--team", "--hide-names")["users"]) == ["user 1", "user 2"]


def test_a_reader_creates_nothing(team):
    with pytest.raises(WarmlineError, match="Have its owner run"):
        team_report(team.dsn, Scope(), "")
    assert team.query("SELECT * FROM pg_namespace WHERE nspname = 'warmline'") == []
