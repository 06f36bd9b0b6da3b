"""Lays a team's totals out as charts and tables, for `templates/team.html`."""

from warmline.analysis.realised import TeamReport, TeamTotal
from warmline.views.report import figures
from warmline.views.terminal import day_span
from warmline.wording.collapses import cause_name
from warmline.wording.quantities import dollars


def render_team_page(report: TeamReport) -> str:
    total = report.total
    has_savings = total.beats or total.compactions or total.ttl_usd
    tables = {
        "Users": _table("users", "Name", report.users),
        "Repositories": _table("repositories", "Repository", report.repositories),
        "Services": _table("services", "Service", report.services),
        "Agents": _table(
            "agents", "Agent", {figures.agent_name(c): t for c, t in report.clients.items()}
        ),
    }
    return figures.render(
        "team.html",
        time=report.time,
        report=report,
        total=total,
        days=day_span(report.start, report.end),
        waste_chart=_waste_chart(report) if total.waste_usd else None,
        savings_chart=_savings_chart(report) if has_savings else None,
        tables={heading: table for heading, table in tables.items() if table.rows},
        cause_name=cause_name,
    )


def _waste_chart(report: TeamReport) -> figures.Chart:
    causes, span = report.causes, (report.start, report.end)
    series = [
        figures.Series(cause_name(each), each, dollars(causes[each].waste_usd)) for each in causes
    ]
    amounts = [
        figures.Amounts(period.start, [period.waste_usd.get(each, 0) for each in causes])
        for period in report.periods
    ]
    return figures.over_time("All agents' waste by cause", figures.DOLLARS, series, amounts, span)


def _savings_chart(report: TeamReport) -> figures.Chart:
    balances = [
        (each.start, (each.total.saved_usd or 0) + each.total.ttl_usd, each.total.beats_usd or 0)
        for each in report.periods
    ]
    return figures.savings_chart(balances, (report.start, report.end))


def _table(noun: str, heading: str, totals: dict[str, TeamTotal]) -> figures.Table:
    columns = [
        figures.Column(heading),
        figures.Column("Requests", "number", "tablet"),
        figures.Column("Collapses", "number", "tablet"),
        figures.Column("Beats", "number", "tablet"),
        figures.Column("Bill", "dollars", "tablet"),
        figures.Column("Net saving", "dollars"),
        figures.Column("Wasted", "dollars"),
    ]
    rows: list[list[figures.Cell]] = [
        [name, t.requests, t.collapses, t.beats, t.bill_usd, t.net_usd, t.waste_usd]
        for name, t in totals.items()
    ]
    return figures.Table(noun, columns, rows)
