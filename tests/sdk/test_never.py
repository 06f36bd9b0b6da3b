"""Beats that must not be sent, and faults that must not reach the caller."""

import asyncio
import threading

import anthropic
import httpx2
import pytest

from tests.support.agents import MARKER, MODEL, PERIOD_S, Agent
from tests.support.client import KEY, wait_for
from tests.support.command import warmline, warmline_json
from warmline.providers.registry import PriceBook
from warmline.sdk import flush, hold, keep_warm
from warmline.sdk.worker import current_worker
from warmline.store import ledger
from warmline.store.database import reading
from warmline.store.paths import home

FORMAT = {"format": {"type": "json_schema", "schema": {"type": "object"}}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
ADDS_SEARCH = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": SEARCH}}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "budget_thinking"),
        ({"tool_choice": {"type": "any"}, "tools": [SEARCH]}, "forced_output"),
        ({"output_config": FORMAT, "extra_body": {"mcp_servers": [{}]}}, "forced_output"),
        ({"extra_headers": {"Authorization": "Bearer sk-ant-oat01-made-up"}}, "subscription_token"),
        ({"extra_body": {"compaction": {}}}, "compacted"),
        ({"extra_body": {"thread": {"type": "create"}}}, "server_thread"),
        ({"extra_body": {"fallback_credit_token": "once"}}, "unrepeatable"),
        ({"extra_body": {"resumption": {"type": "enabled", "token": "once"}}}, "unrepeatable"),
    ],
)
def test_not_even_a_hold_repeats_what_the_api_would_refuse(world, options, reason):
    with hold(world.agent(**options).reply):
        world.sleep(600)
    assert (world.api.beats, world.reasons) == ([], [reason])


@pytest.mark.parametrize(
    "block",
    [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "tool_use", "id": "t", "name": "build", "input": {}, "caller": {"type": "code"}},
    ],
)
def test_a_request_that_resumes_a_server_tool_is_not_repeated(world, block):
    agent = Agent(world.client)
    agent.messages.append({"role": "assistant", "content": [block]})
    with hold(agent.ask()):
        world.sleep(600)
    assert (world.api.beats, world.reasons) == ([], ["unrepeatable"])


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        (ADDS_SEARCH, "forced_output"),
        (
            {"type": "compaction", "content": "So far.", "tool_changes": [ADDS_SEARCH]},
            "forced_output",
        ),
        ({"type": "container_upload", "file_id": "file_1"}, "unrepeatable"),
    ],
)
def test_a_block_that_could_make_a_beat_do_more_than_read_rules_it_out(world, block, reason):
    agent = Agent(world.client, output_config=FORMAT)
    agent.messages.insert(0, {"role": "user", "content": [block]})
    with hold(agent.ask()):
        world.sleep(600)
    assert (world.api.beats, world.reasons) == ([], [reason])


def test_a_tool_that_the_caller_runs_does_not_rule_out_a_one_token_beat(world):
    world.agent(output_config=FORMAT, tools=[{"type": "bash_20250124", "name": "bash"}])
    world.sleep(PERIOD_S)
    assert [beat.body["max_tokens"] for beat in world.api.beats] == [1]


def test_a_beat_leaves_out_the_fallbacks_which_could_make_it_a_whole_turn(world):
    world.agent(extra_body={"fallbacks": [{"model": "claude-opus-4-8", "max_tokens": 4096}]})
    world.sleep(PERIOD_S)
    request, beat = world.api.calls
    assert request.body.keys() - beat.body.keys() == {"fallbacks"}
    assert beat.read == request.written


def test_a_reply_that_went_straight_to_the_fallback_is_priced_as_such_and_not_beaten(world):
    def fall_back(message):
        only = {**message["usage"], "type": "fallback_message", "model": "claude-opus-4-8"}
        message["usage"]["iterations"] = [only]

    world.api.amend = fall_back
    world.agent()
    world.sleep(600)
    assert (world.api.beats, world.reasons) == ([], ["model_changed"])
    groups = warmline_json("audit", "--by", "model")["groups"]
    assert [group["name"] for group in groups] == ["claude-opus-4-8"]


def test_a_customer_is_never_billed_for_the_beats_of_another(world):
    system = [{"type": "text", "text": "It weighs 100000 tokens.", "cache_control": MARKER}]
    for customer, say in (("waiting", "Use build."), ("gone", "Hello.")):
        world.agent(10, say, system=system, cache_control=None, user_profile_id=customer)
    world.sleep(PERIOD_S)
    assert [beat.headers["anthropic-user-profile-id"] for beat in world.api.beats] == ["waiting"]


