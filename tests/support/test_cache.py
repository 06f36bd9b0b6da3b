import pytest

from tests.support.cache import PromptCache, weighing


def reads(cache, ttl, at):
    messages = [{"role": "user", "content": weighing(10_000)}]
    body = {"model": "any", "messages": messages, "cache_control": {"ttl": ttl}}
    return cache.bill(body, at)["cache_read_input_tokens"] > 0


@pytest.mark.parametrize(
    ("written", "asked", "hits"),
    [("5m", "5m", True), ("1h", "1h", True), ("1h", "5m", True), ("5m", "1h", False)],
)
def test_a_marker_reads_only_an_entry_that_lasts_as_long_as_it_asks(written, asked, hits):
    cache = PromptCache()
    reads(cache, written, 0)
    assert reads(cache, asked, 10) == hits


def test_an_entry_cannot_be_read_until_its_reply_has_begun():
    cache = PromptCache()
    cache.first_token_s = 4
    assert [reads(cache, "5m", at) for at in (0, 3, 5)] == [False, False, True]


def test_the_rewrite_for_an_hour_lasts_an_hour():
    cache = PromptCache()
    reads(cache, "5m", 0)
    reads(cache, "1h", 10)
    assert reads(cache, "1h", 3000)
