"""What a person's own requests show of their cache, and so of what beats cost and can save."""

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.cache import Price, is_miss
from warmline.core.request import Request
from warmline.core.savings import USUAL_HEAD_TOKENS, saving_usd
from warmline.core.timing import QUIET_S

# With no evidence: the figures of the public traces, which weigh as much as this many returns.
SURVIVAL, SURVIVAL_RETURNS = 0.92, 25
HEAD_RETURNS = 5
OUTLIVING_RETURNS = 2

# A tool loop nearly always hits, so only a return from a pause says whether one survives.
# Expiry has a soft edge, and no cache lasts for ever: only ages in between say anything.
OUTLIVED_TTLS = (1.2, 6)
KEPT_CONTEXT_SHARE = 0.8


class Mean(Struct, frozen=True, array_like=True, gc=False):
    total: float = 0
    count: float = 0

    def plus(self, value: float) -> "Mean":
        return Mean(self.total + value, self.count + 1)

    def towards(self, prior: float, prior_count: float) -> float:
        return (self.total + prior * prior_count) / (self.count + prior_count)

    def faded(self, kept: float) -> "Mean":
        return Mean(self.total * kept, self.count * kept)


_NO_RETURNS = Mean()


class CacheFinding(Struct, frozen=True, gc=False):
    """How a return from a pause fared."""

    ttl_s: int
    age_s: float  # since the last request or beat
    hit: bool
    read_tokens: int


def continues(previous: Request, request: Request) -> bool:
    """Whether a request could have used the cache of the one before it, had that been warm."""
    return (
        request.model == previous.model
        and request.fast == previous.fast
        and request.usage.prompt_tokens >= KEPT_CONTEXT_SHARE * previous.prefix_tokens
    )


def cache_finding(
    previous: Request, request: Request, ttl_s: int | None, renewed_at: float
) -> CacheFinding | None:
    """How a request found the cache. None if that says nothing about how long caches live."""
    if request.start - previous.start < QUIET_S or ttl_s is None:
        return None
    is_small = previous.prefix_tokens < 2 * USUAL_HEAD_TOKENS  # the head could pass for a hit
    if is_small or not continues(previous, request):
        return None
    read_tokens = request.usage.cache_read
    hit = not is_miss(read_tokens, min(previous.prefix_tokens, request.usage.prompt_tokens))
    return CacheFinding(ttl_s, request.start - renewed_at, hit, read_tokens)


class Evidence(Struct, frozen=True, gc=False):
    warm_hits: Mean = Mean()
    cold_reads: Mean = Mean()
    late_hits: dict[int, Mean] = {}  # by TTL

    @property
    def survival(self) -> float:
        """The share of returns to a warm cache that hit it."""
        return self.warm_hits.towards(SURVIVAL, SURVIVAL_RETURNS)

    @property
    def head_tokens(self) -> float:
        """What a return to an expired cache reads all the same."""
        return self.cold_reads.towards(USUAL_HEAD_TOKENS, HEAD_RETURNS)

    def outliving(self, ttl_s: int) -> float:
        """The share of returns well past the TTL that hit, unaided."""
        return self.late_hits.get(ttl_s, _NO_RETURNS).towards(0, OUTLIVING_RETURNS)

    def prize_usd(self, tokens: int, price: Price, ttl_s: int, head: float | None = None) -> float:
        """What a return is expected to save by finding the cache warm and not expired."""
        head_tokens = min(tokens, self.head_tokens if head is None else head)
        return self.survival * saving_usd(tokens, head_tokens, price, ttl_s)

    def after(self, finding: CacheFinding) -> "Evidence":
        ttls = finding.age_s / finding.ttl_s
        if ttls < 1:
            return replace(self, warm_hits=self.warm_hits.plus(finding.hit))
        cold_reads = self.cold_reads if finding.hit else self.cold_reads.plus(finding.read_tokens)
        late_hits = dict(self.late_hits)
        if OUTLIVED_TTLS[0] < ttls <= OUTLIVED_TTLS[1]:
            late_hits[finding.ttl_s] = late_hits.get(finding.ttl_s, _NO_RETURNS).plus(finding.hit)
        return Evidence(self.warm_hits, cold_reads, late_hits)

    def faded(self, kept: float) -> "Evidence":
        late_hits = {ttl_s: mean.faded(kept) for ttl_s, mean in self.late_hits.items()}
        return Evidence(self.warm_hits.faded(kept), self.cold_reads.faded(kept), late_hits)