def test_a_beat_may_take_until_expiry_to_be_written_and_is_free_if_it_never_is(world):
    allowed_s = []

    class SlowUplink(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            if "x-warmline" not in request.headers:
                return await super().handle_async_request(request)
            allowed_s.append(request.extensions["timeout"]["write"])
            raise httpx2.WriteTimeout("The body is still being written.")

    async def main():
        options = {**world.options, "http_client": httpx2.AsyncClient(transport=SlowUplink())}
        async with keep_warm(anthropic.AsyncAnthropic(**options)) as client:
            await client.messages.create(**Agent(client).request)
            await world.asleep(PERIOD_S)

    asyncio.run(main())
    assert 10 < allowed_s[0] < 19
    assert {(beat.outcome, beat.cost_usd) for beat in world.beats} == {("failed", 0)}


def test_closing_waits_for_a_beat_in_flight_and_books_what_it_cost(world):
    world.api.delay_s = lambda call: 0.3 * call.is_beat
    world.agent()
    world.jump(PERIOD_S)
    wait_for(lambda: world.api.beats)
    assert current_worker().close() == 1
    with reading() as db:
        assert [beat.outcome for beat in ledger.beats(db)] == ["hit"]


@pytest.mark.parametrize("is_itemised", [False, True])
def test_usage_summed_over_server_passes_is_never_taken_for_the_prefix(world, is_itemised):
    def search(message):
        result = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
        message["content"].insert(0, result)
        first = {**message["usage"], "type": "message"}
        size = first["cache_creation_input_tokens"]
        again = {"type": "message", "input_tokens": 9, "cache_read_input_tokens": size}
        message["usage"]["cache_read_input_tokens"] += size
        message["usage"]["iterations"] = [first, again] if is_itemised else None

    world.api.amend = search
    agent = world.agent()
    world.api.amend = lambda message: None
    world.sleep(PERIOD_S)
    agent.answer(f"Done, and it weighs {150_000} tokens.")
    assert [beat.outcome for beat in world.beats] == ["hit"] * is_itemised
    assert not world.collapses


def test_a_request_with_no_marker_gets_no_beats(world):
    world.agent(cache_control=None)
    world.sleep(600)
    assert not world.api.beats
    assert not world.reasons


@pytest.mark.parametrize(
    ("status", "tries", "reason"), [(429, 4, "throttled"), (500, 4, "failed"), (401, 1, "refused")]
)
def test_a_refused_beat_is_tried_again_only_while_that_can_help(world, status, tries, reason):
    world.api.fault = lambda call: status if call.is_beat else None
    world.agent()
    world.sleep(900)
    assert len(world.api.beats) == tries
    assert reason in world.reasons
    assert world.totals.spent_usd == 0


@pytest.mark.parametrize(
    ("headers", "waits_s"),
    [
        ({"retry-after": "4"}, 4),
        ({"retry-after-ms": "3500"}, 3.5),
        ({"retry-after": "soon"}, 0),
        ({"retry-after": "60"}, None),
        ({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}, None),
        ({"x-should-retry": "false"}, None),
    ],
)
def test_a_refused_beat_is_sent_again_as_the_api_allows(world, headers, waits_s):
    world.api.fault = lambda call: 429 if call.is_beat and not world.api.beats else None
    world.api.headers = headers
    agent = world.agent()
    world.sleep(400)
    refused, *again = world.api.beats
    assert [beat.start - refused.start >= waits_s for beat in again] == [True] * (
        waits_s is not None
    )
    assert bool(agent.answer().usage.cache_read_input_tokens) == bool(again)


def test_a_beat_that_misses_is_the_last(world):
    world.agent()
    world.api.cache.entries.clear()
    world.sleep(900)
    assert [beat.outcome for beat in world.beats] == ["missed"]


@pytest.mark.parametrize("asleep_s", [295, 400])
def test_no_beat_follows_a_sleep_past_the_deadline(world, asleep_s):
    world.agent()
    world.jump(asleep_s)
    world.sleep(600)
    assert not world.api.beats


def test_a_beat_that_a_blocked_loop_makes_late_is_dropped(world):
    async def main():
        async with world.async_client() as client:
            await client.messages.create(**Agent(client).request)
            world.jump(PERIOD_S - 4)
            wait_for(lambda: current_worker().route.sending)
            world.skipped_s += 12
            await asyncio.to_thread(world.settle)

    asyncio.run(main())
    assert not world.api.beats
    assert [(beat.outcome, beat.cost_usd) for beat in world.beats] == [("failed", 0)]


def test_no_beat_is_sent_while_the_next_request_is_under_way(world):
    agent, gate = world.agent(), threading.Event()
    world.sleep(270)
    world.api.delay_s = lambda call: not (call.is_beat or gate.wait(30))
    caller = threading.Thread(target=agent.answer)
    caller.start()
    wait_for(lambda: len(world.api.calls) == 2)
    world.sleep(20)
    gate.set()
    caller.join()
    assert not world.api.beats


def test_beats_stop_short_of_one_rewrite_for_a_tool_that_never_ends(world):
    with hold(world.agent().reply):
        world.sleep(3 * 3600)
    rewrite_usd = PriceBook().price(MODEL).rewrite_usd(world.api.calls[0].written, 300)
    assert 0.9 * rewrite_usd < world.totals.spent_usd <= rewrite_usd
    assert "spent_a_rewrite" in world.reasons


def test_conversations_share_the_daily_budget(world):
    warmline("config", "set", "daily_budget_usd", "0.54")  # room for two beats and a miss
    for _ in range(5):
        world.agent()
    world.sleep(600)
    assert len(world.api.beats) == 2
    assert "over_budget" in world.reasons


def test_a_pause_outranks_a_programs_hold_until_resumed(world):
    warmline("pause")
    with hold(world.agent().reply):
        world.sleep(300)
    assert (world.api.beats, world.reasons) == ([], ["paused"])
    world.agent()
    world.sleep(200)
    warmline("resume")
    world.sleep(100)
    assert len(world.api.beats) == 1


def test_beats_leave_a_nearly_spent_rate_limit_to_the_program(world):
    limit = {"limit": "100", "remaining": "3", "reset": "2200-01-01T00:00:00Z"}
    world.api.headers = {f"anthropic-ratelimit-requests-{k}": v for k, v in limit.items()}
    world.agent()
    world.sleep(400)
    assert (world.api.beats, world.reasons) == ([], ["near_rate_limit"])

    current_worker().close()
    with reading() as db:
        assert db.execute("SELECT count(*) FROM rate_limits").fetchone() == (0,)


def test_the_callers_own_errors_and_retries_are_as_without_warmline(world):
    world.api.headers = {"retry-after-ms": "1"}
    world.api.fault = lambda call: 529 if len(world.api.calls) < 2 else None
    agent = world.agent()
    world.api.fault = lambda call: 400
    with pytest.raises(anthropic.BadRequestError):
        agent.answer()
    world.sleep(600)
    assert [call.status for call in world.api.calls] == [529, 529, 200, 400]


def test_calls_go_on_with_no_ledger_and_beats_start_when_there_is_one(world, caplog, monkeypatch):
    monkeypatch.setattr("warmline.sdk.worker.RETRY_S", 0.05)
    home().write_text("A file stands where the folder should be.")
    world.agent()
    wait_for(lambda: "No beats are sent until the ledger" in caplog.text)
    assert not flush(0.1)
    home().unlink()
    world.sleep(PERIOD_S)
    assert len(world.api.beats) == 1


def test_broken_settings_stop_beats_and_say_so(world, caplog):
    home().mkdir()
    (home() / "config.toml").write_text("max_beats = lots")
    world.agent()
    world.sleep(400)
    assert not world.api.beats
    assert caplog.text.count("config.toml") == 1


def test_neither_text_nor_key_is_stored_or_logged(world, caplog):
    caplog.set_level("DEBUG", "warmline")
    agent = world.agent(say="Use build. Marzipan", system="Marzipan")
    world.sleep(400)
    agent.options["system"] = "More Marzipan"
    agent.answer("Marzipan")
    assert world.collapses
    files = [path for path in home().rglob("*") if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files) + caplog.text.encode()
    assert b"Marzipan" not in stored
    assert KEY.encode() not in stored
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_beats_that_keep_missing_rest_until_resumed(world, caplog):
    for _ in range(4):
        agent = world.agent()
        world.api.cache.entries.clear()
        world.sleep(400)
        agent.answer()
    assert len(world.api.beats) == 3
    assert "`warmline resume` tries again" in caplog.text
    warmline("resume")
    world.agent()
    world.sleep(300)
    assert world.beats[-1].outcome == "hit"
