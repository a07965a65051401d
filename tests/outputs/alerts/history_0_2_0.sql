PRAGMA application_id = 1397118291;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE alerts (
        time_us INTEGER, rule TEXT, room TEXT, body BLOB, PRIMARY KEY (time_us, rule, room));
INSERT INTO "alerts" VALUES(1798977601000000,'knock, cough','kitchen',X'7B2272756C65223A226B6E6F636B2C20636F756768222C22726F6F6D223A226B69746368656E222C2274696D65223A22323032372D30312D30335431323A30303A30315A222C2274657874223A224B6E6F636B20696E206B69746368656E222C226C6162656C223A226B6E6F636B222C226B696E64223A6E756C6C2C2273636F7265223A302E392C226964223A226B6E6F636B2D31222C2270617374223A66616C73657D');
INSERT INTO "alerts" VALUES(1798977606000000,'Fire','kitchen',X'7B2272756C65223A2246697265222C22726F6F6D223A226B69746368656E222C2274696D65223A22323032372D30312D30335431323A30303A30365A222C2274657874223A22536D6F6B6520616C61726D20696E206B69746368656E222C226C6162656C223A22616C61726D222C226B696E64223A22736D6F6B65222C2273636F7265223A302E392C226964223A22736D6F6B652D31222C2270617374223A66616C73657D');
CREATE TABLE bookmarks (origin TEXT PRIMARY KEY, history TEXT, position INTEGER);
CREATE TABLE corrections (id TEXT PRIMARY KEY, label TEXT NOT NULL);
CREATE TABLE identity (id TEXT NOT NULL);
INSERT INTO "identity" VALUES('246cf4cf9ec124a1');
CREATE TABLE messages (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        type TEXT NOT NULL, time_us INTEGER NOT NULL, sent_us INTEGER NOT NULL,
        room TEXT NOT NULL, label TEXT NOT NULL, score REAL, id TEXT,
        run TEXT NOT NULL, seq INTEGER NOT NULL, run_order INTEGER NOT NULL,
        origin TEXT, body TEXT NOT NULL, seconds AS (json_extract(body, '$.offset') - json_extract(body, '$.onset')), bursts AS (json_extract(body, '$.count')), leq_db AS (json_extract(body, '$.leq_db')), max_db AS (json_extract(body, '$.max_db')), calibrated AS (json_extract(body, '$.calibrated')));
INSERT INTO "messages" VALUES(1,'event',1798977600000000,1799504304871134,'kitchen','knock',0.9,'knock-1','df4a230767f5',1,1,NULL,'{"type":"event","schema":1,"room":"kitchen","time":"2027-01-03T12:00:00Z","run":"df4a230767f5","seq":1,"order":1,"sent":"2027-01-09T14:18:24.871134Z","label":"knock","score":0.9,"scores":{},"id":"knock-1","onset":0,"offset":1,"level_db":-30,"microphones":[],"continues":null,"clip":false,"no_clip":"off","kind":null,"count":null,"speech":null,"taught":false,"interrupted":false}');
INSERT INTO "messages" VALUES(2,'event',1798977605000000,1799504304871134,'kitchen','alarm',0.9,'smoke-1','df4a230767f5',1,2,NULL,'{"type":"event","schema":1,"room":"kitchen","time":"2027-01-03T12:00:05Z","run":"df4a230767f5","seq":1,"order":2,"sent":"2027-01-09T14:18:24.871134Z","label":"alarm","score":0.9,"scores":{},"id":"smoke-1","onset":5,"offset":6,"level_db":-30,"microphones":[],"continues":null,"clip":false,"no_clip":"off","kind":"smoke","count":null,"speech":null,"taught":false,"interrupted":false}');
CREATE TABLE open_sounds (id TEXT PRIMARY KEY, run TEXT NOT NULL, body BLOB NOT NULL);
CREATE TABLE recordings (
        key TEXT NOT NULL, room TEXT NOT NULL, run TEXT NOT NULL,
        after INTEGER NOT NULL, through INTEGER);
CREATE TABLE runs (run TEXT PRIMARY KEY, endpoint TEXT NOT NULL, began INTEGER NOT NULL);
INSERT INTO "runs" VALUES('df4a230767f5','tcp://127.0.0.1:39177',0);
CREATE UNIQUE INDEX once ON messages (run, run_order);
CREATE INDEX by_sent ON messages (sent_us);
CREATE INDEX by_id ON messages (id) WHERE id IS NOT NULL;
CREATE INDEX by_time ON messages (type, time_us, position, label, room, score, seconds, bursts);
CREATE INDEX by_label ON messages (type, label, time_us, position, room, score, seconds, bursts);
CREATE INDEX by_room ON messages (type, room, time_us, position, label, score, seconds, bursts);
CREATE INDEX levels ON messages (room, time_us, seconds, leq_db, max_db, calibrated) WHERE type = 'level';
CREATE INDEX by_key ON recordings (key, room);
CREATE INDEX unfinished ON recordings (run, room) WHERE through IS NULL;
CREATE TRIGGER forget_correction AFTER DELETE ON messages
        BEGIN DELETE FROM corrections WHERE id = old.id; END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('messages',2);
COMMIT;
