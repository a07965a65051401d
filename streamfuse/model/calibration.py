"""Calibrates the classifiers' margins, votes and likelihoods to a common scale."""

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.fitted import LabelCalibration
from streamfuse.model.recipe import Scale

# A floor, so that one system's near-zero probability cannot dominate the fusion.
_MIN_LOG_PROBABILITY = -12.0
_BIAS_PENALTY = 3.0


def log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def fit_calibration(scores: Array, targets: Array, *, biased: bool) -> LabelCalibration:
    """The gain, and a bias for each class, under which softmax best predicts held-out targets."""
    from scipy.optimize import minimize

    row_count, class_count = scores.shape
    deviation = float((scores - scores.mean(axis=1, keepdims=True)).std()) + 1e-9
    standardised = scores.astype(float) / deviation
    # As in Platt's method: a few examples that are all correct do not make a model certain.
    label_smoothing = 1 / (row_count + 2)
    smoothed_targets = (
        np.eye(class_count)[targets] * (1 - label_smoothing) + label_smoothing / class_count
    )

    def compute_loss(values: Array) -> tuple[float, Array]:
        gain, bias = values[0], values[1:]
        predicted = log_softmax(gain * standardised + bias)
        errors = np.exp(predicted) - smoothed_targets
        gradient = np.r_[(errors * standardised).sum(), errors.sum(axis=0) + _BIAS_PENALTY * bias]
        return _BIAS_PENALTY * bias @ bias / 2 - (smoothed_targets * predicted).sum(), gradient

    bounds = [(0.05, 100), *[(None, None) if biased else (0, 0)] * class_count]
    best = minimize(compute_loss, np.r_[1, np.zeros(class_count)], jac=True, bounds=bounds).x
    return LabelCalibration(float(best[0] / deviation), best[1:])


def apply_calibration(scores: Array, calibration: LabelCalibration) -> Array:
    """Log-probabilities."""
    return log_softmax(scores * np.float64(calibration.gain) + calibration.bias)


def rescale_scores(scores: Array, scale: Scale, calibration: LabelCalibration) -> Array:
    if scale == "log":
        return np.maximum(apply_calibration(scores, calibration), _MIN_LOG_PROBABILITY)
    if scale == "probability":
        return np.exp(apply_calibration(scores, calibration))
    if scale == "softmax":
        return np.exp(log_softmax(scores))
    minimum = scores.min(axis=-1, keepdims=True)
    return (scores - minimum) / (scores.max(axis=-1, keepdims=True) - minimum + 1e-12)
