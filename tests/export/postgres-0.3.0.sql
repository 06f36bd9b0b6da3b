CREATE SCHEMA warmline;
CREATE TABLE warmline.api_collapses (
    host text NOT NULL,
    project text NOT NULL,
    session text NOT NULL,
    thread text NOT NULL,
    "time" timestamp with time zone NOT NULL,
    model text NOT NULL,
    cause text NOT NULL,
    suspect text,
    lost_tokens bigint NOT NULL,
    waste_usd numeric,
    user_name text,
    repository text,
    client text,
    client_version text
);
CREATE TABLE warmline.beats (
    host text NOT NULL,
    project text NOT NULL,
    session text NOT NULL,
    thread text NOT NULL,
    "time" timestamp with time zone NOT NULL,
    model text NOT NULL,
    input bigint,
    cache_read bigint,
    cache_write_5m bigint,
    cache_write_1h bigint,
    output bigint,
    cost_usd numeric,
    id bigint NOT NULL,
    gap_start timestamp with time zone NOT NULL,
    route text NOT NULL,
    outcome text NOT NULL,
    status integer,
    expected_tokens bigint NOT NULL,
    user_name text,
    repository text,
    client text,
    is_compaction boolean DEFAULT false NOT NULL
);
CREATE TABLE warmline.requests (
    host text NOT NULL,
    project text NOT NULL,
    session text NOT NULL,
    thread text NOT NULL,
    "time" timestamp with time zone NOT NULL,
    model text NOT NULL,
    input bigint,
    cache_read bigint,
    cache_write_5m bigint,
    cache_write_1h bigint,
    output bigint,
    cost_usd numeric,
    id bigint NOT NULL,
    cause text,
    suspect text,
    lost_tokens bigint,
    waste_usd numeric,
    user_name text,
    repository text,
    client text,
    client_version text
);
CREATE VIEW warmline.collapses AS
 SELECT requests.host,
    requests.project,
    requests.session,
    requests.thread,
    requests."time",
    requests.model,
    requests.cause,
    requests.suspect,
    requests.lost_tokens,
    requests.waste_usd,
    requests.user_name,
    requests.repository,
    requests.client,
    requests.client_version
   FROM warmline.requests
  WHERE (requests.cause IS NOT NULL)
UNION ALL
 SELECT api_collapses.host,
    api_collapses.project,
    api_collapses.session,
    api_collapses.thread,
    api_collapses."time",
    api_collapses.model,
    api_collapses.cause,
    api_collapses.suspect,
    api_collapses.lost_tokens,
    api_collapses.waste_usd,
    api_collapses.user_name,
    api_collapses.repository,
    api_collapses.client,
    api_collapses.client_version
   FROM warmline.api_collapses;
