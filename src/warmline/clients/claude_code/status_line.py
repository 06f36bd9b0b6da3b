"""Adds warmline's segment to the client's status line, and takes it out again.

The client has no command for this, and a plugin cannot do it, so this edits settings.json.
"""

import shlex
import sys
from typing import Any

from warmline.clients.claude_code.settings import (
    load_user_settings,
    save_user_settings,
    user_settings_path,
)
from warmline.errors import WarmlineError
from warmline.store.paths import home

# The client does not redraw after a beat, so the line needs a refresh interval.
# The value is unusual, so that removal can tell it from an interval that the user chose.
REFRESH_S = 17
_OURS = ["-m", "warmline", "statusline"]


def add_status_line() -> str:
    """Adds the segment. Returns the user's own command, which still runs first, or "" if none."""
    settings = _load()
    line = settings.get("statusLine") or {}
    theirs = _their_command(line.get("command", ""))
    words = [sys.executable, "-E", "-P", *_OURS, *(["--after", theirs] if theirs else [])]
    command = f"WARMLINE_HOME={shlex.quote(str(home()))} {shlex.join(words)}"
    # warmline can be deleted without an uninstall. The line is then the user's own again.
    command = f"test -x {shlex.quote(sys.executable)} && {command} || eval {shlex.quote(theirs)}"
    line = {**line, "type": "command", "command": command}
    line.setdefault("refreshInterval", REFRESH_S)
    save_user_settings({**settings, "statusLine": line})
    return theirs


def remove_status_line() -> bool:
    """Puts the user's own command back. Returns whether there was anything to remove."""
    path = user_settings_path()
    if not path.exists() or b"warmline statusline" not in path.read_bytes():
        return False
    settings = _load()
    line = settings.get("statusLine") or {}
    theirs = _their_command(line.get("command", ""))
    if theirs == line.get("command", ""):
        return False
    if line.get("refreshInterval") == REFRESH_S:
        del line["refreshInterval"]
    line["command"] = theirs
    if not theirs:
        del settings["statusLine"]
    save_user_settings(settings)
    return True


def status_line_python() -> str | None:
    """The interpreter in the line that `add_status_line` wrote, if there is such a line."""
    try:
        command = (_load().get("statusLine") or {}).get("command", "")
        words = shlex.split(command) if _is_ours(command) else []
    except (WarmlineError, OSError, ValueError):
        return None
    return words[words.index("-E") - 1] if "-E" in words else None


def _is_ours(command: str) -> bool:
    return command.startswith(("test -x ", "WARMLINE_HOME=")) and " ".join(_OURS) in command


def _their_command(command: str) -> str:
    """Extracts the user's own command from a command that `add_status_line` may have wrapped."""
    if not _is_ours(command):
        return command
    words = shlex.split(command)
    return words[words.index("--after") + 1] if "--after" in words else ""


def _load() -> dict[str, Any]:
    settings = load_user_settings()
    line = settings.get("statusLine") or {}
    if not isinstance(line, dict) or not isinstance(line.get("command", ""), str):
        raise WarmlineError(
            f'{user_settings_path()} should have any "statusLine" like '
            '{"type": "command", "command": "…"}. Fix it, and try again.'
        )
    return settings
