"""The real client lives each day twice, with and without warmline. The stand-in bills both.

The ledger's net saving must never be above the difference between the bills, and must be within
15% of it where that is a gain. `pytest -s` prints the figures.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import tool_call
from tests.support.bill import bill_usd
from tests.support.cache import weighing
from tests.support.client import wait_for
from tests.support.pauses import (
    BIG_PROMPT,
    ONE_HOUR,
    SPEED_1H,
    SPEED_5M,
    SUBSCRIPTION,
    idle_until,
    is_full_hit,
    start_big_session,
    start_huge_session,
    subscribe,
    write_skill,
    written_ttl,
)

pytestmark = pytest.mark.e2e

SIDE_REQUESTS = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "",
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "1",
}
# The twins' prompts differ by a few tokens, as they hold random ids and other paths.
NOISE_USD = 0.001
ON_IT = {"type": "text", "text": "On it."}
HEAD = ("--append-system-prompt", weighing(50_000))
AUTO_TTL = [("ttl", "auto")]
DAYS = {}


def day(beats, gains, speed=SPEED_5M, route="plugin", settings=(), **env):
    """`beats` is how many the day should take, and `gains` whether they should pay."""

    options = {"speed": speed, **env}

    def register(live):
        DAYS[live.__name__.replace("_", " ")] = live, beats, gains, route, settings, options
        return live

    return register


def say(session, text):
    """Send a prompt, and let the client's side requests finish, as a person's reading would."""
    call = session.say(text)
    wait_until_quiet(session.machine)
    return call


def wait_until_quiet(machine):
    calls = None
    while calls != len(machine.api.calls):
        calls = len(machine.api.calls)
        time.sleep(0.7)


def chat(machine, *args, turns=2, **options):
    session, last = start_big_session(machine, *args, **options)
    for turn in range(1, turns):
        last = say(session, f"Turn {turn} of a few")
    return session, last


def picked_session(machine):
    """On a fast clock the plugin waits only a moment for its choice of TTL, so the test waits."""
    session = machine.session()
    if has_warmline(machine):
        session.enter("/warmline")
        session.wait_to_show("has had no reply yet")
    return session


def chat_on_a_subscription(machine):
    subscribe(machine)
    session = picked_session(machine)
    assert written_ttl(say(session, BIG_PROMPT)) == ("5m" if has_warmline(machine) else "1h")
    return session, say(session, "One more turn")


def come_back(session, last, minutes):
    idle_until(session.machine, last, minutes)
    return say(session, f"Back after {minutes} minutes")


def evict(machine):
    machine.api.cache.entries.clear()


@day(beats=1, gains=True)
def a_pause_on_5m(machine):
    come_back(*chat(machine), 8)


@day(beats=1, gains=True, speed=SPEED_1H, **ONE_HOUR)
def a_pause_on_1h(machine):
    come_back(*chat(machine), 65)


@day(beats=0, gains=False)
def a_recap_that_renews_the_cache(machine):
    session, last = chat(machine, turns=4)
    session.unfocus()
    come_back(session, last, 7)
    assert any("stepped away" in call.last_said for call in machine.api.calls)


@day(beats=1, gains=True)
def a_recap_and_then_a_longer_pause(machine):
    session, last = chat(machine, turns=4)
    session.unfocus()
    come_back(session, last, 10)


@day(beats=0, gains=False)
def a_suggestion_after_a_slow_reply(machine):
    session, _ = chat(machine)
    machine.api.delay_s = lambda call: 150 * ("Think hard" in call.last_said)
    come_back(session, session.say("Think hard"), 6)
    assert any("SUGGESTION MODE" in call.last_said for call in machine.api.calls)


@day(beats=1, gains=True)
def a_side_question_after_the_ttl(machine):
    session, last = chat(machine)
    idle_until(machine, last, 6)
    session.enter("/btw what time is it")
    wait_for(lambda: "what time is it" in machine.api.calls[-1].last_said)
    wait_until_quiet(machine)
    session.press("Escape")
    come_back(session, last, 8.5)


@day(beats=2, gains=True, CLAUDE_CODE_DISABLE_BACKGROUND_TASKS="1")
def a_subagent_that_waits_on_a_tool(machine):
    errand = f"This errand {weighing(120_000)}"
    machine.api.replies = {
        "Delegate it": [ON_IT, tool_call("Agent", description="Wait", prompt=errand)],
        errand: [ON_IT, tool_call("Bash", command="cat pipe", timeout=600_000)],
    }
    machine.run("mkfifo", "pipe")
    session, _ = chat(machine, "--allowedTools", "Bash")
    idle_until(machine, session.say("Delegate it"), 7)
    turns = len(machine.api.turns)
    (machine.project / "pipe").write_text("done")
    wait_for(lambda: len(machine.api.turns) == turns + 2)


@day(beats=2, gains=True)
def a_dialog_left_open(machine):
    machine.api.replies["Go on"] = [ON_IT, tool_call("Bash", command="touch it")]
    session, _ = chat(machine)
    asked = session.say("Go on")
    session.wait_to_show("Do you want to proceed?")
    idle_until(machine, asked, 11)
    session.press("Enter")
    wait_for(lambda: machine.api.turns[-1] is not asked)


@day(beats=0, gains=False, CLAUDE_CODE_SKIP_FAST_MODE_ORG_CHECK="1")
def a_session_in_fast_mode(machine):
    session, last = chat(machine, "--settings", '{"fastMode": true}', model="claude-opus-4-8")
    assert last.body["speed"] == "fast"
    come_back(session, last, 6)


@day(beats=0, gains=False)
def a_skill_with_a_model_of_its_own(machine):
    write_skill(machine, "quick", "model: claude-sonnet-5-6")
    session, _ = chat(machine)
    session.enter("/quick")
    wait_for(lambda: machine.api.turns[-1].body["model"] == "claude-sonnet-5-6")
    come_back(session, machine.api.turns[-1], 6)


@day(beats=1, gains=False)
def an_eviction(machine):
    session, last = chat(machine)
    idle_until(machine, last, 2)
    evict(machine)
    come_back(session, last, 7)


@day(beats=1, gains=False)
def a_slow_miss(machine):
    machine.api.delay_s = lambda call: 40 * call.is_beat
    session, last = chat(machine)
    idle_until(machine, last, 2)
    evict(machine)
    come_back(session, last, 11)


@day(beats=1, gains=True)
def a_head_that_another_session_keeps_warm(machine):
    other, _ = chat(machine, *HEAD, prompt="A small matter", turns=1)
    session, last = chat(machine, *HEAD, prompt=f"This prompt {weighing(100_000)}")
    idle_until(machine, last, 2.5)
    assert say(other, "Another small matter").read > 60_000
    come_back(session, last, 6)


@day(beats=1, gains=True, route="wake")
def a_pause_on_the_wake_route(machine):
    come_back(*chat(machine), 7)


@day(beats=1, gains=True, **ONE_HOUR, CLAUDE_CODE_MESSAGES_PROMPT_CACHE_TTL="5m")
def a_request_that_writes_both_ttls(machine):
    come_back(*chat(machine, turns=1), 7)


@day(beats=1, gains=True)
def a_model_that_thinks_on_a_budget(machine):
    session, last = chat(machine, model="claude-sonnet-4-5")
    assert last.body["thinking"]["type"] == "enabled"
    come_back(session, last, 7)


@day(beats=1, gains=False)
def a_session_that_never_returns(machine):
    _, last = chat(machine, prompt=BIG_PROMPT)
    idle_until(machine, last, 6)


@day(beats=1, gains=True, settings=AUTO_TTL, **SUBSCRIPTION)
def a_pause_on_5m_where_the_client_would_use_1h(machine):
    session, last = chat_on_a_subscription(machine)
    come_back(session, last, 8)
    come_back(session, say(session, f"And this {weighing(60_000)}"), 1)
    assert set(map(written_ttl, machine.api.turns)) == {"5m" if has_warmline(machine) else "1h"}


@day(beats=0, gains=False, settings=AUTO_TTL, **SUBSCRIPTION)
def a_pause_of_warmline_on_a_5m_pick(machine):
    session, last = chat_on_a_subscription(machine)
    machine.warmline("pause")
    assert_one_miss_at_most(session, last)


@day(beats=0, gains=False, settings=AUTO_TTL, **SUBSCRIPTION)
def an_uninstall_on_a_5m_pick(machine):
    session, last = chat_on_a_subscription(machine)
    if has_warmline(machine):
        machine.warmline("uninstall")
    assert_one_miss_at_most(session, last)


@day(beats=0, gains=False, settings=AUTO_TTL, **SUBSCRIPTION)
def a_full_limit_on_a_5m_pick(machine):
    session, _ = chat_on_a_subscription(machine)
    fill_limit(machine, 0.99)
    assert_one_miss_at_most(session, say(session, "That fills the limit"))


@day(beats=9, gains=True, settings=AUTO_TTL, **SUBSCRIPTION)
def a_lunch_on_a_5m_pick_with_a_limit_85_percent_used(machine):
    session, _ = chat_on_a_subscription(machine)
    fill_limit(machine, 0.85)
    last = say(session, "Off to lunch")
    assert is_full_hit(come_back(session, last, 45), last)


@day(beats=11, gains=True, settings=AUTO_TTL, **SUBSCRIPTION)
def a_large_idle_session_on_a_5m_pick(machine):
    subscribe(machine)
    session, last = start_huge_session(machine, session=picked_session(machine), last_lines=50)
    back = come_back(session, last, 58)
    [compaction] = compactions(machine)
    assert round((compaction.start - last.start) / 60) in (54, 55)
    assert compaction.read >= last.read
    assert back.read + back.written < 50_000


def fill_limit(machine, share):
    machine.api.headers["anthropic-ratelimit-unified-5h-utilization"] = str(share)


def assert_one_miss_at_most(session, last):
    """A warm cache is never switched. The first cold request gets the client's own hour back."""
    picked_ttl = written_ttl(last)
    warm = say(session, "Still here")
    assert (written_ttl(warm), is_full_hit(warm, last)) == (picked_ttl, True)
    cold = come_back(session, warm, 7)
    assert (written_ttl(cold), is_full_hit(cold, warm)) == ("1h", picked_ttl == "1h")
    assert is_full_hit(come_back(session, cold, 8), cold)


