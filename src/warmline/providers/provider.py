"""What warmline needs to know of a provider. To add one, list a `Provider` in registry.py."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from warmline.core.cache import CacheRules

# Dollars per million tokens of input, output, cache read, short cache write and long cache write.
Rates = tuple[float, float, float, float, float]


class Provider(Struct, frozen=True, kw_only=True):
    name: str
    title: str = ""  # as people write it
    rules: CacheRules
    # Maps a model id to its canonical name. Ids with the same name share a cache and a price.
    cache_name: Callable[[str], str] = str
    # The list prices for a canonical name, a prompt's size and a time. None for an unknown model.
    rates: Callable[[str, int, float], Rates | None]
    # By tier of service, its multiplier on all of a model's rates. "*" is any other model.
    tier_factors: Mapping[str, Mapping[str, float]] = {}
    # Of the requests in public sessions that came within minutes and with no change on record, the
    # share that read under 80% of the prompt before.
    usual_miss_share: float | None = None
    us_only_factor: float = 1
    # Whether a model id names a regional endpoint, which is priced like `us_only`.
    is_regional: Callable[[str], bool] = lambda model: False
