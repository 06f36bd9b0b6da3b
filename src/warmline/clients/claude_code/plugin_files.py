"""Writes the plugin's files, and tells it which Python to start.

The plugin reaches the client in one of three ways:

- `warmline install` copies it to a local marketplace in warmline's folder. The copy stays put when
  the package is upgraded or moved, so the client never finds it missing.
- `/plugin install` takes it from the repository. `/warmline setup` then builds a private Python
  environment in the plugin's data folder, and saves a launch file beside it.
- `warmline.plugin()` makes a copy for a program on the Agent SDK.

All three have one name, so the client loads only one of them into a session.
"""

import os
import sys
from pathlib import Path

import msgspec

from warmline.store.controls import announce_change, changes_path
from warmline.store.home import admin_path
from warmline.store.paths import client_config_dirs, home, write_private
from warmline.store.settings import settings_path
from warmline.store.status_snapshot import snapshots_folder

NAME = "warmline"
PACKAGED = Path(__file__).parent / "mod"
LAUNCH_FILE = f"{NAME}/hooks/launch.js"
_EXPORT = b"export default "
_SDK_VARIABLE = "WARMLINE_FROM_SDK"


def sdk_plugins_folder() -> Path:
    """Holds a plugin for each Python that has called `warmline.plugin()`."""
    return home() / "sdk"


def marketplace_path() -> Path:
    return home() / "marketplace"


def is_private_python() -> bool:
    """Whether this is the environment that `/warmline setup` built."""
    return Path(sys.prefix, "built-from").exists()


def setup_launch_path() -> Path:
    """The file that exists once the user has said yes to `/warmline setup`."""
    if is_private_python():
        return Path(sys.prefix).with_name("launch.json")
    return client_config_dirs()[0] / "plugins" / "data" / f"{NAME}-{NAME}" / "launch.json"


def is_plugin_on() -> bool:
    """Whether the mod may beat. Open sessions keep running the mod after an uninstall."""
    return is_copy_on() or _SDK_VARIABLE in os.environ or setup_launch_path().exists()


def is_copy_on() -> bool:
    return marketplace_path().exists() and not _off_path().exists()


def switch_copy(is_on: bool) -> None:
    if is_on:
        _off_path().unlink(missing_ok=True)
    else:
        write_private(_off_path(), b"")
    announce_change()


def _off_path() -> Path:
    return marketplace_path() / "off"


def write_plugin() -> None:
    market = {
        "name": NAME,
        "description": "The warmline that is installed on this machine.",
        "owner": {"name": NAME},
        "plugins": [{"name": NAME, "source": f"./{NAME}"}],
    }
    _update(marketplace_path() / ".claude-plugin/marketplace.json", msgspec.json.encode(market))
    _copy_mod(marketplace_path() / NAME, _launch())


def write_sdk_plugin() -> Path:
    """Each Python gets a copy of its own, since two programs may use two releases."""
    from hashlib import sha256

    folder = sdk_plugins_folder() / sha256(os.fsencode(sys.executable)).hexdigest()[:12]
    _copy_mod(folder, _launch(**{_SDK_VARIABLE: "1"}))
    return folder


def write_setup_launch() -> None:
    _update(setup_launch_path(), _launch())


def refresh_plugin() -> None:
    """Bring the copy that starts this Python up to date, so an upgrade needs no second install."""
    if _python_in(marketplace_path() / LAUNCH_FILE) == sys.executable:
        write_plugin()


def launched_python() -> str | None:
    """The interpreter that the installed plugin starts, which may not be this one."""
    return _python_in(setup_launch_path()) or _python_in(marketplace_path() / LAUNCH_FILE)


def _python_in(launch: Path) -> str | None:
    try:
        return str(msgspec.json.decode(launch.read_bytes().removeprefix(_EXPORT))["python"])
    except (OSError, LookupError, TypeError, msgspec.DecodeError):
        return None


def _launch(**env: str) -> bytes:
    return msgspec.json.encode(
        {
            "python": sys.executable,
            "env": env,
            "home": str(home()),
            "settings": str(settings_path()),
            "snapshots": snapshots_folder(),
            "admin": admin_path(),
            "watch": [str(changes_path()), str(settings_path()), admin_path()],
        }
    )


def _copy_mod(folder: Path, launch: bytes) -> None:
    _update(folder / "hooks/launch.js", _EXPORT + launch + b"\n")
    # register.js comes after its imports.
    hooks = sorted((PACKAGED / "hooks").iterdir(), key=lambda path: path.name == "register.js")
    for path in (PACKAGED / ".claude-plugin/plugin.json", *hooks):
        if path.name != "launch.js":
            _update(folder / path.relative_to(PACKAGED), path.read_bytes())


def _update(path: Path, content: bytes) -> None:
    """Only a file that differs is written, since a change makes open sessions reload the mod."""
    if not path.exists() or path.read_bytes() != content:
        write_private(path, content)