@day(beats=3, gains=True, speed=SPEED_1H, **ONE_HOUR)
def three_sessions_in_parallel(machine):
    prompts = [f"Task {number} {weighing(136_000)}" for number in range(3)]
    chats = [chat(machine, prompt=prompt, turns=1) for prompt in prompts]
    idle_until(machine, chats[-1][1], 66)
    for session, last in chats:
        assert is_full_hit(say(session, "Back from lunch"), last) == has_warmline(machine)


@day(beats=2, gains=False, speed=SPEED_1H, **ONE_HOUR)
def a_hold_that_runs_out_on_a_session_of_340k(machine):
    session, last = start_huge_session(machine, files=15)
    machine.warmline("hold", "70m", "--all")
    idle_until(machine, last, 70)
    assert bool(compactions(machine)) != has_warmline(machine)
    back = come_back(session, last, 125)
    [compaction] = compactions(machine)
    assert compaction.read >= last.read
    assert back.read + back.written < 50_000
    if has_warmline(machine):
        assert "as Claude Code would have" in session.tmux("capture-pane", "-p", "-S", "-")


@day(beats=0, gains=True, settings=[("compact_above_tokens", "100000"), ("max_beats", "0")])
def a_compaction_when_beats_stop(machine):
    session, last = chat(machine)
    come_back(session, last, 8)
    if has_warmline(machine):
        session.wait_to_show("After that compaction, this turn cost $0.6")


