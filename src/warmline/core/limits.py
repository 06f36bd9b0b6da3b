"""The bounds that a user puts on beats, and how near to them things stand."""

from msgspec import Struct

from warmline.core.timing import DAY_S

LONGEST_HOLD_S = 7 * DAY_S
# A hold passes the user's own rate-limit level, but leaves the last of a window for real work.
HOLD_RATE_LIMIT_PERCENT = 98


class Hours(Struct, frozen=True):
    """A daily window in seconds after local midnight. It may wrap midnight."""

    opens_s: int
    closes_s: int

    def __contains__(self, local_time: float) -> bool:
        return (local_time - self.opens_s) % DAY_S < (self.closes_s - self.opens_s) % DAY_S

    def __str__(self) -> str:
        return "-".join(f"{s // 3600:02}:{s // 60 % 60:02}" for s in (self.opens_s, self.closes_s))


class Limits(Struct, frozen=True, kw_only=True):
    """The user's settings. A limit that is None does not apply."""

    max_beats: int | None = None
    max_idle_s: float | None = None
    active_hours: Hours | None = None
    min_context_tokens: int = 0
    interval_s: float | None = None
    daily_budget_usd: float | None = None
    rate_limit_percent: float | None = None
    keep_full_context: bool = False
    beat_unpriced: bool = False
    compact_above_tokens: int | None = None
    caps: "Limits | None" = None  # an administrator's, which not even a hold passes

    @property
    def hold_percent(self) -> float:
        cap = self.caps.rate_limit_percent if self.caps else None
        return HOLD_RATE_LIMIT_PERCENT if cap is None else min(cap, HOLD_RATE_LIMIT_PERCENT)


class Spending(Struct, frozen=True, gc=False):
    """What all threads' beats take from today's budget."""

    spent_usd: float = 0  # by beats that were answered or lost
    reserved_usd: float = 0  # the worst case of every beat that is booked or in flight
    pending_beats: int = 0  # how many of those there are
    is_teams: bool = False  # the budget in force is this machine's part of a team's
    team_problem: str = ""  # why no more of the team's could be asked for


class Window(Struct, frozen=True, gc=False):
    """One of an account's rate limits."""

    kind: str
    percent: float  # used
    resets_at: float
