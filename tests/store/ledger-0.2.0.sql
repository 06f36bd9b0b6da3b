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
    );
INSERT INTO "api_collapses" VALUES(1,'agent','0123abcd','/bot','claude-opus-5-6',1798804800.0,'tools_changed',9000,0.04,'The tools changed.');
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
INSERT INTO "beats" VALUES(1,'returned','main','/code/shop','plugin','a','claude-opus-5-6',1798804800.0,1.79880508234868693355e+09,300,150000,'hit',0.03002,1.0,NULL,'{"input":0,"cache_read":150000,"cache_write_5m":0,"cache_write_1h":0,"output":1}','answered',0.03002,0);
INSERT INTO "beats" VALUES(2,'lost','main','/code/shop','plugin','b','claude-opus-5-6',1798804800.0,1.79880508218719553951e+09,300,150000,'unconfirmed',0.755045,1.0,NULL,NULL,'lost',0.755045,0);
INSERT INTO "beats" VALUES(3,'compacted','main','/code/shop','plugin','d','claude-opus-5-6',1798804800.0,1.79880503757097625727e+09,300,150000,'hit',0.03002,1.0,NULL,'{"input":0,"cache_read":150000,"cache_write_5m":0,"cache_write_1h":0,"output":1}','answered',0.03002,1);
INSERT INTO "beats" VALUES(4,'ordered','main','/code/shop','plugin','c','claude-opus-5-6',1798805300.0,1.79880558392840552328e+09,300,150000,'unconfirmed',0.755045,NULL,NULL,NULL,'in_flight',0.755045,0);
CREATE TABLE controls (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        scope TEXT NOT NULL,
        target TEXT NOT NULL,
        mode TEXT NOT NULL,
        until REAL,
        UNIQUE (scope, target)
    );
INSERT INTO "controls" VALUES(1,'project','/code/paused','pause',NULL);
CREATE TABLE decisions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        project TEXT NOT NULL,
        time REAL NOT NULL,
        decision TEXT NOT NULL
    );
INSERT INTO "decisions" VALUES(1,'returned','main','/code/shop',1798804800.0,'{"action":"wait","reason":"worth_it","beat_at":1798805082.348687,"deadline":1798805090.0,"review_at":1798805052.348687,"appraisal":{"reason":"worth_it","chance":0.5706762692325308,"horizon_s":282.3486869626213,"beat_usd":0.0304,"prize_usd":0.591744,"value_usd":0.30729425826073475,"beats":1},"detail":"","window":null,"worst_usd":null}');
INSERT INTO "decisions" VALUES(2,'lost','main','/code/shop',1798804800.0,'{"action":"wait","reason":"worth_it","beat_at":1798805082.1871955,"deadline":1798805090.0,"review_at":1798805052.1871955,"appraisal":{"reason":"worth_it","chance":0.5705375632826993,"horizon_s":282.1871955806855,"beat_usd":0.0304,"prize_usd":0.5937230769230769,"value_usd":0.30834131757239897,"beats":1},"detail":"","window":null,"worst_usd":null}');
INSERT INTO "decisions" VALUES(3,'lost','main','/code/shop',1.79880508218719553951e+09,'{"action":"stop","reason":"failed","beat_at":null,"deadline":null,"review_at":null,"appraisal":null,"detail":"","window":null,"worst_usd":null}');
INSERT INTO "decisions" VALUES(4,'compacted','main','/code/shop',1798804800.0,'{"action":"wait","reason":"worth_it","beat_at":1798805082.5709763,"deadline":1798805090.0,"review_at":1798805052.5709763,"appraisal":{"reason":"worth_it","chance":0.11896676158096453,"horizon_s":282.5709762556944,"beat_usd":0.0304,"prize_usd":0.5937230769230769,"value_usd":0.04023331173742435,"beats":1},"detail":"","window":null,"worst_usd":null}');
INSERT INTO "decisions" VALUES(5,'compacted','main','/code/shop',1798804800.0,'{"action":"wait","reason":"compaction_asked","beat_at":1798805037.5709763,"deadline":1798805090.0,"review_at":1798805007.5709763,"appraisal":null,"detail":"","window":null,"worst_usd":null}');
INSERT INTO "decisions" VALUES(6,'compacted','main','/code/shop',1.79880503757097625727e+09,'{"action":"stop","reason":"compacted","beat_at":null,"deadline":null,"review_at":null,"appraisal":null,"detail":"","window":null,"worst_usd":null}');
INSERT INTO "decisions" VALUES(7,'ordered','main','/code/shop',1798805300.0,'{"action":"wait","reason":"worth_it","beat_at":1798805583.9284055,"deadline":1798805590.0,"review_at":1798805553.9284055,"appraisal":{"reason":"worth_it","chance":0.5720281701317499,"horizon_s":283.9284054262098,"beat_usd":0.0304,"prize_usd":0.5937230769230769,"value_usd":0.30922632525729987,"beats":1},"detail":"","window":null,"worst_usd":null}');
CREATE TABLE habits (
        id INTEGER PRIMARY KEY CHECK (id IN (1, 2)),
        state TEXT NOT NULL
    );
