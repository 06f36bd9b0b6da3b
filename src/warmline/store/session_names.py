"""The names that the user gave to sessions, kept so that the log has them after they close."""

from sqlite3 import Connection


def save_name(db: Connection, session: str, name: str) -> None:
    query = "SELECT name FROM session_names WHERE session = ?"
    if db.execute(query, (session,)).fetchone() != (name,):
        db.execute("REPLACE INTO session_names VALUES (?, ?)", (session, name))


def saved_names(db: Connection) -> dict[str, str]:
    """By session, the most recently named last."""
    return dict(db.execute("SELECT session, name FROM session_names ORDER BY rowid"))
