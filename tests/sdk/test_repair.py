"""With repair on, warmline owns the caching, and the model reads what the program wrote."""

import asyncio
import copy
import random

import anthropic
import pytest

from tests.support.agents import MARKER, MODEL, Agent
from tests.support.bill import bill_usd
from tests.support.cache import has_bad_markers
from tests.support.command import warmline
from tests.support.programs import (
    HOUR,
    Step,
    call_to,
    coding_agent,
    extraction,
    help_desk,
    jury,
    plain_bill_usd,
    play,
    request,
    text,
    tool,
)
from warmline.core.reasons import Reason
from warmline.sdk import keep_warm
from warmline.sdk.prompts import Prompt
from warmline.sdk.repair import Repairer
from warmline.wording.quantities import dollars

UNMARKED = {"head": None, "tail": None}


@pytest.fixture
def client(world):
    with keep_warm(anthropic.Anthropic(**world.options), repair=True) as client:
        yield client


def markers_of(value):
    if isinstance(value, list):
        return [marker for each in value for marker in markers_of(each)]
    if not isinstance(value, dict):
        return []
    own = [value["cache_control"]] if "cache_control" in value else []
    return own + markers_of(list(value.values()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "fault", "mended"),
    [
        (coding_agent, UNMARKED, {"head": HOUR}),
        (coding_agent, {"tail": None}, {"head": HOUR}),
        (coding_agent, {"shuffles": True}, {"head": HOUR}),
        (coding_agent, {"notes": 22}, {"head": HOUR}),
        (coding_agent, {"head": HOUR, "tail": HOUR, "tasks": 5}, {"head": HOUR, "tasks": 5}),
        (help_desk, {"head": None}, {"head": HOUR}),
        (extraction, {}, {"tail": None}),
        (extraction, {"forced": True}, {"forced": True, "tail": None}),
    ],
)
def test_repair_gets_most_of_an_experts_saving_and_books_no_more(
    world, client, program, fault, mended
):
    steps = program(**fault)
    play(world, client, steps)
    saved_usd = plain_bill_usd(steps) - bill_usd(world.api.calls)
    assert saved_usd > 0.75 * (plain_bill_usd(steps) - plain_bill_usd(program(**mended)))
    assert 0.9 * saved_usd < world.totals.net_usd <= saved_usd + 1e-9
    assert f"repair saved {dollars(world.totals.repair_usd)}" in " ".join(
        warmline("log").stdout.split()
    )


def chats_with_a_break():
    steps = []
    for chat in range(3):
        messages = []
        for turn in range(5):
            messages = [*messages, {"role": "user", "content": [text(f"{chat} {turn}", 5000)]}]
            body = request(messages, HOUR, tools=[tool("search"), tool("fetch")])
            at = chat + 20 * turn + 1400 * (turn == 4)
            steps.append(Step(at, body, reply := text(f"reply {chat} {turn}", 30)))
            messages = [*messages, {"role": "assistant", "content": [reply]}]
    return sorted(steps, key=lambda step: step.at)


def agents_and_then_a_batch():
    steps = coding_agent(tasks=4, turns=2, **UNMARKED)
    for number in range(20):
        document = [{"role": "user", "content": [text(f"document {number}", 15_000)]}]
        body = steps[0].body | {"messages": document}
        steps.append(Step(3000 + 60 * number, body, text("summary", 5)))
    return steps


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        chats_with_a_break(),
        agents_and_then_a_batch(),
        coding_agent(turns=3, slow_turns=(0, 1), **UNMARKED),
        extraction(every_s=0.1),
        coding_agent(tasks=1, turns=9, slow_turns=range(9), head=HOUR, tail=HOUR),
        coding_agent(head=HOUR),
    ],
    ids=[
        "an hour that pays",
        "a change of work",
        "only slow tools",
        "a burst",
        "an hour for slow tools",
        "an hour for the system prompt",
    ],
)
def test_repair_raises_no_bill_and_is_not_advised_again(world, client, steps):
    play(world, client, steps)
    saved_usd = plain_bill_usd(steps) - bill_usd(world.api.calls)
    assert -1e-9 < saved_usd > world.totals.net_usd - 1e-9
    assert "--repair" not in warmline("audit").stdout + warmline("backtest").stdout


def test_cold_parallel_calls_wait_for_the_first_and_read_what_it_writes(world, client):
    play(world, client, jury(cases=1), aftermath_s=0)
    assert [call.read > 10_000 for call in world.api.calls] == [False] + [True] * 5


def test_a_call_is_held_back_only_so_long_and_not_at_all_once_the_first_has_failed(
    world, monkeypatch
):
    async def ask_all(steps):
        options = {**world.options, "max_retries": 0}
        async with keep_warm(anthropic.AsyncAnthropic(**options), repair=True) as client:
            calls = (client.messages.create(**step.body) for step in steps)
            await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 5)

    world.api.fault = lambda call: None if world.api.calls else 500
    asyncio.run(ask_all(jury(cases=1)))
    assert [call.status for call in world.api.calls] == [500] + [200] * 5

    monkeypatch.setattr("warmline.sdk.repair.HOLD_BACK_S", 0.1)
    world.api.cache.first_token_s = 1.5
    asyncio.run(ask_all(jury(cases=2)[6:]))
    assert not any(call.read for call in world.api.calls[6:])


