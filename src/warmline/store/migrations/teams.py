"""Adds this machine's grants from a team's budget."""

STEP = """
    CREATE TABLE grants (
        day REAL PRIMARY KEY,
        id TEXT NOT NULL,
        usd REAL NOT NULL,
        unclaimed_usd REAL NOT NULL,
        problem TEXT
    );
    """
