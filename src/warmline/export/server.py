"""Writes to the team's PostgreSQL server, and reads the team's totals from it.

No error message from here holds a password. The server does the sums, so memory here does not grow
with the team.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from operator import attrgetter
from typing import Any

import msgspec
import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from warmline.analysis.realised import Periods, TeamPeriod, TeamReport, TeamTotal
from warmline.core.collapse import Cause, LeakKind
from warmline.errors import WarmlineError
from warmline.export.rows import ExportRow, Table, host_name, moment
from warmline.export.schema import STEPS, TOTALS
from warmline.history.reader import Scope, is_in
from warmline.store.api_log import service_name
from warmline.store.ledger import records
from warmline.store.threads import Grant

BATCH_ROWS = 5000
# These end an export whose server has gone silent. The DSN can override each of them.
CONNECTION_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
    "client_encoding": "utf8",
    "fallback_application_name": "warmline",
}
# Only a row's first host may change these, and a folder that has gone does not erase them.
_OWNED = "CASE old.host WHEN excluded.host THEN coalesce(excluded.{0}, old.{0}) ELSE old.{0} END"
_NEW_VALUES = {name: _OWNED.format(name) for name in ("user_name", "repository")}
_BAD_DSN = (
    "That is not a PostgreSQL DSN (it is not shown, as it may hold a password). Write it like "
    "postgresql://user@host/database, and put the password in ~/.pgpass or PGPASSWORD. Inside "
    "a DSN, a password's @, / and % must be written %40, %2F and %25."
)
# libpq gives a failure to connect no code, so an outage cannot be told from a wrong name.
_NO_CONNECTION = (
    "Nothing is lost. Check that the server is up, that the DSN's database and role exist, and "
    "that the password is in ~/.pgpass or PGPASSWORD."
)

_LATEST = 2**37  # PostgreSQL's times have an end
_NAMES = "SELECT DISTINCT project, repository FROM warmline.events"
_PICKED = """
    FROM warmline.events WHERE time >= to_timestamp(%s) AND time < to_timestamp(%s)
    AND (%s = '' OR ARRAY[project, repository] && %s::text[]) AND %s IN ('', client)"""
_CAUSES: dict[str, Cause | LeakKind] = {each.value: each for each in (*Cause, *LeakKind)}
# A cause that this version does not know counts as unexplained.
_GROUPED = f"""
SELECT person, place, agent, period, known_cause, {TOTALS} FROM (
    SELECT kind, tokens, usd, coalesce(user_name, host) AS person,
        coalesce(repository, project) AS place, coalesce(client, 'unknown') AS agent,
        width_bucket(date_part('epoch', time), %s::float8[]) AS period,
        CASE WHEN kind NOT IN ('collapse', 'leak') THEN '' WHEN cause = ANY(%s) THEN cause
            ELSE '{Cause.UNEXPLAINED}' END AS known_cause
    {_PICKED}
) AS picked
GROUP BY GROUPING SETS ((), person, place, agent, period, known_cause, (period, known_cause))
ORDER BY waste_usd DESC NULLS LAST"""


class Server:
    """One machine's connection. Marks record which rows were sent, and commit with them."""

    def __init__(self, db: psycopg.Connection[Any], machine: str) -> None:
        self._db, self._machine = db, machine

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Open a transaction under this machine's lock, so that rows and marks stay consistent."""
        with self._db.transaction():
            self._lock(self._machine)
            yield

    def upsert(self, table: Table, rows: Iterable[ExportRow]) -> int:
        """Write rows, and return how many were new or changed. A row keeps its first host."""
        key = table.key
        columns = [name for name in table.columns if name not in (*key, "host")]
        old = ", ".join(f"old.{name}" for name in columns)
        new = ", ".join(_NEW_VALUES.get(name, f"excluded.{name}") for name in columns)
        statement = (
            f"INSERT INTO warmline.{table.name} AS old"
            f" SELECT * FROM json_populate_recordset(NULL::warmline.{table.name}, %s)"
            f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET ({', '.join(columns)}) = ({new})"
            f" WHERE ({old}) IS DISTINCT FROM ({new})"
        )
        changed, rest, key_of = 0, iter(rows), attrgetter(*key)
        while batch := {key_of(row): row for row in islice(rest, BATCH_ROWS)}:
            changed += self._db.execute(statement, [_json(list(batch.values()))]).rowcount
        return changed

    def withdraw(self, beats: Iterable[tuple[int, object]]) -> int:
        """Delete exported beats that were later cancelled. Each is an id and its gap's start."""
        statement = (
            "DELETE FROM warmline.beats WHERE id = %s AND gap_start = %s"
            " AND outcome = 'unconfirmed'"
        )
        return sum(self._db.execute(statement, beat).rowcount for beat in beats)

    def marks(self, prefix: str) -> dict[str, str]:
        query = "SELECT name, mark FROM warmline.marks WHERE machine = %s AND starts_with(name, %s)"
        return dict(self._db.execute(query, (self._machine, prefix)).fetchall())

    def save_marks(self, marks: Mapping[str, str]) -> None:
        self._db.execute(
            "INSERT INTO warmline.marks SELECT %s, key, value FROM json_each_text(%s)"
            " ON CONFLICT (machine, name) DO UPDATE SET mark = excluded.mark",
            (self._machine, _json(marks)),
        )

    def sign(self, host: str) -> None:
        self._db.execute(
            "INSERT INTO warmline.machines VALUES (%s, %s, now()) ON CONFLICT (id)"
            " DO UPDATE SET host = excluded.host, exported_at = excluded.exported_at",
            (self._machine, host),
        )

    @contextmanager
    def dividing_budget(self) -> Iterator[None]:
        """Open a transaction in which no other machine's grant can change."""
        with self._db.transaction():
            # A laptop that falls asleep here must not keep the whole team waiting.
            self._db.execute("SET LOCAL idle_in_transaction_session_timeout = '5s'")
            # A stricter level would take its snapshot before the lock is won.
            self._db.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            self._lock("budget")
            yield

    def granted_to_others_usd(self, grant: Grant) -> float:
        query = "SELECT coalesce(sum(usd), 0) FROM warmline.grants WHERE day = %s AND id != %s"
        return float(self.rows(query, moment(grant.day).date(), grant.id)[0][0])

    def save_grant(self, grant: Grant, usd: float) -> None:
        self._db.execute(
            "INSERT INTO warmline.grants VALUES (%s, %s, %s, %s, now()) ON CONFLICT (day, id)"
            " DO UPDATE SET usd = excluded.usd, renewed_at = excluded.renewed_at",
            (moment(grant.day).date(), grant.id, host_name(), float(usd)),
        )

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return self._db.execute(query, values).fetchall()

    def require_schema(self) -> None:
        """A reader does not update the schema, since that shuts out every older warmline."""
        if self._version() < len(STEPS):
            raise WarmlineError(
                "That database has had no export from this version of warmline. Have its owner "
                "run `warmline export --postgres` first."
            )

    def migrate(self) -> None:
        """Updates the schema. If it is up to date, the role needs no right to create anything."""
        if self._version() == len(STEPS):
            return
        with self._db.transaction():
            self._lock("schema")
            # IF NOT EXISTS would still need the right to create one.
            if not self._value("SELECT count(*) FROM pg_namespace WHERE nspname = 'warmline'"):
                self._db.execute("CREATE SCHEMA warmline")
            for step in STEPS[self._version() :]:
                self._db.execute(step)
            self._db.execute("UPDATE warmline.format SET version = %s", [len(STEPS)])

    def _version(self) -> int:
        # Unlike to_regclass, a query sees what was committed while this one waited for its turn.
        exists = (
            "SELECT count(*) FROM pg_tables WHERE (schemaname, tablename) = ('warmline', 'format')"
        )
        version = self._value(exists) and self._value("SELECT version FROM warmline.format")
        if version > len(STEPS):
            raise WarmlineError(
                f"That database was set up by a newer warmline (format {version}; this one writes "
                f"{len(STEPS)}). Upgrade warmline."
            )
        return version

    def _lock(self, name: str) -> None:
        self._db.execute("SET LOCAL lock_timeout = '60s'")
        self._db.execute("SELECT pg_advisory_xact_lock(hashtext('warmline'), hashtext(%s))", [name])

    def _value(self, query: str) -> int:
        return int(self._db.execute(query).fetchall()[0][0])


