"""What a schedule of beats would have saved on a history's gaps, under given assumptions."""

from collections.abc import Mapping, Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.beat_cost import shape_before_compaction, usual_usd
from warmline.core.cache import MILLION, Price
from warmline.core.events import FactsReported, RequestEnded
from warmline.core.forecast.evidence import Evidence
from warmline.core.habits import IMAGINED
from warmline.core.limits import Limits
from warmline.core.machine import step
from warmline.core.policy import compacts_shorter_prefix
from warmline.core.request import Expectation, Request
from warmline.core.savings import saving_usd
from warmline.core.simulation.gaps import Gap
from warmline.core.thread import (
    BeatShape,
    Continuation,
    IdleCompaction,
    RouteFacts,
    Thread,
    TtlChoice,
)
from warmline.core.timing import beats_to_last, longest_period_s, slack_s

# Sums of epoch times are not exact.
_ROUNDING_S = 1e-4


class Assumptions(Struct, frozen=True, kw_only=True):
    """What a simulation takes as given, where that can differ from what was logged."""

    ttl_s: int | None = None  # in place of each thread's own
    session_ttls: Mapping[str, int] = {}  # the same, for each session
    head_tokens: int | None = None  # in place of what is learned of the head, or logged
    has_ideal_beats: bool = False  # each is a single request, and may not be late at all
    counts_collapses: bool = True  # if not, the bill is that of a cache that only ever expires
    own_ttl_s: int = 0  # the one that the client would use by itself
    compaction_shape: BeatShape | None = None
    evidence: Evidence = Evidence()
    idle_compaction: IdleCompaction | None = None
    until: float = inf  # the present, where a history runs up to it

    def ttl(self, gap: Gap) -> int | None:
        """A gap's TTL under these assumptions. None for an endpoint that reports no writes."""
        ttl_s = self.session_ttls.get(gap.request.session) or self.ttl_s
        return ttl_s if ttl_s and gap.may_change_ttl else gap.ttl_s

    def opened(self, before: Thread | None, gap: Gap, price: Price, now: float) -> Thread:
        """The thread as a gap's request leaves it."""
        request = gap.request
        if (ttl_s := self.ttl(gap)) != request.ttl_s:
            request = replace(request, ttl_s=ttl_s)
        return step(before, RequestEnded(request, IMAGINED, price), now)[0]

    def with_facts(self, thread: Thread, now: float) -> Thread:
        """Adds what a live route would have reported of the gap."""
        request, chosen_s = thread.request, self.session_ttls.get(thread.session)
        rule = self.idle_compaction
        facts = RouteFacts(
            idle_compaction=rule if rule and rule.is_for(request) else None,
            head_tokens=self.head_tokens,
            own_ttl_s=self.own_ttl_s,
            ttl_choice=TtlChoice(ttl_s=chosen_s) if chosen_s else None,
            compaction_shape=self.compaction_shape if chosen_s else None,
        )
        if known := request.expectation:
            facts = _program_facts(request, known)
        thread = step(thread, FactsReported(facts), now)[0]
        if self.has_ideal_beats or not compacts_shorter_prefix(thread, Limits()):
            return thread
        facts = replace(facts, shape=shape_before_compaction(thread, facts.shape))
        return step(thread, FactsReported(facts), now)[0]

    def is_compacted(self, gap: Gap) -> bool:
        rule = self.idle_compaction
        return rule is not None and self.ttl(gap) == rule.ttl_s and gap.is_left_idle(rule)

    def latest_beat_s(self, ttl_s: int) -> float:
        """The cache's age past which a beat pays for a write."""
        return (
            longest_period_s(ttl_s) + (0 if self.has_ideal_beats else slack_s(ttl_s)) + _ROUNDING_S
        )

    def expiry_usd(self, gap: Gap, price: Price, ttl_s: int) -> float:
        """What the next request loses to expiry with no keepalive."""
        if gap.idle_s <= ttl_s or not gap.can_hit or gap.has_outlived:
            return 0
        known = None if self.head_tokens else gap.request.expectation
        head = known.head_tokens if known else None
        tokens = gap.request.prefix_tokens
        if known and gap.next and gap.age_s <= (gap.ttl_s or 0) < gap.idle_s:
            # Real beats kept it warm, so what the return read is known and need not be assumed.
            tokens = min(tokens, gap.next.request.usage.cache_read)
            return saving_usd(tokens, min(tokens, known.head_tokens), price, ttl_s)
        return self.evidence.prize_usd(tokens, price, ttl_s, head)


def _program_facts(request: Request, known: Expectation) -> RouteFacts:
    continuation = Continuation.POSSIBLE if known.is_awaited else Continuation.NONE
    return RouteFacts(
        continuation=Continuation.CERTAIN if known.is_certain else continuation,
        held_until=known.held_until,
        head_tokens=known.head_tokens,
        shape=BeatShape(
            input_tokens=0 if known.is_trimmed else request.usage.input, caches_reply=False
        ),
    )


