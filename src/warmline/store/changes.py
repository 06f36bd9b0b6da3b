"""How a running session learns of a hold, a pause or a new setting without a daemon."""

import os
from pathlib import Path

from warmline.store.paths import home, write_private


def changes_path() -> Path:
    """Sessions with a warm cache watch this file, and decide again when it changes."""
    return home() / "changed"


def announce_change() -> None:
    write_private(changes_path(), os.urandom(8).hex().encode())
