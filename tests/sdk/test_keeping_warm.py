import asyncio
import gzip

import anthropic
import httpx2
import pytest

from tests.support.agents import MARKER, MODEL, PERIOD_S, Agent
from tests.support.cache import weighing
from tests.support.command import warmline, warmline_json
from warmline.errors import WarmlineError
from warmline.providers.registry import PriceBook
from warmline.sdk import hold, keep_warm

PRICE = PriceBook().price(MODEL)


def test_a_slow_tool_comes_back_to_a_warm_cache_and_the_ledger_proves_it(world):
    agent = world.agent()
    world.sleep(15 * 60)
    agent.answer()

    first, *beats, back = world.api.calls
    assert [beat.read for beat in beats] == [first.written] * 3
    assert back.read == first.written
    billed = sum(beat.read * PRICE.cache_read for beat in beats) / 1e6
    assert world.totals.spent_usd == pytest.approx(billed)
    assert world.totals.saved_usd == pytest.approx(PRICE.rewrite_usd(first.written, 300))
    assert not world.collapses


def test_the_same_wait_without_warmline_pays_for_a_rewrite(world):
    agent = Agent(anthropic.Anthropic(**world.options))
    agent.ask()
    world.sleep(15 * 60)
    assert agent.answer().usage.cache_read_input_tokens == 0


def create(messages, request):
    return messages.create(**request)


def stream(messages, request):
    with messages.stream(**request) as events:
        return events.get_final_message()


def raw(messages, request):
    return messages.with_raw_response.create(**request).parse()


def unread(messages, request):
    with messages.with_streaming_response.create(**request) as response:
        return response.parse()


@pytest.mark.parametrize("is_beta", [False, True])
@pytest.mark.parametrize("call", [create, stream, raw, unread])
def test_every_way_of_calling_is_kept_warm(world, call, is_beta):
    agent = Agent(world.client)
    messages = world.client.beta.messages if is_beta else world.client.messages
    reply = call(messages, agent.request)
    world.sleep(400)
    agent.add(reply)
    assert call(messages, agent.request).usage.cache_read_input_tokens > 100_000
    assert (world.totals.beats, world.totals.net_usd > 0) == (1, True)


@pytest.mark.parametrize("is_beta", [False, True])
@pytest.mark.parametrize("streams", [False, True])
def test_an_async_client_is_kept_warm_on_its_own_loop(world, streams, is_beta):
    async def call(messages, request):
        if not streams:
            return await messages.create(**request)
        async with messages.stream(**request) as events:
            return await events.get_final_message()

    async def main():
        async with world.async_client() as client:
            agent, messages = Agent(client), client.beta.messages if is_beta else client.messages
            reply = await call(messages, agent.request)
            with hold(reply):
                await world.asleep(700)
            agent.add(reply)
            return await call(messages, agent.request)

    assert asyncio.run(main()).usage.cache_read_input_tokens > 100_000
    assert (world.totals.beats, world.totals.net_usd > 0) == (2, True)


@pytest.mark.parametrize("threaded", [False, True])
def test_the_tool_runner_is_kept_warm_unless_the_server_holds_its_thread(world, threaded):
    @anthropic.beta_tool
    def build() -> str:
        """Builds it."""
        world.sleep(400)
        return "Built."

    request = Agent(world.client, tools=[build], thread=None if threaded else False).request
    world.client.beta.messages.tool_runner(**request).until_done()
    assert len(world.api.beats) == (0 if threaded else 1)
    assert world.reasons == ["server_thread" if threaded else "worth_it"]


def test_a_beat_is_the_request_itself_and_says_what_it_is(world):
    options = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    headers = {"x-team": "ci", "Idempotency-Key": "once"}
    agent = Agent(world.client, betas=["one", "two"], extra_headers=headers, **options)
    other = world.client.with_options(api_key="sk-ant-made-up-other")
    stream(other.beta.messages, agent.request)
    agent.messages[0]["content"] = "The caller reuses its list."
    world.sleep(PERIOD_S)

    request, beat = world.api.calls
    assert beat.body == {k: v for k, v in request.body.items() if k != "stream"} | {"max_tokens": 0}
    for name in ("anthropic-beta", "authorization", "x-team"):
        assert beat.headers[name] == request.headers[name]
    assert "x-warmline" in beat.headers.keys() - request.headers.keys()
    assert "idempotency-key" not in beat.headers
    assert beat.read == request.written


def test_a_beat_keeps_a_closing_system_message_that_the_automatic_marker_covers(world):
    agent = Agent(world.client)
    agent.messages.append({"role": "system", "content": "Be brief."})
    agent.ask()
    world.sleep(PERIOD_S)
    request, beat = world.api.calls
    assert beat.read == request.written


def test_the_callers_request_goes_out_unchanged(world):
    request = Agent(world.client).request
    world.client.messages.create(**request)
    anthropic.Anthropic(**world.options).messages.create(**request)
    ours, plain = world.api.calls
    ours.headers.pop("x-stainless-raw-response")  # which the SDK adds under any middleware
    assert (ours.body, ours.headers) == (plain.body, plain.headers)


def test_turning_it_on_twice_beats_once(world):
    Agent(keep_warm(world.client.with_options(timeout=30))).ask()
    world.sleep(PERIOD_S)
    assert len(world.api.beats) == 1


