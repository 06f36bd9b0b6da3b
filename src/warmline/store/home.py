"""Where the state folder and the administrator's settings are.

Paths here are plain strings, because the status line has no time to import pathlib.
"""

import os
import sys

from warmline.errors import WarmlineError

SETTINGS_NAME = "config.toml"


ADMIN_VARIABLE = "WARMLINE_ADMIN_CONFIG"
_FOLDERS = {"darwin": "/Library/Application Support", "win32": r"C:\ProgramData"}
SYSTEM_PATH = os.path.join(_FOLDERS.get(sys.platform, "/etc"), "warmline", SETTINGS_NAME)


def home_folder() -> str:
    if override := os.environ.get("WARMLINE_HOME"):
        return os.path.abspath(_expanded(override))
    usual = {"darwin": "~/Library/Application Support", "win32": "~/AppData/Local"}
    data = os.environ.get("XDG_DATA_HOME", "")
    if not os.path.isabs(data):
        data = _expanded(usual.get(sys.platform, "~/.local/share"))
    return os.path.join(data, "warmline")


def _expanded(path: str) -> str:
    """Without a home folder, expanduser would leave a relative path that starts with ~."""
    if (whole := os.path.expanduser(path)).startswith("~"):
        raise WarmlineError(f"The home folder in {path} was not found. Set HOME or WARMLINE_HOME.")
    return whole


def admin_path() -> str:
    """The variable counts only where the system has no file, so that it cannot lift a cap."""
    named = os.environ.get(ADMIN_VARIABLE)
    return os.path.abspath(named) if named and not os.path.exists(SYSTEM_PATH) else SYSTEM_PATH
