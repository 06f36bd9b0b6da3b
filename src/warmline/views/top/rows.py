"""The table of threads, one line each, with as many columns as the width allows."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

from rich.text import Text

from warmline.analysis.status import ThreadStatus
from warmline.core.policy import Action, Decision
from warmline.core.reasons import COMPACTING, Reason
from warmline.core.request import MAIN
from warmline.providers.anthropic.rules import TTL_5M
from warmline.views.status import thread_label
from warmline.views.terminal import plain
from warmline.wording.decisions import verdict
from warmline.wording.quantities import dollars, duration, short_id, tokens

GAP = "  "
CURSOR = "› "
BAR_CELLS = 10
RUNNING_OUT = 0.2  # with less of its TTL left and no beat coming, a thread's bar turns yellow
LEAST_NAME_CELLS, MOST_NAME_CELLS = 12, 36
ID_CELLS = len(" 1e53815b")
MOST_MEASURED = 100
SHORT_VERDICT_CELLS, FULL_VERDICT_CELLS = 14, 60


class Column(NamedTuple):
    heading: str
    cells: int
    from_width: int  # the narrowest terminal that shows this column
    draw: Callable[[ThreadStatus, float], Text]


def countdown(seconds: float) -> str:
    minutes, seconds = divmod(ceil(seconds), 60)
    return f"{minutes}:{seconds:02}" if minutes < 100 else duration(minutes * 60)


def fitted(label: Text, cells: int) -> Text:
    """Pads or cuts a label to `cells`. It keeps what tells rows apart: a name's start, an id."""
    if label.cell_len > cells and (at := label.plain.find(' "')) > 0:
        folder, name = label[:at], label[at:]
        folder.truncate(max(cells // 3, cells - name.cell_len), overflow="ellipsis")
        label = folder + name
    if label.cell_len > cells > ID_CELLS and not label.plain.endswith('"'):
        head, tail = label[:-ID_CELLS], label[-ID_CELLS:]
        head.truncate(cells - ID_CELLS, overflow="ellipsis")
        label = head + tail
    label.truncate(cells, overflow="ellipsis", pad=True)
    return label


def _bar(thread: ThreadStatus, now: float) -> Text:
    share = min(1, max(0, thread.expires_at - now) / (thread.ttl_s or TTL_5M))
    full = ceil(share * BAR_CELLS)
    is_lapsing = thread.decision.action is Action.STOP and share < RUNNING_OUT
    return Text.assemble(
        ("━" * full, "yellow" if is_lapsing else "green"), ("·" * (BAR_CELLS - full), "dim")
    )


def _left(thread: ThreadStatus, now: float) -> Text:
    left_s = thread.expires_at - now
    return Text(countdown(left_s)) if left_s > 0 else Text("cold", "blue")


def _next_beat(thread: ThreadStatus, now: float) -> Text:
    if not (beat_at := thread.decision.beat_at):
        return Text("–", "dim")
    return Text(countdown(beat_at - now) if beat_at > now else "now")


COLUMNS = (
    Column("Size", 4, 44, lambda thread, now: Text(tokens(thread.tokens))),
    Column(
        "Life", 4, 100, lambda thread, now: Text(duration(thread.ttl_s) if thread.ttl_s else "?")
    ),
    Column("", BAR_CELLS, 72, _bar),
    Column("Left", 5, 0, _left),
    Column("Next", 5, 56, _next_beat),
    Column("Beats", 5, 80, lambda thread, now: Text(f"{thread.beats:,}")),
    Column("Spent", 6, 100, lambda thread, now: Text(dollars(thread.beats_usd))),
)


class Rows:
    def __init__(self, threads: Sequence[ThreadStatus], width: int) -> None:
        self.width = width
        self.columns = [column for column in COLUMNS if width >= column.from_width]
        room = width - len(CURSOR + GAP) - sum(len(GAP) + each.cells for each in self.columns)
        longest = max(_name(thread, False).cell_len for thread in threads[:MOST_MEASURED])
        most = min(MOST_NAME_CELLS, max(LEAST_NAME_CELLS, room - SHORT_VERDICT_CELLS))
        self.name_cells = min(max(longest, len("Session")), most)
        self.is_wordy = room - self.name_cells >= FULL_VERDICT_CELLS

    def heading(self) -> Text:
        cells = [Text(column.heading) for column in self.columns]
        line = self._line(Text("Session"), cells, Text("State"), is_selected=False)
        line.stylize("dim")
        return line

    def row(
        self, thread: ThreadStatus, above: ThreadStatus | None, now: float, is_selected: bool
    ) -> Text:
        name = _name(thread, is_nested=above is not None and above.session == thread.session)
        cells = [column.draw(thread, now) for column in self.columns]
        return self._line(name, cells, self._decision(thread), is_selected)

    def _decision(self, thread: ThreadStatus) -> Text:
        decision = thread.decision
        words = verdict(decision) if self.is_wordy else _in_short(decision)
        if decision.reason in (Reason.HELD, Reason.PAUSED):
            return Text(words, "magenta")
        if decision.reason is Reason.WORKING:
            return Text(words)
        return Text(words, "dim" if decision.action is Action.STOP else "green")

    def _line(self, name: Text, cells: list[Text], decision: Text, is_selected: bool) -> Text:
        name = fitted(name, self.name_cells)
        if is_selected:
            name.stylize("reverse")
        for cell, column in zip(cells, self.columns, strict=True):
            cell.align("right", column.cells)
        cursor = CURSOR if is_selected else " " * len(CURSOR)
        return Text.assemble(cursor, Text(GAP).join([name, *cells, decision]))


def _in_short(decision: Decision) -> str:
    if decision.reason in (Reason.HELD, Reason.PAUSED, Reason.WORKING, Reason.COMPACTED):
        return decision.reason
    if decision.reason in COMPACTING:
        return "will compact"
    return "no beats" if decision.action is Action.STOP else "keeping warm"


def _name(thread: ThreadStatus, is_nested: bool) -> Text:
    if is_nested and thread.thread != MAIN:
        return Text.assemble(("└ ", "dim"), plain(short_id(thread.thread)))
    return thread_label(thread.project, thread.session, thread.thread, thread.name)
