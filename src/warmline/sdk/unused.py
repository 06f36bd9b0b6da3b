"""Warns a program that has called `keep_warm` but sends its requests through another client.

The library cannot see those requests, so it goes by the lack of its own.
"""

import os
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from warmline.sdk.faults import warn_once
from warmline.store.api_traffic import unused_client_sign
from warmline.store.paths import write_private

# This is well before the first cache can expire, and after most programs have made a call.
PATIENCE_S = 120

_has_had_call = False
_timer: threading.Timer | None = None


def note_call() -> None:
    global _has_had_call
    if not _has_had_call:
        _has_had_call = True
        if _timer:
            _timer.cancel()


def watch_for_calls(middleware: object) -> None:
    """Warn if this middleware is dropped, time passes or the process exits, with no call yet."""
    global _timer
    if _has_had_call:
        return
    sign = unused_client_sign()
    weakref.finalize(middleware, _warn_if_unused, sign)  # this also runs at exit
    if _timer is None:
        timer = threading.Timer(PATIENCE_S, _warn_if_unused, [sign])
        timer.name, timer.daemon = "warmline-unused", True
        timer.start()
        _timer = timer


def _warn_if_unused(sign: Path) -> None:
    if not _has_had_call:
        warn_once(
            "no call has gone through keep_warm yet. If this program has made any, they are not "
            "kept warm. Use the copy that it returns: client = keep_warm(client). A framework "
            "that has a sync and an async client, as LangChain does, needs both wrapped."
        )
        with suppress(OSError):
            write_private(sign, b"")


def _before_fork() -> None:
    """The children may be making the calls. A fork is safest with no other thread running."""
    note_call()
    if _timer and _timer is not threading.current_thread():
        _timer.join(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