class Stake(Struct, frozen=True, gc=False):
    """A gap that is long enough for a beat, with what there is to win and lose in it."""

    gap: Gap
    price: Price
    ttl_s: int
    beat_usd: float
    prize_usd: float
    open_until: float  # nothing is sent from here on
    tidy_until: float  # the same, if a finished session is closed when the next one starts
    latest_beat_s: float

    @property
    def write_usd(self) -> float:
        return self.price.write_usd(self.gap.request.prefix_tokens, self.ttl_s)


class Score(Struct, frozen=True, gc=False):
    beats: int = 0
    cost_usd: float = 0
    won_usd: float = 0

    @property
    def net_usd(self) -> float:
        return self.won_usd - self.cost_usd


def stake(gap: Gap, assumed: Assumptions) -> Stake | None:
    """None where a gap cannot be scored: its end, its price or its TTL is unknown."""
    ttl_s, price = assumed.ttl(gap), gap.price
    if gap.is_cut or price is None or ttl_s is None:
        return None
    prize_usd = 0 if assumed.is_compacted(gap) else assumed.expiry_usd(gap, price, ttl_s)
    open_until = min(gap.end, assumed.until)
    tidy_until = min(open_until, gap.next_session_at)
    now = gap.request.start
    beat_usd = usual_usd(assumed.with_facts(assumed.opened(None, gap, price, now), now), price)
    return Stake(
        gap, price, ttl_s, beat_usd, prize_usd, open_until, tidy_until, assumed.latest_beat_s(ttl_s)
    )


def score(stake: Stake, beat_times: Sequence[float], *, tidy: bool = False) -> Score:
    until, ttl_s = stake.tidy_until if tidy else stake.open_until, stake.ttl_s
    beats, cost_usd, renewed_at = 0, 0.0, stake.gap.request.start
    returned_at, is_won = stake.gap.next.request.start if stake.gap.next else inf, False
    for at in beat_times:
        if at >= until:
            break
        is_late = at - renewed_at > stake.latest_beat_s
        cost_usd += stake.write_usd if is_late else stake.beat_usd
        beats, renewed_at = beats + 1, at
        is_won |= at < returned_at <= at + ttl_s + _ROUNDING_S
    return Score(beats, cost_usd, stake.prize_usd if is_won else 0)


def optimum(stake: Stake) -> list[float]:
    """The schedule that knows the future: the fewest beats that win the prize, if that pays."""
    if not stake.prize_usd:
        return []
    period_s = longest_period_s(stake.ttl_s)
    beats = beats_to_last(stake.gap.idle_s - _ROUNDING_S, stake.ttl_s, period_s)
    if beats * stake.beat_usd >= stake.prize_usd:
        return []
    return [stake.gap.request.start + period_s * (beat + 1) for beat in range(beats)]


def bill_usd(gap: Gap, assumed: Assumptions) -> float:
    """A gap's part of the bill with no keepalive."""
    ttl_s, price = assumed.ttl(gap), gap.price
    if price is None:
        return 0
    if ttl_s is None:
        return price.cost_usd(gap.request.usage)
    if assumed.counts_collapses:
        billed_usd = _repriced_usd(gap, price, ttl_s, assumed) + gap.compaction_usd
        return billed_usd + _changed_expiry_usd(gap, price, ttl_s, assumed)
    if gap.is_cut:
        return 0
    return _modelled_usd(gap, price, ttl_s) + assumed.expiry_usd(gap, price, ttl_s)


def _modelled_usd(gap: Gap, price: Price, ttl_s: int) -> float:
    tokens = gap.request.prefix_tokens
    growth = max(0, gap.next.request.prefix_tokens - tokens) if gap.next else 0
    output = gap.request.usage.output
    return (
        tokens * price.cache_read + growth * price.cache_write(ttl_s) + output * price.output
    ) / MILLION


def _repriced_usd(gap: Gap, price: Price, ttl_s: int, assumed: Assumptions) -> float:
    """The request as it was logged, with its writes at the assumed TTL."""
    usage = gap.request.usage
    if assumed.ttl_s is None and not assumed.session_ttls:
        return price.cost_usd(usage)
    rate = price.cache_write(ttl_s)
    dearer = usage.cache_write_short * (rate - price.cache_write_short)
    dearer += usage.cache_write_long * (rate - price.cache_write_long)
    return price.cost_usd(usage) + dearer / MILLION


def _changed_expiry_usd(gap: Gap, price: Price, ttl_s: int, assumed: Assumptions) -> float:
    """The rewrite that the assumed TTL adds to the log, or spares it."""
    if gap.next is None or not gap.can_hit:
        return 0
    if gap.age_s <= (gap.ttl_s or ttl_s):
        return assumed.expiry_usd(gap, price, ttl_s)
    if gap.idle_s > ttl_s or (gap.found and gap.found.hit):
        return 0
    rewritten = min(gap.next.request.usage.cache_write, gap.request.prefix_tokens)
    return -assumed.evidence.survival * price.rewrite_usd(rewritten, ttl_s)
