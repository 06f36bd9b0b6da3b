"""The providers that cache without being asked: OpenAI, Google, and makers that are not known.

OpenAI's cache usually lasts half an hour, but most users are promised less. Gemini reports no
writes and promises no lifetime.
"""

import re
from functools import lru_cache

from msgspec.structs import replace

from warmline.core.cache import CacheRules
from warmline.providers.price_tables import GOOGLE_PRICES, OPENAI_PRICES
from warmline.providers.provider import Provider, Rates
from warmline.providers.tables import rates_in

# Such caches are seen to last from minutes to about a day.
UNPROMISED = CacheRules(lifetimes_s=(300, 86_400), is_lifetime_certain=False, read_renews=False)

OTHER = Provider(name="other", rules=UNPROMISED, rates=lambda model, prompt_tokens, at: None)

# genai-prices does not carry the tiers. OpenAI used to call the fast one priority processing.
TIER_FACTORS: dict[str, dict[str, float]] = {
    "fast": {
        "*": 2,
        "gpt-5.5": 2.5,
        "gpt-5-mini": 1.8,
        "o4-mini": 1.82,
        **dict.fromkeys(("gpt-4.1", "gpt-4.1-mini", "o3"), 1.75),
    },
    "ultrafast": {"gpt-6-astra": 6, "gpt-6.1-sol": 6, "gpt-6.2-astra": 3, "gpt-6.2-sol": 3},
    "flex": {"*": 0.5},
}

_WRAPPING = re.compile(
    r"^(?:.*/)?(?:(?:[a-z]+\.)?openai\.)?|(?:-\d{4}-\d\d-\d\d)?(?::nitro|:floor)?$"
)
# What a gateway or Claude Code puts after the name to choose an effort or a window.
_OPTIONS = re.compile(r"(?:\(\w+\)|\[\w+\]|-(?:minimal|low|medium|x?high))++$")
_CODEX_TUNING = re.compile(r"-codex(?:-max)?$")


def _gemini_rates(name: str, prompt_tokens: int, at: float) -> Rates | None:
    """Gateways leave "-preview" off a name, or put an effort after it."""
    name = _OPTIONS.sub("", name).removesuffix("-customtools")
    return rates_in(
        GOOGLE_PRICES, name if name in GOOGLE_PRICES else f"{name}-preview", prompt_tokens, at
    )


GOOGLE = Provider(
    name="google",
    title="Google",
    # Reads are seen to advance about 8,000 tokens at a time, and some requests late.
    rules=replace(UNPROMISED, reports_writes=False, lag_tokens=12_000),
    usual_miss_share=94 / 570,
    cache_name=lambda model: model.strip().lower().rpartition("/")[2],
    rates=_gemini_rates,
)


@lru_cache(maxsize=512)
def canonical_model(model: str) -> str:
    """A model id without a gateway's prefix, routing or options, or a release date."""
    return _WRAPPING.sub("", _OPTIONS.sub("", model.strip().lower()))


def listed_rates(name: str, prompt_tokens: int, at: float) -> Rates | None:
    """The table lists a Codex model under its base model where the two cost the same."""
    listed = name if name in OPENAI_PRICES else _CODEX_TUNING.sub("", name)
    return rates_in(OPENAI_PRICES, listed, prompt_tokens, at)


OPENAI = Provider(
    name="openai",
    title="OpenAI",
    # For ChatGPT sign-ins, nothing says that a read renews the cache, and no write is reported.
    rules=CacheRules(
        lifetimes_s=(1800,), is_lifetime_certain=False, read_renews=False, reports_writes=False
    ),
    cache_name=canonical_model,
    rates=listed_rates,
    tier_factors=TIER_FACTORS,
    usual_miss_share=424 / 15_706,
)
