"""Sugeno's lambda-measure: a whole fuzzy measure from one density for each source.

A density lies in [0, 1] and is the measure of that source alone. Densities that sum to more than 1
make the sources redundant and the integral tend to the highest score; less, to the lowest.
"""

import numpy as np

from streamfuse.conventions import Array
from streamfuse.fusion.measures import Lattice, build_membership

_NEGLIGIBLE = 1e-12


def _sanitise_densities(densities: Array) -> Array:
    """Densities for which a valid lambda exists: two positive ones, or one equal to 1."""
    densities = np.minimum(densities, 1.0, dtype=float)
    is_positive = densities > _NEGLIGIBLE
    positive_count = np.count_nonzero(is_positive)
    if positive_count > 1:
        return np.where(is_positive, densities, 0.0)
    return (
        is_positive.astype(float) if positive_count else np.full(len(densities), 1 / len(densities))
    )


def _solve_lambda(densities: list[float]) -> float:
    # The measure of all sources is convex and increasing in lambda, so Newton's method converges.
    lam, first_step = 0.0, 1 / sum(densities)
    for _ in range(500):
        total_measure = slope = 0.0
        for density in densities:
            slope = slope * (1 + lam * density) + total_measure * density
            total_measure += density * (1 + lam * total_measure)
        if abs(total_measure - 1) < _NEGLIGIBLE:
            break
        lam = min(max(lam - (total_measure - 1) / slope, -1.0), 2 * abs(lam) + first_step)
    return lam


def compute_sugeno_lambda(densities: Array) -> float:
    """The root above -1 of prod(1 + lambda * density) = 1 + lambda that makes a measure."""
    return _solve_lambda(_sanitise_densities(densities).tolist())


def compute_sugeno_weights(densities: Array, scores: Array) -> Array:
    """(sources, classes): each source's weight in the Choquet integral of each class's scores.

    The integral is `(weights * scores).sum(0)`. A source of density 0 has zero weight.
    """
    densities = _sanitise_densities(densities)
    lam = _solve_lambda(densities.tolist())
    order = np.argsort(-scores, axis=0, kind="stable")
    gains = densities[order]
    gains[1:] *= np.cumprod(1 + lam * gains[:-1], axis=0)
    weights = np.empty_like(gains)
    weights[order, np.arange(scores.shape[1])] = gains
    return weights


def sugeno_measure(densities: Array) -> Lattice:
    """The measure of every set."""
    densities = _sanitise_densities(densities)
    lam = _solve_lambda(densities.tolist())
    membership = build_membership(len(densities))
    values = np.zeros(len(membership))
    for density, is_member in zip(densities, membership.T, strict=True):
        values += is_member * density * (1 + lam * values)
    return Lattice(values / values[-1])
