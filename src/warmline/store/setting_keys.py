"""The keys of the settings: what each means, and how its value is read or refused."""

import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from warmline.core import timing
from warmline.core.limits import Hours
from warmline.core.timing import DAY_S
from warmline.errors import WarmlineError
from warmline.providers.anthropic.rules import TTL_1H
from warmline.providers.provider import Rates
from warmline.providers.registry import PriceBook
from warmline.wording import quantities
from warmline.wording.times import may_mean_pm, parse_clock

HOURS_JOINER = r"[-–]| to "

OFF = "off"
SHORTEST_INTERVAL_S = 60
MOST = 10**18  # of any number; far larger ones overflow a float or SQLite
_NEXT_FOLDER = re.compile(r"\s*[,;:]\s*(?=[/~*])|\s+(?=[~*]?/)")
DSN = re.compile(r"postgres(ql)?://|\s*\w+\s*=")
_PASSWORD = re.compile(r"password\s*=|://[^/@]*:.*@", re.IGNORECASE)
_PRICE_EXAMPLE = "input, output, cache_read, cache_write_5m and cache_write_1h"


def typed_value(key: str, typed: str) -> object:
    """The value that a settings file would hold."""
    if key.endswith("_tokens"):
        if re.fullmatch(r"[1-9]\d{0,2}([., ']\d{3}){1,6}", typed):
            return int(re.sub(r"\D", "", typed))
        if match := re.fullmatch(r"(\d{1,18}(?:\.\d{1,2})?) ?([km])", typed.lower()):
            return round(float(match[1]) * (1e3 if match[2] == "k" else 1e6))
    if match := re.fullmatch(r"([1-9]\d{0,2})\.(\d{3})", typed):
        small, large = f"{float(typed):g}", match[1] + match[2]
        raise WarmlineError(f"{key}: {typed} could be {small} or {large}. Write one of those.")
    try:
        value: object = msgspec.toml.decode(f"value = {typed}")["value"]
    except (ValueError, RecursionError):  # it is no TOML, or is past what Python reads
        value = typed
    if key == "active_hours":
        refuse_twelve_hour_clock(str(value))
    if key == "exclude" and isinstance(value, str) and re.search(r",(?!\s*([/~*]|$))", value):
        raise WarmlineError(
            f"exclude: {typed} has a comma with no whole path after it. Start each folder with "
            """/, ~ or *. For a name that has a comma, write a list: '["/a, b"]'."""
        )
    return value


def refuse_twelve_hour_clock(typed: str) -> None:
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


class Key(NamedTuple):
    default: object
    parse: Callable[[Any], Any]  # raises ValueError with the fix
    meaning: str


class _WrittenRates(msgspec.Struct, forbid_unknown_fields=True):
    input: float
    output: float
    cache_read: float
    cache_write_5m: float
    cache_write_1h: float


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("Write true or false, without quotes.")
    return value


def _number(fix: str, *, most: float = MOST, whole: bool = False) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        if type(value) not in (int, float) or not 0 <= value <= most or (whole and value % 1):
            raise ValueError(fix)
        return int(value) if whole else float(value)

    return parse


def _percent(value: object) -> float:
    fix = "Write a percentage from 1 to 100, such as 80."
    percent = _number(fix, most=100)(value)
    if percent < 1:  # 0.8 is far more likely to mean 80%
        raise ValueError(fix)
    return percent


def _duration(value: object) -> float:
    seconds = quantities.parse_duration(value) if isinstance(value, str) else None
    if seconds is None or seconds > MOST:
        raise ValueError('Write a duration with its unit, such as "4m" or "8h".')
    return seconds


def _interval(value: object) -> float:
    seconds, longest_s = _duration(value), timing.longest_period_s(TTL_1H)
    if not SHORTEST_INTERVAL_S <= seconds <= longest_s:
        raise ValueError(
            f"Choose from 1m to {longest_s // 60:.0f}m: no cache lives longer than an hour."
        )
    return seconds


def _hours(value: object) -> Hours:
    clocks = [parse_clock(end) for end in re.split(HOURS_JOINER, str(value))]
    times_s = [clock.hour * 3600 + clock.minute * 60 for clock in clocks if clock]
    if len(clocks) != 2 or len(times_s) != 2:
        raise ValueError('Write 24-hour local times, such as "08:00-22:00", or "9am-5pm".')
    opens_s, closes_s = times_s
    if (closes_s - opens_s) % DAY_S == 0:
        raise ValueError(f'The window opens as it closes. For all day, write "{OFF}".')
    return Hours(opens_s, closes_s)


