"""One conversation that moves between two workers, which share nothing but the ledger."""

import time
from contextlib import contextmanager

import anthropic
import pytest

from tests.support.agents import MARKER, Agent, settle_library
from tests.support.bill import bill_usd, twin_bill_usd
from tests.support.cache import weighing
from tests.support.command import warmline_json
from warmline.sdk import keep_warm, worker


class Workers:
    def __init__(self, world):
        self.world, self.all = world, [worker.current_worker(), worker.Worker()]

    @contextmanager
    def on(self, number):
        worker._worker = self.all[number]
        yield
        worker._worker = self.all[0]

    def settle(self, order=(1, 0)):
        wakes = []
        for number in order:
            with self.on(number):
                wakes.append(settle_library())
        return min(wakes)

    def sleep(self, seconds):
        end = time.time() + seconds
        while time.time() < end:
            until = min(self.settle(), end)
            self.world.skipped_s += max(0, until - time.time())
        self.settle()

    def ask(self, number, action, *args):
        with self.on(number):
            return action(*args)


@pytest.fixture
def workers(world):
    workers = Workers(world)
    yield workers
    workers.all[1].close()


def really_saved_usd(world):
    return twin_bill_usd(world.api.calls) - bill_usd(world.api.calls)


def test_the_first_worker_stops_and_the_hit_is_credited_every_time(world, workers):
    for _ in range(5):
        agent = world.agent()
        workers.sleep(480)
        assert workers.ask(1, agent.answer).usage.cache_read_input_tokens > 100_000
        workers.sleep(3600)
    assert len(world.api.beats) == 5
    assert world.totals.net_usd == pytest.approx(really_saved_usd(world))
    assert world.totals.net_usd > 2
    assert "closed" in world.reasons


def test_a_conversation_can_go_back_and_forth(world, workers):
    agent = world.agent()
    for number, pause_s in [(1, 480), (0, 5), (1, 5), (0, 480), (1, 480), (1, 480)]:
        workers.sleep(pause_s)
        workers.ask(number, agent.answer, "Use build.")
    workers.sleep(5)
    workers.ask(0, agent.answer)
    workers.sleep(3600)
    assert len(world.api.beats) == 4
    assert world.totals.net_usd == pytest.approx(really_saved_usd(world))
    assert not world.collapses


def test_the_answer_may_reach_the_ledger_before_the_call_does(world, workers):
    agent = Agent(world.client)
    with workers.all[0].in_ledger:
        agent.ask()
        workers.ask(1, agent.answer)
        workers.settle(order=[1])
    workers.sleep(3600)
    assert not world.api.beats
    assert len(warmline_json("audit")["rebuilds"]) == 1


def test_a_worker_that_has_exited_still_gets_the_credit(world, workers):
    agent = Agent(world.client)
    workers.ask(1, agent.ask)
    workers.sleep(400)
    workers.all[1].close()
    agent.answer()
    assert world.totals.net_usd == pytest.approx(really_saved_usd(world))
    assert world.totals.net_usd > 0


def test_a_prefix_that_both_workers_keep_warm_is_credited_once(world, workers):
    system = [{"type": "text", "text": weighing(100_000), "cache_control": MARKER}]
    first, second = (Agent(world.client, 10, system=system, cache_control=None) for _ in range(2))
    first.ask()
    workers.ask(1, second.ask)
    workers.sleep(480)
    workers.ask(1, first.answer)
    workers.settle()
    assert len(world.api.beats) == 2
    assert 0 < world.totals.net_usd <= really_saved_usd(world) + 1e-9


def test_the_audit_and_the_backtest_follow_a_conversation_between_workers(world, workers):
    """A worker that took these pauses for abandoned would give up on them after three."""
    with keep_warm(anthropic.Anthropic(**world.options), observe_only=True) as client:
        for _ in range(5):
            (agent := Agent(client)).ask()
            workers.sleep(480)
            workers.ask(1, agent.answer)
            workers.sleep(600)
    assert [each["cause"] for each in warmline_json("audit")["collapses"]] == ["expired"] * 5
    backtest = warmline_json("backtest")
    assert (backtest["sessions"], backtest["headline"]["beats"]) == (5, 5)
    assert backtest["headline"]["net_usd"] > 2


def test_the_audit_credits_the_first_workers_beats(world, workers):
    agent = world.agent()
    workers.sleep(480)
    workers.ask(1, agent.answer)
    workers.settle()
    assert warmline_json("audit")["long_gaps"]["kept_warm"] == 1


def test_no_tool_call_id_is_stored(world, workers, scratch_home):
    agent = world.agent()
    call_id = agent.reply.content[0].id
    workers.ask(1, agent.answer)
    workers.settle()
    assert world.read(lambda db: db.execute("SELECT count(*) FROM tool_calls").fetchone()) == (1,)
    stored = b"".join(path.read_bytes() for path in scratch_home.rglob("*") if path.is_file())
    assert call_id.encode() not in stored
