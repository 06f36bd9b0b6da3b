import csv
import signal

import anthropic
import httpx2
import pytest

from tests.support.agents import Agent, AgentApi
from tests.support.client import KEY, PATIENCE_S, wait_for
from tests.support.command import warmline, warmline_json
from tests.support.proxy import proxy_process
from warmline.sdk import keep_warm, worker


def test_a_logged_collapse_reaches_the_team_once_with_its_requests(team):
    worker.restart()
    with AgentApi() as api, keep_warm(anthropic.Anthropic(api_key=KEY, base_url=api.url)) as client:
        (agent := Agent(client, system="One")).ask()
        agent.options["system"] = "Two"
        agent.answer()
        worker.current_worker().close()
    assert warmline("export", "--postgres", team.dsn).exit_code == 0
    assert team.column("SELECT count(*) FROM warmline.requests") == [2]
    assert team.query("SELECT cause, waste_usd::float FROM warmline.collapses") == [
        ("system_changed", pytest.approx(warmline_json("audit")["toll"]["cost_usd"], abs=1e-6))
    ]


def test_a_program_that_caches_nothing_has_the_same_waste_for_the_team_as_in_its_audit(team):
    worker.restart()
    with AgentApi() as api, keep_warm(anthropic.Anthropic(api_key=KEY, base_url=api.url)) as client:
        (agent := Agent(client, cache_control=None)).ask()
        for _ in range(3):
            agent.answer()
        worker.current_worker().close()
    warmline("export", "--postgres", team.dsn)
    waste_usd = pytest.approx(warmline_json("audit")["waste_usd"], abs=1e-5)
    report = warmline_json("report", "--postgres", team.dsn)
    assert 1 < report["total"]["waste_usd"] == waste_usd
    assert report["causes"]["uncached_history"]["waste_usd"] == waste_usd
    assert team.column("SELECT waste_usd::float FROM warmline.by_host") == [waste_usd]
    assert "uncached" in warmline("report", "--postgres", team.dsn, "-o", "-").stdout
    rows = csv.DictReader(warmline("export", "--csv").stdout.splitlines())
    assert sum(float(row["leak_usd"] or 0) for row in rows) == waste_usd


def test_a_proxy_exports_by_itself_and_the_team_sees_each_service(team):
    warmline("config", "set", "postgres", team.dsn)
    with AgentApi() as api, proxy_process(api.url) as (proxy, url):
        with anthropic.Anthropic(api_key=KEY, base_url=url) as client:
            for name in ("checkout", "checkout", "search"):
                Agent(client, extra_headers={"x-warmline-service": name}).ask()
        proxy.send_signal(signal.SIGTERM)
        assert proxy.wait(PATIENCE_S) == 0
    report = warmline_json("report", "--postgres", team.dsn)
    requests = {name: total["requests"] for name, total in report["services"].items()}
    assert (requests, report["repositories"]) == ({"checkout": 2, "search": 1}, {})


def test_a_proxy_whose_export_fails_says_so(team):
    warmline("config", "set", "postgres", "postgresql://me@127.0.0.1:1/none")
    with AgentApi() as api, proxy_process(api.url) as (_, url):
        wait_for(lambda: "export_failing" in httpx2.get(f"{url}/healthz").json()["problems"])
