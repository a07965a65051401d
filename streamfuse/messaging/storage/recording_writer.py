"""Stores replayed recordings, and replaces an earlier replay without losing its corrections."""

import json
import sqlite3
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from streamfuse.messaging.history import History, Record, insert_records, to_microseconds
from streamfuse.messaging.messages import Event, Start, encode_message
from streamfuse.messaging.storage.recordings import MAX_ORDER, Recording, decode_recording

_MIN_OVERLAP_RATIO = 0.5  # intersection over union, for two events that differ in their label
_DURATION_TOLERANCE_S = 0.5
_IN_RANGE = "room = :room AND run = :run AND run_order > :after AND run_order <= :through"


@dataclass
class _Replay:
    after_order: int
    row_id: int | None = None  # in `recordings`, for the first replay of a recording
    replaced_keys: Collection[str] = ()
    staged: list[Record] = field(default_factory=list)


class RecordingWriter:
    """Assigns one run's messages to recordings. A room has one recording open at a time.

    A first replay is stored as it proceeds. A later one is staged in memory, and replaces the
    stored one in a single transaction.
    """

    def __init__(self, history: History, run: str) -> None:
        self._history, self._run = history, run
        self._replays: dict[str, _Replay] = {}

    def begin(
        self, recording: Recording, order: int, list_legacy_keys: Callable[[], Collection[str]]
    ) -> None:
        """The room's messages after `order` belong to `recording`."""
        replay = _Replay(order, replaced_keys=self._find_stored_keys(recording, list_legacy_keys))
        if not replay.replaced_keys:
            with self._history.transaction() as connection:
                replay.row_id = self._register_recording(connection, recording, order, None)
        self._replays[recording.room] = replay

    def stage(self, records: list[Record], starts: list[Start]) -> tuple[list[Record], list[Start]]:
        """Retains the records of replacing replays. Returns what is to be written now."""
        if not self._replays:
            return records, starts
        rooms = {room for room, replay in self._replays.items() if replay.row_id is None}
        for record in records:
            if record.message.room in rooms:
                self._replays[record.message.room].staged.append(record)
        return (
            [record for record in records if record.message.room not in rooms],
            [start for start in starts if start.room not in rooms],
        )

    def finish(self, recording: Recording, order: int, is_complete: bool) -> bool:
        """False if a replacing replay was discarded, because it is incomplete or ends early."""
        replay = self._replays.pop(recording.room)
        if replay.row_id is None and (not is_complete or self._ends_early(recording, replay)):
            return False
        with self._history.transaction() as connection:
            connection.execute("DELETE FROM recordings WHERE rowid = ?", (replay.row_id,))
            if replay.replaced_keys:
                recording = _replace_messages(connection, recording, replay)
            self._register_recording(connection, recording, replay.after_order, order)
        return True

    def _ends_early(self, recording: Recording, replay: _Replay) -> bool:
        """Whether a finished replay got further in these files, as after a read error."""
        with self._history.connection() as connection:
            rows = connection.execute(
                "SELECT DISTINCT sources.* FROM sources JOIN recordings USING (room, key) WHERE "
                "room = ? AND key IN (SELECT value FROM json_each(?)) AND through IS NOT NULL",
                (recording.room, json.dumps(list(replay.replaced_keys))),
            ).fetchall()
        for stored in map(decode_recording, rows):
            end_s = stored.duration_s
            if 0 < len(recording.files) < len(stored.files):
                last_file = stored.files[len(recording.files) - 1]
                end_s = min(end_s, last_file.start_s + last_file.duration_s)
            if recording.duration_s < end_s - _DURATION_TOLERANCE_S:
                return True
        return False

    def _find_stored_keys(
        self, recording: Recording, list_legacy_keys: Callable[[], Collection[str]]
    ) -> set[str]:
        """A key includes the file's start time, which a time zone or a release may change."""
        with self._history.connection() as connection:
            rows = connection.execute(
                "SELECT key FROM sources WHERE room = :room AND identity = :identity "
                "UNION SELECT key FROM recordings WHERE key = :key AND room = :room",
                {
                    "key": recording.key,
                    "room": recording.room,
                    "identity": _get_identity(recording),
                },
            ).fetchall()
            if rows:
                return {key for (key,) in rows}
            rows = connection.execute(  # releases up to 0.2.0 stored no sources
                "SELECT key FROM recordings WHERE room = ?1 "
                "AND key NOT IN (SELECT key FROM sources WHERE room = ?1)",
                (recording.room,),
            ).fetchall()
        return {key for (key,) in rows} & set(list_legacy_keys()) if rows else set()

    def _register_recording(
        self, connection: sqlite3.Connection, recording: Recording, after: int, through: int | None
    ) -> int | None:
        key, room, start, duration_s, files = recording
        connection.execute(
            "REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?)",
            (
                room,
                key,
                to_microseconds(start),
                duration_s,
                _get_identity(recording),
                json.dumps(files),
            ),
        )
        return connection.execute(
            "INSERT INTO recordings VALUES (?, ?, ?, ?, ?)", (key, room, self._run, after, through)
        ).lastrowid


