"""The SQLite history: opening, writing and pruning. Reading is in `queries`."""

import errno
import math
import os
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from streamfuse.defaults import HISTORY_DAYS, HISTORY_MB, get_default_history_path
from streamfuse.disk import create_private_directory
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import EPOCH, Event, HistoryMessage, Level, Start, encode_message
from streamfuse.messaging.protocol import Alert, HistoryCursor
from streamfuse.messaging.storage import tables

MAX_ALERTS = 10_000
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PRUNE_ROWS = 200  # small enough not to delay a waiting writer
_CHECKPOINT_ROWS = 2000
_WRITE_TIMEOUT_S = 0.5
_OPEN_TIMEOUT_S = 10.0
_FULL_BELOW_BYTES = 1 << 20
_COPY_NAME = "history.sqlite3"
_LAST_POSITION_QUERY = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence"


class DiskError(StreamfuseError):
    """The disk is full or rejects writes. Unlike a wrong path or file, this may be transient."""


class Record(NamedTuple):
    """A message, its JSON as published, and in a hub the endpoint that it came from."""

    message: HistoryMessage
    body: bytes
    origin: str | None = None


def to_microseconds(timestamp: datetime) -> int:
    if timestamp.tzinfo is None:
        timestamp = timestamp.astimezone()
    return (timestamp - EPOCH) // timedelta(microseconds=1)


def resolve_limits(
    path: Path | None, keep_days: float | None, max_mb: float | None
) -> tuple[float, float]:
    """Returns `keep_days` and `max_mb`. If `path` is set, a limit that is None is infinite."""
    default_days, default_mb = (math.inf, math.inf) if path else (HISTORY_DAYS, HISTORY_MB)
    return (
        default_days if keep_days is None else keep_days,
        default_mb if max_mb is None else max_mb,
    )


def insert_records(connection: sqlite3.Connection, records: Iterable[Record]) -> None:
    connection.executemany(
        f"INSERT OR IGNORE INTO messages VALUES (NULL{', ?' * 12})", map(_build_row, records)
    )


