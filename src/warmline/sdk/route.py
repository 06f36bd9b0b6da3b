"""The library's route. It reports traffic to the engine and sends the beats that are due."""

import os
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import count, islice
from math import inf
from uuid import uuid4

from warmline.core.events import Answer, FactsReported, Halted, WaitChanged
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.thread import Beat, BeatShape, Facts, Owner, Prospect, Thread
from warmline.engine.transaction import Plan, Transaction, transaction
from warmline.sdk.beats import BeatAttempt
from warmline.sdk.collapses import announce
from warmline.sdk.faults import warn_of_stop, warn_once
from warmline.sdk.lines import EndCause, Line
from warmline.sdk.return_likelihood import LONG_PAUSE
from warmline.sdk.stops import review
from warmline.sdk.traffic import Traffic
from warmline.store import api_traffic, threads
from warmline.store.api_log import SDK_ROUTE
from warmline.store.rate_limits import RateLimitReading, forget_readings, save_reading

# Other sessions wait for the ledger while a transaction lasts, so each does only so much.
MOST_IN_A_TRANSACTION = 500
# This is half of the SDK's connections, which leaves the rest to the program.
MOST_BEATS_AT_ONCE = 500
# The newest requests that nothing waits for are kept, up to this size, in case a hold comes.
MOST_SPARE_BYTES = 64 * 2**20
# How often to look for other processes' answers to lines that have expired.
LATE_ANSWERS_S = 60

TrafficEvent = Callable[[Traffic], None]


