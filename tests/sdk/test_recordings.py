"""The model and the tests' stand-in, each held to recordings of the real API."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest

from tests.support.cache import PromptCache
from warmline.core.prefix_cache import Point, PrefixCache
from warmline.providers.anthropic.rules import ANTHROPIC
from warmline.sdk.prompts import Prompt

DATA = Path(__file__).parents[3] / "shared" / "data" / "recordings"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")


def recordings():
    for path in sorted(DATA.glob("*.jsonl.gz")):
        with gzip.open(path) as file:
            yield from map(json.loads, file)


def cached_tokens(usage):
    return usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]


def by_the_model(requests):
    """What each request should read, given only the sizes of the ones before it."""
    cache, sizes = PrefixCache(ANTHROPIC.rules), {}
    for at, each in enumerate(requests):
        prompt, usage = Prompt(each["body"], []), each["usage"]
        path = [
            Point(
                block.key, sizes.get(block.key, 1), block.step, 0, prompt.markers.get(position, 0)
            )
            for position, block in enumerate(prompt.blocks)
        ]
        yield max((hit.tokens for hit in cache.hits(path, at)), default=0)
        is_large = cached_tokens(usage) + usage["input_tokens"] >= prompt.least_tokens
        if prompt.markers and is_large:
            cache.serve(path, at, at, least_tokens=0)
            sizes[prompt.prefix.block_key] = cached_tokens(usage)


def by_the_stand_in(requests):
    """It counts tokens its own way, so this gives the real size of the entry that it reads."""
    cache, sizes = PromptCache(), {0: 0}
    for at, each in enumerate(requests):
        usage = cache.bill(each["body"], at)
        yield sizes.get(usage["cache_read_input_tokens"])
        sizes[cached_tokens(usage)] = cached_tokens(each["usage"]) if cached_tokens(usage) else 0


def explanation(requests, number, predicted):
    body, usage = requests[number]["body"], requests[number]["usage"]
    if any(tool.get("type", "custom") != "custom" for tool in body.get("tools", [])):
        return "a server tool added passes, with entries of their own"
    if requests[0]["usage"]["cache_read_input_tokens"]:
        return "an earlier run had left the cache warm"
    is_near_minimum = not predicted and usage["cache_read_input_tokens"] < 2048
    return "four bytes a token put it under the minimum" if is_near_minimum else None


@pytest.mark.parametrize(("predict", "exact"), [(by_the_model, 161), (by_the_stand_in, 158)])
def test_every_read_is_predicted_to_the_token_or_explained(predict, exact):
    found = Counter()
    for requests in (recording["requests"] for recording in recordings()):
        for number, (each, read) in enumerate(zip(requests, predict(requests), strict=True)):
            is_exact = read == each["usage"]["cache_read_input_tokens"]
            found["exact" if is_exact else explanation(requests, number, read)] += 1
    assert (found.total(), found["exact"], found[None]) == (182, exact, 0)
