"""What API traffic puts in the ledger. Each entry waits on its line until the next transaction."""

from hashlib import blake2b
from math import inf
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.collapse import Cause, Change, Collapse, Shortfall, find_shortfall
from warmline.core.events import Answer, Halted
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.request import Request
from warmline.core.thread import Beat, Thread
from warmline.engine.transaction import Plan, Transaction
from warmline.providers.registry import collapse_of
from warmline.sdk.cache_model import Reading
from warmline.sdk.conversations import EndCause, Line
from warmline.sdk.faults import log
from warmline.store import api_traffic, ledger
from warmline.store.ledger import LoggedDecision, TtlGain
from warmline.store.settings import Settings
from warmline.store.threads import forget_thread
from warmline.wording.decisions import why
from warmline.wording.quantities import dollars, tokens

# The policy takes this for a used-up budget, but an alert must tell the two apart.
TEAM_UNREACHABLE = "team_unreachable"


def review(work: Transaction, thread: Thread, may_send: bool = True) -> Plan:
    """Review a thread, and count each decision to stop for the metrics."""
    plan = work.review(thread, may_send=may_send)
    if plan.is_new and (stop := plan.decision) and stop.action is Action.STOP:
        is_outage = stop.is_team_budget and stop.detail
        api_traffic.count_stop(
            work.db, work.owner.id, TEAM_UNREACHABLE if is_outage else stop.reason
        )
    return plan


class Requested(Struct, frozen=True):
    request: Request
    write_ttl_s: int
    unaided_tokens: float

    def record(self, work: Transaction) -> None:
        ttl_s, unaided_tokens = self.write_ttl_s, self.unaided_tokens
        work.record_request(self.request, write_ttl_s=ttl_s, unaided_tokens=unaided_tokens)


class Beaten(Struct, frozen=True):
    beat: Beat
    answer: Answer
    measured: Request | None = None  # its thread's request, if that had only an estimated size

    def record(self, work: Transaction) -> None:
        if request := self.measured:
            forget_thread(work.db, request.session, request.thread)
            work.record_request(request, unaided_tokens=0)
            ledger.save_beat(work.db, replace(self.beat, expected_tokens=request.prefix_tokens))
        work.settle(self.beat, self.answer)


class Renamed(Struct, frozen=True):
    former: Request

    def record(self, work: Transaction) -> None:
        forget_thread(work.db, self.former.session, self.former.thread)


class Stopped(Struct, frozen=True):
    """The program's own record rules out a beat, so the machine is not asked for one."""

    request: Request
    decision: Decision

    def record(self, work: Transaction) -> None:
        place = self.request.session, self.request.thread, self.request.project
        ledger.save_decision(work.db, LoggedDecision(*place, work.now, self.decision))
        api_traffic.count_stop(work.db, work.owner.id, self.decision.reason)


class Lapsed(Struct, frozen=True):
    """Beats made a return skip a shorter entry, which then expired and had to be written again."""

    back: Request
    lost_tokens: int
    later: Request
    ttl_s: int

    def record(self, work: Transaction) -> None:
        work.charge_return(self.back, self.later, self.lost_tokens, self.ttl_s)


class Repaired(Struct, frozen=True):
    """What repair gained on one request, apart from what beats are credited with."""

    project: str
    time: float
    usd: float

    def record(self, work: Transaction) -> None:
        session = f"repair-{crc32(f'{work.owner.id} {self.project}'.encode()):08x}"
        gain = TtlGain(session, self.project, self.time, self.usd, work.owner.id)
        ledger.add_ttl_gain(work.db, gain)


def tool_call_key(account: str, call_id: str) -> str:
    """A digest that is the same in every process."""
    return blake2b(ascii((account, call_id)).encode(), digest_size=12).hexdigest()


class ToolCalled(Struct, frozen=True):
    key: str
    request: Request

    def record(self, work: Transaction) -> None:
        api_traffic.save_awaited(work.db, self.key, self.request)