def test_a_compressed_stream_that_comes_a_byte_at_a_time_is_followed(world):
    class Trickle(httpx2.HTTPTransport):
        def handle_request(self, request):
            response = super().handle_request(request)
            body = gzip.compress(response.read().replace(b"\n", b"\r\n"))
            headers = {"content-type": response.headers["content-type"], "content-encoding": "gzip"}
            return httpx2.Response(200, headers=headers, content=(bytes([byte]) for byte in body))

    http_client = httpx2.Client(transport=Trickle())
    client = keep_warm(anthropic.Anthropic(**world.options, http_client=http_client))
    stream(client.messages, Agent(client).request)
    world.sleep(PERIOD_S)
    assert [beat.outcome for beat in world.beats] == ["hit"]


def test_a_stream_that_is_dropped_still_ends_the_gap(world):
    agent = world.agent()
    agent.add(agent.reply, "Use build.")
    world.client.messages.create(**agent.request, stream=True)
    world.sleep(600)
    assert not world.api.beats


def test_status_shows_a_waiting_conversation_with_the_policys_reason(world):
    world.agent()
    world.settle()
    [thread] = warmline_json("status")["threads"]
    assert (thread["route"], thread["model"], thread["ttl_s"]) == ("sdk", MODEL, 300)
    assert thread["decision"]["reason"] == "worth_it"


def test_the_terminal_lists_a_crowd_in_part_and_prices_a_hold_on_all_of_it(world):
    for _ in range(23):
        world.agent()
    world.settle()
    assert "And 3 more" in warmline("status").stdout
    assert len(warmline_json("status")["threads"]) == 23
    assert "and 3 more: up to 6 beats for $0.12" in warmline("hold", "10m", "--all").stdout


def test_inference_that_is_kept_in_the_us_is_booked_at_its_own_price(world):
    world.api.amend = lambda message: message["usage"].update(inference_geo="us")
    world.agent()
    world.sleep(PERIOD_S)
    [beat] = world.api.beats
    assert world.totals.spent_usd == pytest.approx(1.1 * beat.read * PRICE.cache_read / 1e6)


def test_an_hours_cache_is_beaten_by_the_hour(world):
    world.agent(cache_control={**MARKER, "ttl": "1h"})
    world.sleep(3600)
    first, beat = world.api.calls
    assert 3500 < beat.start - first.start < 3560


def test_an_hours_system_prompt_neither_delays_the_beat_nor_counts_as_saved(world):
    system = [{"type": "text", "text": weighing(30_000), "cache_control": {**MARKER, "ttl": "1h"}}]
    agent = world.agent(system=system)
    world.sleep(400)
    agent.answer()
    assert world.totals.saved_usd == pytest.approx(PRICE.rewrite_usd(100_000, 300), rel=0.01)


def test_a_crowd_is_beaten_once_each_and_warm(world):
    world.agent(20_000).answer()  # or nothing would show that the tool is ever answered
    agents = [world.agent(20_000) for _ in range(40)]
    world.sleep(400)
    assert all(agent.answer().usage.cache_read_input_tokens > 20_000 for agent in agents)
    assert [beat.outcome for beat in world.beats] == ["hit"] * 40


def test_a_tool_that_runs_before_the_stream_is_left_is_kept_warm(world):
    @anthropic.beta_tool
    def build() -> str:
        """Builds it."""
        world.sleep(400)
        return "Built."

    options = {"thread": False, "stream": True, "run_tools_eagerly": True}
    request = Agent(world.client, tools=[build], **options).request
    world.client.beta.messages.tool_runner(**request).until_done()
    first, beat, back = world.api.calls
    assert back.read == beat.read == first.written


def test_an_async_tool_that_runs_at_the_last_event_is_kept_warm(world):
    async def main():
        async with world.async_client() as client:
            async for event in await client.messages.create(**Agent(client).request, stream=True):
                if event.type == "message_stop":
                    await world.asleep(400)

    asyncio.run(main())
    assert [beat.outcome for beat in world.beats] == ["hit"]


def test_an_hours_marker_on_too_little_to_cache_protects_nothing(world):
    system = [{"type": "text", "text": "Be brief.", "cache_control": {**MARKER, "ttl": "1h"}}]
    agent = world.agent(system=system)
    agent.answer("Use build.")
    world.sleep(400)
    read = agent.answer().usage.cache_read_input_tokens
    assert read > 100_000
    assert world.totals.saved_usd == pytest.approx(PRICE.rewrite_usd(read, 300))


def test_an_endpoint_that_writes_five_minutes_for_an_hours_marker_is_beaten_in_time(world):
    def write_for_five_minutes(message):
        written = message["usage"]["cache_creation_input_tokens"]
        message["usage"]["cache_creation"] = {"ephemeral_5m_input_tokens": written}

    world.api.amend, world.api.cache.ttls["1h"] = write_for_five_minutes, 300
    agent = world.agent(cache_control={**MARKER, "ttl": "1h"})
    agent.answer("Use build.")
    world.sleep(400)
    assert agent.answer().usage.cache_read_input_tokens > 100_000


def test_what_is_not_a_client_is_refused_with_the_fix(world):
    for mistake in (anthropic.Anthropic, world.client.messages):
        with pytest.raises(WarmlineError, match=r"keep_warm\(Anthropic\(\)\)"):
            keep_warm(mistake)


@pytest.mark.parametrize("uses_the_copy", [False, True])
def test_a_hold_says_when_no_call_has_been_kept_warm(world, caplog, uses_the_copy):
    client = anthropic.Anthropic(**world.options)
    copy = keep_warm(client)
    with hold(Agent(copy if uses_the_copy else client).ask()):
        world.settle()
    assert ("nothing to keep warm" in caplog.text) != uses_the_copy
