"""Codex, OpenCode and pi, through the commands."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import audited, causes, expired
from tests.support.other_clients import (
    THREAD,
    Turn,
    add_opencode,
    codex_row,
    codex_rows,
    millis,
    open_opencode,
    opencode_messages,
    pi_rows,
    save,
    save_codex,
    save_opencode,
    save_pi,
    stamp,
    switch_then_pause,
    zstd,
)
from warmline.clients import opencode

GPT = switch_then_pause("gpt-5.5", "gpt-5.4")
CLAUDE = switch_then_pause("claude-sonnet-4-6", "claude-opus-4-6")
LATER_THREAD = "01a2d69a-b8cd-7fe1-b6a6-3d276b78024b"


def save_old_opencode():
    for number, (_, data) in enumerate(opencode_messages(CLAUDE)):
        name = f".local/share/opencode/storage/message/ses_one/msg_{number:02}.json"
        path = save(name, json.dumps(data, indent=2).encode())
    save(".local/share/opencode/storage/session/app/ses_one.json", b'{"directory": "/code/app"}')
    return path.parents[1]


def save_compressed_codex():
    path = save_codex(codex_rows(GPT))
    data = zstd.compress(path.read_bytes())
    path.unlink()
    return save(f".codex/archived_sessions/{path.name}.zst", data)


FORMATS = {
    "codex counts": lambda: save_codex(codex_rows(GPT)),
    "codex records": lambda: save_codex(codex_rows(GPT, has_records=True)),
    "codex compressed": save_compressed_codex,
    "opencode files": save_old_opencode,
    "opencode 1": lambda: save_opencode(opencode_messages(CLAUDE)),
    "opencode 2": lambda: save_opencode(opencode_messages(CLAUDE, 2), 2),
    "pi list": lambda: save_pi(pi_rows(CLAUDE, is_tree=False)),
    "pi tree": lambda: save_pi(pi_rows(CLAUDE)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_model_change_and_a_pause_are_named_in_every_format(name):
    path, client = FORMATS[name](), name.split()[0]
    audit = audited()
    costs_usd = (0.22725, 0.2295) if client == "codex" else (0.58075, 0.5865)
    assert causes(audit) == list(zip(("model_changed", "expired"), costs_usd, strict=True))
    assert (audit["requests"], len(audit["rebuilds"]), audit["tokens"]["output"]) == (5, 2, 500)
    pause = audit["collapses"][1]
    assert (pause["client"], pause["project"], pause["gap_s"]) == (client, "/code/app", 7200)
    assert pause["is_likely"] == ("likely" in pause["evidence"]) == (client == "codex")
    for command in (["audit", path], ["show"], ["show", path], ["show", pause["session"][:3]]):
        assert warmline_json(*command)["collapses"] == audit["collapses"]


def test_reports_cover_every_client_unless_one_is_chosen(scratch_home):
    for name in ("codex counts", "opencode 2", "pi tree"):
        FORMATS[name]()
    assert audited(expired())["requests"] == 19
    for paths in ([], [scratch_home]):
        groups = warmline_json("audit", "--by", "client", *paths)["groups"]
        assert {each["name"] for each in groups} == {"claude", "codex", "opencode", "pi"}
        assert warmline_json("audit", "--client", "Codex", *paths)["requests"] == 5
    assert warmline_json("summary", "--client", "pi")["audit"]["requests"] == 5
    assert len(warmline("export", "--csv", "--client", "codex").stdout.splitlines()) == 1 + 5
    page = warmline("report", "--client", "codex", "--hide-names", "--output", "-").stdout
    assert "likely expired" in page
    assert "Keeping Codex warm saves about nothing" in page
    assert warmline_json("backtest")["requests"] == 14  # those to Claude
    assert warmline_json("doctor", scratch_home)["requests"] == 4
    assert "none here" in warmline("doctor", scratch_home / ".codex").stdout
    refused = warmline("audit", "--client", "cursor")
    assert (refused.exit_code, "Choose from claude, codex" in refused.stderr) == (2, True)


def test_a_backtest_gives_no_other_client_the_idle_compaction_of_claude_code():
    model = "claude-sonnet-4-6"
    save_pi(pi_rows([Turn(0, 300_000, 0, model), Turn(6 * 3600, 301_000, 0, model)]))
    result = warmline_json("backtest", "--ttl", "1h")
    assert not result["assumed"]["idle_compaction"]
    assert result["bill_usd"] == pytest.approx((601_000 * 6 + 200 * 15) / 1e6)


def test_show_picks_the_latest_session_of_any_client():
    FORMATS["codex counts"]()
    audited(expired(at=1_700_000_000))
    assert warmline_json("show")["session"] == THREAD
    audited(latest := expired(1, at=1_798_100_000))
    assert warmline_json("show")["session"] == latest.session


@pytest.mark.parametrize("name", ["codex counts", "pi tree", "opencode 1"])
def test_a_renamed_file_is_known_by_its_first_bytes(name, tmp_path):
    assert warmline_json("audit", FORMATS[name]().rename(tmp_path / "saved"))["requests"] == 5


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("chat.jsonl", b'{"speaker": "me"}\n', "nor in another format that warmline knows"),
        ("opencode.db", b"text" * 100, "not a database"),
        ("opencode.db", b"", "no tables of OpenCode"),
    ],
)
def test_an_unknown_format_is_refused_by_name(name, data, words):
    result = warmline("audit", save(name, data))
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_a_cut_archive_is_named_and_the_rest_is_audited():
    path = save_compressed_codex()
    path.write_bytes(path.read_bytes()[:-9])
    audit = audited(expired())
    assert (audit["requests"], "not a whole Zstandard file" in audit["warnings"][0]) == (4, True)


def test_a_database_with_a_damaged_schema_is_named_and_the_rest_is_audited():
    path = save_opencode(opencode_messages(GPT))
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE part", b"CREATE \xb3ABLE part"))
    audit = audited(expired())
    assert (audit["requests"], "schema is damaged" in audit["warnings"][0]) == (4, True)


def test_an_archived_copy_of_a_live_thread_counts_once():
    save_compressed_codex()
    save_codex(codex_rows([*GPT, Turn(7300, 21_000, 20_000, "gpt-5.4")]))
    assert audited()["requests"] == 6


def test_a_codex_fork_does_not_count_its_parents_usage_and_a_subagent_joins_its_session():
    save_codex(parent := codex_rows(GPT))
    source = {"subagent": {"thread_spawn": {"parent_thread_id": THREAD}}}
    turns = [Turn(8000, 30_000, 0, "gpt-5.4")]
    meta, *own = codex_rows(turns, LATER_THREAD, forked_from_id=THREAD, source=source)
    save_codex([meta, *parent, *own], LATER_THREAD)
    audit = audited()
    assert (audit["requests"], audit["sessions"]) == (6, 1)
    assert audit["rebuilds"][-1]["thread"] == LATER_THREAD


@pytest.mark.parametrize(
    ("at", "effort", "row", "expected"),
    [
        (30, "high", None, ("unexplained", [])),
        (600, "high", None, ("unexplained", ["pause"])),
        (7200, "low", None, ("setting_changed", [])),
        (30, "low", ("response_item", {"type": "configuration_update"}), ("unexplained", [])),
        (30, "high", ("world_state", {"state": {"tools": 1}}), ("unexplained", ["tool_list"])),
        (
            30,
            "high",
            ("event_msg", {"thread_settings": {"service_tier": "priority"}}),
            ("setting_changed", []),
        ),
    ],
)
def test_what_codex_records_explains_a_miss(at, effort, row, expected):
    rows = codex_rows([GPT[0], Turn(at, 101_000, 0, "gpt-5.5", effort)])
    rows[8:8] = [codex_row(20, row[0], **row[1])] if row else []
    save_codex(rows)
    (collapse,) = audited()["collapses"]
    assert (collapse["cause"], collapse["suspects"]) == expected


def test_a_pi_fork_counts_only_its_own_requests():
    save_pi(pi_rows(CLAUDE[:2], "parent"))
    save_pi(pi_rows(CLAUDE[:3], "fork", parentSession="parent", timestamp=stamp(50)))
    audit = audited()
    assert (audit["requests"], [each["session"] for each in audit["collapses"]]) == (3, ["fork"])


def test_a_pi_branch_follows_its_own_parent():
    rows = pi_rows([CLAUDE[0], Turn(30, 150_000, 0, "gpt-5.5"), CLAUDE[1]._replace(at=60)])
    rows[7]["parentId"] = rows[3]["id"]
    save_pi(rows)
    assert [each["model"] for each in audited()["collapses"]] == ["gpt-5.5"]


def test_pis_own_beats_are_billed_and_renew_the_cache():
    rows = pi_rows([CLAUDE[0], CLAUDE[1]._replace(at=500, read=0)], is_tree=False)
    beat = {
        "type": "usage",
        "kind": "cache_warm",
        "model": CLAUDE[0].model,
        "timestamp": stamp(270),
    }
    rows.insert(4, {**beat, "usage": {"cacheRead": 100_000}})
    save_pi(rows)
    audit = audited()
    assert (audit["requests"], audit["beats"], causes(audit)) == (3, 1, [("unexplained", 0.345)])


def test_opencode_is_read_while_in_use_and_left_as_it_was():
    messages = list(opencode_messages(CLAUDE))
    with closing(open_opencode()) as db:
        add_opencode(db, messages[:4])
        assert audited()["requests"] == 2
        add_opencode(db, messages[4:6])
        db.execute("BEGIN IMMEDIATE")
        add_opencode(db, messages[6:])
        assert audited()["requests"] == 3
        db.execute("COMMIT")
    path = save_opencode([])
    before = path.read_bytes()
    assert audited()["requests"] == 5
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_opencodes_credentials_cannot_be_selected():
    path = str(save_opencode([]))
    with opencode._opened(path) as db, pytest.raises(sqlite3.DatabaseError, match="prohibited"):
        db.execute("SELECT value FROM credential")


def test_opencodes_forks_and_upgraded_sessions_count_once_and_deleted_ones_are_kept():
    save_opencode(opencode_messages(CLAUDE[:2]))
    save_opencode(opencode_messages(CLAUDE[:3], 2), 2)
    save_opencode(opencode_messages(CLAUDE[:4], 2), 2, session="ses_fork", created=100)
    audit = audited()
    assert [each["session"] for each in audit["collapses"]] == ["ses_one", "ses_fork"]
    with closing(open_opencode()) as db:
        db.execute("DELETE FROM session_message WHERE session_id = 'ses_fork'")
    assert audited()["requests"] == audit["requests"] == 4


def test_opencodes_agent_switch_and_pruning_are_suspects():
    messages = list(opencode_messages([CLAUDE[0], CLAUDE[1]._replace(read=0)]))
    messages[-1][1]["agent"] = "plan"
    with closing(open_opencode()) as db:
        add_opencode(db, messages, session="ses_child", parent="ses_one")
        part = json.dumps({"state": {"time": {"compacted": millis(10)}}})
        db.execute("INSERT INTO part (session_id, data) VALUES ('ses_child', ?)", [part])
    (collapse,) = audited()["collapses"]
    assert collapse["suspects"][:2] == ["agent_change", "microcompaction"]
    assert (collapse["session"], collapse["thread"]) == ("ses_one", "ses_child")


def found():
    return [(each["lost_tokens"], each["suspects"]) for each in audited()["collapses"]]


def fork_of(parent, turn, without=(), **meta):
    """A fork that replays its parent's rows, all at the moment of the fork."""
    first, *own = codex_rows([turn], LATER_THREAD, forked_from_id=THREAD, **meta)
    replay = [{**row, "timestamp": stamp(turn.at - 1)} for row in (first, *parent)]
    own[-1]["payload"]["info"]["total_token_usage"]["input_tokens"] += 10**6
    return [row for row in replay + own if row["payload"].get("type") not in without]