CREATE TABLE warmline.returns (
    host text NOT NULL,
    project text NOT NULL,
    session text NOT NULL,
    thread text NOT NULL,
    "time" timestamp with time zone NOT NULL,
    gap_start timestamp with time zone NOT NULL,
    outcome text NOT NULL,
    read_tokens bigint,
    saved_usd numeric,
    user_name text,
    repository text,
    client text
);
CREATE TABLE warmline.ttl_gains (
    host text NOT NULL,
    project text NOT NULL,
    session text NOT NULL,
    thread text NOT NULL,
    "time" timestamp with time zone NOT NULL,
    gain_usd numeric NOT NULL,
    user_name text,
    repository text,
    client text
);
CREATE VIEW warmline.events AS
 SELECT every_event.host,
    every_event.project,
    every_event."time",
    ((every_event."time" AT TIME ZONE 'UTC'::text))::date AS day,
    every_event.kind,
    every_event.cause,
    every_event.tokens,
    every_event.usd,
    every_event.user_name,
    every_event.repository,
    every_event.client,
    every_event.client_version
   FROM ( SELECT requests.host,
            requests.project,
            requests."time",
            requests.user_name,
            requests.repository,
            requests.client,
            requests.client_version,
            'request'::text AS kind,
            NULL::text AS cause,
            ((((requests.input + requests.cache_read) + requests.cache_write_5m) + requests.cache_write_1h) + requests.output) AS tokens,
            requests.cost_usd AS usd
           FROM warmline.requests
        UNION ALL
         SELECT collapses.host,
            collapses.project,
            collapses."time",
            collapses.user_name,
            collapses.repository,
            collapses.client,
            collapses.client_version,
            'collapse'::text,
            collapses.cause,
            collapses.lost_tokens,
            collapses.waste_usd
           FROM warmline.collapses
        UNION ALL
         SELECT beats.host,
            beats.project,
            beats."time",
            beats.user_name,
            beats.repository,
            beats.client,
            NULL::text,
                CASE
                    WHEN beats.is_compaction THEN 'compaction'::text
                    ELSE 'beat'::text
                END AS "case",
            NULL::text,
            beats.cache_read,
            beats.cost_usd
           FROM warmline.beats
        UNION ALL
         SELECT returns.host,
            returns.project,
            returns."time",
            returns.user_name,
            returns.repository,
            returns.client,
            NULL::text,
            'return'::text,
            NULL::text,
            returns.read_tokens,
            returns.saved_usd
           FROM warmline.returns
        UNION ALL
         SELECT ttl_gains.host,
            ttl_gains.project,
            ttl_gains."time",
            ttl_gains.user_name,
            ttl_gains.repository,
            ttl_gains.client,
            NULL::text,
            'ttl_gain'::text,
            NULL::text,
            NULL::bigint,
            ttl_gains.gain_usd
           FROM warmline.ttl_gains) every_event;
CREATE VIEW warmline.by_client AS
 SELECT events.client,
    events.client_version,
    count(*) FILTER (WHERE (events.kind = 'request'::text)) AS requests,
    sum(events.usd) FILTER (WHERE (events.kind = 'request'::text)) AS bill_usd,
    count(*) FILTER (WHERE (events.kind = 'collapse'::text)) AS collapses,
    (COALESCE(sum(events.tokens) FILTER (WHERE (events.kind = 'collapse'::text)), (0)::numeric))::bigint AS lost_tokens,
        CASE count(*) FILTER (WHERE (events.kind = 'collapse'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'collapse'::text))
        END AS waste_usd,
    count(*) FILTER (WHERE (events.kind = 'beat'::text)) AS beats,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (((
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text, 'compaction'::text])))) AS unpriced,
    count(*) FILTER (WHERE (events.kind = 'compaction'::text)) AS compactions,
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END AS ttl_usd
   FROM warmline.events
  GROUP BY events.client, events.client_version;
CREATE VIEW warmline.by_day AS
 SELECT events.day,
    count(*) FILTER (WHERE (events.kind = 'request'::text)) AS requests,
    sum(events.usd) FILTER (WHERE (events.kind = 'request'::text)) AS bill_usd,
    count(*) FILTER (WHERE (events.kind = 'collapse'::text)) AS collapses,
    (COALESCE(sum(events.tokens) FILTER (WHERE (events.kind = 'collapse'::text)), (0)::numeric))::bigint AS lost_tokens,
        CASE count(*) FILTER (WHERE (events.kind = 'collapse'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'collapse'::text))
        END AS waste_usd,
    count(*) FILTER (WHERE (events.kind = 'beat'::text)) AS beats,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (((
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text, 'compaction'::text])))) AS unpriced,
    count(*) FILTER (WHERE (events.kind = 'compaction'::text)) AS compactions,
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END AS ttl_usd
   FROM warmline.events
  GROUP BY events.day;
