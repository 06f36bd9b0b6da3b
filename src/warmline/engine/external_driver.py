"""Drives the machine for one thread whose route acts from outside its session.

The route provides an `ExternalRoute`, and an `ExternalDriver` does the rest. All that the driver
knows is in the ledger and the transcript, so another process can take over at any step. A beat is
in flight in the ledger before it leaves, and so is never sent twice.

A thread has one owner at a time. The plugin takes a thread with each request that it reports. An
outside route takes one only from an owner that has gone, has fallen behind or cannot send.
"""

import logging
import os
import time
from collections.abc import Callable
from enum import Enum, auto
from math import inf
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.cache import Price
from warmline.core.events import (
    Adopted,
    Answer,
    BeatTurnSeen,
    CacheRenewed,
    Event,
    FactsReported,
    Halted,
    SendBeat,
    SideRequestInduced,
    WaitChanged,
    WakeAt,
)
from warmline.core.machine import SAME_REQUEST_S
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.request import Request
from warmline.core.thread import Owner, RouteFacts, Thread
from warmline.engine.processes import is_running, process_start
from warmline.engine.transaction import ClockWatch, FindNeighbours, Transaction, transaction
from warmline.errors import WarmlineError
from warmline.providers.registry import rules_of
from warmline.store import ledger, threads
from warmline.store.database import reading
from warmline.wording.quantities import short_id

RECHECK_S = 60  # while another owner has the thread
CATCH_UP_S = 6 * 3600  # on what happened while no process was looking
REPORT_LAG_S = 120  # every route reports a request sooner than this
CANNOT_SEND = (Reason.UNMAPPED, Reason.WORKER, Reason.CHANNELS_OFF, Reason.UNINSTALLED)

log = logging.getLogger(__name__)


class Obstacle(NamedTuple):
    reason: Reason
    detail: str = ""  # this is stored, so it never holds conversation text


class RequestKind(Enum):
    REAL = auto()
    BEAT = auto()
    SEQUEL = auto()  # no person caused it, and it came straight after the request before


class Observation(Struct, kw_only=True):
    """A thread as its route finds it."""

    # Oldest first. They may reach back to requests that were already reported.
    requests: list[tuple[Request, RequestKind]] = []
    since_then: list[CacheRenewed | WaitChanged] = []  # what followed the last of them
    # Prices a request that the client may have made after the last, and that leaves no trace.
    side_request_usd: Callable[[Request, Price], float] | None = None
    is_working: bool = False
    halt: Obstacle | None = None  # this holds for the rest of the gap
    obstacle: Obstacle | None = None  # this holds for now
    facts: RouteFacts = RouteFacts()  # apart from the three above
    find_neighbours: FindNeighbours = lambda request, known: ()


class ExternalRoute(Protocol):
    session: str
    thread: str
    owner: Owner

    def stamp(self) -> object:
        """Something cheap to get that changes when there is more to see."""

    def look(self, since: float, closely: bool) -> Observation:
        """What has happened. `closely` is set when a beat is due, for checks that cost more."""

    def send(self, thread: Thread, deadline: float) -> Answer | Obstacle | None:
        """An obstacle means that nothing was sent. None leaves the answer to a later look."""

    def explain(self, answer: Answer) -> str:
        """Hear that a beat missed or failed, and say why, if that is known."""


def this_process(route: str, session: str, account: str, lead_s: float) -> Owner:
    """The owner's id outlives the process, so that the next one takes up where this one stopped."""
    return Owner(
        id=f"{route}:{session}",
        route=route,
        pid=os.getpid(),
        started_at=process_start(os.getpid()) or 0,
        account=account,
        lead_s=lead_s,
    )


