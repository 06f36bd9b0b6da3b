"""Cheap hints that a file is worth reading again. They are never taken for times."""

import os
from pathlib import Path

from warmline.store.changes import changes_path
from warmline.store.settings import settings_path


def file_stamp(path: Path | str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def orders_stamp() -> object:
    """Changes with the settings, and with each hold and pause."""
    return file_stamp(changes_path()), file_stamp(settings_path())