CREATE VIEW warmline.by_host AS
 SELECT events.host,
    count(*) FILTER (WHERE (events.kind = 'request'::text)) AS requests,
    sum(events.usd) FILTER (WHERE (events.kind = 'request'::text)) AS bill_usd,
    count(*) FILTER (WHERE (events.kind = 'collapse'::text)) AS collapses,
    (COALESCE(sum(events.tokens) FILTER (WHERE (events.kind = 'collapse'::text)), (0)::numeric))::bigint AS lost_tokens,
        CASE count(*) FILTER (WHERE (events.kind = 'collapse'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'collapse'::text))
        END AS waste_usd,
    count(*) FILTER (WHERE (events.kind = 'beat'::text)) AS beats,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (((
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text, 'compaction'::text])))) AS unpriced,
    count(*) FILTER (WHERE (events.kind = 'compaction'::text)) AS compactions,
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END AS ttl_usd
   FROM warmline.events
  GROUP BY events.host;
CREATE VIEW warmline.by_project AS
 SELECT events.project,
    count(*) FILTER (WHERE (events.kind = 'request'::text)) AS requests,
    sum(events.usd) FILTER (WHERE (events.kind = 'request'::text)) AS bill_usd,
    count(*) FILTER (WHERE (events.kind = 'collapse'::text)) AS collapses,
    (COALESCE(sum(events.tokens) FILTER (WHERE (events.kind = 'collapse'::text)), (0)::numeric))::bigint AS lost_tokens,
        CASE count(*) FILTER (WHERE (events.kind = 'collapse'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'collapse'::text))
        END AS waste_usd,
    count(*) FILTER (WHERE (events.kind = 'beat'::text)) AS beats,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (((
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text, 'compaction'::text])))) AS unpriced,
    count(*) FILTER (WHERE (events.kind = 'compaction'::text)) AS compactions,
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END AS ttl_usd
   FROM warmline.events
  GROUP BY events.project;
CREATE VIEW warmline.by_repository AS
 SELECT events.repository,
    count(*) FILTER (WHERE (events.kind = 'request'::text)) AS requests,
    sum(events.usd) FILTER (WHERE (events.kind = 'request'::text)) AS bill_usd,
    count(*) FILTER (WHERE (events.kind = 'collapse'::text)) AS collapses,
    (COALESCE(sum(events.tokens) FILTER (WHERE (events.kind = 'collapse'::text)), (0)::numeric))::bigint AS lost_tokens,
        CASE count(*) FILTER (WHERE (events.kind = 'collapse'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'collapse'::text))
        END AS waste_usd,
    count(*) FILTER (WHERE (events.kind = 'beat'::text)) AS beats,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (((
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text, 'compaction'::text])))) AS unpriced,
    count(*) FILTER (WHERE (events.kind = 'compaction'::text)) AS compactions,
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END AS ttl_usd
   FROM warmline.events
  GROUP BY events.repository;
CREATE VIEW warmline.by_user AS
 SELECT events.user_name,
    count(*) FILTER (WHERE (events.kind = 'request'::text)) AS requests,
    sum(events.usd) FILTER (WHERE (events.kind = 'request'::text)) AS bill_usd,
    count(*) FILTER (WHERE (events.kind = 'collapse'::text)) AS collapses,
    (COALESCE(sum(events.tokens) FILTER (WHERE (events.kind = 'collapse'::text)), (0)::numeric))::bigint AS lost_tokens,
        CASE count(*) FILTER (WHERE (events.kind = 'collapse'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'collapse'::text))
        END AS waste_usd,
    count(*) FILTER (WHERE (events.kind = 'beat'::text)) AS beats,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (((
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text, 'compaction'::text])))) AS unpriced,
    count(*) FILTER (WHERE (events.kind = 'compaction'::text)) AS compactions,
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END AS ttl_usd
   FROM warmline.events
  GROUP BY events.user_name;
