"""Reads the few client settings that affect the cache or the plugin, and edits the user's own."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from warmline.errors import WarmlineError
from warmline.providers.anthropic.models import canonical_model
from warmline.store.paths import client_config_dirs, touch_private

MANAGED_FOLDER = Path(
    {
        "darwin": "/Library/Application Support/ClaudeCode",
        "win32": "C:/Program Files/ClaudeCode",
    }.get(sys.platform, "/etc/claude-code")
)
DEFAULT_WINDOW_TOKENS = 400_000
SHELL = "this shell's environment"
_GUARD_PLUGIN = "cc-plugin-sec-default@builtin"


class _GuardOptions(Struct, rename="camel"):
    allow_managed_mods_only: object = None


class _PluginConfig(Struct):
    options: _GuardOptions = msgspec.field(default_factory=_GuardOptions)


class _ModelSettings(Struct, rename="camel"):
    auto_compact_window: object = None


class _File(_ModelSettings):
    env: dict[str, Raw] = {}  # it may hold credentials, so a value is decoded only by name
    disable_all_hooks: object = None
    allow_managed_hooks_only: object = None
    plugin_configs: dict[str, _PluginConfig] = {}
    prompt_cache_ttl: object = None
    prompt_suggestion_enabled: object = None
    idle_compaction: object = None
    auto_compact_enabled: object = None
    model_settings: dict[str, _ModelSettings] = {}


class Setting(NamedTuple):
    name: str
    value: str  # in lower case
    place: str

    @property
    def is_on(self) -> bool:
        return self.value in ("1", "true", "yes", "on")

    @property
    def is_users(self) -> bool:
        """Whether it is in the user's own settings.json, the only file that warmline edits."""
        return self.place == short(user_settings_path())

    def __str__(self) -> str:
        return f"{self.name} is {self.value} in {self.place}"


class ChosenWindow(NamedTuple):
    tokens: int
    setting: Setting
    keys: tuple[str, ...]  # its path in the user's settings.json; empty if it is set elsewhere


class SettingEdit(Struct, frozen=True):
    """Sets the value at a path of keys, or with `is_item` adds it to the list there."""

    keys: tuple[str, ...]
    value: object  # None removes the key
    is_item: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.keys)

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
                f"{user_settings_path()} has the wrong kind of value at {self.name}. "
                f"It should look like {as_json([self])}. Fix it, and try again."
            ) from None


