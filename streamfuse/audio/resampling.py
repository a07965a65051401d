"""Streaming sample-rate conversion for recordings."""

import math

import numpy as np
import soxr

from streamfuse.conventions import Array

_PADDING_S = 0.03  # longer than the filter's impulse response


class Resampler:
    """Input and output are (frames, channels).

    Both ends are padded by repeating the edge frame. Zero padding would turn a DC offset into a
    click.
    """

    def __init__(self, from_hz: int, to_hz: int, channels: int) -> None:
        common_hz = math.gcd(from_hz, to_hz)
        periods = math.ceil(_PADDING_S * common_hz)  # an integer padding at both rates
        self._padding_frames = periods * from_hz // common_hz
        self._skip_frames = periods * to_hz // common_hz
        self._stream = soxr.ResampleStream(from_hz, to_hz, channels)
        self._ratio = to_hz / from_hz
        self._last_frame = np.zeros((0, channels), np.float32)
        self._input_count = self._output_count = 0

    def push(self, frames: Array) -> Array:
        started, self._last_frame = len(self._last_frame), frames[-1:]
        self._input_count += len(frames)
        if not started:
            frames = np.concatenate([frames[:1].repeat(self._padding_frames, axis=0), frames])
        return self._trim_padding(self._stream.resample_chunk(frames))

    def finish(self) -> Array:
        padding = self._last_frame.repeat(self._padding_frames, axis=0)
        return self._trim_padding(self._stream.resample_chunk(padding, last=True))

    def _trim_padding(self, frames: Array) -> Array:
        retained = frames[self._skip_frames :][
            : round(self._input_count * self._ratio) - self._output_count
        ]
        self._skip_frames = max(0, self._skip_frames - len(frames))
        self._output_count += len(retained)
        return retained
