import anthropic
import pytest

from tests.support.agents import Agent, AgentApi
from tests.support.client import KEY
from tests.support.command import warmline, warmline_json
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
