"""Starts the daemon, on demand or at login, and allows only one for each state folder."""

import os
import plistlib
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from warmline.engine.processes import PYTHON, start_detached
from warmline.errors import WarmlineError
from warmline.store.home import ADMIN_VARIABLE
from warmline.store.paths import home, touch_private, write_private

WATCH = (*PYTHON, "warmline", "watch")
LOCK_WAIT_S = 1  # a launcher holds the lock for a moment, to see whether it is free

LABEL = "warmline.watch"
UNIT = "warmline.service"
STOP_WAIT_S = 150  # a beat under way is waited for
COMMAND_TIMEOUT_S = STOP_WAIT_S + 30


def log_path() -> Path:
    return home() / "watch.log"


@contextmanager
def sole_daemon() -> Iterator[None]:
    try:
        lock = _lock().acquire(timeout=LOCK_WAIT_S)
    except Timeout:
        raise WarmlineError(f"`warmline watch` is already running for {home()}.") from None
    with lock:
        yield


def is_watching() -> bool:
    try:
        with _lock().acquire(blocking=False):
            return False
    except Timeout:
        return True


def ensure_daemon() -> None:
    if not is_watching():
        start_detached([*WATCH, "--until-idle"], log_path())


def _lock() -> FileLock:
    return FileLock(touch_private(home() / "watch.lock"), mode=0o600)


def service_path() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / "LaunchAgents" / f"{LABEL}.plist"
    config = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(config, "systemd", "user", UNIT)


def install_service() -> None:
    is_mac = sys.platform == "darwin"
    write_private(service_path(), launchd_agent() if is_mac else systemd_unit().encode())
    if is_mac:
        touch_private(log_path())
        _unload_agent()
        _manage("launchctl", "bootstrap", f"gui/{os.getuid()}", str(service_path()))
    else:
        _manage("systemctl", "--user", "daemon-reload")
        _manage("systemctl", "--user", "enable", UNIT)
        _manage("systemctl", "--user", "restart", UNIT)


def ends_at_logout() -> bool:
    """systemd stops a user's services with their last session, unless the user lingers."""
    asked = ("loginctl", "show-user", str(os.getuid()), "--property=Linger")
    return sys.platform != "darwin" and _manage(*asked, check=False) != "Linger=yes"


def start_lingering() -> None:
    if ends_at_logout():
        _manage("loginctl", "--no-ask-password", "enable-linger", str(os.getuid()), check=False)


def uninstall_service() -> bool:
    """Remove the service. Returns whether one was installed."""
    if not service_path().exists():
        return False
    if sys.platform == "darwin":
        _unload_agent()
    else:
        _manage("systemctl", "--user", "disable", "--now", UNIT, check=False)
    service_path().unlink()
    return True


def systemd_unit() -> str:
    variables = " ".join(_quoted(f"{name}={value}") for name, value in _variables().items())
    return f"""\
[Unit]
Description=warmline: keeps prompt caches warm while that pays

[Service]
ExecStart={" ".join(map(_quoted, WATCH)).replace("$", "$$")}
Environment={variables}
Restart=on-failure
RestartSec=30
KillMode=mixed
TimeoutStopSec={STOP_WAIT_S}

[Install]
WantedBy=default.target
"""


def launchd_agent() -> bytes:
    return plistlib.dumps(
        {
            "Label": LABEL,
            "ProgramArguments": list(WATCH),
            "EnvironmentVariables": _variables(),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": 30,
            "ExitTimeOut": STOP_WAIT_S,
            "StandardErrorPath": str(log_path()),
        }
    )


def _unload_agent() -> None:
    """`bootout` returns while the daemon is still stopping, and `bootstrap` fails until it has."""
    target, give_up_at = f"gui/{os.getuid()}/{LABEL}", time.monotonic() + COMMAND_TIMEOUT_S
    _manage("launchctl", "bootout", target, check=False)
    while _manage("launchctl", "print", target, check=False):
        if time.monotonic() > give_up_at:
            raise WarmlineError(
                f"launchd has not stopped {LABEL} in {COMMAND_TIMEOUT_S} s. "
                f"`launchctl print {target}` shows why. Then run this again."
            )
        time.sleep(0.2)


def _variables() -> dict[str, str]:
    names = ("PATH", "CLAUDE_CONFIG_DIR", ADMIN_VARIABLE)
    passed = {name: os.environ.get(name, "") for name in names}
    return {"WARMLINE_HOME": str(home())} | {name: v for name, v in passed.items() if v}


def _quoted(word: str) -> str:
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("\n", "\\n")):
        word = word.replace(plain, escaped)
    return f'"{word}"'


def _manage(*argv: str, check: bool = True) -> str:
    """Returns what the command printed, or nothing if it failed."""
    try:
        result = subprocess.run(argv, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S)
        problem = result.stderr.strip() or "it failed" if result.returncode else ""
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem and check:
        raise WarmlineError(
            f"Wrote {service_path()}, but `{' '.join(argv)}` could not start it: {problem}. "
            "Run `warmline watch` under a supervisor of your own instead."
        )
    return "" if problem else result.stdout.strip()
