"""Printing, paragraphs, tables and time formats that suit a terminal of any width."""

from collections.abc import Callable, Iterator
from copy import copy
from datetime import datetime

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.measure import Measurement
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

PROSE_CELLS = 100
COMMAND = r"`[^`\n]+`"
COLUMN_GAP = 2
# A column that wraps may be squeezed to this, but reads badly below it.
LEAST_WRAPPED_CELLS = 24
# Rich breaks lines at every kind of space, so this stands in for a space that must not break.
_NO_BREAK_SPACE = "\ue000"


# Control and direction characters in a name could redraw or reorder the screen.
_UNPRINTABLE = dict.fromkeys(
    [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)], "\ufffd"
)


class Wrapped:
    """Wraps prose at a readable width, and never inside a command that would fit on a line."""

    def __init__(self, content: RenderableType) -> None:
        self.content = content

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement.get(console, options, self.content).with_maximum(PROSE_CELLS)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        content = self.content
        if isinstance(content, Group):
            yield from map(Wrapped, content.renderables)
        elif isinstance(content, Padding):
            sides = (content.top, content.right, content.bottom, content.left)
            yield Padding(Wrapped(content.renderable), sides)
        elif isinstance(content, str | Text) and (indent := _indent(content)):
            yield Padding(Wrapped(content[indent:]), (0, 0, 0, indent))
        elif isinstance(content, str | Text):
            width = min(options.max_width, PROSE_CELLS)
            for part in console.render(
                _with_unbreakable_commands(content, width), options.update_width(width)
            ):
                yield Segment(part.text.replace(_NO_BREAK_SPACE, " "), part.style)
        else:
            yield content


class WidthDependent:
    """Content that cannot be drawn until the width is known."""

    def __init__(self, draw: Callable[[int], RenderableType]) -> None:
        self.draw = draw

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Wrapped(self.draw(options.max_width))


class RightStripped:
    """Drops the padding at the ends of lines, which shows up in pastes and in resized windows."""

    def __init__(self, content: RenderableType) -> None:
        self.content = content

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in Segment.split_lines(console.render(self.content, options)):
            while line and not line[-1].text.strip(" "):
                line.pop()
            if line:
                line[-1] = Segment(line[-1].text.rstrip(" "), line[-1].style)
            yield from (*line, Segment.line())


class FittingTable(Table):
    """A table that drops optional columns to fit the width, and then stacks each row's cells."""

    optional: tuple[int, ...] = ()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        needs = {index: _cells_needed(column) for index, column in enumerate(self.columns)}
        droppable = list(self.optional)
        while sum(needs.values()) + COLUMN_GAP * (len(needs) - 1) > options.max_width:
            if not droppable:
                yield from _stacked([self.columns[index] for index in needs])
                return
            del needs[droppable.pop()]
        fitted = copy(self)
        fitted.columns, fitted.rows = [], []
        kept = [self.columns[index] for index in needs]
        for column in kept:
            fitted.add_column(
                column.header,
                style=column.style,
                justify=column.justify,
                overflow=column.overflow,
                no_wrap=column.no_wrap or _longest(column) <= LEAST_WRAPPED_CELLS,
            )
        for row, *cells in zip(self.rows, *(column.cells for column in kept), strict=True):
            fitted.add_row(*cells, style=row.style)
        yield from Table.__rich_console__(fitted, console, options)


def prose(text: str | Text, style: str = "") -> Text:
    """Text with its `commands` highlighted."""
    styled = Text(text, style) if isinstance(text, str) else text.copy()
    styled.highlight_regex(COMMAND, "cyan")
    return styled


def _indent(paragraph: str | Text) -> int:
    """The indent that a wrapped sentence keeps. A bare path gets none, so it can be copied."""
    words = str(paragraph)
    return 0 if "\n" in words or " " not in words.strip() else len(words) - len(words.lstrip(" "))


def _with_unbreakable_commands(content: str | Text, width: int) -> Text:
    text = prose(content)
    pieces = text.plain.split("`")
    for index in range(1, len(pieces) - 1, 2):
        if cell_len(pieces[index]) < width - len("``."):
            pieces[index] = pieces[index].replace(" ", _NO_BREAK_SPACE)
    text.plain = "`".join(pieces)
    return text


def _longest(column: Column) -> int:
    cells = (column.header, *column.cells)
    return max(
        cell_len(str(cell)) if isinstance(cell, str | Text) else PROSE_CELLS for cell in cells
    )


def _cells_needed(column: Column) -> int:
    return _longest(column) if column.no_wrap else min(_longest(column), LEAST_WRAPPED_CELLS)


def _stacked(columns: list[Column]) -> Iterator[RenderableType]:
    """Draws each row as a block: the first cell as a heading, then short cells on one line."""
    first, *others = columns
    for heading, *cells in zip(first.cells, *(column.cells for column in others), strict=True):
        yield Wrapped(heading)
        facts: list[Text] = []
        rest: list[RenderableType] = []
        for column, cell in zip(others, cells, strict=True):
            if not isinstance(cell, str | Text) or _longest(column) > LEAST_WRAPPED_CELLS:
                rest.append(cell)
            elif cell:
                fact = Text.assemble((f"{column.header} ".lstrip().lower(), "dim"), cell)
                fact.plain = fact.plain.replace(" ", _NO_BREAK_SPACE)
                facts.append(fact)
        lines = [Text("  ").join(facts)] if facts else []
        yield Wrapped(Padding(Group(*lines, *rest), (0, 0, 0, 2)))


def show(*parts: RenderableType, stderr: bool = False) -> None:
    """Prints with Rich's markup off, so that brackets stay text. Use `Text` for styles."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    console.print(RightStripped(Wrapped(Group(*parts))))


def plain(text: str, style: str = "") -> Text:
    """Text from outside, such as a project or tool name, made safe to print."""
    return Text(text.encode(errors="replace").decode().translate(_UNPRINTABLE), style=style)


def table(*headings: str) -> Table:
    """A borderless table. Start a heading with ">" to align it right; end it with "?" if a narrow
    terminal can do without the column.
    """
    grid = FittingTable(box=None, header_style="dim", pad_edge=False, padding=(0, 1))
    grid.optional = tuple(index for index, name in enumerate(headings) if name.endswith("?"))
    for heading in headings:
        right = heading.startswith(">")
        grid.add_column(
            heading.strip(">?"),
            justify="right" if right else "left",
            no_wrap=right,
            overflow="fold",
        )
    return grid


def labelled(*rows: tuple[str | Text, RenderableType]) -> Table:
    """A two-column table of labels and wrapped paragraphs."""
    grid = table("", "")
    grid.show_header = False
    grid.columns[0].style = "bold"
    for label, content in rows:
        grid.add_row(label, Wrapped(content))
    return grid


def local_time(at: float, pattern: str = "%b %d %H:%M") -> str:
    return datetime.fromtimestamp(at).astimezone().strftime(pattern)


def day_span(start: float | None, end: float | None) -> str:
    return " to ".join(dict.fromkeys(local_time(at or 0, "%b %d %Y") for at in (start, end)))