class ClientSettings:
    """The settings that a client started in the `project` folder would use, or in any folder."""

    def __init__(self, project: Path | None) -> None:
        self.unreadable: list[str] = []
        drop_ins = sorted(MANAGED_FOLDER.glob("managed-settings.d/*.json"), reverse=True)
        self._managed = self._read([*drop_ins, MANAGED_FOLDER / "managed-settings.json"])
        names = ("settings.local.json", "settings.json")
        own = [project / ".claude" / name for name in names] if project else []
        self._files = self._managed | self._read([*own, user_settings_path()])

    @cached_property
    def users(self) -> dict[str, Any]:
        """All of the user's own file. It is empty if that is unreadable, which doctor reports."""
        try:
            return load_user_settings()
        except (WarmlineError, OSError):
            return {}

    def variable(self, name: str) -> Setting | None:
        """Looks up an environment variable. A settings file's `env` outranks the shell."""
        if found := _first(name, self._files, lambda file: _decoded(file.env.get(name))):
            return found
        value = os.environ.get(name, "").strip().lower()
        return Setting(name, value, SHELL) if value else None

    def ttl(self) -> Setting | None:
        """The setting that fixes the main conversation's TTL, by the client's precedence."""
        if (forced := self.variable("FORCE_PROMPT_CACHING_5M")) and forced.is_on:
            return forced
        return self.variable("CLAUDE_CODE_PROMPT_CACHE_TTL") or _first(
            "promptCacheTtl", self._files, lambda file: file.prompt_cache_ttl
        )

    def compacts_by_itself(self) -> bool:
        bans = map(self.variable, ("DISABLE_AUTO_COMPACT", "DISABLE_COMPACT"))
        chosen = _first("autoCompactEnabled", self._files, lambda file: file.auto_compact_enabled)
        return not any(ban and ban.is_on for ban in bans) and (chosen is None or chosen.is_on)

    def compacts_when_idle(self) -> bool:
        chosen = _first("idleCompaction", self._files, lambda file: file.idle_compaction)
        return self.compacts_by_itself() and (chosen is None or chosen.is_on)

    def compaction_window(self, model: str) -> ChosenWindow | None:
        """A variable outranks every file. Within a file, a model's own entry comes first."""
        name = canonical_model(model)
        found: list[tuple[Setting, tuple[str, ...]]] = []
        if variable := self.variable("CLAUDE_CODE_AUTO_COMPACT_WINDOW"):
            found.append((variable, ("env",)))
        for path, file in self._files.items():
            own = [key for key in file.model_settings if canonical_model(key) == name]
            holders = [(file.model_settings[key], ("modelSettings", key)) for key in own]
            for holder, parents in (*holders, (file, ())):
                if (value := holder.auto_compact_window) is not None:
                    setting = Setting("autoCompactWindow", str(value).lower(), short(path))
                    found.append((setting, parents))
        for setting, parents in found:
            keys = (*parents, setting.name) if setting.is_users else ()
            return ChosenWindow(_window_tokens(setting.value), setting, keys)
        return None

    def may_suggest_prompts(self) -> bool:
        """Whether an interactive turn may be followed by a request for a prompt suggestion."""
        if forced := self.variable("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION"):
            return forced.is_on
        quiet = self.variable("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC")
        chosen = _first(
            "promptSuggestionEnabled", self._files, lambda f: f.prompt_suggestion_enabled
        )
        return not (quiet and quiet.is_on) and (chosen is None or chosen.is_on)

    def hook_ban(self) -> Setting | None:
        """The setting that keeps a plugin's hooks from running, if one does."""
        bans = (
            _first("disableAllHooks", self._files, lambda file: file.disable_all_hooks),
            _first("allowManagedHooksOnly", self._managed, lambda f: f.allow_managed_hooks_only),
            _first("allowManagedModsOnly", self._managed, _allows_managed_mods_only),
        )
        return next((ban for ban in bans if ban and ban.is_on), None)

    def _read(self, paths: list[Path]) -> dict[Path, _File]:
        files = {}
        for path in dict.fromkeys(paths):
            try:
                text = path.read_text(encoding="utf-8-sig").strip()
                files[path] = msgspec.json.decode(text or "{}", type=_File)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (OSError, ValueError, msgspec.DecodeError) as error:
                self.unreadable.append(f"{short(path)}: {getattr(error, 'strerror', error)}")
        return files


def user_settings_path() -> Path:
    return client_config_dirs()[0] / "settings.json"


def load_user_settings() -> dict[str, Any]:
    path = user_settings_path()
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        settings = json.loads(text.strip() or "{}")
        json.dumps(settings, allow_nan=False)  # a number such as 1e400 could not be written back
    except ValueError as error:
        raise WarmlineError(f"{path} is not valid JSON: {error}. Fix it, and try again.") from None
    if not isinstance(settings, dict):
        raise WarmlineError(f"{path} should be an object, in braces. Fix it, and try again.")
    return settings


def save_user_settings(settings: dict[str, Any]) -> None:
    path = user_settings_path().resolve()  # it is often a link into dotfiles
    is_managed = path.is_relative_to(MANAGED_FOLDER.resolve())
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


def short(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def _first(name: str, files: dict[Path, _File], pick: Callable[[_File], object]) -> Setting | None:
    for path, file in files.items():
        if (value := pick(file)) is not None:
            return Setting(name, str(value).strip().lower(), short(path))
    return None


def _decoded(value: Raw | None) -> object:
    return None if value is None else msgspec.json.decode(value)


def _allows_managed_mods_only(file: _File) -> object:
    return file.plugin_configs.get(_GUARD_PLUGIN, _PluginConfig()).options.allow_managed_mods_only
