"""Edits the user's own settings.json, and finds the settings that would outrank an edit."""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from warmline.clients.claude_code import settings as client_settings
from warmline.clients.claude_code.settings import ClientSettings, Setting, short
from warmline.errors import WarmlineError
from warmline.providers.anthropic.models import canonical_model
from warmline.store.paths import client_config_dirs, touch_private

DEFAULT_WINDOW_TOKENS = 400_000


class _ModelSettings(Struct, rename="camel"):
    auto_compact_window: object = None


class _Compaction(_ModelSettings):
    auto_compact_enabled: object = None
    model_settings: dict[str, _ModelSettings] = {}


class ChosenWindow(NamedTuple):
    tokens: int
    setting: Setting
    keys: tuple[str, ...]  # its path in the user's settings.json; empty if it is set elsewhere


class SettingEdit(Struct, frozen=True):
    """Sets the value at a path of keys, or with `is_item` adds it to the list there."""

    keys: tuple[str, ...]
    value: object  # None removes the key
    is_item: bool = False

    def found_in(self, settings: object) -> Any:
        """What these settings now have at the path, or None."""
        for key in self.keys:
            settings = settings.get(key) if isinstance(settings, dict) else None
        return settings

    def is_made_in(self, settings: object) -> bool:
        found = self.found_in(settings)
        if self.is_item:
            return isinstance(found, list) and self.value in found
        return bool(found == self.value)

    def make_in(self, settings: dict[str, Any]) -> None:
        *parents, last = self.keys
        try:
            for key in parents:
                settings = settings.setdefault(key, {})
            if self.is_item:
                settings.setdefault(last, []).append(self.value)
            elif self.value is None:
                settings.pop(last, None)
            else:
                settings[last] = self.value
        except (AttributeError, TypeError):
            raise WarmlineError(
                f"{user_settings_path()} has the wrong kind of value at {'.'.join(self.keys)}. "
                f"It should look like {as_json([self])}. Fix it, and try again."
            ) from None


class EditableSettings(ClientSettings):
    @cached_property
    def users(self) -> dict[str, Any]:
        """All of the user's own file. It is empty if that is unreadable, which doctor reports."""
        try:
            return load_user_settings()
        except (WarmlineError, OSError):
            return {}

    @cached_property
    def _compaction(self) -> dict[Path, _Compaction]:
        files = {}
        for path in self._files:
            with suppress(OSError, ValueError):
                text = path.read_text(encoding="utf-8-sig")
                files[path] = msgspec.json.decode(text, type=_Compaction)
        return files

    def compacts_by_itself(self) -> bool:
        bans = map(self.variable, ("DISABLE_AUTO_COMPACT", "DISABLE_COMPACT"))
        chosen = (file.auto_compact_enabled for file in self._compaction.values())
        is_on = next((each for each in chosen if each is not None), True)
        return bool(is_on) and not any(ban and ban.is_on for ban in bans)

    def compaction_window(self, model: str) -> ChosenWindow | None:
        """A variable outranks every file. Within a file, a model's own entry comes first."""
        name = canonical_model(model)
        found: list[tuple[Setting | None, tuple[str, ...]]]
        found = [(self.variable("CLAUDE_CODE_AUTO_COMPACT_WINDOW"), ())]
        for path, file in self._compaction.items():
            own = [key for key in file.model_settings if canonical_model(key) == name]
            holders = [(file.model_settings[key], ("modelSettings", key)) for key in own]
            for holder, parents in (*holders, (file, ())):
                if (value := holder.auto_compact_window) is not None:
                    setting = Setting("autoCompactWindow", str(value).lower(), short(path))
                    found.append((setting, (*parents, setting.name) * is_users(setting)))
        windows = (ChosenWindow(_window_tokens(each.value), each, at) for each, at in found if each)
        return next(windows, None)


def is_users(setting: Setting) -> bool:
    """Whether it is in the user's own settings.json, the only file that warmline edits."""
    return setting.place == short(user_settings_path())


def user_settings_path() -> Path:
    return client_config_dirs()[0] / "settings.json"


def load_user_settings() -> dict[str, Any]:
    path = user_settings_path()
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        settings = json.loads(text.strip() or "{}")
    except ValueError as error:
        raise WarmlineError(f"{path} is not valid JSON: {error}. Fix it, and try again.") from None
    if not isinstance(settings, dict):
        raise WarmlineError(f"{path} should be an object, in braces. Fix it, and try again.")
    return settings


def save_user_settings(settings: dict[str, Any]) -> None:
    path = user_settings_path().resolve()  # it is often a link into dotfiles
    is_managed = path.is_relative_to(client_settings.MANAGED_FOLDER.resolve())
    if is_managed or not touch_private(path).stat().st_mode & 0o200:
        raise WarmlineError(f"{path} is read-only or managed, so nothing was changed.")
    draft = touch_private(path.with_name(f".{path.name}.{os.getpid()}"))
    try:
        text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_json(edits: Iterable[SettingEdit]) -> str:
    """What these edits add to settings.json, as one would type it there."""
    settings: dict[str, Any] = {}
    for edit in edits:
        if edit.value is not None:
            edit.make_in(settings)
    return json.dumps(settings, ensure_ascii=False)[1:-1]


def _window_tokens(text: str) -> int:
    """Anything but a size, such as "auto", leaves the window to the client."""
    digits = text.replace("k", "000").replace("m", "000000")
    return int(digits) if digits.isdecimal() and len(digits) < 10 else DEFAULT_WINDOW_TOKENS
