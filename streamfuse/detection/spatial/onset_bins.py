"""The time-frequency bins in which a sound begins. There the direct path dominates."""

from functools import cache
from typing import NamedTuple

import numpy as np

from streamfuse.conventions import Array

BAND = slice(3, 243)  # 94 to 7,560 Hz
BAND_BIN_COUNT = BAND.stop - BAND.start
FRAME_STRIDE = 2  # the frames that are analysed do not overlap
MIN_POWER = 1e-16  # of a bin: below the quantisation noise of 16-bit audio

_ONSET_POWER_RATIO = 3.0
_MAX_CHANNEL_POWER_RATIO = 20.0  # 13 dB from the array's median


class OnsetBins(NamedTuple):
    """A sparse set of bins, in order of frequency."""

    frequency_indices: Array  # (bins,) into `BAND`
    vectors: Array  # (bins, channels) complex; zero for a channel that is left out
    power: Array  # (bins,) summed over the channels
    onset_power: Array  # (bins,)
    usable: Array  # (channels,) bool

    def compute_products(self) -> Array:
        """(bins, pairs): the entries of each bin's outer product at `get_pair_indices`."""
        first, second = get_pair_indices(len(self.usable))
        return self.vectors.take(first, axis=1) * self.vectors.conj().take(second, axis=1)

    def add_by_frequency(self, totals: Array, values: Array) -> None:
        """Adds each bin's row of `values` to the row of `totals` for its frequency."""
        frequency_indices, starts = np.unique(self.frequency_indices, return_index=True)
        totals[frequency_indices] += np.add.reduceat(values, starts)


@cache
def get_pair_indices(channel_count: int) -> tuple[Array, Array]:
    """The upper triangle of a covariance matrix: first its diagonal, then the other entries."""
    diagonal, (first, second) = np.arange(channel_count), np.triu_indices(channel_count, 1)
    return np.concatenate([diagonal, first]), np.concatenate([diagonal, second])


def compute_power(spectrum: Array) -> Array:
    return np.square(np.abs(spectrum))


def compute_onset_power(power: Array, background_power: Array) -> Array:
    """The excess over both the background and the previous frame. The first frame is context."""
    threshold = np.maximum(power[..., :-1, :], np.maximum(background_power, MIN_POWER))
    return np.maximum(power[..., 1:, :] - _ONSET_POWER_RATIO * threshold, 0)


def exclude_outliers(channel_power: Array, usable: Array) -> Array:
    """`usable` without the channels of an array that are far quieter or louder than the others."""
    ordered = np.sort(channel_power[usable])
    if not len(ordered):
        return usable
    ratios = channel_power / max(ordered[len(ordered) // 2], MIN_POWER)
    return usable & (ratios > 1 / _MAX_CHANNEL_POWER_RATIO) & (ratios < _MAX_CHANNEL_POWER_RATIO)


def select_onset_bins(spectrum: Array, background_power: Array, usable: Array) -> OnsetBins | None:
    """`spectrum` holds every `FRAME_STRIDE`th frame in `BAND`, and one before them as context.

    `background_power` is (channels, bins). Returns None with no onset or under two channels.
    """
    power = compute_power(spectrum)[usable].sum(axis=0)
    onset_power = compute_onset_power(power, background_power[usable].sum(axis=0))
    frequency_indices, frame_indices = np.nonzero(onset_power.T > 0)
    if not len(frame_indices):
        return None
    vectors = spectrum[:, frame_indices + 1, frequency_indices].T
    # A dead microphone that still gives noise differs from the others only during a sound.
    usable = exclude_outliers(compute_power(vectors).sum(axis=0), usable)
    if usable.sum() < 2:
        return None
    return OnsetBins(
        frequency_indices,
        np.multiply(vectors, usable, order="C"),
        power[frame_indices + 1, frequency_indices],
        onset_power[frame_indices, frequency_indices],
        usable,
    )


def sum_onset_magnitudes(spectrum: Array, background_power: Array) -> Array:
    """(channels, bins). Each channel has its own onsets, so a delay between devices cancels."""
    return np.sqrt(compute_onset_power(compute_power(spectrum), background_power[:, None])).sum(1)
