"""Reads a period's events and net saving from the ledger, for `log` and `top`."""

from sqlite3 import Connection

from msgspec import Struct
from msgspec.structs import asdict, replace

from warmline.analysis.lookups import read_limit_units
from warmline.analysis.names import session_names
from warmline.analysis.status import Status, status
from warmline.core.collapse import Collapse
from warmline.core.limits import LimitUnits
from warmline.core.thread import Beat
from warmline.core.timing import DAY_S, Time
from warmline.store import ledger
from warmline.store.database import damage_notices, reading
from warmline.store.ledger_readers import LedgerPeriod
from warmline.store.threads import LoggedTtlChoice, ttl_choices


class Log(Struct, frozen=True, kw_only=True):
    since: Time | None
    beats: list[Beat]
    decisions: list[ledger.LoggedDecision]
    gaps: list[ledger.BeatenGap]
    collapses: list[Collapse]  # of API traffic only; the audit finds those of sessions
    events: int  # like `waiting` and `totals`, this covers the whole period despite `last`
    waiting: ledger.Waiting
    totals: ledger.Totals
    warnings: list[str]
    ttl_choices: list[LoggedTtlChoice]
    ttl_gains: list[ledger.TtlGain]  # one sum for each session
    names: dict[str, str]  # that the user gave to sessions
    limits: LimitUnits


def read_log(
    db: Connection, now: float, since: float = 0, session: str = "", last: int | None = None
) -> Log:
    """With `last`, the long lists hold only their newest entries, and `gaps` those that ended."""
    tail = LedgerPeriod(db, now, since, session, last)
    totals = ledger.totals(db, now, since, session)
    choices, gains = ttl_choices(db, since, session), tail.ttl_gains()
    others = tail.count_all_but_beats() + len(choices) + len(gains)
    return Log(
        since=since or None,
        beats=list(tail.beats()),
        decisions=list(tail.decisions()),
        gaps=tail.returns() if last else ledger.gaps(db, now, since, session),
        collapses=list(tail.collapses()),
        events=totals.beats + totals.compactions + others,
        waiting=ledger.waiting(db, now, since, session),
        totals=totals,
        warnings=damage_notices(),
        ttl_choices=choices,
        ttl_gains=gains,
        names={id_: name for id_, name in session_names(db).items() if id_.startswith(session)},
        limits=read_limit_units(db, now),
    )


def whole_log(log: Log, db: Connection, now: float, session: str) -> dict[str, object]:
    """A short log's fields, with its lists replaced by iterators over the whole period."""
    rows = LedgerPeriod(db, now, log.since or 0, session)
    return asdict(log) | {
        "beats": rows.beats(),
        "decisions": rows.decisions(),
        "gaps": rows.gaps(),
        "collapses": rows.collapses(),
    }


MOST_EVENTS = 50


class Dashboard(Struct, frozen=True):
    status: Status
    log: Log


def read_dashboard(now: float) -> Dashboard:
    """The live threads and the last day's events. Sessions that are wholly cold come last."""
    with reading() as db:
        present, log = status(db, now), read_log(db, now, now - DAY_S, last=MOST_EVENTS)
    warm = {thread.session for thread in present.threads if thread.left_s}
    threads = sorted(present.threads, key=lambda thread: thread.session not in warm)
    return Dashboard(replace(present, threads=threads), log)
