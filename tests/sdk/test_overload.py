"""What the worker gives up when it cannot keep up, and what it never does."""

import gc
import weakref

from tests.support.agents import PERIOD_S, Agent
from tests.support.client import wait_for
from tests.support.command import warmline_json
from warmline.sdk import route
from warmline.sdk.worker import LEAST_CALL_BYTES, current_worker
from warmline.store import api_log
from warmline.store.database import writing


def test_a_worker_that_is_behind_lets_go_of_new_bodies_but_logs_their_usage(world, caplog):
    worker, requests, shed = current_worker(), [], []
    worker.on_request = lambda request, waste_usd, is_shed: shed.append(is_shed)
    worker._most_queued_bytes = 3 * LEAST_CALL_BYTES

    def watch(request, call_next):
        requests.append(weakref.ref(request))
        return call_next(request)

    client = world.client.with_middleware(watch)
    with worker.in_ledger:  # which holds the worker up
        for _ in range(10):
            Agent(client).ask()
        gc.collect()
        assert sum(request() is not None for request in requests) == 4
    world.settle()
    Agent(client).ask()
    world.settle()
    assert shed == [False] * 4 + [True] * 6 + [False]
    audit = warmline_json("audit")
    assert audit["tokens"]["cache_write"] == sum(call.written for call in world.api.calls)
    assert caplog.text.count("too busy to follow every call") == 1


def test_requests_are_logged_while_the_ledger_is_locked(world):
    world.agent()
    world.settle()
    [path] = api_log.log_files()
    with writing():
        world.agent()
        wait_for(lambda: path.read_text().count("\n") == 2)
    world.sleep(PERIOD_S)
    assert len(world.api.beats) == 2


def test_a_due_beat_goes_ahead_of_other_conversations_records(world, monkeypatch):
    monkeypatch.setattr(route, "MOST_IN_A_TRANSACTION", 2)
    world.agent()
    world.jump(PERIOD_S - 20)
    world.settle()
    worker, backlogs = current_worker(), []
    follow = worker.route._follow

    def watch(line, plan):
        backlogs.extend([len(worker.traffic.registry.changed)] if plan.send else [])
        follow(line, plan)

    monkeypatch.setattr(worker.route, "_follow", watch)
    with writing():
        for _ in range(20):
            world.agent(say="Hello.")
        wait_for(lambda: len(worker.traffic.registry.changed) == 20)
        world.skipped_s += 20
    world.settle()
    assert backlogs[0] > 15
