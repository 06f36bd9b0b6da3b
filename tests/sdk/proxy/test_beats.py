"""Programs that know nothing of warmline, behind the proxy."""

import json
import shutil
from contextlib import ExitStack

import anthropic
import httpx2
import pytest

from tests.support.agents import MARKER, PERIOD_S, Agent
from tests.support.bill import bill_usd, twin_bill_usd
from tests.support.cache import weighing
from tests.support.client import KEY, wait_for
from tests.support.command import warmline, warmline_json
from tests.support.proxy import figures_of, proxy_to
from warmline.sdk import keep_warm
from warmline.store.paths import home

UNMARKED = {"cache_control": None, "tokens": 10, "system": weighing(100_000) + "x" * 20_000}


@pytest.fixture
def start(world):
    """Starts a proxy, and gives a plain client that is pointed at it."""
    with ExitStack() as stack:

        def start(**options):
            url = stack.enter_context(proxy_to(world.api.url, **options))
            return stack.enter_context(anthropic.Anthropic(api_key=KEY, base_url=url))

        yield start


@pytest.fixture
def client(start):
    return start()


def get(client, path):
    with httpx2.Client() as http:
        return http.get(str(client.base_url.join(path)))


def settled(world, client):
    """A caller has its reply a moment before the proxy reports it, so this waits for the proxy."""
    get(client, "/healthz")
    world.settle()


def asked(world, client, *args, **options):
    agent = Agent(client, *args, **options)
    agent.ask()
    settled(world, client)
    return agent


def answered(world, agent, *say):
    reply = agent.answer(*say)
    settled(world, agent.client)
    return reply.usage.cache_read_input_tokens


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_for_each_request_gets_a_hit_and_the_ledger_matches_the_bills(
    world, client, streams
):
    agent, reads = Agent(None), []
    for pause_s, say in [(480, "Use build."), (20, "Use build."), (900, "Done."), (3600, "")]:
        with anthropic.Anthropic(api_key=KEY, base_url=client.base_url) as own:
            if streams:
                with own.messages.stream(**agent.request) as events:
                    reply = events.get_final_message()
            else:
                reply = own.messages.create(**agent.request)
        reads.append(reply.usage.cache_read_input_tokens > 100_000)
        settled(world, client)
        world.sleep(pause_s)
        agent.add(reply, say)
    calls = world.api.calls
    assert (reads, len(world.api.beats)) == ([False, True, True, True], 4)
    assert world.totals.net_usd == pytest.approx(twin_bill_usd(calls) - bill_usd(calls))
    assert world.totals.net_usd == pytest.approx(0.88, abs=0.01)


def test_the_same_pause_misses_when_the_proxy_only_observes(world, start):
    agent = asked(world, start(observe_only=True))
    world.sleep(480)
    assert answered(world, agent) == 0
    assert (world.api.beats, [each.cause for each in world.collapses]) == ([], ["expired"])


def test_a_beat_is_the_request_itself_and_says_what_it_is(world, client):
    headers = {"anthropic-beta": "one,two", "Idempotency-Key": "once", "x-warmline-label": "t-42"}
    asked(world, client, extra_headers=headers)
    world.sleep(PERIOD_S)
    request, beat = world.api.calls
    assert beat.body == request.body | {"max_tokens": 0}
    assert beat.headers.keys() ^ request.headers.keys() == {"idempotency-key", "x-warmline"}
    assert (beat.headers["anthropic-beta"], world.beats[0].session) == ("one,two", "t-42")
    assert "x-warmline-label" not in request.headers


def test_half_an_emoji_is_followed_and_repeated(world, client):
    body = Agent(None, say="Use build. \ud83d").request
    with httpx2.Client(headers={"authorization": f"Bearer {KEY}"}) as http:
        http.post(str(client.base_url.join("/v1/messages")), content=json.dumps(body))
    settled(world, client)
    world.sleep(PERIOD_S)
    assert [beat.outcome for beat in world.beats] == ["hit"]


@pytest.mark.parametrize("marks_only_the_system_prompt", [False, True])
def test_each_key_is_beaten_with_its_own_request(world, client, marks_only_the_system_prompt):
    system = [{"type": "text", "text": weighing(100_000), "cache_control": MARKER}]
    options = {"system": system, "cache_control": None} if marks_only_the_system_prompt else {}
    first = asked(world, client, 10 if options else 100_000, **options)
    client.with_options(api_key="sk-ant-made-up-other").messages.create(**first.request)
    settled(world, client)
    world.sleep(PERIOD_S)
    keys = sorted(beat.headers["authorization"] for beat in world.api.beats)
    assert keys == sorted([f"Bearer {KEY}", "Bearer sk-ant-made-up-other"])
    assert [beat.outcome for beat in world.beats] == ["hit", "hit"]


@pytest.mark.parametrize(
    ("headers", "warning"),
    [
        ({"Authorization": "Bearer sk-ant-oat01-made-up"}, "subscription's token"),
        ({"X-Claude-Code-Session-Id": "one"}, "`warmline install` keeps it warm"),
        ({"User-Agent": "claude-cli/2.0.1 (external, cli)"}, "`warmline install` keeps it warm"),
    ],
)
def test_a_subscription_and_claude_code_pass_with_no_beats(world, client, caplog, headers, warning):
    asked(world, client, extra_headers={**headers, "x-warmline-hold": "true"})
    world.sleep(600)
    assert len(world.api.calls) == 1
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("say", "headers", "beats"),
    [
        ("Hello.", {}, 0),
        ("Hello.", {"x-warmline-hold": "20m"}, 4),
        ("Hello.", {"x-warmline-hold": "true"}, 12),
        ("Use build.", {"x-warmline-finish": "true"}, 0),
    ],
)
def test_a_header_holds_or_finishes_a_conversation(world, client, say, headers, beats):
    asked(world, client, say=say, extra_headers=headers)
    world.sleep(3500)
    assert len(world.api.beats) == beats


