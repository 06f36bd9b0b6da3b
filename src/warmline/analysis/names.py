"""The names that the user gave to sessions, and the session that a typed name stands for."""

from collections.abc import Collection, Mapping
from sqlite3 import Connection

from warmline.clients.claude_code.open_sessions import live_entries
from warmline.errors import WarmlineError
from warmline.store.threads import saved_names
from warmline.wording.quantities import short_id


def session_names(db: Connection) -> dict[str, str]:
    """No report follows a /rename, so the client's own list outranks what was saved."""
    live = {each.session_id: each.given_name for each in live_entries() if each.given_name}
    return saved_names(db) | live


def sessions_meant(
    typed: str, sessions: Collection[str], names: Mapping[str, str], live: Collection[str] = ()
) -> list[str]:
    """The session with this id or name, or else those whose ids start like this.

    /clear carries a name over, so it stands for the live session, or else for the last in `names`.
    """
    if typed in sessions:
        return [typed]
    named = [session for session, name in names.items() if name.casefold() == typed.casefold()]
    named_live = [session for session in named if session in live]
    if len(named_live) > 1:
        ids = ", ".join(sorted(map(short_id, named_live)))
        raise WarmlineError(f"Several open sessions are named {typed!r}. Give one's id: {ids}.")
    return named_live or named[-1:] or [each for each in sessions if each.startswith(typed)]


def session_named_from(start: str, names: Mapping[str, str]) -> str | None:
    """The one session whose name starts like this."""
    found = [each for each, name in names.items() if name.casefold().startswith(start.casefold())]
    if len(found) > 1:
        choices = ", ".join(sorted(repr(names[each]) for each in found))
        raise WarmlineError(f"{start!r} could be any of {choices}. Give more of the name.")
    return found[0] if found else None
