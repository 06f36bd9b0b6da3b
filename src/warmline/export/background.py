"""Checks for PostgreSQL's driver, and exports at intervals for `watch` and the proxy.

Each round is a process of its own. So a server that is down or hangs cannot delay a beat, and
the daemon holds neither the driver nor the history in memory.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from tempfile import TemporaryFile
from typing import IO

from warmline.errors import WarmlineError, how_to_add

EVERY_S = 300
MOST_S = 1800  # a round that is cut off keeps what it has sent, so the next one gets further
LAST_ROUND_S = 20
DSN_VARIABLE = "WARMLINE_POSTGRES"  # unlike an argument, it is hidden from other users


def require_driver() -> None:
    if not find_spec("psycopg"):
        raise WarmlineError(f"PostgreSQL needs its driver. {how_to_add('postgres')}")


class Exporter:
    def __init__(self) -> None:
        self._round: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        self._cleanup = ExitStack()
        self._started_at = -float("inf")
        self.problem: str | None = None

    def tick(self, dsn: str | None) -> str | None:
        """Start a round if one is due. Returns a line to log when exports fail, or work again."""
        age_s = time.monotonic() - self._started_at
        if self._round:
            process, errors = self._round
            if process.poll() is None and age_s < MOST_S:
                return None
            problem = _problem_of(process, errors)
            self.close()
            return self._report_change(problem)
        if dsn and age_s >= EVERY_S:
            self._started_at = time.monotonic()
            try:
                self._start(dsn)
            except OSError as error:
                self.close()
                return self._report_change(str(error))
        return None

    def finish(self, dsn: str | None) -> None:
        """Run a last round, because a container's disk may go with its process."""
        self.close()
        self._started_at = -float("inf")
        self.tick(dsn)
        if self._round:
            with suppress(subprocess.TimeoutExpired):
                self._round[0].wait(LAST_ROUND_S)
            self.problem = _problem_of(*self._round)
            self.close()

    def close(self) -> None:
        self._cleanup.close()
        self._round = None

    def _start(self, dsn: str) -> None:
        errors = self._cleanup.enter_context(TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "warmline", "export", "--postgres"],
            env={**os.environ, DSN_VARIABLE: dsn},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        self._round = process, errors

    def _report_change(self, problem: str | None) -> str | None:
        before, self.problem = self.problem, problem
        if problem == before:
            return None
        return f"The export failed. {problem}" if problem else "The export works again."


def _problem_of(process: subprocess.Popen[bytes], errors: IO[bytes]) -> str | None:
    if process.returncode is None:
        return "It was not done in time. The next round goes on from there."
    if process.returncode == 0:
        return None
    errors.seek(0)
    lines = errors.read().decode(errors="replace").splitlines()
    return lines[-1].removeprefix("Error: ") if lines else f"Exit code {process.returncode}."
