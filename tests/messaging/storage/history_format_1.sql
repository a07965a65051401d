-- A history as release 0.1 wrote it. Every later release must open it: never regenerate.
PRAGMA application_id = 1397118291;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE bookmarks (origin TEXT PRIMARY KEY, history TEXT, position INTEGER);
CREATE TABLE identity (id TEXT NOT NULL);
INSERT INTO "identity" VALUES('1d24eb218314949a');
CREATE TABLE messages (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        type TEXT NOT NULL, time_us INTEGER NOT NULL, sent_us INTEGER NOT NULL,
        room TEXT NOT NULL, label TEXT NOT NULL, score REAL, id TEXT,
        run TEXT NOT NULL, seq INTEGER NOT NULL, run_order INTEGER NOT NULL,
        origin TEXT, body TEXT NOT NULL);
INSERT INTO "messages" VALUES(1,'event',1577836800000000,1798949861944219,'kitchen','cough',0.9,'727f1d71c1c0-0','bc3022e08ae6',1,1,NULL,'{"type":"event","schema":1,"room":"kitchen","time":"2020-01-01T00:00:00Z","run":"bc3022e08ae6","seq":1,"order":1,"sent":"2027-01-03T04:17:41.944219Z","label":"cough","score":0.9,"scores":{"cough":0.9},"id":"727f1d71c1c0-0","onset":1.0,"offset":1.5,"level_db":-30.0,"microphones":[],"continues":null,"clip":false}');
CREATE UNIQUE INDEX once ON messages (run, run_order);
CREATE INDEX by_time ON messages (type, time_us, position, label, room, score);
CREATE INDEX by_label ON messages (type, label, time_us, position, room, score);
CREATE INDEX by_room ON messages (type, room, time_us, position, label, score);
CREATE INDEX by_sent ON messages (sent_us);
CREATE INDEX by_id ON messages (id) WHERE id IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('messages',1);
COMMIT;
