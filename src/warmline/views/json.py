"""The `--json` rendering of any result object."""

import sys
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec


def show_json(result: object) -> None:
    """Print a result. Numbers under a time's name become ISO 8601 with a zone."""
    data = _with_iso_times(msgspec.to_builtins(result))
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(data)) + b"\n")


def iso_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


@cache
def _is_time(key: str) -> bool:
    return key in ("at", "time", "start", "end", "since", "until") or key.endswith(
        ("_at", "_until")
    )


def _with_iso_times(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_iso_times(item) for item in value]
    if isinstance(value, dict):
        for key, item in value.items():
            if type(item) in (list, tuple, dict):
                value[key] = _with_iso_times(item)
            elif type(item) in (int, float) and _is_time(key):
                value[key] = iso_time(item)
    return value
