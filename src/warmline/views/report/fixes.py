"""The few changes that would have saved the most."""

from typing import NamedTuple

from warmline.analysis.report import Report
from warmline.core.words import count
from warmline.views.advice import advice, cause_name

MOST_FIXES = 4


class Fix(NamedTuple):
    kind: str
    title: str
    cost_usd: float | None
    extent: str
    fix: str
    evidence: str


def top_fixes(report: Report) -> list[Fix]:
    return [
        Fix(
            group.cause,
            cause_name(group.cause, group.suspect),
            group.toll.cost_usd,
            count(group.toll.collapses, "collapse"),
            advice(group, is_beating=report.realised is not None),
            group.costliest.evidence,
        )
        for group in report.audit.causes[:MOST_FIXES]
    ]
