"""The probe against the stand-in API, with its cache set to several lifetimes, on a fast clock."""

import json
import urllib.request

import pytest

from tests.support.api import Api
from tests.support.cache import weighing
from tests.support.command import warmline
from warmline.clients.claude_code.child_process import usage_in
from warmline.providers.registry import PriceBook
from warmline.routes.probe import (
    GAPS_S,
    Bench,
    ProbeReply,
    ProbeVerdict,
    arm_pool,
    bare_client,
    measure,
    most_requests,
)
from warmline.routes.workers import run_worker
from warmline.store.enrolments import enrolment_paths

REQUEST_S = 2


class Endpoint:
    """Also the API's clock, which moves only when a request is made or the probe waits."""

    def __init__(self, api, lifetime_s, model="claude-opus-5-6", head_tokens=20_000):
        self.api, self.model, self.head_tokens, self.time = api, model, head_tokens, 1e9
        api.clock, api.cache.ttls["5m"] = self, lifetime_s

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds

    def send(self, prompt):
        marked = {"type": "text", "cache_control": {"type": "ephemeral"}}
        body = {
            "model": self.model,
            "max_tokens": 5,
            "system": [{**marked, "text": weighing(self.head_tokens)}],
            "messages": [{"role": "user", "content": [{**marked, "text": prompt}]}],
        }
        start = self.time
        with urllib.request.urlopen(
            f"{self.api.url}/v1/messages", json.dumps(body).encode()
        ) as reply:
            usage = usage_in(json.load(reply)["usage"])
        self.time += REQUEST_S
        return ProbeReply(start, usage, self.model)

    def measure(self, of_head=False):
        return measure(Bench(self.send, self.now, self.sleep), list(GAPS_S), PriceBook(), of_head)


@pytest.fixture
def api():
    with Api() as api:
        yield api


@pytest.mark.parametrize(
    ("lifetime_s", "verdict", "cadence_s"),
    [
        (15, ProbeVerdict.TOO_SHORT, None),
        (300, ProbeVerdict.PAYS, 255),
        (3600, ProbeVerdict.PAYS, 3510),
    ],
)
def test_it_recovers_the_lifetime(api, lifetime_s, verdict, cadence_s):
    result = Endpoint(api, lifetime_s).measure()

    assert result.ttl_above_s < lifetime_s < result.ttl_below_s <= 3 * result.ttl_above_s
    assert (result.verdict, result.cadence_s) == (verdict, cadence_s)
    assert {trial.hit for trial in result.armed} == {verdict is ProbeVerdict.PAYS}
    assert result.requests == len(api.calls) <= most_requests(GAPS_S)


def test_it_stops_waiting_once_the_cache_is_seen_to_expire(api):
    endpoint = Endpoint(api, 15)
    endpoint.measure()

    assert endpoint.time - 1e9 < 300


def test_a_cache_that_reads_do_not_renew_fails_the_armed_check(api):
    class WrittenOnce(dict):
        def __setitem__(self, key, entry):
            self.setdefault(key, entry)

    api.cache.entries = WrittenOnce()

    assert Endpoint(api, 300).measure().verdict is ProbeVerdict.NOT_RENEWED


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"lifetime_s": 0}, ProbeVerdict.NO_CACHE),
        ({"lifetime_s": 86_400}, ProbeVerdict.NO_EXPIRY),
        ({"lifetime_s": 300, "model": "glm-5.3-flash"}, ProbeVerdict.UNPRICED),
        ({"lifetime_s": 300, "head_tokens": 10}, ProbeVerdict.NO_GAIN),
    ],
)
def test_workers_stay_off_unless_beats_pay(api, options, verdict):
    result = Endpoint(api, **options).measure(of_head=True)

    assert result.verdict is verdict
    assert not arm_pool(["worker"], "/fleet", result)
    assert enrolment_paths() == []


def test_a_worker_is_judged_by_its_final_result(tmp_path):
    turn = {"type": "assistant", "message": {"usage": {"input_tokens": 0, "output_tokens": 0}}}
    result = {"type": "result", "usage": {"input_tokens": 15_282, "cache_read_input_tokens": 2624}}
    (tmp_path / "out").write_text(f"a banner\n{json.dumps(turn)}\n{json.dumps(result)}")

    run = run_worker(["/bin/cat", "out"], str(tmp_path), {}, "hello", float("inf"))

    assert (run.answer.usage.input, run.answer.usage.cache_read) == (15_282, 2624)


def test_it_states_its_cost_and_sends_nothing_without_a_yes(tmp_path):
    result = warmline("probe", "--", "touch", tmp_path / "ran")

    assert result.exit_code == 2
    assert "about $" in " ".join(result.stderr.split())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["--", "no-such-worker"], "cannot run"),
        (["--", "true"], "no JSON result"),
        (["--arm", "--", "env", "GLM_API_KEY=hush", "claude"], "secret"),
        (["--arm"], "worker's command"),
    ],
)
def test_a_command_that_cannot_be_used_is_refused(args, says):
    result = warmline("probe", "--yes", *args)

    assert result.exit_code == 2
    assert says in result.stderr


def test_the_bare_client_is_asked_for_the_shortest_reply(monkeypatch):
    monkeypatch.setattr("warmline.routes.probe.find_client", lambda: "claude")
    assert bare_client(None)[-2:] == ["--system-prompt", "Reply with one period."]
