"""Kinds of history that people have reported other tools, or this one, to get wrong."""

import copy
import json

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import HOUR_S, audited, causes, config, expired, warm
from tests.support.other_clients import Turn, codex_rows, save_codex
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.core.request import Preceding
from warmline.history import digest
from warmline.providers.registry import PriceBook, maker_of


def without_writes(model, reads, seed=0, pause_s=20):
    """A session through a gateway that reports only what was read."""
    script = Script(seed, model=model)
    for read in reads:
        usage = {"input_tokens": 100_000 - read, "cache_creation_input_tokens": 0}
        script.prompt(pause_s).reply(read=read, usage={**usage, "cache_creation": None})
    return script


def rules_found():
    return [each["rule"] for each in warmline_json("doctor", config())["findings"]]


@pytest.mark.parametrize("has_new_id", [False, True])
def test_a_replayed_compaction_hides_no_expiry(has_new_id):
    script = warm().compact(99_000)
    boundary = script.rows[-1]
    audited(script.prompt().reply())
    script.rows.append({**boundary, "uuid": script.new_id()} if has_new_id else boundary)
    audit = audited(script.prompt(2 * HOUR_S).reply(-3000, read=0))
    assert ([each["cause"] for each in audit["collapses"]], len(audit["rebuilds"])) == (
        ["expired"],
        2,
    )


@pytest.mark.parametrize("is_on_chain", [False, True])
def test_a_compaction_replayed_under_a_new_id_and_time_hides_no_expiry(is_on_chain):
    script = warm().compact(99_000).prompt().reply()
    tip, script.at = script.tip, script.at + 2 * HOUR_S
    if is_on_chain:
        script.prompt(isCompactSummary=True)
    else:
        script.compact(100_000).tip = tip
    (collapse,) = audited(script.prompt().reply(-12_000, read=0))["collapses"]
    assert (collapse["cause"], collapse["lost_tokens"]) == ("expired", 88_002)


def test_a_second_compaction_that_keeps_the_chain_is_a_rebuild():
    script = warm().compact(99_000).prompt().reply()
    audit = audited(script.prompt(isCompactSummary=True).reply(-60_000, read=0))
    assert (audit["collapses"], len(audit["rebuilds"])) == ([], 3)


def test_a_replay_that_an_old_parser_indexed_hides_no_expiry(monkeypatch):
    script = warm().compact(99_000).prompt().reply().prompt(2 * HOUR_S).reply(-3000, read=0)
    path, read = script.save(config()), CLAUDE_CODE.read

    def misread(*args):
        transcript = read(*args)
        transcript.requests[-1].events |= Preceding.COMPACTION
        return transcript

    with monkeypatch.context() as old:
        old.setattr(CLAUDE_CODE, "read", misread)
        old.setattr(CLAUDE_CODE, "mend", lambda transcript: None)
        old.setattr(digest, "RULES_VERSION", 0)
        assert audited()["collapses"] == []
    path.unlink()
    assert [each["cause"] for each in audited()["collapses"]] == ["expired"]


@pytest.mark.parametrize("kind", ["compacted", "token_usage_record"])
def test_a_row_that_codex_writes_again_is_no_new_event(kind):
    turns = [Turn(0, 90_000, 0, "gpt-5.5"), Turn(60, 90_000, 0, "gpt-5.5", follows_compaction=True)]
    rows = codex_rows([*turns, Turn(7200, 90_000, 0, "gpt-5.5")], has_records=True)
    rows.insert(-8, [row for row in rows[:-8] if row["type"] == kind][-1])
    save_codex(rows)
    audit = audited()
    assert (audit["requests"], [each["cause"] for each in audit["collapses"]]) == (3, ["expired"])


def test_a_session_that_always_misses_is_judged_by_the_models_other_sessions():
    missing = without_writes("deepseek-v4", [0, 0, 0])
    assert (audited(missing)["collapses"], rules_found()) == ([], ["nothing-read"])
    assert len(audited(without_writes("deepseek-v4", [0, 100_000], seed=1))["collapses"]) == 2
    assert len(warmline_json("show", missing.session)["collapses"]) == 2


