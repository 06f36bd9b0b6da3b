"""The machine's vocabulary. Events are what has happened, and commands are what to do about it."""

from msgspec import Struct

from warmline.core.cache import Price
from warmline.core.policy import Decision, Situation
from warmline.core.reasons import Reason
from warmline.core.request import Request, Usage, Wait
from warmline.core.savings import SharedHead
from warmline.core.thread import Beat, Ending, Owner, RouteFacts


class Answer(Struct, frozen=True, kw_only=True):
    """What came of sending a beat: its usage, or a refusal's HTTP status, or neither."""

    start: float
    end: float
    usage: Usage | None = None
    second_usage: Usage | None = None  # if the beat was two requests
    status: int | None = None
    retry_after_s: float = 0  # the wait that a refusal asks for; inf if it rules out another try
    unsent: bool = False  # the beat is known never to have reached the API


class RequestEnded(Struct, frozen=True, gc=False):
    """A real request was answered. It ends the thread's gap, and opens the next."""

    request: Request
    owner: Owner
    price: Price
    shared: SharedHead = SharedHead()
    is_opening: bool = False  # it is known to be the first request of its conversation
    unreachable_tokens: int = 0  # the end of its prompt, where the route's beat cannot renew it
    write_ttl_s: int | None = None  # set if a rewrite would not have had the request's own TTL
    default_ttl_s: int | None = None  # the client's own TTL, if warmline chose the request's


class CacheRenewed(Struct, frozen=True):
    """The client read the prefix for a purpose of its own, such as a recap."""

    at: float
    is_certain: bool = True  # if not, it counts against a saving, but puts off no beat


class SideRequestInduced(Struct, frozen=True):
    """The client made a request of its own after a return, which it skips after a rewrite."""

    cost_usd: float


class FactsReported(Struct, frozen=True):
    facts: RouteFacts


class WaitChanged(Struct, frozen=True):
    """The thread now waits on something else, as when a person interrupts a tool."""

    waits_on: Wait


class Halted(Struct, frozen=True):
    """No beat can help until the next request, as after a change of model."""

    reason: Reason
    detail: str = ""


class CompactionDeclined(Struct, frozen=True):
    """The client would have compacted the thread, but the user asked for it to be kept whole."""


class Adopted(Struct, frozen=True):
    """Another process took the thread over between requests."""

    owner: Owner


class Reviewed(Struct, frozen=True, gc=False):
    """A timer fired, or something changed, so it is time to decide."""

    situation: Situation
    beat_id: int = 0  # for a beat that is booked now
    may_send: bool = True  # false if the route must make its last checks first


class BeatWithdrawn(Struct, frozen=True):
    """A beat that was handed to the route never left."""

    beat: Beat


class BeatAnswered(Struct, frozen=True, gc=False):
    """The route has finished with a beat. With no usage and no refusal, the beat is lost."""

    beat: Beat
    answer: Answer
    price: Price


class BeatTurnSeen(Struct, frozen=True):
    """A transcript shows a beat that was a turn, or a request that ran on from such a turn."""

    request: Request
    price: Price
    ran_on: bool
    beat_id: int  # for the ledger, if no beat is in flight to account for the turn


Event = (
    RequestEnded
    | CacheRenewed
    | SideRequestInduced
    | FactsReported
    | WaitChanged
    | Halted
    | CompactionDeclined
    | Adopted
    | Reviewed
    | BeatWithdrawn
    | BeatAnswered
    | BeatTurnSeen
)


class SaveBeat(Struct, frozen=True, gc=False):
    beat: Beat


class DeleteBeat(Struct, frozen=True, gc=False):
    beat: Beat


class SaveReturn(Struct, frozen=True, gc=False):
    ending: Ending


class SaveTtlGain(Struct, frozen=True, gc=False):
    """Add to what the session has gained, or lost, by a TTL that is not the client's own."""

    time: float
    usd: float


class ShowDecision(Struct, frozen=True, gc=False):
    decision: Decision
    is_new: bool  # its reason differs from that of the last one, so the ledger gets it too


class SendBeat(Struct, frozen=True, gc=False):
    """Send the beat at its time. Withdraw it if the thread moves first, or the deadline passes."""

    beat: Beat
    deadline: float


class WakeAt(Struct, frozen=True, gc=False):
    """Review the thread again at this time, or sooner if anything happens."""

    at: float
    is_for_sending: bool = False  # that review may send a beat


Command = SaveBeat | DeleteBeat | SaveReturn | SaveTtlGain | ShowDecision | SendBeat | WakeAt
