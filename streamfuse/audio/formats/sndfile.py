"""FLAC, Ogg, AIFF and similar formats through libsndfile, which decodes them fastest."""

import os
from collections.abc import Generator
from contextlib import ExitStack, closing
from io import FileIO

import numpy as np
import soundfile

from streamfuse.audio.formats.base import (
    DecodedAudio,
    MissingFrames,
    Seek,
    compute_chunk_frames,
    make_corruption_error,
    make_truncation_error,
    read_at,
)
from streamfuse.audio.samples import sanitise_samples
from streamfuse.conventions import Array

# Not MP3: libsndfile stops at a guessed length, and its decoder prints to the terminal.
SIGNATURES = (b"fLaC", b"OggS", b"FORM", b"RIFF", b"RIFX", b"riff", b".snd", b"caff", b"NIST")
_UNKNOWN_FRAMES = 1 << 62
_FIRST_SKIP_FRAMES = 4096
_MAX_SKIP_DOUBLINGS = 12
_OGG_TAIL_BYTES = 1 << 16  # holds the start of the longest possible page
_PLACEHOLDER_BYTES = 0x7F00_0000  # a writer that does not know the length declares more than this


class _SequentialSoundFile(soundfile.SoundFile):
    start_frame = 0

    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which makes FLAC and Vorbis 15% slower.
        return False


def open_sndfile(
    file: FileIO, block_s: float, cleanup: ExitStack, seek: Seek | None = None
) -> DecodedAudio | None:
    """None if libsndfile cannot read all of the file."""
    header = read_at(file, 0, 24)
    size = os.fstat(file.fileno()).st_size
    is_truncated = size + 8 < _get_declared_size(header) < _PLACEHOLDER_BYTES
    if header.startswith(b"OggS"):
        serial, is_complete = _read_last_ogg_page(file)
        if serial not in (None, header[14:18]):
            return None  # chained streams, of which it would read only the first
        is_truncated = not is_complete
    if (reader := _open_at(file, 0)) is None:
        return None
    if seek:
        reader.close()
        reader = _open_at(file, int(seek.position_s * reader.samplerate)) or _open_at(file, 0)
        if reader is None:
            return None
    cleanup.enter_context(reader)
    duration_s = reader.frames / reader.samplerate if reader.frames < _UNKNOWN_FRAMES else None
    chunks = cleanup.enter_context(closing(_read_chunks(file, reader, block_s, is_truncated)))
    return DecodedAudio(reader.samplerate, reader.channels, duration_s, chunks)


def _get_declared_size(header: bytes) -> int:
    """The file's length by its header, or 0. libsndfile silently reads a shorter file as whole."""
    match header[:4]:
        case b"FORM" | b"RIFX":
            return 8 + int.from_bytes(header[4:8], "big")
        case b"RIFF":
            return 8 + int.from_bytes(header[4:8], "little")
        case b"riff":  # Wave64
            return int.from_bytes(header[16:24], "little")
        case b".snd":
            return int.from_bytes(header[4:8], "big") + int.from_bytes(header[8:12], "big")
    return 0


def _read_last_ogg_page(file: FileIO) -> tuple[bytes | None, bool]:
    """The serial number of its stream, and whether the page is complete."""
    size = os.fstat(file.fileno()).st_size
    tail = read_at(file, max(0, size - _OGG_TAIL_BYTES), _OGG_TAIL_BYTES)
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if len(page) < 27 or not page.startswith(b"OggS"):
        return None, False
    body_offset = 27 + page[26]
    return page[14:18], len(page) >= body_offset + sum(page[27:body_offset])


def _open_at(file: FileIO, frame: int) -> _SequentialSoundFile | None:
    file.seek(0)
    reader = None
    try:
        # A duplicate descriptor: libsndfile closes it on failure, even with `closefd=False`.
        reader = _SequentialSoundFile(os.dup(file.fileno()))
        if frame:
            reader.start_frame = reader.seek(frame)
    except soundfile.SoundFileError:
        if reader is not None:
            reader.close()
        return None
    return reader


def _reopen_after_damage(file: FileIO, frame: int, frames: int) -> _SequentialSoundFile | None:
    """A new reader, shortly after `frame`: a reader never recovers from a decoding error."""
    for doubling in range(_MAX_SKIP_DOUBLINGS):
        if (target := frame + (_FIRST_SKIP_FRAMES << doubling)) >= frames:
            break
        if (reader := _open_at(file, target)) is not None:
            return reader
    return None


def _read_chunks(
    file: FileIO, reader: _SequentialSoundFile, block_s: float, is_truncated: bool
) -> Generator[Array | MissingFrames, None, None]:
    rate_hz, total_frames = reader.samplerate, reader.frames
    chunk_length = compute_chunk_frames(block_s, rate_hz, reader.channels)
    is_pcm = reader.subtype.startswith("PCM")
    position, damaged_frame, failed = reader.start_frame, None, False
    try:
        if position:
            yield MissingFrames(position)
        while position < total_frames:
            frames = np.empty(
                (min(chunk_length, total_frames - position), reader.channels), np.float32
            )
            try:
                frames = reader.read(out=frames)
            except soundfile.SoundFileError:
                frames, failed = frames[: max(0, reader.tell() - position)], True
            if len(frames):
                position += len(frames)
                yield frames if is_pcm else sanitise_samples(frames)
            if (
                failed
                and (resumed := _reopen_after_damage(file, position, total_frames)) is not None
            ):
                reader.close()
                reader, failed = resumed, False
                damaged_frame = position if damaged_frame is None else damaged_frame
                yield MissingFrames(reader.tell() - position)
                position = reader.tell()
            elif failed or not len(frames):
                break
    finally:
        reader.close()
    is_length_known = total_frames < _UNKNOWN_FRAMES and not is_truncated
    if is_truncated or (position < total_frames and (is_length_known or failed)):
        raise make_truncation_error(
            position / rate_hz, total_frames / rate_hz if is_length_known else None
        )
    if damaged_frame is not None or failed:
        raise make_corruption_error(
            (position if damaged_frame is None else damaged_frame) / rate_hz
        )
