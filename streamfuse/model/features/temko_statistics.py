"""Temko's four statistics of an event, gathered in a fixed amount of memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features.base import Frames

BINS = 32
_LAG = 2
_MIN_RELATIVE_VARIANCE = 1e-10  # a variance under this fraction of the mean square is rounding


class Grid(NamedTuple):
    """The bins of a measure's histogram. Fixed bins are what lets histograms be added."""

    low: float
    high: float
    logarithmic: bool = False


class Sums(NamedTuple):
    frames: int
    values: Array  # (microphones, measures), as the next two
    squares: Array
    lagged: Array  # products of values two frames apart
    head: Array  # the first two frames, and the last two
    tail: Array
    histogram: Array  # (microphones, measures, BINS)


def _sum_products(first: Array, second: Array) -> Array:
    return np.einsum("mtd,mtd->md", first, second)


class EventStatistics:
    """Each measure's mean, then standard deviation, lag-2 autocorrelation and entropy (bits)."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self._logarithmic = np.flatnonzero([grid.logarithmic for grid in grids])
        low, high = np.array([np.log(g[:2]) if g.logarithmic else g[:2] for g in grids]).T
        self._low, self._bins_per_unit = low, BINS / (high - low)

    def summarise_chunk(self, frames: Frames) -> Sums:
        values = frames.values.astype(float)
        microphone_count, frame_count, measure_count = values.shape
        positions = values.copy()
        positions[..., self._logarithmic] = np.log(values[..., self._logarithmic] + 1e-30)
        bins = np.clip((positions - self._low) * self._bins_per_unit, 0, BINS - 1).astype(int)
        bins += BINS * np.arange(microphone_count * measure_count).reshape(
            microphone_count, 1, measure_count
        )
        histogram = np.bincount(bins.ravel(), minlength=microphone_count * measure_count * BINS)
        return Sums(
            frame_count,
            values.sum(1),
            _sum_products(values, values),
            _sum_products(values[:, :-_LAG], values[:, _LAG:]),
            values[:, :_LAG].copy(),
            values[:, -_LAG:].copy(),
            histogram.reshape(microphone_count, measure_count, BINS),
        )

    def merge(self, earlier: Sums, later: Sums) -> Sums:
        boundary = np.concatenate([earlier.tail, later.head], axis=1)
        return Sums(
            earlier.frames + later.frames,
            earlier.values + later.values,
            earlier.squares + later.squares,
            earlier.lagged + later.lagged + _sum_products(boundary[:, :-_LAG], boundary[:, _LAG:]),
            np.concatenate([earlier.head, later.head], axis=1)[:, :_LAG],
            np.concatenate([earlier.tail, later.tail], axis=1)[:, -_LAG:],
            earlier.histogram + later.histogram,
        )

    def finish(self, state: Sums) -> Array:
        mean = state.values / state.frames
        scatter = state.squares - mean * state.values
        varies = scatter > _MIN_RELATIVE_VARIANCE * state.squares
        paired = 2 * state.values - state.head.sum(1) - state.tail.sum(1)
        covariance = state.lagged - mean * paired + max(state.frames - _LAG, 0) * mean**2
        probabilities = state.histogram / state.frames
        statistics = [
            mean,
            np.sqrt(np.where(varies, scatter, 0) / state.frames),
            np.divide(covariance, scatter, out=np.zeros_like(mean), where=varies),
            -(probabilities * np.log2(np.where(probabilities > 0, probabilities, 1))).sum(-1),
        ]
        return np.concatenate(statistics, axis=1).astype(np.float32)
