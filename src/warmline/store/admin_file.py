"""Where the administrator's settings are, as plain strings: the status line asks too."""

import os
import sys

from warmline.store.home import SETTINGS_NAME

ADMIN_VARIABLE = "WARMLINE_ADMIN_CONFIG"
_FOLDERS = {"darwin": "/Library/Application Support", "win32": r"C:\ProgramData"}
SYSTEM_PATH = os.path.join(_FOLDERS.get(sys.platform, "/etc"), "warmline", SETTINGS_NAME)


def admin_path() -> str:
    """The variable counts only where the system has no file, so that it cannot lift a cap."""
    named = os.environ.get(ADMIN_VARIABLE)
    return os.path.abspath(named) if named and not os.path.exists(SYSTEM_PATH) else SYSTEM_PATH