CREATE VIEW warmline.daily AS
 SELECT events.host,
    events.project,
    events.day,
    count(*) FILTER (WHERE (events.kind = 'request'::text)) AS requests,
    sum(events.usd) FILTER (WHERE (events.kind = 'request'::text)) AS bill_usd,
    count(*) FILTER (WHERE (events.kind = 'collapse'::text)) AS collapses,
    (COALESCE(sum(events.tokens) FILTER (WHERE (events.kind = 'collapse'::text)), (0)::numeric))::bigint AS lost_tokens,
        CASE count(*) FILTER (WHERE (events.kind = 'collapse'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'collapse'::text))
        END AS waste_usd,
    count(*) FILTER (WHERE (events.kind = 'beat'::text)) AS beats,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (((
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END +
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) -
        CASE count(*) FILTER (WHERE (events.kind = 'compaction'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'compaction'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text, 'compaction'::text])))) AS unpriced,
    count(*) FILTER (WHERE (events.kind = 'compaction'::text)) AS compactions,
        CASE count(*) FILTER (WHERE (events.kind = 'ttl_gain'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'ttl_gain'::text))
        END AS ttl_usd
   FROM warmline.events
  GROUP BY events.host, events.project, events.day;
CREATE TABLE warmline.format (
    version integer NOT NULL
);
CREATE TABLE warmline.grants (
    day date NOT NULL,
    id text NOT NULL,
    host text NOT NULL,
    usd double precision NOT NULL,
    renewed_at timestamp with time zone NOT NULL
);
CREATE TABLE warmline.machines (
    id text NOT NULL,
    host text NOT NULL,
    exported_at timestamp with time zone NOT NULL
);
CREATE TABLE warmline.marks (
    machine text NOT NULL,
    name text NOT NULL,
    mark text
);
INSERT INTO warmline.beats VALUES ('laptop', '/code/shop', 'picked', 'main', '2026-09-21 14:18:02.16585+00', 'claude-opus-5-6', 0, 150000, 0, 0, 1, 0.03002, 1, '2026-09-21 14:13:20+00', 'plugin', 'hit', NULL, 150000, 'member', NULL, 'claude', false);
INSERT INTO warmline.beats VALUES ('laptop', '/code/shop', 'picked', 'main', '2026-09-21 14:26:04.3317+00', 'claude-opus-5-6', 0, 152000, 0, 0, 1, 0.03042, 2, '2026-09-21 14:21:22.16585+00', 'plugin', 'hit', NULL, 152000, 'member', NULL, 'claude', false);
INSERT INTO warmline.beats VALUES ('laptop', '/code/shop', 'waiting', 'main', '2026-09-21 15:37:26.12754+00', 'claude-opus-5-6', NULL, NULL, NULL, NULL, NULL, 0.0, 3, '2026-09-21 15:32:44.3317+00', 'plugin', 'failed', 529, 150000, 'member', NULL, 'claude', false);
INSERT INTO warmline.format VALUES (2);
INSERT INTO warmline.machines VALUES ('769d1b6a544653d167b7c350fab78c61', 'laptop', '2027-01-04 21:28:53.746679+00');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', 'ae2ab026-0b53-4e7c-ba65-f0407a6e75f5', 'main', '2026-12-23 04:27:00+00', 'claude-opus-4-6', 2, 0, 0, 99000, 300, 0.99751, 5623917210311604691, NULL, NULL, NULL, NULL, 'member', NULL, 'claude', '2.1.358');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', 'ae2ab026-0b53-4e7c-ba65-f0407a6e75f5', 'main', '2026-12-23 04:27:24+00', 'claude-opus-4-6', 2, 99000, 0, 1000, 300, 0.06701, -5133647659928351378, NULL, NULL, NULL, NULL, 'member', NULL, 'claude', '2.1.358');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', 'ae2ab026-0b53-4e7c-ba65-f0407a6e75f5', 'main', '2026-12-23 06:27:28+00', 'claude-opus-4-6', 2, 0, 0, 101000, 300, 1.01751, -1823023636397392382, 'expired', NULL, 100000, 0.95, 'member', NULL, 'claude', '2.1.358');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', 'ae2ab026-0b53-4e7c-ba65-f0407a6e75f5', 'main', '2026-12-23 06:27:52+00', 'claude-opus-4-6', 2, 101000, 0, 1000, 300, 0.06801, -5582803193836862847, NULL, NULL, NULL, NULL, 'member', NULL, 'claude', '2.1.358');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', '21636369-8b52-4b4a-97b7-50923ceb3ffd', 'main', '2026-12-23 06:28:16+00', 'claude-opus-4-6', 2, 102000, 0, 1000, 300, 0.06851, -4600298612941992177, NULL, NULL, NULL, NULL, 'member', NULL, 'claude', '2.1.358');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', 'ae2ab026-0b53-4e7c-ba65-f0407a6e75f5', 'aee18f9b78e4bdc5f', '2026-12-23 04:27:00+00', 'claude-opus-4-6', 2, 0, 0, 99000, 300, 0.99751, 600101029275900085, NULL, NULL, NULL, NULL, 'member', NULL, 'claude', '2.1.358');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', 'ae2ab026-0b53-4e7c-ba65-f0407a6e75f5', 'aee18f9b78e4bdc5f', '2026-12-23 04:27:24+00', 'claude-opus-4-6', 2, 99000, 0, 1000, 300, 0.06701, 5587675197641954433, NULL, NULL, NULL, NULL, 'member', NULL, 'claude', '2.1.358');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', 'ae2ab026-0b53-4e7c-ba65-f0407a6e75f5', 'aee18f9b78e4bdc5f', '2026-12-23 06:27:28+00', 'claude-opus-4-6', 2, 0, 0, 101000, 300, 1.01751, 4648698408080545792, 'expired', NULL, 100000, 0.95, 'member', NULL, 'claude', '2.1.358');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', 'ae2ab026-0b53-4e7c-ba65-f0407a6e75f5', 'aee18f9b78e4bdc5f', '2026-12-23 06:27:52+00', 'claude-opus-4-6', 2, 101000, 0, 1000, 300, 0.06801, 7844383133472400322, NULL, NULL, NULL, NULL, 'member', NULL, 'claude', '2.1.358');
INSERT INTO warmline.returns VALUES ('laptop', '/code/shop', 'picked', 'main', '2026-09-21 14:21:22.16585+00', '2026-09-21 14:13:20+00', 'hit', 150000, 0.72, 'member', NULL, 'claude');
INSERT INTO warmline.returns VALUES ('laptop', '/code/shop', 'picked', 'main', '2026-09-21 15:32:44.3317+00', '2026-09-21 14:21:22.16585+00', 'late', 0, 0.0, 'member', NULL, 'claude');
INSERT INTO warmline.ttl_gains VALUES ('laptop', '/code/shop', 'picked', 'main', '2026-09-21 14:00:00+00', 0.45, 'member', NULL, 'claude');
INSERT INTO warmline.ttl_gains VALUES ('laptop', '/code/shop', 'picked', 'main', '2026-09-21 14:15:00+00', -0.714, 'member', NULL, 'claude');
INSERT INTO warmline.ttl_gains VALUES ('laptop', '/code/shop', 'picked', 'main', '2026-09-21 15:30:00+00', 0.459, 'member', NULL, 'claude');
ALTER TABLE ONLY warmline.api_collapses
    ADD CONSTRAINT api_collapses_pkey PRIMARY KEY ("time", session, thread);
ALTER TABLE ONLY warmline.beats
    ADD CONSTRAINT beats_pkey PRIMARY KEY (gap_start, id, session, thread);
ALTER TABLE ONLY warmline.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (day, id);
ALTER TABLE ONLY warmline.machines
    ADD CONSTRAINT machines_pkey PRIMARY KEY (id);
ALTER TABLE ONLY warmline.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (machine, name);
ALTER TABLE ONLY warmline.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (id);
ALTER TABLE ONLY warmline.returns
    ADD CONSTRAINT returns_pkey PRIMARY KEY (gap_start, session, thread);
ALTER TABLE ONLY warmline.ttl_gains
    ADD CONSTRAINT ttl_gains_pkey PRIMARY KEY ("time", session);
CREATE INDEX requests_time_idx ON warmline.requests USING btree ("time");
