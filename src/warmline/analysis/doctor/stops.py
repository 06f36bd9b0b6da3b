"""Finds the limit that has stopped beats."""

from math import inf
from sqlite3 import Connection

from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.engine.budget import budget_day, team_days
from warmline.store import ledger
from warmline.store.grants import find_grant
from warmline.store.settings import load_settings

_RESETTING = (Reason.OVER_BUDGET, Reason.NEAR_RATE_LIMIT)
# These stop some beats every day, as they are meant to. Doctor names one only if it stops all,
# and the user did not set it.
_ROUTINE = (Reason.TOO_SMALL, Reason.OUTSIDE_HOURS, Reason.MOST_BEATS, Reason.IDLE_TOO_LONG)


def team_outage(db: Connection, now: float) -> Decision | None:
    """The stop that comes of today's last try at the team's database, if that failed."""
    grant = find_grant(db, min(team_days(now)))
    if grant and grant.problem and load_settings()["team_daily_budget_usd"] is not None:
        return Decision(Action.STOP, Reason.OVER_BUDGET, detail=grant.problem, is_team_budget=True)
    return None


def limit_reached(
    db: Connection, since: float, now: float, has_had_beats: bool
) -> ledger.LoggedDecision | None:
    """The latest stop at a limit, unless that limit has been reset or raised."""
    reasons = _RESETTING if has_had_beats else _RESETTING + _ROUTINE
    slots = ", ".join("?" * len(reasons))
    where = (
        f"time >= ? AND json_extract(decision, '$.reason') IN ({slots}) ORDER BY id DESC LIMIT 1"
    )
    found = ledger.decisions_where(db, where, since, *reasons)
    return next((each for each in found if _holds(db, each, now)), None)


def _holds(db: Connection, logged: ledger.LoggedDecision, now: float) -> bool:
    stop = logged.decision
    if stop.reason in _ROUTINE:
        return stop.is_capped
    if stop.window:
        return now < (stop.window.resets_at or inf)
    if stop.is_team_budget:  # one with a detail was an outage, which `team_outage` follows
        return not stop.detail and logged.time >= min(team_days(now))
    day, budget_usd = budget_day(now), load_settings()["daily_budget_usd"]
    needed_usd = ledger.spent_usd(db, *day, now) + (stop.worst_usd or inf)
    return logged.time >= day[0] and budget_usd is not None and needed_usd > budget_usd
