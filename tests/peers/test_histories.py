"""The real Codex, OpenCode and pi write a history, and the audit names what the test provoked."""

import json
import re
import sys
from datetime import datetime, timedelta

import pytest

from tests.support.cache import weighing
from tests.support.responses import Responses

pytestmark = pytest.mark.e2e

CODEX_CONFIG = """
model_provider = "standin"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, remote_plugin = false, apps = false }}

[model_providers.standin]
name = "standin"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "ANTHROPIC_API_KEY"
supports_websockets = false
"""
CLAUDE_MODELS = "claude-sonnet-4-6", "claude-opus-4-6"


def check_the_audit(machine, client, say, models, pause):
    """Of four turns, the second hits, the third changes the model, and the last follows a pause."""
    old, new = models
    say(old, f"Hello. This {weighing(50_000)}.", resume=False)
    say(old, "Go on.")
    say(new, "Go on.")
    pause()
    say(new, "Go on.")

    command = machine.on_the_clock(sys.executable, "-m", "warmline", "audit", "--json")
    audit = json.loads(machine.run(*command).stdout)
    assert (audit["requests"], audit["warnings"]) == (4, [])
    found = {each["cause"]: each for each in audit["collapses"]}
    assert [each["client"] for each in audit["collapses"]] == [client, client]
    assert found.keys() == {"model_changed", "expired"}
    assert found["model_changed"]["evidence"] == f"model {old} → {new}"
    return found["expired"]


def eight_minutes(machine):
    return lambda: machine.clock.skip_to(machine.clock.now() + 480)


def test_codex(new_machine):
    machine = new_machine()
    machine.api.other_streams["/v1/responses"] = Responses(machine.clock).events
    machine.write(".codex/config.toml", CODEX_CONFIG.format(url=machine.api.url))

    def say(model, text, resume=True):
        again = ["resume", "--last"] * resume
        machine.run("codex", "exec", "--skip-git-repo-check", "--model", model, *again, text)

    def pause():
        """Codex is linked statically, so faketime cannot move its clock. Its rows age instead."""
        length = timedelta(minutes=35)
        machine.clock.skip_to(machine.clock.now() + length.seconds)
        [rollout] = machine.home.glob(".codex/sessions/*/*/*/*.jsonl")
        times = re.compile(r'(?<="timestamp":")[\dT:-]{19}')
        text = times.sub(
            lambda time: (datetime.fromisoformat(time[0]) - length).isoformat(), rollout.read_text()
        )
        rollout.write_text(text)

    expiry = check_the_audit(machine, "codex", say, ("gpt-6.1-sol", "gpt-6-astra"), pause)
    assert expiry["is_likely"]
    assert re.search(r"3[56]m", expiry["evidence"])


def test_opencode(new_machine):
    machine = new_machine()
    config = {"providers": {"anthropic": {"settings": {"baseURL": f"{machine.api.url}/v1"}}}}
    machine.write(".config/opencode/opencode.json", json.dumps(config))
    run = machine.on_the_clock("opencode", "run", "--standalone")

    def say(model, text, resume=True):
        machine.run(*run, "--model", f"anthropic/{model}", *["--continue"] * resume, text)

    expiry = check_the_audit(machine, "opencode", say, CLAUDE_MODELS, eight_minutes(machine))
    assert re.match(r"[89]m.* on a 5m TTL", expiry["evidence"])


def test_pi(new_machine):
    machine = new_machine()
    config = {"providers": {"anthropic": {"baseUrl": machine.api.url}}}
    machine.write(".pi/agent/models.json", json.dumps(config))

    def say(model, text, resume=True):
        pi = machine.on_the_clock("pi", "--print", "--model", f"anthropic/{model}")
        machine.run(*pi, *["--continue"] * resume, text)

    expiry = check_the_audit(machine, "pi", say, CLAUDE_MODELS, eight_minutes(machine))
    assert re.match(r"[89]m.* on a 5m TTL", expiry["evidence"])
