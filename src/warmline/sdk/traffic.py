"""Follows a process's calls, and turns them into lines, turns, log rows and ledger entries."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from math import inf
from uuid import uuid4

from msgspec.structs import replace

from warmline.core.cache import is_miss
from warmline.core.collapse import REPAIRABLE_LEAKS, LeakKind, Shortfall
from warmline.core.policy import Action, Decision
from warmline.core.program_pauses import REACH_BEATS
from warmline.core.reasons import Reason
from warmline.core.request import Expectation, Preceding, Request, Usage
from warmline.sdk.cache_model import CacheModel, Reading
from warmline.sdk.calls import (
    Answered,
    Begun,
    Call,
    CallEvent,
    Failed,
    Finished,
    Held,
    Received,
    is_from_fallback,
)
from warmline.sdk.conversations import (
    ConversationBlock,
    EndCause,
    LedgerEntry,
    Line,
    Registry,
    Turn,
    new_thread_name,
)
from warmline.sdk.entries import (
    Handover,
    Lapsed,
    Renamed,
    Repaired,
    Requested,
    ToolCalled,
    find_lost_prefix,
    tool_call_key,
)
from warmline.sdk.faults import warn_of_leak, warn_of_obstacle, warn_once
from warmline.sdk.pauses import Pauses
from warmline.sdk.prompts import MALFORMED, Prompt
from warmline.sdk.replies import read_rate_limit
from warmline.sdk.request_log import RequestLog
from warmline.store.api_log import SHED_SESSION, ApiRow
from warmline.store.rate_limits import RateLimitReading

# While the ledger cannot be written, the oldest entries beyond this many are dropped.
MOST_ENTRIES = 100_000
# The session of the requests that cache nothing, and that the program has not named.
UNCACHED_SESSION = "uncached"
LEAK_WARNING_USD = 0.1  # a kind of waste is warned of once it has cost this much


class Traffic:
    def __init__(self, on_request: Callable[[Request, float, bool], None]) -> None:
        self.on_request, self.project = on_request, ""
        self.registry, self.model, self.log = Registry(), CacheModel(), RequestLog()
        self.pauses = Pauses(self.registry, self.model, self.log)
        self.entries: deque[LedgerEntry] = deque(maxlen=MOST_ENTRIES)  # those of no line
        self.rate_limit: RateLimitReading | None = None
        self._under_way = Counter[int]()  # the number of open calls, by prefix key
        self._leaked_usd: defaultdict[LeakKind, float] = defaultdict(float)
        self._has_seen_marker = False
        self._clock_steps = 0

    def take(self, event: CallEvent) -> None:
        match event:
            case Begun(call):
                self._begin(call)
            case Failed(call):
                self._fail(call)
            case Answered(call, received):
                self._receive(call, received)
            case Held(reply_id, until, is_over):
                (self._release if is_over else self._hold)(reply_id, until)
            case Finished(ConversationBlock() as scope):
                scope.is_open, scope.latest = False, None
                for each in list(scope.waiting):
                    self._finish(each, EndCause.BLOCK_ENDED)
            case Finished(reply_id):
                if turn := self.registry.turns.get(reply_id):
                    self._finish(turn, EndCause.FINISHED)

    def is_working(self, line: Line) -> bool:
        return line.prefix.key in self._under_way

    def end(self, line: Line, cause: EndCause) -> None:
        """End a warm line, and keep the cause for the log and for a later collapse's evidence."""
        if line not in self.registry.warm:
            return
        if any(turn.tool and not turn.is_spent for turn in line.waiting) and not line.obstacle:
            line.end_cause = cause
            if cause in (EndCause.BLOCK_ENDED, EndCause.CLIENT_CLOSED):  # these are easily missed
                warn_once(f"a conversation that waits on a tool gets no more beats: {cause}.")
        elif line.stop is None:
            line.end_cause = cause
        if line.end_cause:
            line.stop = Decision(Action.STOP, Reason.CLOSED, detail=cause)
        self.pauses.withdraw(line)
        self.registry.end(line)

    def expire(self, line: Line) -> None:
        line.is_lost = bool(line.waiting) and not self.is_working(line)
        self.registry.end(line)

    def note_answers(self, line: Line, answered: dict[str, float]) -> None:
        """Stop waiting for the tool calls that other processes have answered."""
        for key, at in answered.items():
            if (turn := self.registry.turns.pop(key, None)) and turn.line is line:
                self.pauses.close(line, at, is_intact=True)
                self._finish(turn, EndCause.MOVED)

    def note_clock_step(self) -> None:
        """Stop beats after the clock was set back, since no line's or open call's age is known."""
        self._clock_steps += 1
        for line in self.registry.warm:
            line.obstacle, self.registry.changed[line] = Reason.CLOCK_JUMPED, None

    def _continued(self, call: Call) -> Turn | None:
        return self.registry.continued(call.prompt, call.start, self.pauses.holds)

    def _begin(self, call: Call) -> None:
        try:
            prefix, call.clock_steps = call.prompt.prefix, self._clock_steps
        except MALFORMED:
            return  # the API will say how
        call.has_begun = True
        self._has_seen_marker |= prefix is not None
        call.touched = [prefix.key] if prefix else []
        if turn := self._continued(call):
            call.touched.append(turn.line.prefix.key)
            if turn.line.is_booked or turn.line.had_beat:  # otherwise its review looks for itself
                self.registry.changed[turn.line] = None
        self._under_way.update(call.touched)
        self.model.begin(call, turn.line.prefix.block_key if turn else None)

    def _fail(self, call: Call) -> None:
        """End a failed call. Its tool has already answered, so the turn is no longer awaited."""
        if call.has_begun:
            self._end_call(call)
            if turn := self._continued(call):
                turn.is_spent = True

    def _end_call(self, call: Call) -> None:
        self.model.end(call.prompt)
        for key in call.touched:
            self._under_way[key] -= 1
            if not self._under_way[key]:
                del self._under_way[key]
                self.registry.mark_changed(key)

    def _receive(self, call: Call, received: Received) -> None:
        self.rate_limit = read_rate_limit(received.headers, received.end) or self.rate_limit
        if (reply := received.reply) is None:
            self._fail(call)
            return
        request = call.as_request(reply, received.end, self.project)
        if not call.has_begun:
            self._log_usage(call, request)
            return
        self._end_call(call)
        warn_of_obstacle(call.obstacle, request)
        self.model.read(reading := Reading(call, received, reply, request))
        self._follow(reading)
        if self.pauses.holds:
            self._renew_held_line(reading)

    def _follow(self, reading: Reading) -> None:
        """End the pause that an answered call returns from, and open its own."""
        call, request, account = reading.call, reading.request, reading.received.account
        prompt, turn = call.prompt, self._continued(call)
        if turn and turn.line.account != account and prompt.replies == turn.replies:
            turn = None  # it is the same question in another workspace, and no retry
        same = self.registry.line(account, prompt.prefix.key) if prompt.prefix else None
        matched = same or (turn.line if turn else None)
        before = matched.logged if matched else None
        loss, is_intact = self._end_pause(matched, reading) if matched else (None, True)
        line = self._line_for(reading, turn, same)
        row = ApiRow(request.message_id, path=reading.path)
        row.answers = self._hand_over(reading, line, turn)
        row.awaits = (
            tool_call_key(account, reading.reply.calls[0].id) if reading.reply.calls else ""
        )
        if line:
            if turn and _is_relayed(prompt, turn):  # what the other process did is not known
                line.is_relayed, reading.unaided_tokens = True, inf
            # On a shared line, a later request may end first.
            if request.start >= line.latest.start or line.obstacle is Reason.CLOCK_JUMPED:
                self._renew(line, reading, is_first=turn is None)
            self._open_turn(line, reading, row.awaits)
        named = line or matched  # the log uses the names that the ledger gives the beats
        row.request = logged_request = replace(
            request,
            session=named.session if named else call.intent.name or UNCACHED_SESSION,
            thread=named.name if named else new_thread_name(),
            ttl_s=line.ttl_s if line else None,
            states_ttl=True,
            expectation=Expectation(line.shared_tokens if line else 0, is_broken=not is_intact),
        )
        logged = None if call.has_own_history else self.log.add(row, before, loss)
        if line and line.latest is request:
            self.pauses.note_logged(line, logged)
        self.on_request(logged_request, self._count_money(reading, loss), False)

    def _log_usage(self, call: Call, request: Request) -> None:
        if call.repeat:
            warn_once("could not read a request that the API accepted, so it gets no beats.")
        else:
            warn_once("too busy to follow every call. Some are only logged, and get no beats.")
        request.session, request.thread = SHED_SESSION, new_thread_name()
        request.expectation, request.states_ttl = Expectation(), True
        if not call.has_own_history:
            self.log.add(ApiRow(request.message_id, request))
        self.on_request(request, 0, True)

    def _count_money(self, reading: Reading, loss: Shortfall | None) -> float:
        """Book what repair gained or beats lost on the request, and return what it wasted."""
        call, request = reading.call, reading.request
        price, least_tokens = self.pauses.price(request), call.prompt.least_tokens
        self.pauses.lessons.bill_usd += price.cost_usd(request.usage)
        if repair_usd := reading.repair_usd(price):
            self.entries.append(Repaired(request.project, request.start, repair_usd))
        if reading.lapse and reading.lapse[1] > 0 and not call.repair:
            self.entries.append(Lapsed(*reading.lapse, request, call.ttl_s))
        waste_usd = price.overpaid_usd(loss.lost_tokens, request.usage) if loss else 0
        add, counted_tokens = self.model.finder.add, loss.expected_tokens if loss else 0
        slips = add(request, reading.path, least_tokens, counted_tokens)[0] if reading.path else []
        for slip in slips:
            waste_usd += (usd := slip.cost_usd(price, call.ttl_s))
            self._leaked_usd[slip.cause] += usd
            is_in_hand = call.repair and slip.cause in REPAIRABLE_LEAKS
            is_notable = self._leaked_usd[slip.cause] >= LEAK_WARNING_USD
            if is_notable and not is_in_hand and slip.cause is not LeakKind.PREFIX_EXPIRED:
                warn_of_leak(slip.cause)
        return waste_usd if price.is_known else 0

    def _hold(self, reply_id: str, until: float) -> None:
        if not self._has_seen_marker:
            warn_once(
                "hold() has nothing to keep warm. Call the client that keep_warm returns, "
                "and give its requests a cache_control."
            )
        self.pauses.holds.setdefault(reply_id, []).append(until)
        if (turn := self.registry.turns.get(reply_id)) and turn.line in self.registry.warm:
            turn.line.waiting[turn] = self.registry.changed[turn.line] = None

    def _release(self, reply_id: str, until: float) -> None:
        holds = self.pauses.holds
        if until in holds.get(reply_id, ()):  # a forked child leaves blocks that it never entered
            holds[reply_id].remove(until)
            if not holds[reply_id]:
                del holds[reply_id]
        if turn := self.registry.turns.get(reply_id):
            turn.is_spent = True
            self.registry.changed[turn.line] = None

    def _finish(self, turn: Turn, cause: EndCause | None = None) -> None:
        line = turn.line
        if cause and len(line.waiting) == (turn in line.waiting):  # no other turn waits
            self.end(line, cause)
        self.registry.close_turn(turn)
        self.registry.changed[line] = None
        if not line.waiting:
            self.registry.end(line)

    def _end_pause(self, line: Line, reading: Reading) -> tuple[Shortfall | None, bool]:
        """Record a collapse if there was one, and say whether beats could have helped."""
        call, request, received = reading.call, reading.request, reading.received
        if reading.reply.is_compacted or line.obstacle is Reason.COMPACTED:
            request.events |= Preceding.COMPACTION
        if lost := find_lost_prefix(line, reading):
            self.registry.enter(line, lost)
        is_intact = call.prompt.can_read(line.prefix) and received.account == line.account
        is_intact &= not (lost and request.start < line.expires_at)
        if not (request.after_compact or call.prompt.is_on_server):
            self.pauses.close(line, request.start, is_intact)
        return lost.shortfall if lost else None, is_intact

    def _hand_over(self, reading: Reading, line: Line | None, turn: Turn | None) -> str:
        """Report an answer to a tool call that another process may await, and return its key."""
        call, request = reading.call, reading.request
        call_id = next(iter(call.prompt.call_ids), None)
        if not (call_id and call.prompt.prefix) or (turn and call_id in turn.keys):
            return ""
        key = tool_call_key(reading.received.account, call_id)
        unrepaired_read = (reading.as_written or request.usage).cache_read
        is_repairs_read = bool(call.repair) and unrepaired_read < request.usage.cache_read / 2
        requested = Requested(request, call.ttl_s, reading.unaided_tokens)
        own = (line.session, line.name) if line else None
        entry = Handover(key, requested, line, own, is_repairs_read)
        if line:
            self.registry.enter(line, entry)
        else:
            self.entries.append(entry)
        return key

    def _line_for(self, reading: Reading, turn: Turn | None, same: Line | None) -> Line | None:
        """Take the line with the same prefix, or extend the turn's line, or start a new one."""
        call, request, account = reading.call, reading.request, reading.received.account
        registry, prefix = self.registry, call.prompt.prefix
        former = turn.line if turn else None
        if turn:
            registry.close_turn(turn)
        is_cached = prefix and request.usage.cached_tokens
        is_free = former and former.account == account and not (same or former.waiting)
        if former and prefix and is_cached and is_free:
            registry.unindex(former)
            former.prefix, former.latest = prefix, request
            return former
        if turn and former and former is not same:
            if not same and former.account == account:
                self._renew_by_other_request(former, reading)
            self._finish(turn)
        if same or not (prefix and is_cached):
            return same
        # Half of the room is kept for the conversations that are likely to need beats.
        is_full = call.sender_obstacle is Reason.MEMORY_FULL  # the proxy has counted that
        is_awaited = (request.tools or call.intent.hold_s) and not is_full
        if len(registry.warm) >= registry.most_warm // (1 if is_awaited else 2):
            registry.turned_away += not is_full
            warn_once("too many conversations are warm, so some new ones get no beats.")
            return None
        session = call.intent.name or str(uuid4())
        return Line(account, prefix, request, session, prefix.ttl_s)

    def _renew(self, line: Line, reading: Reading, is_first: bool) -> None:
        call, request, reply = reading.call, reading.request, reading.reply
        # Usage that is summed over several passes overstates the prefix, so the last size is kept.
        size = (line.prefix_tokens or 1) if reply.hides_passes else None
        line.prefix_tokens = None if reply.hides_passes else request.usage.cached_tokens
        line.obstacle, line.cleared_tokens = _obstacle(reading), reply.cleared_tokens
        if call.clock_steps != self._clock_steps:
            line.obstacle = Reason.CLOCK_JUMPED
        # A line takes the name of the call's label or block, if no turn waits on it.
        if call.intent.name not in ("", line.session) and not (line.waiting or line.sending):
            self._record(line, former := replace(request), reading, size)  # this ends the gap
            self.registry.enter(line, Renamed(former))
            line.session = call.intent.name
        source = call.source(call.prompt.last_marker, reading.received.request_bytes)
        self.registry.set_source(line, None if line.obstacle else source)
        line.is_trimmed, line.credential = source.last is not None, call.credential
        line.marked = list(reading.marked.values())
        ttls_s = [call.prompt.markers[position] for position in reading.marked]
        line.update_ttl(ttls_s or [call.ttl_s], request.usage)
        self._record(line, request, reading, size)
        self.registry.index(line)
        self.pauses.share(line, reading, is_first)
        self.pauses.open(line, call)

    def _renew_held_line(self, reading: Reading) -> None:
        """Renew a held line that a side request has read, so that beats get no credit for it."""
        prompt, account = reading.call.prompt, reading.received.account
        held = self.registry.held_turn_extended_by(prompt, self.pauses.holds)
        if not (held and prompt.prefix and (line := held.line) in self.registry.warm):
            return
        is_alike = line.account == account and not line.prefix.changes(prompt.prefix)
        # A longer read is of another entry, and may not renew this one.
        if is_alike and reading.request.usage.cache_read == line.prefix_tokens:
            self._renew_by_other_request(line, reading)

    def _renew_by_other_request(self, line: Line, reading: Reading) -> None:
        """Renew a waiting line whose prefix was read by another line's request."""
        size, latest, request = line.prefix_tokens, line.latest, reading.request
        if size and request.start > latest.start and not is_miss(request.usage.cache_read, size):
            usage = Usage(latest.usage.input, cache_read=size, output=latest.usage.output)
            self._record(line, replace(latest, start=request.start, usage=usage), reading, size)
            self.pauses.open(line, reading.call)

    def _record(self, line: Line, request: Request, reading: Reading, size: int | None) -> None:
        request.session, request.thread = line.session, line.name
        request.ttl_s, request.context_tokens = line.ttl_s, size
        line.latest, line.expires_at = request, request.start + line.ttl_s
        line.stop = line.end_cause = None
        if line.had_beat and reading.skipped:
            reading.skipped.passed_by = request
        # Of the requests that wait for the ledger, only the first can end a gap that had beats.
        if len(line.entries) > 1 and all(type(each) is Requested for each in line.entries[-2:]):
            line.entries.pop()
        self.registry.enter(line, Requested(request, reading.call.ttl_s, reading.unaided_tokens))
        self.pauses.watch_expiry(line, line.expires_at)

    def _open_turn(self, line: Line, reading: Reading, key: str) -> None:
        call, reply, end = reading.call, reading.reply, reading.received.end
        call_ids = [each.id for each in reply.calls]
        keys = call.prompt.continuation_keys(reply.id, call_ids, reply.text)
        tool = next(iter(reply.awaited_tools), None)
        if key:
            keys.append(key)
            self.registry.enter(line, ToolCalled(key, line.latest))
        self._prune(line, end)
        intent = call.intent
        held_until = None if intent.hold_s is None else end + intent.hold_s
        turn = Turn(reply.id, line, keys, end, tool, intent.scope, call.prompt.replies)
        turn.held_until = held_until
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
        longest_s = REACH_BEATS * line.ttl_s
        lapsed = [oldest] if now - oldest.end > longest_s else []
        if newest.tool is None and newest.scope is None:  # the new turn makes it redundant
            lapsed.append(newest)
        for turn in lapsed:
            # A request's own hold has no block to end it, so one with no length lapses too.
            until = turn.held_until or 0
            is_held = now < until and (until < inf or now - turn.end <= longest_s)
            if turn.id not in self.pauses.holds and not is_held:
                self.registry.close_turn(turn)


def _is_relayed(prompt: Prompt, turn: Turn) -> bool:
    """Whether another process has had a turn of the conversation since this one."""
    answers_it = any(key in turn.keys for key in (*prompt.server_ids(), *prompt.quoted_keys))
    return prompt.replies > turn.replies + 1 and not answers_it


def _obstacle(reading: Reading) -> Reason | None:
    call, reply, request = reading.call, reading.reply, reading.request
    if reply.is_compacted:
        return Reason.COMPACTED
    if request.first_model != request.model or is_from_fallback(reply):
        return Reason.MODEL_CHANGED
    if reply.hides_passes and call.obstacle in (None, Reason.OBSERVING):
        return Reason.UNREPEATABLE
    return call.obstacle
