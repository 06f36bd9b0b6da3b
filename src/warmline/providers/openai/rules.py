"""OpenAI as a provider. A cache usually lasts half an hour, but most users are promised nothing."""

import re
from functools import lru_cache

from warmline.core.cache import CacheRules
from warmline.providers.openai.price_table import PRICES
from warmline.providers.provider import Provider, Rates
from warmline.providers.tables import rates_in

# genai-prices does not carry fast mode, which OpenAI used to call priority processing.
FAST_FACTORS = {
    **dict.fromkeys(("gpt-5", "gpt-5-codex", "gpt-5.1", "gpt-5.1-codex", "gpt-5.2"), 2.0),
    **dict.fromkeys(
        ("gpt-5.4", "gpt-5.4-mini", "gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna"), 2.0
    ),
    "gpt-5.5": 2.5,
}

_WRAPPING = re.compile(
    r"^(?:.*/)?(?:(?:[a-z]+\.)?openai\.)?|(?:-\d{4}-\d\d-\d\d)?(?::nitro|:floor)?$"
)
_CODEX_TUNING = re.compile(r"-codex(?:-max)?$")


@lru_cache(maxsize=512)
def canonical_model(model: str) -> str:
    """A model id without a gateway's prefix or routing, or a release date."""
    return _WRAPPING.sub("", model.strip().lower())


def listed_rates(name: str, prompt_tokens: int, at: float) -> Rates | None:
    """The table lists a Codex model under its base model where the two cost the same."""
    listed = name if name in PRICES else _CODEX_TUNING.sub("", name)
    return rates_in(PRICES, listed, prompt_tokens, at)


OPENAI = Provider(
    name="openai",
    # For ChatGPT sign-ins, nothing says that a read renews the cache, and no write is reported.
    rules=CacheRules(
        lifetimes_s=(1800,), is_lifetime_certain=False, read_renews=False, reports_writes=False
    ),
    cache_name=canonical_model,
    rates=listed_rates,
    fast_factors=FAST_FACTORS,
)
