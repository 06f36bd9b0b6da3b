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
    waste_usd numeric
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
    expected_tokens bigint NOT NULL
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
    waste_usd numeric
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
    requests.waste_usd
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
    api_collapses.waste_usd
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
    saved_usd numeric
);
CREATE VIEW warmline.events AS
 SELECT every_event.host,
    every_event.project,
    every_event."time",
    ((every_event."time" AT TIME ZONE 'UTC'::text))::date AS day,
    every_event.kind,
    every_event.cause,
    every_event.tokens,
    every_event.usd
   FROM ( SELECT requests.host,
            requests.project,
            requests."time",
            'request'::text AS kind,
            NULL::text AS cause,
            ((((requests.input + requests.cache_read) + requests.cache_write_5m) + requests.cache_write_1h) + requests.output) AS tokens,
            requests.cost_usd AS usd
           FROM warmline.requests
        UNION ALL
         SELECT collapses.host,
            collapses.project,
            collapses."time",
            'collapse'::text,
            collapses.cause,
            collapses.lost_tokens,
            collapses.waste_usd
           FROM warmline.collapses
        UNION ALL
         SELECT beats.host,
            beats.project,
            beats."time",
            'beat'::text,
            NULL::text,
            beats.cache_read,
            beats.cost_usd
           FROM warmline.beats
        UNION ALL
         SELECT returns.host,
            returns.project,
            returns."time",
            'return'::text,
            NULL::text,
            returns.read_tokens,
            returns.saved_usd
           FROM warmline.returns) every_event;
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
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text])))) AS unpriced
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
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text])))) AS unpriced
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
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text])))) AS unpriced
   FROM warmline.events
  GROUP BY events.project;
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
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END AS beats_usd,
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END AS saved_usd,
    (
        CASE count(*) FILTER (WHERE (events.kind = 'return'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'return'::text))
        END -
        CASE count(*) FILTER (WHERE (events.kind = 'beat'::text))
            WHEN 0 THEN (0)::numeric
            ELSE sum(events.usd) FILTER (WHERE (events.kind = 'beat'::text))
        END) AS net_usd,
    count(*) FILTER (WHERE ((events.usd IS NULL) AND (events.kind = ANY (ARRAY['request'::text, 'beat'::text])))) AS unpriced
   FROM warmline.events
  GROUP BY events.host, events.project, events.day;
CREATE TABLE warmline.format (
    version integer NOT NULL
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
INSERT INTO warmline.beats VALUES ('laptop', '/code/shop', 'returned', 'main', '2027-01-01 12:04:42.348687+00', 'claude-opus-5-6', 0, 150000, 0, 0, 1, 0.03002, 1, '2027-01-01 12:00:00+00', 'plugin', 'hit', NULL, 150000);
INSERT INTO warmline.format VALUES (1);
INSERT INTO warmline.machines VALUES ('5162cab243da99730ff9335e4c9d42a5', 'laptop', '2027-01-02 18:42:24.158314+00');
INSERT INTO warmline.marks VALUES ('5162cab243da99730ff9335e4c9d42a5', 'transcript 0467443b1b8380e2c033e30a', 'd93322d93d43620da6775816');
INSERT INTO warmline.marks VALUES ('5162cab243da99730ff9335e4c9d42a5', 'ledger', '{"scope":"2b524695c922ae24d7f9976e","position":{"beats":[1,1798805082.348687],"returns":[1,1798805282.348687],"api_collapses":[0,0]},"bookings":[]}');
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', '41a801a8-e81d-462b-94a6-61b85c97bf45', 'main', '2026-12-23 04:27:00+00', 'claude-opus-4-6', 2, 0, 0, 99000, 300, 0.99751, 7539352813472096082, NULL, NULL, NULL, NULL);
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', '41a801a8-e81d-462b-94a6-61b85c97bf45', 'main', '2026-12-23 04:27:24+00', 'claude-opus-4-6', 2, 99000, 0, 1000, 300, 0.06701, -405500234611886513, NULL, NULL, NULL, NULL);
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', '41a801a8-e81d-462b-94a6-61b85c97bf45', 'main', '2026-12-23 06:27:28+00', 'claude-opus-4-6', 2, 0, 0, 101000, 300, 1.01751, 4112038575267706492, 'expired', NULL, 100000, 0.95);
INSERT INTO warmline.requests VALUES ('laptop', '/code/app', '41a801a8-e81d-462b-94a6-61b85c97bf45', 'main', '2026-12-23 06:27:52+00', 'claude-opus-4-6', 2, 101000, 0, 1000, 300, 0.06801, 8766716813091410322, NULL, NULL, NULL, NULL);
INSERT INTO warmline.returns VALUES ('laptop', '/code/shop', 'returned', 'main', '2027-01-01 12:08:02.348687+00', '2027-01-01 12:00:00+00', 'hit', 150000, 0.72);
ALTER TABLE ONLY warmline.api_collapses
    ADD CONSTRAINT api_collapses_pkey PRIMARY KEY ("time", session, thread);
ALTER TABLE ONLY warmline.beats
    ADD CONSTRAINT beats_pkey PRIMARY KEY (gap_start, id, session, thread);
ALTER TABLE ONLY warmline.machines
    ADD CONSTRAINT machines_pkey PRIMARY KEY (id);
ALTER TABLE ONLY warmline.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (machine, name);
ALTER TABLE ONLY warmline.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (id);
ALTER TABLE ONLY warmline.returns
    ADD CONSTRAINT returns_pkey PRIMARY KEY (gap_start, session, thread);
CREATE INDEX requests_time_idx ON warmline.requests USING btree ("time");
