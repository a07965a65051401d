"""The noise floor of a room, estimated from the blocks with no active segment."""

import numpy as np

from streamfuse.audio.bands import BAND_COUNT, BLOCK_FRAMES, FRAME_SAMPLES, SILENT_POWER
from streamfuse.conventions import Array

_HISTORY_BLOCKS = 32
_FLOOR_RANK = 23  # above the median, so that an intermittent band has less weight
_SAMPLE_BLOCKS = 3
_SOUND_RATIO = 10
_DYNAMIC_RANGE = 1e-5  # of the strongest band: empty bands of band-limited audio must not trigger


class NoiseFloor:
    """Each microphone's typical band power, and a sample of its background as audio."""

    def __init__(self, microphone_count: int) -> None:
        self.is_initialised = np.zeros(microphone_count, bool)
        self.power = np.tile(SILENT_POWER, (microphone_count, 1))
        self._history = np.zeros((microphone_count, BAND_COUNT, _HISTORY_BLOCKS), np.float32)
        self._sample = np.zeros(
            (microphone_count, _SAMPLE_BLOCKS, BLOCK_FRAMES * FRAME_SAMPLES), np.float32
        )
        self._block_count = self._sampled_block_count = 0

    @property
    def sample(self) -> Array:
        return self._sample.reshape(len(self._sample), -1)

    @property
    def is_silence(self) -> Array:
        """Which microphones have digital silence as their background."""
        return (self.power <= SILENT_POWER).all(axis=1)

    def add(self, blocks: Array, audio: Array, quiet_indices: list[int]) -> None:
        """Updates the estimate from the `quiet_indices` of (microphones, blocks, BAND_COUNT)."""
        for index in quiet_indices:
            self._history[:, :, self._block_count % _HISTORY_BLOCKS] = blocks[:, index]
            self._block_count += 1
        self._sample[:, self._sampled_block_count % _SAMPLE_BLOCKS] = audio[:, quiet_indices[0]]
        self._sampled_block_count += 1
        self._update_power()

    def reset_channels(self, channel_mask: Array, blocks: Array, audio: Array) -> None:
        """Reinitialises the channels in `channel_mask` from their lowest-power blocks."""
        for microphone in np.flatnonzero(channel_mask):
            order = np.argsort(np.log(blocks[microphone] + SILENT_POWER).sum(axis=1))
            quiet_indices = order[: max(_SAMPLE_BLOCKS, len(order) * 3 // 8)]
            # These blocks may still contain a sound if the quiet interval was short.
            power_ratios = (
                blocks[microphone, quiet_indices]
                / (blocks[microphone, quiet_indices[0]] + SILENT_POWER)
            ).mean(1)
            quiet_indices = quiet_indices[power_ratios < _SOUND_RATIO]
            self._history[microphone] = blocks[
                microphone, np.resize(quiet_indices, _HISTORY_BLOCKS)
            ].T
            self._sample[microphone] = audio[microphone, np.resize(quiet_indices, _SAMPLE_BLOCKS)]
        self.is_initialised |= channel_mask
        self._update_power()

    def _update_power(self) -> None:
        floor_power = np.sort(self._history)[:, :, _FLOOR_RANK]
        min_power = np.maximum(
            floor_power.max(axis=1, keepdims=True) * _DYNAMIC_RANGE, SILENT_POWER
        )
        self.power = np.maximum(floor_power, min_power)