@pytest.mark.parametrize(
    ("model", "pause_s", "expected"),
    [
        ("claude-opus-4-6", 2 * HOUR_S, ("expired", [], False)),
        ("claude-opus-4-6", 600, ("unexplained", ["pause"], False)),
        ("deepseek-v4", 2 * HOUR_S, ("unexplained", ["pause"], False)),
        ("deepseek-v4", 30 * HOUR_S, ("expired", [], True)),
    ],
)
def test_with_no_stated_ttl_the_longest_on_offer_sets_the_clock(model, pause_s, expected):
    (collapse,) = audited(without_writes(model, [50_000, 0], pause_s=pause_s))["collapses"]
    assert (collapse["cause"], collapse["suspects"][:1], collapse["is_likely"]) == expected


@pytest.mark.parametrize("is_system_row", [False, True])
@pytest.mark.parametrize(
    ("name", "suspects"),
    [("login", ["login"]), ("mcp", ["tool_list"]), ("add-dir", ["command"]), ("cost", [])],
)
def test_a_recorded_command_is_a_suspect(name, suspects, is_system_row):
    script, text = warm(), f"<command-name>/{name}</command-name>"
    if is_system_row:
        script.add("system", subtype="local_command", content=text)
    else:
        script.prompt(text=text)
    assert audited(script.prompt().reply(read=0))["collapses"][0]["suspects"] == suspects


@pytest.mark.parametrize(
    ("commands", "suspects"),
    [
        ([("login", "Login interrupted")], []),
        ([("login", "Login interrupted"), ("login", "Login successful")], ["login"]),
        ([("login", "Login successful"), ("model", "Kept model as Opus")], ["login"]),
    ],
)
def test_a_cancelled_command_clears_only_itself(commands, suspects):
    script = warm()
    for name, answer in commands:
        script.prompt(text=f"<command-name>/{name}</command-name>")
        script.add("system", subtype="local_command", content=f"<local-command-stdout>{answer}")
    assert audited(script.prompt().reply(read=0))["collapses"][0]["suspects"] == suspects


@pytest.mark.parametrize(
    "data", [".config/Claude", "Library/Application Support/Claude", ".config/Claude-3p"]
)
def test_cowork_sessions_are_found_and_outrank_their_log(data, scratch_home, monkeypatch):
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    folder, script = scratch_home / data / "local-agent-mode-sessions/a/b/local_1", expired()
    script.save(folder / ".claude")
    kept = ("type", "uuid", "message", "timestamp")
    log = "".join(json.dumps({key: row[key] for key in kept}) + "\n" for row in script.rows[:-1])
    (folder / "audit.jsonl").write_text(log)
    for audit in (audited(), warmline_json("audit", folder)):
        assert (audit["sessions"], audit["collapses"][0]["session"]) == (1, script.session)


def test_the_config_variable_may_name_the_projects_folder(monkeypatch):
    expired().save(config())
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(config() / "projects"))
    assert causes(audited()) == [("expired", 0.95)]


@pytest.mark.parametrize(
    ("model", "input_usd"),
    [
        ("anthropic/claude-4.6-opus-20260205", 5),
        ("claude-4-sonnet", 3),
        ("claude-4.5-sonnet-thinking", 3),
        ("claude-haiku-3.5", 0.8),
        ("claude-mythos-5-1", 10),
        ("claude-opus-4-6@default", 5),
        ("databricks-claude-sonnet-4-5", 3),
        ("anthropic--claude-4.5-sonnet", 3),
        ("anthropic:claude_opus_4_6", 5),
        ("Claude Opus 4.6", 5),
        ("opus-4.6", 5),
        ("claude-4.6-opus-high-thinking", 5),
        ("claude-opus-4.6-1m", 5),
        ("claude-opus-4-6-2026-02-05", 5),
        ("claude-sonnet-4-5-thinking-20250929", 3),
        ("anthropic.claude-3-5-sonnet-20241022-v2:0:200k", 3),
        ("openai.gpt-5.4", 2.5),
        ("openai/gpt-5.4:nitro", 2.5),
        ("eu.anthropic.claude-opus-4-6-v1", 5.5),
        ("global.anthropic.claude-opus-4-6-v1", 5),
        ("us.anthropic.claude-opus-4-1-20250805-v1:0", 15),
    ],
)
def test_a_known_model_is_priced_under_its_other_names(model, input_usd):
    price = PriceBook().price(model, provider=maker_of(model).name)
    assert price.input == pytest.approx(input_usd)


@pytest.mark.parametrize(
    "model", ["claude-sonnet-4.6-fast", "qwen-27b-claude-4.6-opus", "opus", "openai/gpt-5.4:free"]
)
def test_a_name_that_may_have_another_price_gets_none(model):
    assert PriceBook().price(model, provider=maker_of(model).name) is None


