"""Names a project's repository in a way that is the same on every machine."""

import os
import re
from functools import lru_cache

from warmline.store.repositories import repository_of

MOST_CONFIG_BYTES = 1 << 20
_REMOTE = re.compile(r'^\s*\[remote "(.*)"\][^\[]*?^\s*url\s*=\s*"?([^\s"]+)', re.MULTILINE)
# A login before the last @ may hold a token, so it is left out, as are the port and any query.
_ADDRESS = re.compile(r"(?:\w[\w+]*://)?(?:.*@)?([\w.-]{2,})(?::\d+/|:(?!//)|/)/?([^?#]+)")


@lru_cache(maxsize=4096)
def remote_of(folder: str) -> str | None:
    """Such as github.com/acme/shop. None if the folder is gone, or has no remote on a server."""
    if not os.path.isabs(folder):
        return None
    try:
        path = os.path.join(repository_of(folder), ".git", "config")
        with open(path, encoding="utf-8", errors="replace") as file:
            urls = dict(_REMOTE.findall(file.read(MOST_CONFIG_BYTES)))
    except (OSError, ValueError):
        return None
    url = urls.get("origin") or next(iter(urls.values()), "")
    if url.startswith(("/", ".", "file:")) or ":" not in url or not (match := _ADDRESS.match(url)):
        return None
    return f"{match[1].lower()}/{match[2].rstrip('/').removesuffix('.git')}"
