"""How much of a team's budget this machine should hold."""

from sqlite3 import Connection

from msgspec import Struct

from warmline.core import beat_cost
from warmline.core.reasons import COMPACTING
from warmline.engine.situations import Situations
from warmline.store import threads

AHEAD_S = 90  # a beat's worst case is asked for this long before the beat is due
# What a machine holds is lost to the team if it dies, so it takes only these parts of what is
# free: the first for beats that are due, and the second to see it through an outage.
DUE_SHARE = 1 / 4
SPARE_SHARE = 1 / 20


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
    situations = Situations(db, now, heeds_team=False)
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
