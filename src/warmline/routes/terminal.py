"""The terminal route: types the beat word into an idle tmux pane.

A blind Enter approves a pending tool or submits a draft. So keys go only to a prompt that is seen
to be empty, and Enter only once the prompt is seen to hold the word and nothing else.
"""

import json
import time
from contextlib import suppress
from pathlib import Path, PurePath

from warmline.clients.claude_code.open_sessions import OpenSession
from warmline.clients.claude_code.settings import ClientSettings
from warmline.clients.claude_code.tmux import Pane
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.engine.external_driver import Observation, Obstacle
from warmline.errors import WarmlineError
from warmline.routes.hooks import announce_beat, read_turn
from warmline.routes.live_session import LiveSession
from warmline.store.settings import load_settings

ROUTE = "terminal"
ECHO_S = 0.5  # also keeps the word and its Enter from being taken for a paste
MOST_ECHO_CHECKS = 20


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
