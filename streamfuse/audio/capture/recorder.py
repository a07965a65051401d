"""Saves a live room's audio in rotating files, within size and age limits."""

import logging
import os
import shutil
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from io import FileIO
from pathlib import Path
from typing import Self

from streamfuse.audio.formats.recorded import (
    SAMPLE_BYTES,
    VERSION,
    RecorderMetadata,
    build_header,
    encode_block,
    peek_metadata,
)
from streamfuse.audio.source import Block, Source
from streamfuse.conventions import RATE_HZ
from streamfuse.errors import StreamfuseError
from streamfuse.names import validate_name

_log = logging.getLogger(__name__)

_FILE_PATTERN = "????-??-??T??-??-??.???Z.wav"
_MAX_FILE_BYTES = 1 << 30
_MIN_FILES = 4  # within the size limit, so that deleting the oldest leaves most of the audio
_WRITE_INTERVAL_S = 0.25
_SYNC_INTERVAL_S = 5.0
_RETRY_AFTER_SAMPLES = 2 * RATE_HZ
_MAX_QUEUED_SAMPLES = 60 * RATE_HZ
_CLOSE_TIMEOUT_S = 10.0


class _RotatingFiles:
    """The files in one room's directory. Any call may block on the disk and raise `OSError`."""

    def __init__(self, directory: Path, file_bytes: int, max_bytes: int, max_age_s: float) -> None:
        self.directory = directory
        self._max_retained_bytes = max_bytes - file_bytes
        self._max_age_s = max_age_s
        self._current: tuple[FileIO, RecorderMetadata] | None = None
        self._synced_s = 0.0

    def create_directory(self) -> None:
        self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.mkdir(mode=0o700, exist_ok=True)

    def open_file(self, metadata: RecorderMetadata) -> None:
        timestamp = f"{metadata.started_at.astimezone(UTC):%Y-%m-%dT%H-%M-%S.%f}"[:-3]
        path = self.directory / f"{timestamp}Z.wav"
        file = FileIO(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600))
        self._current = file, metadata
        self.append_bytes(build_header(metadata, None))

    def append_bytes(self, content: bytes) -> None:
        assert self._current is not None
        file, remainder = self._current[0], memoryview(content)
        while remainder:
            remainder = remainder[file.write(remainder) :]
        if time.monotonic() - self._synced_s >= _SYNC_INTERVAL_S:
            os.fsync(file.fileno())
            self._synced_s = time.monotonic()

    def close_file(self) -> None:
        if self._current is None:
            return
        (file, metadata), self._current = self._current, None
        with file:
            start = len(build_header(metadata, None))
            size = file.tell() - start
            size -= size % (SAMPLE_BYTES * len(metadata.microphones))  # a write can end mid-frame
            if size <= 0:
                Path(str(file.name)).unlink()
                return
            file.truncate(start + size)
            file.seek(0)
            file.write(build_header(metadata, size))
            os.fsync(file.fileno())

    def prune_files(self) -> None:
        """Frees space for one more file. Deletes only files that a recorder wrote."""
        entries = [(path.stat(), path) for path in self.directory.glob(_FILE_PATTERN)]
        total_bytes = sum(status.st_size for status, _ in entries)
        for status, path in sorted(entries, key=lambda entry: (entry[0].st_mtime, entry[1])):
            if (
                total_bytes > self._max_retained_bytes
                or time.time() - status.st_mtime > self._max_age_s
            ):
                total_bytes -= status.st_size
                if peek_metadata(path) is not None:
                    path.unlink()


