"""RBF kernels, shared by the kernel classifiers.

Each feature is standardised and reduced to its principal components, scaled so that two sounds
lie at a squared distance of 1 on average. Then each has a kernel, and these are summed; or, with
`joint`, all are mixed into one space of that many dimensions, which is cheaper to score.
"""

from collections.abc import Sequence
from itertools import count, takewhile
from typing import Annotated

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.errors import StreamfuseError
from streamfuse.model.systems.base import Column, Examples

_PCA_EXAMPLES = 4000
_NUISANCE_FLOOR = 4.0  # times the mean variance among one clip's augmented examples


class Options(msgspec.Struct, forbid_unknown_fields=True):
    gamma: Annotated[float, msgspec.Meta(gt=0)] = 0.7
    weights: list[Annotated[float, msgspec.Meta(gt=0)]] = []  # of the features
    components: Annotated[int, msgspec.Meta(ge=1)] = 128  # retained per feature
    joint: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0


def sample_balanced_rows(targets: Array, max_count: int) -> Array:
    """At most `max_count` row indices, taken from small classes first, deterministically."""
    order = np.random.default_rng(0).permutation(len(targets))
    rank = np.empty(len(targets))
    for target in np.unique(targets):
        rows = order[targets[order] == target]
        rank[rows] = np.arange(len(rows)) / np.sqrt(len(rows))
    return np.sort(np.argsort(rank, kind="stable")[:max_count])


def _fit_principal_axes(
    sample: Array, components: int, variance_smoothing: float
) -> tuple[Array, Array, Array]:
    """Mean, deviation and axes. `variance_smoothing` bounds a near-constant dimension's gain."""
    mean, deviation = sample.mean(axis=0), sample.std(axis=0)
    deviation += variance_smoothing * deviation.mean() + 1e-6
    standard = (sample - mean) / deviation
    is_wide = standard.shape[1] > len(standard)
    variances, axes = np.linalg.eigh(standard @ standard.T if is_wide else standard.T @ standard)
    variances, axes = np.maximum(variances[-components:], 0), axes[:, -components:]
    if is_wide:
        axes = standard.T @ axes / np.sqrt(variances + 1e-3)
    return mean, deviation * np.sqrt(2 * variances.sum() / len(sample) + 1e-6), axes


def _fit_mixing(points: Array, groups: Array, dimensions: int) -> Array:
    """The directions in which clips differ most, relative to the variance within one clip."""
    from scipy.linalg import eigh

    members = np.unique(groups, return_inverse=True)[1]
    nuisance = points - compute_group_means(points, members, members.max() + 1)[members]
    within = (nuisance.T @ nuisance).astype(float)
    within /= within.diagonal().mean() + 1e-3
    within += _NUISANCE_FLOOR * np.eye(len(within))
    variances, axes = eigh(points.T @ points / len(points), within)
    return axes[:, -dimensions:] / np.sqrt(2 * variances[-dimensions:].sum() + 1e-6)


def compute_group_means(points: Array, members: Array, group_count: int) -> Array:
    sums = np.zeros((group_count, points.shape[1]), points.dtype)
    np.add.at(sums, members, points)
    return sums / np.bincount(members, minlength=group_count).clip(1)[:, None].astype(sums.dtype)


def fit_space(examples: Examples, options: Options) -> Arrays:
    """The projections, and the kernel's width and weights."""
    columns = [column for column in examples.columns if isinstance(column, np.ndarray)]
    if len(columns) < len(examples.columns):
        raise StreamfuseError("a kernel classifier needs aggregated features, not a sequence")
    kernel_weights = np.array(options.weights or [1.0] * len(columns), np.float32)
    if len(kernel_weights) != len(columns):
        raise StreamfuseError(
            f"a system has {len(columns)} features but {len(kernel_weights)} weights"
        )
    rows = sample_balanced_rows(examples.targets, _PCA_EXAMPLES)
    variance_smoothing = 2.0 if options.joint else 0.05
    bases = [
        _fit_principal_axes(column[rows], options.components, variance_smoothing)
        for column in columns
    ]
    if options.joint:
        from scipy.linalg import block_diag

        means, deviations, axes = zip(*bases, strict=True)
        weighted = [
            component * np.sqrt(weight)
            for component, weight in zip(axes, kernel_weights, strict=True)
        ]
        steps = zip(columns, means, deviations, weighted, strict=True)
        points = np.hstack(
            [(column - m) @ (component / d[:, None]) for column, m, d, component in steps]
        )
        mixed = block_diag(*weighted) @ _fit_mixing(points, examples.groups, options.joint)
        bases = [(np.concatenate(means), np.concatenate(deviations), mixed)]
        kernel_weights = kernel_weights[:1]
    arrays = {
        "gamma": np.array(options.gamma, np.float32),
        "shares": kernel_weights / kernel_weights.sum(),
    }
    for index, (mean, deviation, basis) in enumerate(bases):
        arrays[f"mean{index}"], arrays[f"deviation{index}"] = mean, deviation
        arrays[f"axes{index}"] = basis.astype(np.float16)
    return arrays


class Projection:
    """From feature columns to points, (sounds, dimensions) for each kernel."""

    def __init__(self, arrays: Arrays) -> None:
        indices = list(takewhile(lambda index: f"axes{index}" in arrays, count()))
        self._means = [arrays[f"mean{index}"] for index in indices]
        self._axes = [
            np.divide(arrays[f"axes{index}"], arrays[f"deviation{index}"][:, None], dtype="f4")
            for index in indices
        ]

    def __call__(self, columns: Sequence[Column]) -> list[Array]:
        if len(self._axes) < len(columns):
            columns = [np.concatenate(columns, axis=1)]
        steps = zip(columns, self._means, self._axes, strict=True)
        return [(column - mean) @ axes for column, mean, axes in steps]


def pack_kernel_centres(points: Sequence[Array]) -> Arrays:
    """The kernel centres, under their stored array keys."""
    return {
        f"anchors{index}": kernel_points.astype(np.float16)
        for index, kernel_points in enumerate(points)
    }


class Kernel:
    """Similarity from 0 to 1 of points to the kernel centres: (sounds, centres)."""

    def __init__(self, arrays: Arrays) -> None:
        self._gamma = float(arrays["gamma"])
        self._terms = []
        for index, weight in enumerate(arrays["shares"]):
            centres = arrays[f"anchors{index}"].astype(np.float32)
            offset = np.log(weight) - self._gamma * np.square(centres).sum(axis=1)
            self._terms.append((np.ascontiguousarray(2 * self._gamma * centres.T), offset))

    def __call__(self, points: Sequence[Array]) -> Array:
        total = None
        for kernel_points, (centres, offset) in zip(points, self._terms, strict=True):
            term = kernel_points @ centres
            term += offset
            term -= self._gamma * np.square(kernel_points).sum(axis=1, keepdims=True)
            np.exp(term, out=term)
            total = term if total is None else np.add(total, term, out=total)
        assert total is not None
        return total


class KernelScorer:
    """Margins that are linear in the kernel."""

    def __init__(self, arrays: Arrays) -> None:
        self._project, self._kernel = Projection(arrays), Kernel(arrays)
        self._coefficients, self._intercepts = arrays["coefficients"], arrays["intercepts"]

    def __call__(self, columns: Sequence[Column]) -> Array:
        return self._kernel(self._project(columns)) @ self._coefficients + self._intercepts