INSERT INTO "habits" VALUES(1,'{"rhythm":{"worked_by":[0.0,3.368180722357939e-15,5.619962294016719e-13,5.996799747841621e-11,4.110556564027286e-9,1.8119735046548868e-7,5.145227930885498e-6,0.00009436537844080937,0.0011225513759682163,0.008719875391833201,0.04471385306729202,0.15405390285128812,0.3670192398661903,0.6329807601338129,0.845946097148715,0.9552861469327112,0.99128012460817,0.998877448624035,0.9999056346215625,0.9999948547720724,0.9999998188026528,0.9999999958894467,0.9999999999400352,0.9999999999994412,0.9999999999999999]},"tendency":{"seen":[0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0],"expected":[0.12346524710484941,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0]},"evidence":{"warm_hits":[1.0,1.0],"cold_reads":[0.0,0.0],"late_hits":{}},"account":{"net_usd":0.5309440000000001,"bill_usd":3.03055,"prizes_usd":[1.1854670769230768,2.0]},"open_gaps":{"returned":{"thread":{"request":["returned","main",1798805282.348687,1798805282.348687,"claude-opus-5-6",{"input":0,"cache_read":150000,"cache_write_5m":10,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[],0,false,0,null,null,true,""],"owner":{"id":"imagined","route":"","lead_s":30.0,"is_watched":false},"baseline":{"expires_at":1798805582.348687,"head_tokens":0},"facts":{"shape":{}},"waits_on":"user","ttl_s":300,"renewed_at":1798805282.348687,"prefix_tokens":150010,"reply_tokens":5,"output_tokens":1,"last_ending":{"gap_start":1798804800.0,"time":1798805282.348687,"outcome":"hit","read_tokens":150000,"saved_usd":0.72},"logged_reason":"worth_it","seen_until":1798805282.348687},"price":{"input":4.0,"output":20.0,"cache_read":0.2,"cache_write_short":5.0,"cache_write_long":8.0,"rules":{"lifetimes_s":[300,3600],"is_lifetime_certain":true,"read_renews":true,"reports_writes":true,"lookback_blocks":20},"is_known":true},"reply_s":0.0,"earlier_pauses":1,"sessions_then":1,"requests_then":2,"due_at":1798805522.348687,"marks":0,"cell":null,"has_imagined_beats":true,"owed_usd":0.0,"ended_at":0.0,"is_counted":false},"lost":{"thread":{"request":["lost","main",1798804800.0,1798804800.0,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":150000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[""],0,false,0,null,null,true,""],"owner":{"id":"imagined","route":"","lead_s":30.0,"is_watched":false},"baseline":{"expires_at":1798805100.0,"head_tokens":0},"facts":{},"waits_on":"tool","ttl_s":300,"renewed_at":1798805082.1871955,"prefix_tokens":150000,"beats":1,"gap_usd":0.0304,"kept_tokens":150000,"kept_until":1798805382.1871955,"unattended_usd":0.0304,"logged_reason":"worth_it","seen_until":1798804800.0},"price":{"input":4.0,"output":20.0,"cache_read":0.2,"cache_write_short":5.0,"cache_write_long":8.0,"rules":{"lifetimes_s":[300,3600],"is_lifetime_certain":true,"read_renews":true,"reports_writes":true,"lookback_blocks":20},"is_known":true},"reply_s":0.0,"earlier_pauses":0,"sessions_then":2,"requests_then":3,"due_at":1798805334.374391,"marks":10,"cell":null,"has_imagined_beats":true,"owed_usd":0.0,"ended_at":0.0,"is_counted":false},"compacted":{"thread":{"request":["compacted","main",1798804800.0,1798804800.0,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":150000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[],0,false,0,null,null,true,""],"owner":{"id":"imagined","route":"","lead_s":30.0,"is_watched":false},"baseline":{"expires_at":1798805100.0,"head_tokens":0},"facts":{"is_known_open":true,"shape":{},"compaction_shape":{"input_tokens":2000,"output_tokens":5000,"most_output_tokens":32000},"is_compaction_asked":true},"waits_on":"user","ttl_s":300,"renewed_at":1798804800.0,"prefix_tokens":150000,"reply_tokens":5,"seen_until":1798804800.0},"price":{"input":4.0,"output":20.0,"cache_read":0.2,"cache_write_short":5.0,"cache_write_long":8.0,"rules":{"lifetimes_s":[300,3600],"is_lifetime_certain":true,"read_renews":true,"reports_writes":true,"lookback_blocks":20},"is_known":true},"reply_s":0.0,"earlier_pauses":0,"sessions_then":3,"requests_then":4,"due_at":1798805400.0,"marks":1,"cell":0,"has_imagined_beats":false,"owed_usd":0.0,"ended_at":0.0,"is_counted":false},"ordered":{"thread":{"request":["ordered","main",1798805300.0,1798805300.0,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":150000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[""],0,false,0,null,null,true,""],"owner":{"id":"imagined","route":"","lead_s":30,"is_watched":false},"baseline":{"expires_at":1798805600.0,"head_tokens":0},"facts":{},"waits_on":"tool","ttl_s":300,"renewed_at":1798805300.0,"prefix_tokens":150000,"reply_tokens":5,"seen_until":1798805300.0},"price":{"input":4.0,"output":20.0,"cache_read":0.2,"cache_write_short":5.0,"cache_write_long":8.0,"rules":{"lifetimes_s":[300,3600],"is_lifetime_certain":true,"read_renews":true,"reports_writes":true,"lookback_blocks":20},"is_known":true},"reply_s":0.0,"earlier_pauses":0,"sessions_then":4,"requests_then":5,"due_at":1798805540.0,"marks":0,"cell":null,"has_imagined_beats":true,"owed_usd":0,"ended_at":0,"is_counted":false}},"sessions":4,"requests":5,"tidiness":0.0,"hour":499668,"due_at":1798805334.374391,"returns_in_parallel":[0.0,0.0],"record":{"pauses":[[482.0,150000,150000,true,false,134000],[500,0,16000,false,false,268010]],"written_tokens":134000},"of_programs":false}');
CREATE TABLE owners (
        id TEXT PRIMARY KEY,
        seen_at REAL NOT NULL,
        last_event INTEGER NOT NULL
    );