class Recorder:
    """Writes a source's blocks to `directory/room/` in a thread, so a slow disk blocks no caller.

    The limits are for this room. Recording pauses while the disk has less than `reserve_bytes`
    free, since the event history has priority.
    """

    def __init__(
        self,
        directory: Path,
        room: str,
        source: Source,
        *,
        max_bytes: int = 10**10,
        max_age_s: float = 7 * 86_400.0,
        file_s: float = 600.0,
        reserve_bytes: int = 10**8,
    ) -> None:
        self.problem: str | None = None  # the reason why recording is suspended
        self._room = validate_name(room, "room")
        self._microphones = tuple(source.microphones)
        self._started_at = self._files_started_at = source.started_at or datetime.now(UTC)
        self._frame_bytes = SAMPLE_BYTES * len(self._microphones)
        if not (max_age_s > 0 and file_s > 0):
            raise StreamfuseError("the age limit and the length of recorded files must be above 0")
        if max_bytes < (min_bytes := _MIN_FILES * RATE_HZ * self._frame_bytes):
            raise StreamfuseError(
                f"recording {room!r} needs a size limit of {min_bytes} bytes or more"
            )
        max_file_samples = min(_MAX_FILE_BYTES, max_bytes // _MIN_FILES) // self._frame_bytes
        self._file_samples = max(
            RATE_HZ, round(min(max_file_samples, min(file_s, max_age_s) * RATE_HZ))
        )
        file_bytes = (
            len(build_header(self._build_metadata(1 << 60), None))
            + self._file_samples * self._frame_bytes
        )
        self._files = _RotatingFiles(
            Path(directory) / self._room, file_bytes, int(max_bytes), max_age_s
        )
        self._reserve_bytes = reserve_bytes
        try:
            self._files.create_directory()
        except OSError as error:
            raise StreamfuseError(f"cannot record to {directory}: {error.strerror}") from None
        if not os.access(self._files.directory, os.W_OK):
            raise StreamfuseError(f"cannot record to {self._files.directory}: it is not writable")
        self._queue: deque[tuple[int, datetime, bytes]] = deque()
        self._received_samples = self._dequeued_end = 0  # each is advanced by one thread only
        self._written_end = self._file_end = self._retry_sample = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def write(self, block: Block) -> None:
        """Never blocks or raises: a disk error is logged and leaves a gap."""
        if not block.samples.size:
            return
        if self._thread.ident is None:  # started lazily: the caller may still fork
            self._thread.start()
        if not self._queue or self._received_samples - self._dequeued_end < _MAX_QUEUED_SAMPLES:
            self._queue.append((self._received_samples, self._started_at, encode_block(block)))
        else:
            self._report_problem("the disk is too slow")
        self._received_samples += block.samples.shape[1]

    def skip(self, block: Block) -> None:
        """Leaves a gap as long as the block."""
        self._received_samples += block.samples.shape[1]

    def shift_clock(self, step_s: float) -> None:
        """Starts a new recording, with times shifted by a wall-clock step of `step_s`."""
        self._started_at += timedelta(seconds=step_s)

    def close(self) -> None:
        self._closing.set()
        if self._thread.ident is not None:
            self._thread.join(_CLOSE_TIMEOUT_S)

    def _build_metadata(self, first_sample: int) -> RecorderMetadata:
        return RecorderMetadata(
            VERSION, self._room, self._microphones, self._files_started_at, first_sample
        )

    def _run(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_WRITE_INTERVAL_S)
            while self._queue:
                start, started_at, content = self._queue.popleft()
                if started_at != self._files_started_at:
                    self._files_started_at, self._file_end = started_at, 0
                self._dequeued_end = start + len(content) // self._frame_bytes
                try:
                    if start >= self._retry_sample:
                        self._save_samples(start, content)
                except OSError as error:
                    self._report_problem(error.strerror or str(error))
                    self._retry_sample, self._file_end = start + _RETRY_AFTER_SAMPLES, 0
                    with suppress(OSError):
                        self._files.close_file()
        try:
            self._files.close_file()
        except OSError as error:
            self._report_problem(error.strerror or str(error))

    def _save_samples(self, start: int, content: bytes) -> None:
        while content:
            if start != self._written_end or start >= self._file_end:
                self._files.close_file()
                self._files.create_directory()
                self._files.prune_files()
                self._check_space()
                self._files.open_file(self._build_metadata(start))
                self._file_end = start + self._file_samples
            elif start // RATE_HZ != self._dequeued_end // RATE_HZ:
                self._check_space()
            size = min(len(content), (self._file_end - start) * self._frame_bytes)
            self._files.append_bytes(content[:size])
            content = content[size:]
            self._written_end = start = start + size // self._frame_bytes
        if self.problem is not None and not self._queue:
            self.problem = None
            _log.info("recording of %s goes on", self._room)

    def _check_space(self) -> None:
        if shutil.disk_usage(self._files.directory).free < self._reserve_bytes:
            raise OSError(f"the disk has less than {self._reserve_bytes / 1e6:.0f} MB free")

    def _report_problem(self, problem: str) -> None:
        if problem != self.problem:
            _log.warning(
                "%s is not being recorded to %s: %s", self._room, self._files.directory, problem
            )
        self.problem = problem