def test_a_hold_ends_with_the_next_request(world, client):
    agent = asked(world, client, say="Hello.", extra_headers={"x-warmline-hold": "2h"})
    agent.options["extra_headers"] = None
    assert answered(world, agent) > 100_000
    world.sleep(3600)
    assert not world.api.beats


def test_past_the_memory_cap_a_request_gets_no_beats_until_there_is_room(
    world, start, caplog, monkeypatch
):
    monkeypatch.setattr("warmline.sdk.proxy.held_requests.BEATS_SHARE", 35e-6)
    client = start(max_held_bytes=10**9)
    agents = [asked(world, client, system="x" * 10_000) for _ in range(3)]
    world.sleep(PERIOD_S)
    assert sorted(beat.last_said for beat in world.api.beats) == sorted(
        call.last_said for call in world.api.calls[:2]
    )
    assert "--max-held-mb" in caplog.text
    for agent in agents[:2]:
        answered(world, agent)
    world.sleep(600)
    wait_for(lambda: "warmline_held_bytes 0.0" in get(client, "/metrics").text)
    world.api.calls.clear()
    asked(world, client, system="x" * 10_000)
    world.sleep(PERIOD_S)
    assert len(world.api.beats) == 1


def test_requests_go_on_with_no_ledger(world, client, caplog):
    shutil.rmtree(home())
    home().write_text("A file stands where the folder should be.")
    agent = Agent(client)
    agent.ask()
    wait_for(lambda: "No beats are sent until the ledger" in caplog.text)
    assert agent.answer().usage.cache_read_input_tokens > 100_000


def test_metrics_match_the_ledger_and_nothing_kept_has_a_key_or_a_prompt(world, client, caplog):
    caplog.set_level("DEBUG", "warmline")
    caplog.set_level("DEBUG", "aiohttp")
    agent = asked(world, client, say="Use build. Marzipan", system="Marzipan")
    world.sleep(480)
    answered(world, agent, "Use build. Marzipan")
    agent.options["system"] = "More Marzipan"
    answered(world, agent, "Use build.")
    world.sleep(3 * 3600)

    text, totals = get(client, "/metrics").text, world.totals
    figures = figures_of(text)
    assert figures["beats_total", "hit"] == len(world.api.beats)
    assert figures["collapses_total", "system_changed"] == 1
    assert figures["stops_total", "not_worth_it"] == 1
    assert figures["spent_dollars",] == pytest.approx(bill_usd(world.api.beats))
    assert figures["saved_dollars",] == pytest.approx(totals.saved_usd)
    kept = b"".join(path.read_bytes() for path in home().rglob("*") if path.is_file())
    kept += (text + caplog.text).encode()
    assert b"Marzipan" not in kept
    assert KEY.encode() not in kept


@pytest.mark.parametrize(
    ("headers", "versions"),
    [
        ({"X-Stainless-Package-Version": "1.25.0"}, ["1.25.0"]),
        ({"X-Stainless-Package-Version": "=Marzipan"}, ["unknown"]),
        ({"X-Claude-Code-Session-Id": "one"}, []),
        ({"User-Agent": "opencode/1.18.0"}, []),
        ({"User-Agent": "pi (linux 6.1; x64)"}, []),
    ],
)
def test_traffic_is_history_unless_its_program_keeps_one(world, start, headers, versions):
    asked(world, start(observe_only=True), extra_headers=headers)
    groups = warmline_json("audit", "--by", "version")["groups"]
    assert [each["name"] for each in groups] == versions


def test_a_request_through_both_the_library_and_the_proxy_is_one_request(world, start, monkeypatch):
    monkeypatch.setattr("warmline.sdk.replies._repeats", lambda _: iter([0]))  # as in two processes
    agent = asked(world, keep_warm(start(observe_only=True)))
    world.sleep(480)
    answered(world, agent)
    assert warmline_json("audit")["requests"] == 2


def test_a_request_of_several_megabytes_is_forwarded_and_repeated(world, client):
    warmline("config", "set", "daily_budget_usd", "100")
    asked(world, client, system="x" * 3_000_000)
    asked(world, client, say="Hello.")
    world.sleep(PERIOD_S)
    large, small, _ = world.api.calls
    assert large.headers.keys() == small.headers.keys()
    assert [beat.outcome for beat in world.beats] == ["hit"]


def test_repair_caches_for_a_program_with_no_markers_and_its_beat_hits(world, start):
    agent = asked(world, start(repair=True), **UNMARKED)
    world.sleep(480)
    assert answered(world, agent) > 100_000
    assert [beat.outcome for beat in world.beats] == ["hit"]


def test_a_repaired_request_that_is_refused_goes_again_as_it_was_written(world, start):
    world.api.fault = lambda call: 400 if "cache_control" in json.dumps(call.body) else None
    agent = asked(world, start(repair=True), **UNMARKED)
    assert [call.status for call in world.api.calls] == [400, 200]
    assert world.api.calls[1].body == agent.request
    assert warmline_json("audit")["requests"] == 1


def test_a_body_with_a_checksum_is_not_repaired(world, start):
    headers = {"content-digest": "sha-256=:made-up:"}
    agent = asked(world, start(repair=True), **UNMARKED, extra_headers=headers)
    assert world.api.calls[0].body["messages"] == agent.messages
