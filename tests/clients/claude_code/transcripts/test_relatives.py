"""Transcripts that copy, continue or merely resemble each other."""

import json
from copy import deepcopy

import pytest

from tests.support.command import warmline, warmline_json
from tests.support.histories import HOUR_S, audited, causes, config, expired, warm
from warmline.clients.claude_code.transcripts.demo import Script, tool_call
from warmline.clients.registry import open_history
from warmline.history.index import Index


def fork_of(parent, seed, *, marked=False, new_rows=False):
    fork = deepcopy(parent)
    fork.random.seed(seed)
    fork.session = fork.new_id()
    names = {row["uuid"]: fork.new_id() if new_rows else row["uuid"] for row in fork.rows}
    for row in fork.rows:
        row.update(sessionId=fork.session, uuid=names[row["uuid"]])
        row["parentUuid"] = names.get(row["parentUuid"])
        row.update({"forkedFrom": {"sessionId": parent.session}} if marked else {})
    fork.tip = names[fork.tip]
    return fork


def replies(*scripts):
    return [row for script in scripts for row in script.rows if row["type"] == "assistant"]


def rename(scripts, message_id, request_id):
    for row in replies(*scripts):
        row["message"]["id"], row["requestId"] = message_id, request_id


def counts(*scripts):
    """Each session's requests, on which `audit` and `show` must agree."""
    for script in scripts:
        script.save(config())
    shown = [warmline_json("show", each.session)["requests"] for each in scripts]
    groups = {g["name"]: g["requests"] for g in warmline_json("audit", "--by", "session")["groups"]}
    assert shown == [groups[each.session] for each in scripts]
    return shown


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("fork_lasts_s", [20, 9000])
def test_a_parent_keeps_its_requests_whichever_lasts_longer(marked, fork_lasts_s):
    parent = warm()
    fork = fork_of(parent, 1, marked=marked).prompt().reply().prompt(fork_lasts_s).reply()
    assert counts(parent.prompt(600).reply(), fork) == [3, 2]


@pytest.mark.parametrize("marked", [True, False])
def test_a_fork_of_a_fork_has_only_its_own_requests(marked):
    parent = warm()
    fork = fork_of(parent, 1, marked=marked).prompt().reply()
    grandchild = fork_of(fork, 2, marked=marked).prompt().reply()
    assert counts(parent, fork.prompt(900).reply(), grandchild) == [2, 2, 1]


@pytest.mark.parametrize("is_indexed", [True, False])
@pytest.mark.parametrize("copies", ["whole", "absent"])
def test_a_fork_in_another_folder_is_shown_as_it_is_audited(is_indexed, copies):
    parent = warm()
    fork = fork_of(parent, 1)
    fork.cwd = "/code/worktree"
    if copies == "absent":
        fork.rows.clear()
    fork.prompt(2 * HOUR_S).reply(read=0)
    for seed in range(2, 12):
        warm(seed, at=parent.at + seed).save(config())
    if is_indexed:
        audited(parent, fork)
    parent.save(config())
    shown = warmline_json("show", fork.save(config()).stem)
    assert (shown["requests"], causes(shown)) == (1, [("expired", 0.95)])


def test_a_parent_that_is_made_again_still_accounts_for_the_copies():
    parent = warm()
    fork = fork_of(parent, 1, marked=True).prompt().reply()
    audited(parent, fork)
    parent.rows.clear()
    assert audited(parent.prompt(600).reply())["requests"] == 4
    result = warmline("show", fork.session, "--json")
    assert (json.loads(result.stdout)["requests"], result.stderr) == (1, "")


def test_a_session_that_is_made_again_is_shown_before_its_next_reply():
    script = warm()
    audited(script)
    script.rows.clear()
    assert counts(script.prompt(600)) == [2]


def test_a_deleted_subagent_of_an_old_client_stays_in_its_session():
    parent = warm()
    saved = Script(1, at=parent.at, parent=parent).prompt().reply(9000).save(config())
    beside = saved.rename(parent.save(config()).with_name(saved.name))
    audited()
    beside.unlink()
    assert counts(parent) == [3]


def test_a_deleted_parent_still_accounts_for_the_copies():
    parent = warm()
    fork = fork_of(parent, 1).prompt().reply()
    audited(parent, fork)
    parent.save(config()).unlink()
    assert warmline_json("show", fork.session)["requests"] == 1


def test_a_repeat_opens_no_forks_record(monkeypatch):
    parent = warm()
    first = audited(parent, fork_of(parent, 1).prompt(2 * HOUR_S).reply(read=0))
    monkeypatch.delattr(Index, "transcript")
    assert (audited(), first["requests"], causes(first)) == (first, 3, [("expired", 0.95)])


