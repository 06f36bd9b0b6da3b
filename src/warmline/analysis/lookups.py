"""What reports look up in the ledger: the beats that were sent, and a subscriber's limits."""

from collections.abc import Callable, Iterable
from sqlite3 import Connection
from typing import TypeVar

from warmline.core.limits import LimitUnits
from warmline.core.thread import Beat, BeatMark
from warmline.core.timing import DAY_S
from warmline.errors import WarmlineError
from warmline.history.collapses import Beats
from warmline.routes import VISIBLE_ROUTES
from warmline.store.database import ledger_path, reading
from warmline.store.paths import client_config_dirs

# A gap that ends in a period may have had beats before the period began.
LOOK_BACK_S = DAY_S

Found = TypeVar("Found")


def read_beats(now: float, warnings: list[str], since: float = 0) -> Beats:
    def marks(db: Connection) -> list[BeatMark]:
        from warmline.store import ledger  # it brings the policy with it

        return ledger.beat_marks(db, now, since - LOOK_BACK_S, VISIBLE_ROUTES)

    return as_beats(_read(marks, warnings))


def as_beats(sent: Iterable[Beat | BeatMark]) -> Beats:
    """Adds what else of warmline's doings can explain a collapse."""
    if not ledger_path().exists():  # the next module brings the whole machine with it
        return Beats(sent)
    from warmline.store.threads import shortened_sessions

    return Beats(sent, set(_read(shortened_sessions, [])))


def read_whole_beats(
    now: float, warnings: list[str], session: str = "", since: float = 0
) -> list[Beat]:
    """With their costs and usage, for the reports that show those."""
    from warmline.store import ledger

    found = _read(lambda db: ledger.beats(db, max(0, since - LOOK_BACK_S), session), warnings)
    return [beat for beat in found if beat.route not in VISIBLE_ROUTES and not beat.is_ahead(now)]


def _read(query: Callable[[Connection], list[Found]], warnings: list[str]) -> list[Found]:
    if not ledger_path().exists():  # even an empty one takes time to make
        return []
    try:
        with reading() as db:
            return query(db)
    except (WarmlineError, OSError) as error:
        warnings.append(f"{error} This report leaves out warmline's beats.")
        return []


def limit_units(now: float) -> LimitUnits:
    with reading() as db:
        return read_limit_units(db, now)


def read_limit_units(db: Connection, now: float) -> LimitUnits:
    """Plans differ, so of several accounts only the one in use here gives the estimate."""
    from warmline.clients.claude_code.behaviour import account_of
    from warmline.store.rate_limits import estimated_rates, recorded_accounts, subscription_levels

    accounts = recorded_accounts(db, now)
    if len(accounts) > 1:
        accounts &= set(map(account_of, client_config_dirs()))
    rates = estimated_rates(db, *accounts) if len(accounts) == 1 else None
    return LimitUnits(subscription_levels(db, now), rates or None)
