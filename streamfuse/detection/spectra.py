"""The spectra of all channels of a room, computed once for the detectors that share them."""

from collections.abc import Sequence

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, FRAME_SAMPLES
from streamfuse.conventions import Array
from streamfuse.detection.segmentation.segmenter import Segmenter
from streamfuse.detection.spatial.analyzer import SpatialAnalyzer
from streamfuse.detection.spatial.layout import MicrophoneLayout
from streamfuse.detection.spatial.zones import Zone
from streamfuse.model.detector.spectrum import SAMPLES_PER_OUTPUT, compute_stft, stft_to_power

_WEIGHT_STEPS = 8  # the mixing weights are constant for this long, so the spectra can run ahead
# More would not fit in the processor's cache.
MAX_RUN_FRAMES = _WEIGHT_STEPS * ANALYSIS_BLOCK_FRAMES


class RoomSpectra:
    def __init__(self, channel_count: int) -> None:
        run_frames = max(ANALYSIS_BLOCK_FRAMES, MAX_RUN_FRAMES >> (channel_count - 1).bit_length())
        self._run_samples = run_frames * FRAME_SAMPLES
        self._sample_count = 0
        self._pending = [np.zeros((channel_count, FRAME_SAMPLES), np.float32)]
        self._pending_count = 0  # samples, without the frame of context
        self._channel_power: list[Array] = []
        self._weights = np.full((channel_count, 1, 1), 1 / channel_count, np.float32)
        self.spatial: SpatialAnalyzer | None = None

    def set_spatial_layout(self, layout: MicrophoneLayout, zones: Sequence[Zone]) -> None:
        first_frame = (self._sample_count - self._pending_count) // FRAME_SAMPLES
        is_needed = layout.positions_m is not None or zones
        self.spatial = SpatialAnalyzer(layout, zones, first_frame) if is_needed else None

    def take_run(self, samples: Array) -> Array:
        """Stores and returns the start of `samples`, up to the end of the current run."""
        run = samples[:, : self._run_samples - self._sample_count % self._run_samples]
        self._pending.append(run.astype(np.float32))
        self._sample_count += run.shape[1]
        self._pending_count += run.shape[1]
        return run

    def compute_mixed_power(self) -> Array | None:
        """(frames, bins) of the stored samples, for a whole number of detector outputs."""
        sample_count = self._pending_count // SAMPLES_PER_OUTPUT * SAMPLES_PER_OUTPUT
        if not sample_count:
            return None
        samples = np.concatenate(self._pending, axis=1)
        self._pending = [samples[:, sample_count:]]
        self._pending_count -= sample_count
        spectrum = compute_stft(samples[:, : sample_count + FRAME_SAMPLES])
        self._channel_power.append(power := stft_to_power(spectrum))
        if self.spatial:
            return self.spatial.push_spectrum(spectrum, power * self._weights)
        return power[0] if len(power) == 1 else (power * self._weights).sum(axis=0)

    def pop_step_power(self) -> Array:
        """(channels, frames, bins) of the oldest step."""
        blocks = self._channel_power
        power = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
        self._channel_power = [power[:, ANALYSIS_BLOCK_FRAMES:]]
        return power[:, :ANALYSIS_BLOCK_FRAMES]

    def update_weights(self, segmenter: Segmenter) -> None:
        """Weighs each channel by its reliability over its noise floor. Call it after each step."""
        if len(self._weights) == 1 or segmenter.bands.end % (_WEIGHT_STEPS * ANALYSIS_BLOCK_FRAMES):
            return
        log_floor, has_floor = np.log(segmenter.floor.power).mean(1), segmenter.floor.is_initialised
        if has_floor.any():
            log_floor[~has_floor] = log_floor[has_floor].mean()
        reliability = segmenter.health.compute_reliability(np.ones(len(log_floor)))
        if self.spatial:
            self.spatial.usable = reliability == reliability.max()
        weights = reliability**3 * np.exp(-log_floor)
        self._weights = (weights / weights.sum()).astype(np.float32)[:, None, None]
