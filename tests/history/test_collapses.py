"""The rules for collapses and their causes, from transcript to verdict."""

import pytest

from tests.support.histories import HOUR_S, audited, causes, expired, record_beat, warm
from warmline.clients.claude_code.transcripts.demo import Script, tool_call
from warmline.core.thread import BeatOutcome

TOOLS = {"tools": [{"name": "Read"}]}


def test_a_gap_past_the_ttl_is_an_expiry():
    (collapse,) = audited(expired())["collapses"]
    assert (collapse["cause"], collapse["lost_tokens"], collapse["cost_usd"]) == (
        "expired",
        100_000,
        0.95,
    )
    assert collapse["evidence"] == "2h since the last request, on a 1h TTL"


@pytest.mark.parametrize(
    ("cached", "short", "is_collapse"),
    [(100_000, 5000, False), (100_000, 5001, True), (10_000, 1999, False), (10_000, 2000, True)],
)
def test_a_collapse_is_short_by_over_5_percent_and_2000_tokens(cached, short, is_collapse):
    script = Script().prompt().reply(cached).prompt().reply(read=cached - short)
    assert len(audited(script)["collapses"]) == is_collapse


def test_no_more_can_be_lost_than_the_prompt_holds():
    (collapse,) = audited(warm().prompt().reply(-60_000, read=0))["collapses"]
    assert collapse["lost_tokens"] == 40_002


def test_the_ttl_runs_from_the_start_of_a_slow_request():
    script = warm(ttl="5m").prompt()
    script.at += 240
    assert causes(audited(script.reply(0).prompt(120).reply(read=0))) == [("expired", 0.575)]


def test_the_recorded_start_beats_that_of_the_prompt():
    script = warm(ttl="5m").prompt()
    script.at += 400  # a slow hook
    assert causes(audited(script.send(TOOLS, [], {}).reply(read=0))) == [("expired", 0.575)]


@pytest.mark.parametrize(("ttl", "cause"), [("5m", "expired"), ("1h", "unexplained")])
def test_the_ttl_is_that_of_the_latest_write(ttl, cause):
    script = warm(ttl="1h" if ttl == "5m" else "5m")
    script.ttl = ttl
    script.prompt().reply().prompt().reply(0).prompt().reply(usage={"cache_creation": None})
    assert causes(audited(script.prompt(600).reply(read=0)))[0][0] == cause


def test_a_beat_that_hit_restarts_the_clock():
    script = warm()
    record_beat(script, script.at + 3500)
    audit = audited(script.prompt(7000).reply(read=0))
    assert causes(audit) == [("unexplained", 0.95)]
    assert "58m 20s since the last beat" in audit["collapses"][0]["evidence"]


@pytest.mark.parametrize("outcome", [BeatOutcome.FAILED, BeatOutcome.UNCONFIRMED])
def test_a_beat_that_did_not_hit_restarts_nothing(outcome):
    script = warm()
    record_beat(script, script.at + 3500, outcome)
    assert causes(audited(script.prompt(7000).reply(read=0))) == [("expired", 0.95)]


def test_a_label_names_a_loss_but_does_not_prove_one():
    script = warm().prompt().reply(0, label="tools_changed")
    script.prompt().reply(0, read=0, label="system_changed")
    script.prompt().reply(0, read=0, label="previous_message_not_found")
    assert causes(audited(script)) == [("system_changed", 0.95), ("unexplained", 0.95)]


def test_a_diff_outranks_a_label_and_the_clock_and_all_are_given():
    script = Script().prompt().send(TOOLS, ["a", "b"], {}).reply(99_000)
    base = script.rows[-2]["id"]
    script.prompt().send(TOOLS, ["c", "d"], {}, base=base, keep=2).reply()
    script.prompt(2 * HOUR_S).send(TOOLS, ["a", "b", "x", "d", "e"], {})
    (collapse,) = audited(script.reply(read=0, label="system_changed"))["collapses"]
    assert collapse["cause"] == "history_rewritten"
    assert collapse["evidence"] == (
        "message 3 rewritten; the server says system_changed; "
        "2h since the last request, on a 1h TTL"
    )


