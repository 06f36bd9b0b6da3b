import time
from typing import Any

import click

from warmline.cli.orders import give_order, target_options
from warmline.store.controls import Mode


@click.command("resume")
@target_options
@click.option(
    "--check-ledger",
    is_flag=True,
    help="First check warmline's records; replace them if damaged.",
)
def command(check_ledger: bool, **target: Any) -> None:
    """End a pause or a hold, so that beats go when they pay.

    With no target, ends them all. Beats that have stopped because they kept missing get a new try.

    \b
      warmline resume
      warmline resume login-fix
    """
    from warmline.cli.histories import warn
    from warmline.store.database import set_aside_if_damaged
    from warmline.store.rests import end_rests

    if check_ledger and (notice := set_aside_if_damaged()):
        warn([notice])
    end_rests(time.time())
    give_order(Mode.RESUME, **target)
