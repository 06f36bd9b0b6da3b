"""Creates, migrates, opens and checks the ledger's SQLite file, and replaces a damaged one.

A damaged file is set aside, never deleted.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from json import JSONDecodeError
from pathlib import Path
from typing import BinaryIO

import msgspec

from warmline.errors import WarmlineError
from warmline.store.controls import Control, Mode, Target, TargetKind, restore_pauses, save_control
from warmline.store.migrations import MIGRATIONS
from warmline.store.paths import home, touch_private

# SQLite keeps no checksums, so damage inside a value shows only when it is parsed.
_JSON_COLUMNS = {"beats": "usage", "decisions": "decision", "threads": "state", "habits": "state"}
# SQLite has no specific error code for these messages.
_GARBLED = (
    "Could not decode to UTF-8",
    "unsupported file format",
    "no such column",
    "no such table",
)

LOCK_WAIT_S = 30


def is_sign_of_damage(error: Exception) -> bool:
    """Whether an error means damage, rather than a lock, a full disk or a missing permission."""
    if not isinstance(error, sqlite3.Error):
        return isinstance(error, msgspec.DecodeError | UnicodeDecodeError | JSONDecodeError)
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_corrupt = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return is_corrupt or str(error).startswith(_GARBLED)


def describe(error: Exception) -> str:
    """The error's message, without the garbled bytes that SQLite quotes."""
    return str(error).partition(" with text")[0]


def first_fault(ledger: sqlite3.Connection) -> str | None:
    verdict: str = ledger.execute("PRAGMA integrity_check(1)").fetchone()[0]
    if verdict != "ok":
        return verdict.splitlines()[-1]
    for table, column in _JSON_COLUMNS.items():
        for (text,) in ledger.execute(f"SELECT {column} FROM {table} WHERE {column} NOT NULL"):
            msgspec.json.decode(text, type=msgspec.Raw)
    return None


def columns(db: sqlite3.Connection) -> set[str]:
    query = (
        "SELECT t.name || '.' || c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c"
        " WHERE t.type = 'table'"
    )
    return {name for (name,) in db.execute(query)}


def logs(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in ("-wal", "-journal")]


def sidecars(path: Path) -> list[Path]:
    return [*logs(path), path.with_name(f"{path.name}-shm")]


def set_aside(path: Path) -> Path:
    """Move a database and its logs into a new folder beside it, which is returned."""
    from tempfile import mkdtemp

    prefix = f"damaged-{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}-"
    folder = Path(mkdtemp(prefix=prefix, dir=path.parent))
    # The logs go first: left behind, they would be taken for the next database's.
    for part in (*sidecars(path), path):
        if os.path.lexists(part):
            part.rename(folder / part.name)
    return folder


def damage_notices() -> list[str]:
    """A notice for each ledger that was set aside, until the user moves its folder away."""
    return [notice(folder) for folder in sorted(home().glob("damaged-ledger-*"))]


def notice(folder: Path) -> str:
    return (
        f"A damaged record of beats was set aside in {folder}. The new one knows nothing of "
        "earlier beats, that day's spending, holds or pauses, so it began paused until "
        "`warmline resume`. Move that folder away to end this notice."
    )


