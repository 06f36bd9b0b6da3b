"""A booked saving is held against the same requests, billed again by a cache that had no beats."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.agents import MARKER, MODEL, Agent
from tests.support.bill import bill_usd, twin_bill_usd
from tests.support.cache import PromptCache, weighing
from tests.support.client import wait_for
from warmline.providers.registry import PriceBook
from warmline.sdk import conversation, finish, hold
from warmline.store import ledger

PRICE = PriceBook().price(MODEL)
HOUR = {**MARKER, "ttl": "1h"}
ROUNDING_USD = 1e-9


def text(words, marker=None):
    return {"type": "text", "text": words} | ({"cache_control": marker} if marker else {})


def cost_usd(usage):
    return (
        usage["cache_read_input_tokens"] * PRICE.cache_read
        + usage["cache_creation"]["ephemeral_5m_input_tokens"] * PRICE.cache_write_short
        + usage["cache_creation"]["ephemeral_1h_input_tokens"] * PRICE.cache_write_long
    ) / 1e6


def real_savings(world):
    """Dollars, by when each request arrived."""
    unbeaten = PromptCache()
    return {
        call.start: cost_usd(unbeaten.bill(call.body, call.start)) - cost_usd(call.usage)
        for call in world.api.calls
        if call.usage and not call.is_beat
    }


def really_saved_usd(world):
    return sum(real_savings(world).values())


def overstated_returns(world):
    """In a total, one saving that is too low would hide another that is too high."""
    real = real_savings(world)
    return [
        gap
        for gap in world.read(ledger.returns_where, "saved_usd > 0")
        if gap.saved_usd > real[min(at for at in real if at >= gap.end)] + ROUNDING_USD
    ]


def assert_booked_exactly(world, tokens):
    assert world.totals.saved_usd == pytest.approx(really_saved_usd(world))
    assert world.totals.saved_usd == pytest.approx(PRICE.rewrite_usd(tokens, 300), rel=0.02)


def branch(agent):
    other = copy.copy(agent)
    other.messages = list(agent.messages)
    return other


def play(world, seed):
    """Conversations that branch, retry, wait and end at random, marked in the usual ways."""
    rng = random.Random(seed)
    shared = [(30_000, MARKER), (30_000, HOUR), (5, MARKER), (30_000, None), (5, None)]
    tokens, marker = rng.choice(shared)
    system = [text(weighing(tokens), marker)]
    agents = []

    def start(*_):
        agent = Agent(world.client, rng.choice([3000, 100_000]), system=system)
        if rng.random() < 0.3:
            document = text(weighing(50_000), rng.choice([MARKER, None]))
            agent.messages[0]["content"] = [document, text(agent.messages[0]["content"])]
        agents.append(agent)
        agent.ask()

    def answer(agent):
        say = rng.choice(["Use build.", "Use build.", "Done."])
        agent.answer(f"{say} {rng.random()} {weighing(rng.choice([10, 5000]))}")

    def fork(agent):
        agents.append(branch(agent))
        agents[-1].ask()

    def chat(agent):
        with conversation(f"chat-{rng.random()}"):
            answer(agent)
            world.sleep(410)
            answer(agent)

    def wait(_):
        world.sleep(rng.choice([110, 250, 410, 710]))

    def wait_held(agent):
        with hold(agent.reply):
            wait(agent)

    moves = [start, fork, chat, wait, wait, wait_held, answer, answer, answer, Agent.ask]
    moves.append(lambda agent: finish(agent.reply))
    start()
    for _ in range(25):
        rng.choice(moves)(rng.choice(agents))


@pytest.mark.parametrize("seed", range(28, 34))
@pytest.mark.slow
def test_no_more_is_booked_than_the_beats_saved(world, seed):
    play(world, seed)
    assert not overstated_returns(world)
    assert world.totals.saved_usd <= really_saved_usd(world) + ROUNDING_USD


def long_and_short(world):
    """A branch that beats have kept warm, and the start of it, which has gone cold."""
    long = world.agent()
    short = branch(long)
    long.answer(f"Use build. {weighing(20_000)}")
    world.sleep(400)
    return long, short


def test_a_start_that_another_branch_has_just_rewritten_is_not_saved(world):
    long, short = long_and_short(world)
    short.ask()
    long.answer()
    assert_booked_exactly(world, 20_000)


def test_nor_is_one_that_a_branch_is_still_rewriting(world):
    long, short = long_and_short(world)
    back = Event()
    world.api.amend = lambda message: message["usage"]["cache_read_input_tokens"] or back.wait(30)
    calls = len(world.api.calls)
    with ThreadPoolExecutor() as pool:
        pool.submit(short.ask)
        wait_for(lambda: len(world.api.calls) > calls)
        long.answer()
        back.set()
    assert world.totals.saved_usd <= really_saved_usd(world) + ROUNDING_USD


def test_a_start_that_lapses_because_a_return_read_past_it_is_charged_to_that_return(world):
    long, short = long_and_short(world)
    finish(short.ask())
    world.sleep(200)
    long.answer()
    world.sleep(200)
    short.answer()
    assert_booked_exactly(world, 20_000 - 100_000)


def test_a_system_prompt_that_a_finished_conversation_has_just_used_is_not_saved(world):
    system = [text(weighing(30_000), MARKER)]
    agent = world.agent(system=system)
    world.sleep(200)
    finish(world.agent(system=system).reply)
    world.sleep(200)
    agent.answer()
    assert_booked_exactly(world, 100_000)


def test_a_document_that_another_conversation_marks_mid_message_is_not_saved(world):
    def asking(marker):
        agent = Agent(world.client)
        question = text(agent.messages[0]["content"])
        agent.messages[0]["content"] = [text(weighing(50_000), marker), question]
        agent.ask()
        return agent

    agent = asking(None)
    world.sleep(400)
    asking(MARKER)
    asking(MARKER)
    agent.answer()
    assert_booked_exactly(world, 100_000)


def test_a_shared_marker_on_too_little_to_cache_takes_nothing_from_a_saving(world):
    system = [text("Be brief.", MARKER)]
    agent = world.agent(system=system)
    world.sleep(400)
    world.agent(system=system)
    agent.answer()
    assert_booked_exactly(world, 100_000)


def test_a_return_that_had_to_be_retried_keeps_its_saving(world):
    agent = world.agent()
    world.sleep(400)
    statuses = iter([529])
    world.api.fault = lambda call: next(statuses, None)
    agent.answer()
    assert_booked_exactly(world, 100_000)


def test_an_hours_entry_behind_a_five_minute_one_is_not_saved(world):
    agent = world.agent(cache_control=HOUR)
    agent.options["cache_control"] = MARKER
    agent.answer(f"Use build. {weighing(50_000)}")
    world.sleep(400)
    agent.answer()
    assert_booked_exactly(world, 50_000)


def test_a_saving_is_priced_as_the_return_would_have_written(world):
    agent = world.agent(cache_control=HOUR)
    world.sleep(4000)
    agent.options["cache_control"] = MARKER
    agent.answer()
    assert_booked_exactly(world, 100_000)


@pytest.mark.parametrize(
    "options",
    [
        {"tool_choice": {"type": "any"}},
        {"tool_choice": {"type": "tool", "name": "build"}},
        {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}},
    ],
)
def test_a_typed_agent_is_beaten_with_one_token_which_is_paid_for(world, options):
    agent = world.agent(**options)
    world.sleep(480)
    agent.answer()
    first, beat, _ = calls = world.api.calls
    assert beat.body == first.body | {"max_tokens": 1}
    assert [beat.usage.output for beat in world.beats] == [1]
    assert world.totals.net_usd == pytest.approx(twin_bill_usd(calls) - bill_usd(calls))
    assert world.totals.net_usd > 0.4
