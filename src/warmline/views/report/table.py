"""Describes a table that sorts and filters, which `static/tables.js` draws a page at a time."""

from typing import Literal

from msgspec import Struct

Cell = str | float | None


class Column(Struct, frozen=True):
    title: str
    # The filter searches text and dates. A date is text that sorts by time, as ISO 8601 does.
    kind: Literal["text", "date", "number", "share", "dollars", "tokens"] = "text"
    is_optional: bool = False  # a phone leaves it out


class Table(Struct, frozen=True):
    noun: str  # what a row is, in the plural
    columns: list[Column]
    rows: list[list[Cell]]
    sorted_by: int  # a column of amounts; the largest comes first
    links: dict[int, str] = {}  # by row: the id of the element that its first cell leads to
