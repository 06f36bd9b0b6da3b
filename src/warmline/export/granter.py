"""Keeps this machine's grant from the team's budget in step with its beats.

Routes start this process, and it ends when no thread is warm. They read the grant from the ledger,
so no turn and no beat waits for the network. The team cannot overspend, whatever is killed:

    a machine's spending and reserves <= its grant in the ledger <= its grant on the server

A grant is raised on the server first, and lowered in the ledger first.
"""

import sys
import time
from contextlib import suppress
from sqlite3 import Connection
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from msgspec import Struct
from msgspec.structs import replace

from warmline.core import beat_cost
from warmline.core.reasons import COMPACTING
from warmline.engine.budget import Budget, team_days
from warmline.engine.processes import granter_sign
from warmline.engine.situations import SituationReader
from warmline.errors import WarmlineError
from warmline.export.background import require_driver
from warmline.store import threads
from warmline.store.controls import announce_change
from warmline.store.database import reading, writing
from warmline.store.paths import home, touch_private
from warmline.store.settings import load_settings
from warmline.store.threads import Grant, find_grant, open_grant, save_grant

if TYPE_CHECKING:
    from warmline.export.server import Server

AHEAD_S = 90  # a beat's worst case is asked for this long before the beat is due
# What a machine holds is lost to the team if it dies, so it takes only these parts of what is
# free: the first for beats that are due, and the second to see it through an outage.
DUE_SHARE = 1 / 4
SPARE_SHARE = 1 / 20
ROUND_S = 2
CALM_S = 60  # between renewals while no beat is due
REST_S_PER_THREAD = 0.002  # a round decides every thread, so with thousands it comes less often


class Demand(Struct, frozen=True):
    """The worst cases of this machine's next beats."""

    due_usd: tuple[float, ...]
    warm_usd: tuple[float, ...]  # of every warm thread, due or not

    def share_usd(self, free_usd: float) -> float:
        """How much to hold, of what the team has neither spent nor granted to other machines."""
        due_usd = _part_usd(self.due_usd, free_usd * DUE_SHARE, free_usd)
        spare_usd = _part_usd(self.warm_usd, free_usd * SPARE_SHARE, free_usd * DUE_SHARE)
        return max(due_usd, spare_usd)


def _part_usd(worst_usd: tuple[float, ...], usual_usd: float, most_usd: float) -> float:
    """Up to the usual part, or more if one beat needs it. Too little for any beat is no use."""
    fitting_usd = [usd for usd in worst_usd if usd <= most_usd]
    # With under twice their worst case in hand, beats leave early in order to take turns.
    wanted_usd = min(2.1 * sum(fitting_usd), usual_usd)
    return max([wanted_usd, *(usd + 1e-9 for usd in fitting_usd)])  # rounding must not undo the fit


def demand(db: Connection, now: float) -> Demand:
    situations = SituationReader(db, now, heeds_team=False)
    due_usd, warm_usd = [], []
    for thread in threads.warm_threads(db, now):
        if thread.halt or now >= thread.expires_at:
            continue
        decision = situations.decide(thread)
        sender = beat_cost.as_compaction(thread) if decision.reason in COMPACTING else thread
        warm_usd.append(worst_usd := beat_cost.worst_usd(sender, situations.price(thread.request)))
        if decision.beat_at and decision.beat_at < now + AHEAD_S:
            due_usd.append(worst_usd)
    return Demand(tuple(due_usd), tuple(warm_usd))


def run() -> None:
    lock = FileLock(touch_private(home() / "granter.lock"), timeout=ROUND_S, mode=0o600)
    with suppress(Timeout), lock:
        granter = Granter()
        while granter.round():
            rest_s = min(REST_S_PER_THREAD * len(granter.wanted.warm_usd), AHEAD_S / 3)
            for _ in range(1 + int(rest_s / ROUND_S)):
                granter_sign().touch()
                time.sleep(ROUND_S)
        granter_sign().unlink(missing_ok=True)


class Granter:
    def __init__(self) -> None:
        self.wanted = Demand((), ())
        self._renewed_at = 0.0

    def round(self) -> bool:
        """Renew the grants if that is called for. False once there is nothing more to do."""
        settings, now, before = load_settings(), time.time(), self.wanted
        if (budget_usd := settings["team_daily_budget_usd"]) is None:
            return False
        with reading() as db:
            self.wanted = wanted = demand(db, now)
        has_news = before.due_usd or len(wanted.warm_usd) != len(before.warm_usd)
        if wanted.due_usd or has_news or not 0 <= now - self._renewed_at < CALM_S:
            self._renewed_at = now
            grants = _renew(settings["postgres"], budget_usd, wanted, now)
            # After an outage there may be something to give back.
            return bool(wanted.warm_usd) or any(each.problem and each.usd for each in grants)
        return True


def _renew(dsn: str, budget_usd: float, wanted: Demand, now: float) -> list[Grant]:
    with writing() as db:  # a new grant's id is saved before the server hears of it
        days = {*team_days(now), *team_days(now + AHEAD_S)}
        grants = [open_grant(db, day, budget_usd) for day in sorted(days)]
    try:
        require_driver()
        from warmline.export.server import connected

        with connected(dsn) as server:
            return [_renew_grant(server, grant, budget_usd, wanted) for grant in grants]
    except WarmlineError as error:
        with writing() as db:
            held = [open_grant(db, grant.day, budget_usd) for grant in grants]
            failed = [replace(grant, unclaimed_usd=0, problem=str(error)) for grant in held]
            for grant in failed:
                _save(db, grant, wanted)
        return failed


def _renew_grant(server: "Server", grant: Grant, budget_usd: float, wanted: Demand) -> Grant:
    with reading() as db:
        spent_usd = Budget(db, time.time()).spent_on(grant.day)
    with server.dividing_budget():
        ours_usd = budget_usd - server.granted_to_others_usd(grant)
        target_usd = spent_usd + wanted.share_usd(ours_usd - spent_usd)
        server.save_grant(grant, on_server_usd := max(grant.usd, target_usd))
    with writing() as db:
        if open_grant(db, grant.day, budget_usd).id != grant.id:
            return grant  # the ledger was replaced, and what the old one spent is not known
        budget = Budget(db, time.time())
        used_usd = budget.spent_on(grant.day) + budget.reserved_usd
        usd = min(on_server_usd, max(target_usd, used_usd))
        _save(db, grant := Grant(grant.day, grant.id, usd, max(0, ours_usd - usd)), wanted)
    if usd < on_server_usd:
        with server.dividing_budget():
            server.save_grant(grant, usd)
    return grant


def _save(db: Connection, grant: Grant, wanted: Demand) -> None:
    """Routes are told only if a thread gains or loses its beat, since all then decide again."""
    spent_usd, before = Budget(db, time.time()).spent_on(grant.day), find_grant(db, grant.day)
    save_grant(db, grant)
    low_usd, high_usd = sorted(
        each.usd + each.unclaimed_usd - spent_usd for each in (before or grant, grant)
    )
    if any(low_usd < usd <= high_usd for usd in wanted.warm_usd):
        announce_change()


if __name__ == "__main__":
    try:
        run()
    except WarmlineError as error:
        sys.exit(str(error))
