"""Plain `warmline`, on one screen."""

from rich.console import Group, RenderableType
from rich.text import Text

from warmline.analysis.summary import Summary
from warmline.analysis.trial import Verdict
from warmline.views.audit import coverage, headline, leading_causes, notes, nothing_found
from warmline.views.backtest_words import headline_sentence
from warmline.views.status import describe_totals


def render_summary(summary: Summary) -> RenderableType:
    audit = summary.audit
    if not audit.requests:
        return Group(*nothing_found(audit), *notes(audit))
    return Group(
        headline(audit),
        Text(f"{coverage(audit)} · hit ratio {audit.hit_ratio or 0:.1%}", "dim"),
        "",
        *leading_causes(audit, with_examples=False),
        Text.assemble(("Keeping warm  ", "bold"), _keeping_warm(summary)),
        Text.assemble(("Next  ", "bold"), _next_step(summary)),
        *notes(audit),
    )


def _keeping_warm(summary: Summary) -> Text | str:
    if summary.ledger:
        return describe_totals(summary.ledger)
    if summary.backtest:
        return headline_sentence(summary.backtest)
    return "There is no priced, interactive session to try it on."


def _next_step(summary: Summary) -> str:
    if summary.is_installed:
        return "`warmline status` for live sessions, `warmline audit` for every collapse."
    if summary.backtest and summary.backtest.verdict is Verdict.PAYS:
        return "`warmline install` turns it on. Nothing is sent before that."
    return "`warmline audit` for every collapse, `warmline backtest` for the full replay."
