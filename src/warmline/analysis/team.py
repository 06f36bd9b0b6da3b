"""A team's totals, as export/team.py reads them from its database."""

from msgspec import Struct
from msgspec.structs import replace

from warmline.core.collapse import Cause


class TeamTotal(Struct, frozen=True):
    """The columns of the database's views, in their order. None is a sum with no known price."""

    requests: int
    bill_usd: float | None
    collapses: int
    lost_tokens: int
    waste_usd: float | None
    beats: int
    beats_usd: float | None
    saved_usd: float | None
    net_usd: float | None
    unpriced: int
    compactions: int
    ttl_usd: float


class TeamPeriod(Struct, frozen=True):
    start: float
    total: TeamTotal
    waste_usd: dict[Cause, float]


class TeamReport(Struct, frozen=True, kw_only=True):
    time: float
    start: float
    end: float
    is_narrowed: bool
    total: TeamTotal
    users: dict[str, TeamTotal]  # a host stands in where its rows name no user
    repositories: dict[str, TeamTotal]  # a folder stands in where it has no remote
    clients: dict[str, TeamTotal]
    causes: dict[Cause, TeamTotal]
    periods: list[TeamPeriod]  # local days, or hours if the span is short; none is empty


def without_names(report: TeamReport) -> TeamReport:
    def numbered(noun: str, totals: dict[str, TeamTotal]) -> dict[str, TeamTotal]:
        return {f"{noun} {number}": total for number, total in enumerate(totals.values(), 1)}

    users, repositories = report.users, report.repositories
    return replace(
        report, users=numbered("user", users), repositories=numbered("repository", repositories)
    )
