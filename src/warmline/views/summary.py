"""Plain `warmline`, on one screen."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from warmline.analysis.summary import Summary
from warmline.views.actions import describe_effect, render_actions, render_bill
from warmline.views.audit import headline, notes, nothing_found
from warmline.views.status import describe_totals
from warmline.views.terminal import local_time
from warmline.wording.decisions import limit_name, share_of_limit
from warmline.wording.quantities import day_and_time, dollars

MOST_ACTIONS = 3


def render_summary(summary: Summary) -> RenderableType:
    audit = summary.audit
    if not audit.requests and not audit.lost.collapses:
        return Group(*_savings(summary), *nothing_found(audit), *notes(audit))
    return Group(
        *_savings(summary),
        *map(describe_effect, summary.fixes),
        *[""] * bool(summary.fixes),
        *headline(audit, summary.limits),
        *render_bill(audit.bill_parts),
        "",
        *render_actions(summary.actions, summary.recommendation, MOST_ACTIONS),
        *[""] * bool(summary.actions),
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


def _next_step(summary: Summary) -> str:
    if not summary.recommendation:  # doctor and top are about Claude Code
        return "More: `warmline audit` for the worst cases, `warmline report` for charts."
    first = (
        "`warmline top` for live sessions"
        if summary.is_installed
        else "`warmline doctor` for fixes"
    )
    return f"More: {first}, `warmline report` for charts."
