"""The process's one background thread. It starts with the first call, and ends with the process."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing import parent_process
from multiprocessing.util import Finalize
from queue import Empty, SimpleQueue

from warmline.core.request import Request
from warmline.core.timing import DAY_S
from warmline.engine.transaction import ClockWatch
from warmline.errors import WarmlineError
from warmline.sdk.faults import logging_errors, warn_once
from warmline.sdk.lines import EndCause
from warmline.sdk.metrics import publish_metrics
from warmline.sdk.route import LibraryRoute, TrafficEvent
from warmline.sdk.traffic import Traffic
from warmline.store.api_traffic import ApiTotals, api_totals
from warmline.store.controls import orders_stamp
from warmline.store.database import reading

# Changes are collected for this long, so that busy traffic shares transactions.
GATHER_S = 0.2
# The pause between transactions, which lets other processes write to the ledger.
YIELD_S = 0.02
# The longest wait while a line is warm, since the monotonic clock may stop during system sleep.
SWEEP_S = 1
RETRY_S = 5
EXIT_WAIT_S = 3


class Worker:
    def __init__(self) -> None:
        self._events: SimpleQueue[TrafficEvent] = SimpleQueue()  # safe even to use from a finaliser
        self._thread = threading.Thread(target=self._run, name="warmline", daemon=True)
        self._started = threading.Lock()
        self.in_ledger = threading.Lock()
        self.route = LibraryRoute(Traffic(), self._events.put)
        self._flushes: list[threading.Event] = []
        self._is_closed = False
        self._sweep_at = self._write_at = self._retry_at = 0.0  # on the monotonic clock
        self._controls_stamp: object = None
        self._clock = ClockWatch()
        self._made_at = time.time()
        self._answers_until, self._dropped = 0.0, 0
        self.on_request: Callable[[Request, float, bool], None] = lambda *_: None
        self.ledger_problem: str | None = None
        self.log_problem: str | None = None
        self.late_beats = self.queued = 0

    def limit_model(self, most_bytes: int) -> None:
        """Bound what is remembered of prompts."""

    def post(self, event: TrafficEvent) -> None:
        if self._started.acquire(blocking=False):
            with suppress(OSError):
                self.route.traffic.project = os.getcwd().encode(errors="replace").decode()
            with logging_errors("start its thread"):
                self._thread.start()
                if parent_process():  # a forked child ends by os._exit, which skips atexit
                    Finalize(None, self.flush, args=(EXIT_WAIT_S,), exitpriority=0)
            self._is_closed |= self._thread.ident is None
        if not self._is_closed:
            self._events.put(event)

    def flush(self, timeout_s: float) -> bool:
        if not self._thread.is_alive():
            return not self._started.locked() or self._is_closed
        done = threading.Event()
        self._events.put(lambda _: self._flushes.append(done))
        return done.wait(timeout_s)

    def start(self) -> None:
        self.post(lambda traffic: None)

    def close(self, cause: EndCause = EndCause.EXITED, wait_s: float = EXIT_WAIT_S) -> int:
        """Log every answered request, and return how many waiting conversations are dropped.

        Beats in flight get `wait_s` to be answered, or else they stay booked as rewrites.
        """
        if self._thread.is_alive():
            self._events.put(lambda _: self._close(cause, wait_s))
            self._thread.join(wait_s + EXIT_WAIT_S)
        return self._dropped

    def totals(self) -> ApiTotals:
        """This process's own figures, so that those of several processes add up."""
        with self.in_ledger, reading() as db:
            return api_totals(db, self.route.owner.id, self._made_at - DAY_S)

    def _close(self, cause: EndCause, wait_s: float) -> None:
        self._is_closed, self._retry_at = True, 0
        self._answers_until = time.monotonic() + wait_s
        self._dropped = sum(line.wake_at is not None for line in self.route.registry.warm)
        self.route.close(cause)

    def _run(self) -> None:
        with logging_errors("publish its metrics"):
            _publish_metrics_once()
        while not self._is_closed or self._has_work_left():
            self._take_events()
            with logging_errors("keep its records"):
                if not self._work() and self._is_closed:
                    return

    def _has_work_left(self) -> bool:
        awaits_answers = bool(self.route.sending) and time.monotonic() < self._answers_until
        return awaits_answers or self.route.has_news or not self._events.empty()

    def _take_events(self) -> None:
        """Wait for an event, then handle all that are queued, so that no decision is stale."""
        with suppress(Empty):
            self._take(self._events.get(timeout=self._wait_s()))
            for _ in range(self._events.qsize()):
                self._take(self._events.get_nowait())

    def _take(self, event: TrafficEvent) -> None:
        with logging_errors("follow a call"):
            self._check_clock()
            event(self.route.traffic)

    def _wait_s(self) -> float | None:
        route, now, moment = self.route, time.time(), time.monotonic()
        if self._flushes or self._is_closed:
            return max(0 if route.has_news or self._flushes else YIELD_S, self._retry_at - moment)
        if not (route.has_news or route.registry.warm or route.sending):
            return 60 if route.registry.ended else None
        write_s = min(self._write_at - moment if route.has_news else SWEEP_S, SWEEP_S)
        work_s = max(self._retry_at - moment, min(write_s, route.wake_at - now))
        return max(0, min(work_s, self._sweep_at - moment))

    def _work(self) -> bool:
        """Do the work that is due. Returns False if the ledger could not be written."""
        route, now, moment = self.route, time.time(), time.monotonic()
        is_urgent = bool(self._flushes) or self._is_closed
        self._check_clock()
        if is_urgent or moment >= self._sweep_at:
            self._sweep_at = moment + SWEEP_S
            route.sweep(now)
            self._check_controls()
        has_news = route.has_news and (is_urgent or moment >= self._write_at)
        is_due = has_news or route.wake_at <= now
        if is_due and moment >= self._retry_at and not self._write_ledger():
            return False
        if self._flushes and not route.has_news and route.wake_at > now:
            for done in self._flushes:
                done.set()
            self._flushes.clear()
        return True

    def _write_ledger(self) -> bool:
        self._retry_at = time.monotonic() + RETRY_S
        try:
            with self.in_ledger:
                actions = self.route.write_ledger(time.time)
        except (WarmlineError, OSError) as error:
            warn_once(f"{error} No beats are sent until the ledger can be written.")
            return False
        for action in actions:
            with logging_errors("send a beat or a notice"):
                action()
        self._retry_at = time.monotonic() + YIELD_S
        self._write_at = time.monotonic() + (0 if self.route.has_news else GATHER_S)
        return True

    def _check_clock(self) -> None:
        if self._clock.has_stepped_back():
            self.route.traffic.note_clock_step()

    def _check_controls(self) -> None:
        """Review all warm lines after a hold, a pause, a resume or a change of settings."""
        if (stamp := orders_stamp()) != self._controls_stamp:
            self._controls_stamp = stamp
            self.route.registry.changed.update(dict.fromkeys(self.route.registry.warm))


_worker = Worker()


def current_worker() -> Worker:
    return _worker


@cache
def _publish_metrics_once() -> None:
    """A forked child inherits the instruments, which then give its own worker's figures."""
    publish_metrics(lambda: _worker.totals())


def flush(timeout_s: float = 10) -> bool:
    """Wait until the ledger has every call so far, and say whether it does.

    A normal exit does this by itself. `os._exit` and a frozen serverless function do not.
    """
    return _worker.flush(timeout_s)


def restart() -> None:
    """Start a new worker in a forked child, which must not beat the parent's conversations."""
    global _worker
    _worker = Worker()


atexit.register(lambda: _worker.close())
if hasattr(os, "register_at_fork"):
    # SQLite's locks do not survive a fork, so a fork waits for the transaction that is open.
    os.register_at_fork(
        before=lambda: _worker.in_ledger.acquire(),
        after_in_parent=lambda: _worker.in_ledger.release(),
        after_in_child=restart,
    )
