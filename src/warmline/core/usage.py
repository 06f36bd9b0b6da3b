"""What one request was billed for, and what that says about the cache."""

from msgspec import Struct

TTL_5M = 300
TTL_1H = 3600
TTL_NAMES = {TTL_5M: "5m", TTL_1H: "1h"}

# The client draws the line between a hit and a miss in the same place.
MISS_SHARE = 0.05
MISS_TOKENS = 2000


class Usage(Struct, frozen=True, gc=False):
    input: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    output: int = 0

    @property
    def cache_write(self) -> int:
        return self.cache_write_5m + self.cache_write_1h

    @property
    def cached_tokens(self) -> int:
        """The prefix that this request leaves in the cache."""
        return self.cache_read + self.cache_write_5m + self.cache_write_1h

    @property
    def prompt_tokens(self) -> int:
        return self.input + self.cache_read + self.cache_write_5m + self.cache_write_1h

    @property
    def written_ttl_s(self) -> int | None:
        """The TTL that this request wrote under. Server tools add 5m writes to 1h requests."""
        if self.cache_write_1h:
            return TTL_1H
        return TTL_5M if self.cache_write_5m else None


def is_miss(read_tokens: int, expected_tokens: int) -> bool:
    """A read above zero proves nothing: the shared head alone gives that."""
    short = expected_tokens - read_tokens
    return short >= MISS_TOKENS and short > expected_tokens * MISS_SHARE
