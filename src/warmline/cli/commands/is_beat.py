import json
import sys

import click

from warmline.errors import WarmlineError


@click.command("is-beat")
def command() -> None:
    """For your own hooks: exit 0 if the hook input on stdin is from a beat's turn, else 1.

    \b
      warmline is-beat <<<"$input" && exit 0
    """
    from warmline.routes.hooks import is_beat

    try:
        found = is_beat(json.loads(sys.stdin.buffer.read()))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise WarmlineError("Give it the JSON that Claude Code gave your hook.") from None
    raise SystemExit(0 if found else 1)
