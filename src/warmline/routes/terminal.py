"""The terminal route: reads the client's tmux pane, and types the beat word there if it is idle.

A blind Enter approves a pending tool or submits a draft. So keys go only to a prompt that is seen
to be empty, and Enter only once the prompt is seen to hold the word and nothing else.
"""

import json
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from warmline.clients.claude_code.open_sessions import OpenSession
from warmline.clients.claude_code.settings import ClientSettings
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.engine.external_driver import Observation, Obstacle
from warmline.errors import WarmlineError
from warmline.routes.hooks import announce_beat, read_turn
from warmline.routes.live_session import LiveSession
from warmline.store.settings import load_settings

TIMEOUT_S = 15
TYPING_S = 60  # since the last key press in any terminal that shows the pane
_STATE = (
    "#{pane_dead}#{pane_input_off}|#{pane_in_mode}|#{pane_synchronized}|#{pane_tty}"
    "|#{cursor_x}|#{cursor_y}|#{window_id}"
)
_STYLE = re.compile(r"\x1b\[([\d;:]*)m|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")
_PROMPT = re.compile(r"[❯>][ \xa0](.*)")  # noqa: RUF001
_PROMPT_CELLS = 2
# In vim's normal mode, letters are commands. Insert mode says so; normal mode shows nothing.
VIM_INSERT = "-- INSERT --"

ROUTE = "terminal"
ECHO_S = 0.5  # also keeps the word and its Enter from being taken for a paste
MOST_ECHO_CHECKS = 20


class Screen(NamedTuple):
    problem: str | None  # why no key may be sent
    typed: str | None = None  # what the prompt holds; None if no prompt is seen to have the cursor
    is_inserting: bool = False


class Pane(NamedTuple):
    socket: str
    name: str

    def read(self, pid: int) -> Screen:
        """Reads the screen. Raises if the pane is gone, or process `pid` is not its foreground."""
        state, *lines = self._tmux(
            *("display-message", "-p", "-t", self.name, _STATE, ";"),
            *("capture-pane", "-p", "-e", "-t", self.name),
        ).split("\n")
        closed, in_mode, synchronized, tty, column, row, window = state.split("|")
        if closed != "00":
            raise WarmlineError("its pane is dead or takes no input")
        if not _runs_in(pid, tty):
            raise WarmlineError("the session is not in the foreground of its pane")
        if in_mode != "0":
            return Screen("its pane is in copy mode")
        if synchronized != "0":
            return Screen("keys to its pane go to other panes too")
        if self._has_typist(window):
            return Screen("someone is at the keys")
        typed = prompt_text(lines, int(column), int(row))
        return Screen(None, typed, any(VIM_INSERT in line for line in lines[int(row) :]))

    def type(self, text: str) -> None:
        self._tmux("send-keys", "-t", self.name, "-l", "--", text)

    def press(self, key: str, times: int = 1) -> None:
        self._tmux("send-keys", "-t", self.name, *[key] * times)

    def _has_typist(self, window: str) -> bool:
        clients = self._tmux("list-clients", "-F", "#{window_id} #{client_activity}")
        return any(
            shown == window and time.time() - int(active_at) < TYPING_S
            for shown, active_at in map(str.split, clients.splitlines())
        )

    def _tmux(self, *args: str) -> str:
        try:
            result = subprocess.run(
                ["tmux", "-u", "-S", self.socket, *args],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_S,
            )
        except FileNotFoundError:
            raise WarmlineError("`tmux` is not on the daemon's PATH") from None
        except subprocess.TimeoutExpired:
            raise WarmlineError("tmux did not answer") from None
        if result.returncode:
            raise WarmlineError(f"tmux: {result.stderr.strip()}")
        return result.stdout


def prompt_text(lines: list[str], column: int, row: int) -> str | None:
    """The text in a prompt of one line, between its two rules, with the cursor at its end."""
    if not 0 < row < len(lines) - 1:
        return None
    above, below = (_STYLE.sub("", lines[row + step]) for step in (-1, 1))
    match = _PROMPT.fullmatch(_without_hints(lines[row]).ljust(_PROMPT_CELLS))
    if not match or not above.startswith("───") or not below.startswith("───"):
        return None
    typed = match[1].rstrip()
    return typed if column == _PROMPT_CELLS + len(typed) else None


