"""The PostgreSQL schema. Step N takes a database from version N - 1 to N."""

from warmline.store.ledger import count_sql, totals_sql

_PLACE = """
    host text NOT NULL,
    project text NOT NULL,
    session text NOT NULL,
    thread text NOT NULL,
    time timestamptz NOT NULL"""

_BILL = """
    model text NOT NULL,
    input bigint,
    cache_read bigint,
    cache_write_5m bigint,
    cache_write_1h bigint,
    output bigint,
    cost_usd numeric"""

_TABLES = f"""
CREATE TABLE warmline.format (version integer NOT NULL);
INSERT INTO warmline.format VALUES (0);

CREATE TABLE warmline.requests ({_PLACE}, {_BILL},
    id bigint PRIMARY KEY,
    cause text,
    suspect text,
    lost_tokens bigint,
    waste_usd numeric
);
CREATE INDEX ON warmline.requests (time);

CREATE TABLE warmline.api_collapses ({_PLACE},
    model text NOT NULL,
    cause text NOT NULL,
    suspect text,
    lost_tokens bigint NOT NULL,
    waste_usd numeric,
    PRIMARY KEY (time, session, thread)
);

CREATE TABLE warmline.beats ({_PLACE}, {_BILL},
    id bigint,
    gap_start timestamptz,
    route text NOT NULL,
    outcome text NOT NULL,
    status integer,
    expected_tokens bigint NOT NULL,
    PRIMARY KEY (gap_start, id, session, thread)
);

CREATE TABLE warmline.returns ({_PLACE},
    gap_start timestamptz,
    outcome text NOT NULL,
    read_tokens bigint,
    saved_usd numeric,
    PRIMARY KEY (gap_start, session, thread)
);

CREATE TABLE warmline.machines (
    id text PRIMARY KEY,
    host text NOT NULL,
    exported_at timestamptz NOT NULL
);

CREATE TABLE warmline.marks (machine text, name text, mark text, PRIMARY KEY (machine, name));
"""


def _usd(kind: str) -> str:
    """SQL for a kind's total: 0 if there are no such events, and NULL if none has a price."""
    return f"CASE {count_sql(kind)} WHEN 0 THEN 0 ELSE sum(usd) FILTER (WHERE kind = '{kind}') END"


_TAGS = "user_name, repository, client"
_ADD_TAGS = "ADD user_name text, ADD repository text, ADD client text"

# Views are replaced and not dropped, which keeps their grants and the team's own views on them.
_TEAMS = f"""
ALTER TABLE warmline.requests {_ADD_TAGS}, ADD client_version text;
ALTER TABLE warmline.api_collapses {_ADD_TAGS}, ADD client_version text;
ALTER TABLE warmline.beats {_ADD_TAGS}, ADD is_compaction boolean NOT NULL DEFAULT false;
ALTER TABLE warmline.returns {_ADD_TAGS};

CREATE TABLE warmline.ttl_gains ({_PLACE},
    gain_usd numeric NOT NULL,
    user_name text,
    repository text,
    client text,
    PRIMARY KEY (time, session)
);

CREATE TABLE warmline.grants (
    day date,
    id text,
    host text NOT NULL,
    usd double precision NOT NULL,
    renewed_at timestamptz NOT NULL,
    PRIMARY KEY (day, id)
);

CREATE OR REPLACE VIEW warmline.collapses AS
SELECT host, project, session, thread, time, model, cause, suspect, lost_tokens, waste_usd,
    {_TAGS}, client_version
FROM warmline.requests WHERE cause IS NOT NULL
UNION ALL
SELECT * FROM warmline.api_collapses;

"""

_LEAKS = """
ALTER TABLE warmline.requests ADD IF NOT EXISTS leak text, ADD IF NOT EXISTS leak_usd numeric;
"""

_EVENTS = f"""
CREATE OR REPLACE VIEW warmline.events AS
SELECT host, project, time, (time AT TIME ZONE 'UTC')::date AS day, kind, cause, tokens, usd,
    {_TAGS}, client_version
FROM (
    SELECT host, project, time, {_TAGS}, client_version, 'request' AS kind, NULL AS cause,
        input + cache_read + cache_write_5m + cache_write_1h + output AS tokens, cost_usd AS usd
    FROM warmline.requests
    UNION ALL
    SELECT host, project, time, {_TAGS}, client_version, 'collapse', cause, lost_tokens, waste_usd
    FROM warmline.collapses
    UNION ALL
    SELECT host, project, time, {_TAGS}, client_version, 'leak', leak, NULL, leak_usd
    FROM warmline.requests WHERE leak IS NOT NULL
    UNION ALL
    SELECT host, project, time, {_TAGS}, NULL,
        CASE WHEN is_compaction THEN 'compaction' ELSE 'beat' END, NULL, cache_read, cost_usd
    FROM warmline.beats
    UNION ALL
    SELECT host, project, time, {_TAGS}, NULL, 'return', NULL, read_tokens, saved_usd
    FROM warmline.returns
    UNION ALL
    SELECT host, project, time, {_TAGS}, NULL, 'ttl_gain', NULL, NULL, gain_usd
    FROM warmline.ttl_gains
) AS every_event;
"""

_MONEY = totals_sql(_usd)
_WASTE = "CASE count(*) FILTER ({0}) WHEN 0 THEN 0 ELSE sum(usd) FILTER ({0}) END".format(
    "WHERE kind IN ('collapse', 'leak')"
)
TOTALS = f"""
    {count_sql("request")} AS requests,
    sum(usd) FILTER (WHERE kind = 'request') AS bill_usd,
    {count_sql("collapse")} AS collapses,
    coalesce(sum(tokens) FILTER (WHERE kind = 'collapse'), 0)::bigint AS lost_tokens,
    {_WASTE} AS waste_usd,
    {_MONEY["beats"]} AS beats,
    {_MONEY["spent_usd"]} AS beats_usd,
    {_MONEY["saved_usd"]} AS saved_usd,
    {_MONEY["net_usd"]} AS net_usd,
    count(*) FILTER (WHERE usd IS NULL AND kind IN ('request', 'beat', 'compaction')) AS unpriced,
    {_MONEY["compactions"]} AS compactions,
    {_MONEY["ttl_usd"]} AS ttl_usd"""

_TEAM_VIEWS = "".join(
    f"CREATE OR REPLACE VIEW warmline.{view} AS"
    f" SELECT {groups}, {TOTALS} FROM warmline.events GROUP BY {groups};"
    for view, groups in (
        ("daily", "host, project, day"),
        ("by_host", "host"),
        ("by_project", "project"),
        ("by_day", "day"),
        ("by_user", "user_name"),
        ("by_repository", "repository"),
        ("by_client", "client, client_version"),
    )
)

# A role gets the same rights on what is new as it has on what is like it, so members go on working.
_SAME_RIGHTS = """
DO $$ DECLARE statement text; BEGIN
    FOR statement IN
        SELECT format('GRANT %s ON %s TO %s', privilege_type, added,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (VALUES
            ('warmline.beats', 'warmline.ttl_gains, warmline.grants'),
            ('warmline.by_host', 'warmline.by_user, warmline.by_repository, warmline.by_client')
        ) AS alike (model, added)
        JOIN pg_class ON oid = model::regclass, aclexplode(relacl)
    LOOP EXECUTE statement; END LOOP;
END $$;
"""

# An upgrade runs all its steps in one transaction, so each step can make today's views.
_VIEWS = _LEAKS + _EVENTS + _TEAM_VIEWS
STEPS = [_TABLES, _TEAMS + _VIEWS + _SAME_RIGHTS, _VIEWS]
