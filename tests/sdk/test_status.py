"""What `warmline status` and `doctor` say where API programs are all that there is."""

import os

import anthropic
import pytest

from tests.support.agents import Agent
from tests.support.client import wait_for
from tests.support.command import warmline, warmline_json
from tests.support.proxy import proxy_process
from warmline.sdk import worker


def test_a_program_is_listed_and_its_user_is_never_told_to_install(world):
    world.agent()
    world.sleep(300)
    running = warmline("status", env={"COLUMNS": "400"}).stdout
    worker.current_worker().close()
    ended = warmline("status").stdout

    assert (
        f"API program in {os.getcwd()}  process {os.getpid()} · 1 conversation, 1 warm" in running
    )
    assert "0 conversations" in ended
    assert "install" not in running + ended


def test_a_machine_with_no_claude_code_is_not_told_to_install(scratch_home):
    assert "install" in warmline("status").stdout
    (scratch_home / ".claude").rmdir()
    assert "install" not in warmline("status").stdout


@pytest.mark.slow
def test_a_proxy_is_listed_as_one(world):
    with proxy_process(world.api.url) as (proxy, url):
        with anthropic.Anthropic(**world.options | {"base_url": url}) as client:
            Agent(client).ask()
        wait_for(lambda: warmline_json("status")["threads"])
        assert f"warmline proxy  process {proxy.pid} · 1 conversation" in warmline("status").stdout
    assert "An API program appears here" in warmline("status").stdout


def doctor():
    return " ".join(warmline("doctor", env={"PATH": ""}).stdout.split())


@pytest.mark.slow
def test_doctor_knows_a_proxy_that_has_had_no_request(world):
    with proxy_process(world.api.url) as (proxy, _):
        assert f"pid {proxy.pid}, a proxy that has had no request yet" in doctor()
        assert "claude" not in doctor().lower()
    assert "proxy" not in doctor()


@pytest.mark.parametrize("options", [{}, {"cache_control": None}])
def test_doctor_says_when_nothing_is_cached(world, options):
    world.agent(**options).answer()
    world.settle()
    assert ("history sent uncached" in doctor()) == bool(options)


def test_doctor_names_the_budget_that_has_stopped_beats_until_the_next_day(world):
    warmline("config", "set", "daily_budget_usd", "0.01")
    world.agent()
    world.sleep(300)
    assert "config set daily_budget_usd" in doctor()
    warmline("config", "set", "daily_budget_usd", "25")
    assert "daily_budget_usd" not in doctor()
    warmline("config", "set", "daily_budget_usd", "0.01")
    world.sleep(25 * 3600)
    assert "daily_budget_usd" not in doctor()


def test_a_cap_that_stops_every_beat_is_named(world, monkeypatch, tmp_path, caplog):
    (admin := tmp_path / "admin.toml").write_text("min_context_tokens = 200_000")
    monkeypatch.setenv("WARMLINE_ADMIN_CONFIG", str(admin))
    agent = world.agent()
    world.sleep(480)
    agent.answer()
    world.settle()
    assert "administrator's min_context_tokens" in doctor()
    assert "administrator's min_context_tokens" in caplog.text
    assert "allowed no beat" in " ".join(warmline("backtest").stdout.split())


def test_the_audit_says_when_nothing_is_cached(world):
    world.agent(cache_control=None).answer()
    world.settle()
    assert "there was no cache_control marker" in warmline("audit").stdout
