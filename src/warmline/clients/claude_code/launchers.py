"""Finds what warmline wrote that names a Python which is gone, or likely to go."""

import plistlib
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.parsers.expat import ExpatError

from warmline.clients.claude_code import hook_files
from warmline.clients.claude_code.installer import install_hook_route, install_plugin
from warmline.clients.claude_code.plugin_files import is_plugin_on, launched_python
from warmline.clients.claude_code.status_line import add_status_line, status_line_python
from warmline.engine.service import WATCH, install_service, service_path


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
