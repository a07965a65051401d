"""Each minute's A-weighted equivalent level and Fast maximum, as IEC 61672-1 defines them.

One microphone is filtered in each chunk, so the cost hardly grows with the microphone count. Its
energy is scaled to the mean of the most reliable microphones by the ratio of their band powers.
"""

from collections import deque

import numpy as np

from streamfuse.audio import a_weighting
from streamfuse.audio.bands import CENTRES_HZ, FRAME_SAMPLES, frames_to_seconds, power_to_db
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.detection.results import MinuteLevel
from streamfuse.detection.segmentation.segmenter import Segmenter

_CHUNK_FRAMES, _MINUTE_FRAMES = 250, 3750  # a minute is a whole number of chunks
_FRAME_BLOCKS = FRAME_SAMPLES // a_weighting.BLOCK_SAMPLES
_FAST_TIME_CONSTANT_S = 0.125
_BAND_WEIGHTS = a_weighting.compute_power_gain(CENTRES_HZ).astype(np.float32)
# The Fast weighting's decay after 1, 2, ... blocks of a chunk.
_BLOCK_DECAY = np.exp(-a_weighting.BLOCK_SAMPLES / RATE_HZ / _FAST_TIME_CONSTANT_S)
_FAST_DECAY = _BLOCK_DECAY ** np.arange(1, _CHUNK_FRAMES * _FRAME_BLOCKS + 1)


class LevelMeter:
    """Measures fixed chunks, so the result is independent of the timing of the calls."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self._minute_frame = self._end_frame = 0
        self._fast_power = self._max_fast_power = self._power_sum = 0.0
        self._minutes: deque[MinuteLevel] = deque(maxlen=24 * 60)

    def measure_pending(self, last: bool = False) -> None:
        """Call it at least every 4 steps, and with `last` at the end of the stream."""
        while self._segmenter.bands.end - self._end_frame >= (1 if last else _CHUNK_FRAMES):
            start_frame = self._end_frame
            self._end_frame = min(start_frame + _CHUNK_FRAMES, self._segmenter.bands.end)
            power = _measure_block_power(self._segmenter, start_frame, self._end_frame)
            decay = _FAST_DECAY[: len(power)]  # gives the one-pole recursion in closed form
            fast_power = (self._fast_power + (1 - _BLOCK_DECAY) * (power / decay).cumsum()) * decay
            self._fast_power = fast_power[-1]
            self._max_fast_power = max(self._max_fast_power, fast_power.max())
            self._power_sum += float(power.sum()) / _FRAME_BLOCKS
            if self._end_frame % _MINUTE_FRAMES == 0:
                self._close_minute()
        if last and frames_to_seconds(self._end_frame - self._minute_frame) > _FAST_TIME_CONSTANT_S:
            self._close_minute()

    def pop_minutes(self) -> list[MinuteLevel]:
        return [self._minutes.popleft() for _ in range(len(self._minutes))]

    def _close_minute(self) -> None:
        frame_count = self._end_frame - self._minute_frame
        levels_db = power_to_db(np.array([self._power_sum / frame_count, self._max_fast_power]))
        start_s, duration_s = map(frames_to_seconds, (self._minute_frame, frame_count))
        self._minutes.append(MinuteLevel(start_s, duration_s, *levels_db.round(1).tolist()))
        self._minute_frame, self._power_sum, self._max_fast_power = self._end_frame, 0.0, 0.0


def _measure_block_power(segmenter: Segmenter, start_frame: int, end_frame: int) -> Array:
    reliability = segmenter.health.compute_reliability(~segmenter.health.silent)
    channels = np.flatnonzero(reliability == reliability.max())
    powers = (segmenter.bands.read(start_frame, end_frame) @ _BAND_WEIGHTS).sum(axis=1)[channels]
    gain = powers.mean() / powers.max() if powers.any() else 1.0
    warm_up_frames = min(start_frame, a_weighting.WARM_UP_SAMPLES // FRAME_SAMPLES)
    audio = segmenter.read_audio(start_frame - warm_up_frames, end_frame)
    power = a_weighting.compute_block_power(audio[channels[powers.argmax()]].copy())
    return gain * power[warm_up_frames * _FRAME_BLOCKS :]