def has_warmline(machine):
    return (machine.state / "marketplace").exists()


def compactions(machine):
    return [call for call in machine.api.calls if "TEXT ONLY" in call.last_said]


@pytest.mark.parametrize("name", DAYS)
def test_the_ledger_matches_the_difference_between_the_bills(new_machine, name):
    live, beats, gains, route, settings, options = DAYS[name]
    machine, twin = (new_machine(**options, **SIDE_REQUESTS) for _ in range(2))
    machine.warmline("install", "--route", route)
    for setting in settings:
        machine.warmline("config", "set", *setting)

    def live_and_close(each):
        live(each)
        wait_until_quiet(each)
        for session in each.sessions:
            session.exit()

    with ThreadPoolExecutor() as pool:
        list(pool.map(live_and_close, (machine, twin)))

    saved_usd = bill_usd(twin.api.calls) - bill_usd(machine.api.calls)
    net_usd = machine.warmline_json("log")["totals"]["net_usd"]
    print(f"\n{name}: the bills differ by ${saved_usd:.4f}, and the ledger says ${net_usd:.4f}")
    calls = "\n".join(
        f"{each is twin} {call}" for each in (machine, twin) for call in each.api.calls
    )
    assert len(machine.api.beats) == beats, calls
    assert (saved_usd > NOISE_USD) == gains, calls
    assert net_usd <= saved_usd + NOISE_USD, calls
    assert net_usd >= 0.85 * saved_usd or not gains, calls
