"""The channel route: a keep-warm notice from an MCP server that the session started."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from msgspec.structs import replace

from warmline.clients.claude_code.open_sessions import OpenSession, entry_path, read_entry
from warmline.core.events import Answer
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.engine.external_driver import ExternalDriver, Observation, Obstacle, RequestKind
from warmline.errors import WarmlineError
from warmline.routes.hooks import announce_beat
from warmline.routes.live_session import BEAT_PROMPT, LiveSession
from warmline.store.controls import orders_stamp
from warmline.store.paths import client_config_dirs

ROUTE = "channel"
POLL_S = 2
MOST_DROPPED = 2
NOTICE = f"{BEAT_PROMPT} If you are in the middle of a task, ignore this and carry on."
HOW_TO_TURN_ON = "start Claude Code with --dangerously-load-development-channels server:warmline"

log = logging.getLogger(__name__)


class Channel(LiveSession):
    def __init__(self, config: Path, entry: OpenSession, notify: Callable[[str], None]) -> None:
        super().__init__(ROUTE, config, entry, lead_s=8)
        self.notify = notify
        self.dropped = 0  # notices in a row that never became a turn

    def look(self, since: float, closely: bool) -> Observation:
        seen = super().look(since, closely)
        if any(kind is RequestKind.BEAT and each.start > since for each, kind in seen.requests):
            self.dropped = 0
        if self.dropped >= MOST_DROPPED:
            seen.obstacle = Obstacle(Reason.CHANNELS_OFF, HOW_TO_TURN_ON)
        return seen

    def send(self, thread: Thread, deadline: float) -> Obstacle | None:
        if not self.is_idle():
            return Obstacle(Reason.IN_USE, "a turn began")
        announce_beat(self.session, NOTICE)
        self.notify(NOTICE)
        return None

    def explain(self, answer: Answer) -> str:
        if not answer.unsent:
            return ""
        self.dropped += 1  # the client gives no sign of dropping a notice
        return f"if channels are off, {HOW_TO_TURN_ON}"


class ChannelDriver:
    """Drives whichever session the client that started this process has open."""

    def __init__(
        self, interval_s: float | None, max_idle_s: float | None, notify: Callable[[str], None]
    ) -> None:
        self.notify, self.interval_s, self.max_idle_s = notify, interval_s, max_idle_s
        self.config = client_config_dirs()[0]
        self.ancestors = [process.pid for process in psutil.Process().parents()]
        self.channel: Channel | None = None
        self.driver: ExternalDriver | None = None
        self.problem = ""

    def tick(self) -> float:
        """Step the thread if it needs that. Returns how long to wait for the next tick."""
        try:
            if not self.channel or not self.channel.is_open():
                self._follow_client()
            if self.driver and self.driver.needs_step(orders_stamp()):
                self.driver.step()
        except (WarmlineError, OSError) as error:
            self._log(str(error))
            return POLL_S
        return min(POLL_S, max(0, self.driver.wake.at - time.time())) if self.driver else POLL_S

    def _follow_client(self) -> None:
        if self.driver:
            self.driver.halt(Reason.CLOSED)
        self.channel = self.driver = None
        entries = (read_entry(entry_path(self.config, pid)) for pid in self.ancestors)
        entry = next((each for each in entries if each and not each.is_stale), None)
        if entry is None:
            return self._log("No Claude Code session is known to have started this: no beats yet.")
        self.channel = channel = Channel(self.config, entry, self.notify)
        channel.owner = replace(
            channel.owner, interval_s=self.interval_s, max_idle_s=self.max_idle_s
        )
        self.driver = ExternalDriver(channel)
        return None

    def _log(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
