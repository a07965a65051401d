"""Aggregators for any frame feature. Frames are weighted if the frame feature has weights."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features.base import Aggregator, Frames


def _get_weights(frames: Frames) -> Array:
    if frames.weights is None:
        return np.ones(frames.values.shape[:2], frames.values.dtype)
    return frames.weights


class Sequence:
    """The frames themselves, for classifiers that model their order or distribution."""

    def summarise_chunk(self, frames: Frames) -> Array:
        return frames.values

    def merge(self, earlier: Array, later: Array) -> Array:
        return np.concatenate([earlier, later], axis=1)

    def finish(self, state: Array) -> Array:
        return state


class Summary(Sequence):
    """Statistics of the whole frame sequence. It stores the frames, so they must be small."""

    def __init__(self, summarise: Callable[[Array], Array]) -> None:
        self._summarise = summarise

    def finish(self, state: Array) -> Array:
        return self._summarise(state)


class Histogram:
    """The square root of each code's relative frequency, within each of `group_count` groups."""

    def __init__(self, code_count: int, group_count: int = 1) -> None:
        self._codes, self._groups = code_count, group_count

    def summarise_chunk(self, frames: Frames) -> Array:
        cells = frames.cell_weights
        weights = [None] * len(frames.values) if cells is None else cells.reshape(len(cells), -1)
        rows = zip(frames.values, weights, strict=True)
        return np.array([np.bincount(codes.ravel(), w, self._codes) for codes, w in rows], float)

    def merge(self, earlier: Array, later: Array) -> Array:
        return earlier + later

    def finish(self, state: Array) -> Array:
        grouped = state.reshape(len(state), self._groups, -1)
        return np.sqrt(grouped / (grouped.sum(axis=2, keepdims=True) + 1e-30)).reshape(state.shape)


class WeightedScatter(NamedTuple):
    weight: Array  # (microphones, 1)
    mean: Array  # (microphones, dimensions)
    scatter: Array  # weighted sum of squared, or of outer, deviations from the mean


def _centre_frames(frames: Frames) -> tuple[Array, Array, Array, Array]:
    weights = _get_weights(frames)
    weight = weights.sum(axis=1, keepdims=True)
    mean = (weights[:, None] @ frames.values)[:, 0] / weight
    return weights, weight, mean, frames.values - mean[:, None]


def _merge_scatter(earlier: WeightedScatter, later: WeightedScatter) -> WeightedScatter:
    weight = earlier.weight + later.weight
    shift = later.mean - earlier.mean
    mean_update = shift * (later.weight / weight)
    weighted_update = mean_update * earlier.weight
    between = (
        weighted_update * shift
        if earlier.scatter.ndim == 2
        else weighted_update[:, :, None] * shift[:, None]
    )
    return WeightedScatter(
        weight, earlier.mean + mean_update, earlier.scatter + later.scatter + between
    )


class Moments:
    """Each dimension's mean, then each one's standard deviation."""

    def summarise_chunk(self, frames: Frames) -> WeightedScatter:
        weights, weight, mean, centred = _centre_frames(frames)
        return WeightedScatter(
            weight, mean, (weights[:, None] @ np.square(centred, out=centred))[:, 0]
        )

    def merge(self, earlier: WeightedScatter, later: WeightedScatter) -> WeightedScatter:
        return _merge_scatter(earlier, later)

    def finish(self, state: WeightedScatter) -> Array:
        return np.concatenate([state.mean, np.sqrt(state.scatter / state.weight)], axis=1)


class Peaks:
    """Mean, deviation and maximum of values that are never negative, as square roots."""

    def summarise_chunk(self, frames: Frames) -> tuple[WeightedScatter, Array]:
        return Moments().summarise_chunk(frames), frames.values.max(axis=1)

    def merge(
        self, earlier: tuple[WeightedScatter, Array], later: tuple[WeightedScatter, Array]
    ) -> tuple[WeightedScatter, Array]:
        return _merge_scatter(earlier[0], later[0]), np.maximum(earlier[1], later[1])

    def finish(self, state: tuple[WeightedScatter, Array]) -> Array:
        return np.sqrt(np.concatenate([Moments().finish(state[0]), state[1]], axis=1))


@cache
def _build_triangle_indices(size: int) -> tuple[Array, Array]:
    rows, columns = np.triu_indices(size)
    return rows * size + columns, np.where(rows == columns, 1, np.sqrt(2)).astype(np.float32)


class Covariance:
    """The matrix logarithm of the covariance, flattened so that distances are log-Euclidean.

    `shrinkage` times the mean variance is added to the diagonal, since a short sound has fewer
    frames than dimensions.
    """

    def __init__(self, shrinkage: float = 0.01) -> None:
        self._shrinkage = shrinkage

    def summarise_chunk(self, frames: Frames) -> WeightedScatter:
        weights, weight, mean, centred = _centre_frames(frames)
        return WeightedScatter(
            weight, mean, (centred * weights[..., None]).swapaxes(1, 2) @ centred
        )

    def merge(self, earlier: WeightedScatter, later: WeightedScatter) -> WeightedScatter:
        return _merge_scatter(earlier, later)

    def finish(self, state: WeightedScatter) -> Array:
        variances, axes = np.linalg.eigh(state.scatter / state.weight[..., None])
        ridge = self._shrinkage * variances.mean(axis=1, keepdims=True) + 1e-6
        logarithm = (axes * np.log(np.abs(variances) + ridge)[:, None]) @ axes.swapaxes(1, 2)
        cells, scales = _build_triangle_indices(variances.shape[1])
        return logarithm.reshape(len(logarithm), -1)[:, cells] * scales


AGGREGATORS: dict[str, Aggregator] = {
    "sequence": Sequence(),
    "moments": Moments(),
    "peaks": Peaks(),
    "covariance": Covariance(),
}
