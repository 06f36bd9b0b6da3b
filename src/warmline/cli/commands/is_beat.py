"""`is-beat`, which users' hooks run on a turn's path. So this module imports little."""

import json
import sys

import click

from warmline.errors import WarmlineError


@click.command("is-beat")
def is_beat_command() -> None:
    """Tell your own hooks whether a turn is a beat.

    Give it the hook's input on stdin. It exits 0 for a beat's turn, and 1 for any other.

    \b
      warmline is-beat <<<"$input" && exit 0
    """
    from warmline.routes.hooks import is_beat

    try:
        found = is_beat(json.loads(sys.stdin.buffer.read()))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise WarmlineError("Give it the JSON that Claude Code gave your hook.") from None
    raise SystemExit(0 if found else 1)
