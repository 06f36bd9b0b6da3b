import time
from contextlib import suppress
from typing import Any

import click

from warmline.cli.completions import live_sessions
from warmline.cli.orders import chosen_target, give_order, target_flags
from warmline.core.limits import LONGEST_HOLD_S
from warmline.errors import WarmlineError
from warmline.store.controls import Control, Mode
from warmline.wording.times import parse_wait, phrases

OFFERED_S = (1800, 2 * 3600, 8 * 3600)


@click.command("hold")
@click.argument(
    "words", nargs=-1, metavar="DURATION [SESSION|PROJECT]", shell_complete=live_sessions
)
@target_flags
def command(words: tuple[str, ...], **target: Any) -> None:
    """Keep sessions warm for a time, even if beats may not pay.

    With no target, holds the sessions of this folder. With no time, shows what holds would cost.
    The daily budget still applies, beats stop when a usage limit is 98% full, and a cache that is
    already cold stays cold.

    \b
      warmline hold 3h
      warmline hold until 14:00
      warmline hold 90m login-fix
      warmline hold 8 hours --all
    """
    if not words:
        _show_offers(target)
        raise SystemExit(2)
    duration_s, names = _duration_and_names(words)
    if not 0 < duration_s <= LONGEST_HOLD_S:
        raise click.BadParameter("Choose a time above 0, and at most 7d.", param_hint="DURATION")
    give_order(Mode.HOLD, duration_s, words=names, **target)


def _show_offers(typed: dict[str, Any]) -> None:
    from warmline.analysis.holds import HoldEffect, effects
    from warmline.store.database import reading
    from warmline.views.holds import describe_offers
    from warmline.views.terminal import show

    now = time.time()
    offers: dict[float, list[HoldEffect]] = {hold_s: [] for hold_s in OFFERED_S}
    with suppress(WarmlineError), reading() as db:  # with no session at hand, there are no prices
        target = chosen_target(Mode.HOLD, words=(), **typed)
        offers = {s: effects(db, Control(target, Mode.HOLD, now + s), now) for s in OFFERED_S}
    show(*describe_offers(offers, now), stderr=True)


def _duration_and_names(words: tuple[str, ...]) -> tuple[float, list[str]]:
    for phrase, rest in phrases(words):
        if (duration_s := parse_wait(phrase, time.time())) is not None:
            return duration_s, rest
    for at in range(1, len(words)):  # the name came first
        if (duration_s := parse_wait(" ".join(words[at:]), time.time())) is not None:
            return duration_s, list(words[:at])
    if words[0].lower() in ("off", "stop", "end", "cancel"):
        raise WarmlineError(f"`{' '.join(['warmline resume', *words[1:]])}` ends a hold.")
    raise WarmlineError(
        f"{' '.join(words)!r} is not a duration.\n"
        "Try `warmline hold 90m`, `warmline hold 3 hours` or `warmline hold until 14:00`."
    )
