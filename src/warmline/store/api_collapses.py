"""Collapses in API traffic, stored as they happen for `warmline log` and the metrics."""

from sqlite3 import Connection

from msgspec import Struct
from msgspec.structs import astuple

from warmline.core.collapse import Cause
from warmline.store.ledger import records

# The audit and the exports find every other collapse in the request log.
UNLOGGED = "owner IS NULL"


class ApiCollapse(Struct, frozen=True, kw_only=True):
    session: str
    thread: str
    project: str
    model: str
    time: float
    cause: Cause
    lost_tokens: int
    cost_usd: float | None
    evidence: str


_FIELDS = ApiCollapse.__struct_fields__
_COLUMNS = ", ".join(_FIELDS)


def save_api_collapse(db: Connection, collapse: ApiCollapse, owner: str | None = None) -> None:
    values = (*astuple(collapse), owner)
    slots = ", ".join("?" * len(values))
    db.execute(f"INSERT INTO api_collapses ({_COLUMNS}, owner) VALUES ({slots})", values)


def unlogged_collapses(db: Connection) -> list[ApiCollapse]:
    """The collapses from before requests were logged, oldest first."""
    return api_collapses_where(db, UNLOGGED)


def api_collapses_where(db: Connection, where: str, *values: object) -> list[ApiCollapse]:
    rows = db.execute(f"SELECT {_COLUMNS} FROM api_collapses WHERE {where} ORDER BY time", values)
    return records(ApiCollapse, rows)