class LibraryRoute:
    def __init__(self, traffic: Traffic, post: Callable[[TrafficEvent], None]) -> None:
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
        self._spare_bytes = 0
        self._is_first, self._is_closed = True, False
        self._late_answers_at = 0.0

    @property
    def has_news(self) -> bool:
        return bool(self.traffic.entries or self.registry.changed or self.traffic.log.queue)

    @property
    def wake_at(self) -> float:
        """When the next line is to be reviewed."""
        timers = self._timers
        while timers and timers[0][2].wake_at != timers[0][0]:
            heappop(timers)
        return timers[0][0] if timers and len(self.sending) < MOST_BEATS_AT_ONCE else inf

    def sweep(self, now: float) -> None:
        """End the lines whose cache or client has gone."""
        for line in list(self.registry.warm):
            if line.repeat and line.repeat.is_orphaned:
                self.traffic.end(line, EndCause.CLIENT_CLOSED)
                continue
            self.traffic.note_pause(line, now)
            if now >= line.expires_at and not line.sending:
                self.traffic.expire(line)
        for line in self.sending:
            if line.sending and (now >= line.expires_at or line not in self.registry.warm):
                line.sending.withdraw()
        self.registry.forget_old(now)

    def close(self, cause: EndCause) -> None:
        self._is_closed = True
        self.traffic.entries.append(lambda work: None)  # so that there is one last transaction
        for line in list(self.registry.warm):
            self.traffic.end(line, cause)
        self.sweep(inf)

    def write_ledger(self, clock: Callable[[], float]) -> list[Callable[[], None]]:
        """Run one transaction, and return the actions that follow its commit. Safe to retry."""
        entries, changed = self.traffic.entries, self.registry.changed
        taken = list(islice(entries, MOST_IN_A_TRANSACTION))
        lines: list[Line] = []
        room = MOST_BEATS_AT_ONCE - len(self.sending)
        if len(taken) == len(entries):  # otherwise the ledger is not yet up to date
            due = self._take_due(clock(), min(room, MOST_IN_A_TRANSACTION))
            lines = list(dict.fromkeys([*due, *islice(changed, MOST_IN_A_TRANSACTION)]))
            changed.update(dict.fromkeys(due))  # so that they are not forgotten after a failure
        with transaction(self.owner, clock) as work:
            self._report_account(work)
            self._note_late_answers(work)
            collapses = [collapse for entry in taken if (collapse := entry(work))]
            plans = [
                (line, plan)
                for position, line in enumerate(lines)
                if (plan := self._review(work, line, may_send=position < room))
            ]
            self.traffic.log.write(self.traffic.project, work.now)
        for _ in taken:
            entries.popleft()
        for line in lines:
            changed.pop(line, None)
        self._is_first, self.traffic.rate_limit = False, None
        return [
            *(partial(self._follow, line, plan) for line, plan in plans),
            *(partial(announce, collapse, work.settings) for collapse in collapses),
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
            is_recent = work.now < line.latest.start + 2 * LONG_PAUSE[1] * line.ttl_s
            if line.is_lost and line.tool and is_recent:
                self._note_answers(work, line)

    def _note_answers(self, work: Transaction, line: Line) -> None:
        self.traffic.note_answers(line, api_traffic.answered(work.db, line.session, line.name))

    def _review(self, work: Transaction, line: Line, may_send: bool) -> Plan | None:
        """Report a line's facts to the machine. Returns the machine's plan if the line is warm."""
        self._spare_bytes -= self._spare.pop(line, 0)
        if line.repeat is None:
            line.obstacle = line.obstacle or Reason.UNREPEATABLE
        elif line.repeat.is_orphaned:
            self.traffic.end(line, EndCause.CLIENT_CLOSED)
        thread = work.thread(line.session, line.name)
        if thread is None:
            return None
        self._note_answers(work, line)
        if thread.owner.id != self.owner.id:  # the process that got the answer has ended the gap
            self.traffic.end(line, EndCause.MOVED)
        if line not in self.registry.warm:
            self._report_end(work, line, thread)
            return None
        prospect, waits_on, held_until = self.traffic.likelihood.of(line)
        # A repeat has no reply in it, and pays in full for what follows the last marker.
        shape = BeatShape(input_tokens=line.latest.usage.input, caches_reply=False)
        facts = Facts(
            is_working=self.traffic.is_working(line),
            prospect=prospect,
            held_until=held_until,
            head_tokens=line.shared_tokens,
            shape=shape,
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
        thread, decision = plan.thread, plan.decision
        line.expires_at = thread.expires_at
        if decision:
            line.stop = decision if decision.action is Action.STOP else None
        is_held = thread.facts.held_until > thread.expires_at
        if line.stop and (is_held or thread.facts.prospect is not Prospect.NONE):
            warn_of_stop(line.stop)
        if plan.wake and plan.wake.at != line.wake_at:
            heappush(self._timers, (plan.wake.at, next(self._order), line))
        line.wake_at = plan.wake.at if plan.wake else None
        if plan.send and line.repeat:
            line.sending = BeatAttempt(
                plan.send.deadline, partial(self._answered, line, plan.send.beat)
            )
            self.sending.add(line)
            line.sending.start(line.repeat)
        elif not (plan.wake or decision or thread.facts.is_working):
            line.stop = line.stop or Decision(Action.STOP, thread.halt or Reason.NOT_AWAITED)
            self._keep_as_spare(line)

    def _keep_as_spare(self, line: Line) -> None:
        if line.repeat:
            self._spare[line] = line.request_bytes
            self._spare_bytes += line.request_bytes
        while self._spare_bytes > MOST_SPARE_BYTES:
            oldest, size = self._spare.popitem(last=False)
            self._spare_bytes -= size
            if oldest not in self.registry.changed or oldest is line:
                oldest.repeat = None

    def _answered(
        self, line: Line, beat: Beat, answer: Answer, limit: RateLimitReading | None
    ) -> None:
        """Post a beat's answer to the worker. This runs on the thread that sent the beat."""

        def take(traffic: Traffic) -> None:
            line.sending = self.registry.changed[line] = None
            self.sending.discard(line)
            if answer.usage:  # the line must not be swept before the machine has seen the answer
                line.expires_at = max(line.expires_at, answer.start + line.ttl_s)
                line.had_beat = True
                traffic.note_beat(line, answer.start)
            traffic.rate_limit = limit or traffic.rate_limit
            traffic.entries.append(lambda work: work.settle(beat, answer))

        self._post(take)
