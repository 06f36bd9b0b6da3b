"""Plain `warmline`, on one screen."""

from collections.abc import Iterator
from functools import partial

from rich.console import Group, RenderableType
from rich.text import Text

from warmline.analysis.audit import Audit
from warmline.analysis.summary import Summary
from warmline.views.advice import COLOURS
from warmline.views.audit import headline, leading_causes, notes, nothing_found
from warmline.views.recommendation import recommendation
from warmline.views.status import describe_totals
from warmline.views.terminal import WidthDependent, local_time
from warmline.wording.decisions import limit_name, share_of_limit
from warmline.wording.quantities import day_and_time, dollars

BAR_CELLS = 72


def render_summary(summary: Summary) -> RenderableType:
    audit = summary.audit
    if not audit.requests and not audit.toll.collapses:
        return Group(*_savings(summary), *nothing_found(audit), *notes(audit))
    has_bar = audit.waste_usd and audit.bill_usd
    return Group(
        *_savings(summary),
        *headline(audit, summary.limits),
        *([WidthDependent(partial(_bill_bar, audit))] if has_bar else []),
        "",
        *leading_causes(audit, summary.recommendation, with_examples=False),
        *recommendation(summary.recommendation),
        *_levels(summary),
        Text(_next_step(summary), "dim"),
        *notes(audit),
    )


def _savings(summary: Summary) -> Iterator[RenderableType]:
    if not summary.ledger:
        if summary.is_installed:
            yield from (
                "warmline is on, and has not had to keep a session warm in this period.",
                "",
            )
        return
    first, when = summary.ledger, f"since {local_time(summary.since)}"
    if summary.week:
        first, when = summary.week, "in the last 7 days"
    share = summary.limits and share_of_limit(first.net_usd, summary.limits)
    verb, colour = ("saved", "green") if first.net_usd >= 0 else ("cost", "red")
    yield Text.assemble(
        (f"warmline {verb} you {dollars(abs(first.net_usd))} {when}", f"bold {colour}"),
        f", {share}." if share else ".",
    )
    is_longer = summary.week and summary.week != summary.ledger
    yield Text.assemble("In 30 days: " if is_longer else "", describe_totals(summary.ledger))
    yield ""


def _levels(summary: Summary) -> Iterator[str]:
    for level in summary.limits.windows if summary.limits else ():
        resets = day_and_time(level.resets_at, summary.time)
        yield f"Your {limit_name(level.kind)} is {level.percent:.0f}% used, and resets {resets}."


def _bill_bar(audit: Audit, width: int) -> Text:
    """A bar for the whole bill, with each cause's share of it in that cause's colour."""
    bar, cells, wasted_usd = Text(), min(width, BAR_CELLS), 0.0
    for group in audit.causes:
        wasted_usd += group.toll.cost_usd or 0
        reach = min(cells, round(cells * wasted_usd / (audit.bill_usd or 1)))
        bar.append("■" * (reach - len(bar)), COLOURS[group.cause])
    return bar.append("·" * (cells - len(bar)), "dim")


def _next_step(summary: Summary) -> str:
    if not summary.recommendation:  # doctor and top are about Claude Code
        return "More: `warmline audit` for the worst cases, `warmline report` for charts."
    first = (
        "`warmline top` for live sessions"
        if summary.is_installed
        else "`warmline doctor` for fixes"
    )
    return f"More: {first}, `warmline report` for charts."