def _get_identity(recording: Recording) -> str | None:
    # The standard encoder escapes the surrogates of a file name that is not UTF-8.
    first_files = recording.files[:1]
    return json.dumps([first_files[0].path, first_files[0].checksum]) if first_files else None


def _replace_messages(
    connection: sqlite3.Connection, recording: Recording, replay: _Replay
) -> Recording:
    """Returns `recording`, extended by any files of the earlier replay that this one lacks.

    An earlier message is retained if it lies in such a file, or has a correction and no successor.
    """
    ranges = []
    for key in replay.replaced_keys:
        ranges += connection.execute(
            "SELECT rowid, run, after, through FROM recordings WHERE key = ? AND room = ?",
            (key, recording.room),
        ).fetchall()
    end_s, recording = _merge_sources(connection, recording, replay.replaced_keys)
    insert_records(connection, replay.staged)
    events = [record.message for record in replay.staged if isinstance(record.message, Event)]
    for row_id, run, after, through in ranges:
        span = {"room": recording.room, "run": run, "after": after}
        span["through"] = MAX_ORDER if through is None else through
        orphans = _transfer_corrections(connection, span, events, recording.start)
        connection.execute(
            f"DELETE FROM messages INDEXED BY once WHERE {_IN_RANGE} "
            "AND json_extract(body, '$.onset') < :end_s "
            "AND position NOT IN (SELECT value FROM json_each(:orphans))",
            span | {"end_s": end_s, "orphans": json.dumps(orphans)},
        )
        if connection.execute(f"SELECT 1 FROM messages WHERE {_IN_RANGE}", span).fetchone():
            connection.execute(
                "UPDATE recordings SET key = ? WHERE rowid = ?", (recording.key, row_id)
            )
        else:
            connection.execute("DELETE FROM recordings WHERE rowid = ?", (row_id,))
    return recording


def _merge_sources(
    connection: sqlite3.Connection, recording: Recording, keys: Collection[str]
) -> tuple[float, Recording]:
    """Deletes the sources of `keys`. Returns where their additional files begin, and the union."""
    end_s = float("inf")
    for key in keys:
        row = connection.execute(
            "SELECT * FROM sources WHERE room = ? AND key = ?", (recording.room, key)
        ).fetchone()
        stored = decode_recording(row) if row else recording
        last_start_s = recording.files[-1].start_s if recording.files else 0.0
        if later_files := tuple(file for file in stored.files if file.start_s > last_start_s):
            end_s = later_files[0].start_s
            recording = recording._replace(
                files=recording.files + later_files, duration_s=stored.duration_s
            )
        connection.execute("DELETE FROM sources WHERE room = ? AND key = ?", (recording.room, key))
    return end_s, recording


def _transfer_corrections(
    connection: sqlite3.Connection, span: dict[str, object], events: list[Event], start: datetime
) -> list[int]:
    """Copies each correction to its successor. Returns the positions of events that have none.

    A successor that matches a corrected event is removed from `events`.
    """
    rows = connection.execute(
        "SELECT position, body, corrections.label FROM messages INDEXED BY once "
        f"JOIN corrections USING (id) WHERE {_IN_RANGE}",
        span,
    ).fetchall()
    corrected = [msgspec.json.decode(body, type=Event) for _, body, _ in rows]
    successors = _match_events(corrected, events)
    orphans = []
    for (position, _, label), event in zip(rows, corrected, strict=True):
        if event.id in successors:
            target_id = successors[event.id]
        else:
            orphans.append(position)
            target_id, event.time = event.id, start + timedelta(seconds=event.onset)
            connection.execute(
                "UPDATE messages SET time_us = ?, body = ? WHERE position = ?",
                (to_microseconds(event.time), encode_message(event).decode(), position),
            )
        connection.execute("REPLACE INTO corrections VALUES (?, ?)", (target_id, label))
    matched_ids = set(successors.values())
    events[:] = [event for event in events if event.id not in matched_ids]
    return orphans


def _match_events(earlier: Sequence[Event], later: Sequence[Event]) -> dict[str, str]:
    """Pairs the ids of events that are the same sound, one to one, by their overlap in time."""
    later = sorted(later, key=lambda event: event.onset)
    onsets_s = [event.onset for event in later]
    max_duration_s = max((event.offset - event.onset for event in later), default=0.0)
    pairs = []
    for old in earlier:
        start_index = bisect_right(onsets_s, old.onset - max_duration_s - 1)
        for new in later[start_index : bisect_right(onsets_s, old.offset)]:
            overlap_s = min(old.offset, new.offset) - max(old.onset, new.onset)
            union_s = max(old.offset, new.offset) - min(old.onset, new.onset)
            ratio = overlap_s / union_s if union_s else 1.0
            if ratio >= _MIN_OVERLAP_RATIO or (ratio > 0 and old.label == new.label):
                pairs.append((old.label == new.label, ratio, old.id, new.id))
    successors: dict[str, str] = {}
    matched_ids = set()
    for _, _, old_id, new_id in sorted(pairs, reverse=True):
        if old_id not in successors and new_id not in matched_ids:
            successors[old_id] = new_id
            matched_ids.add(new_id)
    return successors
