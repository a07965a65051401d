"""Types and helpers common to all format readers."""

from collections.abc import Iterator
from io import FileIO
from typing import NamedTuple

from streamfuse.audio.source import IncompleteAudioError
from streamfuse.conventions import Array

_MAX_CHUNK_SAMPLES = 1 << 21  # over all channels


class MissingFrames(NamedTuple):
    """Frames that are missing, but whose length is known."""

    frames: int


class Seek(NamedTuple):
    """Lets a reader yield `MissingFrames` in place of some of the audio before `position_s`."""

    position_s: float
    file_duration_s: float  # as an earlier complete read found it


class DecodedAudio(NamedTuple):
    """An opened file. Its errors do not name it: the caller does."""

    rate_hz: int
    channels: int
    duration_s: float | None
    chunks: Iterator[Array | MissingFrames]  # (frames, channels) float32, finite
    metadata: bytes | None = None  # the recorder's metadata chunk


class PeekableReader:
    """A file or a pipe, with a lookahead buffer."""

    def __init__(self, file: FileIO) -> None:
        self.file = file
        self._lookahead = b""

    def read(self, byte_count: int) -> bytes:
        """Up to `byte_count` bytes: from a pipe, those available. Empty only at the end."""
        consumed, self._lookahead = self._lookahead[:byte_count], self._lookahead[byte_count:]
        return consumed or self.file.read(byte_count)

    def peek(self, byte_count: int) -> bytes:
        while len(self._lookahead) < byte_count and (
            chunk := self.file.read(byte_count - len(self._lookahead))
        ):
            self._lookahead += chunk
        return self._lookahead[:byte_count]

    def read_exactly(self, byte_count: int) -> bytes:
        """Exactly `byte_count` bytes, unless the end comes first."""
        return self.read(byte_count) if byte_count and self.peek(byte_count) else b""

    def unread(self, consumed: bytes) -> None:
        self._lookahead = consumed + self._lookahead

    def get_position(self) -> int:
        return self.file.tell() - len(self._lookahead)


def read_at(file: FileIO, position: int, byte_count: int) -> bytes:
    """Reads without moving the file's position. Windows has no `os.pread`."""
    saved_position = file.tell()
    try:
        file.seek(position)
        return file.read(byte_count)
    finally:
        file.seek(saved_position)


def compute_chunk_frames(block_s: float, rate_hz: int, channels: int) -> int:
    return max(1, min(round(block_s * rate_hz), _MAX_CHUNK_SAMPLES // channels))


def make_truncation_error(read_s: float, declared_s: float | None) -> IncompleteAudioError:
    suffix = "" if declared_s is None else f" of {declared_s:.1f} s"
    return IncompleteAudioError(f"is cut off after {read_s:.1f} s{suffix}")


def make_corruption_error(near_s: float) -> IncompleteAudioError:
    return IncompleteAudioError(f"is damaged near {near_s:.1f} s; what could be decoded was read")
