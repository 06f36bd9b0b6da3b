"""Why no beat covered a break, and whether a hold would have."""

from msgspec import Struct

from warmline.core.cold_return import hold_cost
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.engine.transaction import Transaction
from warmline.store import ledger
from warmline.store.controls import controls
from warmline.store.ttl_choices import choice_in_force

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
    held_until: float | None  # the end of a hold, if no beat came after it
    hold_usd: float | None  # the cost of covering the rest of the break, if a hold could have
    is_paused: bool  # still, at the return
    ttls_s: tuple[int, int] | None  # warmline's choice and the client's, if that would have lasted


def expiry_of(
    work: Transaction, thread: Thread, back_at: float, has_slept: bool, default_ttl_s: int | None
) -> Expiry:
    """`thread` is as it stood before its return. `default_ttl_s` is the client's own lifetime."""
    where = "(session, thread) = (?, ?) AND +time < ? ORDER BY id DESC LIMIT 1"
    logged = ledger.decisions_where(work.db, where, thread.session, thread.name, thread.expires_at)
    stop = next((each.decision for each in logged if each.decision.action is Action.STOP), None)
    orders = controls(work.db, thread.requested_at)
    order = next((o for o in orders if o.target.covers(thread.session, thread.project)), None)
    is_full = stop and stop.window and stop.window.percent >= stop.hold_percent
    could_hold = stop and stop.reason in _HOLD_OVERRIDES and not is_full and not has_slept
    situation, away_s = work.situations.of(thread), back_at - thread.requested_at
    held_until = order.until if order else None
    hold = hold_cost(thread, situation, back_at) if could_hold else None
    would_last = choice_in_force(thread) and away_s < (default_ttl_s or 0)
    return Expiry(
        at=thread.warm_until if thread.warm_until <= back_at else thread.expires_at,
        away_s=away_s,
        has_slept=has_slept,
        stop=stop,
        held_until=held_until if held_until and held_until >= thread.renewed_at else None,
        hold_usd=hold.usd if hold and not hold.early_end else None,
        is_paused=situation.paused,
        ttls_s=(thread.ttl_s, default_ttl_s) if would_last and default_ttl_s else None,
    )
