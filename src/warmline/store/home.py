"""The state folder as a plain string: the status line has no time to import pathlib."""

import os
import sys

SETTINGS_NAME = "config.toml"


def home_folder() -> str:
    if override := os.environ.get("WARMLINE_HOME"):
        return os.path.abspath(os.path.expanduser(override))
    usual = {"darwin": "~/Library/Application Support", "win32": "~/AppData/Local"}
    data = os.environ.get("XDG_DATA_HOME", "")
    if not os.path.isabs(data):
        data = os.path.expanduser(usual.get(sys.platform, "~/.local/share"))
    return os.path.join(data, "warmline")
