"""Replayed recordings in a history: their source files, and which messages each has."""

import json
from bisect import bisect_right
from datetime import datetime, timedelta
from typing import NamedTuple

from streamfuse.audio.source_files import SourceFile
from streamfuse.messaging.history import History
from streamfuse.messaging.messages import EPOCH, Event
from streamfuse.messaging.protocol import Filter

MAX_ORDER = 2**62


class Recording(NamedTuple):
    """`key` identifies its audio. `files` is empty for a pipe or an array."""

    key: str
    room: str
    start: datetime
    duration_s: float
    files: tuple[SourceFile, ...] = ()


def decode_recording(row: tuple[str, str, int, float, str | None, str]) -> Recording:
    room, key, start_us, duration_s, _, files = row
    start = EPOCH + timedelta(microseconds=start_us)
    return Recording(
        key, room, start, duration_s, tuple(SourceFile(*fields) for fields in json.loads(files))
    )


def find_recording(history: History, event: Event) -> Recording | None:
    """For a single event, this is faster than a `RecordingIndex`."""
    with history.connection() as connection:
        row = connection.execute(
            "SELECT sources.* FROM recordings JOIN sources USING (room, key) WHERE room = ?1 "
            "AND run = ?2 AND after < ?3 AND ?3 <= coalesce(through, ?3)",
            (event.room, event.run, event.order),
        ).fetchone()
    return decode_recording(row) if row else None


class RecordingIndex:
    """A snapshot of a history's replayed recordings, by start time, and of their messages."""

    def __init__(self, history: History | None) -> None:
        self.recordings: list[Recording] = []
        self._ranges: dict[tuple[str, str], list[tuple[int, int, Recording]]] = {}
        if history is None:
            return
        with history.connection() as connection:
            sources = connection.execute("SELECT * FROM sources ORDER BY start_us, room").fetchall()
            ranges = connection.execute("SELECT * FROM recordings ORDER BY after").fetchall()
        self.recordings = list(map(decode_recording, sources))
        by_key = {(recording.key, recording.room): recording for recording in self.recordings}
        for key, room, run, after, through in ranges:
            if recording := by_key.get((key, room)):
                entry = after, MAX_ORDER if through is None else through, recording
                self._ranges.setdefault((run, room), []).append(entry)

    def find(self, run: str, room: str, order: int) -> Recording | None:
        """The recording of the message with these fields."""
        ranges = self._ranges.get((run, room), [])
        index = bisect_right(ranges, order - 1, key=lambda entry: entry[0]) - 1
        return ranges[index][2] if index >= 0 and order <= ranges[index][1] else None

    def select(self, filter: Filter) -> list[Recording]:
        """The recordings in the filter's rooms that overlap its time range."""
        return [
            recording
            for recording in self.recordings
            if recording.room in (filter.rooms or [recording.room])
            and (filter.until is None or recording.start < filter.until)
            and (
                filter.since is None
                or filter.since < recording.start + timedelta(seconds=recording.duration_s)
            )
        ]
