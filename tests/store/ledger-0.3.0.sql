-- A ledger as warmline 0.3.0 wrote it.
BEGIN TRANSACTION;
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
    , owner TEXT);
CREATE TABLE api_stops (
        owner TEXT NOT NULL,
        reason TEXT NOT NULL,
        count INTEGER NOT NULL,
        PRIMARY KEY (owner, reason)
    );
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
    , state TEXT NOT NULL DEFAULT 'answered', budget_usd REAL NOT NULL DEFAULT 0, is_compaction INTEGER NOT NULL DEFAULT 0);
INSERT INTO "beats" VALUES(1,'picked','main','/code/shop','plugin','a','claude-opus-5-6',1790000000.0,1790000282.16585,300,150000,'hit',0.03002,1.0,NULL,'{"input":0,"cache_read":150000,"cache_write_5m":0,"cache_write_1h":0,"output":1}','answered',0.03002,0);
INSERT INTO "beats" VALUES(2,'picked','main','/code/shop','plugin','a','claude-opus-5-6',1790000482.16585,1.79000076433169984821e+09,300,152000,'hit',0.03042,1.0,NULL,'{"input":0,"cache_read":152000,"cache_write_5m":0,"cache_write_1h":0,"output":1}','answered',0.03042,0);
INSERT INTO "beats" VALUES(3,'waiting','main','/code/shop','plugin','b','claude-opus-5-6',1.79000476433169984817e+09,1.79000504612754034999e+09,300,150000,'failed',0.0,1.0,529,NULL,'answered',0.0,0);
CREATE TABLE controls (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        scope TEXT NOT NULL,
        target TEXT NOT NULL,
        mode TEXT NOT NULL,
        until REAL,
        UNIQUE (scope, target)
    );
CREATE TABLE decisions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        project TEXT NOT NULL,
        time REAL NOT NULL,
        decision TEXT NOT NULL
    );
INSERT INTO "decisions" VALUES(1,'picked','main','/code/shop',1790000000.0,'{"action":"wait","reason":"worth_it","beat_at":1790000282.16585,"deadline":1790000290.0,"review_at":1790000252.16585,"appraisal":{"reason":"worth_it","chance":0.1188598858135691,"horizon_s":282.1658498873003,"beat_usd":0.0304,"prize_usd":0.591744,"value_usd":0.03993462427086464,"beats":1},"detail":"","window":null,"worst_usd":null,"is_team_budget":false,"is_capped":false,"hold_percent":98}');
INSERT INTO "decisions" VALUES(2,'waiting','main','/code/shop',1.79000476433169984817e+09,'{"action":"wait","reason":"worth_it","beat_at":1790005046.1275403,"deadline":1790005054.3316998,"review_at":1790005016.1275403,"appraisal":{"reason":"worth_it","chance":0.5697985342826373,"horizon_s":281.7958405185491,"beat_usd":0.0304,"prize_usd":0.6055384615384615,"value_usd":0.3146349278363785,"beats":1},"detail":"","window":null,"worst_usd":null,"is_team_budget":false,"is_capped":false,"hold_percent":98}');
INSERT INTO "decisions" VALUES(3,'waiting','main','/code/shop',1.79000504612754034999e+09,'{"action":"stop","reason":"throttled","beat_at":null,"deadline":null,"review_at":null,"appraisal":null,"detail":"","window":null,"worst_usd":null,"is_team_budget":false,"is_capped":false,"hold_percent":98}');
CREATE TABLE grants (
        day REAL PRIMARY KEY,
        id TEXT NOT NULL,
        usd REAL NOT NULL,
        unclaimed_usd REAL NOT NULL,
        problem TEXT
    );
CREATE TABLE habits (
        id INTEGER PRIMARY KEY CHECK (id IN (1, 2)),
        state TEXT NOT NULL
    );
