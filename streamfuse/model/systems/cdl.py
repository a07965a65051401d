"""Covariance discriminative learning (Wang et al.), then the nearest neighbour.

The `covariance` aggregator gives a matrix logarithm as a vector, so the log-Euclidean kernel
trace(log A log B) is a dot product. Discriminant analysis in that kernel finds one direction fewer
than there are classes. A class scores minus the distance to its nearest training sound.
"""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.errors import StreamfuseError
from streamfuse.model.systems.base import Column, Examples, Scorer


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # Added to the kernel's diagonal, as a fraction of its mean.
    regularisation: Annotated[float, msgspec.Meta(ge=1e-6, le=1e3)] = 0.01


def _concatenate_columns(columns: Sequence[Column]) -> Array:
    if not all(isinstance(column, np.ndarray) and column.ndim == 2 for column in columns):
        raise StreamfuseError("cdl reads covariances, such as 'park.mfcc:covariance'")
    return np.concatenate(columns, axis=1, dtype=np.float32)


def fit(examples: Examples, options: Options) -> Arrays:
    vectors = _concatenate_columns(examples.columns)
    centre = vectors.mean(axis=0)
    vectors -= centre
    kernel = (vectors @ vectors.T).astype(float)
    ridge = options.regularisation * (kernel.diagonal().mean() or 1.0)
    indicators = np.eye(examples.class_count)[examples.targets]
    indicators /= np.sqrt(indicators.sum(axis=0))
    # The directions lie in the span of the regressions on the class indicators, which leaves an
    # eigenproblem the size of the number of classes.
    duals = np.linalg.solve(kernel + ridge * np.eye(len(kernel)), indicators)
    ratios, rotation = np.linalg.eigh(indicators.T @ kernel @ duals)
    duals = duals @ rotation[:, 1:] / np.sqrt(np.maximum(ratios[1:], 1e-6))
    directions = vectors.T @ duals.astype(np.float32)
    order = np.argsort(examples.targets, kind="stable")
    return {
        "centre": centre,
        "directions": directions,
        "neighbours": (vectors @ directions)[order],
        "class_starts": np.searchsorted(examples.targets[order], np.arange(examples.class_count)),
    }


def build_scorer(arrays: Arrays) -> Scorer:
    neighbours = arrays["neighbours"].astype(float)
    squared_norms = (neighbours**2).sum(axis=1)

    def score_columns(columns: Sequence[Column]) -> Array:
        points = ((_concatenate_columns(columns) - arrays["centre"]) @ arrays["directions"]).astype(
            float
        )
        squares = (points**2).sum(axis=1, keepdims=True) + squared_norms - 2 * points @ neighbours.T
        return -np.sqrt(np.minimum.reduceat(squares, arrays["class_starts"], axis=1).clip(0))

    return score_columns
