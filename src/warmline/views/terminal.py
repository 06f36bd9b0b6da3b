"""What every terminal view shares."""

from datetime import datetime

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

# Control and direction characters in a name could redraw or reorder the screen.
_UNPRINTABLE = dict.fromkeys(
    [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)], "\ufffd"
)


def show(*parts: RenderableType, stderr: bool = False) -> None:
    """Markup is off, so that brackets in a user's text stay text. Style with `Text`."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    for part in parts:
        console.print(part)


def plain(text: str, style: str = "") -> Text:
    """Text from outside, such as a project or tool name, made safe to print."""
    return Text(text.encode(errors="replace").decode().translate(_UNPRINTABLE), style=style)


def table(*headings: str) -> Table:
    """A borderless table. A heading that starts with ">" is aligned right."""
    grid = Table(box=None, header_style="dim", pad_edge=False, padding=(0, 1))
    for heading in headings:
        right = heading.startswith(">")
        grid.add_column(heading.lstrip(">"), justify="right" if right else "left", no_wrap=right)
    return grid


def local_time(at: float, pattern: str = "%b %d %H:%M") -> str:
    return datetime.fromtimestamp(at).astimezone().strftime(pattern)
