"""The library's route. It reports traffic to the engine and sends the beats that are due."""

import os
import time
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import count, islice
from math import inf
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.events import Answer, FactsReported, Halted, WaitChanged
from warmline.core.policy import Action, Decision
from warmline.core.program_pauses import REACH_BEATS
from warmline.core.reasons import Reason
from warmline.core.request import Usage
from warmline.core.thread import Beat, BeatShape, Continuation, Owner, RouteFacts, Thread
from warmline.engine.transaction import Plan, Transaction, transaction
from warmline.sdk.beats import BeatAttempt
from warmline.sdk.conversations import EndCause, Line
from warmline.sdk.entries import Beaten, announce, review
from warmline.sdk.faults import warn_of_stop, warn_once
from warmline.sdk.traffic import Traffic
from warmline.store import api_traffic, threads
from warmline.store.api_log import SDK_ROUTE
from warmline.store.rate_limits import RateLimitReading, forget_readings, save_reading

# Other sessions wait for the ledger while a transaction lasts, so each does only so much.
MOST_IN_A_TRANSACTION = 200
# This is half of the SDK's connections, which leaves the rest to the program.
MOST_BEATS_AT_ONCE = 500
# The newest requests that nothing waits for are kept, up to this size, in case a hold comes.
MOST_SPARE_BYTES = 64 * 2**20
# How often to look for other processes' answers to lines that have expired.
LATE_ANSWERS_S = 60


class BeatEnded(Struct, frozen=True):
    line: Line
    beat: Beat
    answer: Answer
    limit: RateLimitReading | None


