"""Queues a process's requests for the request log, from which the audit and the backtest work."""

from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace

from warmline.core.collapse import Shortfall, find_shortfall
from warmline.core.request import Expectation, Request
from warmline.sdk.faults import warn_once
from warmline.store import api_log
from warmline.store.api_log import ApiRow
from warmline.store.paths import touch_private

# While the log cannot be written, the oldest rows beyond this many are dropped.
MOST_QUEUED = 100_000
MOST_IN_A_WRITE = 2000
LOCK_WAIT_S = 1


@dataclass(eq=False, slots=True)
class Logged:
    """A request as the request log has it."""

    request: Request
    file: Path | None = None  # None until it is written


class RequestLog:
    def __init__(self) -> None:
        # Each row, with the request that it is about and the request before that one.
        self.queue: deque[tuple[ApiRow, Logged, Logged | None]] = deque(maxlen=MOST_QUEUED)
        self.problem: str | None = None

    def add(
        self, row: ApiRow, before: Logged | None = None, loss: Shortfall | None = None
    ) -> Logged:
        """`loss` is what comparing the row's request with the one before it has found."""
        assert row.request
        logged, row.request = Logged(row.request), replace(row.request, message_id="")
        # If only the audit would find a loss, the two ran in parallel or cannot be compared.
        if before and not loss and find_shortfall(before.request, row.request):
            before = None
        row.follows = before.request.message_id if before else ""
        row.changes = loss.changes if loss else None
        self.queue.append((row, logged, before))
        return logged

    def amend(self, logged: Logged | None, **news: object) -> None:
        """Add to what is known of the pause after a request."""
        if logged:
            known = logged.request.expectation or Expectation()
            logged.request.expectation = expectation = replace(known, **news)
            if expectation != known:
                row = ApiRow(logged.request.message_id, expectation=expectation)
                self.queue.append((row, logged, None))

    def write(self, now: float) -> None:
        """The log has a lock of its own, so a ledger that is stuck holds up no row."""
        try:
            with FileLock(touch_private(api_log.log_folder() / "lock"), LOCK_WAIT_S, mode=0o600):
                self._write(now)
        except OSError as error:
            why = "another warmline has it locked" if isinstance(error, Timeout) else error.strerror
            self.problem = (
                f"cannot write in {api_log.log_folder()}: {why}. "
                "Beats go on, but until it can, `warmline audit` will lack these requests."
            )
            warn_once(self.problem)
        else:
            self.problem = None

    def _write(self, now: float) -> None:
        taken = list(islice(self.queue, MOST_IN_A_WRITE))
        projects = {logged.request.project for _, logged, _ in taken if not logged.file}
        current = {project: api_log.current_file(project, now) for project in projects}
        rows: defaultdict[Path, list[ApiRow]] = defaultdict(list)
        for row, logged, before in taken:
            logged.file = logged.file or current[logged.request.project]
            if before and before.file != logged.file:
                row.earlier = before.request
            rows[logged.file].append(row)
        for path, batch in rows.items():  # a row that is written twice counts once
            api_log.append_rows(path, batch)
        for _ in taken:
            self.queue.popleft()
        api_log.delete_oldest_files()
