"""The name that this machine has in a team's database."""

import os
import platform


def host_name() -> str:
    return os.environ.get("WARMLINE_HOST") or platform.node()
