"""How a provider's prompt cache behaves and what it costs. A provider supplies both."""

from msgspec import Struct
from msgspec.structs import astuple

from warmline.core.request import Usage

MILLION = 1_000_000
# A read is a miss if it falls short by both of these.
MISS_SHARE = 0.05
MISS_TOKENS = 2000
# Every long-context price starts above one of these prompt sizes.
TIER_TOPS = (100_000, 128_000, 200_000, 272_000, 10**15)


class CacheRules(Struct, frozen=True, kw_only=True):
    lifetimes_s: tuple[int, ...]  # one or two, the shorter first
    is_lifetime_certain: bool = True  # if not, the cache may last longer, or lapse sooner
    read_renews: bool = True  # if not, no beat can keep the cache
    reports_writes: bool = True  # if not, usage shows only what was read
    lag_tokens: int = 0  # up to this much of a prompt's end may stay uncached for a while
    lookback_blocks: int | None = None  # how far back a request searches for a cached prefix

    @property
    def shortest_s(self) -> int:
        return self.lifetimes_s[0]

    @property
    def longest_s(self) -> int:
        return self.lifetimes_s[-1]

    def written_ttl_s(self, usage: Usage, ran_server_tool: bool = False) -> int | None:
        """How long all that a request wrote stays cached. None if it wrote nothing.

        A request that writes under both lifetimes is whole only for the shorter. The exception is
        a server tool's short write, which the next request does not need.
        """
        if usage.cache_write_long and (ran_server_tool or not usage.cache_write_short):
            return self.longest_s
        return self.shortest_s if usage.cache_write_short else None

    def split_writes(self, tokens: int, ttl_s: int) -> tuple[int, int]:
        """The short and the long write of a request that writes these tokens for this lifetime."""
        return (0, tokens) if ttl_s > self.shortest_s else (tokens, 0)


class Price(Struct, frozen=True):
    """One model's rates, in dollars per million tokens, and the cache rules that they go with."""

    input: float
    output: float
    cache_read: float
    cache_write_short: float
    cache_write_long: float
    rules: CacheRules
    is_known: bool = True  # if not, these rates stand in for the budget, and are never shown
    in_budget: "Price | None" = None  # set if a budget counts other rates than the user's own

    @property
    def budgeted(self) -> "Price":
        return self.in_budget or self

    def at_least(self, other: "Price") -> "Price":
        plain, output, read, short, long = map(max, astuple(self)[:5], astuple(other)[:5])
        return Price(plain, output, read, short, long, self.rules)

    def cache_write(self, ttl_s: int) -> float:
        return self.cache_write_long if ttl_s > self.rules.shortest_s else self.cache_write_short

    def cost_usd(self, usage: Usage) -> float:
        return (
            usage.input * self.input
            + usage.output * self.output
            + usage.cache_read * self.cache_read
            + usage.cache_write_short * self.cache_write_short
            + usage.cache_write_long * self.cache_write_long
        ) / MILLION

    def write_usd(self, tokens: float, ttl_s: int) -> float:
        return tokens * self.cache_write(ttl_s) / MILLION

    def rewrite_usd(self, tokens: float, ttl_s: int) -> float:
        """How much more it costs to write these tokens again than to read them."""
        return tokens * (self.cache_write(ttl_s) - self.cache_read) / MILLION

    def overpaid_usd(self, tokens: int, usage: Usage) -> float:
        """How much more than a read a request paid for the tokens that follow what it did read.

        A prompt is billed in order: the read, the long write, the short write, then plain input.
        """
        long = min(tokens, usage.cache_write_long)
        short = min(tokens - long, usage.cache_write_short)
        plain = tokens - long - short
        paid = long * self.cache_write_long + short * self.cache_write_short + plain * self.input
        return (paid - tokens * self.cache_read) / MILLION


def is_miss(read_tokens: int, expected_tokens: int) -> bool:
    """A read above zero proves nothing, because a head that other threads share gives that."""
    short = expected_tokens - read_tokens
    return short >= MISS_TOKENS and short > expected_tokens * MISS_SHARE
