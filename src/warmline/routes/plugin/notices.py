"""What a live session is told: that a turn collapsed and why, and what a cold send would cost."""

from msgspec import Struct
from msgspec.structs import replace

from warmline.clients.claude_code.behaviour import CLIENT_CHANGES, SUMMARY_TOKENS
from warmline.core.cache import Price, is_miss
from warmline.core.cold_return import cold_return_usd, hold_cost
from warmline.core.collapse import Basis, Collapse, Field, find_shortfall
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.request import MAIN, Preceding, Request, Usage
from warmline.core.savings import USUAL_HEAD_TOKENS
from warmline.core.thread import Thread
from warmline.engine.transaction import Transaction
from warmline.providers.registry import PriceBook, collapse_of
from warmline.routes.plugin.messages import ClientCache
from warmline.store import ledger
from warmline.store.controls import controls
from warmline.store.threads import choice_in_force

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

RUN_LENGTH = 2  # this many collapses in a row are mentioned, however cheap
_HALT_EVENTS: dict[Reason | None, int] = {
    Reason.COMPACTED: Preceding.COMPACTION,
    Reason.CLOSED: Preceding.RESUME,
}


class Expiry(Struct, frozen=True):
    at: float
    away_s: float
    has_slept: bool
    was_closed: bool
    stop: Decision | None  # what stood as the cache ended; None if a beat was planned
    held_until: float | None  # the end of a hold, if no beat came after it
    hold_usd: float | None  # the cost of covering the rest of the break, if a hold could have
    is_paused: bool  # still, at the return
    ttls_s: tuple[int, int] | None  # warmline's choice and the client's, if that would have lasted


def expiry_of(
    work: Transaction, thread: Thread, back_at: float, has_slept: bool, default_ttl_s: int | None
) -> Expiry:
    """`thread` is as it stood before its return. `default_ttl_s` is the client's own lifetime."""
    last = ledger.last_decision(work.db, thread.session, thread.name, thread.expires_at)
    stop = last if last and last.action is Action.STOP else None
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
        was_closed=thread.halt is Reason.CLOSED or thread.owner.id != work.owner.id,
        stop=stop,
        held_until=held_until if held_until and held_until >= thread.renewed_at else None,
        hold_usd=hold.usd if hold and not hold.early_end else None,
        is_paused=situation.paused,
        ttls_s=(thread.ttl_s, default_ttl_s) if would_last and default_ttl_s else None,
    )


class MissedTurn(Struct, frozen=True):
    """A collapse, with what only the live session knows of it."""

    collapse: Collapse
    change: str  # what the client says has changed, if that is the cause
    is_only_expired: bool
    in_a_row: int = 0  # requests that have missed a warm cache, up to this one
    expiry: Expiry | None = None  # set if `is_only_expired`

    @property
    def starts_a_run(self) -> bool:
        return self.in_a_row == RUN_LENGTH


class ColdSend(Struct, frozen=True):
    """What going on from a cache that is cold from `since` costs more than a warm turn."""

    since: float
    tokens: int
    send_usd: float
    compact_usd: float
    clear_usd: float


def missed_turn(
    before: Thread, request: Request, client_causes: tuple[str, ...], prices: PriceBook
) -> MissedTurn | None:
    """Judge a request as the audit will. The client's own diff stands in for a transcript's."""
    request = replace(request, events=request.events | _HALT_EVENTS.get(before.halt, 0))
    previous = replace(before.request, ttl_s=before.ttl_s if before.is_ttl_known else None)
    changes = [change for name, change in CLIENT_CHANGES.items() if name in client_causes]
    if request.start >= before.expires_at:  # the lifetime may change once the cache is gone
        previous.states_ttl = False
        changes = [change for change in changes if change.field is not Field.TTL]
    if not (shortfall := find_shortfall(previous, request)):
        return None
    shortfall = replace(shortfall, changes=changes or None, is_branch=before.halt is Reason.REWOUND)
    collapse = collapse_of(shortfall, prices, before.renewed_at)
    change = changes[0].what if collapse.basis is Basis.DIFF else ""
    if_just_renewed = collapse_of(shortfall, prices, request.start)
    is_only_expired = (collapse.basis, if_just_renewed.basis) == (Basis.CLOCK, Basis.NONE)
    return MissedTurn(collapse, change, is_only_expired)


def next_cold_send(
    work: Transaction, session: str, cache: ClientCache, next_ttl_s: int
) -> ColdSend | None:
    """`next_ttl_s` is 0 unless a cold request will have another lifetime than the last one had."""
    thread, resumed = work.thread(session, MAIN), cache.resumed
    if resumed and thread and thread.requested_at >= resumed.time:
        resumed = None
    tokens = resumed.tokens if resumed else cache.tokens
    if thread and not is_miss(*sorted([tokens, thread.request.prefix_tokens])):
        tokens = thread.request.prefix_tokens  # the client counts the last reply too
    price = work.settings.prices.price(
        cache.model, prompt_tokens=tokens, at=work.now, fast=cache.is_fast
    )
    if not price or not tokens:
        return None
    if resumed:
        # On a resume the client gives its estimate of a rewrite, but not the TTL behind it.
        errors = {
            abs(price.write_usd(tokens, s) - resumed.write_usd): s for s in price.rules.lifetimes_s
        }
        ttl_s = errors[min(errors)]
        since = max(resumed.time - resumed.idle_s + ttl_s, thread.expires_at if thread else 0)
        return _cold_send(since, tokens, price, ttl_s)
    if not thread or not thread.is_ttl_known or thread.facts.is_working:
        return None
    if thread.halt in (Reason.COMPACTED, Reason.REWOUND, Reason.CLOSED):
        return None  # the next send is of another size
    return _cold_send(
        max(thread.expires_at, thread.kept_until), tokens, price, next_ttl_s or thread.ttl_s
    )


def _cold_send(since: float, tokens: int, price: Price, ttl_s: int) -> ColdSend:
    # The client (2.1.358) sends a compaction the whole conversation, with 5m markers.
    summary_usd = price.cost_usd(Usage(cache_write_short=tokens, output=SUMMARY_TOKENS))
    head_tokens = min(tokens, USUAL_HEAD_TOKENS)
    compact_usd = summary_usd + price.write_usd(head_tokens + SUMMARY_TOKENS, ttl_s)
    warm_usd = price.cost_usd(Usage(cache_read=tokens))
    send_usd = cold_return_usd(tokens, ttl_s, price) or 0
    clear_usd = max(0, price.write_usd(head_tokens, ttl_s) - warm_usd)
    return ColdSend(since, tokens, send_usd, compact_usd - warm_usd, clear_usd)