def _dsn(value: object) -> str:
    # Not a ValueError, whose message would repeat the value.
    if not isinstance(value, str) or not DSN.match(value) or _PASSWORD.search(value):
        raise WarmlineError(
            'postgres: Write a DSN with no password, such as "postgresql://me@host/database". '
            "Put the password in ~/.pgpass."
        )
    return value


def _folders(value: object) -> tuple[str, ...]:
    listed: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) and each.startswith(("/", "~", "*")) for each in listed):
        raise ValueError('Write whole paths or patterns, such as ["~/scratch", "*/sandbox-*"].')
    if isinstance(value, str):
        listed = _NEXT_FOLDER.split(value.strip().rstrip(",;:"))
    return tuple(os.path.expanduser(each).rstrip("/") for each in listed)


def _beat_word(value: object) -> str:
    # A leading / ! # or ?, or an @ anywhere, would make the client do something else.
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z][\w-]{2,29}", value, re.ASCII):
        raise ValueError('Write one word of 3 to 30 letters, digits and dashes, like "keepalive".')
    if value.lower() in ("exit", "quit"):
        raise ValueError("That word ends a session. Choose another.")
    return value


def _ttl_mode(value: object) -> str:
    mode = str(value).strip().lower()
    if mode not in ("auto", "default", OFF):
        raise ValueError(
            'Write "auto" or "default". For a fixed TTL, set promptCacheTtl in Claude Code.'
        )
    return mode


