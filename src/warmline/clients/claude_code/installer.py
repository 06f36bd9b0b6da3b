"""Adds, repairs and removes the plugins, and the `warmline` command of a private environment.

A repair is for anything that warmline wrote which names a Python that is gone, or likely to go.

Only the client itself writes to the client's settings.
"""

import json
import mmap
import os
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers.expat import ExpatError

from warmline.clients.claude_code import hook_files
from warmline.clients.claude_code.hook_files import hooks_marketplace_path, installed_hook_routes
from warmline.clients.claude_code.plugin_files import (
    NAME,
    is_copy_on,
    is_plugin_on,
    is_private_python,
    launched_python,
    marketplace_path,
    setup_launch_path,
    switch_copy,
    write_plugin,
    write_setup_launch,
)
from warmline.clients.claude_code.program import (
    Version,
    client_version,
    dotted,
    find_client,
    run_client,
)
from warmline.clients.claude_code.status_line import add_status_line, status_line_python
from warmline.engine.service import WATCH, install_service, service_path
from warmline.errors import WarmlineError
from warmline.store.controls import announce_change
from warmline.store.paths import home, write_private
from warmline.store.settings import read_settings_text
from warmline.store.settings_editor import set_setting, unset_setting

OLDEST_CLIENT = (2, 1, 339)
FIRST_SEEN_TO_WAKE = (2, 1, 328)
# `/plugin uninstall` deletes the private environment and tells nobody, so the link leads to this.
_SCRIPT = """#!/bin/sh
[ -x {program} ] && exec {program} "$@"
[ {link} -ef "$0" ] && rm -f {link}
echo "warmline was uninstalled with its plugin, so this command has now removed itself." >&2
[ "$1" = uninstall ]
"""


