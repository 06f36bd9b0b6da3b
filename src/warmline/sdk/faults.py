"""Logs warmline's own errors, which never reach the caller, and warns when it can do nothing."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.core.request import Request
from warmline.sdk.lines import EndCause
from warmline.store.api_log import CACHEABLE_TOKENS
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


@lru_cache(maxsize=64)
def warn_once(message: str) -> None:
    log.warning("warmline: %s", message)


def warn_of_no_beats(obstacle: Reason | None, request: Request, has_seen_marker: bool) -> None:
    """Warn at a reply, so before the pause that will go without beats."""
    usage = request.usage
    if not (has_seen_marker or usage.cached_tokens) and usage.input >= CACHEABLE_TOKENS:
        warn_once(
            "nothing is cached, so nothing can be kept warm. "
            'Add cache_control={"type": "ephemeral"} to your requests.'
        )
    elif obstacle and obstacle in WAYS_OUT and request.tools and usage.cached_tokens:
        _warn_of(obstacle, WAYS_OUT[obstacle])


def warn_of_stop(stop: Decision) -> None:
    if stop.is_team_budget or stop.is_capped:
        _warn(stop, remedy(stop))
    elif stop.reason in ALARMING_STOPS:
        _warn_of(stop.reason, ALARMING_STOPS[stop.reason])


def _warn_of(reason: Reason, way_out: str) -> None:
    decision = Decision(Action.STOP, reason, detail=way_out)
    _warn(decision, "" if way_out else remedy(decision))


def _warn(decision: Decision, fix: str) -> None:
    warn_once(f"a conversation gets no beats: {why(decision)}. {fix}".rstrip())


def warn_of_end(cause: EndCause) -> None:
    """Warn if a conversation that waits on a tool was ended by something easy to overlook."""
    if cause in (EndCause.BLOCK_ENDED, EndCause.CLIENT_CLOSED):
        warn_once(f"a conversation that waits on a tool gets no more beats: {cause}.")


@contextmanager
def logging_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Only the type is shown, because an error's message may quote the conversation.
        warn_once(f"could not {doing} ({type(error).__name__}). Your own calls are unaffected.")
        log.debug("warmline: could not %s", doing, exc_info=True)
