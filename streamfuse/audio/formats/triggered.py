"""AudioMoth's triggered recordings (`T.WAV`): mono 16-bit WAV with the quiet intervals left out.

A marker of 256 samples replaces each interval. Its first 32 samples are the bits of the interval's
length in blocks of 256 samples, least significant first, as +1 and -1. The remainder is zero.
"""

import re
from collections.abc import Iterable, Iterator

from streamfuse.audio.formats.base import MissingFrames
from streamfuse.audio.source import IncompleteAudioError

_SAMPLE_BYTES = 2
_MARKER_FRAMES = 256
_MARKER_BYTES = _MARKER_FRAMES * _SAMPLE_BYTES
_LENGTH_BITS = 24  # of the 32: an expanded file has at most 4 GiB, so the others are clear
_LENGTH_BYTES = _LENGTH_BITS * _SAMPLE_BYTES
_LENGTH = re.compile(rb"(?:\x01\x00|\xff\xff)+")
_MARKER_SUFFIX = b"\xff\xff" * (32 - _LENGTH_BITS) + bytes(_MARKER_BYTES - 32 * _SAMPLE_BYTES)


def is_triggered(file_name: str, comment: bytes) -> bool:
    """Other files are not searched, since faint dither could resemble a marker."""
    return bool(
        re.search(r"[\dA-F]{6}T\.wav$", file_name, re.IGNORECASE)
        or re.search(rb"Recorded at \d\d:[^\0]{0,500}(threshold|trigger)", comment)
    )


def split_at_markers(buffers: Iterable[bytes]) -> Iterator[bytes | MissingFrames]:
    """The sample bytes between markers, and each marker's interval.

    The firmware aligns markers to 512 bytes in the file, but an editor that rewrites the header
    shifts them. So every sample position is searched.
    """
    pending = b""
    try:
        for buffer in buffers:
            pending += buffer
            consumed = index = 0
            while (index := pending.find(_MARKER_SUFFIX, index + 1)) >= 0:
                start = index - _LENGTH_BYTES
                if (
                    start >= consumed
                    and start % 2 == 0
                    and _LENGTH.fullmatch(pending, start, index)
                ):
                    bits = pending[start:index:_SAMPLE_BYTES]
                    block_count = sum(1 << bit for bit, value in enumerate(bits) if value == 1)
                    yield pending[consumed:start]
                    yield MissingFrames(max(block_count, 1) * _MARKER_FRAMES)
                    consumed = start + _MARKER_BYTES
            # The last bytes may be the beginning of a marker.
            end = max(consumed, len(pending) // 2 * 2 - _MARKER_BYTES)
            yield pending[consumed:end]
            pending = pending[end:]
    except IncompleteAudioError:
        yield pending
        raise
    yield pending


def count_expanded_frames(buffers: Iterable[bytes]) -> int:
    return sum(
        part.frames if isinstance(part, MissingFrames) else len(part) // _SAMPLE_BYTES
        for part in split_at_markers(buffers)
    )
