"""The ledger's schema. Append only: step N takes a ledger from version N - 1 to N.

A step is SQL statements, or a function that works on plain JSON and so needs no current type.
"""

from collections.abc import Callable
from sqlite3 import Connection

from warmline.store.migrations import (
    api_traffic,
    beat_states,
    first_tables,
    names_and_limits,
    teams,
    tool_calls,
)

MIGRATIONS: list[str | Callable[[Connection], None]] = [
    first_tables.STEP,
    beat_states.step,
    tool_calls.STEP,
    api_traffic.STEP,
    teams.STEP,
    names_and_limits.STEP,
]
