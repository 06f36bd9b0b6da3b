from typing import Any

import click

from warmline.cli.orders import give_order, target_options
from warmline.store.controls import Mode


@click.command("pause")
@target_options
def command(**target: Any) -> None:
    """Stop beats until `warmline resume`.

    With no target, pauses every session. A repository's worktrees are paused with it.

    \b
      warmline pause
      warmline pause login-fix
      warmline pause ~/code/shop
    """
    give_order(Mode.PAUSE, **target)
