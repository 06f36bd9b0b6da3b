"""Draws one screen of `warmline top`, as lines that fit a given width and height."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from warmline.analysis.log import Dashboard
from warmline.analysis.status import Status, ThreadStatus
from warmline.core.policy import Action, Decision
from warmline.core.reasons import COMPACTING, Reason
from warmline.core.request import MAIN
from warmline.providers.anthropic.rules import TTL_5M
from warmline.store.controls import Mode
from warmline.views.log import describe, entry_label, events
from warmline.views.status import (
    DELIVERIES,
    describe_control,
    describe_controls,
    describe_decision,
    describe_no_threads,
    thread_label,
)
from warmline.views.terminal import local_time, plain, prose
from warmline.wording.decisions import limit_name, verdict
from warmline.wording.quantities import count, day_and_time, dollars, duration, short_id, tokens

GAP = "  "
CURSOR = "› "
BAR_CELLS = 10
RUNNING_OUT = 0.2  # with less of its TTL left and no beat coming, a thread's bar turns yellow
LEAST_NAME_CELLS, MOST_NAME_CELLS = 12, 36
ID_CELLS = len(" 1e53815b")
MOST_MEASURED = 100
SHORT_VERDICT_CELLS, FULL_VERDICT_CELLS = 14, 60

FIRST_ROW_LINE = 4
DETAIL_LINES = 5
LEAST_ROWS = 3
LEAST_EVENT_LINES = 4
CLOCK_FROM_WIDTH, EVENTS_FROM_WIDTH = 50, 56
KEYS = (
    "↑↓ select|h hold|p pause|r resume|P pause all|R resume all|q quit",
    "h hold|p pause|r resume|P/R all|q quit",
    "h hold|p pause|q quit",
)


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
    Column("Beats", 5, 80, lambda thread, now: Text(f"{thread.today.beats:,}")),
    Column("Spent", 6, 100, lambda thread, now: Text(dollars(thread.today.spent_usd))),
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
        return Text.assemble(("└ ", "dim"), plain(short_id(thread.called)))
    return thread_label(thread.project, thread.session, thread.called, thread.name)


class Frame(NamedTuple):
    lines: list[Text]
    shown: range  # the indexes of the threads drawn from FIRST_ROW_LINE down


def frame(dashboard: Dashboard, selected: int, now: float, width: int, height: int) -> Frame:
    status, threads = dashboard.status, dashboard.status.threads
    lines = [_title(status, now, width), _today(status, width), _limits(status)]
    shown = range(0)
    if threads:
        room = height - FIRST_ROW_LINE
        has_detail = room - DETAIL_LINES >= min(LEAST_ROWS, len(threads))
        shown = _page(selected, len(threads), room - DETAIL_LINES * has_detail)
        rows = Rows(threads, width)
        lines.append(rows.heading())
        for index in shown:
            above = threads[index - 1] if index > shown.start else None
            lines.append(rows.row(threads[index], above, now, index == selected))
        if has_detail:
            place = f"{selected + 1:,} of {len(threads):,}" if len(shown) < len(threads) else ""
            lines += _detail(threads[selected], status, place, width)
    else:
        notice = Text("\n").join([Text(describe_no_threads(status)), *describe_controls(status)])
        lines += [*wrapped(notice, width), Text()]
    if height - len(lines) >= LEAST_EVENT_LINES and width >= EVENTS_FROM_WIDTH:
        lines += _events(dashboard, width, height - len(lines))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Frame(lines[:height], shown)


def keys(width: int) -> Text:
    pairs = next((each for each in KEYS if len(each) + each.count("|") <= width), KEYS[-1])
    return Text("  ").join(
        Text.assemble((key, "bold"), (f" {action}", "dim"))
        for key, action in (pair.split(" ", 1) for pair in pairs.split("|"))
    )


def wrapped(text: str | Text, width: int) -> list[Text]:
    return list(prose(text).wrap(Console(), max(1, width)))


def _page(selected: int, total: int, room: int) -> range:
    start = selected - selected % max(1, room)
    return range(start, min(total, start + max(1, room)))


def _title(status: Status, now: float, width: int) -> Text:
    warm = [thread.tokens for thread in status.threads if thread.expires_at > now]
    facts = [f"{len(warm):,} warm, {tokens(sum(warm))} tokens"] if warm else []
    if cold := len(status.threads) - len(warm):
        facts.append(f"{cold:,} cold")
    title = Text.assemble(("warmline  ", "bold"), " · ".join(facts))
    clock = local_time(now, "%H:%M:%S") if width >= CLOCK_FROM_WIDTH else ""
    return Text.assemble(title, " " * (width - title.cell_len - len(clock)), (clock, "dim"))


def _today(status: Status, width: int) -> Text:
    today, budget = status.today, status.daily_budget_usd
    net_style = "bold green" if today.net_usd > 0 else "bold red" if today.net_usd else ""
    line = Text.assemble(("Today     ", "dim"), (f"net {dollars(today.net_usd)}", net_style))
    for fact in (
        Text(f" · saved {dollars(today.saved_usd)}"),
        Text(f" · lifetime {dollars(today.ttl_usd)}" if today.ttl_usd else ""),
        Text(f" · spent {dollars(today.spent_usd)}"),
        Text("" if budget is None else f" of {dollars(budget)}", "dim"),
        Text(f" · {count(today.beats, 'beat')}"),
        Text(f" ({today.unpriced_beats:,} unpriced)" if today.unpriced_beats else "", "yellow"),
    ):
        if line.cell_len + fact.cell_len > width:
            break
        line.append(fact)
    return line


def _limits(status: Status) -> Text:
    """The line is empty off a subscription."""
    levels = " · ".join(
        f"{limit_name(level.kind).removesuffix(' limit')} {level.percent:.0f}%, "
        f"resets {day_and_time(level.resets_at, status.time)}"
        for level in status.limits.windows
    )
    return Text.assemble(("Limits    ", "dim"), plain(levels)) if levels else Text()


def _rule(title: Text, width: int, note: str = "") -> Text:
    tail = f" {note}" if note else ""
    return Text.assemble(title, (f" {'─' * (width - title.cell_len - 1 - len(tail))}{tail}", "dim"))


def _detail(thread: ThreadStatus, status: Status, place: str, width: int) -> list[Text]:
    """Describes the selected thread in a fixed number of lines, so that the layout never jumps."""
    story = plain(describe_decision(thread))
    order = next(
        (each for each in status.controls if each.target.covers(thread.session, thread.project)),
        None,
    )
    if order and order.mode is Mode.HOLD:
        story = Text.assemble(story, " ", describe_control(order, status.names, status.time))
    cold = thread.cold_return_usd and f"a cold return costs {dollars(thread.cold_return_usd)} extra"
    beats = thread.beats and f"{count(thread.beats, 'beat')} this break"
    details = beats, cold, thread.model, DELIVERIES.get(thread.route), thread.project
    facts = plain(" · ".join(each for each in details if each), "dim")
    label = thread_label(thread.project, thread.session, thread.called, thread.name)
    lines = [Text(), _rule(label, width, place), *wrapped(story, width)[:2], facts, Text()]
    return lines[:DETAIL_LINES]


def _events(dashboard: Dashboard, width: int, height: int) -> list[Text]:
    """Draws as many recent events as fit in `height`, newest first."""
    latest = events(dashboard.log)[::-1][: height - 1]
    labels = [entry_label(each, dashboard.log) for _, each in latest]
    cells = min(width // 3, max((label.cell_len for label in labels), default=0))
    lines = [_rule(Text("Last 24 hours", "bold"), width)] if latest else []
    for (at, event), label in zip(latest, labels, strict=True):
        lines.append(
            Text.assemble(
                (local_time(at, "%H:%M  "), "dim"), fitted(label, cells), "  ", describe(event)
            )
        )
    return lines
