"""The process's one background thread. It starts with the first call, and ends with the process.

Its queue is bounded: while it is behind, new calls are shed, and only their usage is logged.
"""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from math import inf
from multiprocessing import parent_process
from multiprocessing.util import Finalize
from queue import Empty, SimpleQueue

from msgspec import Struct

from warmline.core.request import Request
from warmline.core.timing import DAY_S
from warmline.engine.transaction import ClockWatch
from warmline.errors import WarmlineError
from warmline.sdk.calls import Answered, CallEvent
from warmline.sdk.conversations import EndCause
from warmline.sdk.faults import logging_errors, warn_once
from warmline.sdk.metrics import publish_metrics
from warmline.sdk.repair import Repairer
from warmline.sdk.route import BeatEnded, LibraryRoute
from warmline.sdk.traffic import Traffic
from warmline.store import api_traffic
from warmline.store.api_log import digest_secret
from warmline.store.api_traffic import ApiTotals, api_totals
from warmline.store.controls import orders_stamp
from warmline.store.database import LOCK_WAIT_S, LedgerBusyError, reading

# Changes are collected for this long, so that busy traffic shares transactions.
GATHER_S = 0.2
# The pause between transactions, which lets other processes write to the ledger.
YIELD_S = 0.02
# The longest wait while a line is warm, since the monotonic clock may stop during system sleep.
SWEEP_S = 1
RETRY_S = 5
EXIT_WAIT_S = 3
# Events are taken, and a locked ledger is waited for, only so long before the other work is done.
SLICE_S = 0.25
SAVE_LESSONS_S = 60
# Answered calls wait for the worker up to this size, and each counts as at least the second.
MOST_QUEUED_BYTES, LEAST_CALL_BYTES = 64 * 2**20, 32 * 2**10
# What one remembered prefix takes in the model and the repairer, and one conversation.
PREFIX_BYTES, LINE_BYTES = 1500, 7000


class Flush(Struct, frozen=True):
    done: threading.Event


class Close(Struct, frozen=True):
    cause: EndCause
    wait_s: float


