"""Uncompressed WAV from a file or a pipe, whatever its header says about its length.

libsndfile relies on that length, which is wrong after a crash, on a pipe and beyond 4 GiB, so this
module locates the samples itself.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import soundfile

from streamfuse.audio.formats.base import (
    DecodedAudio,
    MissingFrames,
    PeekableReader,
    Seek,
    compute_chunk_frames,
    make_truncation_error,
    read_at,
)
from streamfuse.audio.formats.triggered import count_expanded_frames, is_triggered, split_at_markers
from streamfuse.audio.samples import check_layout, sanitise_samples
from streamfuse.audio.source import IncompleteAudioError
from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError

METADATA_CHUNK = b"sfus"
FLOAT_TAG = 3
UNKNOWN_SIZE = 0xFFFF_FFFF
_EXTENSIBLE_TAG = 0xFFFE
_SUBTYPES = {  # by format tag and bytes a sample
    (1, 1): "PCM_U8",
    (1, 2): "PCM_16",
    (1, 3): "PCM_24",
    (1, 4): "PCM_32",
    (FLOAT_TAG, 4): "FLOAT",
    (FLOAT_TAG, 8): "DOUBLE",
    (6, 1): "ALAW",
    (7, 1): "ULAW",
}
_MAX_METADATA_BYTES = 1 << 26
_MAX_CHUNKS = 1000
_LOOK_AHEAD_BYTES = 13
_SCAN_BYTES = 1 << 20
_TEXT_CHUNKS = (b"guan", b"LIST", b"bext", b"id3 ", b"ID3 ")


class _Format(NamedTuple):
    subtype: str
    channels: int
    rate_hz: int
    frame_bytes: int


class _WavHeader(NamedTuple):
    format: _Format
    size: int  # of the samples, in bytes, as declared
    chunks: dict[bytes, bytes]  # those before the samples


def is_wav(signature: bytes) -> bool:
    return signature[:4] in (b"RIFF", b"RF64", b"BW64") and signature[8:12] == b"WAVE"


def open_wav(
    source: PeekableReader, block_s: float, seek: Seek | None = None
) -> DecodedAudio | None:
    """None, with nothing consumed from `source`, if the samples are compressed."""
    header = _read_header(source)
    if header is None:
        return None
    _, channels, rate_hz, frame_bytes = header.format
    duration_s = None
    skipped: list[MissingFrames] = []
    has_markers = _has_markers(source.file, header)
    if source.file.seekable():
        start = source.get_position()
        size = os.fstat(source.file.fileno()).st_size - start
        if header.size < size:
            trailer = read_at(source.file, start + header.size, _LOOK_AHEAD_BYTES)
            size = header.size if _is_metadata(trailer[header.size % 2 :]) else size
        frame_count = size // frame_bytes
        if seek and not has_markers:
            skipped_frames = min(frame_count, int(seek.position_s * rate_hz))
            skipped.append(MissingFrames(skipped_frames))
            source.file.seek(start + skipped_frames * frame_bytes)
            source = PeekableReader(source.file)
            header = header._replace(size=(frame_count - skipped_frames) * frame_bytes)
        elif has_markers and not seek:
            frame_count = count_expanded_frames(
                read_at(source.file, start + offset, min(_SCAN_BYTES, size - offset))
                for offset in range(0, size, _SCAN_BYTES)
            )
        duration_s = frame_count / rate_hz
    block_bytes = compute_chunk_frames(block_s, rate_hz, channels) * frame_bytes
    buffers = _read_sample_bytes(source, header, block_bytes)
    chunks = _decode_buffers(split_at_markers(buffers) if has_markers else buffers, header.format)
    return DecodedAudio(
        rate_hz, channels, duration_s, chain(skipped, chunks), header.chunks.get(METADATA_CHUNK)
    )


def read_metadata_chunks(file: io.FileIO) -> dict[bytes, bytes]:
    """The text chunks before and after the samples. Those with equal names are concatenated."""
    chunks: dict[bytes, bytes] = {}
    position, rf64_data_size, remaining_bytes = 12, UNKNOWN_SIZE, _MAX_METADATA_BYTES
    file_size = os.fstat(file.fileno()).st_size
    for _ in range(_MAX_CHUNKS):
        if position + 8 > file_size:
            break
        name, size = struct.unpack("<4sI", read_at(file, position, 8))
        position += 8
        if name == b"ds64":
            rf64_data_size = int.from_bytes(read_at(file, position + 8, 8), "little")
        elif name == b"data" and size == UNKNOWN_SIZE:
            size = rf64_data_size
        elif name in _TEXT_CHUNKS and size <= remaining_bytes:
            chunks[name] = chunks.get(name, b"") + read_at(file, position, size)
            remaining_bytes -= size
        position += size
        if size % 2 and position < file_size and not read_at(file, position, 1).isalpha():
            position += 1
    return chunks


def _has_markers(file: io.FileIO, header: _WavHeader) -> bool:
    if header.format[:2] != ("PCM_16", 1):
        return False
    chunks = read_metadata_chunks(file) if file.seekable() else header.chunks
    return is_triggered(str(file.name), chunks.get(b"LIST", b""))


def _read_header(source: PeekableReader) -> _WavHeader | None:
    consumed = bytearray(source.read_exactly(12))
    chunks: dict[bytes, bytes] = {}
    for _ in range(_MAX_CHUNKS):
        if len(chunk_header := source.read_exactly(8)) < 8:
            raise StreamfuseError("is cut off in its WAV header")
        name, size = struct.unpack("<4sI", chunk_header)
        consumed += chunk_header
        if name == b"data":
            layout = _parse_format(chunks.get(b"fmt ", b""))
            if layout is None:
                source.unread(bytes(consumed))
                return None
            if size == UNKNOWN_SIZE and b"ds64" in chunks:
                size = int.from_bytes(chunks[b"ds64"][8:16], "little")
            return _WavHeader(layout, size, chunks)
        if len(consumed) + size > _MAX_METADATA_BYTES:
            break
        chunks[name] = source.read_exactly(size)
        # An odd chunk should be followed by a zero, which some programs leave out.
        padded = size % 2 and not source.peek(1).isalpha()
        consumed += chunks[name] + source.read_exactly(padded)
    raise StreamfuseError("has a damaged WAV header")


def _parse_format(chunk: bytes) -> _Format | None:
    if len(chunk) < 16:
        raise StreamfuseError("has a damaged WAV header")
    tag, channels, rate_hz, _, _, bits = struct.unpack_from("<HHIIHH", chunk)
    if tag == _EXTENSIBLE_TAG:
        tag = int.from_bytes(chunk[24:26], "little")
    check_layout(rate_hz, channels)
    sample_bytes = -(-bits // 8)
    subtype = _SUBTYPES.get((tag, sample_bytes))
    if subtype is None or struct.unpack_from("<H", chunk, 12)[0] > sample_bytes * channels:
        return None  # padded samples too, such as arecord's S24_LE: the libraries decode those
    return _Format(subtype, channels, rate_hz, sample_bytes * channels)


def _is_metadata(lookahead: bytes) -> bool:
    """Whether these bytes begin a chunk or a tag, or are too few for a chunk header."""
    if len(lookahead) < 8 or lookahead.startswith((b"ID3", b"TAG", b"APETAGEX")):
        return True
    size = int.from_bytes(lookahead[4:8], "little")
    return re.match(rb"[A-Za-z_][\w ]{3}", lookahead) is not None and size <= _MAX_METADATA_BYTES


def _is_placeholder(size: int) -> bool:
    """SoX, arecord and FFmpeg each declare about 2 or 4 GiB while they do not know the length."""
    return any(abs(size - limit) <= 1 << 16 for limit in (1 << 31, 1 << 32))


def _read_sample_bytes(
    source: PeekableReader, header: _WavHeader, block_bytes: int
) -> Iterator[bytes]:
    bytes_per_s = header.format.rate_hz * header.format.frame_bytes
    position, end, is_size_known = 0, header.size, not _is_placeholder(header.size)
    while True:
        while position < end and (buffer := source.read(min(block_bytes, end - position))):
            position += len(buffer)
            yield buffer
        if position < end:
            if is_size_known:
                raise make_truncation_error(position / bytes_per_s, end / bytes_per_s)
            return
        lookahead = source.peek(_LOOK_AHEAD_BYTES)
        if is_wav(lookahead):  # files joined by `cat`, or arecord starting again at its limit
            next_header = _read_header(source)
            if next_header is None or next_header.format != header.format:
                raise IncompleteAudioError(f"changes its format at {position / bytes_per_s:.1f} s")
            end, is_size_known = end + next_header.size, not _is_placeholder(next_header.size)
        elif _is_metadata(lookahead) or (end % 2 and _is_metadata(lookahead[1:])):
            return
        else:  # the length is stale, or has overflowed
            end, is_size_known = end + (1 << 32), False


def _decode_buffers(
    parts: Iterator[bytes | MissingFrames], layout: _Format
) -> Iterator[Array | MissingFrames]:
    remainder = b""
    for part in parts:
        if isinstance(part, MissingFrames):
            yield part
            continue
        raw = remainder + part
        aligned_size = len(raw) - len(raw) % layout.frame_bytes
        remainder = raw[aligned_size:]
        if aligned_size:
            yield _convert_to_float(raw[:aligned_size], layout).reshape(-1, layout.channels)


def _convert_to_float(raw: bytes, layout: _Format) -> Array:
    # The common subtypes need only a cast, which is several times faster than libsndfile from
    # memory.
    if layout.subtype == "PCM_16":
        return np.frombuffer(raw, "<i2") * np.float32(2**-15)
    if layout.subtype in ("FLOAT", "DOUBLE"):
        floats = np.frombuffer(raw, f"<f{layout.frame_bytes // layout.channels}")
        return sanitise_samples(floats).astype(np.float32)
    raw_format = {"subtype": layout.subtype, "channels": 1, "samplerate": layout.rate_hz}
    samples, _ = soundfile.read(
        io.BytesIO(raw), dtype="float32", format="RAW", endian="LITTLE", **raw_format
    )
    return samples
