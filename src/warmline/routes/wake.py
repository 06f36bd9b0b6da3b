"""The wake route: a Stop hook sleeps in the background, and wakes the session by exiting.

The beat's own turn starts the next sleeper, which reads the beat's usage from the transcript.
"""

import os
import time
from math import inf
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from warmline.clients.claude_code.hook_files import installed_hook_routes
from warmline.clients.claude_code.open_sessions import OpenSession, entry_path, read_entry
from warmline.core.reasons import Reason
from warmline.core.thread import Thread
from warmline.engine.external_driver import ExternalDriver, Obstacle
from warmline.engine.processes import process_start
from warmline.routes.hooks import announce_beat, turn_path
from warmline.routes.live_session import BEAT_PROMPT, LiveSession
from warmline.store.controls import orders_stamp
from warmline.store.paths import client_config_dirs, write_private

ROUTE = "wake"
POLL_S = 2
SETTLE_S = 60  # the turn's last rows can reach the transcript after its Stop hook has started


class Wake(LiveSession):
    def __init__(self, config: Path, entry: OpenSession) -> None:
        super().__init__(ROUTE, config, entry, lead_s=12)
        # The owner is the client's process, because there are gaps between sleepers.
        self.owner = replace(self.owner, pid=entry.pid, started_at=entry.started_at / 1000)
        self.notice: str | None = None

    def send(self, thread: Thread, deadline: float) -> Obstacle | None:
        if not self.is_idle():
            return Obstacle(Reason.IN_USE, "a turn began")
        announce_beat(self.session, BEAT_PROMPT)
        self.notice = BEAT_PROMPT
        return None


def sleep_until_beat(payload: dict[str, Any], client_pid: int) -> str | None:
    """Returns the notice that wakes the session, or None once there is nothing to wait for."""
    session, config = payload["session_id"], client_config_dirs()[0]
    entry = read_entry(entry_path(config, client_pid)) or OpenSession(
        pid=client_pid,
        session_id=session,
        cwd=payload["cwd"],
        started_at=(process_start(client_pid) or 0) * 1000,
        entrypoint=os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli"),
    )
    if entry.is_headless:  # a headless session ends with its turn
        return None
    route = Wake(config, entry)
    route.transcript = payload["transcript_path"]
    driver, settled_at = ExternalDriver(route), time.time() + SETTLE_S
    # Every turn starts a sleeper. Each writes its pid here, and exits once that is overwritten.
    pid_file, pid = turn_path(session, ".sleeper"), str(os.getpid()).encode()
    write_private(pid_file, pid)
    while pid_file.read_bytes() == pid:
        if not route.is_open():
            driver.halt(Reason.CLOSED)
            break
        if driver.needs_step(orders_stamp()):
            if ROUTE not in installed_hook_routes():
                driver.halt(Reason.UNINSTALLED)
                break
            driver.step()
        if route.notice:
            return route.notice
        if time.time() > settled_at and (driver.wake.at == inf or driver.thread is None):
            break
        time.sleep(min(POLL_S, max(0, driver.wake.at - time.time())))
    return None
