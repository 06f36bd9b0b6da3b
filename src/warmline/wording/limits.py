"""Puts a subscription's limits, and dollars as a share of them, into words."""

from warmline.core.limit_units import FIVE_HOUR, WEEKLY, LimitLevel, LimitUnits
from warmline.core.limits import Window
from warmline.wording.quantities import day_and_time

_NAMES = {FIVE_HOUR: "5-hour", WEEKLY: "weekly", "requests": "request", "spend_limit": "spend"}


def limit_name(kind: str) -> str:
    return f"{_NAMES.get(kind, kind.replace('_', ' '))} limit"


def describe_level(level: LimitLevel | Window, now: float) -> str:
    """Such as "weekly limit 82% used, resets Tue 09:00"."""
    resets = day_and_time(level.resets_at, now)
    return f"{limit_name(level.kind)} {level.percent:.0f}% used, resets {resets}"


def share_of_limit(usd: float | None, units: LimitUnits) -> str | None:
    """Such as "about 3% of your weekly limit (estimated)". The sign of `usd` is left out.

    An amount that is under 1% of the week is given as a share of five hours, if that is known.
    """
    rates = units.percent_per_usd
    if not usd or not rates:
        return None
    is_weekly = abs(usd) * rates.get(WEEKLY, 0) >= 1 or FIVE_HOUR not in rates
    kind = WEEKLY if is_weekly else FIVE_HOUR
    percent = abs(usd) * rates[kind]
    if percent < 0.1:
        share = "under 0.1% of"
    elif percent < 150:
        share = f"about {percent:.{1 if percent < 0.95 else 0}f}% of"
    else:
        share = f"about {percent / 100:.1f} times"
    return f"{share} your {limit_name(kind)} (estimated)"
