"""Lays a report out as charts, tables and sentences, for `templates/report.html`."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import PurePath

from warmline.analysis.audit import Group
from warmline.analysis.realised import Realised
from warmline.analysis.report import GapBand, Report, SessionTotal
from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.clients.registry import CLIENTS
from warmline.core.limits import LimitUnits
from warmline.core.thread import Return
from warmline.views.advice import advice, waste_title
from warmline.views.recommendation import sentences
from warmline.views.report.figures import (
    Amounts,
    Cell,
    Chart,
    Column,
    Measure,
    Series,
    Table,
    over_time,
)
from warmline.views.report.session_chart import session_chart
from warmline.views.report.shell import render
from warmline.views.terminal import day_span, local_time
from warmline.wording.collapses import cause_name
from warmline.wording.decisions import share_of_limit
from warmline.wording.quantities import dollars, duration, short_id

ENDINGS = {
    Return.HIT: "Came back to a cache that beats had kept warm",
    Return.EARLY: "Came back before a beat was needed",
    Return.MISSED: "Came back, but lost the cache for another reason",
    Return.COMPACTED: "Came back after warmline had compacted the session",
    Return.LATE: "Came back after the beats had stopped",
    None: "Not back so far",
}


def place_labels(projects: set[str]) -> dict[str, str]:
    """Each project's path, with ~ for a home folder."""
    return _labels(projects, lambda project: [_place(project)])


def folder_labels(projects: set[str]) -> dict[str, str]:
    """The shortest end of each project's path."""
    return _labels(projects, _endings)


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


def render_page(report: Report) -> str:
    audit, measure = report.audit, Measure.suiting(report.audit.toll)
    projects = {group.name for group in audit.groups}
    projects |= {each.project for each in report.sessions}
    projects |= {each.project for each in report.timelines}
    folders = folder_labels(projects)
    titles = {each.session: each.given_name or short_id(each.session) for each in report.sessions}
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
        days=day_span(audit.start, audit.end),
        recommendation=sentences(report.recommendation) if report.recommendation else [],
        wasted_share=share_of_limit(audit.toll.cost_usd, units) if is_all_claude else None,
        saved_share=report.realised and share_of_limit(report.realised.totals.net_usd, units),
        waste_chart=_waste_chart(report, titles, measure) if report.waste else None,
        savings_chart=_savings_chart(report.realised) if report.realised else None,
        session_table=_session_table(report, titles, folders, measure),
        project_table=_project_table(audit.groups, place_labels(projects), measure),
        session_charts=list(map(session_chart, report.timelines)),
        titles=titles,
        folders=folders,
        advice=advice,
        cause_name=cause_name,
        group_name=waste_title,
        band_name=_band_name,
        ENDINGS=ENDINGS,
    )


def _waste_chart(report: Report, titles: dict[str, str], measure: Measure) -> Chart:
    totals = measure.by_cause(report.causes)
    causes = sorted(totals, key=lambda cause: -totals[cause])
    amounts = []
    for period in report.waste:
        lost = measure.by_cause(period.causes)
        note = f"Costliest session: {titles[period.session]}"
        amounts.append(Amounts(period.start, [lost.get(cause, 0) for cause in causes], note))
    return over_time(
        "Waste by cause",
        measure.unit,
        [Series(cause_name(c), c, measure.words(report.causes[c])) for c in causes],
        amounts,
        (report.audit.start or 0, report.audit.end or 0),
        peak_word="Worst",
        words=measure.format,
    )


def _savings_chart(realised: Realised) -> Chart:
    totals = realised.totals
    return over_time(
        "Saved and spent",
        "dollars",
        [
            Series("saved", "gain", dollars(totals.saved_usd + totals.ttl_usd)),
            Series("spent on beats", "warm", dollars(totals.spent_usd)),
        ],
        [Amounts(each.start, [each.saved_usd, -each.spent_usd]) for each in realised.balances],
        (realised.start, realised.end),
        total_name="Net",
        peak_word="Best",
        words=dollars,
    )


def _amount_columns(measure: Measure) -> list[Column]:
    return [
        Column("Requests", "number", is_optional=True),
        Column("From cache", "share", is_optional=True),
        Column("Collapses", "number", is_optional=True),
        Column("Bill", "dollars"),
        Column(measure.heading, measure.unit),
    ]


def _amounts(row: Group | SessionTotal, measure: Measure) -> list[Cell]:
    return [row.requests, row.hit_ratio, row.toll.collapses, row.bill_usd, measure.of(row.toll)]


def _session_table(
    report: Report, titles: dict[str, str], folders: dict[str, str], measure: Measure
) -> Table:
    is_mixed = len({each.client for each in report.sessions}) > 1
    columns = [
        Column("Session"),
        Column("Project"),
        *[Column("Client", is_optional=True)] * is_mixed,
        Column("Started", "date", is_optional=True),
        Column("Costliest cause", is_optional=True),
        *_amount_columns(measure),
    ]
    rows = [
        [
            titles[each.session],
            folders[each.project],
            *[CLIENTS[each.client].title] * is_mixed,
            local_time(each.start, "%Y-%m-%d"),
            cause_name(each.cause) if each.cause else None,
            *_amounts(each, measure),
        ]
        for each in report.sessions
    ]
    charts = {each.session: f"session-{n}" for n, each in enumerate(report.timelines, 1)}
    links = {n: charts[s.session] for n, s in enumerate(report.sessions) if s.session in charts}
    return Table("sessions", columns, rows, len(columns) - 1, links)


def _project_table(groups: list[Group], places: dict[str, str], measure: Measure) -> Table:
    columns = [Column("Project"), *_amount_columns(measure)]
    rows = [[places[group.name], *_amounts(group, measure)] for group in groups]
    return Table("projects", columns, rows, len(columns) - 1)


def _band_name(band: GapBand) -> str:
    if band.up_to_s is None:
        return f"over {duration(band.over_s)}"
    start = f"{duration(band.over_s)} to" if band.over_s else "up to"
    return f"{start} {duration(band.up_to_s)}"
