"""Turns API traffic into the rows that a backtest plays."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from warmline.core.request import MAIN, Request
from warmline.core.simulation.gaps import TraceRow


def program_rows(requests: Sequence[Request], until: float) -> Iterator[TraceRow]:
    """Makes each conversation a session of its own.

    One label can name many conversations, and one conversation can move between processes.
    """
    for name, line in _conversations(requests).items():
        last = line[-1].expectation
        # The library would have beaten a pause that it thought awaited, though nothing came.
        is_over = not (last and last.is_awaited)
        for each, after in zip(line, [*line[1:], None], strict=True):
            if each.start < until:
                is_cut = after.start >= until if after else is_over
                yield TraceRow(replace(each, session=name, thread=MAIN), is_cut=is_cut)


def _conversations(requests: Sequence[Request]) -> dict[str, list[Request]]:
    """Where a conversation forks, the first branch continues it and the others start anew."""
    lines: dict[str, list[Request]] = {}
    by_end: dict[float | None, list[Request]] = {}
    for each in sorted(requests, key=lambda each: each.start):
        line = by_end.pop(each.previous_end, None)
        if line is None:
            name = each.session
            line = lines[f"{name}/{len(lines)}" if name in lines else name] = []
        line.append(each)
        by_end[each.end] = line
    return lines
