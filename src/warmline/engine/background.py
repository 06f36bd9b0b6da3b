"""Starts warmline's background processes. The mod's process loads this, so it imports little."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from warmline.store.paths import home, touch_private

PYTHON = (sys.executable, "-E", "-P", "-m")
MOST_LOG_BYTES = 5 << 20
GRANTER_SILENT_S = 15  # a granter that has shown no sign of life for this long is replaced


def start_detached(argv: Sequence[str], log_path: Path) -> None:
    """The process inherits this environment, so no API key or password is stored."""
    import subprocess

    path = touch_private(log_path)
    with path.open("ab" if path.stat().st_size < MOST_LOG_BYTES else "wb") as log:
        # A shell starts the process and exits, so the process is not a child of the client.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *argv],
            cwd="/",
            env={**os.environ, "WARMLINE_HOME": str(home())},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            check=False,
        )


def granter_sign() -> Path:
    """A granter touches this file while it runs."""
    return home() / "granter.alive"


def ensure_granter() -> None:
    """Start the process that draws on the team's budget, unless it runs. Nothing waits for it."""
    sign = granter_sign()
    if not sign.exists() or abs(time.time() - sign.stat().st_mtime) > GRANTER_SILENT_S:
        touch_private(sign).touch()
        start_detached([*PYTHON, "warmline.export.granter"], home() / "granter.log")