def test_a_model_newer_than_the_table_says_how_to_get_its_price():
    audited(expired(model="claude-opus-9"))
    assert "upgrade warmline" in " ".join(warmline("audit").stdout.split())


@pytest.mark.parametrize("is_replayed", [False, True])
@pytest.mark.parametrize(
    "estimate", [{"input_tokens": 120_000}, {"cache_read_input_tokens": 120_000}]
)
def test_a_final_count_outranks_an_early_estimate(estimate, is_replayed):
    script = warm()
    exact = audited(script)["tokens"]
    early = copy.deepcopy(script.rows[-1]) | {"uuid": script.new_id()}
    early["message"]["usage"], script.rows[-1]["parentUuid"] = estimate, early["uuid"]
    script.rows[-1:] = [early, script.rows[-1], *[early] * is_replayed]
    assert audited(script)["tokens"] == exact


@pytest.mark.parametrize(("final_input", "read"), [(100_000, 0), (120_000, 120_000)])
def test_a_final_count_with_no_cache_is_not_added_to_an_estimate(final_input, read):
    """A final count that equals the early prompt only restates it."""
    none = {"cache_creation_input_tokens": 0, "cache_creation": None}
    script = Script().prompt()
    script.reply(read=120_000, usage={**none, "input_tokens": 0, "output_tokens": 1})
    message = script.rows[-1]["message"]
    usage = {"input_tokens": final_input, "cache_read_input_tokens": 0, "output_tokens": 50}
    script.add("assistant", message={**message, "usage": usage})
    tokens = audited(script)["tokens"]
    assert (tokens["input"], tokens["cache_read"]) == (final_input - read, read)


@pytest.mark.parametrize("store", [".git", ".bare"])
def test_a_project_is_a_repository(store, tmp_path):
    main, linked = tmp_path / "app", tmp_path / "app-fix"
    (main / store).mkdir(parents=True)
    if store == ".bare":
        (main / ".git").write_text("gitdir: ./.bare\n")
    linked.mkdir()
    (linked / ".git").write_text(f"gitdir: {main}/{store}/worktrees/app-fix\n")
    folders = [main, main / "src", linked, main / ".claude/worktrees/gone"]
    audited(*(warm(seed, cwd=str(folder)) for seed, folder in enumerate(folders)))
    assert [each["name"] for each in warmline_json("audit", "--by", "project")["groups"]] == [
        str(main)
    ]
    assert warmline_json("audit", "--project", linked)["requests"] == 8


def test_doctor_gives_no_all_clear_while_pauses_waste_much():
    audited(expired())
    said = " ".join(warmline("doctor", config()).stdout.split())
    assert "lost caches wasted 44%" in said
    assert "kind to the cache" not in said


def screenshot(script, is_pasted):
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    if is_pasted:
        script.prompt(text=[{"type": "text", "text": "look"}, image])
    else:
        script.tool_result(text=[{"type": "text", "text": "taken"}, image])
    return script


@pytest.mark.parametrize("is_pasted", [False, True])
@pytest.mark.parametrize(("adds", "suspects"), [(0, ["images"]), (3000, [])])
def test_a_new_image_that_adds_no_tokens_has_pushed_out_an_old_one(is_pasted, adds, suspects):
    script = warm()
    for _ in range(5):
        screenshot(script, is_pasted).reply(3000)
    [collapse] = audited(screenshot(script, is_pasted).reply(adds, read=20_000))["collapses"]
    assert collapse["suspects"] == suspects


@pytest.mark.parametrize("command", ["/reload-plugins", "/add-dir", "/mcp"])
def test_a_collapse_names_the_command_that_came_before_it(command):
    script = warm().prompt(text=f"<command-name>{command}</command-name>").prompt().reply(read=0)
    first, second = audited(script.prompt().reply(read=0))["collapses"]
    assert f"after {command};" in first["evidence"]
    assert command not in second["evidence"]


@pytest.mark.parametrize("odd", ["none", 7, [1]])
def test_a_reply_whose_usage_has_a_wrong_type_is_a_damaged_line(odd):
    script = warm()
    script.rows[-1]["message"]["usage"] = odd
    audit = audited(script)
    assert (audit["requests"], audit["skipped_lines"]) == (1, 1)
