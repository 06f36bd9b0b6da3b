"""Formats and parses durations, dollars, token counts and other quantities."""

import re
import time
from itertools import pairwise

_UNIT_S = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_UNIT_PAIRS = list(pairwise(_UNIT_S.items()))
_TYPED_UNIT_S = {"w": 7 * 86_400, **_UNIT_S}
_UNIT = r"w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_PART = rf"(\d+(?:\.\d+)?)\s*({_UNIT})\s*(?:(?:,\s|and\s)(?=\d))?"
_ID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?!\d+$)[\da-f]{16,}|ses_[^\W_]{26}")


def parse_duration(text: str) -> float | None:
    """Seconds in "3h", "90 min" or "1h30m"; None if it is not a duration."""
    text = re.sub(r"^an?\s", "1 ", text.strip().lower())
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    return sum(float(amount) * _TYPED_UNIT_S[unit[0]] for amount, unit in re.findall(_PART, text))


def short_id(name: str) -> str:
    """The start of a generated id. A name that someone chose stays whole."""
    if not _ID.fullmatch(name):
        return name
    # OpenCode's ids and version 7 UUIDs begin with the time, so neighbours share 8 characters.
    return name[: 16 if name.startswith("ses_") else 13 if name[13:15] == "-7" else 8]


def duration(seconds: float) -> str:
    """The two largest units: "45s", "4m 30s", "1h 5m", "3d"."""
    left = max(0, round(seconds))
    for (unit, size), (small_unit, small_size) in _UNIT_PAIRS:
        if left >= size:
            rest = left % size // small_size
            return f"{left // size}{unit} {rest}{small_unit}" if rest else f"{left // size}{unit}"
    return f"{left}s"


def clock_time(at: float) -> str:
    return time.strftime("%H:%M", time.localtime(at))


def day_and_time(at: float, now: float) -> str:
    """Such as "14:00" today, "Tue 14:00" within six days, and else "Jan 09 14:00"."""
    if time.localtime(at)[:3] == time.localtime(now)[:3]:
        return clock_time(at)
    day = "%a" if abs(at - now) < 6 * _UNIT_S["d"] else "%b %d"
    return time.strftime(f"{day} %H:%M", time.localtime(at))


def dollars(usd: float | None) -> str:
    if usd is None:
        return "unpriced"
    digits = 3 if 0.0005 <= abs(usd) < 0.01 else 2
    return f"{'-' if round(usd, digits) < 0 else ''}${abs(usd):,.{digits}f}"


def tokens(amount: float) -> str:
    """Two or three figures: 950, 9.5k, 150k, 1.2M."""
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if amount >= size * 0.9995:
            return f"{amount / size:.{1 if amount < 9.95 * size else 0}f}{suffix}"
    return f"{amount:.0f}"


def printable(text: str, stand_in: str = "\ufffd") -> str:
    """Replaces the characters that a terminal might obey, or a database refuse."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else stand_in for each in text)


def first_few(names: list[str], most: int) -> str:
    """Joins the first `most` names and counts the rest: "a, b and 3 more"."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def sentence(words: str) -> str:
    """Adds a capital and a full stop. The product's name keeps its small letter."""
    return f"{words if words.startswith('warmline') else words[:1].upper() + words[1:]}."


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
