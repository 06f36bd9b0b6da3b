"""How conversations are told apart, and when one has ended."""

import asyncio
import copy
import gc
import time
import weakref
from datetime import timedelta

import anthropic
import pytest

from tests.support.agents import MARKER, MODEL, PERIOD_S, Agent
from tests.support.cache import weighing
from tests.support.command import warmline, warmline_json
from warmline.errors import WarmlineError
from warmline.providers.registry import PriceBook
from warmline.sdk import conversation, finish, hold
from warmline.sdk.worker import current_worker
from warmline.store.settings import settings_path
from warmline.store.threads import all_threads, load_habits

PRICE = PriceBook().price(MODEL)


def marked(tokens):
    return [{"type": "text", "text": weighing(tokens), "cache_control": MARKER}]


def test_only_the_latest_request_of_a_conversation_is_beaten(world):
    agent = world.agent()
    for _ in range(3):
        agent.answer("Use build.")
    world.sleep(PERIOD_S)
    [beat] = world.api.beats
    assert len(beat.body["messages"]) == 7


def test_of_two_conversations_only_the_one_that_waits_is_beaten(world):
    waiting, done = world.agent(), world.agent()
    done.answer()
    world.sleep(PERIOD_S)
    assert [beat.body["messages"] for beat in world.api.beats] == [waiting.messages]


def test_samples_of_one_prompt_share_a_beat_and_are_kept_until_the_last_is_back(world):
    quick, slow = Agent(world.client), Agent(world.client)
    slow.messages = copy.deepcopy(quick.messages)
    quick.ask()
    slow.ask()
    world.sleep(400)
    quick.answer()
    world.sleep(400)
    assert slow.answer().usage.cache_read_input_tokens > 100_000
    world.sleep(600)
    assert len(world.api.beats) == 2
    assert world.totals.saved_usd == pytest.approx(2 * PRICE.rewrite_usd(100_000, 300), rel=0.01)


def test_a_reply_that_is_kept_as_two_messages_is_not_taken_for_another_replicas(world):
    agent = world.agent()
    agent.messages.append({"role": "assistant", "content": "I will build it."})
    agent.answer("Use build.")
    world.sleep(PERIOD_S)
    assert len(world.api.beats) == 1


def test_a_retry_replaces_the_reply_that_was_thrown_away(world):
    agent = world.agent()
    agent.ask()
    agent.answer()
    world.sleep(600)
    assert not world.api.beats


def test_a_side_question_during_a_hold_does_not_end_it(world):
    agent = world.agent()
    with hold(agent.reply):
        side = [*agent.messages, {"role": "assistant", "content": "So?"}, agent.messages[0]]
        world.client.messages.create(**{**agent.request, "messages": side, "tools": []})
        world.sleep(400)
    assert agent.answer().usage.cache_read_input_tokens > 100_000


def test_a_held_reply_that_has_been_answered_gets_no_more_beats(world):
    agent = world.agent(say="Hello.")
    with hold(agent.reply):
        agent.answer()
        world.sleep(400)
    assert not world.api.beats


def test_conversations_that_mark_only_their_system_prompt_share_one_line(world):
    agents = [world.agent(500, system=marked(50_000), cache_control=None) for _ in range(5)]
    world.sleep(400)
    for agent in agents:
        agent.answer()
    [beat] = world.api.beats
    assert beat.body["messages"] == [{"role": "user", "content": "."}]
    cost = beat.read * PRICE.cache_read + beat.usage["input_tokens"] * PRICE.input
    assert world.totals.spent_usd == pytest.approx(cost / 1e6)
    assert world.totals.saved_usd == pytest.approx(PRICE.rewrite_usd(beat.read, 300))


def test_a_head_that_others_keep_warm_is_not_worth_a_beat(world):
    for _ in range(3):
        world.agent(2000, system=marked(100_000))
    world.sleep(PERIOD_S)
    assert (world.api.beats, world.reasons) == ([], ["not_worth_it"] * 3)


def test_a_head_that_others_keep_warm_is_not_counted_as_saved(world):
    agents = [world.agent(100_000, system=marked(30_000)) for _ in range(2)]
    world.sleep(400)
    agents[0].answer()
    assert world.totals.saved_usd == pytest.approx(PRICE.rewrite_usd(100_000, 300), rel=0.01)


def test_a_head_that_another_process_keeps_warm_is_not_counted_as_saved(world):
    Agent(anthropic.Anthropic(**world.options), system=marked(30_000)).ask()
    agent = world.agent(100_000, system=marked(30_000))
    world.sleep(400)
    agent.answer()
    assert world.totals.saved_usd == pytest.approx(PRICE.rewrite_usd(100_000, 300), rel=0.01)


def test_the_same_head_is_worth_a_beat_to_the_only_conversation_left(world):
    finish(world.agent(2000, system=marked(100_000)).reply)
    world.agent(2000, system=marked(100_000))
    world.sleep(PERIOD_S)
    assert len(world.api.beats) == 1