def test_a_refused_repair_is_sent_again_as_written_and_soon_given_up(world, client, caplog):
    world.api.fault = lambda call: 400 if markers_of(call.body) else None
    steps = coding_agent(tasks=1, **UNMARKED)
    play(world, client, steps, aftermath_s=0)
    assert [call.body for call in world.api.calls if call.usage] == [step.body for step in steps]
    assert [call.status for call in world.api.calls] == [400, 200] * 2 + [200] * 4
    assert "refused a repaired request" in caplog.text


def test_a_refusal_that_is_the_programs_own_reaches_it(world, client):
    world.api.fault = lambda call: 400
    with pytest.raises(anthropic.BadRequestError):
        client.messages.create(**coding_agent(**UNMARKED)[0].body)


def test_an_hour_is_picked_where_no_beat_can_bridge_the_pauses(world, client):
    steps = coding_agent(tasks=2, slow_turns=range(6))
    for step in steps:
        step.body |= {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    play(world, client, steps)
    assert markers_of(world.api.calls[-1].body)[-1] == HOUR
    assert not world.api.beats
    assert bill_usd(world.api.calls) < 0.6 * plain_bill_usd(steps)


def test_tools_keep_the_order_that_signed_thinking_was_made_with(world, client):
    first, second = coding_agent(tasks=2, turns=2, shuffles=True)[::3]
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    second.body["messages"][1]["content"].insert(0, thinking)
    assert first.body["tools"] != second.body["tools"]
    play(world, client, [first, second], aftermath_s=0)
    names = [
        [each["name"] for each in body["tools"]] for body in (second.body, world.api.calls[-1].body)
    ]
    assert names[0] == names[1]


@pytest.mark.parametrize(
    "options",
    [
        {"extra_body": {"thread": {"type": "create"}}},
        {"extra_headers": {"Authorization": "Bearer sk-ant-oat01-made-up"}},
    ],
)
def test_what_a_change_could_break_is_left_alone(world, client, options):
    client.messages.create(**coding_agent(**UNMARKED)[0].body, **options)
    assert not markers_of(world.api.calls[0].body)


def test_observing_outranks_repair(world, monkeypatch):
    monkeypatch.setenv("WARMLINE_OBSERVE_ONLY", "1")
    with keep_warm(anthropic.Anthropic(**world.options), repair=True) as client:
        Agent(client, system=text("rules", 5000)["text"], cache_control=None).ask()
    assert not markers_of(world.api.calls[0].body)


def meaning(value):
    """What the model reads: no markers, and a bare string as the text block that it stands for."""
    if isinstance(value, list):
        return [meaning(each) for each in value]
    if not isinstance(value, dict):
        return value
    read = {}
    for key, each in value.items():
        is_bare = key in ("content", "system") and isinstance(each, str)
        if key in ("input", "input_schema"):
            read[key] = repr(each)
        elif key != "cache_control":
            read[key] = meaning([{"type": "text", "text": each}] if is_bare else each)
    return read


def random_requests(rng):
    """One program's requests, with markers anywhere, and blocks that can take none."""

    def marked(block):
        return block | ({"cache_control": rng.choice([MARKER, HOUR])} if rng.random() < 0.2 else {})

    def words():
        return text(rng.randrange(6), rng.choice([0, 5, 700, 3000]))

    def user_content():
        image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
        result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [marked(words())]}
        blocks = [marked(rng.choice([words(), words(), image, result])) for _ in range(30)]
        return rng.choice([text(1, 900)["text"], blocks[:1], blocks[:3], blocks])

    def reply():
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": str(rng.random())}
        call = call_to("a", 1) | {"input": {"b": 1, "cache_control": "data", "a": 2}}
        return rng.choice([[words()], [thinking, call], [words(), thinking]])

    tools = [tool("a"), marked(tool("b")), tool("c") | {"defer_loading": True}][: rng.randrange(4)]
    system, messages = rng.choice([None, "Be brief.", [marked(words()), marked(words())]]), []
    for _ in range(12):
        messages = messages[: rng.choice([0, 99, 99, 99])]
        messages = [*messages, {"role": "user", "content": user_content()}]
        body = {"model": MODEL, "max_tokens": 9, "tools": rng.sample(tools, len(tools))}
        prefill = [{"role": "assistant", "content": reply()}]
        sent = messages + prefill * (rng.random() < 0.1)
        yield marked(body | {"messages": sent} | ({"system": system} if system else {}))
        messages = messages + prefill


@pytest.mark.parametrize("seed", range(40))
def test_a_repaired_request_is_valid_and_means_the_same(seed):
    rng, repairer, now, edits = random.Random(seed), Repairer(), 0, 0
    for body in random_requests(rng):
        now += rng.choice([1, 30, 400, 4000])
        written, obstacle = copy.deepcopy(body), rng.choice([None, Reason.MEMORY_FULL])
        repair = repairer.plan(body, lambda each: Prompt(each, []), obstacle, now)
        if not (repair and repair.edit):
            continue
        repaired, edits = repair.edit.apply(body), edits + 1
        assert body == written
        assert not has_bad_markers(repaired)
        assert not any("cache_control" in t and "defer_loading" in t for t in repaired["tools"])
        assert Prompt(repaired, []).markers == repair.prompt.markers
        before, after = meaning(written), meaning(repaired)
        for each in (before, after):
            each["tools"].sort(key=repr)
        assert after == before
    assert edits