@pytest.mark.parametrize("without", [(), ("task_started",)])
@pytest.mark.parametrize(
    ("prompt_tokens", "read", "expected"),
    [(102_000, 3000, [(98_000, ["fork"])]), (102_000, 101_000, []), (30_000, 3000, [])],
)
def test_a_codex_fork_that_inherits_the_prompt_should_read_it(
    without, prompt_tokens, read, expected
):
    parent = codex_rows([*GPT[:2], Turn(200, 150_000, 101_000, "gpt-5.5")])
    save_codex(parent)
    fork = fork_of(codex_rows(GPT[:2]), Turn(60, prompt_tokens, read, "gpt-5.5"), without)
    save_codex(fork, LATER_THREAD)
    assert (audited()["requests"], found()) == (4, expected)


@pytest.mark.parametrize("has_records", [False, True])
def test_codex_rows_that_repeat_far_apart_count_once(has_records):
    rows = codex_rows(GPT, has_records=has_records)
    save_codex(rows)
    whole = audited()
    save_codex([*rows, *rows[1:]])
    assert (audited()["tokens"], audited()["collapses"]) == (whole["tokens"], whole["collapses"])


@pytest.mark.parametrize(("tier", "factor"), [("priority", 2), ("ultrafast", 6), ("flex", 0.5)])
def test_a_codex_tier_changes_the_bill_and_is_a_setting(tier, factor):
    rows = codex_rows([Turn(at, 100_000, 0, "gpt-6-astra") for at in (0, 30)])
    settings = codex_row(20, "event_msg", thread_settings={"service_tier": tier})
    save_codex([*rows[:8], settings, *rows[8:]])
    audit = audited()
    assert audit["bill_usd"] == pytest.approx(1.005 * (1 + factor))
    assert causes(audit) == [("setting_changed", pytest.approx(0.9 * factor))]


