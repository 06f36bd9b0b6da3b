"""The daily budget: which day it is, what has been spent in it, and what is reserved.

A team's budget comes under the same rule. This machine's part of it is a grant in the ledger, which
export/granter.py keeps up, and the budget in force is whichever of the two leaves less.
"""

import os
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cache
from sqlite3 import Connection
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from warmline.core import beat_cost, timing
from warmline.core.cache import Price
from warmline.core.limits import Spending
from warmline.core.thread import Beat, BeatState, Thread
from warmline.store import ledger
from warmline.store.settings import lower
from warmline.store.threads import Grant, find_grant

MACHINE_ZONE_PATH = "/etc/localtime"
# Of the budget, for the callers' shares. The rest is for one that has had no beat yet.
SHARED_PART = 0.8


@cache
def machine_zone() -> tzinfo:
    """The zone that all sessions share, whatever their own TZ. Without the file, that is UTC."""
    if not os.path.exists(MACHINE_ZONE_PATH):
        return UTC
    with open(MACHINE_ZONE_PATH, "rb") as file:
        return ZoneInfo.from_file(file)


def budget_day(at: float) -> tuple[float, float]:
    """The start and the end of the budget's day that holds this time."""
    start = datetime.combine(datetime.fromtimestamp(at, machine_zone()), time(), machine_zone())
    return start.timestamp(), (start + timedelta(days=1)).timestamp()


def team_days(now: float) -> set[float]:
    """The starts of the UTC days in which a beat that is booked now may leave."""
    return {at // timing.DAY_S * timing.DAY_S for at in (now, now + timing.ANSWER_WAIT_S)}


class Budget:
    """The sums for one transaction. They are read once, and then follow each change to a beat."""

    def __init__(self, db: Connection, now: float, team_usd: float | None = None) -> None:
        self._db, self._lost_before = db, now - timing.ANSWER_WAIT_S
        # A beat that is booked just before midnight can leave just after it.
        days = sorted({budget_day(now), budget_day(now + timing.ANSWER_WAIT_S)})
        self._spent_usd = max(ledger.spent_usd(db, *day, self._lost_before) for day in days)
        self._reserves_usd = ledger.reserves_usd(db, self._lost_before, days[-1][1])
        self.reserved_usd = sum(self._reserves_usd.values())
        self._day_start, self._by_caller = days[0][0], dict[str, float]()
        self._grant: Grant | None = None
        if team_usd is not None:
            grants = (
                find_grant(db, day) or Grant(day, unclaimed_usd=team_usd) for day in team_days(now)
            )
            # The machine's day may not be the team's, so `usd` is restated for the machine's.
            self._grant = min(
                (
                    replace(each, usd=each.usd - self.spent_on(each.day) + self._spent_usd)
                    for each in grants
                ),
                key=lambda each: each.usd,
            )

    def spent_on(self, team_day: float) -> float:
        return ledger.spent_usd(self._db, team_day, team_day + timing.DAY_S, self._lost_before)

    def standing(
        self, thread: Thread, price: Price, own_usd: float | None
    ) -> tuple[float | None, Spending]:
        """The budget in force for a thread, and what is taken from it apart from its own beat."""
        reserved_usd = self.reserved_usd
        reserved_usd -= self._reserves_usd.get(thread.beat.id, 0) if thread.beat else 0
        spending = Spending(self._spent_usd, reserved_usd, len(self._reserves_usd))
        if (grant := self._grant) is None or (own_usd is not None and own_usd <= grant.usd):
            return own_usd, spending
        senders = (thread, beat_cost.as_compaction(thread))
        worst_usd = max(beat_cost.worst_usd(each, price) for each in senders)
        budget_usd = grant.usd
        if thread.beat is None and worst_usd > grant.usd - self._spent_usd:
            # What may yet be granted counts as reserved, so the beat waits for it.
            budget_usd = lower(own_usd, grant.usd + grant.unclaimed_usd)
        return budget_usd, replace(
            spending,
            reserved_usd=reserved_usd + (budget_usd - grant.usd),
            is_teams=budget_usd != own_usd,
            team_problem=grant.problem or "",
        )

    def has_spent_share(self, caller: str, budget_usd: float) -> bool:
        """A proxy's caller may always spend its share, and beyond that up to what is left."""
        if not self._by_caller:
            self._by_caller = ledger.spent_by_caller(self._db, self._day_start)
        spent_usd = self._by_caller.setdefault(caller, 0)
        share_usd = SHARED_PART * budget_usd / len(self._by_caller)
        return spent_usd > max(share_usd, budget_usd - self._spent_usd)

    def follow(self, beat: Beat, is_deleted: bool) -> bool:
        """Take in a beat that was written. False if the sums must be read again."""
        was_reserved = beat.id in self._reserves_usd
        self.reserved_usd -= self._reserves_usd.pop(beat.id, 0)
        if beat.is_pending and not is_deleted:
            self._reserves_usd[beat.id] = beat.budget_usd
            self.reserved_usd += beat.budget_usd
            return True
        if beat.state in (BeatState.ANSWERED, BeatState.LOST):
            self._spent_usd += beat.budget_usd
            if beat.caller in self._by_caller:
                self._by_caller[beat.caller] += beat.budget_usd
        return was_reserved
