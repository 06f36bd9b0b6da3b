"""Finds the budget or rate limit that has stopped beats."""

from math import inf
from sqlite3 import Connection

from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.engine.budget import budget_day, team_days
from warmline.store import ledger
from warmline.store.grants import find_grant
from warmline.store.settings import load_settings


def team_outage(db: Connection, now: float) -> Decision | None:
    """The stop that comes of today's last try at the team's database, if that failed."""
    grant = find_grant(db, min(team_days(now)))
    if grant and grant.problem and load_settings()["team_daily_budget_usd"] is not None:
        return Decision(Action.STOP, Reason.OVER_BUDGET, detail=grant.problem, is_team_budget=True)
    return None


def limit_reached(db: Connection, since: float, now: float) -> ledger.LoggedDecision | None:
    """The latest stop at a budget or a rate limit, unless that limit has reset."""
    where = "time >= ? AND json_extract(decision, '$.reason') IN (?, ?) ORDER BY id DESC LIMIT 1"
    found = ledger.decisions_where(db, where, since, Reason.OVER_BUDGET, Reason.NEAR_RATE_LIMIT)
    return next((each for each in found if _holds(each, now)), None)


def _holds(logged: ledger.LoggedDecision, now: float) -> bool:
    stop = logged.decision
    if stop.window:
        return now < (stop.window.resets_at or inf)
    if stop.is_team_budget:  # one with a detail was an outage, which `team_outage` follows
        return not stop.detail and logged.time >= min(team_days(now))
    return logged.time >= budget_day(now)[0]
