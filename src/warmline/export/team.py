"""Reads a team's totals. The server does the sums, so memory here does not grow with the team."""

from collections import defaultdict
from typing import Any

from warmline.analysis.periods import Periods
from warmline.analysis.team import TeamPeriod, TeamReport, TeamTotal
from warmline.core.collapse import Cause
from warmline.errors import WarmlineError
from warmline.export.schema import TOTALS
from warmline.export.server import Server
from warmline.history.reader import Scope, is_in
from warmline.store.ledger import records

_LATEST = 2**37  # PostgreSQL's times have an end
_NAMES = "SELECT DISTINCT project, repository FROM warmline.events"
_PICKED = """
    FROM warmline.events WHERE time >= to_timestamp(%s) AND time < to_timestamp(%s)
    AND (%s = '' OR ARRAY[project, repository] && %s::text[]) AND %s IN ('', client)"""
# A cause that this version does not know counts as unexplained.
_GROUPED = f"""
SELECT person, place, agent, period, known_cause, {TOTALS} FROM (
    SELECT kind, tokens, usd, coalesce(user_name, host) AS person,
        coalesce(repository, project) AS place, coalesce(client, 'unknown') AS agent,
        width_bucket(date_part('epoch', time), %s::float8[]) AS period,
        CASE WHEN kind != 'collapse' THEN '' WHEN cause = ANY(%s) THEN cause
            ELSE '{Cause.UNEXPLAINED}' END AS known_cause
    {_PICKED}
) AS picked
GROUP BY GROUPING SETS ((), person, place, agent, period, known_cause, (period, known_cause))
ORDER BY waste_usd DESC NULLS LAST"""


def read_team(server: Server, scope: Scope, client: str, now: float) -> TeamReport:
    names = server.rows(_NAMES) if scope.project else []
    wanted = [name for pair in names for name in pair if name and is_in(name, scope.project)]
    values = (scope.since, min(scope.until, _LATEST), scope.project, wanted, client)
    is_narrowed = scope != Scope() or bool(client)
    ((first, last),) = server.rows(f"SELECT min(time), max(time) {_PICKED}", *values)
    if first is None:
        raise WarmlineError(
            "Nothing in the team's database matches. Widen --since, --until, --project or --client."
            if is_narrowed
            else "The team's database is empty. `warmline export --postgres` fills it."
        )
    starts = Periods(first.timestamp(), last.timestamp()).starts
    rows = server.rows(_GROUPED, starts, [cause.value for cause in Cause], *values)
    groups: dict[str, dict[Any, TeamTotal]] = defaultdict(dict)
    waste_usd: dict[int, dict[Cause, float]] = defaultdict(dict)
    for person, place, agent, period, cause, *sums in rows:
        (total,) = records(TeamTotal, [sums])
        # A row has None for each key that it is not grouped by.
        keys = {"user": person, "place": place, "client": agent, "period": period, "cause": cause}
        name = next((name for name, key in keys.items() if key is not None), "all")
        if period is None or cause is None:
            groups[name][keys.get(name)] = total
        elif cause:
            waste_usd[period][Cause(cause)] = total.waste_usd or 0
    return TeamReport(
        time=now,
        start=first.timestamp(),
        end=last.timestamp(),
        is_narrowed=is_narrowed,
        total=groups["all"][None],
        users=groups["user"],
        repositories=groups["place"],
        clients=groups["client"],
        causes={Cause(cause): total for cause, total in groups["cause"].items() if cause},
        periods=[
            TeamPeriod(starts[number - 1], total, waste_usd[number])
            for number, total in sorted(groups["period"].items())
        ],
    )