@pytest.mark.parametrize("odd", ["none", 7, []])
def test_usage_of_a_wrong_type_is_a_damaged_line(odd):
    codex, pi, messages = codex_rows(GPT), pi_rows(CLAUDE), list(opencode_messages(CLAUDE))
    codex[-2:] = [codex_row(7300, "event_msg", type="token_count", info={"last_token_usage": odd})]
    pi[-1]["message"]["usage"] = messages[-1][1]["tokens"] = odd
    save_codex(codex), save_pi(pi), save_opencode(messages)
    audit = audited()
    assert (audit["requests"], audit["skipped_lines"]) == (12, 3)


@pytest.mark.parametrize(
    "row",
    [
        {"type": "compaction"},
        {"type": "branch_summary"},
        {"type": "usage", "kind": "title", "model": "claude-sonnet-4-6"},
    ],
)
def test_pis_work_beside_the_conversation_is_billed_and_is_no_collapse(row):
    rows = pi_rows(CLAUDE[:2], is_tree=False)
    save_pi(rows)
    before = audited()["bill_usd"]
    aside = {**row, "timestamp": stamp(10), "usage": {"input": 100_000, "output": 1000}}
    save_pi([*rows[:4], aside, *rows[4:]])
    audit = audited()
    assert (audit["bill_usd"], audit["waste_usd"]) == (pytest.approx(before + 0.315), 0)


