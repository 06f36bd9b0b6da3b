"""Keeps each session's status snapshot true, whichever process changed what bears on it.

One session's request or beat can change another's decision. The status line reads the snapshot, and
the plugin asks again when the snapshot's verdict changes, so both agree with `warmline status`.
"""

import msgspec

from warmline.core.cold_return import cold_return_usd
from warmline.core.policy import Decision
from warmline.core.reasons import Reason
from warmline.core.request import MAIN
from warmline.core.thread import Thread
from warmline.engine.situations import SituationReader
from warmline.store import ledger, threads
from warmline.store.status_snapshot import StatusSnapshot, read_snapshot, save_snapshot


def publish_snapshots(situations: SituationReader, changed_sessions: set[str]) -> None:
    db = situations.db
    warm = threads.warm_session_threads(db, situations.now)
    for thread in (each for each in warm if each.is_main and not each.has_ended):
        changed_sessions = changed_sessions - {thread.session}
        _publish(thread, situations)
    for session in changed_sessions:
        if thread_now := threads.find_thread(db, session, MAIN):
            _publish(thread_now, situations)


def publish_collapse(session: str, collapse: dict[str, object]) -> None:
    if snapshot := read_snapshot(session):
        snapshot.collapse = collapse
        save_snapshot(session, snapshot)


def verdict_of(decision: Decision) -> str:
    """All that the line under the prompt says of a decision, in no time zone."""
    percent = decision.window.percent if decision.window else 0
    return f"{decision.reason} {percent:.0f} {(decision.beat_at or 0) // 60:.0f}"


def _publish(thread: Thread, situations: SituationReader) -> None:
    decision, price = situations.decide(thread), situations.price(thread.request)
    before = read_snapshot(thread.session)
    # The end of a session takes the place of every other halt.
    was_compacted = thread.has_ended and before and not before.tokens
    is_compacted = thread.halt is Reason.COMPACTED or was_compacted
    tokens = 0 if is_compacted else thread.request.prefix_tokens
    snapshot = StatusSnapshot(
        model=thread.request.model,
        fast=thread.request.fast,
        tokens=tokens,
        ttl_s=thread.ttl_s,
        expires_at=thread.warm_until,
        cold_return_usd=cold_return_usd(tokens, thread.ttl_s, price),
        next_beat_at=decision.beat_at,
        beats=ledger.totals(situations.db, situations.now, session=thread.session).beats,
        collapse=before and before.collapse,
        verdict=verdict_of(decision),
        ttl_choice=msgspec.to_builtins(threads.choice_in_force(thread)),  # for the plugin
    )
    if snapshot != before:
        save_snapshot(thread.session, snapshot)
