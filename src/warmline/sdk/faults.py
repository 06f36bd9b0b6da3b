"""Logs warmline's own errors, which never reach the caller, and warns when it can do nothing."""

import logging
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from warmline.core.collapse import LeakKind
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.request import Request
from warmline.store.api_log import API_CLIENT
from warmline.store.api_traffic import unused_client_sign
from warmline.store.paths import write_private
from warmline.wording.collapses import cause_name, fix_for
from warmline.wording.decisions import remedy, why

log = logging.getLogger("warmline")

# The obstacles that a program can remove, each with the way out if its sentence names none.
WAYS_OUT = {
    Reason.BUDGET_THINKING: 'use adaptive thinking, or give cache_control a "ttl" of "1h"',
    Reason.FORCED_OUTPUT: "",
    Reason.MEMORY_FULL: "",
    Reason.SERVER_THREAD: "",
    Reason.SUBSCRIPTION_TOKEN: "",
}
# The stops that may hold for every conversation, each with the way out if its sentence names none.
ALARMING_STOPS = {
    Reason.OVER_BUDGET: (
        "raise it with `warmline config set daily_budget_usd`, or see `warmline status`"
    ),
    Reason.OVER_SHARE: "",
    Reason.UNPRICED: "",
    Reason.FREE_WRITES: "set beat_unpriced to send beats all the same",
    Reason.NEAR_RATE_LIMIT: "",
    Reason.PAUSED: "",
    Reason.MISSED: "see `warmline log`",
    Reason.KEEPS_MISSING: "",
    Reason.REFUSED: "see `warmline log`",
    Reason.FAILED: "see `warmline log`",
    Reason.TOO_LATE: "if a tool blocks the event loop, run it with asyncio.to_thread",
}
# A client that has had no call by now is warned of. That is before the first cache can expire.
PATIENCE_S = 120

_has_had_call = False
_timer: threading.Timer | None = None


@lru_cache(maxsize=64)
def warn_once(message: str) -> None:
    log.warning("warmline: %s", message)


def warn_of_obstacle(obstacle: Reason | None, request: Request) -> None:
    """Warn at a reply, so before the pause that will go without beats."""
    if obstacle and obstacle in WAYS_OUT and request.tools and request.usage.cached_tokens:
        _warn_of(obstacle, WAYS_OUT[obstacle])


def warn_of_leak(cause: LeakKind) -> None:
    warn_once(f"{cause_name(cause)}. {fix_for(cause, None, API_CLIENT)}")


def warn_of_stop(stop: Decision) -> None:
    if stop.is_team_budget or stop.is_capped or stop.reason is Reason.LOSING_MONEY:
        _warn(stop, remedy(stop))
    elif stop.reason in ALARMING_STOPS:
        _warn_of(stop.reason, ALARMING_STOPS[stop.reason])


def _warn_of(reason: Reason, way_out: str) -> None:
    decision = Decision(Action.STOP, reason, detail=way_out)
    _warn(decision, "" if way_out else remedy(decision))


def _warn(decision: Decision, fix: str) -> None:
    warn_once(f"a conversation gets no beats: {why(decision)}. {fix}".rstrip())


@contextmanager
def logging_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Only the type is shown, because an error's message may quote the conversation.
        warn_once(f"could not {doing} ({type(error).__name__}). Your own calls are unaffected.")
        log.debug("warmline: could not %s", doing, exc_info=True)


def note_call() -> None:
    global _has_had_call
    if not _has_had_call:
        _has_had_call = True
        if _timer:
            _timer.cancel()


def watch_for_calls(middleware: object) -> None:
    """Warn a program that has called `keep_warm` but sends its requests through another client.

    The sign is that this middleware is dropped, time passes or the process exits, with no call yet.
    """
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
