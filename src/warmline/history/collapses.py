"""Explains and prices shortfalls and rebuilds, allowing for the beats that came before them."""

import time
from bisect import bisect_left
from collections.abc import Iterable

from msgspec import Struct

from warmline.core.collapse import Basis, Cause, Shortfall, Suspect
from warmline.core.request import Request
from warmline.core.thread import Beat, BeatMark, BeatOutcome
from warmline.providers.registry import PriceBook, explain_shortfall
from warmline.wording.collapses import evidence


class Collapse(Struct, frozen=True, gc=False):
    session: str
    thread: str
    time: float
    cause: Cause
    lost_tokens: int
    cost_usd: float | None
    evidence: str
    basis: Basis
    suspects: tuple[Suspect, ...]
    likely_cause: Cause | None
    project: str
    model: str
    read_tokens: int
    gap_s: float
    ttl_s: int | None
    client: str = ""
    version: str | None = None
    is_likely: bool = False  # it looks expired, but the provider promises no lifetime


class Rebuild(Struct, frozen=True, gc=False):
    session: str
    thread: str
    time: float
    reason: str  # "first_request" or "compaction"
    written_tokens: int
    cost_usd: float | None


class Beats:
    """Beats from the ledger, by session and thread. They must be given in order of time."""

    def __init__(self, beats: Iterable[Beat | BeatMark] = ()) -> None:
        self.by_thread: dict[tuple[str, str], list[Beat | BeatMark]] = {}
        for beat in beats:
            self.by_thread.setdefault((beat.session, beat.thread), []).append(beat)

    def between(self, session: str, thread: str, start: float, end: float) -> list[Beat | BeatMark]:
        beats = self.by_thread.get((session, thread))
        if not beats:
            return []
        first, last = (bisect_left(beats, at, key=lambda beat: beat.time) for at in (start, end))
        return beats[first:last]

    def last_hit_at(self, shortfall: Shortfall) -> float | None:
        request, previous = shortfall.request, shortfall.previous
        if not self.by_thread:
            return None
        hits = (
            beat.time
            for line in {(previous.session, previous.thread), (request.session, request.thread)}
            for beat in self.between(*line, previous.start, request.start)
            if beat.outcome is BeatOutcome.HIT
        )
        return max(hits, default=None)


def collapse_of(shortfall: Shortfall, beats: Beats, prices: PriceBook) -> Collapse:
    request, previous = shortfall.request, shortfall.previous
    new_day = time.localtime(previous.start)[:3] != time.localtime(request.start)[:3]
    beaten_at = beats.last_hit_at(shortfall)
    why = explain_shortfall(shortfall, beaten_at, new_day)
    return Collapse(
        request.session,
        request.thread,
        request.start,
        why.cause,
        shortfall.lost_tokens,
        _cost_usd(shortfall.lost_tokens, request, prices),
        evidence(shortfall, why, beaten_at),
        why.basis,
        why.suspects,
        why.likely_cause,
        request.project,
        request.first_model,
        request.usage.cache_read,
        round(request.start - previous.start, 3),
        previous.ttl_s,
        request.client,
        request.version,
        bool(why.proofs) and why.proofs[0].is_likely,
    )


def rebuild_of(request: Request, prices: PriceBook) -> Rebuild:
    written = request.usage.cache_write
    reason = "compaction" if request.after_compact else "first_request"
    cost_usd = _cost_usd(written, request, prices)
    return Rebuild(request.session, request.thread, request.start, reason, written, cost_usd)


def _cost_usd(tokens: int, request: Request, prices: PriceBook) -> float | None:
    price = prices.price_of(request)
    return round(price.overpaid_usd(tokens, request.usage), 6) if price else None
