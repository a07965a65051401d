"""The inputs of a replay: recordings, each of one room."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from streamfuse.audio.arrays import ArraySource, open_array_source
from streamfuse.audio.files import (
    group_recordings,
    list_first_run,
    open_recording,
    read_recorded_room,
)
from streamfuse.audio.formats.recorded import peek_metadata
from streamfuse.audio.formats.start_time import StartTime, find_start, list_start_candidates
from streamfuse.audio.source import Block, Source
from streamfuse.audio.source_files import SourceFile
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.errors import StreamfuseError
from streamfuse.names import MAX_NAME_CHARACTERS, get_name_key, sanitise_name, validate_name

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ReplayInput:
    room: str
    paths: tuple[Path | str, ...]
    name: str  # of its output files, with no suffix; with directories if stems collide
    start: datetime | None = None  # as provided by the user

    @property
    def is_pipe(self) -> bool:
        """Whether reading may wait, and can be done only once."""
        return any(str(path) == "-" or Path(path).is_fifo() for path in self.paths)

    def open(self, block_s: float) -> Source:
        return open_recording(self.paths, block_s=block_s)

    def find_start_time(self) -> StartTime | None:
        return StartTime(self.start, "--start") if self.start else find_start(self.paths[0])

    def find_monitored_span(self) -> tuple[datetime, datetime] | None:
        """The time span in which a monitor recorded this, if one did and `start` is None."""
        notes = [] if self.start else list(filter(None, map(peek_metadata, self.paths)))
        if not notes:
            return None
        ends = (note.started_at + timedelta(seconds=length / RATE_HZ) for note, length in notes)
        return notes[0][0].started_at, max(ends)

    def compute_fingerprint(self) -> str | None:
        """The same each time that this recording is replayed, if it can be recognised.

        `start` is no part of a file's, so a replay with a corrected time replaces the earlier one.
        """
        if self.is_pipe:
            return f"pipe {self.start.timestamp()}" if self.start else None
        start = find_start(self.paths[0])
        return self._hash_first_file(start and start.moment)

    def list_legacy_fingerprints(self) -> list[str]:
        """Those that releases up to 0.2.0, which found other start times, may have stored."""
        if self.is_pipe:
            return []
        starts = [start.moment for start in list_start_candidates(self.paths[0])]
        moments = {
            variant.astimezone(UTC)
            for start in starts
            for variant in (start, start.replace(tzinfo=None), start.replace(tzinfo=UTC))
        }
        return list(filter(None, map(self._hash_first_file, [None, *moments])))

    def list_source_files(self, duration_s: float) -> tuple[SourceFile, ...]:
        """The consecutive files of the first microphone, given the recording's duration."""
        if self.is_pipe:
            return ()
        first_run, channel_count = list_first_run(self.paths), None
        if len(first_run) < len(self.paths):
            with suppress(StreamfuseError), closing(open_recording([first_run[0][0]])) as source:
                channel_count = len(source.microphones)
        files = (
            SourceFile(os.path.abspath(path), start_s, length_s or duration_s)  # noqa: PTH100
            for path, start_s, length_s in first_run
        )
        return tuple(file._replace(channel_count=channel_count) for file in files)

    def _hash_first_file(self, start: datetime | None) -> str | None:
        digest = hashlib.sha256(repr(start).encode())
        try:
            with Path(self.paths[0]).open("rb") as file:
                return hashlib.file_digest(file, lambda: digest).hexdigest()
        except OSError:
            return None  # replaying it reports the error

    def __str__(self) -> str:
        return str(self.paths[0])


class _LoopingSource(ArraySource):
    def __init__(self, samples: Array, rate_hz: int) -> None:
        super().__init__(rate_hz, len(samples))
        self._samples = samples

    def read(self) -> Block | None:
        if self.is_drained:
            self.append_samples(self._samples)
        return super().read()


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrayInput(ReplayInput):
    """Audio in memory, played once, or in a loop if `is_looping`."""

    samples: Array = field(repr=False)  # (channels, samples)
    rate_hz: int = RATE_HZ
    is_looping: bool = False

    @property
    def is_pipe(self) -> bool:
        return False

    def open(self, block_s: float) -> Source:
        return (_LoopingSource if self.is_looping else open_array_source)(
            self.samples, self.rate_hz
        )

    def list_source_files(self, duration_s: float) -> tuple[SourceFile, ...]:
        return ()

    def compute_fingerprint(self) -> str:
        digest = hashlib.sha256()
        for channel in self.samples:
            digest.update(channel.tobytes())
        return digest.hexdigest()


