"""Adds the table by which one worker learns that another has answered a tool call."""

STEP = """
    CREATE TABLE tool_calls (
        key TEXT PRIMARY KEY,
        time REAL NOT NULL,
        session TEXT,
        thread TEXT,
        answered_at REAL
    );
    CREATE INDEX tool_calls_by_time ON tool_calls (time);
    CREATE INDEX tool_calls_answered ON tool_calls (session, thread) WHERE answered_at NOT NULL;
    """
