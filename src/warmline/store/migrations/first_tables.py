"""The ledger's first tables."""

STEP = """
    CREATE TABLE beats (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        project TEXT NOT NULL,
        route TEXT NOT NULL,
        owner TEXT NOT NULL,
        model TEXT NOT NULL,
        gap_start REAL NOT NULL,
        time REAL NOT NULL,
        ttl_s INTEGER NOT NULL,
        expected_tokens INTEGER NOT NULL,
        outcome TEXT NOT NULL,
        cost_usd REAL,
        latency_s REAL,
        status INTEGER,
        usage TEXT
    );
    CREATE INDEX beats_by_time ON beats (time);
    CREATE INDEX beats_by_gap ON beats (session, thread, gap_start);
    CREATE INDEX beats_planned ON beats (owner) WHERE outcome = 'unconfirmed';

    CREATE TABLE returns (
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        gap_start REAL NOT NULL,
        time REAL NOT NULL,
        outcome TEXT NOT NULL,
        read_tokens INTEGER NOT NULL,
        saved_usd REAL,
        PRIMARY KEY (session, thread, gap_start)
    );
    CREATE INDEX returns_by_time ON returns (time);

    CREATE TABLE decisions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        project TEXT NOT NULL,
        time REAL NOT NULL,
        decision TEXT NOT NULL
    );
    CREATE INDEX decisions_by_time ON decisions (time);
    CREATE INDEX decisions_by_session ON decisions (session);

    CREATE TABLE api_collapses (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        project TEXT NOT NULL,
        model TEXT NOT NULL,
        time REAL NOT NULL,
        cause TEXT NOT NULL,
        lost_tokens INTEGER NOT NULL,
        cost_usd REAL,
        evidence TEXT NOT NULL
    );
    CREATE INDEX api_collapses_by_time ON api_collapses (time);

    CREATE TABLE threads (
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        owner TEXT NOT NULL,
        expires_at REAL NOT NULL,
        state TEXT NOT NULL,
        PRIMARY KEY (session, thread)
    );
    CREATE INDEX threads_by_expiry ON threads (expires_at);
    CREATE INDEX threads_by_owner ON threads (owner);

    CREATE TABLE owners (
        id TEXT PRIMARY KEY,
        seen_at REAL NOT NULL,
        last_event INTEGER NOT NULL
    );

    CREATE TABLE habits (
        id INTEGER PRIMARY KEY CHECK (id IN (1, 2)),
        state TEXT NOT NULL
    );

    CREATE TABLE controls (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        scope TEXT NOT NULL,
        target TEXT NOT NULL,
        mode TEXT NOT NULL,
        until REAL,
        UNIQUE (scope, target)
    );

    CREATE TABLE rate_limits (
        account TEXT NOT NULL,
        kind TEXT NOT NULL,
        percent REAL NOT NULL,
        read_at REAL NOT NULL,
        resets_at REAL NOT NULL,
        PRIMARY KEY (account, kind)
    );
    """
