"""The schema of a history file, and its migrations."""

import logging
import secrets
import sqlite3

# Additions that earlier releases can ignore, as all so far are, do not change the format.
FORMAT_VERSION = 1
APPLICATION_ID = 0x53465553  # "SFUS"

_INITIAL_SCHEMA = (
    """CREATE TABLE messages (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        type TEXT NOT NULL, time_us INTEGER NOT NULL, sent_us INTEGER NOT NULL,
        room TEXT NOT NULL, label TEXT NOT NULL, score REAL, id TEXT,
        run TEXT NOT NULL, seq INTEGER NOT NULL, run_order INTEGER NOT NULL,
        origin TEXT, body TEXT NOT NULL)""",
    "CREATE UNIQUE INDEX once ON messages (run, run_order)",
    "CREATE INDEX by_sent ON messages (sent_us)",
    "CREATE INDEX by_id ON messages (id) WHERE id IS NOT NULL",
    "CREATE TABLE identity (id TEXT NOT NULL)",
    "CREATE TABLE bookmarks (origin TEXT PRIMARY KEY, history TEXT, position INTEGER)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
# Virtual columns: only the indexes store them, so adding one rewrites no row.
_COLUMNS = {
    "seconds": "json_extract(body, '$.offset') - json_extract(body, '$.onset')",
    "bursts": "json_extract(body, '$.count')",
    **{name: f"json_extract(body, '$.{name}')" for name in ("leq_db", "max_db", "calibrated")},
}
_INDEXES = {
    "by_time": "(type, time_us, position, label, room, score, seconds, bursts)",
    "by_label": "(type, label, time_us, position, room, score, seconds, bursts)",
    "by_room": "(type, room, time_us, position, label, score, seconds, bursts)",
    "levels": "(room, time_us, seconds, leq_db, max_db, calibrated) WHERE type = 'level'",
}
_RUNS_MIGRATION = (
    *(f"ALTER TABLE messages ADD COLUMN {name} AS ({value})" for name, value in _COLUMNS.items()),
    *(f"DROP INDEX IF EXISTS {name}" for name in _INDEXES),
    *(f"CREATE INDEX {name} ON messages {columns}" for name, columns in _INDEXES.items()),
    # Where each run published, and the position after which it began to write.
    "CREATE TABLE runs (run TEXT PRIMARY KEY, endpoint TEXT NOT NULL, began INTEGER NOT NULL)",
    # The `start` of each sound that has no event yet.
    "CREATE TABLE open_sounds (id TEXT PRIMARY KEY, run TEXT NOT NULL, body BLOB NOT NULL)",
    # The messages of a replayed recording: those of its room with after < run_order <= through.
    """CREATE TABLE recordings (
        key TEXT NOT NULL, room TEXT NOT NULL, run TEXT NOT NULL,
        after INTEGER NOT NULL, through INTEGER)""",
    "CREATE INDEX by_key ON recordings (key, room)",
    "CREATE INDEX unfinished ON recordings (run, room) WHERE through IS NULL",
    "CREATE TABLE corrections (id TEXT PRIMARY KEY, label TEXT NOT NULL)",
    """CREATE TRIGGER forget_correction AFTER DELETE ON messages
        BEGIN DELETE FROM corrections WHERE id = old.id; END""",
    """CREATE TABLE alerts (
        time_us INTEGER, rule TEXT, room TEXT, body BLOB, PRIMARY KEY (time_us, rule, room))""",
)
_DETECTED_LABEL = "json_extract(body, '$.label')"
_REVIEW_MIGRATION = (
    # `files` is the JSON of the recording's `SourceFile`s; `identity` is that of the first.
    """CREATE TABLE sources (
        room TEXT NOT NULL, key TEXT NOT NULL, start_us INTEGER NOT NULL, duration_s REAL NOT NULL,
        identity TEXT, files TEXT NOT NULL, PRIMARY KEY (room, key))""",
    "CREATE INDEX by_identity ON sources (room, identity)",
    "CREATE INDEX recordings_by_room ON recordings (room, key)",
    # The triggers keep `messages.label` at the corrected label, so that every index covers it, and
    # index the corrected events by time. The detected label stays in `body`.
    """CREATE TABLE corrected_events (
        time_us INTEGER NOT NULL, position INTEGER NOT NULL, event_id TEXT NOT NULL,
        is_relabelled INTEGER NOT NULL, PRIMARY KEY (time_us, position)) WITHOUT ROWID""",
    "CREATE INDEX by_event_id ON corrected_events (event_id)",
    f"""CREATE TRIGGER apply_correction AFTER INSERT ON corrections BEGIN
        UPDATE messages SET label = new.label WHERE id = new.id;
        DELETE FROM corrected_events WHERE event_id = new.id;
        INSERT INTO corrected_events SELECT time_us, position, id, label != {_DETECTED_LABEL}
            FROM messages WHERE id = new.id; END""",
    f"""CREATE TRIGGER revert_correction AFTER DELETE ON corrections BEGIN
        UPDATE messages SET label = {_DETECTED_LABEL} WHERE id = old.id;
        DELETE FROM corrected_events WHERE event_id = old.id; END""",
    "REPLACE INTO corrections SELECT * FROM corrections",
)
# The indexes are partial, so rooms with no positions or zones add nothing to them.
HAS_LOCATION = "(zone IS NOT NULL OR azimuth_deg IS NOT NULL)"
_LOCATIONS_MIGRATION = (
    "ALTER TABLE messages ADD COLUMN zone AS (json_extract(body, '$.zone'))",
    "ALTER TABLE messages ADD COLUMN azimuth_deg AS (json_extract(body, '$.azimuth_deg'))",
    "CREATE INDEX by_zone ON messages (type, zone) WHERE zone IS NOT NULL",
    "CREATE INDEX by_location ON messages (type, time_us, position, label, room, score, seconds, "
    f"bursts, zone, azimuth_deg) WHERE {HAS_LOCATION}",
)
_SLOW_MIGRATION_ROWS = 100_000

log = logging.getLogger(__name__)


def is_blank(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def is_complete(connection: sqlite3.Connection) -> bool:
    return _has_table(connection, "by_location")


def _has_table(connection: sqlite3.Connection, name: str) -> bool:
    rows = connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,))
    return bool(rows.fetchall())


def migrate_schema(connection: sqlite3.Connection) -> None:
    """Applies the missing migrations in one transaction."""
    connection.execute("PRAGMA page_size = 8192")  # an event takes about 2 kB
    with connection:
        connection.execute("BEGIN IMMEDIATE")  # another process may be doing the same
        if is_blank(connection):
            for statement in _INITIAL_SCHEMA:
                connection.execute(statement)
            connection.execute("INSERT INTO identity VALUES (?)", (secrets.token_hex(8),))
        if not _has_table(connection, "runs"):
            (row_count,) = connection.execute("SELECT count(*) FROM messages").fetchone()
            if row_count > _SLOW_MIGRATION_ROWS:
                log.info(
                    "indexing the %d messages of an earlier release's history, once", row_count
                )
            for statement in _RUNS_MIGRATION:
                connection.execute(statement)
        if not _has_table(connection, "sources"):
            for statement in _REVIEW_MIGRATION:
                connection.execute(statement)
        if not is_complete(connection):
            for statement in _LOCATIONS_MIGRATION:
                connection.execute(statement)