class LibraryRoute:
    def __init__(self, traffic: Traffic, post: Callable[[BeatEnded], None]) -> None:
        self.traffic, self.registry, self._post = traffic, traffic.registry, post
        name = f"{SDK_ROUTE}:{uuid4()}"
        self.owner = Owner(
            id=name,
            route=SDK_ROUTE,
            pid=os.getpid(),
            account=name,
            serves_programs=True,
            is_watched=False,
        )
        self.sending: set[Line] = set()
        self._timers: list[tuple[float, int, Line]] = []  # stale once the line's `wake_at` changes
        self._order = count()
        self._spare: OrderedDict[Line, int] = OrderedDict()
        self._spare_bytes, self.most_spare_bytes = 0, MOST_SPARE_BYTES
        self.late_beats = 0
        self._is_first, self._is_closed = True, False
        self._late_answers_at = 0.0

    @property
    def has_news(self) -> bool:
        return bool(self.traffic.entries or self.registry.changed)

    @property
    def wake_at(self) -> float:
        """When the next line is to be reviewed."""
        timers = self._timers
        while timers and timers[0][2].wake_at != timers[0][0]:
            heappop(timers)
        return timers[0][0] if timers and len(self.sending) < MOST_BEATS_AT_ONCE else inf

    def run_timers(self, now: float) -> None:
        for line in self.traffic.pauses.run_timers(now):
            if line.sending:  # the machine must see its answer first
                self.traffic.pauses.watch_expiry(line, now + 1)
            else:
                self.late_beats += line.is_booked
                self.traffic.expire(line)

    def sweep(self, now: float) -> None:
        """End the lines whose client has gone, and the beats that can no longer leave in time."""
        for lines in list(self.registry.by_sender.values()):
            if (source := next(iter(lines)).source) and source.repeat.is_orphaned:
                for line in list(lines):
                    self.traffic.end(line, EndCause.CLIENT_CLOSED)
        for line in self.sending:
            if line.sending and (now >= line.expires_at or line not in self.registry.warm):
                line.sending.withdraw()
        self.registry.forget_old(now)

    def close(self, cause: EndCause, now: float) -> int:
        """Returns how many conversations were waiting for beats."""
        self._is_closed, waiting = True, 0
        for line in list(self.registry.warm):
            continuation, _, held_until = self.traffic.pauses.forecast_inputs(line, now)
            is_awaited = continuation is not Continuation.NONE or held_until > now
            waiting += bool(is_awaited and line.waiting and not (line.obstacle or line.stop))
            self.traffic.end(line, cause)
        self.sweep(inf)
        return waiting

    def take(self, event: BeatEnded) -> None:
        line, answer, measured = event.line, event.answer, None
        line.sending, line.is_booked = None, False
        self.sending.discard(line)
        self.late_beats += answer.unsent and answer.start > line.expires_at - line.ttl_s / 30
        if usage := answer.usage:
            line.expires_at = max(line.expires_at, answer.start + line.ttl_s)
            line.had_beat |= event.beat.gap_start == line.latest.start
            self.traffic.pauses.note_beat(line, answer.start)
            if line.prefix_tokens is None:  # a shared prefix's first beat is what measures it
                line.prefix_tokens = usage.cached_tokens
                measured = replace(line.latest, usage=Usage(cache_read=usage.cached_tokens))
                line.latest = measured
        self.traffic.rate_limit = event.limit or self.traffic.rate_limit
        self.registry.enter(line, Beaten(event.beat, answer, measured))

    def write_ledger(self, wait_s: float) -> list[Callable[[], None]]:
        """Run one transaction, and return the actions that follow its commit. Safe to retry.

        The lines that are due come first, however many others have news.
        """
        entries, changed = self.traffic.entries, self.registry.changed
        taken = list(islice(entries, MOST_IN_A_TRANSACTION))
        room = MOST_BEATS_AT_ONCE - len(self.sending)
        with transaction(self.owner, time.time, wait_s) as work:
            due = self._take_due(work.now, min(room, MOST_IN_A_TRANSACTION))
            others = islice(changed, MOST_IN_A_TRANSACTION - len(due) // 2)
            lines = list(dict.fromkeys([*due, *others]))
            for line in due:  # so that they are not forgotten after a failure
                changed[line] = None
            self._report_account(work)
            self._note_late_answers(work)
            collapses = [entry.record(work) for entry in taken]
            plans = []
            for position, line in enumerate(lines):
                collapses += [entry.record(work) for entry in line.entries]
                if plan := self._review(work, line, may_send=position < room):
                    plans.append((line, plan))
        for _ in taken:
            entries.popleft()
        for line in lines:
            line.entries.clear()
            changed.pop(line, None)
        self._is_first, self.traffic.rate_limit = False, None
        self.traffic.pauses.prices = work.settings.prices
        return [
            *(partial(self._follow, line, plan) for line, plan in plans),
            *(partial(announce, each, work.settings) for each in collapses if each),
        ]

    def _take_due(self, now: float, most: int) -> list[Line]:
        due: list[Line] = []
        while len(due) < most and self.wake_at <= now:
            due.append(line := heappop(self._timers)[2])
            line.wake_at = None
        return due

    def _report_account(self, work: Transaction) -> None:
        if self._is_first:
            work.tidy()
        api_traffic.forget_old_tool_calls(work.db, work.now)
        if self._is_closed:
            forget_readings(work.db, work.now, self.owner.account)
        elif self.traffic.rate_limit:
            save_reading(work.db, self.owner.account, self.traffic.rate_limit)
        if problem := work.situations.settings_problem:
            warn_once(f"{problem} No beats are sent until it is fixed.")

    def _note_late_answers(self, work: Transaction) -> None:
        """A return that came to another process is no loss, even if the line had expired."""
        if work.now < self._late_answers_at:
            return
        self._late_answers_at = work.now + LATE_ANSWERS_S
        for line in list(self.registry.ended):
            is_recent = work.now < line.latest.start + 2 * REACH_BEATS * line.ttl_s
            if line.is_lost and line.tool and is_recent:
                self._note_answers(work, line)

    def _note_answers(self, work: Transaction, line: Line) -> None:
        self.traffic.note_answers(line, api_traffic.answered(work.db, line.session, line.name))

    def _review(self, work: Transaction, line: Line, may_send: bool) -> Plan | None:
        """Report a line's facts to the machine. Returns the machine's plan if the line is warm."""
        self._spare_bytes -= self._spare.pop(line, 0)
        if line.source is None:
            line.obstacle = line.obstacle or Reason.UNREPEATABLE
        elif line.source.repeat.is_orphaned:
            self.traffic.end(line, EndCause.CLIENT_CLOSED)
        thread = work.thread(line.session, line.name)
        if thread is None:
            return None
        if line.tool or len(line.waiting) > 1:
            self._note_answers(work, line)
        if thread.owner.id != self.owner.id:  # the process that got the answer has ended the gap
            self.traffic.end(line, EndCause.MOVED)
        if line not in self.registry.warm:
            self._report_end(work, line, thread)
            return None
        continuation, waits_on, held_until = self.traffic.pauses.forecast_inputs(line, work.now)
        facts = RouteFacts(
            is_working=self.traffic.is_working(line),
            continuation=continuation,
            held_until=held_until,
            head_tokens=line.shared_tokens,
            background_jobs=int(self.traffic.pauses.is_patient(line)),
            shape=BeatShape(input_tokens=line.resent_tokens, caches_reply=False),
        )
        thread = work.apply(work.apply(thread, FactsReported(facts)), WaitChanged(waits_on))
        if line.obstacle:
            thread = work.apply(thread, Halted(line.obstacle))
        return review(work, thread, may_send)

    def _report_end(self, work: Transaction, line: Line, thread: Thread) -> None:
        cause = line.end_cause
        thread = work.apply(thread, Halted(Reason.CLOSED, cause or ""))
        # The end is logged if it stops beats, or prevents those that a tool call would have had.
        was_beating = thread.logged_reason and (cause or line.stop is None)
        is_cut_short = line.tool and cause not in (None, EndCause.FINISHED, EndCause.MOVED)
        if thread.beat or was_beating or is_cut_short:
            review(work, thread)
        # Another process may yet get the answer, and needs the thread to credit its beats.
        is_needed = self._is_closed and thread.beats and work.now < thread.expires_at
        if line not in self.registry.ended and not (line.sending or is_needed):
            threads.forget_thread(work.db, line.session, line.name)

    def _follow(self, line: Line, plan: Plan) -> None:
        thread, decision, pauses = plan.thread, plan.decision, self.traffic.pauses
        if line.expires_at != thread.expires_at or line.had_beat:
            pauses.watch_expiry(line, thread.expires_at)
        line.expires_at, line.is_booked = thread.expires_at, thread.beat is not None
        is_awaited = thread.facts.continuation is not Continuation.NONE
        if decision and (is_awaited or not line.stop or decision.action is not Action.STOP):
            line.stop = decision if decision.action is Action.STOP else None
        if line.stop and (is_awaited or thread.facts.held_until > thread.expires_at):
            warn_of_stop(line.stop)
            self.late_beats += plan.is_new and line.stop.reason is Reason.TOO_LATE
            if not (plan.wake or line.obstacle):
                pauses.note_refusal(line, line.stop)
        if plan.wake and plan.wake.at != line.wake_at:
            heappush(self._timers, (plan.wake.at, next(self._order), line))
        line.wake_at = plan.wake.at if plan.wake else None
        if plan.send and line.source:
            report = partial(self._report_answer, line, plan.send.beat)
            line.sending = BeatAttempt(line.source, plan.send.deadline, report)
            self.sending.add(line)
            line.sending.start()
        elif not (plan.wake or decision or thread.facts.is_working):
            line.stop = line.stop or Decision(Action.STOP, thread.halt or Reason.NOT_AWAITED)
            self._keep_as_spare(line)

    def _keep_as_spare(self, line: Line) -> None:
        if line.source:
            self._spare[line] = line.source.size
            self._spare_bytes += line.source.size
        while self._spare_bytes > self.most_spare_bytes:
            oldest, size = self._spare.popitem(last=False)
            self._spare_bytes -= size
            if oldest not in self.registry.changed or oldest is line:
                self.registry.set_source(oldest, None)

    def _report_answer(
        self, line: Line, beat: Beat, answer: Answer, limit: RateLimitReading | None
    ) -> None:
        """This runs on the thread that sent the beat."""
        self._post(BeatEnded(line, beat, answer, limit))
