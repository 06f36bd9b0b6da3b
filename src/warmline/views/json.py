"""The `--json` rendering of any result object."""

import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from warmline.core.timing import Time

BATCH_ITEMS = 1000


def show_json(result: object) -> None:
    """Print a result. A field of the type `Time` becomes ISO 8601 with a zone."""
    sys.stdout.buffer.write(_formatted(result) + b"\n")


def stream_json(fields: Mapping[str, object]) -> None:
    """Prints an object as `show_json` would, and an iterator in it as a list, a batch at a time."""
    write = sys.stdout.buffer.write
    for number, (name, value) in enumerate(fields.items()):
        write(b",\n" if number else b"{\n")
        if not isinstance(value, Iterator):
            write(_formatted({name: value})[len(b"{\n") : -len(b"\n}")])
            continue
        write(f'  "{name}": ['.encode())
        separator = b""
        while batch := list(islice(value, BATCH_ITEMS)):
            items = _formatted(batch)[len(b"[") : -len(b"\n]")]
            write(separator + items.replace(b"\n", b"\n  "))
            separator = b","
        write(b"\n  ]" if separator else b"]")
    write(b"\n}\n")


def _formatted(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(_printable(value, msgspec.to_builtins(value))))


def iso_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


@cache
def _fields(kind: type[Struct]) -> list[tuple[str, str | int, bool]]:
    """For each field but plain numbers: its name, its key in the JSON, and whether it is a time."""
    is_array = kind.__struct_config__.array_like
    return [
        (each.name, position if is_array else each.encode_name, each.type in (Time, Time | None))
        for position, each in enumerate(msgspec.structs.fields(kind))
        if each.type not in (int, float, bool)
    ]


def _printable(value: Any, plain: Any) -> Any:
    """Mends `plain`, which is `value` in JSON's own types."""
    if type(plain) is str:  # a file's name may not be UTF-8
        return plain if plain.isascii() else plain.encode(errors="replace").decode()
    if isinstance(value, Struct):
        plain = plain if type(plain) is dict else list(plain)
        for name, key, is_time in _fields(type(value)):
            item = getattr(value, name)
            if item is None or (isinstance(item, str) and item.isascii()):  # as most fields are
                continue
            if type(key) is int or key in plain:
                plain[key] = iso_time(item) if is_time else _printable(item, plain[key])
    elif isinstance(value, dict):
        return dict(zip(plain, map(_printable, value.values(), plain.values()), strict=True))
    elif isinstance(value, list | tuple):
        return list(map(_printable, value, plain))
    return plain
