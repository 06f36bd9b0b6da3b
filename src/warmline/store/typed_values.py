"""Reads a setting as it is typed in a shell or a variable, where text needs no quotes."""

import re

import msgspec

from warmline.errors import WarmlineError
from warmline.wording.times import may_mean_pm, parse_clock

HOURS_JOINER = r"[-–]| to "


def typed_value(key: str, typed: str) -> object:
    """The value that a settings file would hold."""
    if key.endswith("_tokens"):
        if re.fullmatch(r"[1-9]\d{0,2}([., ']\d{3})+", typed):
            return int(re.sub(r"\D", "", typed))
        if match := re.fullmatch(r"(\d+(?:\.\d{1,2})?) ?([km])", typed.lower()):
            return round(float(match[1]) * (1e3 if match[2] == "k" else 1e6))
    if match := re.fullmatch(r"([1-9]\d{0,2})\.(\d{3})", typed):
        small, large = f"{float(typed):g}", match[1] + match[2]
        raise WarmlineError(f"{key}: {typed} could be {small} or {large}. Write one of those.")
    try:
        value: object = msgspec.toml.decode(f"value = {typed}")["value"]
    except msgspec.DecodeError:
        value = typed
    if key == "active_hours":
        _refuse_twelve_hour_clock(str(value))
    if key == "exclude" and isinstance(value, str) and re.search(r",(?!\s*([/~*]|$))", value):
        raise WarmlineError(
            f"exclude: {typed} has a comma with no whole path after it. Start each folder with "
            """/, ~ or *. For a name that has a comma, write a list: '["/a, b"]'."""
        )
    return value


def _refuse_twelve_hour_clock(typed: str) -> None:
    """Refuses 9:00-5:00, which may end in the afternoon or at night. 22:00-6:00 is clear."""
    parts = re.split(HOURS_JOINER, typed)
    start, end = parts[0], parts[-1].strip()
    opens, closes = parse_clock(start), parse_clock(end)
    if opens and closes and may_mean_pm(end) and closes < opens < closes.replace(closes.hour + 12):
        raise WarmlineError(
            f"active_hours: {typed} would run through the night, to {end} in the morning. Write "
            f"{opens:%H:%M}-{closes.hour + 12}:{closes:%M} for the day, or "
            f"{opens:%H:%M}-{closes:%H:%M} if you mean that."
        )
