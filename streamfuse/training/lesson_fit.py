"""Fits the kernel logistic classifier of one taught label.

`space` holds the parameters of `get_exemplar_system`.
"""

from dataclasses import dataclass

import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model.lesson_data import OTHER_SOUNDS, Exemplars
from streamfuse.model.systems._kernels import Kernel, pack_kernel_centres
from streamfuse.training.lesson_effects import Effect, measure_effect

_CENTRES_PER_SIDE = 300
_L2_PENALTY = 0.8
_UNLABELLED_WEIGHT = 0.05  # the new sound may be among those that were trained as unknown
_INTERCEPT = -4.0  # the logit far from all examples


@dataclass(frozen=True, eq=False)
class KernelExamples(Exemplars):
    lesson_weights: Array  # 0 for a sound from training
    is_positive: Array


def _split_points(space: Arrays, points: Array) -> list[Array]:
    """The coordinates for each kernel."""
    widths = [space[f"axes{index}"].shape[1] for index in range(len(space["shares"]))]
    return np.split(points.astype(np.float32), np.cumsum(widths)[:-1], axis=1)


def measure_kernel_effect(space: Arrays, examples: KernelExamples) -> Effect:
    """A classifier avoids its own negatives, so each half of them is held out in turn."""
    halves = np.empty(len(examples), int)
    halves[np.argsort(examples.targets, kind="stable")] = np.arange(len(examples)) % 2
    logits = np.empty(len(examples), np.float32)
    for half in (0, 1):
        fitted = fit_kernel(space, examples.select(examples.is_positive | (halves != half)))
        similarity = Kernel(space | fitted)(_split_points(space, examples.points[halves == half]))
        logits[halves == half] = similarity @ fitted["coefficients"] + fitted["intercepts"]
    negatives = examples.select(~examples.is_positive)
    return measure_effect(
        logits[~examples.is_positive],
        negatives.targets,
        negatives.lesson_weights > 0,
        logits[examples.is_positive],
    )


def fit_kernel(space: Arrays, examples: KernelExamples, margin: float = 0.0) -> Arrays:
    """The parameters of a `KernelScorer`, over `space`. `margin` lowers every logit."""
    from scipy.linalg import solve_triangular

    points, is_positive = _split_points(space, examples.points), examples.is_positive
    # The kernel centres lie along the boundary: on positives, and on the nearest negatives.
    positive_rows = np.random.default_rng(0).permutation(np.flatnonzero(is_positive))
    positive_rows = positive_rows[:_CENTRES_PER_SIDE]
    positive_similarity = Kernel(
        space | pack_kernel_centres([part[positive_rows] for part in points])
    )(points)
    ranking = np.argsort(np.where(is_positive, 1, -positive_similarity.max(axis=1)), kind="stable")
    centre_rows = np.union1d(positive_rows, ranking[:_CENTRES_PER_SIDE])
    centres = pack_kernel_centres([part[centre_rows] for part in points])
    similarity = Kernel(space | centres)(points)
    root = np.linalg.cholesky(similarity[centre_rows] + 1e-3 * np.eye(len(centre_rows)))
    whitening = solve_triangular(root, np.eye(len(root)), lower=True).T.astype(np.float32)

    training_weights = np.where(examples.targets == OTHER_SOUNDS, _UNLABELLED_WEIGHT, 1.0)
    weights = np.where(examples.lesson_weights > 0, examples.lesson_weights, training_weights)
    coefficients = whitening @ _fit_logistic(similarity @ whitening, is_positive, weights)
    return centres | {
        "coefficients": coefficients.astype(np.float32),
        "intercepts": np.array(_INTERCEPT - margin, np.float32),
    }


def _fit_logistic(inputs: Array, is_positive: Array, weights: Array) -> Array:
    """The coefficients of a logistic regression whose intercept is fixed at `_INTERCEPT`."""
    from scipy.optimize import minimize
    from scipy.special import expit

    def compute_loss(coefficients: Array) -> tuple[float, Array]:
        logits = (inputs @ coefficients.astype(np.float32)).astype(float) + _INTERCEPT
        errors = ((expit(logits) - is_positive) * weights).astype(np.float32)
        loss = weights @ (np.logaddexp(0, logits) - is_positive * logits)
        penalty = _L2_PENALTY * coefficients
        return loss + penalty @ coefficients / 2, errors @ inputs + penalty

    start = np.zeros(inputs.shape[1])
    return minimize(compute_loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
