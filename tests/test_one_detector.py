"""The audit, a live session and the library are given the same requests, and agree on them."""

import json
import time

import anthropic
import httpx2
import pytest

from tests.support.agents import Agent, settle_library
from tests.support.api import tool_call
from tests.support.command import warmline, warmline_json
from tests.support.histories import audited
from tests.support.mod import Mod, client_usage
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.sdk import keep_warm, worker

OPUS, SONNET = "claude-opus-5-6", "claude-sonnet-5-6"
# The pause before each request, its model, what it reads, what it writes, and for how long.
REQUESTS = [
    (0, OPUS, 0, 100_000, "5m"),
    (60, OPUS, 100_000, 1000, "5m"),  # a hit
    (60, OPUS, 96_000, 6000, "5m"),  # a read that is short by under 5%
    (400, OPUS, 16_000, 87_000, "5m"),
    (60, SONNET, 0, 104_000, "5m"),
    (400, OPUS, 0, 105_000, "5m"),  # both expired and on another model
    (60, OPUS, 50_000, 56_000, "5m"),
    (60, OPUS, 0, 107_000, "1h"),
    (400, OPUS, 0, 40_000, "1h"),  # a prompt that has shrunk, with no compaction
]
NO_INPUT = {"input_tokens": 0}
EXPECTED = [
    ("expired", 86_000, 0.4128),
    ("model_changed", 103_000, 0.2472),
    ("expired", 104_000, 0.4992),
    ("unexplained", 55_000, 0.264),
    ("setting_changed", 106_000, 0.8268),
    ("unexplained", 40_000, 0.312),
]


def of_json(collapses):
    return [(each["cause"], each["lost_tokens"], each["cost_usd"]) for each in collapses]


def by_the_audit(monkeypatch):
    script = Script(at=time.time())
    for pause_s, script.model, read, written, script.ttl in REQUESTS:
        script.prompt(pause_s).reply(
            read + written - script.cached_tokens, read=read, usage=NO_INPUT
        )
    return of_json(audited(script)["collapses"])


def by_a_live_session(monkeypatch):
    mod, found = Mod(), []
    for pause_s, model, read, written, ttl in REQUESTS:
        mod.now += pause_s
        mod.request(read=read, written=written, ttl=ttl, model=model)
        found += (miss.collapse for miss in mod.last.collapses)
    return [(each.cause, each.lost_tokens, each.cost_usd) for each in found]


def by_the_library(monkeypatch):
    now, usage = time.time(), {}
    monkeypatch.setattr(time, "time", lambda: now)

    def respond(request):
        reply = {"id": f"msg_{now}", "model": json.loads(request.content)["model"], "usage": usage}
        return httpx2.Response(200, json=reply | {"content": [tool_call("build")]})

    worker.restart()
    http = httpx2.Client(transport=httpx2.MockTransport(respond))
    with keep_warm(anthropic.Anthropic(api_key="made-up", http_client=http)) as client:
        agent = Agent(client)
        for pause_s, model, read, written, ttl in REQUESTS:
            now += pause_s
            usage = client_usage(read, written) | {
                "cache_creation": {f"ephemeral_{ttl}_input_tokens": written}
            }
            agent.options |= {"model": model, "cache_control": {"type": "ephemeral", "ttl": ttl}}
            agent.answer() if pause_s else agent.ask()
            settle_library()
    worker.current_worker().close()
    return of_json(warmline_json("log")["collapses"])


@pytest.mark.parametrize("judged", [by_the_audit, by_a_live_session, by_the_library])
def test_the_same_requests_give_the_same_collapses(judged, monkeypatch):
    warmline("pause")
    warmline("config", "set", "notice_min_usd", "0")
    assert judged(monkeypatch) == [(*each, pytest.approx(usd)) for *each, usd in EXPECTED]
