import pytest

from tests.support.agents import MARKER, MODEL, TOOLS, Agent
from tests.support.cache import weighing
from tests.support.command import warmline, warmline_json
from warmline.providers.registry import PriceBook

DEPLOY = {"name": "deploy", "input_schema": {"type": "object"}}


@pytest.fixture(autouse=True)
def the_audit_agrees(world):
    yield
    live = [(each.cause, each.lost_tokens, each.evidence) for each in world.collapses]
    audited = warmline_json("audit")["collapses"]
    assert [(each["cause"], each["lost_tokens"], each["evidence"]) for each in audited] == live


@pytest.mark.parametrize("say", ["Use build.", "Hello."])
@pytest.mark.parametrize(
    ("change", "cause", "evidence"),
    [
        ({"tools": [*TOOLS, DEPLOY]}, "tools_changed", "tool deploy added"),
        ({"system": "It is 12:01."}, "system_changed", "system block 1 changed at character 11"),
        ({"model": "claude-opus-4-8"}, "model_changed", f"model {MODEL} → claude-opus-4-8"),
        ({"output_config": {"effort": "low"}}, "setting_changed", "effort default → low"),
    ],
)
def test_a_changed_request_is_named(world, say, change, cause, evidence):
    agent = world.agent(say=say, system="It is 12:00.")
    agent.options |= change
    agent.answer()
    assert [(each.cause, each.evidence) for each in world.collapses] == [(cause, evidence)]


@pytest.mark.parametrize("say", ["Use build.", "Tell me at length."])
def test_an_edited_history_is_still_the_same_conversation(world, say):
    world.api.replies["at length"] = [{"type": "text", "text": "It is a long story. " * 5}]
    agent = world.agent(say=say)
    agent.messages[0]["content"] = f"Trimmed, it {weighing(60_000)}."
    agent.answer()
    world.sleep(600)
    [collapse] = world.collapses
    assert collapse.cause == "history_rewritten"
    assert collapse.evidence.startswith("message 1 rewritten")
    assert collapse.lost_tokens == pytest.approx(60_000, rel=0.01)
    assert not world.api.beats


def test_an_expiry_is_priced_logged_and_says_why_no_beat_was_sent(world, caplog):
    agent = world.agent(thinking={"type": "enabled", "budget_tokens": 1024})
    world.sleep(400)
    agent.answer()
    [collapse] = world.collapses
    lost = world.api.calls[0].written
    assert (collapse.cause, collapse.lost_tokens) == ("expired", lost)
    assert collapse.cost_usd == pytest.approx(PriceBook().price(MODEL).rewrite_usd(lost, 300))
    assert "token budget" in collapse.evidence
    [record] = [each for each in caplog.records if hasattr(each, "collapse")]
    assert (record.levelname, record.collapse) == ("WARNING", collapse)
    assert [each["cause"] for each in warmline_json("log")["collapses"]] == ["expired"]


def test_a_return_after_the_beats_stopped_is_timed_from_the_last(world):
    warmline("config", "set", "max_beats", "1")
    agent = world.agent()
    world.sleep(900)
    agent.answer()
    assert "since the last beat" in world.collapses[0].evidence
    assert world.totals.saved_usd == 0


def test_a_loss_with_no_difference_is_unexplained(world):
    agent = world.agent()
    world.api.cache.entries.clear()
    agent.answer()
    assert [each.cause for each in world.collapses] == ["unexplained"]


def test_a_sample_that_goes_its_own_way_is_not_taken_for_a_resumed_session(world):
    agent = world.agent()
    world.client.messages.create(**agent.request)  # a second sample, which goes on waiting
    world.api.cache.entries.clear()
    agent.answer()
    [collapse] = world.collapses
    assert (collapse.cause, "likely" in collapse.evidence) == ("unexplained", False)


def test_a_change_after_the_last_marker_is_not_blamed(world):
    def ask(question):
        document = {"type": "text", "text": weighing(50_000), "cache_control": MARKER}
        content = [document, {"type": "text", "text": question}]
        request = Agent(world.client, cache_control=None).request
        world.client.messages.create(
            **request | {"messages": [{"role": "user", "content": content}]}
        )

    ask("Who?")
    ask("Where?")
    world.sleep(400)
    ask("When?")
    assert [each.cause for each in world.collapses] == ["expired"]


def test_a_marker_that_moves_along_is_no_change(world):
    agent = Agent(world.client, cache_control=None)
    first = {"type": "text", "text": agent.messages[0]["content"], "cache_control": MARKER}
    agent.messages[0]["content"] = [first]
    agent.ask()
    del first["cache_control"]
    agent.add(agent.reply, "Use build.")
    agent.messages[-1]["content"][-1]["cache_control"] = MARKER
    agent.ask()
    world.sleep(290)
    assert (len(world.api.beats), world.collapses) == (1, [])


def test_agents_that_open_with_the_same_words_are_not_mistaken_for_each_other(world):
    for role in ("writer", "critic"):
        agent = Agent(world.client, system=f"You are the {role}. It {weighing(50_000)}.")
        agent.messages = [{"role": "user", "content": "Begin."}]
        agent.ask()
        agent.answer()
    assert not world.collapses


def test_the_request_after_a_compaction_is_a_rebuild(world):
    agent = world.agent(extra_body={"compaction": {}})
    agent.options["extra_body"] = None
    agent.messages[0]["content"] = f"A summary that {weighing(20_000)}."
    agent.answer()
    assert not world.collapses


@pytest.mark.parametrize(
    "system", [None, [{"type": "text", "text": weighing(5000), "cache_control": MARKER}]]
)
def test_a_marker_that_is_dropped_is_named(world, system):
    agent = world.agent(system=system)
    agent.options["cache_control"] = None
    world.api.cache.entries.clear()
    agent.answer()
    [collapse] = world.collapses
    assert (collapse.cause, collapse.evidence) == (
        "setting_changed",
        "cache_control marker removed",
    )


def test_context_editing_is_named_only_when_it_clears_more(world):
    edit = {"type": "clear_tool_uses_20250919", "cleared_input_tokens": 40_000}
    agent = world.agent()
    world.api.amend = lambda message: message.update(context_management={"applied_edits": [edit]})
    for _ in range(2):
        world.api.cache.entries.clear()
        agent.answer()
    edited, later = world.collapses
    assert (edited.cause, later.cause) == ("history_rewritten", "unexplained")
    assert edited.evidence == "context editing cleared 40k tokens"


def test_a_turn_that_adds_more_blocks_than_the_lookback_spans_is_suspected(world):
    agent = world.agent(say="Hello.")
    agent.answer([{"type": "text", "text": f"Page {number}."} for number in range(25)])
    assert "likely the lookback limit" in world.collapses[0].evidence


def test_going_from_five_minutes_to_an_hour_is_named(world):
    agent = world.agent()
    agent.options["cache_control"] = {**MARKER, "ttl": "1h"}
    agent.answer("Use build.")
    world.sleep(3600)
    assert [(each.cause, each.evidence) for each in world.collapses] == [
        ("setting_changed", "TTL 5m → 1h")
    ]
    assert [beat.outcome for beat in world.beats] == ["hit"]
