"""Learns a zone from audio in which only its source sounds."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.detection.spatial.layout import MicrophoneLayout
from streamfuse.detection.spatial.onset_bins import (
    BAND,
    BAND_BIN_COUNT,
    MIN_POWER,
    OnsetBins,
    compute_power,
    get_pair_indices,
    select_onset_bins,
    sum_onset_magnitudes,
)
from streamfuse.detection.spatial.zones import (
    LevelSignature,
    PhaseSignature,
    Zone,
    compute_relative_levels,
)
from streamfuse.errors import StreamfuseError
from streamfuse.model.detector.spectrum import FFT_SIZE

MIN_DURATION_S, MAX_DURATION_S = 5.0, 120.0

_WINDOW = np.hanning(FFT_SIZE + 1)[:-1].astype(np.float32)
_BLOCK_SAMPLES = 2 * RATE_HZ
_BACKGROUND_QUANTILE = 0.35
# An event may mismatch this many times as much as the zone's own audio does.
_MISMATCH_TOLERANCE = 1.5
_MIN_THRESHOLD, _MAX_THRESHOLD = 0.7, 0.88


class ZoneLearner:
    """Keeps onset bins and no audio. Alternate blocks form two folds, which validate each other."""

    def __init__(self, layout: MicrophoneLayout) -> None:
        if layout.channel_count < 2:
            raise StreamfuseError("a zone needs at least two microphones, but this input has one")
        self._layout = layout
        self._pending = np.zeros((layout.channel_count, 0), np.float32)
        self._sample_count = self._block_count = 0
        self._bins: tuple[list[OnsetBins], ...] = [], []
        self._magnitudes = np.zeros((2, layout.channel_count, BAND_BIN_COUNT))

    @property
    def duration_s(self) -> float:
        return self._sample_count / RATE_HZ

    def push_samples(self, samples: Array) -> None:
        """Takes (channels, samples). Audio beyond `MAX_DURATION_S` is not used."""
        samples = samples[:, : round(MAX_DURATION_S * RATE_HZ) - self._sample_count]
        self._sample_count += samples.shape[1]
        self._pending = np.concatenate([self._pending, samples], axis=1)
        while self._pending.shape[1] >= _BLOCK_SAMPLES:
            self._add_block(self._pending[:, :_BLOCK_SAMPLES])
            self._pending = self._pending[:, _BLOCK_SAMPLES:]

    def build_zone(self, name: str, other_zones: Sequence[Zone] = ()) -> Zone:
        """Raises `StreamfuseError` if the audio gives no signature, or that of another zone."""
        if self.duration_s < MIN_DURATION_S:
            raise StreamfuseError(
                f"a zone needs at least {MIN_DURATION_S:g} s of audio, not {self.duration_s:.1f} s"
            )
        magnitudes, all_bins = self._magnitudes.sum(axis=0), [*self._bins[0], *self._bins[1]]
        if len(silent := np.flatnonzero(~magnitudes.any(axis=1))):
            raise StreamfuseError(f"microphone {silent[0] + 1} is silent, so no zone was learnt")
        usable = np.ones(len(magnitudes), bool)
        phase = self._fit_validated_signature()
        fold_levels = LevelSignature(compute_relative_levels(self._magnitudes[0]))
        if not phase and fold_levels.score_match(self._magnitudes[1], usable) is None:
            raise StreamfuseError(
                "the audio has no source that these microphones can locate: play only the "
                "zone's source, at its usual volume or louder, and keep it in one position"
            )
        for other in other_zones:
            if phase and other.phase and phase.channels == other.phase.channels:
                is_similar = _measure_match(other.phase, all_bins) > other.phase.threshold
            else:
                is_similar = other.levels.score_match(magnitudes, usable) is not None
            if is_similar:
                raise StreamfuseError(
                    f"{name!r} is too similar to the zone {other.name!r}: these microphones "
                    "cannot tell them apart"
                )
        return Zone(name, LevelSignature(compute_relative_levels(magnitudes)), phase)

    def _add_block(self, samples: Array) -> None:
        fold, channels = self._block_count % 2, list(self._layout.array_channels)
        self._block_count += 1
        frames = sliding_window_view(samples, FFT_SIZE, axis=1)[:, ::FRAME_SAMPLES] * _WINDOW
        spectrum = np.fft.rfft(frames, norm="forward")[..., BAND].astype(np.complex64)
        background_power = np.quantile(compute_power(spectrum), _BACKGROUND_QUANTILE, axis=1)
        for strided in spectrum[:, ::2], spectrum[:, 1::2]:
            self._magnitudes[fold] += sum_onset_magnitudes(strided, background_power)
            usable = np.ones(len(channels), bool)
            if bins := select_onset_bins(strided[channels], background_power[channels], usable):
                self._bins[fold].append(bins)

    def _fit_validated_signature(self) -> PhaseSignature | None:
        """The threshold follows from how well each fold matches the signature of the other."""
        first_fold, second_fold = self._bins
        if not (first_fold and second_fold):
            return None
        self_match = np.mean(
            [
                _measure_match(self._fit_signature(training, 0.0), validation)
                for training, validation in [(first_fold, second_fold), (second_fold, first_fold)]
            ]
        )
        threshold = min(_MAX_THRESHOLD, 1 - _MISMATCH_TOLERANCE * (1 - float(self_match)))
        if threshold < _MIN_THRESHOLD:
            return None
        return self._fit_signature(first_fold + second_fold, threshold)

    def _fit_signature(self, blocks: list[OnsetBins], threshold: float) -> PhaseSignature:
        channel_count = len(self._layout.array_channels)
        first, second = get_pair_indices(channel_count)
        sums = np.zeros((BAND_BIN_COUNT, len(first)), complex)
        sums[:, :channel_count] = MIN_POWER  # a frequency with no onset gets the identity
        for bins in blocks:
            weights = np.sqrt(bins.onset_power) / bins.power
            bins.add_by_frequency(sums, bins.compute_products() * weights[:, None])
        sums /= sums[:, :channel_count].real.sum(axis=1, keepdims=True)
        covariance = np.zeros((BAND_BIN_COUNT, channel_count, channel_count), np.complex64)
        covariance[:, second, first], covariance[:, first, second] = sums.conj(), sums
        return PhaseSignature(self._layout.array_channels, covariance, threshold)


def _measure_match(signature: PhaseSignature, blocks: list[OnsetBins]) -> float:
    """The fraction of the onset power that matches."""
    matching = sum(signature.sum_matching_power(bins, bins.compute_products()) for bins in blocks)
    return matching / sum(float(bins.onset_power.sum()) for bins in blocks)
