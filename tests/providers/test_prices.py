import pytest

from scripts import generate_prices
from warmline.core.request import Usage
from warmline.providers.registry import PriceBook, maker_of

BOOK = PriceBook()


def test_the_table_is_what_the_script_generates():
    assert generate_prices.TABLES.read_text() == generate_prices.render()


@pytest.mark.parametrize(
    ("model", "cache_read"),
    [
        ("claude-opus-5", 0.5),
        ("claude-opus-5-6[1m]", 0.2),
        ("claude-sonnet-4-20250514", 0.3),
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", 0.1),
        ("claude-opus-4-5@20251101", 0.5),
        ("anthropic/claude-opus-5.5", 0.2),
    ],
)
def test_a_model_is_found_under_any_of_its_spellings(model, cache_read):
    assert BOOK.price(model).cache_read == cache_read


@pytest.mark.parametrize("model", ["claude-opus-5-9", "glm-5", "arn:aws:bedrock:x:1:profile/a", ""])
def test_an_unknown_model_is_unpriced_however_close_its_name(model):
    assert BOOK.price(model) is None


def test_size_date_and_speed_choose_the_rate():
    assert BOOK.price("claude-haiku-5-5", prompt_tokens=100_000).input == 0.1
    assert BOOK.price("claude-haiku-5-5", prompt_tokens=100_001).input == 0.5
    assert BOOK.price("claude-opus-4-6", prompt_tokens=300_000, at=1_770_000_000).input == 10
    assert BOOK.price("claude-opus-4-6", prompt_tokens=300_000).input == 5
    assert BOOK.price("claude-opus-5-5", fast=True).input == 8


def test_writes_are_priced_by_their_ttl():
    usage = Usage(cache_write_short=1_000_000, cache_write_long=1_000_000)
    assert BOOK.price("claude-opus-5-6").cost_usd(usage) == 5 + 8


def test_overrides_win_and_may_name_another_model():
    cheap = (1, 5, 0.1, 1.25, 2)
    book = PriceBook({"claude-opus-5-6": cheap, "Gateway": "claude-opus-5-6"})
    assert book.price("claude-opus-5-6[1m]") == book.price("gateway")
    assert book.price("gateway").cache_write_short == 1.25


def test_a_model_of_no_known_maker_can_be_priced_as_any_listed_one():
    book = PriceBook({"mine": "gpt-5.4"})
    assert book.price("mine", provider="other").input == 2.5


@pytest.mark.parametrize(
    ("model", "fast", "input_usd"),
    [
        ("gpt-6-astra", True, 20),
        ("gpt-5.3-codex", True, 3.5),
        ("gpt-5.2-codex", True, 3.5),
        ("openai/gpt-5.5-fast", False, 12.5),
        ("gpt-5.4-priority", True, 5),
        ("gpt-6-astra-ultrafast", False, 60),
        ("gpt-6.2-sol-ultrafast", False, 6),
        ("gpt-5.4:flex", False, 1.25),
        ("claude-opus-4.6-fast", False, 30),
        ("gpt-5.4-ultrafast", False, None),
        ("grok-code-fast", False, None),
    ],
)
def test_a_tier_of_service_has_its_own_price(model, fast, input_usd):
    price = BOOK.price(model, provider=maker_of(model).name, fast=fast)
    assert (price and price.input) == input_usd


@pytest.mark.parametrize("key", ["claude-sonnet-4-6 (fast)", "claude-sonnet-4-6-fast"])
def test_a_price_for_a_tier_holds_for_that_tier_alone(key):
    book = PriceBook({key: (7, 8, 1, 9, 9), "gpt-9": "gpt-5.4", "mine (fast)": "gpt-5.5"})
    assert book.price("claude-sonnet-4-6", fast=True).input == 7
    assert book.price("claude-sonnet-4-6").input == 3
    assert book.price("gpt-9", provider="openai", fast=True).input == 5
    assert book.price("mine", fast=True).input == 5


@pytest.mark.parametrize(
    ("model", "input_usd"),
    [("gpt-6-astra", 10), ("gpt-5.4(high)", 2.5), ("gemini-3-flash-high", 0.5)],
)
def test_another_maker_s_model_behind_a_gateway_has_its_price_and_gets_no_beats(model, input_usd):
    price = BOOK.price(model, provider="anthropic")
    assert (price.input, price.rules.read_renews) == (input_usd, False)