def test_the_same_prompt_in_two_workspaces_is_two_lines(world):
    request = Agent(world.client).request
    for name in ("one", "two"):
        world.api.headers = {"anthropic-workspace-id": name}
        world.client.with_options(api_key=f"sk-ant-made-up-{name}").messages.create(**request)
    world.sleep(PERIOD_S)
    assert len({beat.headers["authorization"] for beat in world.api.beats}) == 2
    assert not world.collapses


def test_a_plain_reply_is_taken_for_the_last(world):
    world.agent(say="Hello.")
    world.settle()
    assert warmline_json("status")["threads"][0]["decision"]["reason"] == "not_awaited"
    world.sleep(600)
    assert (world.api.beats, world.reasons) == ([], [])
    assert not warmline_json("status")["threads"]


def test_a_program_whose_people_come_back_late_gets_beats_between_turns(world):
    chat = world.agent(say="Hello.")
    world.sleep(400)
    assert chat.answer().usage.cache_read_input_tokens == 0
    world.sleep(400)
    assert chat.answer().usage.cache_read_input_tokens > 100_000


def test_a_tool_that_is_never_answered_stops_getting_beats(world):
    for _ in range(3):
        world.agent(10_000, say="Use submit.")
    world.sleep(3 * 3600)
    world.api.calls.clear()
    world.agent(say="Use submit.")
    building = world.agent()
    world.sleep(PERIOD_S)
    assert [beat.body["messages"] for beat in world.api.beats] == [building.messages]


def test_a_conversation_block_is_kept_warm_between_turns_until_it_ends(world):
    with conversation("ticket-42"):
        world.agent(say="Hello.")
        world.sleep(PERIOD_S)
        assert [each["session"] for each in warmline_json("status")["threads"]] == ["ticket-42"]
    world.sleep(900)
    assert len(world.api.beats) == 1
    assert world.reasons == ["worth_it", "closed"]


def test_a_conversation_block_lets_go_of_the_history_that_a_summary_replaced(world):
    with conversation():
        world.agent(say="Summarise.")
        fresh = world.agent(say="Go on.")
        world.sleep(PERIOD_S)
    assert [beat.body["messages"] for beat in world.api.beats] == [fresh.messages]


def test_each_task_has_its_own_conversation_block(world):
    async def chat(client, name, both_asked, stay_s):
        with conversation(name):
            await client.messages.create(**Agent(client, say="Hello.").request)
            await both_asked.wait()
            if stay_s:
                await asyncio.sleep(0)
                await world.asleep(stay_s)

    async def main():
        async with world.async_client() as client:
            both = asyncio.Barrier(2)
            await asyncio.gather(
                chat(client, "stays", both, PERIOD_S), chat(client, "left", both, 0)
            )

    asyncio.run(main())
    assert [beat.session for beat in world.beats] == ["stays"]


def test_a_hold_keeps_a_plain_reply_warm_and_ends_with_its_block(world):
    with pytest.raises(ZeroDivisionError), hold(world.agent(say="Hello.").reply):  # noqa: PT012
        world.sleep(600)
        raise ZeroDivisionError
    world.sleep(900)
    assert len(world.api.beats) == 2


def test_a_hold_with_a_length_goes_past_break_even_and_no_further_than_that_length(world):
    with hold(world.agent(model="claude-opus-4-8").reply, up_to=timedelta(hours=1)):
        world.sleep(2 * 3600)
    assert len(world.api.beats) == 12


def test_a_hold_from_the_command_line_reaches_a_running_program(world):
    world.agent(say="Hello.")
    world.sleep(100)
    assert warmline("hold", "10m", "--all").exit_code == 0
    world.sleep(900)
    assert len(world.api.beats) == 2


def test_a_settings_file_edited_by_hand_reaches_a_running_program(world):
    warmline("config", "set", "max_beats", "1")
    world.agent()
    world.sleep(2 * PERIOD_S - 20)
    assert len(world.api.beats) == 1
    settings_path().write_text("max_beats = 2\n")
    world.sleep(PERIOD_S)
    assert len(world.api.beats) == 2


@pytest.mark.parametrize(
    "misuse",
    [lambda: hold(None), lambda: hold("msg_1", up_to=60), lambda: conversation(42)],
)
def test_a_wrong_argument_is_refused_by_name(world, misuse):
    with pytest.raises(WarmlineError, match=r"NoneType|timedelta|42"), misuse():
        pass


def test_finishing_or_closing_ends_the_beats(world):
    finish(world.agent().reply)
    world.sleep(PERIOD_S)
    world.agent()
    world.client.close()
    world.sleep(PERIOD_S)
    assert not world.beats


def test_the_end_of_an_event_loop_ends_its_beats(world):
    client = world.async_client()
    asyncio.run(client.messages.create(**Agent(client).request))
    world.sleep(PERIOD_S)
    assert not world.beats


