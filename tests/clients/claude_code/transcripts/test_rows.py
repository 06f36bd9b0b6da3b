"""Each request is counted once and in full, however the client or a gateway logged it."""

import json
from copy import deepcopy

import pytest

from tests.support.command import warmline_json
from tests.support.histories import HOUR_S, audited, causes, config, expired, warm
from warmline.clients.claude_code.transcripts.demo import Script, tool_call
from warmline.clients.registry import open_history
from warmline.core.timing import QUARTER_S
from warmline.history.digest import TIER_TOPS
from warmline.providers.price_tables import ANTHROPIC_PRICES, GOOGLE_PRICES, OPENAI_PRICES

TOKENS = {"input": 8, "cache_read": 200_000, "cache_write": 202_000, "output": 1200}


def assert_as_clean(audit):
    assert (audit["requests"], audit["tokens"]) == (4, TOKENS)
    assert causes(audit) == [("expired", 0.95)]


def replies(script):
    return [row for row in script.rows if row["type"] == "assistant"]


def split_into_blocks(script):
    for row in replies(script):
        early = deepcopy(row)
        early["uuid"] = row["parentUuid"] = script.new_id()
        early["message"]["usage"]["output_tokens"] = 1
        script.rows.insert(script.rows.index(row), early)


@pytest.mark.parametrize("message_id", [None, "msg_same", "msg_" + "0" * 24])
@pytest.mark.parametrize("has_request_ids", [True, False])
def test_a_reply_of_several_rows_is_one_request(message_id, has_request_ids):
    script = expired()
    for row in replies(script):
        row["message"]["id"] = message_id or row["message"]["id"]
        row["requestId"] = row["requestId"] if has_request_ids else None
    split_into_blocks(script)
    assert_as_clean(audited(script))


def test_a_gateways_constant_id_does_not_merge_sessions():
    scripts = [warm(1), warm(2)]
    for row in replies(scripts[0]) + replies(scripts[1]):
        row["message"]["id"], row["requestId"] = "msg_same", None
    assert audited(*scripts)["requests"] == 4


def test_a_tool_result_between_the_rows_of_a_reply_does_not_split_it():
    script = warm().prompt().reply(content=[tool_call("Read")])
    first = script.rows[-1]
    script.tool_result().add("assistant", message=first["message"], requestId=first["requestId"])
    assert audited(script.tool_result().reply())["requests"] == 4


def test_rows_written_twice_count_once():
    script = expired()
    script.rows *= 2
    assert_as_clean(audited(script))


def test_a_fork_is_billed_only_for_its_own_requests_and_follows_on_from_the_copies():
    original, fork = expired(), expired()
    fork.session = fork.new_id()
    for row in fork.rows:
        row["sessionId"] = fork.session
    audit = audited(original, fork.prompt(2 * HOUR_S).reply(read=0))
    assert audit["requests"] == 5
    assert [each["session"] for each in audit["collapses"]] == [original.session, fork.session]


def test_a_side_question_that_replays_its_parent_adds_nothing():
    main = expired()
    aside = Script(1, parent=main)
    for row in deepcopy(main.rows):
        aside.rows.append(row | {"isSidechain": True, "agentId": aside.agent, "requestId": "other"})
    audit = audited(main, aside)
    assert_as_clean(audit)
    assert audit["collapses"][0]["thread"] == "main"


@pytest.mark.parametrize("has_own_file", [True, False])
def test_a_subagent_that_is_relayed_in_progress_rows_counts_once(has_own_file):
    main = Script(1)
    agent = expired(parent=main)
    for row in agent.rows:
        main.add(
            "progress", data={"type": "agent_progress", "agentId": agent.agent, "message": row}
        )
    main.tool_result(toolUseResult={"usage": {"input_tokens": 5}, "totalTokens": 5})
    audit = audited(main, *[agent] * has_own_file)
    assert_as_clean(audit)
    assert audit["collapses"][0]["thread"] == agent.agent


def test_workflow_subagents_are_found_however_deep():
    path = expired(parent=Script(1)).save(config())
    (path.parent / "workflows" / "run").mkdir(parents=True)
    path.rename(path.parent / "workflows" / "run" / path.name)
    assert_as_clean(audited())


@pytest.mark.parametrize("model", ["<synthetic>", "claude-sonnet-4-6"])
def test_zero_usage_is_no_request_switch_or_renewal(model):
    script = warm().prompt(2 * HOUR_S - 60)
    usage = {
        "input_tokens": 0,
        "cache_creation_input_tokens": 0,
        "cache_creation": {"ephemeral_5m_input_tokens": 9},
    }
    script.add("assistant", message={"id": "msg_0", "model": model, "usage": usage})
    assert_as_clean(audited(script.prompt(60).reply(read=0).prompt().reply()))


def iteration(kind, read, written, model=None, uncached=0):
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"type": kind, "model": model, "input_tokens": uncached, "output_tokens": 100, **counts}