class History:
    """One history file, for any number of threads and processes.

    Once `add` returns, its records survive a crash of the process. Messages are retained for
    `keep_days` after they were sent; the oldest are deleted sooner if the file exceeds `max_mb`. A
    limit of None is the default limit for the default path, and no limit for an explicit `path`. On
    a full disk the constructor succeeds, and each operation retries opening the file.
    """

    def __init__(
        self,
        path: Path | None = None,
        *,
        keep_days: float | None = None,
        max_mb: float | None = None,
        create: bool = True,
    ) -> None:
        keep_days, max_mb = resolve_limits(path, keep_days, max_mb)
        if not (keep_days > 0 and max_mb > 0):
            raise StreamfuseError("the history's days and megabytes must be more than 0")
        self.path = Path(path or get_default_history_path()).absolute()
        self.keep_days = min(keep_days, 36500)
        self.max_mb = max_mb
        self.id = ""  # until the file has been opened
        self._create = create
        self._migrated_copy: tempfile.TemporaryDirectory[str] | None = None
        self._idle_connections: list[sqlite3.Connection] = []
        self._open_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._unsynced_rows = 0
        try:
            with self.connection():
                pass
        except DiskError:
            if not create:
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.pop().close()
        if self._migrated_copy:
            self._migrated_copy.cleanup()

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """A connection that no other thread is using. Its errors are re-raised with the path."""
        try:
            try:
                connection = self._idle_connections.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                self._idle_connections.append(connection)
        except (sqlite3.Error, OSError) as error:
            raise self._translate_error(error) from None

    def add(
        self,
        records: Iterable[Record],
        cursors: Mapping[str, HistoryCursor] = {},
        starts: Iterable[Start] = (),
    ) -> None:
        """Writes in one transaction, and skips duplicate messages.

        `starts` are retained until their events are added, for `begin_run`.
        """
        records = list(records)
        with self.transaction() as connection:
            connection.executemany(
                "REPLACE INTO open_sounds VALUES (?, ?, ?)",
                [(start.id, start.run, encode_message(start)) for start in starts],
            )
            insert_records(connection, records)
            connection.executemany(
                "DELETE FROM open_sounds WHERE id = ?",
                [(message.id,) for message, _, _ in records if isinstance(message, Event)],
            )
            connection.executemany(
                "REPLACE INTO bookmarks VALUES (?, ?, ?)",
                [(origin, cursor.history, cursor.position) for origin, cursor in cursors.items()],
            )

    def begin_run(self, run: str, endpoint: str) -> list[Start]:
        """Registers `run` at `endpoint`. Returns the starts that earlier runs left open."""
        with self.transaction() as connection:
            connection.execute(
                "DELETE FROM runs WHERE endpoint = ? AND run NOT IN (SELECT run FROM open_sounds) "
                "AND NOT EXISTS (SELECT 1 FROM messages WHERE messages.run = runs.run)",
                (endpoint,),
            )
            connection.execute(
                f"INSERT INTO runs VALUES (?, ?, ({_LAST_POSITION_QUERY}))", (run, endpoint)
            )
            rows = connection.execute(
                "SELECT body FROM open_sounds JOIN runs USING (run) WHERE endpoint = ?", (endpoint,)
            ).fetchall()
        return [msgspec.json.decode(body, type=Start) for (body,) in rows]

    def set_correction(self, id: str, label: str | None) -> None:
        """Sets an event's corrected label, or removes it if `label` is None."""
        with self.transaction() as connection:
            connection.execute("DELETE FROM corrections WHERE id = ?", (id,))
            if label is not None:
                connection.execute("INSERT INTO corrections VALUES (?, ?)", (id, label))

    def store_alert(self, alert: Alert) -> None:
        with self.transaction() as connection:
            connection.execute(
                "INSERT INTO alerts VALUES (?, ?, ?, ?) "
                "ON CONFLICT (time_us, rule, room) DO UPDATE SET body = excluded.body",
                (to_microseconds(alert.time), alert.rule, alert.room, msgspec.json.encode(alert)),
            )
            connection.execute(
                "DELETE FROM alerts WHERE rowid <= (SELECT max(rowid) FROM alerts) - ?",
                (MAX_ALERTS,),
            )

    def get_cursors(self) -> dict[str, HistoryCursor]:
        """In a hub, the position up to which each monitor's history has been copied."""
        with self.connection() as connection:
            rows = connection.execute("SELECT origin, history, position FROM bookmarks").fetchall()
        return {origin: HistoryCursor(history, position) for origin, history, position in rows}

    def get_last_position(self) -> int:
        """The position of the last message ever written."""
        with self.connection() as connection:
            return int(connection.execute(_LAST_POSITION_QUERY).fetchone()[0])

    def prune(self) -> bool:
        """Deletes one batch of messages that exceed a limit. True if there may be more."""
        oldest_us = round((time.time() - self.keep_days * 86400) * 1e6)
        with self.connection() as connection:
            (used_bytes,) = connection.execute(
                "SELECT (page_count - freelist_count) * page_size "
                "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            ).fetchone()
            expired_rows = connection.execute(
                "SELECT position FROM messages WHERE sent_us < ? ORDER BY sent_us LIMIT ?",
                (2**62 if used_bytes > self.max_mb * 1e6 else oldest_us, _PRUNE_ROWS),
            ).fetchall()
        if expired_rows:
            with self.transaction() as connection:
                connection.executemany("DELETE FROM messages WHERE position = ?", expired_rows)
                connection.execute("DELETE FROM alerts WHERE time_us < ?", (oldest_us,))
        return len(expired_rows) == _PRUNE_ROWS

    def checkpoint(self) -> None:
        """Checkpoints the write-ahead log, so that `add` seldom has to."""
        if not self._unsynced_rows:
            return
        # Up to 3.51.2, SQLite can corrupt a file whose log is reset by a write during a
        # checkpoint. So every checkpoint holds the file's write lock, and none is automatic.
        with self._write_lock, self.connection() as lock, self.connection() as connection, lock:
            lock.execute("BEGIN IMMEDIATE")
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            self._unsynced_rows = 0

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commits when the block ends, and rolls back if it raises."""
        with self._write_lock, self.connection() as connection, connection:
            previous_change_count = connection.total_changes
            yield connection
            self._unsynced_rows += connection.total_changes - previous_change_count
        if self._unsynced_rows > _CHECKPOINT_ROWS:
            with suppress(StreamfuseError):  # the write itself has succeeded
                self.checkpoint()

    def _connect(self) -> sqlite3.Connection:
        if not self.id and not self.path.exists():
            if not self._create:
                raise self._build_missing_error()
            create_private_directory(self.path.parent)
            # SQLite gives its -wal and -shm files the mode of this one.
            os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        if not (self.id or self._create or self._migrated_copy or os.access(self.path, os.W_OK)):
            self._migrated_copy = _migrate_copy(self.path)
        path = Path(self._migrated_copy.name, _COPY_NAME) if self._migrated_copy else self.path
        connection = sqlite3.connect(
            path, timeout=_OPEN_TIMEOUT_S, isolation_level="IMMEDIATE", check_same_thread=False
        )
        try:
            connection.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;"
                "PRAGMA journal_size_limit = 33554432;"
                f"PRAGMA query_only = {self._migrated_copy is not None};"
            )
            with self._open_lock:
                self.id = self.id or self._prepare_schema(connection)
            connection.execute(f"PRAGMA busy_timeout = {round(_WRITE_TIMEOUT_S * 1000)}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare_schema(self, connection: sqlite3.Connection) -> str:
        if tables.is_blank(connection):
            if not self._create:
                raise self._build_missing_error()
            self.path.chmod(0o600)
            tables.migrate_schema(connection)
        application, version = connection.execute(
            "SELECT * FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != tables.APPLICATION_ID:
            raise StreamfuseError(f"{self.path} is not a streamfuse history")
        if version > tables.FORMAT_VERSION:
            raise StreamfuseError(
                f"{self.path} has history format {version} and this release reads up to "
                f"{tables.FORMAT_VERSION}: upgrade streamfuse"
            )
        if self._create:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        if not tables.is_complete(connection) and (self._create or os.access(self.path, os.W_OK)):
            tables.migrate_schema(connection)
        return str(connection.execute("SELECT max(id) FROM identity").fetchone()[0])

    def _build_missing_error(self) -> StreamfuseError:
        return StreamfuseError(f"no history at {self.path}: `streamfuse monitor` writes one")

    def _translate_error(self, error: sqlite3.Error | OSError) -> StreamfuseError:
        text = f"cannot use the history {self.path}"
        if isinstance(error, OSError):
            error_type = DiskError if error.errno in DISK_FULL_ERRNOS else StreamfuseError
            return error_type(f"{text}: {error.strerror}")
        name = getattr(error, "sqlite_errorname", "")
        if name in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            return StreamfuseError(f"{text}: {error}. Move it away to start a new one")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
            with suppress(OSError):
                if shutil.disk_usage(self.path.parent).free < _FULL_BELOW_BYTES:
                    return DiskError(f"{text}: the disk is full")
            if not name.startswith("SQLITE_CANTOPEN"):
                return DiskError(f"{text}: {error}; is the disk or a quota full?")
        return StreamfuseError(f"{text}: {error}")


def _migrate_copy(path: Path) -> "tempfile.TemporaryDirectory[str] | None":
    """For a read-only history of an earlier release. None if it needs no migration."""
    with closing(sqlite3.connect(path)) as source:
        (application,) = source.execute("PRAGMA application_id").fetchone()
        if application != tables.APPLICATION_ID or tables.is_complete(source):
            return None
        directory = tempfile.TemporaryDirectory(prefix="streamfuse-")
        with closing(sqlite3.connect(Path(directory.name, _COPY_NAME))) as copy:
            source.backup(copy)
            tables.migrate_schema(copy)
    return directory


def _build_row(record: Record) -> tuple[object, ...]:
    message, body, origin = record
    return (
        message.type,
        to_microseconds(message.time),
        to_microseconds(message.sent),
        message.room,
        *(("", None) if isinstance(message, Level) else (message.label, message.score)),
        message.id if isinstance(message, Event) else None,
        message.run,
        message.seq,
        message.order,
        origin,
        body.decode(errors="replace"),
    )
