"""Watches each pause as its next beat nears, and says whether the machine is to consider one.

A conversation's pause follows its last request. A prefix that conversations share has pauses of its
own when traffic is thin, and then gets a line, so that one beat serves them all. Only timers are
kept here, so no work grows with the number of warm lines.
"""

from collections import OrderedDict
from heapq import heappop, heappush
from itertools import count
from math import inf

from msgspec.structs import replace

from warmline.core import beat_cost, timing
from warmline.core.cache import MILLION, Price
from warmline.core.policy import Action, Decision
from warmline.core.prefix_cache import Section
from warmline.core.program_pauses import Hope, Lessons, Pause, Verdict
from warmline.core.reasons import Reason
from warmline.core.request import Request, SharedPause, Usage, Wait
from warmline.core.thread import Continuation
from warmline.providers.registry import PriceBook
from warmline.sdk.cache_model import CacheModel, Reading
from warmline.sdk.calls import Call
from warmline.sdk.conversations import Line, Registry, SharedPrefix, Turn
from warmline.sdk.entries import Requested, Stopped
from warmline.sdk.faults import warn_of_stop
from warmline.sdk.prompts import MarkedPrefix
from warmline.sdk.request_log import Logged, RequestLog
from warmline.wording.collapses import why_losing

SHARED_SESSION = "shared-prefix"
# A verdict comes this long before a beat is due, which is before the machine reviews it. A shared
# prefix's comes after that review, when it is known whether a conversation's beat will renew it.
ASK_AHEAD_S, SHARED_ASK_AHEAD_S = 46, 25
# Conversations that open with a prefix over this long are traffic, and not one burst of calls.
TRAFFIC_S = 60
# The policy refuses a beat that wins less than this many times its cost, so it is no trial.
LEAST_BEATS_IN_PRIZE = 2
MOST_SHARED_PREFIXES = 10_000


