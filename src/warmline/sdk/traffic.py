"""Follows a process's calls, and turns them into lines, turns and entries for the ledger."""

from collections import Counter, deque
from collections.abc import Callable
from math import inf
from uuid import uuid4

from msgspec.structs import replace

from warmline.core.cache import is_miss
from warmline.core.collapse import Collapse, Shortfall
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.request import Expectation, Preceding, Request
from warmline.core.thread import Prospect
from warmline.core.timing import QUIET_S
from warmline.engine.transaction import Transaction
from warmline.sdk.baseline import MarkerBaseline
from warmline.sdk.calls import Call, Received, is_from_fallback
from warmline.sdk.collapses import find_lost_prefix
from warmline.sdk.faults import warn_of_end, warn_of_no_beats, warn_once
from warmline.sdk.handover import Handover, tool_call_key
from warmline.sdk.lines import ConversationBlock, EndCause, Line, Turn, new_thread_name
from warmline.sdk.registry import MOST_WARM_LINES, Registry
from warmline.sdk.replies import Reply, read_rate_limit, read_reply
from warmline.sdk.request_log import RequestLog
from warmline.sdk.return_likelihood import LONG_PAUSE, ReturnLikelihood
from warmline.store.api_traffic import save_awaited
from warmline.store.rate_limits import RateLimitReading
from warmline.store.threads import forget_thread

LedgerEntry = Callable[[Transaction], Collapse | None]

# While the ledger cannot be written, the oldest entries beyond this many are dropped.
MOST_ENTRIES = 100_000
# The session of the requests that cache nothing, and that the program has not named.
UNCACHED_SESSION = "uncached"


