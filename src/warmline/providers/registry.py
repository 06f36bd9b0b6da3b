"""The known providers, the price of any request, and the cause and cost of any collapse.

An unknown price is None, never a guess.
"""

import re
import time
from collections.abc import Mapping
from functools import cached_property, lru_cache, partial
from math import inf

from msgspec.structs import replace

from warmline.core.cache import CacheRules, Price
from warmline.core.collapse import Collapse, Shortfall, explain
from warmline.core.request import Pass, Request
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.providers.automatic import GOOGLE, OPENAI, OTHER
from warmline.providers.price_tables import ANTHROPIC_PRICES
from warmline.providers.provider import Provider, Rates
from warmline.wording.collapses import evidence

PROVIDERS: dict[str, Provider] = {each.name: each for each in (ANTHROPIC, OPENAI, GOOGLE, OTHER)}
_MODEL_NAMES = {
    r"claude|opus|sonnet|haiku|fable|mythos": ANTHROPIC,
    r"(?:^|/|openai\.)(?:gpt-\d|codex-|o\d)": OPENAI,
    r"gemini": GOOGLE,
}
# OpenCode and gateways name a tier of service after the model, and so does warmline.
_TIER = re.compile(r"(?i)(?:[-:]| \()(fast|priority|ultrafast|flex)\)?$")


@lru_cache(maxsize=512)
def maker_of(model: str) -> Provider:
    """The provider whose cache rules and list prices hold for a model, whoever resells it."""
    makers = (each for name, each in _MODEL_NAMES.items() if re.search(name, model.lower()))
    return next(makers, OTHER)


@lru_cache(maxsize=512)
def split_tier(model: str) -> tuple[str, str]:
    """A model's id without its tier, and the tier or "". Other makers call whole models fast."""
    tier = _TIER.search(model)
    if not tier or (maker_of(model) is OTHER and not tier[0].endswith(")")):
        return model, ""
    return model[: tier.start()], tier[1].lower().replace("priority", "fast")


def cache_key(provider: Provider, model: str) -> tuple[str, str]:
    """The model's canonical name and its tier. Ids with the same key share a cache and a price."""
    base, tier = split_tier(model)
    maker = maker_of(base)
    return (provider if maker is OTHER else maker).cache_name(base), tier


def rules_of(request: Request) -> CacheRules:
    return PROVIDERS[request.provider].rules


class PriceBook:
    """Looks up prices. A user's override, rates or a model's name, replaces the list price."""

    def __init__(self, overrides: Mapping[str, Rates | str] | None = None) -> None:
        self._overrides = overrides or {}

    def price(
        self,
        model: str,
        *,
        provider: str = ANTHROPIC.name,
        prompt_tokens: int = 0,
        at: float = inf,
        fast: bool = False,
        us_only: bool = False,
    ) -> Price | None:
        seller = PROVIDERS[provider]
        name, tier = cache_key(seller, model)
        tier = tier or "fast" * fast
        if tier and (override := self._override(seller, name, tier)):
            tier = ""  # the user has priced this very tier
        else:
            override = self._override(seller, name, "")
        maker = maker_of(override if isinstance(override, str) else model)
        maker = seller if maker is OTHER else maker
        # Through a gateway, nothing says that a read renews another maker's cache.
        is_foreign = maker is not seller and not override
        if isinstance(override, str):
            name, named_tier = cache_key(maker, override)
            tier, override = named_tier or tier, self._override(maker, name, "")
        rates = override if isinstance(override, tuple) else maker.rates(name, prompt_tokens, at)
        factors = maker.tier_factors.get(tier, {}) if tier else {"*": 1}
        if rates is None or not (factor := factors.get(name) or factors.get("*")):
            return None
        if us_only or (not isinstance(override, tuple) and maker.is_regional(model)):
            factor *= maker.us_only_factor
        return _price(rates, factor, provider, is_foreign)

    def price_of(self, request: Request, one: Pass | None = None) -> Price | None:
        """The price of a request's pass (by default the first) at the time of the request."""
        model = one.model if one else request.first_model
        return self.price(
            model,
            provider=request.provider,
            prompt_tokens=(one or request).usage.prompt_tokens,
            at=request.start,
            fast=request.is_fast(model),
            us_only=request.us_only,
        )

    def overpaid_usd(self, tokens: int, request: Request) -> float | None:
        """How much more these tokens of a request cost than reading them would have."""
        price = self.price_of(request)
        return round(price.overpaid_usd(tokens, request.usage), 6) if price else None

    def dearest(self, provider: str) -> Price:
        """The highest price of each kind of token in the price table, for an unknown model."""
        return Price(*self._dearest_rates, PROVIDERS[provider].rules, is_known=False)

    @cached_property
    def _dearest_rates(self) -> Rates:
        known = [row[2:] for rows in ANTHROPIC_PRICES.values() for row in rows]
        known += [each for each in self._overrides.values() if isinstance(each, tuple)]
        plain, output, read, short, long = map(max, zip(*known, strict=True))
        return plain, output, read, short, long

    def _override(self, seller: Provider, name: str, tier: str) -> Rates | str | None:
        for key, override in reversed(list(self._overrides.items())):
            if cache_key(seller, key) == (name, tier):
                return override
        return None


@lru_cache(maxsize=512)
def _price(rates: Rates, factor: float, provider: str, is_foreign: bool) -> Price:
    plain, output, read, short, long = (rate * factor for rate in rates)
    rules = PROVIDERS[provider].rules
    rules = replace(rules, read_renews=False) if is_foreign else rules
    return Price(plain, output, read, short, long, rules)


def collapse_of(
    shortfall: Shortfall, prices: PriceBook, beaten_at: float | None = None
) -> Collapse:
    """Explains and prices a shortfall. `beaten_at` is the last renewal in its gap, if any."""
    request, previous = shortfall.request, shortfall.previous
    provider = PROVIDERS[previous.provider]
    # A gateway can serve another maker's model through Anthropic's API, with another lifetime.
    may_be_foreign = provider is ANTHROPIC and not previous.ttl_s
    rules = (maker_of(previous.model) if may_be_foreign else provider).rules
    new_day = time.localtime(previous.start)[:3] != time.localtime(request.start)[:3]
    why = explain(shortfall, rules, partial(cache_key, provider), beaten_at, new_day)
    return Collapse(
        request.session,
        request.thread,
        request.start,
        why.cause,
        shortfall.lost_tokens,
        prices.overpaid_usd(shortfall.lost_tokens, request),
        evidence(shortfall, why, beaten_at),
        why.basis,
        why.suspects,
        why.likely_cause,
        request.project,
        request.first_model,
        request.usage.cache_read,
        round(request.start - previous.start, 3),
        previous.ttl_s,
        request.client,
        request.version,
        bool(why.proofs) and why.proofs[0].is_likely,
    )
