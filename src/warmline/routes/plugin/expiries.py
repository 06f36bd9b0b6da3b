"""Why no beat covered a break, and whether a hold would have."""

from msgspec import Struct

from warmline.core.cold_return import hold_cost
from warmline.core.limits import HOLD_RATE_LIMIT_PERCENT
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.engine.transaction import Transaction
from warmline.store import ledger
from warmline.store.controls import controls

# The reasons for stopping that a hold overrides.
_HOLD_OVERRIDES = (
    Reason.NOT_WORTH_IT,
    Reason.SPENT_A_REWRITE,
    Reason.LOSING_MONEY,
    Reason.OUTLIVES_TTL,
    Reason.FREE_WRITES,
    Reason.KEEPS_MISSING,
    Reason.COMPACTS_SOON,
    Reason.NEAR_RATE_LIMIT,
    Reason.OUTSIDE_HOURS,
    Reason.MOST_BEATS,
    Reason.IDLE_TOO_LONG,
    Reason.TOO_SMALL,
)


class Expiry(Struct, frozen=True):
    at: float
    away_s: float
    has_slept: bool
    stop: Decision | None  # what stood as the cache ended; None if a beat was planned
    held_until: float | None  # the end of a hold that reached into this break
    hold_usd: float | None  # the cost of covering the rest of the break, if a hold could have


def expiry_of(work: Transaction, thread: Thread, back_at: float, has_slept: bool) -> Expiry:
    """`thread` is as it stood before its return."""
    where = "(session, thread) = (?, ?) AND +time < ? ORDER BY id DESC LIMIT 1"
    logged = ledger.decisions_where(work.db, where, thread.session, thread.name, thread.expires_at)
    stop = next((each.decision for each in logged if each.decision.action is Action.STOP), None)
    orders = controls(work.db, thread.requested_at)
    order = next((o for o in orders if o.target.covers(thread.session, thread.project)), None)
    is_full = stop and stop.window and stop.window.percent >= HOLD_RATE_LIMIT_PERCENT
    could_hold = stop and stop.reason in _HOLD_OVERRIDES and not is_full and not has_slept
    return Expiry(
        at=thread.expires_at,
        away_s=back_at - thread.requested_at,
        has_slept=has_slept,
        stop=stop,
        held_until=order.until if order else None,
        hold_usd=hold_cost(thread, work.situations.of(thread), back_at).usd if could_hold else None,
    )
