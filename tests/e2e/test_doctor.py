"""Each rule for the current client, against that client: the harm is real, and the fix works."""

import json
import sys
import time
from pathlib import Path

import pytest

from tests.support.api import tool_call
from tests.support.cache import weighing
from tests.support.client import MODEL, wait_for
from tests.support.pauses import is_full_hit, is_rewrite, start_big_session

pytestmark = pytest.mark.e2e

SERVER = Path(__file__).parents[1] / "support" / "mcp_server.py"
NO_SEARCH = {"ENABLE_TOOL_SEARCH": "false"}
MANY_TOOLS = [f"{'long_' * 8}{number}" for number in range(80)]


def mcp(*tools, **options):
    server = {"command": sys.executable, "args": [str(SERVER), *tools], **options}
    return ["--mcp-config", json.dumps({"mcpServers": {"db": server}})]


def hooks(command, *events):
    entry = [{"hooks": [{"type": "command", "command": command}]}]
    return ["--settings", json.dumps({"hooks": dict.fromkeys(events, entry)})]


def converse(machine, *turns, **env):
    """A new headless conversation, with these flags on each turn. Returns its last two calls."""
    for number, flags in enumerate(turns):
        prompt = f"turn {number}" if number else f"{time.time()} {weighing(120_000)}"
        machine.run("claude", "-p", prompt, "--model", MODEL, *["-c"] * bool(number), *flags, **env)
    return machine.api.turns[-2:]


def doctor(machine, *args):
    return json.loads(machine.warmline("doctor", *args, "--json", check=False).stdout)


def found(machine):
    return {finding["rule"]: finding for finding in doctor(machine)["findings"]}


def change_settings(machine, snippet):
    path = machine.config / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | json.loads(f"{{{snippet}}}")))


def test_caching_off(new_machine):
    machine = new_machine()
    _, second = converse(machine, [], [], DISABLE_PROMPT_CACHING_OPUS="1")
    assert second.read == second.written == 0
    assert list(found(machine)) == ["caching-off"]

    converse(machine, [], [])
    assert not found(machine)


def test_the_ttl_setting_works_and_a_variable_outranks_it(new_machine):
    machine = new_machine()
    change_settings(machine, '"promptCacheTtl": "1h"')
    converse(machine, [])
    converse(machine, [], CLAUDE_CODE_PROMPT_CACHE_TTL="5m")
    converse(machine, [], FORCE_PROMPT_CACHING_5M="1")
    splits = [call.usage["cache_creation"] for call in machine.api.turns]
    assert [split["ephemeral_1h_input_tokens"] > 0 for split in splits] == [True, False, False]


@pytest.mark.parametrize("env", [NO_SEARCH, {"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"}])
def test_without_tool_search_a_server_that_joins_costs_a_rewrite(new_machine, env):
    machine = new_machine()
    _, joined = converse(machine, [], mcp("query"), **env)
    assert is_rewrite(joined)
    findings = found(machine)
    assert list(findings) == ["mcp-churn", "tool-search-off"]
    assert "from db" in findings["mcp-churn"]["evidence"]

    machine.warmline("doctor", "--fix", "tool-search-off", "--yes")
    before, joined = converse(machine, [], mcp("query"), **NO_SEARCH)
    assert is_full_hit(joined, before)
    assert "tool-search-off" not in found(machine)


def test_always_load_only_adds_to_the_prefix(new_machine):
    machine = new_machine()
    converse(machine, mcp(*MANY_TOOLS, alwaysLoad=True))
    assert list(found(machine)) == ["always-load"]

    before, left = converse(machine, mcp(*MANY_TOOLS), [])
    assert is_full_hit(left, before)
    assert not found(machine)


@pytest.mark.parametrize("off", [["--system-prompt-snapshot", "off"], ["--bare"]])
def test_snapshot_off(new_machine, off):
    machine, edit = new_machine(), ["--append-system-prompt", "Be brief."]
    assert is_rewrite(converse(machine, off, off + edit)[1])
    assert list(found(machine)) == ["snapshot-off"]

    on = ["--bare", "--system-prompt-snapshot", "on"] if "--bare" in off else []
    before, edited = converse(machine, on, on + edit)
    assert is_full_hit(edited, before)
    assert "snapshot-off" not in found(machine)


def test_an_agents_flags_matter_and_its_folder_and_shell_do_not(new_machine):
    machine = new_machine()
    (before,) = converse(machine, [])
    resume = ["claude", "-p", "on", "--resume", before.headers["x-claude-code-session-id"]]
    machine.project = machine.project / "elsewhere"
    machine.project.mkdir()
    machine.run(*resume, "--model", MODEL, SHELL="/bin/sh")
    assert is_full_hit(machine.api.turns[-1], before)
    assert not found(machine)

    machine.run(*resume, "--model", MODEL, "--disallowedTools", "Write")
    assert "tool Write removed" in found(machine)["headless-drift"]["evidence"]


