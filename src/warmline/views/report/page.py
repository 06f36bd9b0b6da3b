"""Lays a report out as charts, tables and sentences, for `templates/report.html`."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from warmline.analysis.actions import KEEP_WARM
from warmline.analysis.audit import Waste
from warmline.analysis.realised import Realised
from warmline.analysis.report import ClientTotal, GapBand, ProjectTotal, Report, Total
from warmline.analysis.setups import AUTO, Recommendation
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.core.collapse import Cause
from warmline.core.limits import LimitUnits
from warmline.core.thread import Return
from warmline.views.actions import BILL_PARTS, Entry, describe
from warmline.views.recommendation import what_to_do
from warmline.views.report.figures import (
    Amounts,
    Cell,
    Chart,
    Column,
    Measure,
    Series,
    Table,
    agent_name,
    colour_of,
    over_time,
    render,
    savings_chart,
)
from warmline.views.report.session_chart import session_chart
from warmline.views.terminal import day_span, local_time
from warmline.wording.collapses import cause_name
from warmline.wording.decisions import share_of_limit
from warmline.wording.quantities import duration, short_id

MOST_STEPS = 5
LARGE_SHARE = 0.05
WHY_NOT_ALL_EXPIRY = (
    "The saving differs from that: beats pay only for shorter breaks, and a lifetime sets the "
    "price of every write."
)
ENDINGS = {
    Return.HIT: "Came back to a cache that beats had kept warm",
    Return.EARLY: "Came back before a beat was needed",
    Return.MISSED: "Came back, but lost the cache for another reason",
    Return.COMPACTED: "Came back after warmline had compacted the session",
    Return.LATE: "Came back after the beats had stopped",
    None: "Not back so far",
}


def _labels(projects: set[str], choices: Callable[[str], list[str]]) -> dict[str, str]:
    """Gives each project its first choice that fits no other project, or else its whole path."""
    wanted = {project: choices(project) for project in projects}
    uses = Counter(label for labels in wanted.values() for label in set(labels))
    return {
        project: next((label for label in labels if uses[label] == 1), project or "no folder")
        for project, labels in wanted.items()
    }


def _endings(project: str) -> list[str]:
    """For ~/work/api, these are api, work/api and ~/work/api."""
    parts = PurePath(_place(project)).parts
    return [str(PurePath(*parts[start:])) for start in reversed(range(len(parts)))]


def _place(project: str) -> str:
    """Shortens a home folder to ~, because its name identifies a person and not a project."""
    return re.sub(r"^/(home|Users)/[^/]+", "~", project) or "no folder"


class _Names:
    """What the page calls each session and project."""

    def __init__(self, report: Report) -> None:
        projects = {each.project for each in report.projects}
        projects |= {each.project for each in report.timelines}
        self.folders = _labels(projects, _endings)
        self.places = _labels(projects, lambda project: [_place(project)])
        self.titles = {s.session: s.given_name or short_id(s.session) for s in report.sessions}


def render_page(report: Report) -> str:
    audit, measure, names = report.audit, Measure.suiting(report.lost), _Names(report)
    steps, folded_steps = _steps(report, measure)
    units = LimitUnits(percent_per_usd=report.percent_per_usd)
    # Another client's waste does not come out of a Claude subscription.
    is_all_claude = all(group.client == CLAUDE_CODE.name for group in audit.causes)
    return render(
        "report.html",
        time=report.time,
        report=report,
        audit=audit,
        realised=report.realised,
        measure=measure,
        names=names,
        days=day_span(audit.start, audit.end),
        steps=steps,
        folded_steps=folded_steps,
        fix=lambda waste: _fix(waste, report.recommendation),
        wasted_share=share_of_limit(audit.waste_usd, units) if is_all_claude else None,
        saved_share=report.realised and share_of_limit(report.realised.totals.net_usd, units),
        waste_charts=_waste_charts(report, names, measure) if report.waste else [],
        savings_chart=_savings_chart(report.realised) if report.realised else None,
        session_table=_session_table(report, names, measure),
        project_table=_project_table(report.projects, names, measure),
        session_charts=list(map(session_chart, report.timelines)),
        lifetime=lambda agent: _lifetime(agent, report.recommendation),
        agent_name=agent_name,
        cause_name=cause_name,
        colour_of=colour_of,
        band_name=_band_name,
        BILL_PARTS=BILL_PARTS,
        ENDINGS=ENDINGS,
    )


def _steps(report: Report, measure: Measure) -> tuple[list[Entry], list[Entry]]:
    """The steps to show, and those to fold away.

    A step for a large part of the waste shows even if it promises no saving, as with expiry.
    """
    large = LARGE_SHARE * (measure.of(report.lost) or 0)
    expired = {each.client: each.causes.get(Cause.EXPIRED) for each in report.agents}
    shown: list[Entry] = []
    folded: list[Entry] = []
    for rank, action in enumerate(report.actions):
        entry, lost = describe(action, report.recommendation), action.lost
        is_shown = rank < MOST_STEPS or (lost and (measure.of(lost) or 0) >= large)
        if action.rule == KEEP_WARM:
            is_shown, lost = True, expired.get(action.client)
            entry = entry._replace(note=WHY_NOT_ALL_EXPIRY if lost and entry.amount else "")
        if lost:
            what = "Expiry" if action.rule == KEEP_WARM else "This"
            wasted = f"{what} wasted {measure.words(lost)} in the whole period."
            entry = entry._replace(note=f"{wasted} {entry.note}")
        (shown if is_shown else folded).append(entry)
    return shown, folded


def _fix(waste: Waste, advised: Recommendation | None) -> str:
    """The recommendation settles what to do about its own client's expiries."""
    is_expiry = waste.cause is Cause.EXPIRED
    if not (is_expiry and advised and advised.is_judged and advised.client == waste.client):
        return waste.fix
    if advised.advised.ttl == "1h" != advised.present.ttl:
        return what_to_do(advised)
    return "Before a long break, /compact. Keeping warm pays only for the shorter ones."


