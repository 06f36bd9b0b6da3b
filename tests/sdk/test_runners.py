import asyncio
import json

import anthropic
import pytest

from tests.support.agents import MARKER, Agent


def slow_build(world, **options):
    @anthropic.beta_tool
    def build() -> str:
        """Builds it."""
        world.sleep(400)
        return "Built."

    return Agent(world.client, tools=[build], **options).request


def assert_kept_warm(world):
    first, beat, back = world.api.calls
    assert back.read == beat.read == first.written


@pytest.mark.parametrize(
    "options", [{}, {"thread": False}, {"stream": True, "run_tools_eagerly": True}]
)
def test_a_tool_runner_is_kept_warm(world, options):
    world.client.beta.messages.tool_runner(**slow_build(world, **options)).until_done()
    assert_kept_warm(world)


def test_so_is_one_on_a_copy_of_the_client(world):
    client = world.client.with_options(max_retries=0).with_middleware()
    client.beta.messages.tool_runner(**slow_build(world)).until_done()
    assert_kept_warm(world)


def test_so_is_an_async_one(world):
    @anthropic.beta_async_tool
    async def build() -> str:
        """Builds it."""
        await world.asleep(400)
        return "Built."

    async def main():
        async with world.async_client() as client:
            request = Agent(client, tools=[build]).request
            await client.beta.messages.tool_runner(**request).until_done()

    asyncio.run(main())
    assert_kept_warm(world)


def test_markers_that_a_program_adds_each_turn_do_not_pile_up(world):
    runner = world.client.beta.messages.tool_runner(**slow_build(world), max_iterations=6)
    for reply in runner:
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id}
        result |= {"content": "Use build.", "cache_control": MARKER}
        runner.append_messages(reply, {"role": "user", "content": [result]})
    messages = world.api.calls[-1].body["messages"]
    assert (len(messages), json.dumps(messages).count("cache_control")) == (11, 1)


def test_a_runner_without_automatic_caching_keeps_its_thread(world):
    world.client.beta.messages.tool_runner(**slow_build(world, cache_control=None)).until_done()
    assert [call.body["thread"]["type"] for call in world.api.calls] == ["create", "continue"]


def test_a_thread_that_the_program_asks_for_is_left_alone_and_gets_no_beats(world):
    world.client.beta.messages.thread(**slow_build(world)).tool_runner().until_done()
    assert [call.body["thread"]["type"] for call in world.api.calls] == ["create", "continue"]
    assert world.reasons == ["server_thread"]
