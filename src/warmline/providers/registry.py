"""The known providers, the price of any request, and the cause and cost of any collapse.

An unknown price is None, never a guess.
"""

import re
import time
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from warmline.core.cache import CacheRules, Price
from warmline.core.collapse import Cause, Collapse, Diagnosis, Shortfall, explain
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
def cache_key(provider: str, model: str) -> tuple[str, str]:
    """A model's canonical name, and its tier if any. Equal keys share a cache and a price."""
    maker, tier = maker_of(model), _TIER.search(model)
    canonical = (PROVIDERS[provider] if maker is OTHER else maker).cache_name
    if not tier or (maker is OTHER and not tier[0].endswith(")")):  # others call models "-fast"
        return canonical(model), ""
    return canonical(model[: tier.start()]), tier[1].lower().replace("priority", "fast")


def rules_of(request: Request) -> CacheRules:
    return PROVIDERS[request.provider].rules


class _Listing(NamedTuple):
    """Where one model's price comes from."""

    rates_at: Callable[[int, float], Rates | None]  # for a prompt's size and a time
    factor: float
    is_foreign: bool  # another maker's model behind a gateway, where a read may renew nothing


class PriceBook:
    """Looks up prices. A user's override, rates or a model's name, replaces the list price."""

    def __init__(self, overrides: Mapping[str, Rates | str] | None = None) -> None:
        self._overrides = overrides or {}
        self._listing = lru_cache(maxsize=512)(self._look_up)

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
        if not (listing := self._listing(model, provider, fast, us_only)):
            return None
        rates_at, factor, is_foreign = listing
        rates = rates_at(prompt_tokens, at)
        return _price(rates, factor, provider, is_foreign) if rates else None

    def _look_up(self, model: str, provider: str, fast: bool, us_only: bool) -> _Listing | None:
        seller = PROVIDERS[provider]
        name, tier = cache_key(provider, model)
        tier = tier or "fast" * fast
        if tier and (override := self._override(provider, name, tier)):
            tier = ""  # the user has priced this very tier
        else:
            override = self._override(provider, name, "")
        maker = maker_of(override if isinstance(override, str) else model)
        maker = seller if maker is OTHER else maker
        is_foreign = maker is not seller and not override
        if isinstance(override, str):
            name, named_tier = cache_key(maker.name, override)
            tier, override = named_tier or tier, self._override(maker.name, name, "")
        factors = maker.tier_factors.get(tier, {}) if tier else {"*": 1}
        if not (factor := factors.get(name) or factors.get("*")):
            return None
        if us_only or (not isinstance(override, tuple) and maker.is_regional(model)):
            factor *= maker.us_only_factor
        if isinstance(rates := override, tuple):
            return _Listing(lambda prompt_tokens, at: rates, factor, is_foreign)
        return _Listing(partial(maker.rates, name), factor, is_foreign)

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

    def _override(self, provider: str, name: str, tier: str) -> Rates | str | None:
        for key, override in reversed(list(self._overrides.items())):
            if cache_key(provider, key) == (name, tier):
                return override
        return None


@lru_cache(maxsize=512)
def _price(rates: Rates, factor: float, provider: str, is_foreign: bool) -> Price:
    plain, output, read, short, long = (rate * factor for rate in rates)
    rules = PROVIDERS[provider].rules
    rules = replace(rules, read_renews=False) if is_foreign else rules
    return Price(plain, output, read, short, long, rules)


def diagnose(
    shortfall: Shortfall, beaten_at: float | None = None, new_day: bool = False
) -> Diagnosis:
    previous = shortfall.previous
    provider = PROVIDERS[previous.provider]
    # A gateway can serve another maker's model through Anthropic's API, with another lifetime.
    may_be_foreign = provider is ANTHROPIC and not previous.ttl_s
    rules = (maker_of(previous.model) if may_be_foreign else provider).rules
    key_of = partial(cache_key, provider.name)
    return explain(shortfall, rules, key_of, evidence, beaten_at, new_day)


def collapse_of(
    shortfall: Shortfall, prices: PriceBook, beaten_at: float | None = None
) -> Collapse:
    """Explains and prices a shortfall. `beaten_at` is the last renewal in its gap, if any."""
    request, previous, why = shortfall.request, shortfall.previous, shortfall.diagnosis
    if not why or beaten_at:
        why = diagnose(shortfall, beaten_at)
    if why.cause is Cause.UNEXPLAINED and _day(previous.start) != _day(request.start):
        why = diagnose(shortfall, beaten_at, new_day=True)
    return Collapse(
        request.session,
        request.thread,
        request.start,
        why.cause,
        shortfall.lost_tokens,
        prices.overpaid_usd(shortfall.lost_tokens, request),
        why.evidence,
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
        why.is_likely,
    )


def _day(at: float) -> tuple[int, ...]:
    return time.localtime(at)[:3]
