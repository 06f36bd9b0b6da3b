"""Queues a process's requests for the request log, from which the audit and the backtest work."""

from collections import defaultdict, deque
from pathlib import Path

from msgspec.structs import replace

from warmline.core.collapse import Shortfall, find_shortfall
from warmline.core.request import Expectation, Request
from warmline.sdk.faults import warn_once
from warmline.sdk.lines import Logged
from warmline.store import api_log
from warmline.store.api_log import ApiRow

# While the ledger cannot be written, the oldest rows beyond this many are dropped.
MOST_QUEUED = 100_000
MOST_IN_A_WRITE = 1000


class RequestLog:
    def __init__(self) -> None:
        # Each row, with the request that it is about and the request before that one.
        self.queue: deque[tuple[ApiRow, Logged, Logged | None]] = deque(maxlen=MOST_QUEUED)

    def add(
        self,
        request: Request,
        before: Logged | None,
        loss: Shortfall | None,
        awaits: str,
        answers: str,
    ) -> Logged:
        """`loss` is what comparing the request with the one before it has found."""
        if before and not loss and find_shortfall(before.request, request):
            before = None  # the two ran in parallel, or cannot be compared, so nothing was lost
        row = ApiRow(
            request.message_id,
            replace(request, message_id=""),
            follows=before.request.message_id if before else "",
            changes=loss.changes if loss else None,
            awaits=awaits,
            answers=answers,
        )
        self.queue.append((row, logged := Logged(request), before))
        return logged

    def add_pause(self, logged: Logged, expectation: Expectation) -> None:
        logged.request.expectation = expectation
        row = ApiRow(logged.request.message_id, expectation=expectation)
        self.queue.append((row, logged, None))

    def write(self, project: str, now: float) -> None:
        """Call this inside a transaction. Rows that cannot be written are dropped."""
        taken = [self.queue.popleft() for _ in range(min(len(self.queue), MOST_IN_A_WRITE))]
        if not taken:
            return
        try:
            current = api_log.current_file(project, now)
            rows: defaultdict[Path, list[ApiRow]] = defaultdict(list)
            for row, logged, before in taken:
                logged.file = logged.file or current
                if before and before.file != current:
                    row.earlier = before.request
                rows[logged.file].append(row)
            for path, batch in rows.items():
                api_log.append_rows(path, batch)
            api_log.delete_oldest_files()
        except OSError as error:
            warn_once(
                f"cannot write in {api_log.log_folder()}: {error.strerror}. "
                "Beats go on, but `warmline audit` will lack these requests."
            )
