"""A Gaussian mixture with diagonal covariances for each class, over a sequence of frames.

The score is a frame's mean log-likelihood, so that it does not grow with the length of a sound.
"""

import warnings
from collections.abc import Sequence
from itertools import compress
from typing import Annotated

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.errors import StreamfuseError
from streamfuse.model.systems.base import Column, Examples, Scorer

_FRAMES_PER_GAUSSIAN = 10


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    mixtures: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 16  # fewer where frames are few
    iterations: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 20
    # Added to every variance, as a fraction of the variance over all classes.
    variance_floor: Annotated[float, msgspec.Meta(ge=1e-4, le=10)] = 0.01
    most_frames: Annotated[int, msgspec.Meta(ge=100)] = 50_000  # per class; more are subsampled


def _get_sequences(columns: Sequence[Column]) -> Column:
    if len(columns) != 1 or any(sound.ndim != 2 for sound in columns[0]):
        raise StreamfuseError("a gmm reads one sequence of frames, such as 'park.mfcc:sequence'")
    return columns[0]


def fit(examples: Examples, options: Options) -> Arrays:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    sounds = _get_sequences(examples.columns)
    classes = []
    for target in range(examples.class_count):
        frames = np.concatenate(list(compress(sounds, examples.targets == target)))
        if len(frames) > options.most_frames:
            frames = frames[np.linspace(0, len(frames) - 1, options.most_frames).astype(int)]
        classes.append(frames if len(frames) > 1 else frames.repeat(2, axis=0))
    class_means = np.array([frames.mean(axis=0, dtype=float) for frames in classes])
    within = np.mean([frames.var(axis=0, dtype=float) for frames in classes], axis=0)
    centre, deviation = class_means.mean(axis=0), np.sqrt(within + class_means.var(axis=0)) + 1e-6

    shape = (examples.class_count, options.mixtures, len(centre))
    weights, means, variances = np.zeros(shape[:2]), np.zeros(shape), np.ones(shape)
    for target, frames in enumerate(classes):
        component_count = min(options.mixtures, max(1, len(frames) // _FRAMES_PER_GAUSSIAN))
        mixture = GaussianMixture(
            component_count,
            covariance_type="diag",
            reg_covar=options.variance_floor,
            max_iter=options.iterations,
            tol=0.05,
            init_params="k-means++",
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture.fit((frames - centre) / deviation)
        weights[target, :component_count] = mixture.weights_
        means[target, :component_count] = mixture.means_
        variances[target, :component_count] = mixture.covariances_
    fitted = {
        "centre": centre,
        "spread": deviation,
        "weights": weights,
        "means": means,
        "variances": variances,
    }
    return {name: array.astype(np.float32) for name, array in fitted.items()}


def build_scorer(arrays: Arrays) -> Scorer:
    means, variances, weights = arrays["means"], arrays["variances"], arrays["weights"]
    # A Gaussian's log-density is linear in a frame and its square, so one product gives them all.
    slopes = np.concatenate([means / variances, -0.5 / variances], axis=2).reshape(weights.size, -1)
    with np.errstate(divide="ignore"):
        offsets = (
            np.log(weights) - (means**2 / variances + np.log(2 * np.pi * variances)).sum(2) / 2
        )

    def compute_likelihoods(sound: Array) -> Array:
        frames = ((sound - arrays["centre"]) / arrays["spread"]).astype(np.float32)
        log_densities = (slopes @ np.hstack([frames, frames**2]).T).reshape(*weights.shape, -1)
        log_densities += offsets[..., None]
        max_logs = log_densities.max(axis=1)
        # Below this a term adds nothing, and `exp` is slow where it underflows.
        relative = np.maximum(log_densities - max_logs[:, None], -50)
        return (max_logs + np.log(np.exp(relative).sum(axis=1))).mean(axis=1, dtype=float)

    def score_columns(columns: Sequence[Column]) -> Array:
        return np.array([compute_likelihoods(sound) for sound in columns[0]]).reshape(
            -1, len(weights)
        )

    return score_columns