def test_an_advisor_is_billed_at_its_own_price_and_hides_no_collapse():
    passes = [
        iteration("message", 0, 100_000),
        iteration("advisor_message", 0, 0, "claude-fable-5", uncached=1_000_000),
        iteration("message", 100_000, 0),
    ]
    script = warm().prompt().reply(0, usage={"iterations": passes}).prompt().reply()
    assert causes(audited(script)) == [("unexplained", 0.95)]
    groups = {each["name"]: each for each in warmline_json("audit", "--by", "model")["groups"]}
    assert (groups["claude-fable-5"]["bill_usd"], groups["claude-opus-4-6"]["requests"]) == (
        10.005,
        4,
    )


@pytest.mark.parametrize(("output", "read"), [(2, 299_000), (0, 199_000)])
def test_a_refused_attempt_is_billed_only_if_it_produced_output(output, read):
    refused = iteration("message", 100_000, 0, "claude-fable-5") | {"output_tokens": output}
    passes = [refused, iteration("fallback_message", 100_000, 0, "claude-opus-4-8")]
    script = warm(model="claude-fable-5").prompt()
    assert audited(script.reply(usage={"iterations": passes}))["tokens"]["cache_read"] == read


def test_tallies_never_straddle_a_change_of_price():
    prices = ANTHROPIC_PRICES | OPENAI_PRICES | GOOGLE_PRICES
    for since, above_tokens, *_ in (row for rows in prices.values() for row in rows):
        assert since % QUARTER_S == 0
        assert above_tokens in (0, *TIER_TOPS)


@pytest.mark.parametrize(
    ("fields", "trigger"),
    [
        ({}, "prompt"),
        ({"origin": {"kind": "human"}}, "prompt"),
        ({"origin": {"kind": "task-notification"}}, "other"),
        ({"text": "<teammate-message>hi"}, "other"),
        ({"isMeta": True}, "other"),
    ],
)
def test_only_a_persons_prompt_is_a_prompt(fields, trigger):
    Script().prompt(**fields).reply(content=[tool_call("Read")]).tool_result().reply().save(
        config()
    )
    with open_history() as history:
        seen = [(each.trigger, each.waits_on, each.tools) for each in history.requests()]
    assert seen == [(trigger, "tool", ("Read",)), ("tool_result", "user", ())]


def respelled(lines, **options):
    return [json.dumps(json.loads(line), **options).encode() + b"\n" for line in lines]


ODD_ROW = b'{"type":"new","uuid":7,"message":"hi","data":[1],"version":3,"timestamp":"soon"}\n'
DAMAGE = {
    "sorted keys and spaces": (lambda lines: respelled(lines, sort_keys=True), 0, 0),
    "CRLF and blank lines": (lambda lines: [each[:-1] + b"\r\n\r\n" for each in lines], 0, 0),
    "a byte order mark": (lambda lines: [b"\xef\xbb\xbf", *lines], 0, 0),
    "no last newline": (lambda lines: [*lines[:-1], lines[-1][:-1]], 0, 0),
    "an unfinished line": (lambda lines: [*lines, lines[-1][:200] + b"\xe4\xb8"], 0, 0),
    "an unknown row": (lambda lines: [ODD_ROW, *lines], 0, 0),
    "an odd field": (
        lambda lines: [b'{"effort":{},"origin":"x",' + each[1:] for each in lines],
        0,
        0,
    ),
    "times without a zone": (lambda lines: [each.replace(b'Z"', b'"') for each in lines], 0, 0),
    "half an emoji": (lambda lines: [each.replace(b'ok"', b'\\ud83d"') for each in lines], 0, 0),
    "bytes that are not UTF-8": (
        lambda lines: [each.replace(b"go", b"\xff") for each in lines],
        0,
        0,
    ),
    "runs of NUL": (lambda lines: [b"\0" * 99 + each for each in lines], 0, 0),
    "joined records": (lambda lines: [each[:-1] for each in lines] + [b"\n"], 0, 0),
    "a reply before its prompt": (lambda lines: [*lines[:4], lines[5], lines[4], *lines[6:]], 0, 0),
    "a huge line": (
        lambda lines: [each.replace(b"go on", b"k" * 3_000_000) for each in lines],
        0,
        0,
    ),
    "a stump before a record": (lambda lines: [*lines[:4], lines[4][:90], *lines[5:]], 0, 1),
    "a cut line": (lambda lines: [*lines[:4], lines[4][:90] + b"\n", *lines[5:]], 1, 0),
    "lines that are no objects": (lambda lines: [b"null\n[1]\ntext\n", *lines], 3, 0),
    "endless nesting": (lambda lines: [b'{"a":' * 50_000 + b"\n", *lines], 1, 0),
    "a count that is no number": (
        lambda lines: [*lines, lines[-1].replace(b":300", b':"many"')],
        1,
        0,
    ),
}


@pytest.mark.parametrize(("damage", "skipped", "repaired"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_repaired_or_counted(damage, skipped, repaired):
    path = expired().save(config())
    path.write_bytes(b"".join(damage(path.read_bytes().splitlines(keepends=True))))
    audit = audited()
    assert_as_clean(audit)
    assert (audit["skipped_lines"], audit["repaired_lines"]) == (skipped, repaired)
    assert len(audit["damaged_transcripts"]) == bool(skipped or repaired)
