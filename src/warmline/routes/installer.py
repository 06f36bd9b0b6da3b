"""Adds and removes the plugin. Only the client itself writes to the client's settings."""

import json
import shutil
from typing import Any

from warmline.errors import WarmlineError
from warmline.routes.client import client_version, dotted, run_client
from warmline.routes.plugin_files import NAME, marketplace_path, write_plugin
from warmline.store.changes import announce_change

OLDEST_CLIENT = (2, 1, 339)
PLUGIN_ID = f"{NAME}@{NAME}"


def require_current_client() -> None:
    if (version := client_version()) < OLDEST_CLIENT:
        raise WarmlineError(
            f"Claude Code {dotted(version)} cannot send a beat from a plugin: that takes "
            f"{dotted(OLDEST_CLIENT)} or later. Run `claude update`, then `warmline install`."
        )


def install_plugin() -> None:
    write_plugin()
    market = _marketplace()
    if market and market.get("path") != str(marketplace_path()):
        run_client("plugin", "marketplace", "remove", NAME)  # it was installed from another home
    run_client("plugin", "marketplace", "add", str(marketplace_path()))
    run_client("plugin", "install", PLUGIN_ID)
    if not (installed_plugin() or {}).get("enabled"):
        run_client("plugin", "enable", PLUGIN_ID)
    announce_change()


def uninstall_plugin() -> bool:
    """Returns whether there was anything to remove."""
    plugin, market = installed_plugin(), _marketplace()
    if plugin:
        run_client("plugin", "uninstall", PLUGIN_ID)
    if market:
        run_client("plugin", "marketplace", "remove", NAME)
    if marketplace_path().exists():
        shutil.rmtree(marketplace_path())
        announce_change()
    return bool(plugin or market)


def installed_plugin() -> dict[str, Any] | None:
    plugins = json.loads(run_client("plugin", "list", "--json"))
    return next((plugin for plugin in plugins if plugin["id"] == PLUGIN_ID), None)


def _marketplace() -> dict[str, Any] | None:
    markets = json.loads(run_client("plugin", "marketplace", "list", "--json"))
    return next((market for market in markets if market["name"] == NAME), None)
