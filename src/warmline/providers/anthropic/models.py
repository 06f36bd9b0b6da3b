"""Model names and list prices. The status line loads this module, so its imports stay light."""

import re
from functools import lru_cache

from warmline.providers.price_tables import ANTHROPIC_PRICES
from warmline.providers.tables import rates_in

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

# The smallest prompt that each model caches, in tokens, where that is not the newest models' 512.
_LEAST_CACHED = {
    4096: re.compile(r"claude-(?:opus-4-[56]|haiku-4-5)"),
    2048: re.compile(r"claude-(?:opus-4-7|3(?:-5)?-haiku)"),
    1024: re.compile(r"claude-(?:opus-4(?:-[18])?|sonnet-(?:5|4(?:-\d)?)|3.*)"),
}
_DROPS_THINKING = re.compile(r"claude-(?:(?:haiku|sonnet)-4(?:-5)?|opus-4(?:-1)?|3.*)")

# What clouds and gateways put before and after a model's name. "-fast" stays, as it costs more.
_PREFIX = re.compile(
    r"(?:.*(?:[/:.]|--)|databricks-)?(?:claude[-_ ]|(?=(?:opus|sonnet|haiku|fable|mythos)[-_ ]\d))"
)
_SUFFIX = re.compile(
    r"(?::[a-z]+|[-@:](?:\d{8}|\d{4}-\d\d-\d\d|v\d+(?::\d+)?|latest|default|1m|200k"
    r"|thinking|low|medium|x?high|max))++$"
)
_SEPARATOR = re.compile(r"[._ ]")
_VERSION_FIRST = re.compile(r"^claude-([4-9](?:-\d)?)-([a-z]+)$")
_FAMILY_FIRST = re.compile(r"^claude-([a-z]+)-(3(?:-\d)?)$")
REGIONAL_FACTOR = 1.1  # for inference in one region, on a cloud or by `inference_geo`
_BEDROCK_REGION = re.compile(r"(?:^|/)(?!global\.)[a-z-]+\.anthropic\.")
_BEFORE_REGIONAL_PRICES = re.compile(r"claude-(?:3-.*|(?:opus|sonnet)-4(?:-1)?)")


@lru_cache(maxsize=512)
def canonical_model(model: str) -> str:
    """A model id without its window, cloud prefix or release date, in Anthropic's word order.

    Match the result exactly: a prefix match would price claude-opus-5-6 as claude-opus-5.
    """
    name = model.strip().lower().partition("[")[0]
    if not (prefix := _PREFIX.match(name)):
        return name
    name = "claude-" + _SUFFIX.sub("", _SEPARATOR.sub("-", name[prefix.end() :]))
    for other_order in (_VERSION_FIRST, _FAMILY_FIRST):
        name = other_order.sub(r"claude-\2-\1", name)
    return name.removesuffix("-0")


@lru_cache(maxsize=512)
def is_regional(model: str) -> bool:
    """Whether an id names one of Bedrock's regional endpoints, which cost more from 4.5 on."""
    is_old = _BEFORE_REGIONAL_PRICES.fullmatch(canonical_model(model))
    return bool(_BEDROCK_REGION.search(model.lower())) and not is_old


def listed_rates(
    name: str, prompt_tokens: int, at: float
) -> tuple[float, float, float, float, float] | None:
    if name not in ANTHROPIC_PRICES:  # each Mythos costs the same as the Fable of its version
        name = name.replace("-mythos-", "-fable-")
    return rates_in(ANTHROPIC_PRICES, name, prompt_tokens, at)


def may_be_fast(model: str) -> bool:
    """False only for a model that is known to have no fast mode."""
    name = canonical_model(model)
    return name in FAST_FACTORS or name not in ANTHROPIC_PRICES


@lru_cache(maxsize=512)
def least_cached_tokens(model: str) -> int:
    name = canonical_model(model)
    return next((least for least, names in _LEAST_CACHED.items() if names.fullmatch(name)), 512)


def drops_thinking(model: str) -> bool:
    """Whether a plain user turn takes all earlier thinking out of the prompt."""
    return bool(_DROPS_THINKING.fullmatch(canonical_model(model)))