INSERT INTO "habits" VALUES(1,'{"rhythm":{"worked_by":[0.0,4.109994567797885e-9,4.169959197095579e-9,4.17052119332498e-9,4.171083189554382e-9,4.231047818852075e-9,8.34104238664996e-9,1.8947842485466021e-7,5.330595799176131e-6,0.00009951477688952,0.0012169209249268506,0.009842430938319243,0.053433732629643044,0.19876776008909797,0.5210731468879962,1.000000004170521,1.4789268614530457,1.801232248251944,1.9465662757113993,1.990157577402723,1.9987830874161154,1.999900493564153,1.999994677745243,1.9999998188626174,1.9999999999999998]},"tendency":{"seen":[1.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,1.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0],"expected":[0.26046214181390526,0.0,0.1156748837851439,0.0,0.0969738924105844,0.0,0.04702015203675647,0.0,0.06402481710788666,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0]},"evidence":{"warm_hits":[1.0,1.0],"cold_reads":[0.0,1.0],"late_hits":{}},"account":{"net_usd":0.499744,"bill_usd":2.3053999999999997,"prizes_usd":[1.1943286153846155,2.0]},"open_gaps":{"picked":{"thread":{"request":["picked","main",1790004764.3316998,1790004764.3316998,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":153000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[],0,false,0,null,null,true,"",null],"owner":{"id":"imagined","route":"","lead_s":30.0,"is_watched":false},"baseline":{"expires_at":1790005064.3316998,"head_tokens":0},"facts":{"is_known_open":true,"idle_compaction":{"least_tokens":200000,"ttl_s":3600,"after_s":3240.0,"over_s":3360.0},"shape":{},"compaction_shape":{"input_tokens":2000,"output_tokens":5000,"most_output_tokens":32000},"ttl_choice":{"ttl_s":300}},"waits_on":"user","ttl_s":300,"renewed_at":1790004764.3316998,"prefix_tokens":153000,"reply_tokens":5,"output_tokens":1,"last_ending":{"gap_start":1790000482.16585,"time":1790004764.3316998,"outcome":"late","read_tokens":0,"saved_usd":0.0},"logged_reason":"worth_it","seen_until":1790004764.3316998},"price":{"input":4.0,"output":20.0,"cache_read":0.2,"cache_write_short":5.0,"cache_write_long":8.0,"rules":{"lifetimes_s":[300,3600],"is_lifetime_certain":true,"read_renews":true,"reports_writes":true,"lookback_blocks":20},"is_known":true},"reply_s":0.0,"earlier_pauses":2,"sessions_then":1,"requests_then":3,"due_at":1790005004.3316998,"marks":0,"cell":null,"has_imagined_beats":true,"owed_usd":0.0,"ended_at":0.0,"is_counted":false},"waiting":{"thread":{"request":["waiting","main",1790004764.3316998,1790004764.3316998,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":150000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[""],0,false,0,null,null,true,"",null],"owner":{"id":"imagined","route":"","lead_s":30,"is_watched":false},"baseline":{"expires_at":1790005064.3316998,"head_tokens":0},"facts":{},"waits_on":"tool","ttl_s":300,"renewed_at":1790004764.3316998,"prefix_tokens":150000,"reply_tokens":5,"seen_until":1790004764.3316998},"price":{"input":4.0,"output":20.0,"cache_read":0.2,"cache_write_short":5.0,"cache_write_long":8.0,"rules":{"lifetimes_s":[300,3600],"is_lifetime_certain":true,"read_renews":true,"reports_writes":true,"lookback_blocks":20},"is_known":true},"reply_s":0.0,"earlier_pauses":0,"sessions_then":2,"requests_then":4,"due_at":1790005004.3316998,"marks":0,"cell":null,"has_imagined_beats":true,"owed_usd":0,"ended_at":0,"is_counted":false}},"sessions":2,"requests":4,"tidiness":0.0,"hour":497223,"due_at":1790005004.3316998,"returns_in_parallel":[0.0,0.0],"record":{"pauses":[[482.0,150000,150000,true,false,134000],[4282.0,152000,152000,true,false,2000]],"written_tokens":137667},"of_programs":false}');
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
INSERT INTO "limit_changes" VALUES(1,'/home/me/.claude','five_hour',10.0,1790000000.0,1790009000.0,0.86564,1.79000476433169984817e+09);
CREATE TABLE owners (
        id TEXT PRIMARY KEY,
        seen_at REAL NOT NULL,
        last_event INTEGER NOT NULL
    );
INSERT INTO "owners" VALUES('a',1.79000476433169984817e+09,5);
INSERT INTO "owners" VALUES('b',1.79000504612754034999e+09,2);
CREATE TABLE rate_limits (
        account TEXT NOT NULL,
        kind TEXT NOT NULL,
        percent REAL NOT NULL,
        read_at REAL NOT NULL,
        resets_at REAL NOT NULL,
        PRIMARY KEY (account, kind)
    );
