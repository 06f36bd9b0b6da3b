"""What is learned of one person, a request at a time. The live routes and the backtest share it.

How it works
------------
`Habits` keeps an `OpenGap` for each session that is idle, and learns five things from them:

rhythm    The hours of the day at which the person works.
tendency  Whether they come back more or less often than the prior says. Each time a gap passes a
          mark of idle time (5 minutes, 10, 20 and so on), the prior's chance of a return before the
          next mark is added to the returns expected. A real return is added to those seen.
evidence  How their cache behaves: how often a warm return hits, and what a cold one still reads.
account   What beats would have won or lost, had nothing limited them. Each gap is played through
          the machine with imagined beats. The loss guard stops real beats while this account is
          losing, and can see at no cost when they would pay again.
record    Their latest pauses and writes, from which a new session's TTL is chosen.

There is no timer. `observe` and `notice` first catch up on the marks and imagined beats that have
fallen due since the last call. Old counts fade, and a gap is followed for three days at most, so
nothing grows with the length of a history. The policy reads the result through `forecast_inputs`.
"""

from math import inf
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import replace

from warmline.core import timing
from warmline.core.beat_cost import usual_usages
from warmline.core.cache import Price
from warmline.core.events import (
    Answer,
    BeatAnswered,
    Event,
    RequestEnded,
    Reviewed,
    SendBeat,
    ShowDecision,
)
from warmline.core.forecast.evidence import CacheFinding, Evidence, Mean, continues
from warmline.core.forecast.expected_value import Account, Appraisal, ForecastInputs
from warmline.core.forecast.return_likelihood import (
    HOUR_S,
    MARKS_S,
    PRIOR,
    ReturnForecast,
    Rhythm,
    Signs,
    Tendency,
    Weights,
    cell,
    waits_on_work,
)
from warmline.core.machine import step
from warmline.core.policy import (
    Decision,
    Situation,
    idle_compaction,
    planned_beat_at,
    promise_breaker,
)
from warmline.core.request import MAIN, Request, Usage
from warmline.core.thread import Beat, Owner, Thread, TtlChoice
from warmline.core.timing import DAY_S, QUIET_S
from warmline.core.ttl_choice import Pause, PauseRecord, choose_ttl, pause_of

FOLLOW_FOR_S = 3 * DAY_S
MOST_OPEN_GAPS = 200
TYPICAL_TOKENS = 100_000
LONG_PAUSE_S = 300  # the forecast was fitted on counts of pauses longer than this
TIDINESS_SESSIONS = 8  # tidiness is judged on about this many of the latest sessions
# A person is first taken to work in parallel, with the weight of this many sessions.
PARALLEL_SESSIONS = 4
LEFT_FOR_GOOD_S = 8 * HOUR_S
RHYTHM_HALF_LIFE_DAYS = 14
ACCOUNT_HALF_LIFE_DAYS = 30
COUNTS_HALF_LIFE_DAYS = 60
# The owner of threads whose beats are only imagined. It is handed each beat when that is decided.
IMAGINED = Owner(id="imagined", route="", lead_s=timing.LEAD_S, is_watched=False)


class OpenGap(Struct, gc=False):
    """One session's open gap."""

    thread: Thread  # as the imagined beats have left it
    price: Price | None
    reply_s: float
    earlier_pauses: int
    sessions_then: int
    requests_then: int
    due_at: float
    marks: int = 0  # how many marks of idle time it has passed
    cell: int | None = None  # the position in `Tendency` at which a return would now count
    has_imagined_beats: bool = True
    owed_usd: float = 0  # for imagined beats that count only if the thread comes back
    ended_at: float = 0  # when the session was seen to close
    is_counted: bool = False  # in `Habits.returns_in_parallel`
    replaced_at: float = 0  # when the person started a newer session in the same folder


