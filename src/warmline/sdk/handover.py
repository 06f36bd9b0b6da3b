"""Follows a conversation from one process to another on the same machine."""

from hashlib import blake2b
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.events import Halted
from warmline.core.reasons import Reason
from warmline.core.request import Request
from warmline.engine.transaction import Transaction
from warmline.sdk.lines import EndCause, Line
from warmline.sdk.stops import review
from warmline.store.api_traffic import save_answered


def tool_call_key(account: str, call_id: str) -> str:
    """A digest that is the same in every process."""
    return blake2b(ascii((account, call_id)).encode(), digest_size=12).hexdigest()


class Handover(Struct, frozen=True):
    """A request that answers a tool call which this process did not receive."""

    key: str
    request: Request
    write_ttl_s: int
    unaided_tokens: float
    own_thread: tuple[str, str] | None  # this process's thread that the request also continues
    line: Line | None  # the line that the request is now on

    def record(self, work: Transaction) -> None:
        """End the other process's gap. Call this before the request's own `record_request`."""
        waiting = save_answered(work.db, self.key, self.request.start)
        thread = work.thread(*waiting[:2]) if waiting else None
        if not (waiting and thread) or thread.owner.id == work.owner.id:
            return
        if self.line:
            self.line.inherited_tokens = thread.facts.head_tokens or 0
        if thread.requested_at != waiting[2] or not (thread.beats or thread.beat):
            return
        # If both processes sent beats, the saving is booked once, on this process's own thread.
        own = work.thread(*self.own_thread) if self.own_thread else None
        unaided_tokens = inf if own and (own.beats or own.beat) else self.unaided_tokens
        request = replace(
            self.request, session=thread.session, thread=thread.name, project=thread.project
        )
        thread = work.record_request(
            request, write_ttl_s=self.write_ttl_s, unaided_tokens=unaided_tokens
        )
        review(work, work.apply(thread, Halted(Reason.CLOSED, EndCause.MOVED)))