def _lifetime(agent: ClientTotal, advised: Recommendation | None) -> str:
    """Which cache lifetime the reader has, and which they should have where that is known."""
    if advised and advised.client == agent.client and advised.is_judged:
        now, best = (
            "warmline's pick for each session" if setup.ttl == AUTO else setup.ttl
            for setup in (advised.present, advised.advised)
        )
        should = "With warmline on, it should" if advised.advised.is_on else "It should"
        return f"{now}. Keep it." if now == best else f"{now}. {should} be {best}."
    if agent.ttl_s:
        command = f"`warmline backtest --client {agent.client}`"
        return f"{duration(agent.ttl_s)} with {agent.model}. {command} says which is best."
    return "not on record." if agent.lifetimes_s else "the provider promises none."


def _waste_charts(report: Report, names: _Names, measure: Measure) -> list[Chart]:
    """The waste over time by agent, if there are several, and then by cause."""
    clients = {each.session: agent_name(each.client) for each in report.sessions}

    def chart(title: str, field: str, series: Mapping[Any, Series]) -> Chart:
        amounts = []
        for period in report.waste:
            lost, session = getattr(period, field), period.session
            values = [(key in lost and measure.of(lost[key])) or 0 for key in series]
            note = f"Costliest session: {names.titles[session]} ({clients[session]})"
            amounts.append(Amounts(period.start, values, note))
        span = (report.audit.start or 0, report.audit.end or 0)
        return over_time(title, measure, list(series.values()), amounts, span)

    causes = {
        cause: Series(cause_name(cause), colour_of(cause), measure.words(lost))
        for cause, lost in report.causes.items()
    }
    agents = {
        each.client: Series(agent_name(each.client), each.client, measure.words(each.lost))
        for each in report.agents
    }
    if len(agents) == 1:
        return [chart(f"{agent_name(*agents)}'s waste by cause", "causes", causes)]
    return [
        chart("Waste by agent", "clients", agents),
        chart("All agents' waste by cause", "causes", causes),
    ]


def _savings_chart(realised: Realised) -> Chart:
    balances = [(each.start, each.saved_usd, each.spent_usd) for each in realised.balances]
    return savings_chart(balances, (realised.start, realised.end))


def _amount_columns(measure: Measure) -> list[Column]:
    return [
        Column("Requests", "number", "laptop"),
        Column("From cache", "share", "laptop"),
        Column("Collapses", "number", "laptop"),
        Column("Bill", "dollars", "tablet"),
        Column(measure.heading, measure.unit),
    ]


def _amounts(row: Total, measure: Measure) -> list[Cell]:
    return [row.requests, row.hit_ratio, row.lost.collapses, row.bill_usd, measure.of(row.lost)]


def _session_table(report: Report, names: _Names, measure: Measure) -> Table:
    columns = [
        Column("Session"),
        Column("Agent"),
        Column("Project"),
        Column("Started", "date", "tablet"),
        Column("Costliest cause", needs="tablet"),
        *_amount_columns(measure),
    ]
    rows: list[list[Cell]] = [
        [
            names.titles[each.session],
            agent_name(each.client),
            names.folders[each.project],
            local_time(each.start, "%Y-%m-%d"),
            each.cause_title,
            *_amounts(each, measure),
        ]
        for each in report.sessions
    ]
    keywords = [
        [each.session, *(names.places[one] for one in each.projects), *map(str, each.days[1:])]
        + ([cause_name(each.cause)] if each.cause else [])
        for each in report.sessions
    ]
    charts = {each.session: f"session-{n}" for n, each in enumerate(report.timelines, 1)}
    links = {n: charts[s.session] for n, s in enumerate(report.sessions) if s.session in charts}
    return Table("sessions", columns, rows, links, keywords=keywords)


def _project_table(projects: list[ProjectTotal], names: _Names, measure: Measure) -> Table:
    columns = [Column("Project"), Column("Agents"), Column("Costliest cause", needs="tablet")]
    columns += _amount_columns(measure)
    rows: list[list[Cell]] = [
        [
            names.places[each.project],
            ", ".join(map(agent_name, each.clients)),
            each.leading.title if each.leading else None,
            *_amounts(each, measure),
        ]
        for each in projects
    ]
    keywords = [list(map(agent_name, each.clients)) for each in projects]
    return Table("projects", columns, rows, leads_to="sessions", keywords=keywords)


def _band_name(band: GapBand) -> str:
    if band.up_to_s is None:
        return f"over {duration(band.over_s)}"
    start = f"{duration(band.over_s)} to" if band.over_s else "up to"
    return f"{start} {duration(band.up_to_s)}"
