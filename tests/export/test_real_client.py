"""The team's budget under the real client, whose plugin starts the granter."""

import pytest

from tests.support.client import wait_for
from tests.support.pauses import SPEED_5M, idle_until, is_full_hit, start_big_session


@pytest.mark.e2e
def test_a_session_draws_on_the_team_s_budget_and_gives_back_the_rest(new_machine, team):
    variables = {"WARMLINE_POSTGRES": team.dsn, "WARMLINE_TEAM_DAILY_BUDGET_USD": "10"}
    machine = new_machine(speed=SPEED_5M, PGCONNECT_TIMEOUT="600", **variables)
    machine.warmline("install")
    session, first = start_big_session(machine)

    idle_until(machine, first, 8)
    assert is_full_hit(session.say("I am back"), first)

    session.close()
    wait_for(lambda: not (machine.state / "granter.alive").exists())
    spent_usd = machine.warmline_json("log")["totals"]["spent_usd"]
    assert team.column("SELECT sum(usd) FROM warmline.grants") == [pytest.approx(spent_usd)]
    assert len(machine.api.beats) == 1