def _without_hints(line: str) -> str:
    """Removes styles and any prompt suggestion, which is dim except under the cursor."""
    line = re.sub(r"\x1b\[7m[^\x1b](?=(?:\x1b\[[\d;]*m)*?\x1b\[(?:0;)?2m)", "", line)
    return _STYLE.sub("", re.sub(r"\x1b\[(?:0;)?2m(?:\x1b\[[34]9m)*[^\x1b]*", "", line))


def _runs_in(pid: int, tty: str) -> bool:
    """Whether the process is in this terminal's foreground and not suspended, and so gets keys."""
    # psutil reads the list of terminals once, and so does not know one that was opened since.
    listed = subprocess.run(
        ["ps", "-o", "tty=,stat=", "-p", str(pid)], capture_output=True, text=True, check=False
    )
    name, _, state = listed.stdout.strip().partition(" ")
    return tty == f"/dev/{name}" and "+" in state and "T" not in state


class Terminal(LiveSession):
    def __init__(self, config: Path, entry: OpenSession) -> None:
        super().__init__(ROUTE, config, entry, lead_s=25)

    def look(self, since: float, closely: bool) -> Observation:
        seen = super().look(since, closely)
        if "worktrees" in PurePath(self.entry.cwd).parts:
            seen.obstacle = Obstacle(Reason.WORKER)
        elif not all(self._pane()):
            detail = "it is not in tmux, or began before `warmline install`"
            seen.obstacle = Obstacle(Reason.UNMAPPED, detail)
        elif self._lacks_hooks(seen, closely):
            seen.obstacle = Obstacle(Reason.UNMAPPED, "warmline's hooks do not run in it")
        elif closely and not seen.is_working:
            seen.obstacle = seen.obstacle or self._typing_obstacle("")
        return seen

    def send(self, thread: Thread, deadline: float) -> Obstacle | None:
        word, pane = load_settings()["beat_word"], self._pane()
        if obstacle := self._typing_obstacle(""):
            return obstacle
        pane.type(word)
        for _ in range(MOST_ECHO_CHECKS):
            time.sleep(ECHO_S)
            typed = pane.read(self.entry.pid).typed
            if typed is None or typed == word or not word.startswith(typed):
                break
        too_late = Obstacle(Reason.TOO_LATE) if time.time() > deadline else None
        if obstacle := self._typing_obstacle(word) or too_late:
            if pane.read(self.entry.pid).typed == word:  # anything else is not ours to delete
                pane.press("BSpace", len(word))
            return obstacle
        announce_beat(self.session, word)
        pane.press("Enter")
        return None

    def _typing_obstacle(self, expected: str) -> Obstacle | None:
        try:
            screen = self._pane().read(self.entry.pid)
        except (WarmlineError, OSError) as error:
            return Obstacle(Reason.CANNOT_SEND, str(error))
        if problem := screen.problem:
            return Obstacle(Reason.IN_USE, problem)
        if not self.is_open() or self.entry.status != "idle":
            return Obstacle(Reason.IN_USE, "Claude Code does not say that it is idle")
        if screen.typed != expected:
            return Obstacle(Reason.IN_USE, "its prompt is not seen to be empty")
        if not screen.is_inserting and self._uses_vim_keys():
            return Obstacle(Reason.IN_USE, "its prompt is in vim's normal mode")
        return None

    def _lacks_hooks(self, seen: Observation, closely: bool) -> bool:
        """Whether the hooks are off. The beat word could then run tools, and would reset caps."""
        turn = read_turn(self.session)
        is_unclaimed = turn.beat and turn.beat_prompt_id is None
        if is_unclaimed and any(request.start > turn.beat_at for request, _ in seen.requests):
            return True
        ban = ClientSettings(Path(self.entry.cwd)).hook_ban() if closely else None
        return ban is not None and ban.name != "allowManagedModsOnly"

    def _pane(self) -> Pane:
        turn = read_turn(self.session)
        return Pane(turn.tmux_socket, turn.tmux_pane)

    def _uses_vim_keys(self) -> bool:
        project = Path(self.entry.cwd, ".claude")
        for path in (
            *(project / name for name in ("settings.json", "settings.local.json")),
            *(self.config / name for name in ("settings.json", ".claude.json")),
            self.config.parent / ".claude.json",
        ):
            with suppress(OSError, ValueError, AttributeError):
                if json.loads(path.read_bytes()).get("editorMode") == "vim":
                    return True
        return False
