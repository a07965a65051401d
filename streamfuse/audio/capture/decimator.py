"""Integer decimation of a device's rate, before the variable-rate resampler.

soxr's variable-rate resampler, which follows a device's drift, costs four times as much once the
ratio passes 2. Its fixed-rate one is cheap, but delays samples by up to 37 ms.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from streamfuse.conventions import Array

_MIN_RATE_HZ = 22_050
# A Kaiser window for 90 dB. It only has to attenuate frequencies that would alias into the output
# band.
_HALF_TAPS_PER_FACTOR, _KAISER_BETA = 11, 9.0
_BLOCK_FRAMES = 32  # of output, from one matrix product: far cheaper than a sum for each frame


class Decimator:
    """Input and output are (frames, channels), and their first frames are aligned in time."""

    def __init__(self, rate_hz: int) -> None:
        self._factor = max(1, rate_hz // _MIN_RATE_HZ)
        self.rate_hz = rate_hz / self._factor
        self._half_length = _HALF_TAPS_PER_FACTOR * self._factor
        tap_offsets = np.arange(-self._half_length, self._half_length + 1)
        taps = np.sinc(tap_offsets / self._factor) * np.kaiser(len(tap_offsets), _KAISER_BETA)
        self._hop = _BLOCK_FRAMES * self._factor
        self._matrix = np.zeros((_BLOCK_FRAMES, self._hop - self._factor + len(taps)), np.float32)
        for index, row in enumerate(self._matrix):
            row[index * self._factor :][: len(taps)] = taps / taps.sum()
        self._buffer: Array | None = None

    def push(self, frames: Array) -> Array:
        if self._factor == 1:
            return frames
        if self._buffer is None:
            self._buffer = frames[:1].repeat(self._half_length, axis=0)
        frames = np.ascontiguousarray(np.concatenate([self._buffer, frames]))
        span, channel_count = self._matrix.shape[1], frames.shape[1]
        block_count = max(0, (len(frames) - span) // self._hop + 1)
        self._buffer = frames[block_count * self._hop :]
        strides = self._hop * frames.strides[0], *frames.strides
        blocks = as_strided(frames, (block_count, span, channel_count), strides)
        return (self._matrix @ blocks).reshape(-1, channel_count)
