import re

import click

from warmline.cli.options import json_option


@click.command("beat")
@click.argument("session")
@click.argument("flags", metavar="[-- FLAGS]", nargs=-1, type=click.UNPROCESSED)
@json_option
def command(session: str, flags: tuple[str, ...], as_json: bool) -> None:
    """Send one beat to a headless session now. Exits 1 unless it hits.

    SESSION is a name or the start of an id. If `warmline run` did not launch it, give the flags
    that it was launched with, in the same environment. No beat is sent if the cache is cold or
    has changed, or if one of your limits forbids it.

    \b
      warmline beat nightly-review
      warmline beat 1e53815b -- --model opus --disallowedTools Write
    """
    from warmline.routes.enrolment import beat_now
    from warmline.views.json import show_json
    from warmline.views.terminal import plain, show
    from warmline.wording.decisions import why

    result = beat_now(_id_of(session), list(flags))
    if as_json:
        show_json(result)
    elif result.hit and result.usage:
        show(f"Hit: read {result.usage.cache_read:,} tokens.")
    else:
        outcome = "The beat did not hit" if result.sent else "No beat"
        show(plain(f"{outcome}: {why(result.decision)}. {result.client_said}".strip()))
    raise SystemExit(0 if result.hit else 1)


def _id_of(typed: str) -> str:
    """Only a transcript has the name of a session that warmline has never kept warm."""
    from warmline.analysis.names import session_named
    from warmline.analysis.status import find_session
    from warmline.cli.histories import opened
    from warmline.store.database import reading

    with reading() as db:
        session = find_session(db, typed)
    if re.fullmatch(r"[\da-f-]*", session):
        return session
    with opened() as history:
        return session_named(typed, history.names) or session
