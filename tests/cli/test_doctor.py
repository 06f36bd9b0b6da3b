import json
import os
import sys
import time

import pytest

from tests.support.command import warmline
from tests.support.histories import config
from tests.support.mod import Mod, client_usage
from tests.support.setups import CORE, DEFERRABLE, HEAD_TOKENS, Work, put_client_on_path
from warmline.cli.commands.doctor import EDITS
from warmline.clients.claude_code import settings as client_settings
from warmline.clients.claude_code.doctor.edits import KINDS
from warmline.clients.claude_code.doctor.overheads import CACHING_SWITCHES
from warmline.clients.claude_code.doctor.rules import RULES
from warmline.clients.claude_code.plugin_files import (
    LAUNCH_FILE,
    marketplace_path,
    switch_copy,
    write_plugin,
)
from warmline.store.database import ledger_path
from warmline.store.settings import settings_path

ENABLED = '[{"id": "warmline@warmline", "enabled": true}]'
UNCACHED = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation": None}


@pytest.fixture(autouse=True)
def client(tmp_path, monkeypatch):
    def use(version="2.1.358", plugins=ENABLED):
        put_client_on_path(tmp_path, monkeypatch, version, plugins)

    for name in (*CACHING_SWITCHES, "ENABLE_TOOL_SEARCH", "FORCE_PROMPT_CACHING_5M"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(client_settings, "MANAGED_FOLDER", tmp_path / "managed")
    monkeypatch.chdir(tmp_path)
    write_plugin()
    use()
    return use


def doctor(*args):
    result = warmline("doctor", *args, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report.get("ok", True) else 1)
    return report


def found(*sessions):
    for session in sessions:
        session.save(config())
    return {finding["rule"]: finding for finding in doctor()["findings"]}


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def uncached(work, is_bad):
    for _ in range(3):
        work.turn(usage={**UNCACHED, "input_tokens": 100_000} if is_bad else None)


def every_tool(work, is_bad):
    work.tools = [*CORE, *DEFERRABLE] if is_bad else list(CORE)
    work.turn().turn()


def loaded_server(work, is_bad):
    work.tools += ["mcp__db__a", "mcp__db__b"][: 1 + is_bad]
    work.turn().turn()


def server_joins(work, is_bad):
    """It joins a warm session, or one that had expired anyway."""
    work.turn()
    work.tools += ["mcp__db__query"]
    work.turn(20 if is_bad else 4000, read=0)


def server_joins_unrecorded(work, is_bad):
    work.records_requests = False
    work.turn(calls="mcp__db__query").attach("deferred_tools_delta")
    work.turn(read=0 if is_bad else None)


def no_snapshot(work, is_bad):
    if is_bad:
        work.rows[-1]["attachment"]["type"] = "date"
    work.turn()
    work.system = "Be brief."
    work.turn(read=0)


def drifting_agent(work, is_bad):
    work.entrypoint = "sdk-cli" if is_bad else "cli"
    work.turn()
    work.tools.remove("Write")
    work.turn(read=0)


def tool_hook(work, is_bad):
    work.records_requests = False
    work.prompt().ask("Bash").hook("PostToolUse" if is_bad else "Stop", 20).tool_result().ask()
    work.turn(read=HEAD_TOKENS, label="messages_changed")


def edited_message(work, is_bad):
    work.turn()
    work.messages[0] = "edited"
    if not is_bad:
        work.add("system", subtype="microcompact_boundary")
    work.turn(read=HEAD_TOKENS)


def wordy_hook(work, is_bad):
    for _ in range(3):
        work.prompt().hook("UserPromptSubmit", 2000 if is_bad else 100).ask()


def model_switch(work, is_bad):
    work.turn()
    work.model = "claude-opus-4-7"
    if not is_bad:
        work.compact()
    work.turn(read=0)


def idle_tools(work, is_bad):
    work.tools += ["Workflow", "ReportFindings"]
    work.works(200, calls="Bash" if is_bad else "Workflow")


def idle_server(work, is_bad):
    work.tools += ["mcp__my_db__query"]
    work.lists(instructions=["my.db", "a channel"])
    work.works(200, calls="Bash" if is_bad else "mcp__my_db__query")


def idle_skill(work, is_bad):
    work.lists(skills=["deploy", "plugin:theirs"])
    work.works(200, calls="Skill", arguments={"skill": "other" if is_bad else "deploy"})


def idle_agent(work, is_bad):
    work.lists(agents=["critic", "Explore"])
    work.works(200, calls="Agent", arguments={"subagent_type": "Plan" if is_bad else "critic"})


def long_memory(work, is_bad):
    work.lists(memory_tokens=12_500 if is_bad else 3000).turn().turn()


def long_session(work, is_bad):
    """A compaction just before the end would have no time to pay for itself."""
    work.records_requests = False
    work.works(160 if is_bad else 100, growth=2000)


def cleared_results(work, is_bad):
    work.turn().attach("tool_results_cut" if is_bad else "date").turn()


def frozen_marker(work, is_bad):
    work.turn()
    for step in range(1, 7):
        work.turn(adds=0, usage={"input_tokens": 10_000 * step if is_bad else 2})


def never_read(work, is_bad):
    work.model = "glm-5"
    for _ in range(3):
        read = 0 if is_bad else 100_000
        work.turn(
            usage={**UNCACHED, "input_tokens": 100_002 - read, "cache_read_input_tokens": read}
        )


def storm(work, is_bad):
    work.turn()
    for _ in range(3):
        work.turn(read=0 if is_bad else None)


def scattered_misses(work, is_bad):
    for _ in range(2):
        work.turn().turn(read=0 if is_bad else None)


def worse_upgrade(work, is_bad):
    """Sixteen sessions. Every fifth turn misses a little after the upgrade, or else all along."""
    work.ttl = "5m"
    for number in range(16):
        work.session, work.tip, work.cached_tokens = work.new_id(), None, 0
        work.version = "2.1.358" if number >= 8 else "2.1.357"
        for turn in range(10):
            misses = turn % 5 == 1 and (number >= 8 or not is_bad)
            work.turn(read=work.cached_tokens - 6000 if misses else None)


# Each rule's history, the client that made it, and the cost as worked by hand.
CASES = {
    "caching-off": (uncached, "2.1.358", 2 * 0.45 - 0.125),
    "tool-search-off": (every_tool, "2.1.358", 6000 * 10.5e-6),
    "always-load": (loaded_server, "2.1.358", 2000 * 10.5e-6),
    "mcp-churn": (server_joins, "2.1.358", 0.95),
    "mcp-needs-always-load": (server_joins_unrecorded, "2.1.200", 101_000 * 9.5e-6),
    "mcp-needs-update": (server_joins_unrecorded, "2.1.100", 101_000 * 9.5e-6),
    "snapshot-off": (no_snapshot, "2.1.358", 0.95),
    "headless-drift": (drifting_agent, "2.1.358", 0.95),
    "headless-drift-old": (drifting_agent, "2.1.300", 0.95),
    "hook-rewrites": (tool_hook, "2.1.223", 85_000 * 9.5e-6),
    "history-rewritten": (edited_message, "2.1.358", 84_000 * 9.5e-6),
    "hook-text": (wordy_hook, "2.1.358", 2001 * (3 * 10e-6 + 3 * 0.5e-6)),
    "late-switches": (model_switch, "2.1.358", 0.95),
    "unused-tools": (idle_tools, "2.1.358", 2000 * (10e-6 + 199 * 0.5e-6)),
    "unused-mcp": (idle_server, "2.1.358", 2000 * (10e-6 + 199 * 0.5e-6)),
    "unused-skills": (idle_skill, "2.1.358", 1000 * (10e-6 + 199 * 0.5e-6)),
    "unused-agents": (idle_agent, "2.1.358", 1000 * (10e-6 + 199 * 0.5e-6)),
    "long-memory": (long_memory, "2.1.358", 10_000 * 10.5e-6),
    "compaction-window": (long_session, "2.1.358", None),  # test_fixes.py has its twin
    "idle-clearing": (cleared_results, "2.1.358", None),
    "history-uncached": (frozen_marker, "2.1.358", None),
    "nothing-read": (never_read, "2.1.358", None),
    "collapse-run": (storm, "2.1.358", 303_000 * 9.5e-6),
    "regression": (worse_upgrade, "2.1.358", 16 * 6000 * 5.75e-6),
    "other-waste": (scattered_misses, "2.1.358", 202_000 * 9.5e-6),
}


@pytest.mark.parametrize("rule", [rule.name for rule in RULES])
@pytest.mark.parametrize("is_bad", [True, False], ids=["fires", "stays quiet"])
def test_a_rule_fires_on_its_own_sign_alone(client, rule, is_bad):
    build, version, usd = CASES[rule]
    client(version)
    work = Work(version=version, at=time.time() - 86_400)
    build(work, is_bad)

    findings = found(work)

    assert list(findings) == [rule] * is_bad
    if is_bad and usd:
        assert findings[rule]["week_usd"] == pytest.approx(usd, rel=1e-3)


def test_a_missing_plugin_is_no_fault_where_it_is_not_recommended(client):
    client(plugins=[])
    switch_copy(False)
    for day in range(10):
        Work(day, at=time.time() - (day + 1) * 86_400, ttl="5m").turn().turn().save(config())
    said = " ".join(warmline("doctor").stdout.split())
    assert "Leave warmline off" in said
    assert "warmline install" not in said


def test_a_request_that_has_the_server_clear_old_results_is_found():
    work = Work().turn().turn()
    sent = [row for row in work.rows if row["type"] == "api-request"]
    sent[-1]["params"]["context_management"] = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    assert list(found(work)) == ["idle-clearing"]


def test_an_update_ends_what_was_found_of_the_old_client(client):
    work = Work(version="2.1.223")
    tool_hook(work, is_bad=True)
    client("2.1.223")
    assert "hook-rewrites" in found(work)
    client("2.1.358")
    assert not found()


def test_a_setting_that_was_put_right_is_found_no_more():
    bad, good = Work(0), Work(1, at=time.time() - 600)
    uncached(bad, is_bad=True)
    assert "caching-off" in found(bad)
    assert "caching-off" not in found(good.turn().turn())


def test_a_variable_is_found_where_the_client_would_find_it(tmp_path, monkeypatch):
    monkeypatch.setenv("DISABLE_PROMPT_CACHING_OPUS", "True")
    assert "this shell" in found()["caching-off"]["evidence"]
    assert not doctor()["ok"]

    env = {"DISABLE_PROMPT_CACHING_OPUS": 0, "ENABLE_TOOL_SEARCH": False, "API_KEY": "secret"}
    write_json(tmp_path / ".claude" / "settings.local.json", {"env": env})
    assert list(found()) == ["tool-search-off"]
    assert "settings.local.json" in found()["tool-search-off"]["evidence"]
    assert "secret" not in json.dumps(doctor())


def test_the_prefix_is_sized_by_tool_and_server():
    work = Work()
    work.tools += ["mcp__db__query", "mcp__web\x1b[2J__get"]
    work.turn(calls="mcp__db__query").save(config())

    tools = {tool["name"]: tool for tool in doctor()["prefix"]["tools"]}

    assert tools["mcp__db__query"] == {
        "kind": "tool",
        "share_sent": 1,
        "name": "mcp__db__query",
        "server": "db",
        "tokens": 1000,
        "calls": 1,
        "week_usd": pytest.approx(0.0105),
    }
    screen = warmline("doctor").stdout + warmline("doctor", "--tools").stdout
    assert "MCP db" in screen
    assert "Calls are counted in 2 requests" in screen
    assert "\x1b" not in screen


def test_an_unpriced_model_is_never_given_a_cost():
    work = Work(model="claude-mystery-9")
    server_joins(work, is_bad=True)
    assert found(work)["mcp-churn"]["week_usd"] is None
    assert doctor()["prefix"]["system_week_usd"] is None


def troubles():
    checks = doctor()["checks"]
    return {each["name"]: each["verdict"] for each in checks if each["verdict"] != "ok"}


def test_a_new_installation_is_healthy_and_doctor_starts_no_ledger():
    assert troubles() == {}
    assert "no Claude Code history" in warmline("doctor").stdout
    assert not ledger_path().exists()


def test_a_missing_or_old_client_fails(client, tmp_path):
    client("2.1.300")
    assert troubles() == {"client": "fail"}
    (tmp_path / "claude").unlink()
    assert troubles() == {"client": "fail"}


@pytest.mark.parametrize("plugins", ["[]", ENABLED.replace("true", "false"), "garbled"])
def test_a_plugin_that_is_absent_or_disabled_fails(client, plugins):
    client(plugins=plugins)
    assert troubles() == {"plugin": "fail"}


def test_a_plugin_whose_python_has_gone_fails():
    launch = marketplace_path() / LAUNCH_FILE
    launch.write_text(launch.read_text().replace(sys.executable, "/gone/python"))
    assert troubles() == {"plugin": "fail"}


def register(work):
    entry = {"pid": os.getpid(), "sessionId": work.session, "startedAt": time.time() * 1000}
    write_json(config() / "sessions" / f"{work.session}.json", entry)


def test_an_open_session_that_does_not_report_is_named(monkeypatch):
    work = Work(at=time.time()).turn()
    work.save(config())
    register(work)
    monkeypatch.setattr(time, "time", lambda: work.at + 120)
    assert troubles() == {"plugin": "warn"}

    Mod(work.session, now=work.at).request()
    assert "Loaded in 1 open session" in warmline("doctor").stdout


MODS_ONLY = {"cc-plugin-sec-default@builtin": {"options": {"allowManagedModsOnly": True}}}


@pytest.mark.parametrize(
    ("place", "settings", "verdict"),
    [
        ("home/.claude/settings.json", {"disableAllHooks": True}, "fail"),
        (".claude/settings.json", {"disableAllHooks": False}, None),
        ("managed/managed-settings.json", {"allowManagedHooksOnly": True}, "fail"),
        ("managed/managed-settings.d/mods.json", {"pluginConfigs": MODS_ONLY}, "fail"),
        ("home/.claude/settings.json", {"allowManagedHooksOnly": True}, None),
        ("home/.claude/settings.json", ["not", "settings"], "warn"),
    ],
)
def test_a_ban_on_hooks_is_found(tmp_path, place, settings, verdict):
    write_json(tmp_path / place, settings)
    assert troubles().get("hooks") == verdict


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ({"usage": client_usage(read=150_000)}, None),
        ({"usage": client_usage(written=150_000)}, "fail"),
        ({"status": 403}, "fail"),
        ({}, "warn"),
    ],
)
def test_the_last_beat_is_judged(answer, verdict):
    mod = Mod(now=time.time() - 1000)
    mod.request(calls_tool=True)
    mod.sync(mod.answer_event(mod.next_beat(), **answer))
    assert troubles().get("beats") == verdict


