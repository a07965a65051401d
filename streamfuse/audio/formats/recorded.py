"""The recorder's file format: standard float WAV, with metadata for replay.

A header chunk stores the room, the microphones and the start time. An absent microphone is written
as negative zero, which other programs read as silence and which needs no sidecar file to survive a
crash.
"""

import struct
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from streamfuse.audio.formats.base import PeekableReader
from streamfuse.audio.formats.wav import FLOAT_TAG, METADATA_CHUNK, UNKNOWN_SIZE, is_wav, open_wav
from streamfuse.audio.source import Block
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.errors import StreamfuseError
from streamfuse.names import validate_name

VERSION = 1
SAMPLE_BYTES = 4
_MINUS_ZERO_BITS = 0x8000_0000


class _Versioned(msgspec.Struct, frozen=True):
    version: int


class RecorderMetadata(_Versioned, frozen=True):
    room: str
    microphones: tuple[str, ...]
    stream_started_at: Annotated[datetime, msgspec.Meta(tz=True)]
    first_sample: Annotated[int, msgspec.Meta(ge=0)]  # of this file, counted in that stream

    @property
    def started_at(self) -> datetime:
        return self.stream_started_at + timedelta(seconds=self.first_sample / RATE_HZ)


def parse_metadata(text: bytes, rate_hz: int, channels: int) -> RecorderMetadata | None:
    """None if an editor has retained the metadata but changed the rate or channel count."""
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise StreamfuseError(f"is a version {version} recording: upgrade streamfuse")
        metadata = msgspec.json.decode(text, type=RecorderMetadata)
        _ = metadata.started_at
    except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
        raise StreamfuseError(f"has damaged metadata from `monitor --record`: {error}") from None
    validate_name(metadata.room, "room")
    for name in metadata.microphones:
        validate_name(name, "microphone")
    return metadata if (rate_hz, channels) == (RATE_HZ, len(metadata.microphones)) else None


def peek_metadata(path: Path | str) -> tuple[RecorderMetadata, int] | None:
    """The metadata and sample count of a recorder's file. None for any other file."""
    try:
        if str(path) == "-" or not Path(path).is_file():  # a pipe can be read only once
            return None
        with Path(path).open("rb", buffering=0) as file:
            source = PeekableReader(file)
            decoded = open_wav(source, 1.0) if is_wav(source.peek(12)) else None
        if decoded is None or decoded.metadata is None:
            return None
        metadata = parse_metadata(decoded.metadata, decoded.rate_hz, decoded.channels)
    except (StreamfuseError, OSError):
        return None  # the full read reports the error
    return None if metadata is None else (metadata, round((decoded.duration_s or 0) * RATE_HZ))


def build_header(metadata: RecorderMetadata, sample_bytes: int | None) -> bytes:
    """The WAV header, with an unknown size if `sample_bytes` is None. Its length is constant."""
    frame_bytes = SAMPLE_BYTES * len(metadata.microphones)
    layout = (
        len(metadata.microphones),
        RATE_HZ,
        RATE_HZ * frame_bytes,
        frame_bytes,
        8 * SAMPLE_BYTES,
    )
    text = msgspec.json.encode(metadata)
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<4sIHHIIHHH", b"fmt ", 18, FLOAT_TAG, *layout, 0)
    chunks += struct.pack("<4sI", METADATA_CHUNK, len(text)) + text
    data_size = UNKNOWN_SIZE if sample_bytes is None else sample_bytes
    riff_size = min(UNKNOWN_SIZE, 12 + len(chunks) + data_size)
    riff = struct.pack("<4sI4s", b"RIFF", riff_size, b"WAVE")
    return riff + chunks + struct.pack("<4sI", b"data", data_size)


def encode_block(block: Block) -> bytes:
    samples = block.samples + np.float32(0)  # converts negative zero to positive zero
    samples[~block.present] = -0.0
    return samples.T.astype("<f4", copy=False).tobytes()


def decode_blocks(samples: Array) -> Iterator[Block]:
    """Splits (microphones, n) wherever the presence of a microphone changes."""
    present = samples.view(np.uint32) != _MINUS_ZERO_BITS
    changes = np.flatnonzero((present[:, 1:] != present[:, :-1]).any(axis=0)) + 1
    for start, end in pairwise([0, *changes, samples.shape[1]]):
        yield Block(samples[:, start:end] + np.float32(0), present[:, start].copy())