class Habits(Struct, kw_only=True):
    rhythm: Rhythm = Rhythm()
    tendency: Tendency = Tendency()
    evidence: Evidence = Evidence()
    account: Account = field(default_factory=Account)
    open_gaps: dict[str, OpenGap] = {}  # by session, the longest idle first
    sessions: int = 0
    requests: int = 0
    tidiness: float = 0
    hour: int = 0  # of the latest request, since the epoch
    due_at: float = 0
    # Of the sessions that were left open when a newer one started, the share that came back.
    returns_in_parallel: Mean = Mean()
    record: PauseRecord = field(default_factory=PauseRecord)
    own_ttl_s: int = 0  # the client's own lifetime, as last seen
    of_programs: bool = False  # unlike a person, a program can attend to many sessions at once

    def forecast_inputs(self, thread: Thread, prior: Weights = PRIOR) -> ForecastInputs:
        gap = self.open_gaps.get(thread.session) if thread.is_main else None
        return self._inputs(self.signs(gap) if gap else Signs(), self.account.trust, prior)

    def signs(self, gap: OpenGap) -> Signs:
        if self.of_programs:
            return Signs(reply_s=gap.reply_s, earlier_pauses=gap.earlier_pauses)
        in_parallel = self.returns_in_parallel.towards(1, PARALLEL_SESSIONS)
        return Signs(
            newer_sessions=self.sessions - gap.sessions_then,
            active_elsewhere=self.requests > gap.requests_then,
            reply_s=gap.reply_s,
            earlier_pauses=gap.earlier_pauses,
            tidiness=max(self.tidiness, in_parallel * gap.thread.facts.is_known_open),
            is_replaced=gap.replaced_at > 0,
        )

    def choose_ttl(self, typical: Thread, situation: Situation, now: float) -> TtlChoice:
        """The lifetime for a new session. A gap that is still open counts as having no return."""
        idle = (self._pause(gap, now, None) for gap in self.open_gaps.values())
        pauses = [*self.record.pauses, *(pause for pause in idle if pause.length_s > QUIET_S)]
        price, limits = situation.price, situation.limits
        choice = choose_ttl(pauses, self.record.written_tokens, price, limits, self.own_ttl_s)
        shortens = choice.ttl_s == typical.ttl_s != self.own_ttl_s
        reason = promise_breaker(typical, situation) if shortens else None
        return TtlChoice(reason=reason) if reason else choice

    def observe(
        self,
        request: Request,
        thread: Thread,
        price: Price | None,
        finding: CacheFinding | None,
        prior: Weights = PRIOR,
    ) -> None:
        """Learn from a request, given the thread that it leaves and how it found the cache."""
        if request.thread != MAIN:
            return
        now = request.start
        self._catch_up(now, prior)
        pauses = 0
        if gap := self.open_gaps.pop(request.session, None):
            pauses = gap.earlier_pauses + (now - gap.thread.requested_at > LONG_PAUSE_S)
            self._count_parallel(gap, is_back=True)
            if now - gap.thread.requested_at > QUIET_S:
                self.record.add(self._pause(gap, now, request))
            self._settle(gap, request)
            if price:
                self.record.add_writes(gap.thread, request, price.rules)
        else:
            latest = next(reversed(self.open_gaps.values()), None)
            quiet_s = now - latest.thread.requested_at if latest else 0
            self.record.add_opening(thread, quiet_s, int(self.evidence.head_tokens))
            self._count_session(request)
        if not 0 <= self.hour - now // HOUR_S <= 1:  # sessions report a little out of order
            self._enter_hour(now)
        if finding:
            self.evidence = self.evidence.after(finding)
        if price:
            self.account.bill_usd += price.cost_usd(request.usage)
        self.own_ttl_s = thread.facts.own_ttl_s or self.own_ttl_s
        self.requests += 1
        self.due_at = min(self.due_at, now + QUIET_S)
        self.open_gaps[request.session] = OpenGap(
            imagined(thread),
            price,
            request.end - now,
            pauses,
            self.sessions,
            self.requests,
            now + QUIET_S,
        )

    def notice(self, thread: Thread, event: Event, now: float, prior: Weights = PRIOR) -> None:
        """Learn of what only a live route sees between requests, such as a session's closing."""
        gap = self.open_gaps.get(thread.session) if thread.is_main else None
        if gap is None or gap.thread.requested_at != thread.requested_at:
            return
        self._catch_up(now, prior)
        gap.thread = imagined(step(gap.thread, event, now)[0])
        self.own_ttl_s = thread.facts.own_ttl_s or self.own_ttl_s
        if thread.has_ended:
            gap.ended_at = gap.ended_at or now
            self.account.book(-gap.owed_usd)
            gap.owed_usd, gap.marks, gap.cell = 0, len(MARKS_S), None

    def _inputs(self, signs: Signs, trust: float, prior: Weights) -> ForecastInputs:
        return ForecastInputs(
            signs=signs,
            rhythm=self.rhythm,
            tendency=self.tendency,
            evidence=self.evidence,
            trust=trust,
            prior=prior,
        )

    def _catch_up(self, now: float, prior: Weights) -> None:
        """Signs change only with a request, so what fell due since the last can be played now."""
        if now < self.due_at:
            return
        for gap in [gap for gap in self.open_gaps.values() if gap.due_at <= now]:
            signs = self.signs(gap)
            forget_at = gap.thread.requested_at + FOLLOW_FOR_S
            beat_at = self._imagine_beats(gap, signs, now, prior)
            gap.due_at = min(beat_at, self._pass_marks(gap, signs, now, prior), forget_at)
            if min(now, gap.ended_at or now) > gap.thread.requested_at + LEFT_FOR_GOOD_S:
                self._count_parallel(gap, is_back=False)
            if now >= forget_at:
                self.record.add(self._pause(self.open_gaps.pop(gap.thread.session), now, None))
        self.due_at = min(map(attrgetter("due_at"), self.open_gaps.values()), default=now)

    def _pass_marks(self, gap: OpenGap, signs: Signs, now: float, prior: Weights) -> float:
        """Count the returns that the prior expects, and say when the next mark is."""
        since = gap.thread.requested_at
        if waits_on_work(gap.thread):  # a tool's timing says nothing of the person
            gap.marks, gap.cell = len(MARKS_S), None
        while gap.marks < len(MARKS_S):
            from_s = MARKS_S[gap.marks]
            if since + from_s > now:
                return since + from_s
            gap.marks, gap.cell = gap.marks + 1, None
            if gap.marks < len(MARKS_S):
                forecast = ReturnForecast(prior, gap.thread, signs, self.rhythm)
                chance = forecast.chance(from_s, MARKS_S[gap.marks])
                gap.cell = cell(gap.marks - 1, signs.newer_sessions > 0)
                self.tendency = self.tendency.expecting(gap.cell, chance)
        return inf

    def _imagine_beats(self, gap: OpenGap, signs: Signs, now: float, prior: Weights) -> float:
        """Book the beats that an unguarded policy would have sent, and say when the next is."""
        if not gap.has_imagined_beats or not (price := gap.price):
            return inf
        review = Reviewed(Situation(price=price, learned=self._inputs(signs, 1, prior)))
        while not idle_compaction(gap.thread):
            at = timing.review_at(*planned_beat_at(gap.thread, review.situation))
            if at > now:
                return at
            thread, commands = step(gap.thread, review, at)
            match commands:
                case [ShowDecision(Decision(appraisal=Appraisal() as odds)), _, SendBeat(beat), _]:
                    if beat.time > now:
                        return beat.time
                    self._book_imagined(gap, odds)
                    gap.thread = step(thread, imagined_hit(thread, beat, price), beat.time)[0]
                case _:
                    break
        gap.has_imagined_beats = False
        return inf

    def _book_imagined(self, gap: OpenGap, odds: Appraisal) -> None:
        if not gap.thread.beats:
            self.account.prizes_usd = self.account.prizes_usd.plus(odds.prize_usd)
        # A record that stops at a tool call was cut short or closed, not left open for days.
        if gap.thread.beats and waits_on_work(gap.thread):
            gap.owed_usd += odds.beat_usd
        else:
            self.account.book(-odds.beat_usd)

    def _settle(self, gap: OpenGap, request: Request) -> None:
        thread, price = gap.thread, gap.price
        if gap.cell is not None:
            self.tendency = self.tendency.with_return(gap.cell)
        if not thread.beats or price is None:
            return
        won_usd = 0.0
        is_bridged = thread.baseline.expires_at < request.start <= thread.expires_at
        if is_bridged and not thread.halt and continues(thread.request, request):
            won_usd = self.evidence.prize_usd(thread.prefix_tokens, price, thread.ttl_s)
        self.account.book(won_usd - gap.owed_usd)

    def _count_parallel(self, gap: OpenGap, is_back: bool) -> None:
        is_passed_over = gap.thread.facts.is_known_open and self.sessions > gap.sessions_then
        if is_passed_over and not gap.is_counted:
            gap.is_counted, self.returns_in_parallel = True, self.returns_in_parallel.plus(is_back)

    def _pause(self, gap: OpenGap, now: float, back: Request | None) -> Pause:
        until = now if back else gap.ended_at or now
        # Only another session can have kept the head warm.
        head_tokens = int(self.evidence.head_tokens) * (self.requests > gap.requests_then)
        pause = pause_of(gap.thread, until, back, head_tokens, is_priced=gap.price is not None)
        if not gap.replaced_at:
            return pause
        return replace(pause, replaced_s=round(gap.replaced_at - gap.thread.requested_at))

    def _count_session(self, first: Request) -> None:
        self.sessions += 1
        for gap in self.open_gaps.values():
            # Work in another folder does not take the place of a session that is still open.
            is_elsewhere = gap.thread.project != first.project
            gap.sessions_then += gap.thread.facts.is_known_open and is_elsewhere
            if not (is_elsewhere or first.is_headless or gap.replaced_at):
                gap.replaced_at = first.start
        if latest := next(reversed(self.open_gaps.values()), None):
            self.tidiness += (latest.thread.has_ended - self.tidiness) / TIDINESS_SESSIONS
        if len(self.open_gaps) >= MOST_OPEN_GAPS:
            del self.open_gaps[next(iter(self.open_gaps))]

    def _enter_hour(self, now: float) -> None:
        hour = int(now // HOUR_S)
        if (days := hour // 24 - self.hour // 24) > 0:
            self.rhythm = self.rhythm.faded(0.5 ** (days / RHYTHM_HALF_LIFE_DAYS))
            self.account.fade(0.5 ** (days / ACCOUNT_HALF_LIFE_DAYS))
            kept = 0.5 ** (days / COUNTS_HALF_LIFE_DAYS)
            self.tendency, self.evidence = self.tendency.faded(kept), self.evidence.faded(kept)
            self.returns_in_parallel = self.returns_in_parallel.faded(kept)
        self.hour, self.rhythm = hour, self.rhythm.with_work(now)


def typical_thread(first: Request, owner: Owner, price: Price) -> Thread:
    """Stands for a session that is starting: grown to a usual size, on the shorter lifetime."""
    usage, ttl_s = Usage(cache_write_short=TYPICAL_TOKENS), price.rules.shortest_s
    request = replace(first, usage=usage, ttl_s=ttl_s, passes=(), context_tokens=None)
    return step(None, RequestEnded(request, owner, price), first.start)[0]


def imagined(thread: Thread) -> Thread:
    """A copy of a thread whose beats go by the odds alone: no work, obstacle or promise counts."""
    facts = thread.facts
    if thread.owner == IMAGINED and not (facts.is_working or facts.obstacle or facts.ttl_choice):
        return thread
    facts = replace(facts, is_working=False, obstacle=None, ttl_choice=None)
    return replace(thread, owner=IMAGINED, facts=facts, beat=None)


def imagined_hit(thread: Thread, beat: Beat, price: Price) -> BeatAnswered:
    usage, second = usual_usages(thread)
    answer = Answer(start=beat.time, end=beat.time, usage=usage, second_usage=second)
    return BeatAnswered(beat, answer, price)
