"""The status line's segment. It loads no terminal library."""

from warmline.analysis.statusline import CacheState
from warmline.wording.quantities import clock_time, count, dollars, duration, printable, tokens

SEPARATOR = " · "
GREEN, YELLOW, BLUE, DIM = "32", "33", "34", "2"
LAPSING_S = 60
COLLAPSE_SHOWN_S = 12 * 3600  # beyond that, a time of day would mislead


def segment(cache: CacheState, now: float, room: int, in_colour: bool) -> str:
    """Builds the segment, dropping the least important details until it fits in `room` cells."""
    (state, colour), details = _state(cache), _details(cache, now)
    while details and len(SEPARATOR.join([state, *details])) > room:
        details.pop()
    rest = "".join(SEPARATOR + detail for detail in details)
    if not in_colour:
        return state + rest
    return f"\x1b[{colour}m{state}\x1b[0m" + (rest and f"\x1b[{DIM}m{rest}\x1b[0m")


def _state(cache: CacheState) -> tuple[str, str]:
    if cache.state == "none":
        return "○ no cache", DIM
    if cache.state == "cold":
        return "○ cold", BLUE
    # The line is redrawn only now and then, so seconds would be stale at once.
    left = duration(cache.left_s // 60 * 60) if cache.left_s >= 60 else "<1m"
    is_lapsing = cache.left_s < LAPSING_S and not cache.next_beat_at
    return f"● warm {left}", YELLOW if is_lapsing else GREEN


def _details(cache: CacheState, now: float) -> list[str]:
    details = []
    if cache.tokens:
        size, usd = tokens(cache.tokens), cache.cold_send_usd
        if usd is None:
            details.append(size)
        elif cache.state == "warm":
            details.append(f"{size}, +{dollars(usd)} if cold")
        else:
            details.append(f"{size}, +{dollars(usd)} to send")
    if cache.beats:
        due = f", next {clock_time(cache.next_beat_at)}" if cache.next_beat_at else ""
        details.append(count(cache.beats, "beat") + due)
    elif cache.next_beat_at:
        details.append(f"beat at {clock_time(cache.next_beat_at)}")
    if (collapse := cache.collapse) and now - collapse["time"] < COLLAPSE_SHOWN_S:
        lost = "missed" if collapse["cost_usd"] is None else f"lost {dollars(collapse['cost_usd'])}"
        cause = printable(collapse["cause"], "")
        details.append(f"{lost} at {clock_time(collapse['time'])} ({cause})")
    return details
