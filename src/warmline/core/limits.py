"""The bounds that a user puts on the policy."""

from msgspec import Struct

DAY_S = 86_400
LONGEST_HOLD_S = 7 * DAY_S


class Hours(Struct, frozen=True):
    """A daily window in seconds after local midnight. It may wrap midnight."""

    opens_s: int
    closes_s: int

    def __contains__(self, local_time: float) -> bool:
        return (local_time - self.opens_s) % DAY_S < (self.closes_s - self.opens_s) % DAY_S


class Limits(Struct, frozen=True, kw_only=True):
    """None leaves the policy free."""

    max_beats: int | None = None
    max_idle_s: float | None = None
    active_hours: Hours | None = None
    min_context_tokens: int = 0
    interval_s: float | None = None
    daily_budget_usd: float | None = None
    rate_limit_percent: float | None = None
    keep_full_context: bool = False
    beat_unpriced: bool = False
