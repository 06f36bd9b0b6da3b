"""Adds the names of sessions, a record of rate-limit readings, and each choice of TTL."""

STEP = """
    CREATE TABLE session_names (session TEXT PRIMARY KEY, name TEXT NOT NULL);

    CREATE TABLE limit_changes (
        id INTEGER PRIMARY KEY,
        account TEXT NOT NULL,
        kind TEXT NOT NULL,
        percent REAL NOT NULL,
        read_at REAL NOT NULL,
        resets_at REAL NOT NULL,
        usd REAL NOT NULL,
        used_at REAL NOT NULL
    );
    CREATE INDEX limit_changes_by_window ON limit_changes (account, kind);

    CREATE TABLE ttl_choices (
        session TEXT NOT NULL,
        project TEXT NOT NULL,
        time REAL NOT NULL,
        choice TEXT NOT NULL
    );
    CREATE INDEX ttl_choices_by_session ON ttl_choices (session);
    """
