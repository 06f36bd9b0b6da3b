"""How an administrator's value caps a user's. Each rule takes the two, and gives what holds."""

from collections.abc import Callable
from typing import Any

from warmline.core.limits import Hours
from warmline.core.timing import DAY_S


def lower(own: Any, cap: Any) -> Any:
    """None is no limit. For a switch, false is the lower."""
    return min((each for each in (own, cap) if each is not None), default=None)


def _overlap(own: Hours | None, cap: Hours | None) -> Hours | None:
    if own is None or cap is None:
        return own or cap
    starts_s = [each.opens_s for each in (own, cap) if each.opens_s in own and each.opens_s in cap]
    if not starts_s:
        raise ValueError(f"Choose hours within the administrator's, which are {cap}.")
    opens_s = starts_s[0]
    return Hours(opens_s, min(own.closes_s, cap.closes_s, key=lambda s: (s - opens_s) % DAY_S))


def _fixed(own: Any, cap: Any) -> Any:
    return cap


CAPS: dict[str, Callable[[Any, Any], Any]] = {
    "daily_budget_usd": lower,
    "team_daily_budget_usd": lower,
    "rate_limit_percent": lower,
    "max_beats": lower,
    "max_idle": lower,
    "active_hours": _overlap,
    "min_context_tokens": max,
    "keep_full_context": lower,
    "beat_unpriced": lower,
    "exclude": lambda own, cap: tuple(dict.fromkeys(own + cap)),
    "terminal": lower,
    "postgres": _fixed,  # another database would hand out another budget
}
