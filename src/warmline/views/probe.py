"""What a probe will cost, and what it found."""

from rich.console import Group, RenderableType
from rich.text import Text

from warmline.routes.probe import Measurement, ProbeSample, ProbeVerdict
from warmline.views.terminal import plain, table
from warmline.wording.quantities import count, dollars, duration, tokens

_REASONS_AGAINST = {
    ProbeVerdict.NO_CACHE: "not even an immediate repeat read from a cache",
    ProbeVerdict.TOO_SHORT: "the cache is gone too soon for beats that are minutes apart",
    ProbeVerdict.NOT_RENEWED: "beats inside the lifetime did not extend it",
    ProbeVerdict.NO_EXPIRY: "the cache outlived every wait that was tried, with no beats",
    ProbeVerdict.NO_GAIN: "one beat costs more than a cold return",
    ProbeVerdict.UNPRICED: "beats hold the cache, but this model has no known price",
}


def describe_cost(
    requests: int, each_tokens: int, cost_usd: float, model: str, takes_s: float
) -> Text:
    return plain(
        f"This sends up to {count(requests, 'request')} of about {tokens(each_tokens)} tokens: "
        f"about {dollars(cost_usd)} if all miss, at {model}'s prices. It takes up to "
        f"{duration(takes_s)}, and stops early once the cache is seen to expire."
    )


def describe_sample(sample: ProbeSample) -> Text:
    return Text(f"  after {duration(sample.gap_s)}: {'hit' if sample.hit else 'miss'}", "dim")


def render_measurement(result: Measurement) -> RenderableType:
    grid = table("Test", ">Wait", ">Prompt", ">Read", "Result")
    for name, samples in (("no beats", result.pairs), ("with beats", result.armed)):
        for sample in samples:
            outcome = Text("hit", "green") if sample.hit else Text("miss", "red")
            sizes = f"{sample.prompt_tokens:,}", f"{sample.read_tokens:,}"
            grid.add_row(name, duration(sample.gap_s), *sizes, outcome)
    spent = f"{count(result.requests, 'request')}, {dollars(result.cost_usd)}"
    return Group(
        grid,
        "",
        plain(f"Lifetime on {result.model or 'this endpoint'}: {_bracket(result)} ({spent})."),
        Text(_verdict(result), "bold"),
    )


def _bracket(result: Measurement) -> str:
    if result.ttl_above_s is None:
        return "none"
    if result.ttl_below_s is None:
        return f"over {duration(result.ttl_above_s)}"
    return f"between {duration(result.ttl_above_s)} and {duration(result.ttl_below_s)}"


def _verdict(result: Measurement) -> str:
    if result.cadence_s is None or result.pays_for_s is None:
        return f"Don't keep it warm: {_REASONS_AGAINST[result.verdict]}."
    return (
        f"A beat every {duration(result.cadence_s)} holds it, and pays for breaks of up to "
        f"{duration(result.pays_for_s)}."
    )
