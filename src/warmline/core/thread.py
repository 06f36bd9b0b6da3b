"""The machine's state: one thread, its beats, and what its cache would hold without them.

These are frozen values. Only machine.py makes a thread from another.
"""

from enum import StrEnum

from msgspec import Struct, field

from warmline.core import timing
from warmline.core.reasons import Reason
from warmline.core.request import MAIN, Request, Usage, Wait
from warmline.core.timing import Time

ENDINGS = (Reason.FINISHED, Reason.CLOSED)


class Owner(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The process that sends a thread's beats. A thread has one owner at a time."""

    id: str
    route: str
    pid: int = 0
    account: str = ""  # owners with the same account share their rate limits
    serves_programs: bool = False  # its threads are agents' and workers', not a person's
    started_at: float = 0  # set if the process may be younger than the thread's last request
    lead_s: float = 0  # how long before its time a beat must be handed to the route
    beats_are_turns: bool = False  # if so, a beat that no transcript shows was never sent
    is_watched: bool = True  # if not, nobody looks at a decision, so it is made only when due
    # These two replace the user's settings of the same name.
    interval_s: float | None = None
    max_idle_s: float | None = None


class BeatState(StrEnum):
    BOOKED = "booked"  # its worst case is reserved in the budget, and it has not left
    IN_FLIGHT = "in_flight"  # it was handed to the route, and so may have been billed
    ANSWERED = "answered"  # its usage came back, or a refusal did
    LOST = "lost"  # no answer came, so it counts as the rewrite that it may have been


class BeatOutcome(StrEnum):
    UNCONFIRMED = "unconfirmed"  # in every state but answered
    HIT = "hit"
    MISSED = "missed"
    FAILED = "failed"  # it was refused or never delivered, and cost nothing


class Beat(Struct, frozen=True, kw_only=True, gc=False):
    """One beat, as the ledger has it."""

    id: int = 0
    session: str
    thread: str
    project: str
    route: str
    owner: str
    model: str
    gap_start: Time
    time: Time
    ttl_s: int
    expected_tokens: int
    state: BeatState = BeatState.ANSWERED
    outcome: BeatOutcome = BeatOutcome.UNCONFIRMED
    cost_usd: float | None  # that of a rewrite until it is answered; None for an unpriced model
    budget_usd: float = 0  # what it takes from the budget, which an unpriced model's beat does too
    latency_s: float | None = None
    status: int | None = None
    is_compaction: bool = False  # it compacts the thread while the cache is warm, and is the last
    caller: str = ""
    usage: Usage | None = None

    @property
    def is_pending(self) -> bool:
        return self.state in (BeatState.BOOKED, BeatState.IN_FLIGHT)

    def is_ahead(self, now: float) -> bool:
        """Whether the beat is sure not to have left yet."""
        return self.state is BeatState.BOOKED or (self.is_pending and self.time > now)


class BeatMark(Struct, frozen=True, array_like=True, gc=False):
    """The part of a beat that an audit needs. A year of these loads several times faster."""

    session: str
    thread: str
    time: float
    outcome: BeatOutcome
    is_compaction: bool


class BeatShape(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a route's beat is billed for, besides reading the prefix."""

    input_tokens: int = 0  # of plain input
    output_tokens: int = 0  # expected, if the route cannot cap the reply at a token
    most_output_tokens: int = 1
    requests: int = 1  # a second one renews the shorter prefix that a compaction will read
    stops_short: bool = False  # its one request renews only that shorter prefix
    side_reads: int = 0  # requests that the client makes by itself because of a beat
    caches_reply: bool = True  # the gap's first beat writes the last reply to the cache


class IdleCompaction(Struct, frozen=True):
    """When a client compacts a large session that is idle."""

    least_tokens: int
    ttl_s: int  # it does so only on this lifetime
    after_s: float
    over_s: float  # if no compaction has come by then, none will
    client: str = ""

    def is_for(self, request: Request) -> bool:
        """A history can mix clients. A trace names none, and is taken to be this one's."""
        return request.client in ("", self.client) and not request.is_api


class TtlChoice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The cache lifetime that warmline chose for a session, and why."""

    ttl_s: int | None = None  # None leaves it to the client
    reason: Reason | None = None  # why it was left to the client: this stands in the way of beats
    pauses: int = 0  # how many of the person's pauses the choice rests on
    margin_usd: float = 0  # how much less the choice would have cost over those pauses


class Continuation(StrEnum):
    """Whether a thread will be continued. A program can know what a person's session cannot."""

    NONE = "none"
    POSSIBLE = "possible"
    CERTAIN = "certain"


class RouteFacts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a route sees of a thread between its requests. Each report replaces the one before."""

    is_working: bool = False  # a request of the thread's own is under way
    has_draft: bool = False
    is_known_open: bool = False  # a person has the session open, and its closing will be reported
    has_slept: bool = False  # the machine slept in this gap, so no beat could have gone
    background_jobs: int = 0  # those that will wake the thread, which a dev server will not
    continuation: Continuation = field(default=Continuation.POSSIBLE, name="prospect")
    held_until: float = 0  # by the thread's own program; a user's pause outranks this
    head_tokens: int | None = None  # what other threads keep warm, if the route knows that exactly
    idle_compaction: IdleCompaction | None = None
    shape: BeatShape = BeatShape()
    compaction_shape: BeatShape | None = None  # None if the route cannot compact the thread
    # Set if a compaction reads a shorter prefix, which has not been renewed since the request.
    compaction_expires_at: float | None = None
    is_compaction_asked: bool = False  # the user wants one in place of this gap's next beat
    ttl_choice: TtlChoice | None = None
    own_ttl_s: int = 0  # the lifetime that the client would use by itself, if the route knows
    obstacle: Reason | None = None  # why no beat can go for now; unlike a halt, it can pass
    detail: str = ""  # about the obstacle


class Baseline(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the cache would hold of a thread had no beat been sent. Savings are measured from it."""

    expires_at: float  # of the whole prefix; requests and the client's own renewals move this
    # The head is the start of the prefix, which other threads can share. Its size shows in what a
    # request reads when nothing of its own thread is cached. None if no request has shown that.
    head_tokens: int | None = None
    outside_tokens: int = 0  # of the head, which was warm though no known thread explains that
    # The start of the prefix can be cached for longer than the rest.
    lasting_tokens: int = 0
    lasting_until: float = 0
    is_lasting_renewed: bool = False  # by every request, because each has a marker there
    is_unknown: bool = False  # so nothing that the return reads can be put down to beats


class Return(StrEnum):
    """How the request that ends a gap fared."""

    HIT = "hit"  # it read a cache that would have been cold without beats
    EARLY = "early"  # it hit, and would have without beats
    MISSED = "missed"  # though the cache was warm
    LATE = "late"  # it came after the beats had stopped and the cache had expired
    COMPACTED = "compacted"  # it followed a compaction by warmline


class Ending(Struct, frozen=True, gc=False):
    """How a gap with beats ended, as the ledger has it."""

    gap_start: float
    time: float
    outcome: Return
    read_tokens: int
    saved_usd: float | None  # before the cost of the beats; None for an unpriced model


class Thread(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One cached conversation, in the gap that its last real request opened."""

    request: Request
    owner: Owner
    baseline: Baseline
    facts: RouteFacts = RouteFacts()
    waits_on: Wait
    # The cache
    ttl_s: int
    is_ttl_known: bool = True  # if no write has shown it, `ttl_s` is the provider's shortest
    renewed_at: float  # the start of the last request, renewal by the client, or beat that hit
    prefix_tokens: int  # what a beat should read
    resent_tokens: int = 0  # the end of the prompt that a beat cannot reach, and pays for as input
    reply_tokens: int = 0  # not cached yet, so the next beat may write them
    added_tokens: int = 0  # beyond the prefix; one beat cached them, so the next reads them
    # The beats of this gap
    beat: Beat | None = None  # the one that is booked or in flight
    beats: int = 0  # answered or lost
    gap_usd: float = 0
    refusals: int = 0  # beats in a row that a busy API refused, and that are being sent again
    retry_at: float = 0
    kept_tokens: int = 0  # what the last of them left in the cache, by reading or by rewriting it
    kept_until: float = 0
    output_tokens: int = 0  # of the last of them
    is_compaction_owed: bool = False  # warmline has put off the client's own compaction
    compacted_at: float | None = None  # set if warmline compacted the thread
    halt: Reason | None = None  # why nothing more can be sent in this gap
    detail: str = ""  # about the halt
    # Across gaps
    last_ending: Ending | None = None  # of the gap before this one, while it may yet be revised
    warm_misses: int = 0  # requests in a row, up to the last, that missed a cache that was warm
    was_spared_by_ttl: bool = False  # the last request would have been a rewrite by default
    unattended_usd: float = 0  # the cost of beats since a person last acted
    logged_reason: Reason | None = None  # that of the last decision in the ledger
    seen_until: float = 0  # the start of the last request or turn that was taken in

    @property
    def session(self) -> str:
        return self.request.session

    @property
    def name(self) -> str:
        return self.request.thread

    @property
    def is_main(self) -> bool:
        return self.request.thread == MAIN

    @property
    def project(self) -> str:
        return self.request.project

    @property
    def requested_at(self) -> float:
        return self.request.start

    @property
    def has_ended(self) -> bool:
        return self.halt in ENDINGS

    @property
    def expires_at(self) -> float:
        return self.renewed_at + self.ttl_s

    @property
    def warm_until(self) -> float:
        """What screens show. A beat that missed renews nothing, but what it wrote is cached."""
        has_rewritten = self.halt is Reason.MISSED and self.kept_tokens >= self.prefix_tokens
        return max(self.expires_at, self.kept_until) if has_rewritten else self.expires_at

    @property
    def deadline(self) -> float:
        """The last moment at which a beat may leave. A refusal has shown that the route is up."""
        if self.refusals:
            return self.expires_at - timing.slack_s(self.ttl_s)
        return self.expires_at - timing.safety_s(self.ttl_s) + timing.slack_s(self.ttl_s)

    @property
    def promised_until(self) -> float:
        """When the client's own cache would end, if warmline has shortened the TTL. Else 0."""
        choice, own_s = self.facts.ttl_choice, self.facts.own_ttl_s
        is_shortened = choice and choice.ttl_s == self.ttl_s < own_s
        return self.baseline.expires_at - self.ttl_s + own_s if is_shortened else 0

    def period_s(self, interval_s: float | None = None) -> float:
        return timing.period_s(f"{self.session}/{self.name}", self.ttl_s, interval_s)