@contextmanager
def ledger_lock(alone: bool = False, unless: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """Take a shared lock, or an exclusive one if `alone`. Stop waiting once `unless` is true."""
    path, give_up_at = touch_private(home() / "ledger.lock"), time.monotonic() + LOCK_WAIT_S
    with path.open("r+b" if alone else "rb") as file:
        while not _take(file, alone) and not unless():
            if time.monotonic() > give_up_at:
                raise WarmlineError(
                    f"Another warmline has held {path} for {LOCK_WAIT_S} s. If it is stuck, end it."
                )
            time.sleep(0.005)
        yield


def _take(file: BinaryIO, alone: bool) -> bool:
    if sys.platform == "win32":  # Windows itself refuses to move an open file
        return True
    import fcntl

    try:
        fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class LedgerBusyError(WarmlineError):
    """Another process has the write lock."""


class DamagedLedgerError(WarmlineError):
    def __init__(self, why: object) -> None:
        super().__init__(
            f"{ledger_path()} is damaged: {why}. `warmline resume --check-ledger` sets it "
            "aside whole and starts a new one."
        )


def ledger_path() -> Path:
    return home() / "ledger.db"


@contextmanager
def writing(wait_s: float | None = None) -> Iterator[sqlite3.Connection]:
    """Open a transaction that holds the write lock from its first read, so sums cannot go stale."""
    try:
        with _translating_errors():
            if not ledger_path().exists():
                with ledger_lock(alone=True, unless=ledger_path().exists):
                    _create()
            with ledger_lock(), _opened() as db:
                db.execute(f"PRAGMA busy_timeout = {1000 * (wait_s or LOCK_WAIT_S):.0f}")
                db.execute("BEGIN IMMEDIATE")
                _migrate(db)
                yield db
                db.execute("COMMIT")
    except DamagedLedgerError as error:
        notice = set_aside_if_damaged() or "".join(damage_notices()[-1:])
        raise WarmlineError(notice or str(error)) from error


@contextmanager
def reading() -> Iterator[sqlite3.Connection]:
    """Open a consistent view of the ledger. A missing ledger reads as empty and is not created."""
    if not ledger_path().exists():
        with closing(sqlite3.connect(":memory:")) as db:
            _migrate(db)
            restore_pauses(db)
            yield db
        return
    with _translating_errors(), ExitStack() as stack:
        try:
            stack.enter_context(ledger_lock())
            db = stack.enter_context(_opened())
        except (OSError, sqlite3.OperationalError):
            # Even a reader makes files beside the ledger, which a full or read-only folder
            # forbids. If there is no write-ahead log to apply, the ledger can be read without them.
            if any(part.exists() and part.stat().st_size for part in logs(ledger_path())):
                raise
            db = stack.enter_context(_opened("immutable=1"))
        if _version(db) < len(MIGRATIONS):  # a report only reads, so it migrates a copy
            db.backup(copy := stack.enter_context(closing(sqlite3.connect(":memory:"))))
            _migrate(db := copy)
        else:
            db.execute("BEGIN")
        yield db


def check_ledger() -> None:
    """Check the whole ledger for damage, since daily use reads only its recent pages."""
    with reading() as db:
        _check(db)


def set_aside_if_damaged() -> str | None:
    """Replace a damaged ledger with a new one. Returns what to tell the user, if it did."""
    if not ledger_path().exists() or not _is_damaged():
        return None
    with _translating_errors(), ledger_lock(alone=True):
        if not _is_damaged():  # another process was quicker
            return None
        folder = set_aside(ledger_path())
        _create()
    return notice(folder)


def _is_damaged() -> bool:
    try:
        with _translating_errors(), _opened() as db:
            _check(db)
    except DamagedLedgerError:
        return True
    return False


def _check(db: sqlite3.Connection) -> None:
    if _version(db) == len(MIGRATIONS):
        with closing(sqlite3.connect(":memory:")) as model:
            _migrate(model)
            if missing := columns(model) - columns(db):
                raise DamagedLedgerError(f"it has no column {min(missing)}")
    if fault := first_fault(db):
        raise DamagedLedgerError(fault)


def _create() -> None:
    """Build the ledger under another name and rename it, so that an empty file is always damage."""
    path = ledger_path()
    if path.exists():
        return
    draft = path.with_name(f".{path.name}.new")
    for leftover in (draft, *sidecars(draft), *sidecars(path)):
        leftover.unlink(missing_ok=True)
    with closing(sqlite3.connect(touch_private(draft), isolation_level=None)) as db:
        db.execute("BEGIN")
        _migrate(db)
        restore_pauses(db)
        if damage_notices():
            # Today's spending and any pause went with the old ledger, so no beat is known to fit.
            save_control(db, Control(Target(TargetKind.ALL), Mode.PAUSE))
        db.execute("COMMIT")
        db.execute("PRAGMA journal_mode = WAL")
    draft.rename(path)


@contextmanager
def _opened(mode: str = "mode=rw") -> Iterator[sqlite3.Connection]:
    uri = f"{ledger_path().as_uri()}?{mode}"
    with closing(sqlite3.connect(uri, timeout=LOCK_WAIT_S, isolation_level=None, uri=True)) as db:
        if _version(db) < 1:
            raise DamagedLedgerError("it is empty")
        yield db


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        raise WarmlineError(
            f"{ledger_path()} holds a row that this warmline cannot read: {error}. Upgrade "
            "warmline or, if it is the newest, move the file away."
        ) from error
    except (sqlite3.DatabaseError, msgspec.DecodeError, ValueError) as error:
        if is_sign_of_damage(error):
            raise DamagedLedgerError(describe(error)) from error
        if not isinstance(error, sqlite3.OperationalError):
            raise
        is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
        raise (LedgerBusyError if is_busy else WarmlineError)(
            f"Cannot use {ledger_path()}: {error}. Check that its folder is writable and its disk "
            "not full."
        ) from error


def _version(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise WarmlineError(
            f"{ledger_path()} was written by a newer warmline (format {version}; this one reads up "
            f"to {len(MIGRATIONS)}). Upgrade warmline."
        )
    return version


def _migrate(db: sqlite3.Connection) -> None:
    for version in range(_version(db), len(MIGRATIONS)):
        if callable(step := MIGRATIONS[version]):
            step(db)
        else:  # executescript would commit first, and so give up the lock
            for statement in step.split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {version + 1}")
