"""Adds this machine's grants from a team's budget, and counts of the decisions that were pruned."""

STEP = """
    CREATE TABLE grants (
        day REAL PRIMARY KEY,
        id TEXT NOT NULL,
        usd REAL NOT NULL,
        unclaimed_usd REAL NOT NULL,
        problem TEXT
    );

    CREATE TABLE pruned_decisions (
        is_api INTEGER NOT NULL,
        action TEXT NOT NULL,
        reason TEXT NOT NULL,
        decisions INTEGER NOT NULL,
        PRIMARY KEY (is_api, action, reason)
    );
    """