def test_each_step_of_an_opencode_message_is_a_request():
    save_opencode(messages := list(opencode_messages(CLAUDE[1:2])))
    assert audited()["requests"] == 1
    last = messages[-1][1]["tokens"]
    first = {**last, "cache": {"read": 0, "write": 100_000}}
    with closing(open_opencode()) as db:
        for at, counts in ((31, first), (32, last)):
            step = json.dumps({"type": "step-finish", "tokens": counts})
            db.execute("INSERT INTO part VALUES ('ses_one', ?, 2, ?, NULL)", [step, millis(at)])
        db.execute("UPDATE message SET time_updated = time_updated + 1")
    audit = audited()
    assert (audit["requests"], audit["tokens"]["cache_write"], found()) == (2, 101_000, [])


def test_opencode_messages_that_are_deleted_stay_in_the_bill():
    save_opencode(opencode_messages(CLAUDE))
    whole = audited()
    for number in (4, 6, 2, 10):
        with closing(open_opencode()) as db:
            db.execute("DELETE FROM message WHERE id = ?", [number])
        audit = audited()
        assert (audit["tokens"], audit["collapses"]) == (whole["tokens"], whole["collapses"])


@pytest.mark.parametrize("name", ["opencode.db", "moved"])
def test_a_linked_opencode_database_is_read_with_its_journal(name, tmp_path):
    link = save_opencode([])
    link.symlink_to(link.rename(tmp_path / name))
    with closing(open_opencode()) as db:
        add_opencode(db, opencode_messages(CLAUDE))
        assert audited()["requests"] == warmline_json("audit", link.parent)["requests"] == 5