def test_a_pause_bad_settings_and_a_damaged_ledger_are_each_reported():
    warmline("pause")
    assert troubles() == {"beats": "warn"}
    settings_path().write_text("max_beats = lots")
    ledger_path().write_bytes(b"not a database" * 100)
    assert troubles() == {"store": "fail", "settings": "fail"}


def test_a_route_that_needs_the_daemon_fails_without_it():
    warmline("config", "set", "terminal", "true")
    assert troubles() == {"daemon": "fail"}


def test_a_trial_beat_needs_a_session_that_may_be_beaten():
    assert "No open session" in warmline("doctor", "--beat").stdout
    Mod().request()
    warmline("pause")
    result = warmline("doctor", "--beat")
    assert result.exit_code == 1
    assert "No beat can go to shop 5e551011: warmline is paused" in result.stdout


def estimates():
    return {
        each["kind"]: (each["sessions"], each["cost_usd"], each["resume_usd"])
        for each in doctor("--before")["estimates"]
    }


def test_an_edit_is_priced_across_the_warm_sessions():
    now = time.time()
    usual, no_search, old, cold = (
        Work(0, at=now - 600),
        Work(1, at=now - 600),
        Work(2, at=now - 600, version="2.1.300"),
        Work(3, at=now - 4000),
    )
    no_search.tools.remove("ToolSearch")
    for work in (usual, no_search, old, cold):
        work.turn().save(config())

    assert estimates() == {
        "model": (3, 2.85, 0),
        "tools": (1, 0.95, 1.9),
        "mcp": (1, 0.95, 0),
        "claude-md": (0, 0, 0.95),
        "skill": (0, 0, 0.95),
    }
    register(usual)  # once the client lists its open sessions, the others are closed
    assert estimates()["model"] == (1, 0.95, 0)
    assert "Free on this client" in warmline("doctor", "--before", "claude-md").stdout


