"""Anthropic as a provider: its two cache lifetimes, its prices, and the usage in its replies."""

from typing import Annotated

from msgspec import Meta, Struct

from warmline.core.cache import CacheRules
from warmline.core.request import Pass, Request, Usage
from warmline.providers.anthropic import models
from warmline.providers.provider import Provider

TTL_5M = 300
TTL_1H = 3600
TTL_NAMES = {TTL_5M: "5m", TTL_1H: "1h"}

ANTHROPIC = Provider(
    name="anthropic",
    rules=CacheRules(lifetimes_s=(TTL_5M, TTL_1H), lookback_blocks=20),
    cache_name=models.canonical_model,
    rates=models.listed_rates,
    tier_factors={"fast": models.FAST_FACTORS},
    us_only_factor=models.REGIONAL_FACTOR,
    is_regional=models.is_regional,
)

Count = Annotated[int, Meta(ge=0, le=10**12)]
_MAIN_PASSES = (None, "message", "fallback_message")


class Split(Struct, gc=False):
    ephemeral_5m_input_tokens: Count | None = None
    ephemeral_1h_input_tokens: Count | None = None


class Counts(Struct, gc=False):
    """A reply's usage, or that of one of its iterations."""

    input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_creation: Split | None = None
    inference_geo: str | None = None
    iterations: "list[Counts] | None" = None
    speed: str | None = None
    type: str | None = None
    model: str | None = None


class Tagged(Struct, gc=False):
    type: str | None = None


class Diagnostics(Struct, gc=False):
    cache_miss_reason: Tagged | None = None


def usage_of(counts: Counts) -> Usage:
    """The write total overrides the split by TTL, as a copied row may zero only the total."""
    written, long = counts.cache_creation_input_tokens, 0
    if split := counts.cache_creation:
        long = split.ephemeral_1h_input_tokens or 0
        if written is None:
            written = long + (split.ephemeral_5m_input_tokens or 0)
        elif long > written:
            long = written
    return Usage(
        counts.input_tokens or 0,
        counts.cache_read_input_tokens or 0,
        (written or 0) - long,
        long,
        counts.output_tokens or 0,
    )


def states_ttl(counts: Counts) -> bool:
    split = counts.cache_creation
    return bool(
        split
        and (split.ephemeral_1h_input_tokens or split.ephemeral_5m_input_tokens)
        and counts.cache_creation_input_tokens != 0
    )


def adopt_passes(request: Request, iterations: list[Counts]) -> None:
    """Sets a request's usage and passes from the reply's iterations.

    The top-level usage sums the passes if an advisor ran, and shows only the last after a refusal.
    """
    first = next((each for each in iterations if each.type in _MAIN_PASSES), None)
    if first is None or len(iterations) < len(request.passes):
        return
    if iterations[-1].type == "fallback_message":
        request.model = iterations[-1].model or request.model
        # A refusal before any output is reported but, in most categories, not billed.
        iterations = [each for each in iterations if each.output_tokens or each is iterations[-1]]
        first = next(each for each in iterations if each.type in _MAIN_PASSES)
    request.usage, request.states_ttl = usage_of(first), states_ttl(first)
    request.passes = tuple(
        Pass(each.model or request.model, usage_of(each), each.type not in _MAIN_PASSES)
        for each in iterations
    )
