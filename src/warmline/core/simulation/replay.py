"""Plays a history through the machine, strictly forward in time.

As on a live route, a request is known from the end of its reply. A beat is decided shortly before
it is due, and is withdrawn if its thread moves first.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.cache import Price
from warmline.core.events import BeatWithdrawn, Halted, Reviewed, SendBeat, ShowDecision, WakeAt
from warmline.core.forecast.return_likelihood import PRIOR, Weights
from warmline.core.habits import IMAGINED, Habits, imagined_hit, typical_thread
from warmline.core.limits import Limits, Spending
from warmline.core.machine import step
from warmline.core.policy import Situation, idle_compaction
from warmline.core.reasons import Reason
from warmline.core.request import Request
from warmline.core.simulation.gaps import Gap, first_gaps
from warmline.core.simulation.scoring import Assumptions
from warmline.core.thread import Thread
from warmline.core.timing import DAY_S, QUIET_S


class Played(Struct, gc=False):
    """A gap that lasted long enough for a decision."""

    gap: Gap
    price: Price
    beat_times: list[float] = []
    is_over_budget: bool = False


class Replay:
    """`stand_in` gives a request that has no price the one that the budget would use."""

    def __init__(
        self,
        assumed: Assumptions,
        limits: Limits,
        stand_in: Callable[[Request], Price],
        utc_offset_s: Callable[[float], float] = lambda at: 0,
        prior: Weights = PRIOR,
        chooses_ttls: bool = False,
    ) -> None:
        self.habits = Habits(own_ttl_s=assumed.own_ttl_s)
        self.ttls: dict[str, int] = {}  # by session, as they are chosen
        self._programs = Habits(of_programs=True)  # as on the live route, these learn nothing
        self._chooses_ttls = chooses_ttls
        if chooses_ttls:
            assumed = replace(assumed, session_ttls=self.ttls)
        self.played: list[Played] = []
        self._assumed, self._limits, self._prior = assumed, limits, prior
        self._stand_in, self._utc_offset_s = stand_in, utc_offset_s
        self._threads: dict[str, Thread] = {}  # by session
        self._timers: list[tuple[float, int, Played]] = []
        self._order = count()
        self._spent_usd: defaultdict[float, float] = defaultdict(float)  # by local day
        self._reserved_usd: dict[str, float] = {}  # by session

    def run(self, gaps: Sequence[Gap]) -> "Replay":
        firsts = first_gaps(gaps) if self._chooses_ttls else []
        agenda = [(gap.request.start, self._choose_ttl, gap) for gap in firsts]
        agenda += [(known_at(gap), self._open, gap) for gap in gaps]
        for now, take, gap in sorted(agenda, key=lambda entry: entry[0]):
            self._run_timers(now)
            take(gap, now)
        self._run_timers(self._assumed.until)
        return self

    def _choose_ttl(self, gap: Gap, now: float) -> None:
        """As on a live route, a model that takes no beat keeps the client's own TTL."""
        request, price = gap.request, gap.price
        if price and not request.fast and not request.is_api:
            typical = typical_thread(request, IMAGINED, price)
            choice = self.habits.choose_ttl(typical, self._situation(typical, price, now), now)
            self.ttls[request.session] = choice.ttl_s or self._assumed.own_ttl_s

    def _open(self, gap: Gap, now: float) -> None:
        assumed, request = self._assumed, gap.request
        before = self._threads.get(request.session)
        if before and before.beat:
            before = step(before, BeatWithdrawn(before.beat), now)[0]
            del self._reserved_usd[request.session]
        thread = assumed.opened(before, gap, gap.price or self._stand_in(request), now)
        request = thread.request
        is_long = self._limits.interval_s or gap.length_s > QUIET_S
        if before is None or is_long:  # nothing is decided in any other gap
            thread = assumed.with_facts(thread, now)
        self._threads[request.session] = thread
        if not request.is_api:
            self.habits.observe(request, thread, gap.price, gap.finding, self._prior)
        if gap.is_last_of_run:
            closed = Halted(Reason.CLOSED)
            self.habits.notice(step(thread, closed, now)[0], closed, now, self._prior)
        elif gap.price and is_long:
            self.played.append(Played(gap, gap.price))
            self._review(self.played[-1], now)

    def _run_timers(self, until: float) -> None:
        while self._timers and self._timers[0][0] < until:
            now, _, played = heappop(self._timers)
            session = played.gap.request.session
            if beat := self._threads[session].beat:
                before = self._threads[session]
                thread = step(before, imagined_hit(before, beat, played.price), now)[0]
                self._threads[session] = thread
                del self._reserved_usd[session]
                if beat.is_compaction:  # the history holds its cost
                    continue
                self._spent_usd[self._day(now)] += thread.gap_usd - before.gap_usd
                played.beat_times.append(now)
            self._review(played, now)

    def _review(self, played: Played, now: float) -> None:
        session = played.gap.request.session
        thread = self._threads[session]
        rule = None if thread.promised_until else idle_compaction(thread)
        if rule and now >= thread.requested_at + rule.after_s:
            return  # the client has compacted it
        if (known := thread.request.expectation) and known.most_beats == thread.beats:
            return  # the program's own record stopped its beats here
        reserved, situation = self._reserved_usd, self._situation(thread, played.price, now)
        self._threads[session], commands = step(thread, Reviewed(situation), now)
        for command in commands:
            if isinstance(command, ShowDecision):
                played.is_over_budget = command.decision.reason is Reason.OVER_BUDGET
            if isinstance(command, SendBeat):
                reserved[session] = command.beat.budget_usd
                if command.beat.time - thread.renewed_at <= self._assumed.latest_beat_s(
                    thread.ttl_s
                ):
                    self._set_timer(command.beat.time, played)
                return
            if isinstance(command, WakeAt):
                self._set_timer(command.at, played)

    def _situation(self, thread: Thread, price: Price, now: float) -> Situation:
        habits = self._programs if thread.request.is_api else self.habits
        return Situation(
            price=price,
            learned=habits.forecast_inputs(thread, self._prior),
            limits=self._limits,
            spending=Spending(self._spent_usd[self._day(now)], sum(self._reserved_usd.values())),
            utc_offset_s=self._utc_offset_s(now),
        )

    def _set_timer(self, at: float, played: Played) -> None:
        if at < played.gap.end:
            heappush(self._timers, (at, next(self._order), played))

    def _day(self, at: float) -> float:
        return (at + self._utc_offset_s(at)) // DAY_S


def known_at(gap: Gap) -> float:
    """Logged clocks can disagree, but a reply ends after its request and before the next."""
    return min(max(gap.request.start, gap.request.end), gap.end)