def pi_loop(*steps, model="claude-sonnet-4-6"):
    """Each step is its prompt's size, its read, and the role or the row that came before it."""
    header, *rows = pi_rows([Turn(20 * n, *step[:2], model) for n, step in enumerate(steps)])
    for number, (*_, before) in enumerate(steps):
        given, reply = rows[3 * number + 1 : 3 * number + 3]
        given["message"]["role"] = "user" if before == "user" else "toolResult"
        if before not in ("user", "tool"):
            rows[3 * number]["type"] = before
        if "claude" not in model:
            usage = reply["message"]["usage"]
            usage["input"], usage["cacheWrite"] = usage["cacheWrite"], 0
    save_pi([header, *rows])
    return audited()["collapses"]


@pytest.mark.parametrize(("before", "suspect"), [("tool", "shrank"), ("context_edit",) * 2])
def test_a_prompt_that_shrank_says_by_how_much(before, suspect):
    [collapse] = pi_loop((160_000, 0, "user"), (90_000, 20_000, before))
    assert collapse["suspects"] == [suspect]
    assert "the prompt shrank by 70k" in collapse["evidence"]


@pytest.mark.parametrize(("step_read", "suspects"), [(None, ["new_prompt"]), (0, [])])
def test_misses_at_new_prompts_alone_point_to_the_client(step_read, suspects):
    steps = []
    for size in range(50_000, 80_000, 1000):
        is_prompt = size % 6000 == 2000
        read = 0 if is_prompt else size - 1000 if step_read is None else step_read
        steps.append((size, read, "user" if is_prompt else "tool"))
    last_prompt = [each for each in pi_loop(*steps) if each["lost_tokens"] == 73_000]
    assert [each["suspects"] for each in last_prompt] == [suspects]


@pytest.mark.parametrize(("read", "suspects"), [(59_904, ["server"]), (40_000, [])])
def test_a_lost_prefix_that_is_read_later_points_to_the_server(read, suspects):
    steps = [(60_000, 0), (70_000, 2432), (80_000, 70_000), (90_000, read)]
    collapses = pi_loop(*((*step, "tool") for step in steps), model="gpt-5.5")
    assert [each["suspects"] for each in collapses] == [suspects] * 2


@pytest.mark.parametrize(("model", "suspects"), [("gemini-2.5-pro", ["lag"]), ("gpt-5.5", [])])
def test_only_a_cache_that_is_known_to_lag_is_suspected_of_it(model, suspects):
    [collapse] = pi_loop((38_000, 0, "user"), (39_000, 31_700, "tool"), model=model)
    assert collapse["suspects"] == suspects


def test_misses_that_leave_only_the_provider_are_set_beside_the_usual_rate():
    sizes = range(20_000, 220_000, 1000)
    pi_loop(*((n, 0 if n % 50_000 == 0 else n - 1000, "tool") for n in sizes), model="gpt-5.5")
    assert "OpenAI misses 2.0% of quick requests here, and 2.7%" in audited()["causes"][0]["fix"]


def test_with_several_agents_every_cause_names_its_own():
    save_codex(codex_rows(GPT))
    audited(expired())
    screen = warmline("audit").stdout
    assert "Waste by agent: Claude Code $0.95, Codex $0.46" in screen
    assert "1. Claude Code: expired" in screen


def test_a_model_with_no_write_price_needs_none_in_the_settings():
    save_codex(codex_rows([Turn(at, 100_000, 0, "gpt-9") for at in (0, 30)]))
    warmline("config", "set", "prices.gpt-9", "{input = 1, output = 8, cache_read = 0.1}")
    assert audited()["waste_usd"] == 0.09


def test_damage_in_another_project_is_not_reported():
    with save_codex(codex_rows(GPT)).open("a") as file:
        file.write("{torn\n")
    script = expired(cwd="/other")
    assert audited(script)["skipped_lines"] == 1
    assert warmline_json("audit", "--project", script.cwd)["skipped_lines"] == 0
