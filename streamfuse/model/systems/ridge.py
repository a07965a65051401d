"""Least squares on RBF kernels.

It is fitted to every example but uses a fixed number of kernel centres (Nyström's method), so the
cost of scoring does not grow with the training set.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model.systems import _kernels
from streamfuse.model.systems.base import Examples, Scorer

_BATCH_SIZE = 4096


class Options(_kernels.Options):
    penalty: Annotated[float, msgspec.Meta(gt=0)] = 0.05
    anchors: Annotated[int, msgspec.Meta(ge=10, le=8000)] = 2000


def _refine_centres(points: Array, centres: Array) -> Array:
    """Two k-means iterations: each centre moves to the mean of its nearest points."""
    for _ in range(2):
        half_norms = np.vecdot(centres, centres) / 2
        batches = np.array_split(points, len(points) // _BATCH_SIZE + 1)
        nearest = np.concatenate([(batch @ centres.T - half_norms).argmax(1) for batch in batches])
        centres = _kernels.compute_group_means(points, nearest, len(centres))[np.unique(nearest)]
    return centres


def fit(examples: Examples, options: Options) -> Arrays:
    from scipy.linalg import solve_triangular

    arrays = _kernels.fit_space(examples, options)
    points = _kernels.Projection(arrays)(examples.columns)
    rows = _kernels.sample_balanced_rows(examples.targets, options.anchors)
    centres = [kernel_points[rows] for kernel_points in points]
    if options.joint:
        centres = [_refine_centres(points[0], centres[0])]
    arrays |= _kernels.pack_kernel_centres(centres)
    kernel = _kernels.Kernel(arrays)
    centre_gram = kernel([arrays[f"anchors{index}"].astype("f4") for index in range(len(points))])
    identity = np.eye(len(centre_gram))
    # In the basis where the centres are orthonormal, float32 is precise enough.
    cholesky_factor = np.linalg.cholesky(centre_gram + 1e-3 * identity).astype(np.float32)

    root_weights = np.sqrt(examples.compute_balanced_weights(0.5)).astype(np.float32)[:, None]
    prior = np.float32(1 / examples.class_count)
    regression_targets = np.eye(examples.class_count, dtype=np.float32)[examples.targets] - prior
    normal = options.penalty * identity
    moments = np.zeros((len(centre_gram), examples.class_count))
    for start in range(0, len(regression_targets), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        similarity = (
            kernel([kernel_points[batch] for kernel_points in points]) * root_weights[batch]
        )
        basis = solve_triangular(cholesky_factor, similarity.T, lower=True, check_finite=False)
        normal += basis @ basis.T
        moments += basis @ (regression_targets[batch] * root_weights[batch])
    coefficients = solve_triangular(cholesky_factor.T, np.linalg.solve(normal, moments))
    intercepts = np.full(examples.class_count, prior)
    return arrays | {"coefficients": coefficients.astype(np.float32), "intercepts": intercepts}


def build_scorer(arrays: Arrays) -> Scorer:
    return _kernels.KernelScorer(arrays)
