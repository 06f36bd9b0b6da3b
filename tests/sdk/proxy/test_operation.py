"""What an operator sees of the proxy, and what it does when it is short of something."""

import gc
import json
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import anthropic
import httpx2
import pytest

from tests.support.agents import PERIOD_S, Agent
from tests.support.bill import bill_usd
from tests.support.client import KEY, PATIENCE_S, wait_for
from tests.support.command import warmline, warmline_json
from tests.support.proxy import figures_of, proxy_process, proxy_to
from warmline.engine.budget import budget_day
from warmline.sdk.proxy import held_requests, monitor, server
from warmline.store.database import ledger_path
from warmline.store.paths import home


class Proxy:
    def __init__(self, world, stack, **options):
        self._world = world
        url = stack.enter_context(proxy_to(world.api.url, **options))
        self.http = stack.enter_context(httpx2.Client(base_url=url))
        client = anthropic.Anthropic(api_key=KEY, base_url=url, max_retries=0)
        self.client = stack.enter_context(client)

    def ask(self, service="", **options):
        agent = Agent(self.client, extra_headers={"x-warmline-service": service}, **options)
        agent.ask()
        return agent

    @property
    def problems(self):
        response = self.http.get("/healthz")
        health = response.raise_for_status().json()
        assert health["status"] == ("degraded" if health["problems"] else "ok")
        return health["problems"]

    @property
    def figures(self):
        return figures_of(self.http.get("/metrics").raise_for_status().text)

    def settle(self):
        self.http.get("/healthz")
        self._world.settle()


@pytest.fixture
def start(world, monkeypatch, caplog):
    caplog.set_level("INFO", "warmline")
    monkeypatch.setattr(monitor, "CHECK_S", 0.05)
    monkeypatch.setattr(server, "WATCH_S", 0.05)
    with ExitStack() as stack:
        yield lambda **options: Proxy(world, stack, **options)


def test_every_series_is_there_before_any_traffic(world, start):
    proxy = start()
    before = proxy.figures
    agent = proxy.ask(system="One")
    proxy.settle()
    world.sleep(480)
    agent.options["system"] = "Two"
    agent.answer()
    world.api.fault = lambda call: 529
    with pytest.raises(anthropic.APIStatusError):
        proxy.ask()
    proxy.settle()

    after = proxy.figures
    assert before.keys() == after.keys()
    assert {name for name, value in before.items() if value} <= {("tracking_bytes",)}
    assert [after["requests_total", "", each] for each in ("2xx", "5xx")] == [2, 1]
    assert after["upstream_errors_total", "server_error"] == 1
    assert after["first_byte_seconds_count",] == after["request_seconds_count",] == 3


def test_the_audit_and_the_metrics_group_by_service_up_to_a_bound(world, start, monkeypatch):
    monkeypatch.setattr(monitor, "MOST_SERVICES", 2)
    proxy = start()
    for service in ("checkout", "team/search", "", "third", "fourth"):
        agent = proxy.ask(service, system="One")
        if service == "checkout":
            agent.options["system"] = "Two"
            agent.answer()
    proxy.settle()

    groups = {each["name"]: each for each in warmline_json("audit", "--by", "service")["groups"]}
    requests = {name: each["requests"] for name, each in groups.items()}
    assert requests == {"checkout": 2, "team-search": 1, "other": 2, "(none)": 1}
    assert groups["checkout"]["bill_usd"] == pytest.approx(bill_usd(world.api.calls[:2]), abs=1e-5)
    figures = proxy.figures
    assert {key[1] for key in figures if key[0] == "requests_total"} == {"", *groups} - {"(none)"}
    assert figures["tokens_total", "cache_write_5m", "team-search"] == world.api.calls[2].written
    assert figures["waste_dollars_total", "checkout"] > 0.4
    assert not any("x-warmline-service" in call.headers for call in world.api.calls)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("named_by", "other_comes_first", "most_usd"),
    [("x-warmline-service", True, 2.5), ("x-api-key", False, 4)],
)
def test_one_caller_s_holds_leave_room_for_another(
    world, start, caplog, named_by, other_comes_first, most_usd
):
    warmline("config", "set", "daily_budget_usd", "5")
    world.jump(budget_day(world.now())[1] - world.now() + 600)  # so that the day outlasts the test
    proxy = start()

    def wait_for_a_tool():
        headers = {named_by: "modest", "x-warmline-hold": "true"}
        (agent := Agent(proxy.client, extra_headers=headers)).ask()
        proxy.settle()
        world.sleep(480)
        del headers["x-warmline-hold"]
        return agent.answer().usage.cache_read_input_tokens > 100_000

    assert not other_comes_first or wait_for_a_tool()
    for _ in range(10):
        headers = {named_by: "greedy", "x-warmline-hold": "20h"}
        Agent(proxy.client, 100_000, extra_headers=headers).ask()
    proxy.settle()
    world.sleep(3 * 3600)
    greedy_usd = sum(each.cost_usd for each in world.beats if each.caller == world.beats[-1].caller)
    assert greedy_usd == pytest.approx(most_usd, abs=0.2)
    assert "has spent its share" in caplog.text
    assert wait_for_a_tool()


