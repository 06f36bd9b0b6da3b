"""The variable that makes the library and the proxy only observe."""

import os


def is_told_to_observe() -> bool:
    """Anything but a clear no counts as yes, so that a typing mistake spends no money."""
    typed = os.environ.get("WARMLINE_OBSERVE_ONLY", "")
    return typed.strip().lower() not in ("", "0", "false", "no", "off")
