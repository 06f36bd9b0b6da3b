"""Reads the few client settings that affect the cache or the plugin, and decodes no others."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from warmline.store.paths import client_config_dirs

MANAGED_FOLDER = Path(
    {
        "darwin": "/Library/Application Support/ClaudeCode",
        "win32": "C:/Program Files/ClaudeCode",
    }.get(sys.platform, "/etc/claude-code")
)
SHELL = "this shell's environment"
_GUARD_PLUGIN = "cc-plugin-sec-default@builtin"


class _GuardOptions(Struct, rename="camel"):
    allow_managed_mods_only: object = None


class _PluginConfig(Struct):
    options: _GuardOptions = msgspec.field(default_factory=_GuardOptions)


class _File(Struct, rename="camel"):
    env: dict[str, Raw] = {}  # it may hold credentials, so a value is decoded only by name
    disable_all_hooks: object = None
    allow_managed_hooks_only: object = None
    plugin_configs: dict[str, _PluginConfig] = {}
    prompt_cache_ttl: object = None
    prompt_suggestion_enabled: object = None
    idle_compaction: object = None
    auto_compact_enabled: object = None


class Setting(NamedTuple):
    name: str
    value: str  # in lower case
    place: str

    @property
    def is_on(self) -> bool:
        return self.value in ("1", "true", "yes", "on")

    def __str__(self) -> str:
        return f"{self.name} is {self.value} in {self.place}"


class ClientSettings:
    """The settings that a client started in the `project` folder would use, or in any folder."""

    def __init__(self, project: Path | None) -> None:
        self.unreadable: list[str] = []
        drop_ins = sorted(MANAGED_FOLDER.glob("managed-settings.d/*.json"), reverse=True)
        self._managed = self._read([*drop_ins, MANAGED_FOLDER / "managed-settings.json"])
        names = ("settings.local.json", "settings.json")
        own = [project / ".claude" / name for name in names] if project else []
        self._files = self._managed | self._read([*own, client_config_dirs()[0] / "settings.json"])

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

    def compacts_when_idle(self) -> bool:
        switches = (
            _first("idleCompaction", self._files, lambda file: file.idle_compaction),
            _first("autoCompactEnabled", self._files, lambda file: file.auto_compact_enabled),
        )
        bans = map(self.variable, ("DISABLE_AUTO_COMPACT", "DISABLE_COMPACT"))
        return all(each.is_on for each in switches if each) and not any(b and b.is_on for b in bans)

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
