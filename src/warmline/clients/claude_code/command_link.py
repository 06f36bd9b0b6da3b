"""Puts the `warmline` command of a private environment where a shell finds it."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path


def link_command() -> str:
    """Returns what to type in a shell. A `warmline` that the user already has is left alone."""
    script, link = Path(sys.executable).with_name("warmline"), _link_path()
    if not shutil.which("warmline"):
        with suppress(OSError):  # such as the link of an earlier setup
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(script)
    for typed in ("warmline", str(link)):
        if (found := shutil.which(typed)) and Path(found).samefile(script):
            return typed
    return str(script)


def remove_command_link(data_folder: Path) -> None:
    link = _link_path()
    if link.is_symlink() and link.readlink().is_relative_to(data_folder):
        link.unlink()


def _link_path() -> Path:
    return Path.home() / ".local" / "bin" / "warmline"