@dataclass(eq=False)
class ReplayResult:
    """The result of one recording. `duration_s` is how much of it was processed."""

    recording: ReplayInput
    start: StartTime | None = None  # None if it could not be opened
    duration_s: float = 0.0
    error: str | None = None
    is_complete: bool = True  # false if it was interrupted, or a part could not be classified


def _get_stem(path: Path | str) -> str:
    return "stdin" if str(path) == "-" else Path(path).stem


def _find_duplicates(names: Sequence[str]) -> list[bool]:
    counts = Counter(map(get_name_key, names))  # as a Mac or a USB stick compares them
    return [counts[get_name_key(name)] > 1 for name in names]


def _number_duplicates(names: Sequence[str], max_characters: int | None = None) -> list[str]:
    """The names, with a number on each that came before."""
    use_counts: Counter[str] = Counter()
    unique_names = []
    for base_name in names:
        name, key = base_name, get_name_key(base_name)
        while use_counts[get_name_key(name)]:
            use_counts[key] += 1
            name = f"{base_name[:max_characters]} ({use_counts[key]})"
        use_counts[get_name_key(name)] = 1
        unique_names.append(name)
    return unique_names


def _find_subdirectories(paths: Sequence[Path | str]) -> list[Path]:
    """Each file's directory relative to their common ancestor, if their stems collide."""
    if not any(_find_duplicates([_get_stem(path) for path in paths])):
        return [Path()] * len(paths)
    directories = [Path(os.path.abspath(path)).parent for path in paths]  # noqa: PTH100 (takes out `..`)
    relative_directories = [directory.relative_to(directory.anchor) for directory in directories]
    common_path = os.path.commonpath(relative_directories)
    return [directory.relative_to(common_path) for directory in relative_directories]


def choose_output_names(paths: Sequence[Path | str]) -> list[str]:
    """Unique relative paths with no suffix, as close to the files' stems as possible."""
    directories = _find_subdirectories(paths)
    names = [
        (directory / _get_stem(path)).as_posix()
        for directory, path in zip(directories, paths, strict=True)
    ]
    rows = zip(names, paths, _find_duplicates(names), strict=True)
    return _number_duplicates(
        [name + Path(path).suffix * is_duplicate for name, path, is_duplicate in rows]
    )


def _choose_room_names(paths: Sequence[Path | str], directories: Sequence[Path]) -> list[str]:
    names = [
        sanitise_name(" ".join([*directory.parts, _get_stem(path)]))
        for directory, path in zip(directories, paths, strict=True)
    ]
    return _number_duplicates(names, MAX_NAME_CHARACTERS - 10)


def find_recordings(
    paths: Sequence[Path | str],
    *,
    together: bool = False,
    room: str | None = None,
    start: datetime | None = None,
) -> list[ReplayInput]:
    """A room is named `room`, or as it was when `monitor` recorded it, or after its file."""
    if not paths:
        raise StreamfuseError("no recording was given")
    if sum(str(path) == "-" for path in paths) > 1:
        raise StreamfuseError("standard input can be read only once")
    groups = group_recordings(paths)
    if together:
        groups = [[path for group in groups for path in group]]
    if start and len(groups) > 1:
        log.warning("--start makes all %d recordings begin at the same time", len(groups))
    first_paths = [group[0] for group in groups]
    directories = _find_subdirectories(first_paths)
    rooms, names = _choose_room_names(first_paths, directories), choose_output_names(first_paths)
    return [
        ReplayInput(
            validate_name(room, "room")
            if room is not None
            else read_recorded_room(group[0]) or default_room,
            # As a `Path`, a file given as `./-` would turn into standard input.
            tuple(path if Path(path) == Path("-") else Path(path) for path in group),
            name,
            start,
        )
        for group, default_room, name in zip(groups, rooms, names, strict=True)
    ]
