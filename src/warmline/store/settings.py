"""The settings: what each key means, where its value comes from, and how a bad one is refused.

A variable outranks the user's file, and that outranks the administrator's. But where a key is a
limit, the administrator's value is a cap, and the stricter of the two holds.
"""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from warmline.core import timing
from warmline.core.limits import Hours, Limits
from warmline.core.timing import DAY_S
from warmline.errors import WarmlineError
from warmline.providers.anthropic.rules import TTL_1H, TTL_5M
from warmline.providers.provider import Rates
from warmline.providers.registry import PriceBook
from warmline.store.admin_file import ADMIN_VARIABLE, SYSTEM_PATH, admin_path
from warmline.store.caps import CAPS
from warmline.store.home import SETTINGS_NAME
from warmline.store.paths import home
from warmline.store.typed_values import HOURS_JOINER, typed_value
from warmline.wording import quantities
from warmline.wording.times import parse_clock

OFF = "off"
VARIABLE_PREFIX = "WARMLINE_"
MOST_FILE_BYTES = 1_000_000
SHORTEST_INTERVAL_S = 60
_NEXT_FOLDER = re.compile(r"\s*[,;]\s*(?=[/~*])|\s+(?=[~*]?/)")
# TOML reads 20.000 as twenty, but nobody counts tokens to three decimal places.
_DOTTED_TOKENS = re.compile(r"^([ \t]*\w+_tokens *= *[1-9]\d{0,2})\.(\d{3})\b", re.MULTILINE)
_DSN = re.compile(r"postgres(ql)?://|\s*\w+\s*=")
_PASSWORD = re.compile(r"password\s*=|://[^/@]*:.*@", re.IGNORECASE)
_PRICE_EXAMPLE = "input, output, cache_read, cache_write_5m and cache_write_1h"


class Key(NamedTuple):
    default: object
    parse: Callable[[Any], Any]  # raises ValueError with the fix
    meaning: str


class Origin(StrEnum):
    DEFAULT = "default"
    ADMIN = "administrator"
    FILE = "file"
    ENVIRONMENT = "environment"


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


def _number(fix: str, *, most: float = math.inf, whole: bool = False) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        is_number = type(value) in (int, float) and math.isfinite(value)
        if not is_number or not 0 <= value <= most or (whole and value % 1):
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
    if seconds is None:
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
    if not isinstance(value, str) or not _DSN.match(value) or _PASSWORD.search(value):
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
        listed = _NEXT_FOLDER.split(value.strip().rstrip(","))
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
    return lambda value: None if value == OFF else parse(value)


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
        'A team database for `watch` to export to, such as "postgresql://me@host/database".',
    ),
    "user_name": Key(
        "", _user_name, "Your name, or your service's, in exports. If empty, it is the login name."
    ),
    "show_status": Key(True, _switch, "Show warmline's line under Claude Code's prompt."),
}