@contextmanager
def connected(dsn: str, machine: str = "", only_reads: bool = False) -> Iterator[Server]:
    options, db = _options(dsn), None
    try:
        # Nothing is prepared, so that a transaction pooler can stand in between.
        with psycopg.connect(**options, autocommit=True, prepare_threshold=None) as db:
            server = Server(db, machine)
            if only_reads:
                server.require_schema()
            else:
                server.migrate()
            yield server
    except psycopg.Error as error:
        fix = _NO_CONNECTION if db is None else _fix_for(error)
        raise WarmlineError(f"PostgreSQL: {_first_line(error)}. {fix}") from None


def _fix_for(error: psycopg.Error) -> str:
    match error:
        case errors.InsufficientPrivilege():
            return (
                "Have the database's owner run the first export with this version of warmline, and "
                "grant this role SELECT, INSERT, UPDATE and DELETE on the tables of the warmline "
                "schema, and USAGE on it."
            )
        case errors.UntranslatableCharacter():
            return "Export to a database that was created with ENCODING 'UTF8'."
        case errors.ReadOnlySqlTransaction():
            return "Name a database that takes writes, not a replica."
        case psycopg.OperationalError():
            return "Nothing is lost: the next export goes on from here."
    return "Nothing is lost, but exports will fail until this is put right on the server."


