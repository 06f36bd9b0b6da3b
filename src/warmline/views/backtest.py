"""The backtest in a terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from warmline.analysis.backtest import AutoBill, Backtest, BeatSent, Headline, PolicyResult
from warmline.analysis.setups import Comparison, Recommendation, Setup
from warmline.views.recommendation import possible_loss, recommendation, setup_name
from warmline.views.terminal import day_span, local_time, plain, table
from warmline.wording.quantities import count, dollars, short_id, tokens

_FIXED_SHORT = (
    "A fixed 5m is cheaper here, but is not advised: breaks of under an hour can then end cold, "
    "and idle sessions are not compacted."
)
_SIMULATED = "This is a simulation of your own breaks, at API prices. Nothing was sent."
LEAST_ADVISED_SHARE = 0.01


def render_recommendation(advice: Recommendation, other_clients: list[str]) -> RenderableType:
    """The answer to a plain `warmline backtest`."""
    notes = [_SIMULATED, "`--compare` sets warmline beside other keepalives."] * advice.is_judged
    notes += [f"`--client {each}` replays what {each} sent." for each in other_clients]
    setups = _setups(advice.comparison, advice) if advice.comparison else ()
    return Group(*recommendation(advice), *setups, Text(" ".join(notes), "dim"))


def render_backtest(result: Backtest, compares: bool) -> RenderableType:
    """The answer to a question about one period, TTL, price or client."""
    if result.headline is None:
        return Text(_nothing_to_play(result))
    # Beside a table for another period or price, the recommendation's figure would only confuse.
    advice = result.recommendation
    is_its_table = advice is not None and advice.comparison == result.comparison and not compares
    advice = advice if is_its_table and not (result.ttl or result.price_as) else None
    parts: list[RenderableType] = [*recommendation(advice)]
    if result.auto:
        parts += [Text(_auto_sentence(result.auto), "bold"), _scope(result), ""]
        parts += [_auto(result.auto), ""]
    elif result.comparison and not compares:
        if not advice:
            has_answer = result.recommendation and result.comparison.is_enough
            sentence = (
                [] if has_answer else [Text(_beats_sentence(result.headline, result), "bold")]
            )
            parts += [*sentence, _scope(result), ""]
        parts += _setups(result.comparison, advice)
    else:
        parts += [Text(_beats_sentence(result.headline, result), "bold"), _scope(result), ""]
    if notes := [*_budget_note(result), *_api_advice(result.headline, result)]:
        parts += [*notes, ""]
    if compares:
        parts += [_policies(result.policies), ""]
    if result.beats:
        parts += [_beats(result.beats), ""]
    pointer = " Plain `warmline backtest` gives the recommendation."
    method = _method(result) + pointer * bool(result.recommendation and not advice)
    return Group(*parts, Text(method, "dim"))


def _setups(comparison: Comparison, advice: Recommendation | None) -> Iterator[RenderableType]:
    if not comparison.is_enough:
        return
    present = advice.present if advice else Setup(False, comparison.own_ttl)
    present_usd = comparison.bill_usd(present)
    grid = table(day_span(comparison.start, comparison.end), ">Beats?", ">Bill", ">Saves", "")
    for option in comparison.options:
        is_present = option.setup == present
        is_advised = advice and option.setup == advice.advised
        saved_usd = present_usd - option.bill_usd
        grid.add_row(
            setup_name(option.setup),
            f"{option.beats:,}" if option.setup.is_on else "",
            dollars(option.bill_usd),
            "" if is_present else Text(dollars(saved_usd), "red" if saved_usd < 0 else ""),
            "" if not advice else "now" if is_present else "recommended" if is_advised else "",
            style="bold" if is_advised else "",
        )
    yield from (grid, "")
    cheapest = min(comparison.options, key=lambda each: each.bill_usd).setup
    is_shorter = cheapest.ttl == comparison.ttls[0] != comparison.own_ttl
    if advice and is_shorter and cheapest.ttl != advice.advised.ttl:
        yield from (Text(_FIXED_SHORT), "")


def _beats_sentence(headline: Headline, result: Backtest) -> str:
    span = f"Over {count(headline.days, 'day')}"
    if not headline.beats and headline.unscored_beats:
        beats = count(headline.unscored_beats, "beat")
        return f"{span}, warmline's {beats} fell only in breaks whose end is not on record."
    unlimited = next(each for each in result.policies if each.policy == "warmline")
    if not headline.beats and unlimited.beats:
        beats, net = count(unlimited.beats, "beat"), dollars(unlimited.net_usd)
        return (
            f"{span}, the limits in `warmline config` allowed no beat. "
            f"With the defaults, {beats} would have had a net saving of {net}."
        )
    if not headline.beats:
        return f"{span}, no beat was worth sending."
    amount = f"{dollars(abs(headline.net_usd))} ({abs(headline.share_of_bill):.1%} of the bill)"
    verb = "saved" if headline.net_usd >= 0 else "lost"
    return f"{span}, {count(headline.beats, 'beat')} would have {verb} {amount}."


def _budget_note(result: Backtest) -> Iterator[str]:
    if result.over_budget_breaks:
        yield (
            f"The daily budget stopped the beats of {count(result.over_budget_breaks, 'break')}. "
            "To see the rest, raise it with `warmline config set daily_budget_usd`."
        )


def _api_advice(headline: Headline, result: Backtest) -> Iterator[str]:
    if result.repair_usd is None:
        return
    least_usd = LEAST_ADVISED_SHARE * result.bill_usd
    if result.repair_usd > least_usd:
        yield (
            f"Recommended: turn on repair, which would save up to {dollars(result.repair_usd)} "
            "more. Use `warmline proxy --repair`, or `keep_warm(client, repair=True)`."
        )
    elif result.is_api_only and headline.net_usd > least_usd:
        yield "Recommended: run with beats on, and so not observe-only. Repair would add little."
    elif result.is_api_only:
        yield "Neither beats nor repair would save much. `warmline audit` shows any other waste."


def _nothing_to_play(result: Backtest) -> str:
    if result.unpriced_requests:
        return (
            "No model in this history has a known price. Add one under [prices] in the settings, "
            "or run `warmline backtest --price-as claude-opus-5-6`."
        )
    if result.requests:
        return "This history has only subagents and brief headless runs, which need no beats."
    return (
        "There are no requests to replay. Only those to Claude models count. "
        "`warmline backtest --demo` shows what it would say."
    )


def _scope(result: Backtest) -> Text:
    span = day_span(result.start, result.end)
    sessions = count(result.sessions, "conversation" if result.is_api_only else "session")
    facts = [f"{count(result.requests, 'request')} in {sessions}, {span}"]
    if not result.auto:
        facts.append(f"on the {result.ttl} lifetime" if result.ttl else "on the lifetimes they had")
    if result.price_as:
        facts.append(f"priced as {result.price_as}")
    if result.unpriced_requests:
        facts.append(f"{result.unpriced_requests:,} unpriced and left out")
    if not result.auto:
        facts.append(f"bill {dollars(result.bill_usd)}")
    return plain(" · ".join(facts), "dim")


def _auto_sentence(auto: AutoBill) -> str:
    before_usd = auto.plain_usd[auto.own_ttl]
    saved_usd = before_usd - auto.with_usd
    amount = f"{dollars(abs(saved_usd))} ({abs(saved_usd) / (before_usd or 1):.1%})"
    side = "lower" if saved_usd >= 0 else "higher"
    return (
        f"Had warmline picked the lifetimes, the bill would be {amount} {side} than on "
        f"{auto.own_ttl} without warmline.{possible_loss(saved_usd, auto.margin_usd)}"
    )


def _auto(auto: AutoBill) -> Table:
    plain_usd = {setup_name(Setup(False, ttl)): usd for ttl, usd in auto.plain_usd.items()}
    grid = table("", ">Bill", ">warmline saves")
    for label, usd in plain_usd.items():
        grid.add_row(label, dollars(usd), f"{1 - auto.with_usd / usd:.1%}" if usd else "")
    grid.add_row(setup_name(Setup(True, "auto")), dollars(auto.with_usd), style="bold")
    return grid


def _policies(outcomes: list[PolicyResult]) -> Table:
    grid = table("Keepalive", ">Beats?", ">Saves", ">Of bill?", ">Likely range (90%)?")
    for each in outcomes:
        grid.add_row(
            each.description,
            f"{each.beats:,}",
            Text(dollars(each.net_usd), style="red" if each.net_usd < 0 else ""),
            f"{each.share_of_bill:.1%}",
            f"{dollars(each.low_usd)} to {dollars(each.high_usd)}" if each.beats else "",
            style="bold" if each.policy in ("warmline", "your_limits") else "",
        )
    return grid


def _beats(beats: list[BeatSent]) -> Text:
    """Plain lines, as there can be many thousands."""
    lines = (
        f"{local_time(beat.time, '%Y-%m-%d %H:%M:%S')}  {plain(short_id(beat.session)).plain}"
        for beat in beats
    )
    return Text("\n".join(["Beat at              Session", *lines]))


def _method(result: Backtest) -> str:
    assumed = result.assumed
    compaction = ", and Claude Code compacts idle sessions of 200k+" * assumed.idle_compaction
    if result.is_api_only:  # its log says which conversations ended, and what others kept cached
        share = f"{assumed.survival:.0%}"
        return f"{_SIMULATED} It assumes that {share} of returns to a warm cache read it."
    return (
        f"{_SIMULATED} It assumes that finished sessions stay open, {assumed.survival:.0%} of "
        f"returns to a warm cache read it, {tokens(assumed.head_tokens)} tokens stay cached "
        f"anyway{compaction}."
    )