def link_command() -> str:
    """Returns what to type in a shell. A `warmline` that the user already has is left alone."""
    program, script, link = Path(sys.executable).with_name("warmline"), _script_path(), _link_path()
    quoted = {"program": shlex.quote(str(program)), "link": shlex.quote(str(link))}
    write_private(script, os.fsencode(_SCRIPT.format(**quoted)))
    script.chmod(0o700)
    remove_command_link(setup_launch_path().parent)
    if not shutil.which("warmline"):
        with suppress(OSError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(script)
    for typed in ("warmline", str(link)):
        if (found := shutil.which(typed)) and Path(found).samefile(script):
            return typed
    return str(program)


def remove_command_link(data_folder: Path) -> None:
    link = _link_path()
    if link.is_symlink() and (
        link.readlink() == _script_path() or link.readlink().is_relative_to(data_folder)
    ):
        link.unlink()


def _script_path() -> Path:
    return home() / "warmline.sh"


def _link_path() -> Path:
    return Path.home() / ".local" / "bin" / "warmline"


class OldClientError(WarmlineError):
    pass


def require_current_client(version: Version) -> None:
    if version < OLDEST_CLIENT:
        raise OldClientError(
            f"Claude Code {dotted(version)} is too old for the plugin, which needs "
            f"{dotted(OLDEST_CLIENT)} or later. Run `claude update` first."
        )


def can_wake() -> bool:
    """Whether the client has `asyncRewake`. Without it, the sleeping Stop hook would freeze it."""
    if client_version() >= FIRST_SEEN_TO_WAKE:
        return True
    with open(find_client(), "rb") as file:
        program = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with program:
        return program.find(b"asyncRewake") >= 0


def install_plugin() -> None:
    """The plugin is switched on last, so an install that fails does not look installed."""
    if is_private_python():  # the plugin is there already, and replacing it would delete us
        _enable(NAME)
        write_setup_launch()
        return
    if not is_copy_on():
        switch_copy(is_on=False)
    write_plugin()
    _undo_setup()
    _register(NAME, marketplace_path())
    switch_copy(is_on=True)


def _undo_setup() -> None:
    """Stops a plugin from the marketplace. The client deletes its environment on removing it."""
    setup_launch_path().unlink(missing_ok=True)
    remove_command_link(setup_launch_path().parent)


def install_hook_route(route: str) -> None:
    routes = installed_hook_routes() | {route}
    hook_files.write_hooks_plugin(routes, client_version())
    _register(hook_files.NAME, hooks_marketplace_path())
    hook_files.switch_hook_route(route, is_on=True)
    if route == "terminal":
        set_setting("terminal", "true")


def uninstall_routes(routes: Sequence[str]) -> bool:
    """Stop these routes' beats, and then remove them. Returns whether there was any to remove."""
    hook_routes = [route for route in routes if route != "plugin"]
    was_on = bool(installed_hook_routes() & set(routes))
    if "plugin" in routes:
        _undo_setup()
        if marketplace_path().exists():
            switch_copy(is_on=False)
    for route in hook_routes:
        hook_files.switch_hook_route(route, is_on=False)
    if "terminal" in routes and re.search(r"^\s*terminal\s*=", read_settings_text(), re.MULTILINE):
        unset_setting("terminal")
    try:
        if hook_routes and (hooks_marketplace_path() / ".claude-plugin").exists():
            _trim_hooks_plugin()
        was_registered = "plugin" in routes and _remove(NAME, marketplace_path())
    except WarmlineError as error:
        raise WarmlineError(
            f"Beats have stopped, but Claude Code still lists the plugin. {error} "
            "Then run `warmline uninstall` again."
        ) from error
    return was_on or was_registered


def _trim_hooks_plugin() -> None:
    if routes := installed_hook_routes():
        hook_files.write_hooks_plugin(routes, client_version())
        return
    _remove(hook_files.NAME, hooks_marketplace_path())
    # An open session reports a failed hook on every prompt if its plugin's folder is gone.
    (hooks_marketplace_path() / hook_files.NAME).mkdir(mode=0o700, parents=True)


def installed_plugin(name: str = NAME) -> dict[str, Any] | None:
    plugins = json.loads(run_client("plugin", "list", "--json"))
    return next((plugin for plugin in plugins if plugin["id"] == f"{name}@{name}"), None)


def _register(name: str, folder: Path) -> None:
    """Each plugin is the only one in a local marketplace of the same name."""
    market = _marketplace(name)
    if market and market.get("path") != str(folder):
        run_client("plugin", "marketplace", "remove", name)  # from the repository, or another home
    run_client("plugin", "marketplace", "add", str(folder))
    run_client("plugin", "install", f"{name}@{name}")
    _enable(name)
    announce_change()


def _enable(name: str) -> None:
    if not (installed_plugin(name) or {}).get("enabled"):
        run_client("plugin", "enable", f"{name}@{name}")


def _remove(name: str, folder: Path) -> bool:
    plugin, market = installed_plugin(name), _marketplace(name)
    if plugin:
        run_client("plugin", "uninstall", f"{name}@{name}")
    if market:
        run_client("plugin", "marketplace", "remove", name)
    if folder.exists():
        shutil.rmtree(folder)
        announce_change()
    return bool(plugin or market)


def _marketplace(name: str) -> dict[str, Any] | None:
    markets = json.loads(run_client("plugin", "marketplace", "list", "--json"))
    return next((market for market in markets if market["name"] == name), None)


class Launcher(NamedTuple):
    """Something that starts warmline by the path of an interpreter."""

    name: str
    python: str
    repair: Callable[[], object]


def dead_launchers() -> list[Launcher]:
    return [launcher for launcher in _of_other_pythons() if not can_start(launcher.python)]


def launchers_to_repair() -> list[Launcher]:
    """One that another Python still runs is left alone, unless this Python is the safer one."""
    is_safe_here = not passing_place(sys.executable)
    return [
        launcher
        for launcher in _of_other_pythons()
        if (is_safe_here and passing_place(launcher.python)) or not can_start(launcher.python)
    ]


def passing_place(python: str) -> str | None:
    """What kind of folder holds this interpreter, if it is likely to be moved or deleted."""
    folders = Path(python).parents[2:]  # above the environment, whose own files say nothing
    if any((folder / "CACHEDIR.TAG").exists() for folder in folders):  # as uvx and pipx run leave
        return "a cache"
    if folders and (folders[0] / "pyproject.toml").exists():
        return "a project's environment"
    temporary = {Path(name).resolve() for name in (tempfile.gettempdir(), "/tmp")}
    if any(folder.resolve() in temporary for folder in folders):
        return "a temporary folder"
    return None


def _of_other_pythons() -> list[Launcher]:
    found: list[tuple[str, str | None, Callable[[], object]]] = [
        ("plugin", launched_python() if is_plugin_on() else None, install_plugin),
        ("status line", status_line_python(), add_status_line),
        ("service", _service_python(), install_service),
    ]
    for route in sorted(hook_files.installed_hook_routes())[:1]:  # all routes share one plugin
        found.append(
            ("hooks plugin", hook_files.hooks_python(), partial(install_hook_route, route))
        )
    return [
        Launcher(name, python, repair)
        for name, python, repair in found
        if python and python != sys.executable
    ]


def can_start(python: str) -> bool:
    argv = [python, "-E", "-P", "-c", "import warmline.cli.relay"]
    try:
        return not subprocess.run(argv, capture_output=True, timeout=60).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False


def _service_python() -> str | None:
    """None if there is no service, or if the user has rewritten it to start another way."""
    try:
        written = service_path().read_bytes()
        if service_path().suffix == ".plist":
            words = plistlib.loads(written)["ProgramArguments"]
        else:
            line = re.findall(r"^ExecStart=(.*)", written.decode(), re.MULTILINE)[0]
            words = shlex.split(re.sub(r"([%$])\1", r"\1", line))
    except (OSError, ValueError, LookupError, ExpatError):
        return None
    return str(words[0]) if words[1:] == list(WATCH[1:]) else None
