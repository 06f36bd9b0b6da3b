"""One machine of a team, as a program: three held sessions and a granter, on the test's clock.

Each line of stdin is a time. The answer is the next time at which a session has something to do,
and whether all of them have been stopped by the budget.
"""

import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from threading import Lock
from urllib.request import Request, urlopen

from tests.simulation.provider import Conversation
from tests.support.mod import Mod
from warmline.engine import processes
from warmline.export import granter, server
from warmline.store.controls import orders_stamp

now = 0
one_kill = Lock()  # the granter and a session must not each take an order for the same death


def die_if_at(point):
    """A file of this name orders a kill, which only the machine that removes it carries out."""
    with one_kill, suppress(FileNotFoundError):
        Path(sys.argv[2], point).unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def dying_after(function, point):
    return lambda *args: (function(*args), die_if_at(point))[0]


def dying_on_leaving(manager, point):
    @contextmanager
    def dying(*args):
        with manager(*args):
            yield
        die_if_at(point)

    return dying


class Session:
    def __init__(self, url):
        self.url, self.mod = url, Mod(os.urandom(8).hex(), now=now)
        self.conversation = Conversation(self.mod.facts["session"], "claude-opus-5-6")
        self.conversation.add(134_000)
        self.take_turn()

    def call(self, is_beat):
        body = self.conversation.body("5m", is_beat) | {"max_tokens": 1 if is_beat else 100}
        with urlopen(Request(f"{self.url}/v1/messages", json.dumps(body).encode())) as reply:
            usage = json.load(reply)["usage"]
        return usage | {"model": self.conversation.model}

    def take_turn(self):
        usage = self.call(is_beat=False)
        read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
        self.mod.request(read=read, written=written, calls_tool=True)

    def step(self):
        mod, self.mod.now = self.mod, now
        if now >= (mod.last.orders.review_at or inf) or mod.stamp != orders_stamp():
            mod.sync()
        for beat in mod.last.orders.beats:
            if now >= beat.at:
                usage = self.call(is_beat=True)
                die_if_at("sent")
                mod.sync(mod.answer_event(beat, start=now, end=now, usage=usage))
        if mod.reason in ("missed", "cold"):
            self.take_turn()

    @property
    def wake_at(self):
        orders = self.mod.last.orders
        return min([orders.review_at or inf, *(beat.at for beat in orders.beats)])


if __name__ == "__main__":
    time.time = lambda: now
    processes.ensure_granter = lambda: None  # a process of its own would have the real clock
    server.Server.save_grant = dying_after(server.Server.save_grant, "claiming")
    server.Server.dividing_budget = dying_on_leaving(server.Server.dividing_budget, "claimed")
    own_granter, sessions = granter.Granter(), []
    with ThreadPoolExecutor(1) as beside:
        for line in sys.stdin:
            now = float(line)
            sessions = sessions or [Session(sys.argv[1]) for _ in range(3)]
            renewal = beside.submit(own_granter.round)
            for session in sessions:
                session.step()
            renewal.result()
            is_stopped = all(each.mod.reason == "over_budget" for each in sessions)
            print(json.dumps([min(each.wake_at for each in sessions), is_stopped]), flush=True)