def test_a_session_that_only_beats_keep_warm_is_counted():
    work = Work(at=time.time() - 500, ttl="5m").turn()
    work.save(config())
    assert estimates()["model"][0] == 0
    mod = Mod(work.session, now=work.at)
    mod.request(calls_tool=True)
    mod.beat()
    assert estimates()["model"][0] == 1


def test_the_command_offers_every_kind_of_edit():
    assert [*KINDS, "any"] == EDITS


@pytest.mark.parametrize("args", [["--beat", "--demo"], ["--beat", "--tools"], ["--session", "a"]])
def test_options_that_clash_are_refused(args):
    assert warmline("doctor", *args).exit_code == 2


@pytest.mark.parametrize("order", [["resume"], ["hold", "1h"], ["pause"]])
def test_a_pause_of_everything_is_reported_after_an_order_for_one_session(order):
    Mod().request()
    warmline("pause")
    assert warmline(*order, "5e551011").exit_code == 0
    assert troubles() == {"beats": "warn"}


def test_settings_that_cannot_be_read_are_not_called_kind():
    (config() / "settings.json").write_text('{"env": {"DISABLE_PROMPT_CACHING": "1"},}')
    screen = warmline("doctor").stdout
    assert "not all of your settings could be read" in screen
    assert "kind to the cache" not in screen
