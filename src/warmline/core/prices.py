"""What tokens cost. An unknown price is None, never 0 or a guess."""

import re
from collections.abc import Mapping
from functools import lru_cache
from math import inf

from msgspec import Struct

from warmline.core.price_table import PRICES
from warmline.core.usage import TTL_1H, Usage

MILLION = 1_000_000
US_ONLY_FACTOR = 1.1
# genai-prices does not carry fast mode.
FAST_FACTORS = {
    "claude-opus-4-6": 6,
    "claude-opus-4-7": 6,
    "claude-opus-4-8": 2,
    "claude-opus-5": 2,
    "claude-opus-5-5": 2,
    "claude-opus-5-6": 2,
    "claude-fable-5-2": 2,
    "claude-mythos-5-2": 2,
}

_CLOUD_PREFIX = re.compile(r"^(?:.*/)?(?:[a-z-]+\.)?(?:anthropic\.)?(?=claude-)")
_RELEASE_SUFFIX = re.compile(r"(?:-v\d+(?::\d+)?)?(?:[-@]\d{8}|-latest)?(?:-v\d+(?::\d+)?)?$")


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write_5m: float
    cache_write_1h: float

    def cache_write(self, ttl_s: int) -> float:
        return self.cache_write_1h if ttl_s == TTL_1H else self.cache_write_5m

    def cost_usd(self, usage: Usage) -> float:
        return (
            usage.input * self.input
            + usage.output * self.output
            + usage.cache_read * self.cache_read
            + usage.cache_write_5m * self.cache_write_5m
            + usage.cache_write_1h * self.cache_write_1h
        ) / MILLION

    def rewrite_usd(self, tokens: float, ttl_s: int) -> float:
        """What writing these tokens again costs beyond reading them."""
        return tokens * (self.cache_write(ttl_s) - self.cache_read) / MILLION


class PriceBook:
    """The built-in table under the user's overrides, each a price or another model's name."""

    def __init__(self, overrides: Mapping[str, Price | str] | None = None) -> None:
        self._overrides = {canonical_model(key): value for key, value in (overrides or {}).items()}

    def price(
        self,
        model: str,
        *,
        prompt_tokens: int = 0,
        at: float = inf,
        fast: bool = False,
        us_only: bool = False,
    ) -> Price | None:
        name = canonical_model(model)
        override = self._overrides.get(name)
        if isinstance(override, str):
            name = canonical_model(override)
            override = self._overrides.get(name)
        price = override if isinstance(override, Price) else _listed(name, prompt_tokens, at)
        if price is None or (fast and name not in FAST_FACTORS):
            return None
        factor = (FAST_FACTORS[name] if fast else 1) * (US_ONLY_FACTOR if us_only else 1)
        return price if factor == 1 else _scaled(price, factor)


@lru_cache(maxsize=512)
def canonical_model(model: str) -> str:
    """A model id without its window, cloud prefix or release date.

    What is left is matched exactly: by prefix, claude-opus-5-6 would be priced as claude-opus-5.
    """
    name = _CLOUD_PREFIX.sub("", model.strip().lower().partition("[")[0])
    if not name.startswith("claude-"):
        return name
    return _RELEASE_SUFFIX.sub("", name, count=1).replace(".", "-").removesuffix("-0")


_TABLE = {
    name: [(since, above, Price(*rates)) for since, above, *rates in reversed(rows)]
    for name, rows in PRICES.items()
}


def _listed(name: str, prompt_tokens: int, at: float) -> Price | None:
    for since, above_tokens, price in _TABLE.get(name, ()):
        if at >= since and (prompt_tokens > above_tokens or not above_tokens):
            return price
    return None


@lru_cache(maxsize=128)
def _scaled(price: Price, factor: float) -> Price:
    return Price(*(getattr(price, field) * factor for field in Price.__struct_fields__))
