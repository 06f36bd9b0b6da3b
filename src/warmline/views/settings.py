"""The settings in force, for the terminal."""

import os
from pathlib import Path

import msgspec
from rich.console import Group, RenderableType

from warmline.core.limits import Hours
from warmline.core.timing import DAY_S
from warmline.store.home import admin_path
from warmline.store.setting_keys import KEYS
from warmline.store.settings import Origin, Settings, variable_for
from warmline.views.terminal import plain, prose, table
from warmline.wording.quantities import duration


def as_typed(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def as_understood(settings: Settings, key: str) -> str:
    """A setting as warmline reads it, which shows up a value that was meant otherwise."""
    table, _, model = key.partition(".")
    written = settings.shown()[table]
    if table == "prices":
        return as_typed(written[model] if model else written)
    match settings[table]:
        case Hours(opens_s, closes_s) as hours:
            return f"{hours} ({duration((closes_s - opens_s) % DAY_S)} a day)"
        case tuple(folders):
            return as_typed(folders)
        case float(seconds) if isinstance(written, str):
            return duration(seconds)
        case int(amount) if table.endswith("_tokens"):
            return f"{amount:,}"
    return as_typed(written)


def origin_of(settings: Settings, key: str) -> str:
    if key in settings.overruled:
        return f"Capped by the administrator. Yours is {as_typed(settings.overruled[key])}."
    origin = {
        Origin.DEFAULT: "",
        Origin.ADMIN: "Set by the administrator.",
        Origin.FILE: "Set in your file.",
        Origin.ENVIRONMENT: f"Set by {variable_for(key)}.",
    }[settings.origins[key]]
    cap = settings.written_caps.get(key)
    if cap is None or key == "postgres" or settings.origins[key] is Origin.ADMIN:
        return origin
    return f"{origin} The administrator's limit is {as_typed(cap)}.".strip()


def describe_change(settings: Settings, key: str) -> str:
    """What `config set` has done, which a variable or a cap may outrank."""
    value, origin = as_understood(settings, key), settings.origins.get(key)
    if origin is Origin.ENVIRONMENT:
        return f"Saved, but {variable_for(key)} outranks the file, so {key} is {value}."
    if origin is Origin.ADMIN:
        return f"Saved, but {admin_path()} caps it, so {key} is {value}."
    return f"Set {key} to {value}."


def render_settings(settings: Settings, path: Path) -> RenderableType:
    rows = table("Setting", "Value", "Meaning")
    rows.columns[0].no_wrap = True
    for name, key in KEYS.items():
        origin = origin_of(settings, name)
        value = plain(as_understood(settings, name), "bold" if origin else "")
        source = [plain(origin, "yellow" * (name in settings.overruled))] * bool(origin)
        rows.add_row(name, value, Group(*source, prose(key.meaning, "dim")))
    prices = [
        plain(f"prices.{model} = {as_typed(price)}")
        for model, price in settings.in_force["prices"].items()
    ]
    files = [plain(str(path), "dim")]
    if os.path.exists(admin_path()):
        files.append(plain(f"The administrator's: {admin_path()}", "dim"))
    return Group(rows, *prices, "", *files)
