"""Feeds events to the machine and carries out its commands, in one transaction of the ledger.

A route opens a `Transaction`, reports what has happened, and reviews its threads. Once that is
committed, the route sends the beats and sets the timers that the reviews call for.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from sqlite3 import Connection

from msgspec import Struct
from msgspec.structs import replace

from warmline.core import events, timing
from warmline.core.forecast.evidence import cache_finding
from warmline.core.habits import Habits
from warmline.core.machine import abandoned, step
from warmline.core.policy import Decision
from warmline.core.request import MAIN, Request
from warmline.core.savings import Neighbour, SharedHead, saving_usd, shows_head
from warmline.core.thread import Beat, BeatOutcome, BeatState, Ending, Owner, RouteFacts, Thread
from warmline.engine import processes
from warmline.engine.situations import SituationReader
from warmline.engine.status_snapshots import publish_snapshots
from warmline.store import ledger, rate_limits, threads
from warmline.store.controls import announce_change
from warmline.store.database import writing
from warmline.store.ledger import LoggedDecision, TtlGain

SMALLEST_STEP_S = 2

# Finds the warm sessions that no route has reported, given a request and the sessions known.
FindNeighbours = Callable[[Request, set[str]], Sequence[Neighbour]]


class ClockWatch:
    """Notices when the wall clock is set back, after which no cache's age is known.

    Sleep, or a step forward, only makes a cache seem older, which is safe.
    """

    def __init__(self) -> None:
        self._skew = clock_skew()

    def has_stepped_back(self) -> bool:
        """Since the last call."""
        before, self._skew = self._skew, clock_skew()
        return self._skew < before - SMALLEST_STEP_S


def clock_skew() -> float:
    """This falls when the clock is set back. The least of three is free of scheduling noise."""
    return min(-time.monotonic() + time.time() for _ in range(3))


class Plan(Struct):
    """What a review leaves the route to do."""

    thread: Thread
    decision: Decision | None = None  # None if none was needed yet
    is_new: bool = False  # its reason has changed
    send: events.SendBeat | None = None
    wake: events.WakeAt | None = None


class Transaction:
    def __init__(self, db: Connection, owner: Owner, now: float) -> None:
        self.db, self.owner, self.now = db, owner, now
        self.situations = SituationReader(db, now)
        self.settings = self.situations.settings
        self.changed_sessions: set[str] = set()
        self.has_learned = False
        self.has_plans = False  # a thread that was reviewed may yet need a beat
        self.has_bad_news = False  # a beat has missed or was lost
        self.compactions: list[Beat] = []  # those that were answered in this transaction
        self.endings: list[Ending] = []

    def thread(self, session: str, name: str) -> Thread | None:
        return threads.find_thread(self.db, session, name)

    def own_threads(self) -> list[Thread]:
        """An ended thread stays for one more review, which logs its end."""
        return [
            thread
            for thread in threads.owned_threads(self.db, self.owner.id)
            if not (thread.has_ended and thread.logged_reason is thread.halt)
        ]

    def record_request(
        self,
        request: Request,
        *,
        is_opening: bool = False,
        unreachable_tokens: int = 0,
        write_ttl_s: int | None = None,
        default_ttl_s: int | None = None,
        unaided_tokens: float | None = None,
        find_neighbours: FindNeighbours = lambda request, known: (),
    ) -> Thread:
        """A real request ends its thread's gap, and makes the thread this owner's.

        A route that knows what the request would have read with no beats gives `unaided_tokens`.
        For the other arguments, see `RequestEnded`.
        """
        before, habits = self.thread(request.session, request.thread), self._habits
        had_beats = before and (before.beats or before.beat)
        # A TTL's gain depends on other threads only once the client's own TTL would have run out.
        is_past_default = default_ttl_s and (
            before is None
            or before.request.model != request.model
            or request.start - before.requested_at >= default_ttl_s
        )
        needs_neighbours = had_beats or is_past_default or shows_head(before, request, is_opening)
        shared = SharedHead(unaided_tokens=unaided_tokens or 0)
        if unaided_tokens is None and needs_neighbours:
            find_more = find_neighbours if had_beats else None
            shared = self._shared_head(request, find_more, default_ttl_s or 0)
        price = self.situations.price(request)
        event = events.RequestEnded(
            request,
            self.owner,
            price,
            shared,
            is_opening,
            unreachable_tokens,
            write_ttl_s,
            default_ttl_s,
        )
        thread = self._step(before, event).thread
        if thread.is_main:  # only main threads say anything of the person
            finding = None
            if before and before.is_ttl_known and not before.halt:
                finding = cache_finding(before.request, request, before.ttl_s, before.renewed_at)
            learned = replace(thread, facts=self._as_learned(thread.facts))
            habits.observe(request, learned, price if price.is_known else None, finding)
            self.has_learned = True
        return thread

    def apply(self, thread: Thread, event: events.Event) -> Thread:
        """For any event but a request or a review."""
        after = self._step(thread, event).thread
        is_news = isinstance(
            event, events.Halted | events.WaitChanged | events.CacheRenewed | events.FactsReported
        )
        if is_news and after != thread and thread.is_main:
            if isinstance(event, events.FactsReported):
                event = events.FactsReported(self._as_learned(event.facts))
            self._habits.notice(after, event, self.now)
            self.has_learned = True
        return after

    def apply_to_own(self, event: events.Event, name: str | None = None) -> None:
        """Apply an event to all of this owner's threads, or to those of one name."""
        for thread in self.own_threads():
            if name in (None, thread.name):
                self.apply(thread, event)

    def settle(self, beat: Beat, answer: events.Answer | None) -> None:
        """Record a beat's answer or, given None, that it never left."""
        thread = self.thread(beat.session, beat.thread)
        stored = ledger.find_beat(self.db, beat.id)
        if thread is None or stored is None or stored.outcome is not BeatOutcome.UNCONFIRMED:
            return
        if answer is None and stored.is_pending:
            self.apply(thread, events.BeatWithdrawn(stored))
            return
        answer = answer or events.Answer(start=beat.time, end=beat.time, unsent=True)
        request = thread.request
        if request.model != beat.model:  # the thread has moved on
            request = replace(request, model=beat.model, fast=False)
        self.apply(thread, events.BeatAnswered(stored, answer, self.situations.price(request)))

    def charge_return(self, back: Request, later: Request, lost_tokens: float, ttl_s: int) -> None:
        """Lower a return's saving, because a later request had to write tokens owing to the beats.

        The row gets a new number, so an export that has sent it sends it again.
        """
        price, thread = self.situations.price(later), (back.session, back.thread)
        gap = ledger.find_return(self.db, *thread, back.start)
        if gap and gap.outcome and gap.saved_usd is not None and price.is_known:
            saved_usd = gap.saved_usd + saving_usd(0, lost_tokens, price, ttl_s)
            ending = Ending(gap.start, back.start, gap.outcome, gap.read_tokens or 0, saved_usd)
            ledger.save_return(self.db, *thread, ending)

    def review(self, thread: Thread, at_once: bool = False, may_send: bool = True) -> Plan:
        situation = self.situations.of(thread, at_once)
        plan = self._step(
            thread, events.Reviewed(situation, ledger.next_beat_id(self.db), may_send)
        )
        self.has_plans |= not thread.halt and self.now < thread.expires_at
        return plan

    def tidy(self) -> None:
        """Clear away what owners that have gone left behind. Each new owner does this once."""
        threads.forget_old_threads(self.db, self.now)
        rate_limits.forget_readings(self.db, self.now)
        for beat in ledger.pending_beats(self.db, self.now - timing.DAY_S):
            if lost := abandoned(beat):
                ledger.save_beat(self.db, lost)
            else:
                ledger.delete_beat(self.db, beat)

    @property
    def _habits(self) -> Habits:
        return self.situations.habits(self.owner)

    def _as_learned(self, facts: RouteFacts) -> RouteFacts:
        """The loss guard knows no settings, so it is not told of a compaction that is declined."""
        is_declined = self.settings.limits.keep_full_context
        return replace(facts, idle_compaction=None) if is_declined else facts

    def _step(self, before: Thread | None, event: events.Event) -> Plan:
        thread, commands = step(before, event, self.now)
        plan = Plan(thread)
        if thread != before:
            threads.save_thread(self.db, thread)
        if thread.is_main:
            self.changed_sessions.add(thread.session)
        for command in commands:
            match command:
                case events.SaveBeat(beat):
                    ledger.save_beat(self.db, beat)
                    self.situations.follow(beat)
                    is_lost = beat.state is BeatState.LOST
                    self.has_bad_news |= is_lost or beat.outcome is BeatOutcome.MISSED
                    if beat.is_compaction and beat.usage:
                        self.compactions.append(beat)
                case events.DeleteBeat(beat):
                    ledger.delete_beat(self.db, beat)
                    self.situations.follow(beat, is_deleted=True)
                case events.SaveReturn(ending):
                    ledger.save_return(self.db, thread.session, thread.name, ending)
                    self.endings.append(ending)
                case events.SaveTtlGain(time, usd):
                    ledger.add_ttl_gain(self.db, TtlGain(thread.session, thread.project, time, usd))
                case events.ShowDecision(decision, is_new):
                    plan.decision, plan.is_new = decision, is_new
                    if is_new:
                        place = thread.session, thread.name, thread.project
                        ledger.save_decision(self.db, LoggedDecision(*place, self.now, decision))
                        ledger.prune_decisions(self.db, self.now)
                case events.SendBeat():
                    plan.send = command
                case events.WakeAt():
                    plan.wake = command
        return plan

    def _shared_head(
        self, request: Request, find_more: FindNeighbours | None, default_ttl_s: int
    ) -> SharedHead:
        """Subagents have tools and system prompts of their own, so they share heads apart."""
        recent = [
            other
            for other in threads.warm_session_threads(self.db, request.start - default_ttl_s)
            if (other.session, other.name) != (request.session, request.thread)
            and other.request.model == request.model
            and (other.is_main == (request.thread == MAIN) or other.session == request.session)
        ]
        warm = [other for other in recent if threads.cached_until(other) > request.start]
        neighbours = [
            Neighbour(
                other.baseline.head_tokens,
                max(other.baseline.outside_tokens, other.baseline.lasting_tokens),
                other.baseline.expires_at > request.start,
            )
            for other in warm
        ]
        if find_more:
            known = {other.session for other in warm if other.baseline.expires_at > request.start}
            neighbours += find_more(request, {request.session, *known})
        usual_tokens = self._habits.evidence.head_tokens
        heads = [other.baseline.head_tokens or 0 for other in recent if default_ttl_s]
        return SharedHead(
            neighbours=neighbours,
            usual_head_tokens=usual_tokens,
            default_head_tokens=max(*heads, usual_tokens) if heads else 0,
        )


@contextmanager
def transaction(
    owner: Owner, clock: Callable[[], float], wait_s: float | None = None
) -> Iterator[Transaction]:
    """The clock is read once the ledger's lock is held, since the wait for that can be long."""
    with writing(wait_s) as db:
        yield (work := Transaction(db, owner, clock()))
        if work.has_learned:
            threads.save_habits(db, work.situations.habits(owner))
        with suppress(OSError):  # a stale screen must not cost a beat
            publish_snapshots(work.situations, work.changed_sessions)
            if work.has_bad_news and ledger.has_beats_ahead(db, work.now):
                announce_change()  # so that those beats are decided again before they leave
    if work.has_plans and work.situations.team_usd is not None:
        with suppress(OSError):  # the next transaction tries again
            processes.ensure_granter()


def start_habits_from(learned: Habits) -> None:
    """Start the live routes from what a replay learned, unless they have begun to learn."""
    with writing() as db:
        if not threads.load_habits(db).requests:
            threads.save_habits(db, learned)