class Settings:
    """Checked values, as `settings["key"]`, and the core objects that they amount to."""

    def __init__(
        self,
        written: Mapping[str, Any],
        admin: Mapping[str, Any] = {},
        variables: Mapping[str, Any] = {},
    ) -> None:
        self.written = written  # in the user's own file
        self.in_force: dict[str, Any] = {}  # each value as a file would hold it
        self.origins: dict[str, Origin] = {}
        self.caps = {key: _parse(key, admin[key]) for key in CAPS if key in admin}
        self.overruled: dict[str, Any] = {}  # the user's own values that a cap has changed
        self._values: dict[str, Any] = {}
        _check_table(written)
        for origin, table in (
            (Origin.DEFAULT, {name: key.default for name, key in KEYS.items()}),
            (Origin.ADMIN, {key: admin[key] for key in admin if key not in CAPS}),
            (Origin.FILE, written),
            (Origin.ENVIRONMENT, variables),
        ):
            for key in filter(table.__contains__, KEYS):
                self._take(key, table[key], origin)
        for key in self.caps:
            self._cap(key, admin[key])
        # The administrator's prices hold, because a lower price would stretch every budget.
        prices = [table.get("prices", {}) for table in (written, variables, admin)]
        self.in_force["prices"] = {model: each[model] for each in prices for model in each}
        self.prices = _price_book(self.in_force["prices"])
        self.limits = Limits(
            max_beats=self["max_beats"],
            max_idle_s=self["max_idle"],
            active_hours=self["active_hours"],
            min_context_tokens=self["min_context_tokens"],
            interval_s=self["interval"],
            daily_budget_usd=self["daily_budget_usd"],
            rate_limit_percent=self["rate_limit_percent"],
            keep_full_context=self["keep_full_context"],
            beat_unpriced=self["beat_unpriced"],
            compact_above_tokens=self["compact_above_tokens"],
        )
        self._check_together()

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def shown(self) -> dict[str, Any]:
        """The values in force, fit to print."""
        return self.in_force | {"postgres": _discreet(self.in_force["postgres"])}

    def _take(self, key: str, value: Any, origin: Origin) -> None:
        # Unlike a file, the environment is a fit place for a password.
        is_secret = (key, origin) == ("postgres", Origin.ENVIRONMENT) and value != OFF
        self._values[key] = value if is_secret else _parse(key, value)
        self.in_force[key], self.origins[key] = value, origin

    def _cap(self, key: str, written_cap: Any) -> None:
        try:
            held = CAPS[key](self[key], self.caps[key])
        except ValueError as fix:
            raise WarmlineError(f"{_quote(key, self.in_force[key])}: {fix}") from None
        if held == self[key]:
            return
        if self.origins[key] is not Origin.DEFAULT:
            self.overruled[key] = _discreet(self[key]) if key == "postgres" else self.in_force[key]
        if held != self.caps[key]:  # it is made of both values
            written_cap = list(held) if isinstance(held, tuple) else str(held)
        self._take(key, written_cap, Origin.ADMIN)

    def _check_together(self) -> None:
        first_beat_s = self["interval"] or timing.longest_period_s(TTL_5M)
        if self["max_idle"] is not None and self["max_idle"] < first_beat_s:
            raise WarmlineError(
                f"{self._traced('max_idle')}: that ends before the first beat, at "
                f"{quantities.duration(first_beat_s)}. Raise max_idle, or set a shorter interval."
            )
        if self["team_daily_budget_usd"] is not None and not self["postgres"]:
            raise WarmlineError(
                f"{self._traced('team_daily_budget_usd')}: a team's budget is kept in its "
                "database. Set postgres first."
            )

    def _traced(self, key: str) -> str:
        places = {Origin.ADMIN: admin_path(), Origin.ENVIRONMENT: variable_for(key)}
        place = places.get(self.origins[key])
        return _quote(key, self.in_force[key]) + (f" (from {place})" if place else "")


def settings_path() -> Path:
    return home() / SETTINGS_NAME


def variable_for(key: str) -> str:
    return VARIABLE_PREFIX + key.upper()


def read_settings_text() -> str:
    return _read(settings_path()) or ""


def parse_settings(text: str) -> Settings:
    """The settings as they would be with this text in the user's file."""
    names = (name for name in os.environ if name.startswith(VARIABLE_PREFIX))
    variables = tuple((name, typed) for name in names if (typed := os.environ[name].strip()))
    return _parsed(settings_path(), text, _read_admin_text(), variables)


def load_settings() -> Settings:
    return parse_settings(read_settings_text())


@lru_cache(maxsize=1)
def _parsed(
    path: Path, text: str, admin_text: str, variables: tuple[tuple[str, str], ...]
) -> Settings:
    """A daemon loads the settings for every decision."""
    with _naming(admin_path()):
        _check_table(admin := _decoded(admin_text))
    given: dict[str, Any] = {}
    for name, typed in variables:
        with _naming(name):
            given |= _from_variable(name.removeprefix(VARIABLE_PREFIX).lower(), typed)
    with _naming(path):
        return Settings(_decoded(text), admin, given)


@contextmanager
def _naming(source: object) -> Iterator[None]:
    try:
        yield
    except WarmlineError as error:
        raise WarmlineError(f"{source}: {error}") from None