INSERT INTO "rate_limits" VALUES('/home/me/.claude','five_hour',10.0,1790000000.0,1790009000.0);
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
INSERT INTO "returns" VALUES('picked','main',1790000000.0,1790000482.16585,'hit',150000,0.72);
INSERT INTO "returns" VALUES('picked','main',1790000482.16585,1.79000476433169984817e+09,'late',0,0.0);
CREATE TABLE session_names (session TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE threads (
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        owner TEXT NOT NULL,
        expires_at REAL NOT NULL,
        state TEXT NOT NULL,
        PRIMARY KEY (session, thread)
    );
INSERT INTO "threads" VALUES('picked','main','a',1.79000506433169984813e+09,'{"request":["picked","main",1790004764.3316998,1790004764.3316998,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":153000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[],0,false,0,null,null,true,"",null],"owner":{"id":"a","route":"plugin","pid":0,"account":"/home/me/.claude","lead_s":30},"baseline":{"expires_at":1790005064.3316998,"head_tokens":0},"facts":{"is_known_open":true,"idle_compaction":{"least_tokens":200000,"ttl_s":3600,"after_s":3240.0,"over_s":3360.0},"shape":{},"compaction_shape":{"input_tokens":2000,"output_tokens":5000,"most_output_tokens":32000},"ttl_choice":{"ttl_s":300}},"waits_on":"user","ttl_s":300,"renewed_at":1790004764.3316998,"prefix_tokens":153000,"reply_tokens":5,"output_tokens":1,"last_ending":{"gap_start":1790000482.16585,"time":1790004764.3316998,"outcome":"late","read_tokens":0,"saved_usd":0},"logged_reason":"worth_it","seen_until":1790004764.3316998}');
INSERT INTO "threads" VALUES('waiting','main','b',1.79000506433169984813e+09,'{"request":["waiting","main",1790004764.3316998,1790004764.3316998,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":150000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[""],0,false,0,null,null,true,"",null],"owner":{"id":"b","route":"plugin","pid":0,"account":"/home/me/.claude","lead_s":30.0},"baseline":{"expires_at":1790005064.3316998,"head_tokens":0},"facts":{"shape":{}},"waits_on":"tool","ttl_s":300,"renewed_at":1790004764.3316998,"prefix_tokens":150000,"reply_tokens":5,"beats":1,"halt":"throttled","logged_reason":"throttled","seen_until":1790004764.3316998}');
CREATE TABLE tool_calls (
        key TEXT PRIMARY KEY,
        time REAL NOT NULL,
        session TEXT,
        thread TEXT,
        answered_at REAL
    );
CREATE TABLE ttl_choices (
        session TEXT NOT NULL,
        project TEXT NOT NULL,
        time REAL NOT NULL,
        choice TEXT NOT NULL
    );
INSERT INTO "ttl_choices" VALUES('picked','/code/shop',1790000000.0,'{"ttl_s":300}');
CREATE TABLE ttl_gains (session TEXT NOT NULL, project TEXT NOT NULL, time REAL NOT NULL, usd REAL NOT NULL, PRIMARY KEY (session, time));
INSERT INTO "ttl_gains" VALUES('picked','/code/shop',1789999200.0,4.49999999999999955591e-01);
INSERT INTO "ttl_gains" VALUES('picked','/code/shop',1790000100.0,-7.14000000000000079047e-01);
INSERT INTO "ttl_gains" VALUES('picked','/code/shop',1790004600.0,4.58999999999999963584e-01);
CREATE INDEX beats_by_time ON beats (time);
CREATE INDEX beats_by_gap ON beats (session, thread, gap_start);
CREATE INDEX beats_planned ON beats (owner) WHERE outcome = 'unconfirmed';
CREATE INDEX returns_by_time ON returns (time);
CREATE INDEX decisions_by_time ON decisions (time);
CREATE INDEX decisions_by_session ON decisions (session);
CREATE INDEX api_collapses_by_time ON api_collapses (time);
CREATE INDEX threads_by_expiry ON threads (expires_at);
CREATE INDEX threads_by_owner ON threads (owner);
CREATE INDEX tool_calls_by_time ON tool_calls (time);
CREATE INDEX tool_calls_answered ON tool_calls (session, thread) WHERE answered_at NOT NULL;
CREATE INDEX api_collapses_by_owner ON api_collapses (owner);
CREATE INDEX limit_changes_by_window ON limit_changes (account, kind);
CREATE INDEX ttl_choices_by_session ON ttl_choices (session);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('decisions',3);
INSERT INTO "sqlite_sequence" VALUES('beats',3);
COMMIT;
PRAGMA user_version = 6;
