"""Detects faults in each microphone's signal, and derives the channel's reliability."""

from typing import Literal

import numpy as np

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import RATE_HZ, Array

State = Literal["ok", "silent", "humming", "crackling", "clipping"]

_HUMMING_RELIABILITY, _CRACKLING_RELIABILITY = 0.3, 0.1
_HUM_FFT_SIZE = 4096
_HUM_INTER_CHANNEL_RATIO = 10
_HUM_RATIO_LIMITS = (5, 40)  # of the power in mains harmonics to the remaining power
_HUM_INTERVAL_BLOCKS = 16
_HUM_PEAK_DECAY = 0.9
_CLICK_DECAY = 0.95  # per analysis block
_SPIKE_RATIO = 8  # times the frames on either side
_CRACKLING_CLICKS = 2.5
_CLIPPING_HOLD_BLOCKS = 10

_HUM_WINDOW = np.hanning(_HUM_FFT_SIZE).astype(np.float32)
_HUM_BINS_HZ = np.fft.rfftfreq(_HUM_FFT_SIZE, 1 / RATE_HZ)[:, None]
_MAINS_HZ = np.array([50, 60])
_MAINS_BINS = (np.abs((_HUM_BINS_HZ + _MAINS_HZ / 2) % _MAINS_HZ - _MAINS_HZ / 2) < 5) & (
    (_HUM_BINS_HZ > 40) & (_HUM_BINS_HZ < 1000)
)


class SignalFaultDetector:
    def __init__(self, microphone_count: int) -> None:
        self.silent = np.zeros(microphone_count, bool)
        self.crackling = np.zeros(microphone_count, bool)
        self._humming = np.zeros(microphone_count, bool)
        self._hum_peaks = np.zeros(microphone_count)
        self._clicks = np.zeros(microphone_count)
        self._clipped_until_block = np.zeros(microphone_count, int)
        self._block_count = 0

    def get_states(self) -> list[State]:
        faults: dict[State, Array] = {
            "silent": self.silent,
            "crackling": self.crackling,
            "humming": self._humming,
            "clipping": self._clipped_until_block > self._block_count,
        }
        return [
            next((state for state, is_active in faults.items() if is_active[microphone]), "ok")
            for microphone in range(len(self.silent))
        ]

    def compute_reliability(self, has_floor: Array) -> Array:
        """From 0 to 1. A gated microphone has a floor of silence, and so remains usable."""
        reliability = np.where(self._humming, _HUMMING_RELIABILITY, 1.0)
        return np.where(self.crackling, _CRACKLING_RELIABILITY, reliability) * has_floor

    def update_faults(self, audio: Array, scores: Array, background: Array) -> None:
        """Updates the faults from one analysis block's audio and scores, and `background`."""
        if self._block_count % _HUM_INTERVAL_BLOCKS == 0:
            self._detect_hum(background)
        self._block_count += 1
        self._clicks *= _CLICK_DECAY
        if scores.max() < _SPIKE_RATIO and not self.crackling.any():
            return
        spikes = scores[:, 1:-1] > _SPIKE_RATIO * np.maximum(scores[:, :-2], scores[:, 2:])
        for microphone, frame in zip(*spikes.nonzero(), strict=True):
            # An acoustic impulse lasts milliseconds; an electrical click lasts one or two samples.
            samples = audio[microphone, (frame + 1) * FRAME_SAMPLES : (frame + 2) * FRAME_SAMPLES]
            squared_differences = np.square(samples[1:] - samples[:-1])
            self._clicks[microphone] += squared_differences.max() > 0.25 * squared_differences.sum()
        self.crackling = self._clicks > np.where(self.crackling, 0.5, _CRACKLING_CLICKS)

    def _detect_hum(self, background: Array) -> None:
        blocks = background.reshape(len(background), -1, _HUM_FFT_SIZE)
        power = np.abs(np.fft.rfft(blocks * _HUM_WINDOW, norm="forward")) ** 2
        mains = (power @ _MAINS_BINS).max(axis=2)
        ratios = mains / (power[..., 3:].sum(axis=2) - mains + 1e-20)
        # A tone on every channel, even intermittently, is acoustic unless its ratio exceeds the
        # upper limit. Electrical hum is present in every block.
        self._hum_peaks = np.maximum(_HUM_PEAK_DECAY * self._hum_peaks, ratios.max(axis=1))
        active_peaks = self._hum_peaks[~self.silent]
        limit = np.clip(
            _HUM_INTER_CHANNEL_RATIO * active_peaks.min(initial=np.inf), *_HUM_RATIO_LIMITS
        )
        self._humming = ratios.min(axis=1) > np.where(self._humming, limit / 3, limit)

    def compute_clipping_weights(self, audio: Array) -> Array:
        """A weight per channel: 1 without clipping, towards 0 as the clipped fraction rises."""
        clipped_counts = np.zeros(len(audio))
        for microphone, samples in enumerate(audio):
            magnitude = np.abs(samples)
            peak = magnitude.max()
            # Resampling adds ripple to a full-scale plateau; a lower one is detected only if flat.
            at_peak = magnitude >= (0.98 if peak > 0.98 else max(peak * 0.9999, 1e-3))
            clipped_counts[microphone] = np.count_nonzero(at_peak[1:] & at_peak[:-1])
        clipped_fraction = clipped_counts / audio.shape[1]
        self._clipped_until_block[clipped_fraction > 1e-3] = (
            self._block_count + _CLIPPING_HOLD_BLOCKS
        )
        return 1 / (1 + clipped_fraction / 3e-3)
