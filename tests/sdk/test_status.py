"""What `warmline status` says where API programs are all that there is."""

import os

import anthropic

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


def test_a_proxy_is_listed_as_one(world):
    with proxy_process(world.api.url) as (proxy, url):
        with anthropic.Anthropic(**world.options | {"base_url": url}) as client:
            Agent(client).ask()
        wait_for(lambda: warmline_json("status")["threads"])
        assert f"warmline proxy  process {proxy.pid} · 1 conversation" in warmline("status").stdout
    assert "An API program appears here" in warmline("status").stdout
