"""Fits a regularised 2-additive measure, for small data or many sources.

Every such integral is a weighted mean of the single scores and of the minima and maxima of pairs,
so monotonicity is equivalent to non-negative weights of these terms.
"""

from typing import Literal

import numpy as np

from streamfuse.conventions import Array
from streamfuse.fusion.measures import TwoAdditive

Loss = Literal["squared", "softmax"]
DEFAULT_REGULARISATION = 5.0
_MAX_LOG_INVERSE_TEMPERATURE = 5.0


def fit_two_additive(
    scores: Array,
    targets: Array,
    class_groups: Array | None = None,
    *,
    loss: Loss = "squared",
    regularisation: float = DEFAULT_REGULARISATION,
) -> TwoAdditive:
    """A measure for each group of classes, from (sounds, sources, classes) scores.

    The loss is summed over the sounds, so the penalty's effect decreases with more data. It shrinks
    a shared measure to the plain mean, and each group's measure to the shared one. The softmax loss
    is taken at its best temperature, so the scale of the scores does not matter to it.
    """
    _, source_count, class_count = scores.shape
    first_sources, second_sources = np.triu_indices(source_count, 1)
    columns = scores.transpose(2, 0, 1)
    half_gaps = np.abs(columns[..., first_sources] - columns[..., second_sources]) / 2
    basis = np.concatenate([columns, half_gaps], axis=-1)

    # min(a, b) and max(a, b) are (a + b) / 2 less and plus half their gap.
    singles, gaps = np.eye(source_count), np.eye(len(first_sources))
    halves = (singles[first_sources] + singles[second_sources]) / 2
    terms = np.block(
        [[singles, np.zeros((source_count, len(first_sources)))], [halves, -gaps], [halves, gaps]]
    )

    term_weights = np.r_[np.full(source_count, 1 / source_count), np.zeros(2 * len(first_sources))][
        None
    ]
    term_weights = _fit_term_weights(
        basis, terms, targets, np.zeros(class_count, int), term_weights, loss, regularisation
    )
    if class_groups is not None and class_groups.any():
        prior = term_weights.repeat(class_groups.max() + 1, axis=0)
        term_weights = _fit_term_weights(
            basis, terms, targets, class_groups, prior, loss, regularisation
        )

    importance, gap_weights = np.split(term_weights @ terms, [source_count], axis=1)
    moebius = np.zeros((len(term_weights), source_count, source_count))
    moebius[:, first_sources, second_sources] = moebius[
        :, second_sources, first_sources
    ] = -gap_weights
    return TwoAdditive(moebius + singles * (importance - moebius.sum(-1) / 2)[..., None])


def _fit_term_weights(
    basis: Array,
    terms: Array,
    targets: Array,
    groups: Array,
    prior: Array,
    loss: Loss,
    regularisation: float,
) -> Array:
    """(groups, terms) weights that sum to 1 in each row."""
    from scipy.optimize import minimize

    class_count, example_count, _ = basis.shape
    one_hot_targets = np.arange(class_count)[:, None] == targets
    membership = np.arange(len(prior))[:, None] == groups

    def compute_objective(point: Array) -> tuple[float, Array]:
        raw, inverse_temperature = point[:-1].reshape(prior.shape), np.exp(point[-1])
        totals = raw.sum(-1, keepdims=True)
        term_weights = raw / totals
        fused = (basis @ (term_weights @ terms)[groups][..., None])[..., 0]
        if loss == "squared":
            cost, score_gradients, temperature_gradient = (
                np.square(fused - one_hot_targets).sum(),
                2 * (fused - one_hot_targets),
                0,
            )
        else:
            logits = inverse_temperature * (fused - fused.max(0))
            logits -= np.log(np.exp(logits).sum(0))
            cost, score_gradients = (
                -logits[one_hot_targets].sum(),
                inverse_temperature * (np.exp(logits) - one_hot_targets),
            )
            temperature_gradient = (score_gradients * fused).sum()
        cost += regularisation * np.square(term_weights - prior).sum()
        gradient = membership @ (score_gradients[:, None] @ basis)[:, 0] @ terms.T
        gradient += 2 * regularisation * (term_weights - prior)
        gradient = (gradient - (gradient * term_weights).sum(-1, keepdims=True)) / totals
        return cost / example_count, np.append(gradient, temperature_gradient) / example_count

    bounds = [(1e-12, None)] * prior.size + [
        (-_MAX_LOG_INVERSE_TEMPERATURE, _MAX_LOG_INVERSE_TEMPERATURE)
    ]
    options = {"maxiter": 300, "ftol": 1e-11, "gtol": 1e-7}
    result = minimize(
        compute_objective,
        np.append(prior, 0.0),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options=options,
    )
    raw = result.x[:-1].reshape(prior.shape)
    return raw / raw.sum(-1, keepdims=True)