def _options(dsn: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(dsn)
    except (psycopg.Error, UnicodeError):  # libpq quotes the part that it could not read
        raise WarmlineError(_BAD_DSN) from None
    # In a mistyped URL part of the password lands in these fields, which errors quote.
    host, port, name = (str(given.get(part, "")) for part in ("host", "port", "dbname"))
    if port.strip("0123456789,") or ("://" in dsn and "@" in host + name):
        raise WarmlineError(_BAD_DSN)
    defaults = dict(CONNECTION_DEFAULTS)
    if os.environ.get("PGCONNECT_TIMEOUT"):  # a keyword would outrank the variable
        del defaults["connect_timeout"]
    return {**defaults, **given}


def _first_line(error: psycopg.Error) -> str:
    text = error.diag.message_primary or str(error)
    return " ".join(text.partition("\n")[0].split()).rstrip(".")


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def read_team(server: Server, scope: Scope, client: str, now: float) -> TeamReport:
    names = server.rows(_NAMES) if scope.project else []
    wanted = [name for pair in names for name in pair if name and is_in(name, scope.project)]
    values = (scope.since, min(scope.until, _LATEST), scope.project, wanted, client)
    is_narrowed = scope != Scope() or bool(client)
    ((first, last),) = server.rows(f"SELECT min(time), max(time) {_PICKED}", *values)
    if first is None:
        raise WarmlineError(
            "Nothing in the team's database matches. Widen --since, --until, --project or --client."
            if is_narrowed
            else "The team's database is empty. `warmline export --postgres` fills it."
        )
    starts = Periods(first.timestamp(), last.timestamp()).starts
    rows = server.rows(_GROUPED, starts, list(_CAUSES), *values)
    groups: dict[str, dict[Any, TeamTotal]] = defaultdict(dict)
    waste_usd: dict[int, dict[Cause | LeakKind, float]] = defaultdict(dict)
    for person, place, agent, period, cause, *sums in rows:
        (total,) = records(TeamTotal, [sums])
        # A row has None for each key that it is not grouped by.
        keys = {"user": person, "place": place, "client": agent, "period": period, "cause": cause}
        name = next((name for name, key in keys.items() if key is not None), "all")
        if period is None or cause is None:
            groups[name][keys.get(name)] = total
        elif cause:
            waste_usd[period][_CAUSES[cause]] = total.waste_usd or 0
    return TeamReport(
        time=now,
        start=first.timestamp(),
        end=last.timestamp(),
        is_narrowed=is_narrowed,
        total=groups["all"][None],
        users=groups["user"],
        repositories={k: each for k, each in groups["place"].items() if not service_name(k)},
        services={service_name(k): each for k, each in groups["place"].items() if service_name(k)},
        clients=groups["client"],
        causes={_CAUSES[cause]: total for cause, total in groups["cause"].items() if cause},
        periods=[
            TeamPeriod(starts[number - 1], total, waste_usd[number])
            for number, total in sorted(groups["period"].items())
        ],
    )
