"""A recording of any length, downsampled to the resolution of a plot."""

import numpy as np

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.model.features.base import SlidingWindows

_FRAME = 512
_HOP = 256
_WINDOW = np.hanning(_FRAME).astype(np.float32)
_WINDOW *= 2 / _WINDOW.sum()  # a full-scale sine peaks at 0 dB
_MIN_POWER = 1e-12


def _power_to_db(power: Array) -> Array:
    return 10 * np.log10(np.maximum(power, _MIN_POWER))


class Overview:
    """A spectrogram and each microphone's level, in at most `2 * columns` time bins.

    When all columns are used, pairs are merged, so memory does not grow with the recording.
    """

    def __init__(self, columns: int) -> None:
        self._windows = SlidingWindows(_FRAME, _HOP)
        self._power = np.zeros((2 * columns, _FRAME // 2 + 1), np.float32)  # sums over frames
        self._peaks = np.zeros((2 * columns, 0), np.float32)
        self._frame_count = 0
        self._frames_per_column = 1
        self._sample_count = 0

    def push(self, samples: Array) -> None:
        """Takes the next block, shaped (microphones, samples)."""
        if not self._sample_count:
            self._peaks = np.zeros((len(self._power), len(samples)), np.float32)
        self._sample_count += samples.shape[1]
        frames = self._windows(samples)
        frame_count = frames.shape[1]
        if not frame_count:
            return
        while self._frame_count + frame_count > len(self._power) * self._frames_per_column:
            self._merge_neighbours()
        levels = np.einsum("mfs,mfs->fm", frames, frames) / _FRAME - frames.mean(2).T ** 2
        # The loudest microphone alone: a mix of distant microphones would be comb-filtered.
        loudest = frames[levels.argmax(1), np.arange(frame_count)]
        spectra = np.fft.rfft((loudest - loudest.mean(1, keepdims=True)) * _WINDOW)
        column_of_frame = (self._frame_count + np.arange(frame_count)) // self._frames_per_column
        columns, starts = np.unique(column_of_frame, return_index=True)
        self._power[columns] += np.add.reduceat(spectra.real**2 + spectra.imag**2, starts)
        self._peaks[columns] = np.maximum(self._peaks[columns], np.maximum.reduceat(levels, starts))
        self._frame_count += frame_count

    def _merge_neighbours(self) -> None:
        for table, merge in (self._power, np.add), (self._peaks, np.maximum):
            half = len(table) // 2
            table[:half] = merge(table[::2], table[1::2])
            table[half:] = 0
        self._frames_per_column *= 2

    def _get_frame_edges(self) -> Array:
        return np.append(
            np.arange(0, self._frame_count, self._frames_per_column), self._frame_count
        )

    @property
    def duration_s(self) -> float:
        return self._sample_count / RATE_HZ

    def get_edges_s(self) -> Array:
        """Where each column begins, and where the last one ends."""
        return (self._get_frame_edges() * _HOP + (_FRAME - _HOP) / 2) / RATE_HZ

    def get_frequencies_hz(self) -> Array:
        return np.fft.rfftfreq(_FRAME, 1 / RATE_HZ)

    def get_spectrogram_db(self) -> Array:
        """(frequencies, columns): the mean power in each column."""
        counts = np.diff(self._get_frame_edges())
        return _power_to_db(self._power[: len(counts)].T / counts)

    def get_levels_db(self) -> Array:
        """(microphones, columns): the loudest frame in each column."""
        return _power_to_db(self._peaks[: len(self._get_frame_edges()) - 1].T)