class Traffic:
    def __init__(self) -> None:
        self.project = ""
        self.registry = Registry()
        self.likelihood = ReturnLikelihood()
        self.baseline = MarkerBaseline()
        self.entries: deque[LedgerEntry] = deque(maxlen=MOST_ENTRIES)
        self.log = RequestLog()
        self.rate_limit: RateLimitReading | None = None
        self._under_way: Counter[int] = Counter()  # the number of open calls, by prefix key
        self._has_seen_marker = False
        self._clock_steps = 0

    def is_working(self, line: Line) -> bool:
        return line.prefix.key in self._under_way

    def begin(self, call: Call) -> None:
        try:
            prompt, call.clock_steps = call.prompt, self._clock_steps
        except (AttributeError, LookupError, TypeError, ValueError):
            return  # the request is malformed, and the API will say how
        call.has_begun = True
        self._has_seen_marker |= prompt.prefix is not None
        call.touched = [prompt.prefix.key] if prompt.prefix else []
        if turn := self.registry.continued(prompt, call.start, self.likelihood.holds):
            call.touched.append(turn.line.prefix.key)
            self.registry.changed[turn.line] = None
        self._under_way.update(call.touched)
        call.unaided = self.baseline.begin(prompt, call.start, turn.line.markers if turn else [])

    def fail(self, call: Call) -> None:
        """End a failed call. Its tool has already answered, so the turn is no longer awaited."""
        if not call.has_begun:
            return
        self._end_call(call)
        if turn := self.registry.continued(call.prompt, call.start, self.likelihood.holds):
            turn.is_spent = True

    def receive(self, call: Call, received: Received) -> None:
        self.rate_limit = read_rate_limit(received.headers, received.end) or self.rate_limit
        reply = read_reply(received.headers, received.content)
        if reply and not call.has_begun:
            warn_once("could not read a request that the API accepted, so it gets no beats.")
        if reply is None or not call.has_begun:
            self.fail(call)
            return
        self._end_call(call)
        request = call.as_request(reply, received.end)
        warn_of_no_beats(call.obstacle, request, self._has_seen_marker)
        self._charge_for_lapse(call, request, received.account)
        self.baseline.write(call.prompt, request, received.account)
        turn = self.registry.continued(call.prompt, call.start, self.likelihood.holds)
        if turn and turn.line.account != received.account:
            turn = None
        prefix = call.prompt.prefix
        same = self.registry.line(received.account, prefix.key) if prefix else None
        matched = same or (turn.line if turn else None)
        before = matched.logged if matched else None
        loss = self._record_return(matched, call, request, reply) if matched else None
        line = self._line_for(call, received.account, request, turn, same)
        answers = self._hand_over(call, received.account, request, line, turn)
        awaits = tool_call_key(received.account, reply.calls[0].id) if reply.calls else ""
        if line:
            # On a shared line, a later request may end first.
            if request.start >= line.latest.start or line.obstacle is Reason.CLOCK_JUMPED:
                self._renew(line, call, reply, request)
                line.request_bytes = received.request_bytes
                self.registry.share_heads(line, call.prompt, is_first=turn is None)
            self._open_turn(line, call, reply, received.end, awaits)
        if not call.has_own_history:
            named = self._for_the_log(request, call, line, matched)
            logged = self.log.add(named, before, loss, awaits, answers)
            if line and line.latest is request:
                line.logged = logged
        if self.likelihood.holds:
            self._renew_held_line(call, received.account, request)

    def hold(self, reply_id: str, until: float) -> None:
        if not self._has_seen_marker:
            warn_once(
                "hold() has nothing to keep warm. Call the client that keep_warm returns, "
                "and give its requests a cache_control."
            )
        self.likelihood.holds.setdefault(reply_id, []).append(until)
        if (turn := self.registry.turns.get(reply_id)) and turn.line in self.registry.warm:
            turn.line.waiting[turn] = self.registry.changed[turn.line] = None

    def release(self, reply_id: str, until: float) -> None:
        holds = self.likelihood.holds
        if until in holds.get(reply_id, ()):  # a forked child leaves blocks that it never entered
            holds[reply_id].remove(until)
            if not holds[reply_id]:
                del holds[reply_id]
        if turn := self.registry.turns.get(reply_id):
            turn.is_spent = True
            self.registry.changed[turn.line] = None

    def finish(self, reply_id: str) -> None:
        if turn := self.registry.turns.get(reply_id):
            self._finish(turn, EndCause.FINISHED)

    def close(self, scope: ConversationBlock) -> None:
        scope.is_open, scope.latest = False, None
        for turn in list(scope.waiting):
            self._finish(turn, EndCause.BLOCK_ENDED)

    def end(self, line: Line, cause: EndCause) -> None:
        """End a warm line, and keep the cause for the log and for a later collapse's evidence."""
        if line not in self.registry.warm:
            return
        if any(turn.tool and not turn.is_spent for turn in line.waiting) and not line.obstacle:
            line.end_cause = cause
            warn_of_end(cause)
        elif line.stop is None:
            line.end_cause = cause
        if line.end_cause:
            line.stop = Decision(Action.STOP, Reason.CLOSED, detail=cause)
        self.registry.end(line)

    def note_answers(self, line: Line, answered: dict[str, float]) -> None:
        """Stop waiting for the tool calls that other processes have answered."""
        for key, at in answered.items():
            if (turn := self.registry.turns.pop(key, None)) and turn.line is line:
                self.likelihood.count_return(line, at)
                self._finish(turn, EndCause.MOVED)

    def note_pause(self, line: Line, now: float) -> None:
        """Log what is expected of a line when its first beat nears, so a backtest can play it."""
        logged = line.logged
        if not logged or logged.has_paused or now < logged.request.start + QUIET_S:
            return
        logged.has_paused = True
        prospect, _, held_until = self.likelihood.of(line)
        is_awaited = prospect is not Prospect.NONE or held_until > 0
        if is_awaited and line.obstacle in (None, Reason.OBSERVING):
            is_certain = prospect is Prospect.CERTAIN
            # A beat may have come first, and the backtest needs its time.
            renewed_at = (logged.request.expectation or Expectation()).renewed_at
            self.log.add_pause(
                logged, Expectation(line.shared_tokens, True, is_certain, held_until, renewed_at)
            )

    def note_beat(self, line: Line, start: float) -> None:
        self.baseline.note_beat(line.markers, start)
        logged = line.logged
        if logged and logged.request.expectation and start > logged.request.start:
            self.log.add_pause(logged, replace(logged.request.expectation, renewed_at=start))

    def note_clock_step(self) -> None:
        """Stop beats after the clock was set back, since no line's or open call's age is known."""
        self._clock_steps += 1
        for line in self.registry.warm:
            line.obstacle, self.registry.changed[line] = Reason.CLOCK_JUMPED, None

    def expire(self, line: Line) -> None:
        if line.waiting and not self.is_working(line):
            self.likelihood.count_loss(line)
        self.registry.end(line)

    def _end_call(self, call: Call) -> None:
        self.baseline.end(call.prompt)
        for key in call.touched:
            self._under_way[key] -= 1
            if not self._under_way[key]:
                del self._under_way[key]
                self.registry.mark_changed(key)

    def _finish(self, turn: Turn, cause: EndCause | None = None) -> None:
        line = turn.line
        if cause and len(line.waiting) == (turn in line.waiting):  # no other turn waits
            self.end(line, cause)
        self.registry.close_turn(turn)
        self.registry.changed[line] = None
        if not line.waiting:
            self.registry.end(line)

    def _hand_over(
        self, call: Call, account: str, request: Request, line: Line | None, turn: Turn | None
    ) -> str:
        """Report an answer to a tool call that another process may await, and return its key."""
        call_id = next(iter(call.prompt.call_ids), None)
        if not (call_id and call.prompt.prefix) or (turn and call_id in turn.keys):
            return ""
        own = (line.session, line.name) if line else None
        key, tokens = tool_call_key(account, call_id), call.unaided.tokens
        self.entries.append(Handover(key, request, call.ttl_s, tokens, own, line).record)
        return key

    def _for_the_log(
        self, request: Request, call: Call, line: Line | None, matched: Line | None
    ) -> Request:
        """A copy of the request, under the names that the ledger gives its beats."""
        named = line or matched
        return replace(
            request,
            session=named.session if named else call.intent.name or UNCACHED_SESSION,
            thread=named.name if named else new_thread_name(),
            project=self.project,
            ttl_s=line.ttl_s if line else None,
            states_ttl=True,
            expectation=Expectation(line.shared_tokens if line else 0),
        )

    def _line_for(
        self, call: Call, account: str, request: Request, turn: Turn | None, same: Line | None
    ) -> Line | None:
        """Take the line with the same prefix, or extend the turn's line, or start a new one."""
        registry, prefix = self.registry, call.prompt.prefix
        former = turn.line if turn else None
        if turn:
            registry.close_turn(turn)
        is_cached = prefix and request.usage.cached_tokens
        if former and prefix and is_cached and not same and not former.waiting:
            registry.unindex(former)
            former.prefix, former.latest = prefix, request
            return former
        if turn and former and former is not same:
            if not same:
                self._renew_by_other_request(former, call, request)
            self._finish(turn)
        if same or not (prefix and is_cached):
            return same
        if len(registry.warm) >= MOST_WARM_LINES:
            warn_once(f"over {MOST_WARM_LINES:,} conversations are warm; new ones get no beats.")
            return None
        session = call.intent.name or str(uuid4())
        return Line(account, prefix, request, session, prefix.ttl_s)

    def _record_return(
        self, line: Line, call: Call, request: Request, reply: Reply
    ) -> Shortfall | None:
        """Count the return that ends a line's gap, and record a collapse if there was one."""
        self.likelihood.count_return(line, request.start)
        if reply.is_compacted or line.obstacle is Reason.COMPACTED:
            request.events |= Preceding.COMPACTION
        if lost := find_lost_prefix(line, request, call.prompt.prefix, reply):
            self.entries.append(lost.record)
        return lost.shortfall if lost else None

    def _charge_for_lapse(self, call: Call, request: Request, account: str) -> None:
        """Lower a saving if beats made a return skip a shorter cache entry, which then expired."""
        hit, usage = call.unaided.hit, request.usage
        if hit and hit.passed_by and hit.account == account:
            lost_tokens = min(hit.tokens, usage.cached_tokens) - usage.cache_read
            if lost_tokens > 0:
                lapse = hit.passed_by, request, lost_tokens, call.ttl_s
                self.entries.append(lambda work: work.charge_return(*lapse))

    def _renew(self, line: Line, call: Call, reply: Reply, request: Request) -> None:
        # Usage that is summed over several passes overstates the prefix, so the last size is kept.
        size = (line.prefix_tokens or 1) if reply.hides_passes else None
        line.prefix_tokens = None if reply.hides_passes else request.usage.cached_tokens
        line.obstacle, line.cleared_tokens = _obstacle(call, reply, request), reply.cleared_tokens
        if call.clock_steps != self._clock_steps:
            line.obstacle = Reason.CLOCK_JUMPED
        self._take_name(line, call, request, size)
        line.repeat = None if line.obstacle else call.repeat
        line.update_ttl(call.prompt.prefixes, request.usage)
        line.markers = list(call.prompt.markers)
        self._record(line, call, request, size)
        self.registry.index(line)

    def _renew_held_line(self, call: Call, account: str, request: Request) -> None:
        """Renew a held line that a side request has read, so that beats get no credit for it."""
        prompt = call.prompt
        held = self.registry.held_turn_extended_by(prompt, self.likelihood.holds)
        if not (held and prompt.prefix and (line := held.line) in self.registry.warm):
            return
        is_alike = line.account == account and not line.prefix.changes(prompt.prefix)
        # A longer read is of another entry, and may not renew this one.
        if is_alike and request.usage.cache_read == line.prefix_tokens:
            self._renew_by_other_request(line, call, request)
            self.registry.changed[line] = None

    def _renew_by_other_request(self, line: Line, call: Call, request: Request) -> None:
        """Renew a waiting line whose prefix was read by another line's request."""
        size = line.prefix_tokens
        if (
            size
            and request.start > line.latest.start
            and not is_miss(request.usage.cache_read, size)
        ):
            usage = replace(
                line.latest.usage, cache_read=size, cache_write_short=0, cache_write_long=0
            )
            self._record(line, call, replace(line.latest, start=request.start, usage=usage), size)

    def _take_name(self, line: Line, call: Call, request: Request, size: int | None) -> None:
        """Name a line after the call's label or block, if no turn waits on the line."""
        name = call.intent.name
        if name not in ("", line.session) and not (line.waiting or line.sending):
            former = line.session, line.name
            self._record(line, call, replace(request), size)  # end the gap under the old name
            self.entries.append(lambda work: forget_thread(work.db, *former))
            line.session = name

    def _record(self, line: Line, call: Call, request: Request, size: int | None) -> None:
        request.session, request.thread, request.project = line.session, line.name, self.project
        request.ttl_s, request.context_tokens = line.ttl_s, size
        line.latest, line.expires_at, line.stop = request, request.start + line.ttl_s, None
        line.end_cause, unaided = None, call.unaided
        if line.had_beat and unaided.hit and not unaided.is_marked:
            unaided.hit.passed_by = request
        line.had_beat, tokens, ttl_s = False, unaided.tokens, call.ttl_s

        def enter(work: Transaction) -> None:
            work.record_request(request, write_ttl_s=ttl_s, unaided_tokens=tokens)

        self.entries.append(enter)

    def _open_turn(self, line: Line, call: Call, reply: Reply, end: float, key: str) -> None:
        call_ids = [each.id for each in reply.calls]
        keys = call.prompt.continuation_keys(reply.id, call_ids, reply.text)
        tool = next(iter(reply.awaited_tools), None)
        if key:
            request = line.latest
            keys.append(key)
            self.entries.append(lambda work: save_awaited(work.db, key, request))
        self._prune(line, end)
        intent = call.intent
        held_until = None if intent.hold_s is None else end + intent.hold_s
        turn = Turn(reply.id, line, keys, end, tool, intent.scope, held_until=held_until)
        self.registry.open_turn(turn)
        if intent.is_last:
            self._finish(turn, EndCause.FINISHED)
        elif intent.scope and not intent.scope.is_open:
            self._finish(turn, EndCause.BLOCK_ENDED)

    def _prune(self, line: Line, now: float) -> None:
        """Close a line's stale turns, since a line that busy traffic shares never expires."""
        if not line.waiting:
            return
        oldest, newest = next(iter(line.waiting)), next(reversed(line.waiting))
        longest_s = LONG_PAUSE[1] * line.ttl_s
        lapsed = [oldest] if now - oldest.end > longest_s else []
        if newest.tool is None and newest.scope is None:  # the new turn makes it redundant
            lapsed.append(newest)
        for turn in lapsed:
            # A request's own hold has no block to end it, so one with no length lapses too.
            until = turn.held_until or 0
            is_held = now < until and (until < inf or now - turn.end <= longest_s)
            if turn.id not in self.likelihood.holds and not is_held:
                self.registry.close_turn(turn)


def _obstacle(call: Call, reply: Reply, request: Request) -> Reason | None:
    if reply.is_compacted:
        return Reason.COMPACTED
    if request.first_model != request.model or is_from_fallback(reply):
        return Reason.MODEL_CHANGED
    if reply.hides_passes and call.obstacle in (None, Reason.OBSERVING):
        return Reason.UNREPEATABLE
    return call.obstacle