def watched(world):
    """A client, and weak references to the requests that it sends."""
    requests = []

    def watch(request, call_next):
        requests.append(weakref.ref(request))
        return call_next(request)

    def held():
        world.settle()
        gc.collect()
        return [index for index, request in enumerate(requests) if request()]

    return world.client.with_middleware(watch), held


def test_only_a_warm_lines_latest_request_is_held_in_memory(world):
    client, held = watched(world)
    agent = Agent(client)
    agent.ask()
    agent.answer()
    assert held() == [1]
    world.sleep(301)
    assert held() == []


def test_requests_that_nothing_waits_for_are_held_only_up_to_a_limit(world):
    current_worker().route.most_spare_bytes = 25_000
    client, held = watched(world)
    for say in ("Use build.", "Hello.", "Hello.", "Hello.", "Hello."):
        Agent(client, say=say, system="x" * 10_000).ask()
        world.settle()
    assert held() == [0, 3, 4]


def test_an_ended_conversation_leaves_the_ledger_after_a_day(world):
    world.agent(say="Hello.")
    assert len(world.read(all_threads)) == 1
    world.sleep(25 * 3600)
    assert not world.read(all_threads)
    assert not current_worker().route.registry.turns


def test_past_the_limit_on_warm_lines_new_ones_are_refused_once(world, monkeypatch, caplog):
    monkeypatch.setattr(current_worker().traffic.registry, "most_warm", 2)
    for _ in range(4):
        world.agent()
    world.sleep(PERIOD_S)
    assert len(world.api.beats) == 2
    assert caplog.text.count("new ones get no beats") == 1


def test_a_programs_traffic_is_not_learned_as_the_persons_habits(world):
    world.agent().answer()
    assert world.read(load_habits).requests == 0


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("stop_reason", ["refusal", "max_tokens"])
def test_a_tool_call_in_a_reply_that_was_cut_off_is_not_waited_for(world, stop_reason, streams):
    world.api.amend = lambda message: message.update(stop_reason=stop_reason)
    reply = world.client.messages.create(**Agent(world.client).request, stream=streams)
    assert list(reply)
    world.sleep(600)
    assert not world.api.beats


@pytest.mark.parametrize(("every_min", "pays"), [(30, True), (73, False), (200, False)])
@pytest.mark.slow
def test_a_job_that_comes_round_gets_beats_only_while_they_reach_it(world, every_min, pays):
    job, beats = Agent(world.client, say="Hello."), []
    for _ in range(8):
        job.ask()
        world.sleep(every_min * 60)
        beats.append(len(world.api.beats))
    assert (world.totals.net_usd > 1) if pays else (beats[4] == beats[-1]), beats


def ask_aside(agent, **options):
    messages = [*agent.messages, {"role": "assistant", "content": "So far, so good."}]
    messages.append({"role": "user", "content": f"How is it going at {time.time()}?"})
    agent.client.messages.create(**agent.request | {"messages": messages} | options)


def test_side_questions_that_keep_a_held_cache_warm_need_no_beat_and_book_no_saving(world):
    agent = world.agent()
    with hold(agent.reply):
        for _ in range(3):
            world.sleep(200)
            ask_aside(agent)
    assert agent.answer().usage.cache_read_input_tokens > 100_000
    assert (world.api.beats, world.totals.saved_usd) == ([], 0)


def test_side_questions_with_other_settings_do_not_stand_in_for_a_beat(world):
    agent = Agent(world.client)
    agent.messages[0]["content"] = marked(100_000)
    with hold(agent.ask()):
        for _ in range(4):
            world.sleep(200)
            ask_aside(agent, tool_choice={"type": "none"})
    assert agent.answer().usage.cache_read_input_tokens == world.api.calls[0].written


def test_beats_are_booked_to_the_conversation_that_waited(world):
    for name in ("alice", "bob"):
        with conversation(name):
            agent = world.agent(10, system=marked(100_000), cache_control=None)
            world.sleep(400)
            agent.answer()
    assert [beat.session for beat in world.beats] == ["alice", "bob"]


def test_a_conversation_that_is_named_late_takes_the_name_and_keeps_its_saving(world):
    agent = world.agent()
    world.sleep(400)
    with conversation("ticket-42"):
        agent.answer("Use build.")
        world.settle()
        assert [each["session"] for each in warmline_json("status")["threads"]] == ["ticket-42"]
    written = world.api.calls[0].written
    assert world.totals.saved_usd == pytest.approx(PRICE.rewrite_usd(written, 300))


def test_a_side_call_in_a_block_of_its_own_leaves_the_chat_waiting(world):
    with conversation("chat"):
        world.agent(say="Hello.")
        with conversation():
            world.agent(say="Is this polite?")
        world.sleep(PERIOD_S)
    assert [beat.session for beat in world.beats] == ["chat"]