def test_past_the_cap_a_request_is_answered_and_billed_and_said_to_be_shed(
    world, start, caplog, monkeypatch
):
    monkeypatch.setattr(held_requests, "BODIES_SHARE", 0.001)
    proxy = start()
    proxy.ask("large", system="x" * 600_000)
    proxy.ask("small")
    proxy.settle()
    world.sleep(PERIOD_S)

    large, small, beat = world.api.calls
    assert (len(large.body["system"]), beat.last_said) == (600_000, small.last_said)
    audit = warmline_json("audit")
    assert (audit["requests"], audit["shed_requests"]) == (2, 1)
    assert audit["tokens"]["cache_write"] == large.written + small.written
    assert "1 request that came during overload" in warmline("audit").stdout
    assert (proxy.figures["shed_requests_total",], list(proxy.problems)) == (1, ["shedding"])
    wait_for(lambda: "Degraded (shedding)" in caplog.text)
    wait_for(lambda: "is degraded: Some requests" in str(warmline_json("doctor")))


def test_tracking_is_shed_while_objects_fill_their_share_and_no_longer(start):
    proxy = start(max_held_bytes=128 * 2**20)
    objects = [object() for _ in range(800_000)]
    wait_for(lambda: proxy.figures["tracking_bytes",] > 50e6)
    proxy.ask()
    objects.clear()
    wait_for(lambda: proxy.figures["tracking_bytes",] < 20e6)
    proxy.ask()
    proxy.settle()
    assert proxy.figures["shed_requests_total",] == 1


def test_a_gateway_that_reuses_a_reply_id_hides_no_request(world, start):
    world.api.amend = lambda message: message.update(id="msg_1")
    world.api.headers["request-id"] = "req_1"
    proxy, agent = start(), Agent(None, cache_control=None)
    for _ in range(20):
        proxy.client.messages.create(**agent.request)
    proxy.settle()
    assert warmline_json("audit")["requests"] == 20


def break_settings(stack):
    (path := home() / "config.toml").write_text("max_beats = lots")
    stack.callback(path.unlink)


def break_ledger(stack):
    (path := home() / "ledger.lock").unlink()
    path.symlink_to(path)
    stack.callback(path.unlink)


def lock_ledger(stack):
    stack.enter_context(closing(sqlite3.connect(ledger_path()))).execute("BEGIN IMMEDIATE")


@pytest.mark.parametrize(
    ("spoil", "state", "named"),
    [
        (break_settings, "settings_invalid", "config.toml"),
        (break_ledger, "ledger_unwritable", "ledger.lock"),
        (lock_ledger, "ledger_unwritable", "is locked"),
    ],
)
def test_a_fault_shows_in_health_metrics_and_log_until_it_is_mended(
    start, caplog, monkeypatch, spoil, state, named
):
    monkeypatch.setattr(monitor, "LOCK_WAIT_S", 0.2)
    proxy = start()
    wait_for(lambda: ledger_path().exists() and not proxy.problems)
    with ExitStack() as stack:
        spoil(stack)
        wait_for(lambda: named in proxy.problems.get(state, ""))
        wait_for(lambda: f"Degraded ({state}): No beats are sent." in caplog.text)
        assert proxy.figures["degraded", state] == 1
        assert proxy.http.post("/other", json={}).status_code == 404  # the API's own answer
    wait_for(lambda: f"Ended ({state})" in caplog.text and not proxy.problems)
    assert proxy.figures["degraded", state] == 0


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/files"])
def test_a_stalled_upload_is_given_up_and_its_memory_is_freed(start, monkeypatch, request, path):
    gc.disable()  # a quiet proxy may not collect cycles for a long time
    request.addfinalizer(gc.enable)
    monkeypatch.setattr(held_requests, "STALL_S", 0.2)
    proxy = start()
    with socket.create_connection(("127.0.0.1", proxy.http.base_url.port), PATIENCE_S) as caller:
        head = f"POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: 900000\r\n\r\n"
        caller.sendall(head.encode() + bytes(500_000))
        assert b" 408 " in caller.recv(100)
    wait_for(lambda: proxy.figures["held_bytes",] == 0)
    assert not proxy.problems


def test_a_stop_says_how_many_requests_it_cut_off(world, caplog):
    gate = threading.Event()
    world.api.delay_s = lambda call: not gate.wait(PATIENCE_S)
    with ThreadPoolExecutor() as pool, httpx2.Client() as http:
        with proxy_to(world.api.url, drain_s=0.1) as url:
            request = {"json": Agent(None).request, "headers": {"authorization": KEY}}
            reply = pool.submit(http.post, f"{url}/v1/messages", **request)
            wait_for(lambda: world.api.calls)
        gate.set()
        assert reply.exception()
    assert "Open requests cut off: 1." in caplog.text


def test_a_paused_proxy_stays_paused_when_its_ledger_is_deleted(world, start):
    warmline("pause", "--all")
    proxy = start()
    ledger_path().unlink()
    proxy.ask()
    proxy.settle()
    world.sleep(PERIOD_S)
    assert (world.api.beats, world.reasons) == ([], ["paused"])


@pytest.mark.slow
def test_json_logs_say_how_many_conversations_a_stop_drops(world):
    with proxy_process(world.api.url, "--json-logs") as (process, url):
        with anthropic.Anthropic(api_key=KEY, base_url=url) as client:
            for say in ("Use build.", "Use build.", "Hello."):
                Agent(client, say=say).ask()
        wait_for(lambda: [each["warm"] for each in warmline_json("status")["api_processes"]] == [3])
        process.send_signal(signal.SIGTERM)
        lines = [json.loads(line) for line in process.stderr]
    assert (lines[-1]["level"], lines[-1]["dropped"]) == ("info", 2)
    assert warmline_json("audit")["requests"] == 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the soak reads /proc")
def test_a_short_soak_keeps_the_cap_every_reply_and_the_totals():
    command = [sys.executable, "-m", "benchmarks.soak", "--seconds", "16"]
    soak = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert soak.returncode == 0, soak.stdout + soak.stderr
    assert soak.stdout.count("totals right") == 3