class Pauses:
    def __init__(self, registry: Registry, model: CacheModel, log: RequestLog) -> None:
        self._registry, self._model, self._log = registry, model, log
        self.lessons, self.prices = Lessons(), PriceBook()
        self.has_news = False  # for the file of lessons
        # The end times of each reply's holds. inf means until the beats break even.
        self.holds: dict[str, list[float]] = {}
        self._shared: OrderedDict[tuple[str, int, int], SharedPrefix] = OrderedDict()
        self._timers: list[tuple[float, int, Line | SharedPrefix]] = []
        self._order = count()

    @property
    def wake_at(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def price(self, request: Request) -> Price:
        return self.prices.price_of(request) or self.prices.dearest(request.provider)

    # A conversation's pauses

    def open(self, line: Line, call: Call) -> None:
        """The line has had a request."""
        if line.pause:
            self.lessons.withdraw(line.pause)
        kind = "shared" if line.own_head else "open" if call.intent.scope else "plain"
        line.pause = self._new_pause(line, call, kind, "" if line.own_head else line.tool or "")
        line.verdict, line.had_beat = None, False
        self._ask_later(line)

    def close(self, line: Line, at: float, is_intact: bool) -> None:
        if line.pause and at > line.pause.start:
            self.lessons.close(line.pause, at, is_intact)
            line.pause, line.ask_at, line.is_lost, self.has_news = None, None, False, True

    def withdraw(self, line: Line) -> None:
        """The program has ended the pause, which says nothing of how pauses end by themselves."""
        if line.pause:
            self.lessons.withdraw(line.pause)
        line.ask_at = None

    def forecast_inputs(self, line: Line, now: float) -> tuple[Continuation, Wait, float]:
        """The line's continuation, what the line waits on, and when its longest hold ends."""
        holds = [until for turn in line.waiting for until in self._holds_on(turn)]
        held_until = max((until for until in holds if until < inf), default=0)
        if inf in holds:
            return Continuation.CERTAIN, Wait.TOOL, held_until
        turns, verdict = self._open_turns(line), line.verdict
        if line.waiting and not turns:
            verdict = Verdict.NO_SIGN
        elif line.pause and not verdict:
            verdict = self.lessons.judge(line.pause, self._hope(line, turns), now)
        is_awaited = verdict is not None and verdict.allows_beat
        waits_on = Wait.TOOL if is_awaited and any(turn.tool for turn in turns) else Wait.USER
        return Continuation.POSSIBLE if is_awaited else Continuation.NONE, waits_on, held_until

    def is_patient(self, line: Line) -> bool:
        """Whether the pause's end does not hang on one person, so the policy may wait long."""
        return line.verdict is Verdict.PAYS or line.own_head is not None

    def note_refusal(self, line: Line, stop: Decision) -> None:
        """The policy has refused a beat that was allowed, so nothing was staked on it."""
        if line.pause and line.verdict and line.verdict.allows_beat and line.ask_at:
            self.lessons.refund(line.pause, line.verdict, stop.reason is Reason.NOT_WORTH_IT)
            line.ask_at = None

    def run_timers(self, now: float) -> list[Line]:
        """Returns the lines whose caches have expired."""
        expired = []
        while self.wake_at <= now:
            at, _, watched = heappop(self._timers)
            if isinstance(watched, SharedPrefix):
                self._check_shared(watched, now)
            elif at == watched.ask_at:
                self._ask(watched, now)
            elif watched in self._registry.warm and now >= watched.expires_at:
                expired.append(watched)
        return expired

    def watch_expiry(self, line: Line, at: float) -> None:
        heappush(self._timers, (at, next(self._order), line))

    def _new_pause(self, line: Line, call: Call, kind: str, tool: str = "") -> Pause:
        kind = f"{line.latest.project} {call.prompt.program} {'tool' if tool else kind}"
        return self.lessons.open(kind, tool, line.ttl_s, line.latest.start, *self._stakes(line))

    def _stakes(self, line: Line) -> tuple[float, float]:
        """What a beat costs, and what a return gains by it."""
        price, tokens = self.price(line.latest), line.latest.prefix_tokens
        beat_usd = beat_cost.read_usd(tokens, price) + line.resent_tokens * price.input / MILLION
        prize_usd = price.rewrite_usd(max(0, tokens - line.shared_tokens), line.ttl_s)
        return max(beat_usd, 1 / MILLION), prize_usd

    def _ask_later(self, line: Line) -> None:
        assert line.pause
        period_s = timing.longest_period_s(line.ttl_s) - timing.safety_s(line.ttl_s) / 4
        line.ask_at = line.pause.start + (line.pause.beats + 1) * period_s - ASK_AHEAD_S
        heappush(self._timers, (line.ask_at, next(self._order), line))

    def _ask(self, line: Line, now: float) -> None:
        """While only observing, the verdicts go on past expiry, for the backtest to play."""
        pause, is_observing, line.ask_at = line.pause, line.obstacle is Reason.OBSERVING, None
        is_warm = line in self._registry.warm
        if pause is None or not (is_warm or is_observing):
            return
        if is_first := not pause.beats:
            pause.beat_usd, pause.prize_usd = self._stakes(line)
        if line.obstacle and not is_observing:
            return
        turns = self._open_turns(line)
        if is_warm and turns:
            pause.hope = self._hope(line, turns)
        if is_warm and not turns:
            line.verdict = None
        elif pause.prize_usd >= LEAST_BEATS_IN_PRIZE * pause.beat_usd:
            self._judge(line, pause, now)
            if line.verdict and line.verdict.allows_beat:
                self._ask_later(line)
            elif not is_first:
                self._log.amend(line.logged, most_beats=pause.beats)
        if is_first:
            self._log_outlook(line, now)

    def _judge(self, line: Line, pause: Pause, now: float) -> None:
        before, line.verdict = line.verdict, self.lessons.allow(pause, now)
        self.has_news |= line.verdict is not Verdict.NO_SIGN
        if line not in self._registry.warm or line.verdict is before:
            return
        if line.verdict.allows_beat or line.wake_at:
            self._registry.changed[line] = None
        is_losing = line.verdict is pause.record.stopped and pause.hope is Hope.MUCH
        if is_losing and line.obstacle is None:
            line.stop = Decision(Action.STOP, Reason.LOSING_MONEY, detail=why_losing(pause.record))
            self._registry.enter(line, Stopped(line.latest, line.stop))
            warn_of_stop(line.stop)

    def _log_outlook(self, line: Line, now: float) -> None:
        continuation, _, held_until = self.forecast_inputs(line, now)
        if continuation is not Continuation.NONE or held_until:
            self._log.amend(
                line.logged,
                head_tokens=line.shared_tokens,
                is_awaited=True,
                is_certain=continuation is Continuation.CERTAIN,
                held_until=held_until,
                is_trimmed=line.is_trimmed,
                is_proven=self.is_patient(line),
            )

    def _holds_on(self, turn: Turn) -> list[float]:
        """The end times of a turn's holds."""
        own = [] if turn.held_until is None or turn.is_spent else [turn.held_until]
        return own + self.holds.get(turn.id, [])

    def _open_turns(self, line: Line) -> list[Turn]:
        """The turns of which the program has said nothing."""
        return [turn for turn in line.waiting if not (turn.is_spent or self._holds_on(turn))]

    def _hope(self, line: Line, turns: list[Turn]) -> Hope:
        is_open = any(turn.tool or (turn.scope and turn.scope.latest is turn) for turn in turns)
        if is_open and not line.is_relayed:  # another machine may have had the answer
            return Hope.MUCH
        head = line.own_head
        return Hope.SOME if head and head.opened_at > head.first_at + TRAFFIC_S else Hope.NONE

    # The pauses of shared prefixes

    def share(self, line: Line, reading: Reading, is_first: bool) -> None:
        """Link a line to the shared prefixes that it starts with, and note their use."""
        prompt, start = reading.call.prompt, reading.call.start
        for head in line.heads:
            head.lines.discard(line)
        line.heads, line.own_head = [], None
        choices: list[tuple[bool, int, SharedPrefix]] = []
        for position in reading.marked:
            block = prompt.blocks[position]
            key = reading.received.account, prompt.tenant, block.key
            is_head = block.section < Section.MESSAGES
            is_context = is_first and position < len(prompt.blocks) - 1  # such as a document
            if not (is_head or is_context or key in self._shared):
                continue
            head = self._shared.get(key) or self._shared.setdefault(key, SharedPrefix(start))
            self._shared.move_to_end(key)
            head.lines.add(line)
            line.heads.append(head)
            head.opened_at = start if is_first else head.opened_at
            self._use(head, position, line, reading)
            head.is_variant |= bool(reading.path and reading.path.variation)
            if position == prompt.last_marker:
                line.own_head = head if is_head or head.is_reused else None
            elif prompt.can_end_at(position) and (
                head.is_reused or (is_head and not head.is_variant)
            ):
                choices.append((head.is_reused, position, head))
        while len(self._shared) > MOST_SHARED_PREFIXES:
            self._shared.popitem(last=False)
        if choices and reading.path and line.obstacle in (None, Reason.OBSERVING):
            _, position, head = max(choices)  # the longest that several conversations have had
            self._stand_by(head, position, line, reading)

    def note_logged(self, line: Line, logged: Logged | None) -> None:
        line.logged = logged
        for head in line.heads:
            if head.standby and head.standby.latest.start == line.latest.start:
                head.standby.logged = line.logged

    def note_beat(self, line: Line, start: float) -> None:
        self._model.note_beat(line.marked, start)
        for head in (*line.heads, *filter(None, [line.own_head])):
            head.renewed_at = max(head.renewed_at, start)
        if line.heads or not line.own_head:
            is_awaited = line.logged and line.logged.request.start < start
            self._log.amend(line.logged if is_awaited else None, renewed_at=start)
        else:
            self._log_shared(line, renewed_at=start)

    def _use(self, head: SharedPrefix, position: int, user: Line, reading: Reading) -> None:
        """End the prefix's pause. If the user's own line had beats, they get the credit."""
        call, start, usage = reading.call, reading.call.start, reading.request.usage
        size = self._model.sizes.get(call.prompt.blocks[position].key)
        head.tokens = size.tokens if size and size.is_exact else 0
        is_new_read = reading.is_foreign and not head.renewed_at and call.prompt.is_opening
        head.is_foreign = (head.is_foreign or is_new_read) and usage.cache_read > 0
        head.is_foreign &= position != call.prompt.last_marker
        head.renewed_at = max(head.renewed_at, start)
        if head.pause and start > head.pause.start:
            self.lessons.close(head.pause, start, is_intact=True)
        elif head.pause:
            self.lessons.withdraw(head.pause)
        line, head.pause, head.standby = head.standby, None, None
        if line is None:
            return
        tokens = line.latest.prefix_tokens
        read_tokens = min(tokens, usage.cache_read)
        self._log_shared(line, returned_at=start, is_hit=read_tokens > tokens / 2)
        if line.had_beat or line.sending:
            shown = Usage(0, read_tokens, tokens - read_tokens)
            back = replace(line.latest, start=start, end=user.latest.end, usage=shown)
            unaided_tokens = inf if user.had_beat else reading.unaided_tokens
            self._registry.enter(line, Requested(back, line.ttl_s, unaided_tokens))
        line.stop = line.stop or Decision(Action.STOP, Reason.CLOSED)
        self._registry.end(line)

    def _stand_by(self, head: SharedPrefix, position: int, user: Line, reading: Reading) -> None:
        """Make a line for the prefix. The ledger hears of it only if traffic becomes thin."""
        call, point = reading.call, reading.marked[position]
        if point.tokens < call.prompt.least_tokens:
            return
        request = replace(user.latest, usage=Usage(cache_read=point.tokens), tools=(), passes=())
        request.ttl_s = point.ttl_s
        prefix = MarkedPrefix(point.key, 0, user.prefix.outline, point.ttl_s)
        line = Line(user.account, prefix, request, SHARED_SESSION, point.ttl_s, own_head=head)
        request.session, request.thread, request.context_tokens = line.session, line.name, None
        line.marked = [each for at, each in reading.marked.items() if at <= position]
        line.obstacle, line.prefix_tokens = user.obstacle, head.tokens or None
        pause = self._new_pause(line, call, "shared" if head.is_reused else "new prefix")
        is_awaited = call.repair or (len(head.lines) > 1 and user.tool)
        pause.hope = Hope.SOME if is_awaited else self._hope(line, [])
        head.pause = line.pause = pause
        if pause.hope is not Hope.NONE or any(pause.record.returned):
            head.standby, line.source = line, call.source(position, reading.received.request_bytes)
            if head.check_at is None:
                self._check_shared_at(head, call.start)

    def _check_shared_at(self, head: SharedPrefix, at: float) -> None:
        head.check_at = at
        heappush(self._timers, (at, next(self._order), head))

    def _check_shared(self, head: SharedPrefix, now: float) -> None:
        line, pause, head.check_at = head.standby, head.pause, None
        if not (line and pause):
            return
        period_s = timing.longest_period_s(line.ttl_s)
        due_at = head.renewed_at + period_s - SHARED_ASK_AHEAD_S
        expires_at, is_observing = head.renewed_at + line.ttl_s, line.obstacle is Reason.OBSERVING
        if now < due_at:
            self._check_shared_at(head, due_at)
            return
        is_carried = any(each.is_booked or (is_observing and each.ask_at) for each in head.lines)
        if now < expires_at and not is_carried:
            pause.beats = max(0, pause.record.step_at(now + period_s / 2 - pause.start))
            self._judge(line, pause, now)
            if line.verdict and line.verdict.allows_beat:
                self._keep_shared(head, line, pause)
                head.renewed_at += period_s * is_observing
        if now < expires_at:
            self._check_shared_at(head, expires_at)
        elif line not in self._registry.warm:
            line.source = None

    def _keep_shared(self, head: SharedPrefix, line: Line, pause: Pause) -> None:
        if line.logged:
            known = line.logged.request.expectation and line.logged.request.expectation.shared
            shared = known or SharedPause(line.latest.prefix_tokens, line.ttl_s, 0)
            self._log.amend(line.logged, shared=replace(shared, most_beats=pause.beats))
        if line.obstacle or line in self._registry.warm or not line.source:
            return
        line.latest = replace(line.latest, start=head.renewed_at, end=head.renewed_at)
        line.expires_at, source, line.source = head.renewed_at + line.ttl_s, line.source, None
        self._registry.set_source(line, source)
        self._registry.warm.add(line)
        self._registry.enter(line, Requested(line.latest, line.ttl_s, 0))
        self.watch_expiry(line, line.expires_at)

    def _log_shared(self, line: Line, **news: object) -> None:
        known = line.logged and line.logged.request.expectation
        if known and known.shared:
            self._log.amend(line.logged, shared=replace(known.shared, **news))