def _read(path: Path) -> str | None:
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise WarmlineError(f"{path} is over 1 MB, so it is no settings file. Move it away.")
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except UnicodeDecodeError:
        raise WarmlineError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from None


def _read_admin_text() -> str:
    """Caps that cannot be read are an error, so that nobody runs without them unawares."""
    path = admin_path()
    try:
        text = _read(Path(path))
    except OSError as error:
        raise WarmlineError(f"{path}: {error.strerror}. Let every user read this file.") from None
    if text is None and path != SYSTEM_PATH:
        raise WarmlineError(f"{path} does not exist. Create it, or unset {ADMIN_VARIABLE}.")
    return text or ""


def _decoded(text: str) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(_DOTTED_TOKENS.sub(r"\1\2", text), type=dict) if text else {}
    except msgspec.DecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.rstrip().split("\n")[int(number[1]) - 1 if number else -1 :][:1]
        shown = _discreet(repr("".join(line).strip()))
        raise WarmlineError(
            f"{error}: {shown}. Write each setting once, as "
            'key = value, with text in straight quotes: max_idle = "8h".'
        ) from None


def _from_variable(key: str, typed: str) -> dict[str, Any]:
    if key in ("postgres", "user_name"):
        return {key: typed}
    if key in (*KEYS, "prices"):
        _check_table(table := {key: typed_value(key, typed)})
        return table
    # Other variables have the same prefix, so only a near miss is taken for a mistake.
    if key != "home" and (close := _closest_key(key, cutoff=0.85)):
        raise WarmlineError(f"There is no such setting. Did you mean {variable_for(close)}?")
    return {}


def _check_table(table: Mapping[str, Any]) -> None:
    for key in sorted(table.keys() - {*KEYS, "prices"}):
        raise WarmlineError(f"{_quote(key, table[key])}: {_no_such_key(key)}")
    for key, value in table.items():
        if key != "prices":
            _parse(key, value)
        elif not isinstance(value, dict):
            raise WarmlineError(f"{_quote(key, value)}: Write a [prices] table.")
        else:
            for model, price in value.items():
                _price(model, price)


def check_key(key: str) -> None:
    if key not in KEYS and key.partition(".")[0] != "prices":
        raise WarmlineError(f"{key!r}: {_no_such_key(key)}")


def _parse(key: str, value: object) -> Any:
    try:
        return KEYS[key].parse(value)
    except ValueError as fix:
        raise WarmlineError(f"{_quote(key, value)}: {fix}") from None


def _price_book(written: Mapping[str, Any]) -> PriceBook:
    overrides = {model: _price(model, value) for model, value in written.items()}
    book = PriceBook(overrides)
    for model, value in written.items():
        if book.price(model) is None:
            raise WarmlineError(
                f"{_quote(f'prices.{model}', value)}: that model has no price either. "
                f'Name one that has, such as "claude-opus-5-6", or give {_PRICE_EXAMPLE}.'
            )
    return book


def _price(model: str, value: object) -> Rates | str:
    setting = _quote(f"prices.{model}", value)
    if model in KEYS:
        raise WarmlineError(f"{setting}: Move {model} above the [prices] heading.")
    if isinstance(value, str):
        return value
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
    if price.cache_read > min(price.cache_write_5m, price.cache_write_1h):
        raise WarmlineError(f"{setting}: A read cannot cost more than a write. Swap them.")
    return rates


def _closest_key(key: str, cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(key.lower(), KEYS, 1, cutoff)), None)


def _no_such_key(key: str) -> str:
    if close := _closest_key(key):
        return f"There is no such setting. Did you mean {close}?"
    return f"There is no such setting. Choose from {', '.join(KEYS)} and prices."


def _quote(key: str, value: object) -> str:
    shown = repr(value) if isinstance(value, float) else msgspec.json.encode(value).decode()
    return f"{key if key.isprintable() else repr(key)} = {_discreet(shown)}"


def _discreet(text: str) -> str:
    """These messages reach the daemon's log."""
    return "(not shown: it holds a password)" if _PASSWORD.search(text) else text