class ExternalDriver:
    def __init__(self, route: ExternalRoute) -> None:
        self.route = route
        self.wake = WakeAt(0)
        self.thread: Thread | None = None  # None while there is none, or it is another owner's
        self.decision: Decision | None = None
        self.answer: Answer | None = None  # the latest
        self._seen_until: float | None = None
        self._stamp: object = None
        self._clock = ClockWatch()

    def needs_step(self, orders: object) -> bool:
        """`orders` is what `orders_stamp` gives."""
        before, self._stamp = self._stamp, (orders, self.route.stamp())
        return self._stamp != before or time.time() >= self.wake.at

    @property
    def is_due(self) -> bool:
        """Whether the next step may send, and so may take long."""
        return self.wake.is_for_sending and time.time() >= self.wake.at

    def step(self, at_once: bool = False, may_send: bool = True) -> None:
        """Report what has happened, decide, and send the beat if it is due."""
        closely = may_send and (at_once or self.is_due)
        seen = self._look(closely)
        self.wake, self.thread, self.decision, order = WakeAt(inf), None, None, None
        with transaction(self.route.owner, time.time) as work:
            if thread := self._report(work, seen):
                order = self._review(work, thread, at_once, closely)
        if order and self.thread:
            self._send(order, self.thread)

    def rest(self, seconds: float) -> None:
        self.wake = replace(self.wake, at=time.time() + seconds)

    def halt(self, reason: Reason) -> None:
        """For a session that has gone, or a route that was switched off."""
        seen = self._look(closely=False)
        with transaction(self.route.owner, time.time) as work:
            thread = work.thread(self.route.session, self.route.thread)
            if thread and thread.owner.id == self.route.owner.id:
                thread = self._take_requests(work, thread, seen) or thread
                self._review(work, work.apply(thread, Halted(reason)), False, False)

    def _look(self, closely: bool) -> Observation:
        if self._seen_until is None:
            with reading() as db:
                thread = threads.find_thread(db, self.route.session, self.route.thread)
            self._seen_until = thread.seen_until if thread else 0
        since = self._seen_until and max(self._seen_until, time.time() - CATCH_UP_S)
        return self.route.look(since, closely)

    def _report(self, work: Transaction, seen: Observation) -> Thread | None:
        """Returns the thread, if there is one and it is this owner's."""
        owner, thread = self.route.owner, work.thread(self.route.session, self.route.thread)
        if thread and thread.owner.id != owner.id and not _is_free(thread, seen, work.now):
            detail = f"warmline's {thread.owner.route} process"
            self.decision = Decision(Action.STOP, Reason.KEPT_ELSEWHERE, detail=detail)
            self.wake, self._seen_until = WakeAt(work.now + RECHECK_S), thread.seen_until
            return None
        if thread and thread.owner != owner:
            thread = work.apply(thread, Adopted(owner))
        if (thread := self._take_requests(work, thread, seen)) is None:
            return None
        obstacle, detail = seen.obstacle or (None, "")
        facts = replace(seen.facts, is_working=seen.is_working, obstacle=obstacle, detail=detail)
        events: list[Event] = [*seen.since_then, FactsReported(facts)]
        events += [Halted(Reason.CLOCK_JUMPED)] if self._clock.has_stepped_back() else []
        events += [Halted(*seen.halt)] if seen.halt else []
        if seen.side_request_usd and thread.last_ending:
            price = work.situations.price(thread.request)
            events.append(SideRequestInduced(seen.side_request_usd(thread.request, price)))
        for event in events:
            thread = work.apply(thread, event)
        return thread

    def _take_requests(
        self, work: Transaction, thread: Thread | None, seen: Observation
    ) -> Thread | None:
        is_beat = False
        for request, kind in seen.requests if thread else _present_gap(seen.requests, work.now):
            ran_on = is_beat or (thread is not None and thread.halt is Reason.RAN_ON)
            is_beat = kind is RequestKind.BEAT or (kind is RequestKind.SEQUEL and ran_on)
            if thread and request.start <= thread.seen_until:
                continue
            if not is_beat:
                if thread and (renewals := [e for e in seen.since_then if _within(e, request)]):
                    thread = work.apply(thread, renewals[-1])
                thread = work.record_request(
                    request,
                    is_opening=request.previous is None,
                    find_neighbours=seen.find_neighbours,
                )
            elif thread:
                price, beat_id = work.situations.price(request), ledger.next_beat_id(work.db)
                turn = BeatTurnSeen(request, price, kind is RequestKind.SEQUEL, beat_id)
                answer = Answer(start=request.start, end=request.end, usage=request.usage)
                thread = self._explain(work, thread, work.apply(thread, turn), answer)
        self._seen_until = thread.seen_until if thread else 0
        return thread

    def _review(
        self, work: Transaction, thread: Thread, at_once: bool, may_send: bool
    ) -> SendBeat | None:
        plan = work.review(thread, at_once, may_send)
        if plan.thread.halt is Reason.UNDELIVERED and not thread.halt:
            answer = Answer(start=work.now, end=work.now, unsent=True)
            plan.thread = self._explain(work, thread, plan.thread, answer)
        self.thread, self.decision, self.wake = plan.thread, plan.decision, plan.wake or WakeAt(inf)
        if plan.is_new:
            log.info("%s", self._name, extra={"decision": plan.decision})
        return plan.send

    def _send(self, order: SendBeat, thread: Thread) -> None:
        try:
            result = self.route.send(thread, order.deadline)
        except (WarmlineError, OSError) as error:
            result = Obstacle(Reason.CANNOT_SEND, str(error))
        self.wake = WakeAt(time.time())
        if result is None:
            return
        with transaction(self.route.owner, time.time) as work:
            work.settle(order.beat, result if isinstance(result, Answer) else None)
            after = work.thread(thread.session, thread.name) or thread
            if isinstance(result, Answer):
                self._explain(work, thread, after, result)
            elif (after.requested_at, after.owner) == (thread.requested_at, thread.owner):
                work.apply(after, Halted(*result))

    def _explain(self, work: Transaction, before: Thread, after: Thread, answer: Answer) -> Thread:
        """If an answer has stopped the thread, add what the route knows of the cause."""
        self.answer = answer
        if after.halt and not before.halt:
            return work.apply(after, Halted(after.halt, self.route.explain(answer)))
        if answer.usage:
            log.info("%s beat read %d tokens", self._name, answer.usage.cache_read)
        return after

    @property
    def _name(self) -> str:
        return f"{self.route.owner.route} {short_id(self.route.session)}"


def _within(event: Event, before: Request) -> bool:
    """Whether this is a renewal in the gap that a request ends."""
    return isinstance(event, CacheRenewed) and event.at < before.start


def _present_gap(
    requests: list[tuple[Request, RequestKind]], now: float
) -> list[tuple[Request, RequestKind]]:
    """The last real request and its beats, which is all that matters of a thread that is new."""
    real = [index for index, (_, kind) in enumerate(requests) if kind is not RequestKind.BEAT]
    if not real or now - requests[-1][0].start >= rules_of(requests[-1][0]).longest_s:
        return []
    return requests[real[-1] :]


def _is_free(thread: Thread, seen: Observation, now: float) -> bool:
    """Whether another owner's thread may be taken over."""
    if thread.has_ended or not is_running(thread):
        return True
    if seen.obstacle and seen.obstacle.reason in CANNOT_SEND:
        return False
    if thread.facts.obstacle in CANNOT_SEND or thread.halt is Reason.UNINSTALLED:
        return True
    known_until = max(thread.seen_until, thread.renewed_at) + SAME_REQUEST_S
    return any(
        request.start > known_until and now - request.end > REPORT_LAG_S
        for request, _ in seen.requests
    )
