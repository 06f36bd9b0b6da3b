"""The one list of what to do, ranked by the dollars a month that each step would save.

Three things feed it: the recommendation on keeping warm, doctor's findings, and the audit's kinds
of waste. A finding takes the place of the waste that it explains, so nothing is listed twice.
"""

from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import replace

from warmline.analysis.audit import Audit, LossTotal, Waste, grouped, kinds_of_waste
from warmline.analysis.setups import WORTH_TURNING_ON_OR_OFF, Recommendation, Verdict
from warmline.clients.claude_code.behaviour import CLIENT
from warmline.clients.claude_code.doctor.rules import Finding
from warmline.clients.claude_code.doctor.week import MONTH_S, Week, latest_month
from warmline.core.collapse import Cause, LeakKind
from warmline.history.reader import History, Scope

KEEP_WARM = "keep-warm"
CATCH_ALL_RULE = "other-waste"  # the audit tells these collapses apart


class Action(Struct, frozen=True, kw_only=True):
    """One thing to do. Only `evidence` and `snippet` can hold the user's own names."""

    rule: str  # doctor's rule, a cause of waste, or "keep-warm"
    client: str
    month_usd: float | None  # None if nothing can be promised
    least_month_usd: float | None = None
    is_ceiling: bool = False  # the figure is all of the waste, which a habit seldom ends
    is_fatal: bool = False
    is_fixable: bool = False  # by `doctor --fix`
    cause: Cause | LeakKind | None = None
    lost: LossTotal | None = field(name="toll", default=None)  # of its waste, in the audit's period
    title: str
    fix: str = ""  # for "keep-warm", the recommendation has the words
    caveat: str = ""
    evidence: str = ""
    snippet: str = ""


def ranked_actions(
    week: Week,
    findings: list[Finding],
    advice: Recommendation | None,
    audit: Audit | None = None,
    scope: Scope | None = None,
) -> list[Action]:
    """`scope` is the audit's. Without an audit, the list is of Claude Code's set-up alone."""
    findings = [each for each in findings if not (audit and each.rule == CATCH_ALL_RULE)]
    actions = list(map(_of_finding, findings))
    explained = {(CLIENT, *kind) for each in findings for kind in each.explains}
    if advice:
        actions += _keeping_warm(advice, week.bill_usd(week.end - MONTH_S) / week.months)
        explained.add((advice.client, Cause.EXPIRED, None))
    for waste, month_usd in _monthly(audit, week.history, scope or Scope()) if audit else ():
        if _is_actionable(waste) and (waste.client, waste.cause, waste.suspect) not in explained:
            actions.append(_of_waste(waste, month_usd))
    return sorted(actions, key=lambda each: (not each.is_fatal, -(each.month_usd or 0)))


def _of_finding(finding: Finding) -> Action:
    return Action(
        rule=finding.rule,
        client=CLIENT,
        month_usd=finding.month_usd,
        least_month_usd=finding.least_month_usd,
        is_ceiling=not finding.edits and not finding.window,
        is_fatal=finding.is_fatal,
        is_fixable=bool(finding.edits),
        cause=next((cause for cause, _ in finding.explains), None),
        title=finding.title,
        fix=finding.fix,
        caveat=finding.caveat,
        evidence=finding.evidence,
        snippet=finding.snippet,
    )


def _keeping_warm(advice: Recommendation, month_bill_usd: float) -> Iterator[Action]:
    """The replay may cover more or less than a month, so its shares are taken of a month's bill."""
    is_change = advice.verdict is Verdict.CHANGE
    month_usd = round(advice.share_of_bill * month_bill_usd, 6) if is_change else None
    step = Action(rule=KEEP_WARM, client=advice.client, month_usd=month_usd, title="Keeping warm")
    yield replace(step, cause=Cause.EXPIRED)
    if not (advice.comparison and advice.full_context_usd):
        return
    is_whole = advice.comparison.keeps_full_context
    gain_usd = -advice.full_context_usd if is_whole else advice.full_context_usd
    share = gain_usd / advice.comparison.bill_usd(advice.present)
    if share >= WORTH_TURNING_ON_OR_OFF and (advice.advised.is_on or advice.present.is_on):
        yield replace(
            step,
            rule="keep-full-context",
            month_usd=round(share * month_bill_usd, 6),
            title="Let idle sessions be compacted" if is_whole else "Keep large sessions whole",
            fix=f"Run `warmline config set keep_full_context {str(not is_whole).lower()}`.",
            caveat="A summary loses detail, which no figure counts." * is_whole,
        )


def _monthly(audit: Audit, history: History, scope: Scope) -> Iterator[tuple[Waste, float]]:
    """Each kind of waste, with what its fix saves in its client's latest month of work."""
    for client, wastes in grouped(audit.causes, attrgetter("client")).items():
        since, months = latest_month(history, scope, client)
        lately = [each for each in audit.losses if each.client == client and each.time >= since]
        saved_usd = {each.title: each.fix_usd or 0 for each in kinds_of_waste(lately)}
        yield from ((each, saved_usd.get(each.title, 0) / months) for each in wastes)


def _is_actionable(waste: Waste) -> bool:
    """Only a program's author writes its system prompt. A coding agent's user does not."""
    if waste.cause is Cause.SYSTEM_CHANGED and not waste.suspect:
        return waste.client == "api"
    return waste.fix_usd != 0 or (waste.lost.cost_usd is None and waste.cause != Cause.UNEXPLAINED)


def _of_waste(waste: Waste, month_usd: float) -> Action:
    return Action(
        rule=waste.cause,
        client=waste.client,
        month_usd=round(month_usd, 6) or None,
        is_ceiling=True,
        cause=waste.cause,
        lost=waste.lost,
        title=f"Avoid waste: {waste.title}",
        fix=waste.fix,
        evidence=waste.evidence and f"The worst case: {waste.evidence}.",
    )
