"""Shortens a history for a replay, by summing the requests in the middle of each burst of work.

No beat is decided inside a burst, so a replay needs only its two ends, its bill, and a sign of life
every few minutes. That leaves about a third of a real history's requests.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from warmline.core.request import Preceding, Request
from warmline.core.simulation.gaps import Summed
from warmline.core.timing import QUARTER_S, QUIET_S
from warmline.history.digest import TIER_TOPS, total


def sum_bursts(
    requests: Iterable[Request], until: float
) -> Iterator[tuple[Request, Summed | None]]:
    """Each request, or a sum that stands at the time of its last. Threads must come one by one."""
    run: list[Request] = []  # each of these has a quick neighbour on both sides
    kept_at, run_key = 0.0, None
    held, is_held_inner = None, False  # a request is held until the next one shows where it stands
    for request in requests:
        is_quick = held is not None and _follows_quickly(held, request) and request.start < until
        if held:
            key = _price_key(held) if is_quick and is_held_inner else None
            if run and (key != run_key or held.start - kept_at >= QUIET_S):
                yield _summed(run)
                kept_at, run = run[-1].start, []
            if key:
                run.append(held)
                run_key = key
            else:
                yield held, None
                kept_at = held.start
        held, is_held_inner = request, is_quick
    if run:
        yield _summed(run)
    if held:
        yield held, None


def _follows_quickly(before: Request, request: Request) -> bool:
    return (
        request.previous_end == before.end
        and 0 <= request.start - before.start < QUIET_S
        and request.session == before.session
        and request.thread == before.thread
    )


def _price_key(request: Request) -> object:
    """Requests with equal keys are billed at the same rates. None for one that must stand alone."""
    usage = request.usage
    if request.passes or (usage.cache_write_short and usage.cache_write_long):
        return None
    tier, quarter = bisect_left(TIER_TOPS, usage.prompt_tokens), request.start // QUARTER_S
    return request.model, tier, quarter, request.ttl_s, request.fast, request.us_only


def _summed(run: list[Request]) -> tuple[Request, Summed | None]:
    last = run[-1]
    if len(run) == 1:
        return last, None
    has_prompt = any(each.events & Preceding.PROMPT for each in run)
    whole = replace(
        last,
        usage=total(each.usage for each in run),
        context_tokens=last.prefix_tokens,
        previous_end=run[0].previous_end,
        events=last.events | Preceding.PROMPT * has_prompt,
    )
    return whole, Summed(len(run), last.billed_passes[0])