def test_what_is_a_forks_own_follows_its_parent_and_the_paths_given():
    parent = warm()
    earlier = deepcopy(parent)
    fork = fork_of(parent.prompt().reply(), 1, marked=True).prompt().reply()
    assert audited(earlier, fork)["requests"] == 4
    assert audited(parent)["requests"] == 4
    assert warmline_json("audit", fork.save(config()))["requests"] == 4
    assert audited(fork.prompt().reply())["requests"] == 5


def test_a_slow_report_does_not_put_back_a_forks_older_entry():
    parent = warm()
    fork = fork_of(parent, 1).prompt().reply()
    parent.save(config())
    fork.save(config())
    with open_history() as slow:
        assert len(list(slow.digests())) == 2
        assert audited(fork.prompt().reply())["requests"] == 4
    assert audited()["requests"] == 4


def test_the_latest_session_is_never_one_that_holds_only_copies():
    parent = warm()
    audited(parent, fork_of(parent, 1, marked=True))
    assert warmline_json("show")["session"] == parent.session


def test_copies_need_neither_request_ids_nor_their_row_ids():
    parent = warm()
    for row in replies(parent):
        row["message"]["id"], row["requestId"] = row["message"]["id"][:12], None
    assert counts(parent, fork_of(parent, 1, new_rows=True).prompt().reply()) == [2, 1]


def test_a_fork_that_moves_to_a_gateway_still_shares_its_copies():
    parent = warm()
    fork = fork_of(parent, 1, new_rows=True).prompt().reply().prompt().reply()
    for row in replies(fork)[2:]:
        row["message"]["id"], row["requestId"] = "reply", None
    assert counts(parent, fork) == [2, 2]


@pytest.mark.parametrize("message_id", ["msg_7", "chatcmpl-" + "0" * 24, "chatcmpl-9fK2xQ71bTzW"])
@pytest.mark.parametrize("request_id", [None, "req_7"])
def test_a_constant_id_merges_neither_sessions_nor_a_tool_loop(message_id, request_id):
    loop = Script(1).prompt().reply(50_000, content=[tool_call("Read")]).tool_result().reply()
    others = [Script(seed).prompt().reply(seed * 10_000) for seed in (2, 3)]
    rename([loop, *others], message_id, request_id)
    assert counts(loop, *others) == [2, 1, 1]


def test_a_constant_id_with_the_same_usage_after_a_prompt_is_a_new_request():
    script = Script(model="claude-opus-4-6").prompt().reply(100_000)
    rename([script.prompt(2 * HOUR_S).reply(0, read=0)], "msg_" + "0" * 24, None)
    assert causes(audited(script)) == [("expired", 0.95)]
    script.rows *= 2
    assert audited(script)["requests"] == 2


def test_a_copy_completes_the_output_of_its_original():
    parent = warm()
    fork = fork_of(parent, 1).prompt().reply()
    replies(parent)[-1]["message"]["usage"]["output_tokens"] = 1
    assert audited(parent, fork)["tokens"]["output"] == 900


@pytest.mark.parametrize("copies", ["zeroed", "absent"])
def test_a_first_request_follows_on_from_another_file(copies):
    parent = warm()
    fork = fork_of(parent, 1)
    for row in replies(fork):
        row["message"]["usage"] = {"input_tokens": 0, "output_tokens": 0}
    if copies == "absent":
        fork.rows.clear()
    audit = audited(parent, fork.prompt(2 * HOUR_S).reply(read=0))
    assert (audit["requests"], causes(audit)) == (3, [("expired", 0.95)])
    assert causes(warmline_json("show", fork.session)) == [("expired", 0.95)]


def test_a_transcript_that_is_made_again_adds_to_its_record():
    script = expired()
    audited(script)
    script.rows.clear()
    for _ in range(2):
        audit = audited(script) if script.rows else audited(script.prompt(2 * HOUR_S).reply(read=0))
        assert (audit["requests"], len(audit["collapses"])) == (5, 2)
    assert counts(script.prompt().reply()) == [6]
    assert warmline_json("audit", script.save(config()))["requests"] == 2


def test_a_transcript_that_is_rewritten_replaces_its_record():
    script, other = expired(1), warm(2)
    audited(script)
    script.save(config()).write_text(other.text())
    assert audited()["requests"] == 2


def test_a_rewind_past_a_compaction_expects_the_old_prefix():
    script = warm()
    tip = script.tip
    script.compact(100_000).tip = tip
    assert causes(audited(script.prompt(2 * HOUR_S).reply(read=0))) == [("expired", 0.95)]


def test_a_subagent_belongs_to_its_sessions_project():
    main = warm()
    audit = audited(main, expired(1, parent=main, cwd="/code/app/web"))
    assert audit["collapses"][0]["project"] == main.cwd
    assert [g["name"] for g in warmline_json("audit", "--by", "project")["groups"]] == [main.cwd]


def test_a_subagents_request_makes_its_session_the_latest():
    main = warm(1, at=1_700_000_000)
    audited(main, warm(2, at=main.at + 100), warm(3, parent=main, at=main.at + 200))
    assert warmline_json("show")["session"] == main.session