def test_tool_hooks_are_harmless_but_one_that_edits_the_transcript_is_not(new_machine):
    machine = new_machine()
    machine.api.replies["turn 1"] = [tool_call("Bash", command="echo hi")]
    output = {
        "hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "Mind.\n"}
    }
    before, after = converse(
        machine, *[hooks(f"printf %s '{json.dumps(output)}'", "PostToolUse")] * 3
    )
    assert "Mind." in json.dumps(after.body)
    assert is_full_hit(after, before)
    assert not found(machine)

    edit = f"sed -i 's/weighs 120000/weighs 120001/' {machine.config}/projects/*/*.jsonl"
    converse(machine, [], hooks(edit, "SessionEnd"), [])
    assert list(found(machine)) == ["history-rewritten"]


def test_hook_text_is_measured_as_it_is_billed(new_machine):
    machine = new_machine()
    _, after = converse(machine, *[hooks("printf %08000d 0", "UserPromptSubmit")] * 3)
    assert after.written == pytest.approx(2000, rel=0.05)
    assert "about 2.0k tokens a prompt" in found(machine)["hook-text"]["evidence"]

    converse(machine, *[hooks("printf %08000d 0", "Stop")] * 3)
    assert not found(machine)


def test_denying_an_uncalled_tool_frees_what_doctor_sized(new_machine):
    machine = new_machine()
    (before,) = converse(machine, [])
    tools = {tool["name"]: tool["tokens"] for tool in doctor(machine)["prefix"]["tools"]}
    sent = {tool["name"] for tool in before.body["tools"] if not tool.get("defer_loading")}
    assert tools.keys() == sent

    change_settings(machine, '"permissions": {"deny": ["ReportFindings", "ScheduleWakeup"]}')
    after = converse(machine, [])[-1]

    freed = before.written - after.read - after.written
    assert freed == pytest.approx(tools["ReportFindings"] + tools["ScheduleWakeup"], rel=0.1)


@pytest.mark.parametrize("env", [{}, NO_SEARCH], ids=["tool search", "no tool search"])
def test_edits_cost_an_open_session_what_was_forecast(new_machine, env):
    machine = new_machine(**env)
    session, first = start_big_session(machine)
    wait_for(lambda: doctor(machine, "--before")["sessions"])
    forecast = {each["kind"]: each for each in doctor(machine, "--before")["estimates"]}

    (machine.project / "CLAUDE.md").write_text("Answer in French.")
    skill = machine.project / ".claude" / "skills" / "deploy" / "SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: deploy\ndescription: Ships it.\n---\nShip it.")
    time.sleep(3)
    assert is_full_hit(session.say("After the edits"), first)
    assert forecast["claude-md"]["effect"] == forecast["skill"]["effect"] == "free"

    change_settings(machine, '"permissions": {"defaultMode": "default", "deny": ["Workflow"]}')
    time.sleep(5)
    denied = session.say("After the denial")
    if not is_rewrite(denied):
        assert forecast["tools"]["effect"] == "on_resume"
        session.close()
        denied = machine.session("--continue").say("After a resume")
    else:
        assert forecast["tools"]["effect"] == "rewrite"
    paid_usd = (first.written - denied.read) * 4.8e-6
    tools = forecast["tools"]
    assert tools["cost_usd"] + tools["resume_usd"] == pytest.approx(paid_usd, abs=0.01)


def test_a_model_switch_is_found_and_was_forecast(new_machine):
    machine = new_machine()
    session, _ = start_big_session(machine)
    wait_for(lambda: doctor(machine, "--before", "model")["sessions"])
    [forecast] = doctor(machine, "--before", "model")["estimates"]
    session.close()

    assert is_rewrite(machine.session("--continue", model="claude-opus-5-5").say("Go on"))

    finding = wait_for(lambda: found(machine).get("late-switches"))
    assert finding["week_usd"] == pytest.approx(forecast["cost_usd"], abs=0.01)


def test_disabled_hooks_silence_the_plugin_and_fail_the_check(installed):
    machine = installed()
    assert doctor(machine)["ok"]
    change_settings(machine, '"disableAllHooks": true')
    session, _ = start_big_session(machine)
    time.sleep(2)

    assert "warmline" not in session.screen
    checks = doctor(machine)["checks"]
    assert [check["name"] for check in checks if check["verdict"] == "fail"] == ["hooks"]
