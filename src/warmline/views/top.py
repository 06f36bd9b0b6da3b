"""The Textual app for `warmline top`. It reads and writes the store off the drawing thread."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual import events, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Input, Static

from warmline.analysis.log import Dashboard, read_dashboard
from warmline.analysis.status import ThreadStatus
from warmline.core.limits import LONGEST_HOLD_S
from warmline.errors import WarmlineError
from warmline.store.controls import Mode, Target, TargetKind
from warmline.views.dashboard import FIRST_ROW_LINE, frame, keys
from warmline.views.terminal import plain, prose
from warmline.wording.quantities import short_id
from warmline.wording.times import parse_wait

RELOAD_EVERY_S = 2
REST_PER_WORK = 20  # wait this many times a reload's CPU time, to limit CPU use
NOTE_STAYS_S = 10
STORE_PROBLEMS = (WarmlineError, OSError, sqlite3.Error)

PlaceOrder = Callable[[Target, Mode, float | None], list[Text]]


class Threads(Widget, can_focus=True):
    """The list of threads. The selection stays on its thread as other threads come and go."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home", "jump(0)"),
        Binding("end", "jump(-1)"),
    ]

    def __init__(self, first: Dashboard) -> None:
        super().__init__()
        self.dashboard, self.index, self.shown = first, 0, range(0)

    @property
    def selected(self) -> ThreadStatus | None:
        return next(iter(self.dashboard.status.threads[self.index : self.index + 1]), None)

    def show_dashboard(self, latest: Dashboard) -> None:
        was, self.dashboard = self.selected, latest
        names = [(thread.session, thread.thread) for thread in latest.status.threads]
        is_there = was and (was.session, was.thread) in names
        self._select(names.index((was.session, was.thread)) if was and is_there else self.index)

    def render(self) -> RenderableType:
        lines, self.shown = frame(self.dashboard, self.index, time.time(), *self.size)
        return Group(*lines)

    def action_move(self, rows: int) -> None:
        self._select(self.index + rows)

    def action_page(self, direction: int) -> None:
        self._select(self.shown.stop if direction > 0 else self.shown.start - 1)

    def action_jump(self, index: int) -> None:
        self._select(index % max(1, len(self.dashboard.status.threads)))

    def on_click(self, click: events.Click) -> None:
        if (index := self.shown.start + click.y - FIRST_ROW_LINE) in self.shown:
            self._select(index)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def _select(self, index: int) -> None:
        self.index = max(0, min(index, len(self.dashboard.status.threads) - 1))
        self.refresh()


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Threads"
    # The terminal's own colours, so that it suits a light one as well as a dark one.
    CSS = """
    Screen, Threads, Static, Input, Input:focus {
        background: ansi_default; color: ansi_default; background-tint: transparent;
    }
    Threads { height: 1fr; margin-bottom: 1; }
    #ask { height: 1; display: none; }
    #ask Static { width: auto; }
    #ask Input { width: 1fr; }
    Input > .input--cursor, Input > .input--selection {
        background: ansi_default; color: ansi_default; text-style: reverse;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("h", "ask_for_hold"),
        Binding("p", "order('pause')"),
        Binding("r", "order('resume')"),
        Binding("P", "order_all('pause')"),
        Binding("R", "order_all('resume')"),
        Binding("escape", "cancel"),
        Binding("q", "quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(self, first: Dashboard, place_order: PlaceOrder) -> None:
        super().__init__(ansi_color=True)
        self._place_order = place_order
        self._threads, self._foot = Threads(first), Static()
        self._question, self._answer = Static(), Input(compact=True)
        self._asked_about: Target | None = None
        self._note, self._note_until, self._problem = Text(), 0.0, ""
        self._store_lock = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield self._threads
        yield Horizontal(self._question, self._answer, id="ask")
        yield self._foot

    def on_mount(self) -> None:
        self.set_interval(1, self._redraw)
        self._keep_reloading()

    def on_resize(self) -> None:
        self.call_after_refresh(self._redraw)

    def action_order(self, mode: str) -> None:
        if thread := self._threads.selected:
            self._order(Target(TargetKind.SESSION, thread.session), Mode(mode))

    def action_order_all(self, mode: str) -> None:
        self._order(Target(TargetKind.ALL), Mode(mode))

    def action_ask_for_hold(self) -> None:
        if thread := self._threads.selected:
            name = thread.name or short_id(thread.session)
            self._question.update(plain(f"Hold {name} for ", "bold"))
            self._answer.value = "2h"
            self._ask_about(Target(TargetKind.SESSION, thread.session))

    def action_cancel(self) -> None:
        self._ask_about(None)

    def on_input_submitted(self, answer: Input.Submitted) -> None:
        try:
            duration_s = parse_wait(answer.value, time.time())
        except WarmlineError as error:
            self._say(plain(str(error), "red"))
            return
        if not duration_s or not 0 < duration_s <= LONGEST_HOLD_S:
            self._say(Text("Write a time like 90m or 3h, and at most 7d.", "red"))
        elif self._asked_about:
            self._order(self._asked_about, Mode.HOLD, duration_s)
            self._ask_about(None)

    def _ask_about(self, target: Target | None) -> None:
        self._asked_about = target
        self.query_one("#ask").display = target is not None
        self.set_focus(self._answer if target else self._threads)
        self._say(Text())

    @work
    async def _order(self, target: Target, mode: Mode, duration_s: float | None = None) -> None:
        try:
            async with self._store_lock:  # quick keys are obeyed in the order they were pressed
                said = await asyncio.to_thread(self._place_order, target, mode, duration_s)
        except STORE_PROBLEMS as error:
            said = [plain(str(error), "red")]
        self._say(Text("\n").join(said if mode is Mode.HOLD else said[:1]))
        await self._reload()

    @work
    async def _keep_reloading(self) -> None:
        took_s = 0.0
        while True:
            await asyncio.sleep(max(RELOAD_EVERY_S, took_s * REST_PER_WORK))
            began = time.process_time()
            await self._reload()
            took_s = time.process_time() - began

    async def _reload(self) -> None:
        try:
            async with self._store_lock:
                self._threads.show_dashboard(await asyncio.to_thread(read_dashboard, time.time()))
            self._problem = ""
        except STORE_PROBLEMS as error:
            self._problem = f"Not up to date. {error}"
        self._redraw()

    def _say(self, note: Text) -> None:
        self._note, self._note_until = note, time.monotonic() + NOTE_STAYS_S
        self._redraw()

    def _redraw(self) -> None:
        problem = self._problem or self._threads.dashboard.status.settings_problem
        lines = [plain(problem, "red")] if problem else []
        if self._note and time.monotonic() < self._note_until:
            lines.append(prose(self._note))
        hint = Text("enter holds · esc cancels", "dim")
        self._foot.update(Group(*lines, hint if self._asked_about else keys(self.size.width)))
        self._threads.refresh()
