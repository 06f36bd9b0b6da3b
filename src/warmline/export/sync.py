"""Brings the team's database up to date with this machine.

Every row has a key that is the same wherever and whenever it is sent, so sending it twice is
harmless. Marks only save work. They live on the server, so a database that is new or restored
from a backup is simply sent what it lacks.
"""

import os
from collections.abc import Iterator
from hashlib import blake2b
from itertools import chain

import msgspec
from msgspec import Struct

from warmline import __version__
from warmline.core.thread import BeatOutcome
from warmline.export.rows import BEATS, REQUESTS, RETURNS, TTL_GAINS, RowMaker, moment, remote_of
from warmline.export.server import BATCH_ROWS, Server
from warmline.history.client import KEY_BYTES
from warmline.history.reader import History
from warmline.history.sources import Source
from warmline.store import ledger_readers
from warmline.store.database import reading
from warmline.store.ledger_readers import Position
from warmline.store.paths import home, write_private


class LedgerMark(Struct, frozen=True):
    scope: str = ""
    position: Position = Position()
    # Unconfirmed beats, each an id and its gap's start. They may yet be settled or cancelled.
    bookings: tuple[tuple[int, float], ...] = ()


def machine_id() -> str:
    """A random id for this machine, because a host name can change or be shared."""
    path = home() / "machine-id"
    if not path.exists():
        write_private(path, os.urandom(16).hex().encode())
    return path.read_bytes().decode(errors="replace")


def send_requests(server: Server, history: History, rows: RowMaker, prices: object) -> int:
    """Send each transcript that differs from its mark. `prices` are the user's overrides."""
    scope, marks, sent = rows.scope, server.marks("transcript"), 0
    stale = [
        (source, name, mark)
        for source in history.sources(scope.since, scope.until, scope.project)
        for name, mark in [_mark(source, rows, prices)]
        if marks.get(name) != mark
    ]
    for batch in _batches(stale):
        with server.transaction():
            requests = chain.from_iterable(rows.of_source(history, source) for source, *_ in batch)
            sent += server.upsert(REQUESTS, requests)
            server.save_marks({name: mark for _, name, mark in batch})
    return sent


def send_ledger(server: Server, rows: RowMaker, now: float) -> tuple[int, int]:
    """Send the ledger's rows since the last export, and the outcomes of its open bookings.

    Returns how many beats and returns were new or had changed.
    """
    with server.transaction():
        stored = server.marks("ledger").get("ledger")
        mark = msgspec.json.decode(stored, type=LedgerMark) if stored else LedgerMark()
        scope = _hash((rows.scope, rows.user_name))
        with reading() as db:
            is_same_ledger = ledger_readers.holds(db, mark.position)
            start = mark.position if is_same_ledger and mark.scope == scope else Position()
            beats = ledger_readers.beats_after(
                db, start, also=[number for number, _ in mark.bookings]
            )
            returns = ledger_readers.returns_after(db, start)
            gains = ledger_readers.ttl_gains_after(db, start)
            position = ledger_readers.position(db)
        # The bookings of a ledger that was set aside are kept, since they may have been billed.
        cancelled = set(mark.bookings) - {(beat.id, beat.gap_start) for beat in beats}
        gone = [(number, moment(start)) for number, start in cancelled] if is_same_ledger else []
        due = [beat for beat in beats if not beat.is_ahead(now)]
        changed = server.withdraw(gone) + server.upsert(BEATS, rows.of_beats(due))
        bookings = tuple((b.id, b.gap_start) for b in beats if b.outcome is BeatOutcome.UNCONFIRMED)
        new_mark = msgspec.json.encode(LedgerMark(scope, position, bookings)).decode()
        server.save_marks({"ledger": new_mark})
        server.upsert(TTL_GAINS, rows.of_ttl_gains(gains))
        return changed, server.upsert(RETURNS, rows.of_returns(returns))


def _mark(source: Source, rows: RowMaker, prices: object) -> tuple[str, str]:
    """A source's name, and a hash of everything that its rows depend on."""
    digest, scope = source.digest, rows.scope
    period = (max(scope.since, digest.start), min(scope.until, digest.end + 1))
    renewals = [rows.beats.last_hit_at(shortfall) for shortfall in digest.shortfalls]
    name = _hash((os.fsencode(source.path), source.number))
    tags = (rows.user_name, remote_of(digest.project))
    return f"transcript {name}", _hash(
        (digest, sorted(source.copies), period, renewals, prices, tags, __version__)
    )


def _batches(stale: list[tuple[Source, str, str]]) -> Iterator[list[tuple[Source, str, str]]]:
    """Split the sources into transactions, so that an interrupted export keeps most of its work."""
    batch, size = [], 0
    for each in stale:
        batch.append(each)
        size += len(each[0].digest.keys) // KEY_BYTES
        if size >= BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _hash(value: object) -> str:
    return blake2b(msgspec.msgpack.encode(value), digest_size=12).hexdigest()