def test_the_clock_outranks_a_change_that_may_be_harmless():
    script = Script().prompt().send(TOOLS, [], {}).reply(99_000)
    script.prompt(2 * HOUR_S).send(TOOLS, [], {"betas": ["new"]}).reply(read=0)
    assert causes(audited(script))[0][0] == "expired"


def test_changed_fields_are_causes_priced_as_the_new_request_was():
    script = warm(model="claude-opus-5").prompt().reply(0, effort="high")
    script.prompt().reply(0, read=0, effort="low").prompt().reply(
        0, read=0, usage={"speed": "fast"}
    )
    script.model = "claude-sonnet-4-6"
    audit = audited(script.prompt().reply(0, read=0))
    assert causes(audit) == [
        ("setting_changed", 0.95),
        ("setting_changed", 1.9),
        ("model_changed", 0.57),
    ]
    assert [each["evidence"] for each in audit["collapses"][:2]] == [
        "effort high → low",
        "speed standard → fast",
    ]


def resume(script):
    script.add("attachment", attachment={"type": "hook_success", "hookEvent": "SessionStart"})


@pytest.mark.parametrize(
    ("suspect", "happen"),
    [
        ("resume", resume),
        ("upgrade", lambda s: setattr(s, "version", "2.1.359")),
        ("microcompaction", lambda s: s.add("system", subtype="microcompact_boundary")),
        ("skill", lambda s: s.prompt().reply(content=[tool_call("Skill")]).tool_result()),
        ("mode_change", lambda s: s.prompt(permissionMode="plan").prompt(permissionMode="auto")),
        ("midnight", lambda s: s.add("attachment", attachment={"type": "date_change"})),
        ("lookback", lambda s: [s.prompt(0) for _ in range(20)]),
        ("interrupt", lambda s: s.prompt(text="[Request interrupted by user]")),
    ],
)
def test_what_came_between_is_a_suspect_and_not_a_cause(suspect, happen):
    script = warm()
    happen(script)
    (collapse,) = audited(script.prompt().reply(read=16_000))["collapses"]
    assert (collapse["cause"], collapse["suspects"]) == ("unexplained", [suspect])
    assert collapse["evidence"].startswith(
        "only the first 16k read: tools, system or the first messages; likely"
    )


def test_the_old_line_coming_back_points_at_the_server():
    script = warm().prompt().reply(read=0).prompt().reply(read=100_000)
    (collapse,) = audited(script)["collapses"]
    assert collapse["suspects"] == ["server"]
    assert "nothing read: tools or system" in collapse["evidence"]


def test_a_compaction_and_a_first_request_are_rebuilds():
    audit = audited(warm().compact(30_000).prompt().reply(read=0))
    assert audit["collapses"] == []
    assert [each["reason"] for each in audit["rebuilds"]] == ["first_request", "compaction"]


def test_a_rewind_expects_only_its_own_branch():
    script = warm()
    fork_point = script.tip
    script.prompt().reply(60_000)
    script.tip = fork_point
    assert audited(script.prompt().reply(read=100_000))["collapses"] == []


def without_writes(*prompts):
    script = Script(model="glm-5")
    for uncached, read in prompts:
        usage = {"input_tokens": uncached, "cache_creation_input_tokens": 0, "cache_creation": None}
        script.prompt(HOUR_S).reply(read=read, usage=usage)
    return script


def test_an_endpoint_that_reports_no_writes_is_audited():
    (collapse,) = audited(without_writes((99_000, 0), (1000, 99_000), (101_000, 0)))["collapses"]
    assert (collapse["cause"], collapse["lost_tokens"], collapse["cost_usd"]) == (
        "unexplained",
        100_000,
        None,
    )


@pytest.mark.parametrize(("read", "collapses"), [(30_000, 0), (29_900, 1), (30_100, 1)])
def test_new_tokens_that_a_gateway_counts_twice_are_not_lost(read, collapses):
    script = without_writes((20_000, 0), (20_001, 20_000), (12_000, read))
    assert len(audited(script)["collapses"]) == collapses


def test_an_endpoint_that_never_caches_loses_nothing():
    assert audited(without_writes((99_000, 0), (100_000, 0)))["collapses"] == []