class Worker:
    def __init__(self) -> None:
        # This queue is safe even to use from a finaliser.
        self._events: SimpleQueue[CallEvent | BeatEnded | Flush | Close] = SimpleQueue()
        self._queued_bytes, self._queue_changes = 0, deque[int]()
        self._most_queued_bytes = MOST_QUEUED_BYTES
        self._thread = threading.Thread(target=self._run, name="warmline", daemon=True)
        self._started = threading.Lock()
        self.in_ledger = threading.Lock()
        # It is told of each answered request, what that wasted, and whether it was shed.
        self.on_request: Callable[[Request, float, bool], None] = lambda *_: None
        self.traffic = Traffic(lambda *news: self.on_request(*news))
        self.repairer = Repairer()
        self.route = LibraryRoute(self.traffic, self._events.put)
        self.ledger_problem: str | None = None
        self.wake_at = inf  # the next timer, as of the last flush
        self._flushes: list[threading.Event] = []
        self._is_closed, self._has_last_word, self._dropped = False, True, 0
        # These are on the monotonic clock.
        self._sweep_at = self._write_at = self._retry_at = self._log_at = self._save_at = 0.0
        self._answers_until, self._locked_since = 0.0, inf
        self._controls_stamp: object = None
        self._clock = ClockWatch()
        self._made_at = time.time()

    @property
    def queued(self) -> int:
        return self._events.qsize()

    @property
    def log_problem(self) -> str | None:
        return self.traffic.log.problem

    @property
    def late_beats(self) -> int:
        return self.route.late_beats

    @property
    def turned_away(self) -> int:
        return self.traffic.registry.turned_away

    @property
    def is_behind(self) -> bool:
        with suppress(IndexError):  # any thread can change the queue, or ask this
            while True:
                change = self._queue_changes.popleft()
                self._queued_bytes += change
        return self._queued_bytes > self._most_queued_bytes

    def limit_model(self, most_bytes: int) -> None:
        """Bound the memory of the queue, the spare requests and all that is remembered."""
        tenth, registry = most_bytes // 10, self.traffic.registry
        # The front counts the first two as well.
        self._most_queued_bytes = min(MOST_QUEUED_BYTES, 4 * tenth)
        self.route.most_spare_bytes = min(self.route.most_spare_bytes, tenth)
        self.traffic.model.most_prefixes = self.repairer.most_prefixes = 2 * tenth // PREFIX_BYTES
        registry.most_warm = min(registry.most_warm, 7 * tenth // LINE_BYTES)
        registry.most_ended = min(registry.most_ended, tenth // LINE_BYTES)

    def start(self) -> None:
        if self._started.acquire(blocking=False):
            with suppress(OSError):
                self.traffic.project = os.getcwd().encode(errors="replace").decode()
            with logging_errors("start its thread"):
                self._thread.start()
                if parent_process():  # a forked child ends by os._exit, which skips atexit
                    Finalize(None, self.flush, args=(EXIT_WAIT_S,), exitpriority=0)
            self._is_closed |= self._thread.ident is None

    def post(self, event: CallEvent) -> None:
        self.start()
        if not self._is_closed:
            self._count(_bytes_of(event))
            self._events.put(event)

    def flush(self, timeout_s: float) -> bool:
        if not self._thread.is_alive():
            return not self._started.locked() or self._is_closed
        self._events.put(Flush(done := threading.Event()))
        return done.wait(timeout_s)

    def close(self, cause: EndCause = EndCause.EXITED, wait_s: float = EXIT_WAIT_S) -> int:
        """Log every answered request, and return how many waiting conversations are dropped.

        Beats in flight get `wait_s` to be answered, or else they stay booked as rewrites.
        """
        if self._thread.is_alive():
            self._events.put(Close(cause, wait_s))
            while self._thread.is_alive() and (queued := self.queued) and not self._is_closed:
                self._thread.join(EXIT_WAIT_S)
                if self.queued >= queued:
                    break  # it is stuck, and not merely behind
            self._thread.join(wait_s + EXIT_WAIT_S)
        return self._dropped

    def totals(self) -> ApiTotals:
        """This process's own figures, so that those of several processes add up."""
        with self.in_ledger, reading() as db:
            return api_totals(db, time.time(), self.route.owner.id, self._made_at - DAY_S)

    def _run(self) -> None:
        with logging_errors("publish its metrics"):
            _publish_metrics_once()
        with logging_errors("read what it has learned"), self.in_ledger:
            self.traffic.model.secret = digest_secret()
            path = api_traffic.lessons_path(self.traffic.project)
            self.traffic.pauses.lessons = api_traffic.load_lessons(path)
        while not self._is_closed or self._has_work_left():
            self._take_events()
            with logging_errors("keep its records"):
                if not self._work() and self._is_closed and self._events.empty():
                    return

    @property
    def _has_news(self) -> bool:
        return self.route.has_news or not self._has_last_word

    @property
    def _has_rows(self) -> bool:
        return bool(self.traffic.log.queue) and not self.traffic.log.problem

    def _count(self, change: int) -> None:
        if change:
            self._queue_changes.append(change)

    def _has_work_left(self) -> bool:
        awaits_answers = bool(self.route.sending) and time.monotonic() < self._answers_until
        return awaits_answers or self._has_news or self._has_rows or not self._events.empty()

    def _take_events(self) -> None:
        """Wait for an event, then take those that are queued, so that no decision is stale."""
        with suppress(Empty):
            self._take(self._events.get(timeout=self._wait_s()))
            until = time.monotonic() + SLICE_S
            while time.monotonic() < until:
                self._take(self._events.get_nowait())

    def _take(self, event: CallEvent | BeatEnded | Flush | Close) -> None:
        with logging_errors("follow a call"):
            self._check_clock()
            match event:
                case Flush(done):
                    self._flushes.append(done)
                case Close(cause, wait_s):
                    self._is_closed, self._has_last_word, self._retry_at = True, False, 0
                    self._answers_until = time.monotonic() + wait_s
                    self._dropped = self.route.close(cause, time.time())
                case BeatEnded():
                    self.route.take(event)
                case _:
                    self._count(-_bytes_of(event))
                    self.traffic.take(event)

    def _wait_s(self) -> float | None:
        route, now, moment = self.route, time.time(), time.monotonic()
        if self._flushes or self._is_closed:
            is_idle = not (self._has_news or self._has_rows or self._flushes)
            return max(YIELD_S * is_idle, self._retry_at - moment)
        timer_s = self.traffic.pauses.wake_at - now
        if not (route.has_news or route.registry.warm or route.sending or self.traffic.log.queue):
            return max(0, min(timer_s, 60)) if route.registry.ended or timer_s < inf else None
        write_s = self._write_at - moment if route.has_news else inf
        ledger_s = max(self._retry_at - moment, min(write_s, route.wake_at - now))
        log_s = self._log_at - moment if self.traffic.log.queue else inf
        return max(0, min(ledger_s, log_s, timer_s, self._sweep_at - moment))

    def _work(self) -> bool:
        """Do the work that is due. Returns False if the ledger could not be written."""
        route, now, moment = self.route, time.time(), time.monotonic()
        is_urgent = bool(self._flushes) or self._is_closed
        self._check_clock()
        route.run_timers(now)
        if is_urgent or moment >= self._sweep_at:
            self._sweep_at = moment + SWEEP_S
            route.sweep(now)
            self._check_controls()
        has_news = self._has_news and (is_urgent or moment >= self._write_at)
        is_written = True
        if (has_news or route.wake_at <= now) and moment >= self._retry_at:
            is_written = self._write_ledger()
        self._write_files(now, is_urgent)
        self.wake_at = min(route.wake_at, self.traffic.pauses.wake_at)
        if self._flushes and not (route.has_news or self._has_rows) and self.wake_at > now:
            for done in self._flushes:
                done.set()
            self._flushes.clear()
        return is_written or (not self.traffic.log.problem and bool(self.traffic.log.queue))

    def _write_ledger(self) -> bool:
        moment = time.monotonic()
        self._retry_at = moment + RETRY_S
        try:
            with self.in_ledger:
                actions = self.route.write_ledger(SLICE_S)
        except (WarmlineError, OSError) as error:
            if isinstance(error, LedgerBusyError):
                self._retry_at, self._locked_since = 0, min(self._locked_since, moment)
                if moment < self._locked_since + (EXIT_WAIT_S if self._is_closed else LOCK_WAIT_S):
                    return True
            self.ledger_problem = f"{error} No beats are sent until the ledger can be written."
            warn_once(self.ledger_problem)
            return False
        self.ledger_problem, self._locked_since, self._has_last_word = None, inf, True
        for action in actions:
            with logging_errors("send a beat or a notice"):
                action()
        self._retry_at = time.monotonic() + YIELD_S
        self._write_at = time.monotonic() + (0 if self.route.has_news else GATHER_S)
        return True

    def _write_files(self, now: float, is_urgent: bool) -> None:
        log, pauses, moment = self.traffic.log, self.traffic.pauses, time.monotonic()
        with self.in_ledger:
            if log.queue and (is_urgent or moment >= self._log_at):
                log.write(now)
                self._log_at = moment + (RETRY_S if log.problem else 0 if log.queue else GATHER_S)
            if pauses.has_news and (is_urgent or moment >= self._save_at):
                pauses.has_news, self._save_at = False, moment + SAVE_LESSONS_S
                path = api_traffic.lessons_path(self.traffic.project)
                api_traffic.save_lessons(path, pauses.lessons.as_of(now))

    def _check_clock(self) -> None:
        if self._clock.has_stepped_back():
            self.traffic.note_clock_step()

    def _check_controls(self) -> None:
        """Review all warm lines after a hold, a pause, a resume or a change of settings."""
        if (stamp := orders_stamp()) != self._controls_stamp:
            self._controls_stamp = stamp
            self.route.registry.changed.update(dict.fromkeys(self.route.registry.warm))


def _bytes_of(event: CallEvent) -> int:
    """Until a call is answered, its caller holds the body anyway."""
    if isinstance(event, Answered) and event.call.repeat:
        return max(event.received.request_bytes, LEAST_CALL_BYTES)
    return 0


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