class Handover(Struct, frozen=True):
    """A request that answers a tool call which this process did not receive."""

    key: str
    entry: Requested
    line: Line | None  # the line that the request is now on
    own_thread: tuple[str, str] | None  # that line's, if the request also continues it
    is_repairs_read: bool  # repair is credited with its read, of which beats may now take a part

    def record(self, work: Transaction) -> None:
        """End the other process's gap. Call this before the request's own `record_request`."""
        waiting = api_traffic.save_answered(work.db, self.key, self.entry.request.start)
        thread = work.thread(*waiting[:2]) if waiting else None
        if self.line and waiting:
            self.line.is_relayed = False  # the ledger will tell of the other process's answers
        if not (waiting and thread) or thread.owner.id == work.owner.id:
            return
        if self.line:
            self.line.inherited_tokens = thread.facts.head_tokens or 0
        if thread.requested_at != waiting[2] or not (thread.beats or thread.beat):
            return
        # If both processes sent beats, the saving is booked once, on this process's own thread.
        own = work.thread(*self.own_thread) if self.own_thread else None
        unaided_tokens = inf if own and (own.beats or own.beat) else self.entry.unaided_tokens
        request = replace(
            self.entry.request, session=thread.session, thread=thread.name, project=thread.project
        )
        thread = work.record_request(
            request, write_ttl_s=self.entry.write_ttl_s, unaided_tokens=unaided_tokens
        )
        if self.is_repairs_read and (ending := thread.last_ending) and ending.saved_usd:
            Repaired(self.entry.request.project, request.start, -ending.saved_usd).record(work)
        review(work, work.apply(thread, Halted(Reason.CLOSED, EndCause.MOVED)))


class LostPrefix(Struct, frozen=True):
    shortfall: Shortfall

    def record(self, work: Transaction) -> Collapse:
        """Call this before `record_request`, while the ledger still has the gap that has ended."""
        previous = self.shortfall.previous
        thread = work.thread(previous.session, previous.thread)
        beaten_at = thread.renewed_at if thread and thread.renewed_at > previous.start else None
        collapse = collapse_of(self.shortfall, work.settings.prices, beaten_at)
        collapse = replace(collapse, thread=previous.thread, project=previous.project)
        api_traffic.save_api_collapse(work.db, collapse, work.owner.id)
        return collapse


def find_lost_prefix(line: Line, reading: Reading) -> LostPrefix | None:
    """Finds a collapse, by the same rules as the audit."""
    previous, request, prefix = line.latest, reading.request, reading.call.prompt.prefix
    # An entry is readable only once its response has begun, so parallel requests all write it.
    if line.prefix_tokens is None or request.start < previous.end:
        return None
    # Under another session's name, the request would look like a resume. Only asking for a longer
    # lifetime loses the cache, so the markers count here, and not what the endpoint wrote.
    is_longer = prefix and prefix.outline.shape and prefix.ttl_s > line.prefix.ttl_s
    ttl_s = prefix.ttl_s if prefix and is_longer else previous.ttl_s
    request = replace(request, session=previous.session, ttl_s=ttl_s)
    if not (shortfall := find_shortfall(replace(previous, states_ttl=True), request)):
        return None
    head_tokens = max((head.tokens for head in line.heads), default=0)
    changes = _changes(line, reading)
    if line.stop and request.start > line.expires_at:
        # An uncertain change is shown after the clock's evidence, and only if no other is certain.
        changes.append(Change(Cause.EXPIRED, f"no beat: {why(line.stop)}", is_certain=False))
    return LostPrefix(replace(shortfall, head_tokens=head_tokens, changes=changes))


def _changes(line: Line, reading: Reading) -> list[Change]:
    """The prompts' differences, plus removed markers, context edits and a change of account."""
    prefix, reply = reading.call.prompt.prefix, reading.reply
    changes = line.prefix.changes(prefix) if prefix else []
    if reading.path and (offset := reading.path.variation):  # it says where a block changed
        changes = [replace(c, what=offset) if offset.startswith(c.what) else c for c in changes]
    if prefix is None or (line.prefix.messages and prefix.outline.shape and not prefix.messages):
        changes.append(Change(Cause.SETTING_CHANGED, "cache_control marker removed"))
    if (cleared := reply.cleared_tokens - line.cleared_tokens) > 0:
        what = f"context editing cleared {tokens(cleared)} tokens"
        changes.append(Change(Cause.HISTORY_REWRITTEN, what))
    if reading.received.account != line.account:
        changes.append(Change(Cause.SETTING_CHANGED, "another workspace answered"))
    elif reading.call.credential != line.credential:
        changes.append(Change(Cause.SETTING_CHANGED, "the API key changed", is_certain=False))
    return changes


def announce(collapse: Collapse, settings: Settings) -> None:
    least_usd = settings["notice_min_usd"]
    matters = least_usd is not None and (collapse.cost_usd or 0) >= least_usd
    (log.warning if matters else log.info)(
        "warmline: %s lost %s cached tokens (%s, API-equivalent), %s: %s",
        collapse.session,
        tokens(collapse.lost_tokens),
        dollars(collapse.cost_usd),
        collapse.cause,
        collapse.evidence,
        extra={"collapse": collapse},
    )
