"""Records which process found each collapse in API traffic, and counts each process's stops.

A collapse with no owner is from before API requests were logged, so no history holds it.
"""

STEP = """
    ALTER TABLE api_collapses ADD COLUMN owner TEXT;
    CREATE INDEX api_collapses_by_owner ON api_collapses (owner);
    CREATE TABLE api_stops (
        owner TEXT NOT NULL,
        reason TEXT NOT NULL,
        count INTEGER NOT NULL,
        PRIMARY KEY (owner, reason)
    );
    """
