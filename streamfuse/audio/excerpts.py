"""Reads a short interval of a recording of any length, by seeking."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np

from streamfuse.audio.formats.base import MissingFrames, Seek
from streamfuse.audio.formats.opening import open_audio
from streamfuse.audio.resampling import Resampler
from streamfuse.audio.source import IncompleteAudioError
from streamfuse.audio.source_files import SourceFile, verify_source_file
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.errors import StreamfuseError

_BLOCK_S = 2.0


def read_excerpt(files: Sequence[SourceFile], start_s: float, end_s: float) -> Array:
    """(channels, samples) at `RATE_HZ`, with zeros where the recording has a gap.

    Raises if one of the files that overlap the interval has moved or changed.
    """
    excerpt = None
    for file in files:
        overlap_start_s, overlap_end_s = (
            max(start_s, file.start_s),
            min(end_s, file.start_s + file.duration_s),
        )
        if overlap_start_s < overlap_end_s:
            verify_source_file(file)
            try:
                samples = _read_interval(
                    file, overlap_start_s - file.start_s, overlap_end_s - file.start_s
                )
            except (StreamfuseError, OSError) as error:
                raise StreamfuseError(f"cannot play {file.path}: {error}") from None
            if excerpt is None:
                excerpt = np.zeros((len(samples), round((end_s - start_s) * RATE_HZ)), np.float32)
            target = excerpt[:, round((overlap_start_s - start_s) * RATE_HZ) :][
                :, : samples.shape[1]
            ]
            target[:] = samples[:, : target.shape[1]]
    if excerpt is None or not excerpt.size:
        raise StreamfuseError(f"the recording has no audio at {start_s:.1f} s")
    return excerpt


def _read_interval(file: SourceFile, start_s: float, end_s: float) -> Array:
    with ExitStack() as cleanup:
        decoded = open_audio(file.path, _BLOCK_S, cleanup, Seek(start_s, file.duration_s))
        start_frame, end_frame = (round(time_s * decoded.rate_hz) for time_s in (start_s, end_s))
        frames = np.zeros((end_frame - start_frame, decoded.channels), np.float32)
        position = 0
        with suppress(IncompleteAudioError):  # the replay has reported the damage
            for chunk in decoded.chunks:
                if isinstance(chunk, MissingFrames):
                    position += chunk.frames
                else:
                    part = chunk[max(0, start_frame - position) : max(0, end_frame - position)]
                    frames[max(0, position - start_frame) :][: len(part)] = part
                    position += len(chunk)
                if position >= end_frame:
                    break
    if decoded.rate_hz == RATE_HZ:
        return frames.T
    resampler = Resampler(decoded.rate_hz, RATE_HZ, decoded.channels)
    return np.concatenate([resampler.push(frames), resampler.finish()]).T
