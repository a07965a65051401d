"""The interface of a classifier module: `Options`, `fit` and `build_scorer`.

`fit` may use any library, imported inside it. `build_scorer` needs NumPy alone, so that a
monitor starts quickly and a model file is plain arrays.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model.table import Table

# One feature of many sounds: (sounds, dimensions), or a (frames, dimensions) array for each sound.
Column = Array | Sequence[Array]

# From one column for each of the system's features to (sounds, classes). Higher is likelier.
Scorer = Callable[[Sequence[Column]], Array]


def select_rows(column: Column, rows: Array) -> Column:
    """The sounds of a column at these indices."""
    return column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows]


@dataclass(frozen=True, eq=False)
class FrameExamples(Table):
    """Single frames of the frame detector's embedding."""

    embeddings: Array
    targets: Array  # (frames, classes), bool; all false for a negative
    weights: Array  # proportional to the probability of being drawn
    groups: Array  # as in `Examples`; -1 for a frame that is in every training split


@dataclass(frozen=True)
class Examples:
    """Training sounds. Every class has at least one."""

    columns: Sequence[Column]
    targets: Array  # class indices
    groups: Array  # equal for sounds of one source, which a validation split must keep together
    class_count: int
    weights: Array | None = None  # sample weights, for classifiers that support them
    frames: FrameExamples | None = None  # for classifiers that are fitted to frames

    def select_subset(self, rows: Array) -> "Examples":
        columns = [select_rows(column, rows) for column in self.columns]
        weights = None if self.weights is None else self.weights[rows]
        groups, frames = self.groups[rows], self.frames
        frames = frames and frames.select((frames.groups < 0) | np.isin(frames.groups, groups))
        return Examples(columns, self.targets[rows], groups, self.class_count, weights, frames)

    def compute_balanced_weights(self, exponent: float) -> Array:
        """The weights, raised for small classes.

        With an exponent of 1, all classes have equal weight.
        """
        weights = np.ones(len(self.targets)) if self.weights is None else self.weights
        sizes = np.bincount(self.targets, weights)
        return weights * ((sizes.mean() / sizes) ** exponent)[self.targets]


class Classifier(Protocol):
    Options: type[msgspec.Struct]  # a system's `options` in a recipe

    def fit(self, examples: Examples, options: Any) -> Arrays:
        """Everything that `build_scorer` needs. The same examples give the same arrays."""

    def build_scorer(self, arrays: Arrays) -> Scorer: ...