def _user_name(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError('Write a name in quotes, such as "checkout-agent".')
    return value.strip()


def _or_off(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if is_off(value) else parse(value)


def is_off(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == OFF


KEYS = {
    "daily_budget_usd": Key(
        25,
        _or_off(_number('Write dollars as a plain number, such as 10, or "off" for no budget.')),
        "The most that all sessions together may spend on beats in a day. 0 stops all beats.",
    ),
    "team_daily_budget_usd": Key(
        OFF,
        _or_off(_number('Write dollars as a plain number, such as 200, or "off" for no budget.')),
        "The most that all machines on the postgres database may spend on beats in a UTC day.",
    ),
    "rate_limit_percent": Key(
        80,
        _or_off(_percent),
        "No beats while a subscription's usage limit is fuller than this. A hold goes on to 98.",
    ),
    "max_beats": Key(
        OFF,
        _or_off(_number('Write a whole number, such as 6, or "off".', whole=True)),
        "The most beats in one gap, such as 6.",
    ),
    "max_idle": Key(
        OFF, _or_off(_duration), 'No beats once a thread has been idle this long, such as "8h".'
    ),
    "active_hours": Key(
        OFF,
        _or_off(_hours),
        'Beats only in this local window, such as "08:00-22:00". It may wrap midnight.',
    ),
    "min_context_tokens": Key(
        0,
        _number("Write a whole number of tokens, such as 20000.", whole=True),
        "No beats for a thread smaller than this, such as 20000.",
    ),
    "interval": Key(
        OFF,
        _or_off(_interval),
        'A fixed time between beats, such as "50m". A cache that lives less is beaten in time.',
    ),
    "keep_full_context": Key(
        False,
        _switch,
        "Keep a 200k+ session warm in full, where Claude Code would compact it at idle minute 54.",
    ),
    "compact_above_tokens": Key(
        OFF,
        _or_off(_number('Write a whole number of tokens, such as 100000, or "off".', whole=True)),
        "When beats stop, compact a session this large while it is warm, if that should pay.",
    ),
    "ttl": Key(
        "default",
        _ttl_mode,
        'With "auto", warmline picks 5m or 1h for each new session, unless you have set a TTL.',
    ),
    "beat_unpriced": Key(
        False,
        _switch,
        "Also beat models with no known price, and endpoints that charge nothing extra for writes.",
    ),
    "exclude": Key(
        [], _folders, 'No beats for sessions in or under these folders, such as ["~/scratch"].'
    ),
    "terminal": Key(
        False,
        _switch,
        "Let `warmline watch` type beats into tmux. `warmline install --route terminal` sets it.",
    ),
    "beat_word": Key("keepalive", _beat_word, "What the terminal route types."),
    "notice_min_usd": Key(
        0.25,
        _or_off(_number('Write dollars as a plain number, such as 0.5, or "off" for no notices.')),
        "In a session, mention a collapse or a cold send only if it costs at least this much.",
    ),
    "postgres": Key(
        OFF,
        _or_off(_dsn),
        'A team database for `watch` and the proxy, such as "postgresql://me@host/database".',
    ),
    "user_name": Key(
        "", _user_name, "Your name, or your service's, in exports. If empty, it is the login name."
    ),
    "show_status": Key(True, _switch, "Show warmline's line under Claude Code's prompt."),
}


def check_table(table: Mapping[str, Any]) -> None:
    for key in sorted(table.keys() - {*KEYS, "prices"}):
        raise WarmlineError(f"{quote(key, table[key])}: {_no_such_key(key)}")
    for key, value in table.items():
        if key != "prices":
            parse_value(key, value)
        elif not isinstance(value, dict):
            raise WarmlineError(f"{quote(key, value)}: Write a [prices] table.")
        else:
            for model, price in value.items():
                _price(model, price)


def check_key(key: str) -> None:
    if key not in KEYS and key.partition(".")[0] != "prices":
        raise WarmlineError(f"{key!r}: {_no_such_key(key)}")


def parse_value(key: str, value: object) -> Any:
    try:
        return KEYS[key].parse(value)
    except ValueError as fix:
        raise WarmlineError(f"{quote(key, value)}: {fix}") from None


LEAST_USD_PER_MILLION = 0.001  # the cheapest cache read on sale costs about three times this


def price_book(written: Mapping[str, Any]) -> PriceBook:
    overrides = {model: _price(model, value) for model, value in written.items()}
    book = PriceBook(overrides)
    for model, value in written.items():
        if book.price(model) is None:
            raise WarmlineError(
                f"{quote(f'prices.{model}', value)}: that model has no price either. "
                f'Name one that has, such as "claude-opus-5-6", or give {_PRICE_EXAMPLE}.'
            )
    return book


def _price(model: str, value: object) -> Rates | str:
    setting = quote(f"prices.{model}", value)
    if model in KEYS:
        raise WarmlineError(f"{setting}: Move {model} above the [prices] heading.")
    if isinstance(value, str):
        return value
    writes = ("cache_write_5m", "cache_write_1h")
    if isinstance(value, dict) and value.keys().isdisjoint(writes):  # most makers charge no extra
        value = value | dict.fromkeys(writes, value.get("input", 0))
    try:
        price = msgspec.convert(value, _WrittenRates)
    except msgspec.ValidationError as error:
        raise WarmlineError(
            f"{setting}: {error}. Give {_PRICE_EXAMPLE} in dollars per million tokens, and put "
            "a model name that has a dot in quotes."
        ) from None
    rates = msgspec.structs.astuple(price)
    if not all(0 < rate < math.inf for rate in rates):
        raise WarmlineError(f"{setting}: Every price must be above 0.")
    if min(rates) < LEAST_USD_PER_MILLION:
        raise WarmlineError(
            f"{setting}: That looks like a price for each token, or for a thousand. Give dollars "
            "per million tokens, so 4 for $0.000004 a token."
        )
    if price.cache_read > min(price.cache_write_5m, price.cache_write_1h):
        raise WarmlineError(f"{setting}: A read cannot cost more than a write. Swap them.")
    return rates


def closest_key(key: str, cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(key.lower(), KEYS, 1, cutoff)), None)


def _no_such_key(key: str) -> str:
    if close := closest_key(key):
        return f"There is no such setting. Did you mean {close}?"
    return f"There is no such setting. Choose from {', '.join(KEYS)} and prices."


def quote(key: str, value: object) -> str:
    shown = repr(value) if isinstance(value, float) else msgspec.json.encode(value).decode()
    shown = discreet(shown)
    return f"{key if key.isprintable() else repr(key)} = {shown[:200]}{'…' * (len(shown) > 200)}"


def discreet(text: str) -> str:
    """These messages reach the daemon's log."""
    return "(not shown: it holds a password)" if _PASSWORD.search(text) else text
