"""The settings in force, where each value comes from, and how an administrator caps it.

A variable outranks the user's file, and that outranks the administrator's. But where a key is a
limit, the administrator's value is a cap, and the stricter of the two holds.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from warmline.core import timing
from warmline.core.limits import Hours, Limits
from warmline.core.timing import DAY_S
from warmline.errors import WarmlineError
from warmline.providers.anthropic.rules import TTL_5M
from warmline.store import setting_keys
from warmline.store.home import ADMIN_VARIABLE, SETTINGS_NAME, SYSTEM_PATH, admin_path
from warmline.store.paths import home
from warmline.wording import quantities

VARIABLE_PREFIX = "WARMLINE_"
MOST_FILE_BYTES = 1_000_000
# TOML reads 20.000 as twenty, but nobody counts tokens to three decimal places.
_DOTTED_TOKENS = re.compile(r"^([ \t]*\w+_tokens *= *[1-9]\d{0,2})\.(\d{3})\b", re.MULTILINE)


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


class Origin(StrEnum):
    DEFAULT = "default"
    ADMIN = "administrator"
    FILE = "file"
    ENVIRONMENT = "environment"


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
        self.written_caps = {key: admin[key] for key in CAPS if key in admin}
        self.caps = {
            key: setting_keys.parse_value(key, cap) for key, cap in self.written_caps.items()
        }
        self.overruled: dict[str, Any] = {}  # the user's own values that a cap has changed
        self._values: dict[str, Any] = {}
        setting_keys.check_table(written)
        for origin, table in (
            (Origin.DEFAULT, {name: key.default for name, key in setting_keys.KEYS.items()}),
            (Origin.ADMIN, {key: admin[key] for key in admin if key not in CAPS}),
            (Origin.FILE, written),
            (Origin.ENVIRONMENT, variables),
        ):
            for key in filter(table.__contains__, setting_keys.KEYS):
                self._take(key, table[key], origin)
        for key in self.caps:
            self._cap(key, admin[key])
        prices = [table.get("prices", {}) for table in (written, variables, admin)]
        self.in_force["prices"] = {model: each[model] for each in prices for model in each}
        self.prices = setting_keys.price_book(self.in_force["prices"])
        # A lower price would stretch a budget that is not the user's own, so that is kept by these.
        is_bound = self.caps.get("daily_budget_usd") is not None or self["team_daily_budget_usd"]
        has_own = self.in_force["prices"] != prices[-1]
        self.budget_prices = setting_keys.price_book(prices[-1]) if is_bound and has_own else None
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
            caps=_as_limits(self.caps),
        )
        self._check_together()

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def shown(self) -> dict[str, Any]:
        """The values in force, fit to print."""
        return self.in_force | {"postgres": setting_keys.discreet(self.in_force["postgres"])}

    def _take(self, key: str, value: Any, origin: Origin) -> None:
        value = setting_keys.OFF if key != "user_name" and setting_keys.is_off(value) else value
        # Unlike a file, the environment is a fit place for a password.
        is_secret = (key, origin) == ("postgres", Origin.ENVIRONMENT) and value != setting_keys.OFF
        self._values[key] = value if is_secret else setting_keys.parse_value(key, value)
        self.in_force[key], self.origins[key] = value, origin

    def _cap(self, key: str, written_cap: Any) -> None:
        try:
            held = CAPS[key](self[key], self.caps[key])
        except ValueError as fix:
            raise WarmlineError(f"{setting_keys.quote(key, self.in_force[key])}: {fix}") from None
        if held == self[key]:
            return
        if self.origins[key] is not Origin.DEFAULT:
            self.overruled[key] = self.shown()[key]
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
        return setting_keys.quote(key, self.in_force[key]) + (f" (from {place})" if place else "")


def _as_limits(caps: Mapping[str, Any]) -> Limits | None:
    limits = Limits(
        max_beats=caps.get("max_beats"),
        max_idle_s=caps.get("max_idle"),
        active_hours=caps.get("active_hours"),
        min_context_tokens=caps.get("min_context_tokens", 0),
        daily_budget_usd=caps.get("daily_budget_usd"),
        rate_limit_percent=caps.get("rate_limit_percent"),
    )
    return None if limits == Limits() else limits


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
        setting_keys.check_table(admin := _decoded(admin_text))
        # A user's own file is spared this, because `config set` once wrote such hours there.
        setting_keys.refuse_twelve_hour_clock(str(admin.get("active_hours", "")))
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
        shown = setting_keys.discreet(repr("".join(line).strip()))
        raise WarmlineError(
            f"{error}: {shown}. Write each setting once, as "
            'key = value, with text in straight quotes (max_idle = "8h") and true in lower case.'
        ) from None
    except (ValueError, RecursionError):
        raise WarmlineError("A number is too long, or a list too deep. Correct it.") from None


def _from_variable(key: str, typed: str) -> dict[str, Any]:
    if key == "postgres" and not setting_keys.is_off(typed) and not setting_keys.DSN.match(typed):
        raise WarmlineError('Write "off", or a DSN such as "postgresql://me@host/database".')
    if key in ("postgres", "user_name"):
        return {key: typed}
    if key in (*setting_keys.KEYS, "prices"):
        setting_keys.check_table(table := {key: setting_keys.typed_value(key, typed)})
        return table
    # Other variables have the same prefix, so only a near miss is taken for a mistake.
    if key != "home" and (close := setting_keys.closest_key(key, cutoff=0.85)):
        raise WarmlineError(f"There is no such setting. Did you mean {variable_for(close)}?")
    return {}