INSERT INTO "owners" VALUES('a',1.79880528234868693358e+09,3);
INSERT INTO "owners" VALUES('b',1.79880508218719553951e+09,2);
INSERT INTO "owners" VALUES('d',1.79880503757097625727e+09,2);
INSERT INTO "owners" VALUES('c',1.79880555392840552324e+09,1);
CREATE TABLE rate_limits (
        account TEXT NOT NULL,
        kind TEXT NOT NULL,
        percent REAL NOT NULL,
        read_at REAL NOT NULL,
        resets_at REAL NOT NULL,
        PRIMARY KEY (account, kind)
    );
INSERT INTO "rate_limits" VALUES('account','five_hour',40.0,1798804800.0,1798813800.0);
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
INSERT INTO "returns" VALUES('returned','main',1798804800.0,1.79880528234868693358e+09,'hit',150000,0.72);
CREATE TABLE threads (
        session TEXT NOT NULL,
        thread TEXT NOT NULL,
        owner TEXT NOT NULL,
        expires_at REAL NOT NULL,
        state TEXT NOT NULL,
        PRIMARY KEY (session, thread)
    );
INSERT INTO "threads" VALUES('returned','main','a',1.79880558234868693353e+09,'{"request":["returned","main",1798805282.348687,1798805282.348687,"claude-opus-5-6",{"input":0,"cache_read":150000,"cache_write_5m":10,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[],0,false,0,null,null,true,""],"owner":{"id":"a","route":"plugin","pid":25521,"account":"/home/me/.claude","lead_s":30},"baseline":{"expires_at":1798805582.348687,"head_tokens":0},"facts":{"shape":{}},"waits_on":"user","ttl_s":300,"renewed_at":1798805282.348687,"prefix_tokens":150010,"reply_tokens":5,"output_tokens":1,"last_ending":{"gap_start":1798804800.0,"time":1798805282.348687,"outcome":"hit","read_tokens":150000,"saved_usd":0.72},"logged_reason":"worth_it","seen_until":1798805282.348687}');
INSERT INTO "threads" VALUES('lost','main','b',1.79880538218719553946e+09,'{"request":["lost","main",1798804800.0,1798804800.0,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":150000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[""],0,false,0,null,null,true,""],"owner":{"id":"b","route":"plugin","pid":25521,"account":"/home/me/.claude","lead_s":30.0},"baseline":{"expires_at":1798805100.0,"head_tokens":0},"facts":{"shape":{}},"waits_on":"tool","ttl_s":300,"renewed_at":1798804800.0,"prefix_tokens":150000,"reply_tokens":5,"beats":1,"gap_usd":0.755045,"kept_tokens":150000,"kept_until":1798805382.1871955,"halt":"failed","unattended_usd":0.755045,"logged_reason":"failed","seen_until":1798804800.0}');
INSERT INTO "threads" VALUES('compacted','main','d',1.79880533757097625735e+09,'{"request":["compacted","main",1798804800.0,1798804800.0,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":150000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[],0,false,0,null,null,true,""],"owner":{"id":"d","route":"plugin","pid":25521,"account":"/home/me/.claude","lead_s":30.0},"baseline":{"expires_at":1798805100.0,"head_tokens":0},"facts":{"is_known_open":true,"shape":{},"compaction_shape":{"input_tokens":2000,"output_tokens":5000,"most_output_tokens":32000},"is_compaction_asked":true},"waits_on":"user","ttl_s":300,"renewed_at":1798805037.5709763,"prefix_tokens":150000,"reply_tokens":5,"beats":1,"gap_usd":0.03002,"compacted_at":1798805037.5709763,"halt":"compacted","unattended_usd":0.03002,"logged_reason":"compacted","seen_until":1798804800.0}');
INSERT INTO "threads" VALUES('ordered','main','c',1798805600.0,'{"request":["ordered","main",1798805300.0,1798805300.0,"claude-opus-5-6",{"input":0,"cache_read":0,"cache_write_5m":150000,"cache_write_1h":0,"output":5},"anthropic","claude",null,"/code/shop",300,false,false,null,false,1,0,null,[],null,[""],0,false,0,null,null,true,""],"owner":{"id":"c","route":"plugin","pid":25521,"account":"/home/me/.claude","lead_s":30.0},"baseline":{"expires_at":1798805600.0,"head_tokens":0},"facts":{"shape":{}},"waits_on":"tool","ttl_s":300,"renewed_at":1798805300.0,"prefix_tokens":150000,"reply_tokens":5,"beat":{"id":4,"session":"ordered","thread":"main","project":"/code/shop","route":"plugin","owner":"c","model":"claude-opus-5-6","gap_start":1798805300.0,"time":1798805583.9284055,"ttl_s":300,"expected_tokens":150000,"state":"in_flight","outcome":"unconfirmed","cost_usd":0.755045,"budget_usd":0.755045,"latency_s":null,"status":null,"is_compaction":false,"usage":null},"logged_reason":"worth_it","seen_until":1798805300.0}');
CREATE TABLE tool_calls (
        key TEXT PRIMARY KEY,
        time REAL NOT NULL,
        session TEXT,
        thread TEXT,
        answered_at REAL
    );
INSERT INTO "tool_calls" VALUES('0a1b2c3d',1798804800.0,'agent','0123abcd',NULL);
CREATE TABLE ttl_gains (session TEXT NOT NULL, project TEXT NOT NULL, time REAL NOT NULL, usd REAL NOT NULL, PRIMARY KEY (session, time));
INSERT INTO "ttl_gains" VALUES('returned','/code/shop',1798804800.0,0.25);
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
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('decisions',7);
INSERT INTO "sqlite_sequence" VALUES('beats',4);
INSERT INTO "sqlite_sequence" VALUES('api_collapses',1);
INSERT INTO "sqlite_sequence" VALUES('controls',1);
COMMIT;
PRAGMA user_version = 3;
