"""Fuzzy measures and the Choquet integral over them.

Sources run along the last axis. A set of sources is a bit mask, with source `i` as bit `i`.
A measure may be a stack of measures, whose leading axes broadcast against those of the scores.
Scores may be negative: the integral is the asymmetric one, so it shifts with them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError

MAX_LATTICE_SOURCES = 16
_NEGLIGIBLE = 1e-12
_SAMPLED_ORDERS = 2000


def build_membership(source_count: int) -> Array:
    """(2**n, n) bool: the sources in each set."""
    if source_count > MAX_LATTICE_SOURCES:
        raise StreamfuseError(
            f"a full fuzzy measure takes at most {MAX_LATTICE_SOURCES} sources, not "
            f"{source_count}: use the two_additive learner"
        )
    return (np.arange(1 << source_count)[:, None] >> np.arange(source_count) & 1).astype(bool)


def normalise_weights(weights: Array, present: Array) -> Array:
    """Weights of the present sources that sum to 1; equal ones if none of them has any."""
    masked = np.where(present, weights, 0.0)
    masked = np.where(masked.sum(-1, keepdims=True) > _NEGLIGIBLE, masked, present)
    return masked / np.maximum(masked.sum(-1, keepdims=True), _NEGLIGIBLE)


class Measure(ABC):
    """A monotone weight for every set of sources: 0 for none of them and 1 for all."""

    @property
    @abstractmethod
    def source_count(self) -> int: ...

    @abstractmethod
    def compute_table(self) -> Array:
        """(..., 2**n): the measure of every set."""

    @abstractmethod
    def _compute_gains(self, ranks: Array) -> Array:
        """What each source adds to the measure of those with a lower rank."""

    def compute_weights(self, scores: Array, present: Array | None = None) -> Array:
        """Each source's weight in the integral of these scores.

        Sources that are not `present` are left out: the measure is restricted to the others and
        scaled back to 1. Their scores are not read, so they may be NaN.
        """
        scores = np.asarray(scores, float)
        if scores.shape[-1] != self.source_count:
            raise StreamfuseError(
                f"the measure is over {self.source_count} sources, not {scores.shape[-1]}"
            )
        keys = -scores if present is None else np.where(present, -scores, np.inf)
        gains = self._compute_gains(keys.argsort(-1, kind="stable").argsort(-1))
        return gains if present is None else normalise_weights(gains, present)

    def integral(self, scores: Array, present: Array | None = None) -> Array:
        """The Choquet integral over the last axis."""
        masked_scores = scores if present is None else np.where(present, scores, 0.0)
        return (self.compute_weights(scores, present) * masked_scores).sum(-1)

    def importance(self) -> Array:
        """(..., n): the Shapley values, which sum to 1."""
        gains, coefficients = self._compute_marginal_gains()
        return (gains * coefficients).sum(-1)

    def interaction(self) -> Array:
        """(..., n, n): positive for sources that complement each other, negative if redundant."""
        source_count, table = self.source_count, self.compute_table()
        membership = build_membership(source_count)
        indices = np.zeros((*table.shape[:-1], source_count, source_count))
        for i, j in zip(*np.triu_indices(source_count, 1), strict=True):
            subsets = np.flatnonzero(~membership[:, i] & ~membership[:, j])
            with_i, with_j = subsets | 1 << i, subsets | 1 << j
            synergy = (
                table[..., with_i | with_j]
                - table[..., with_i]
                - table[..., with_j]
                + table[..., subsets]
            )
            indices[..., i, j] = indices[..., j, i] = synergy @ _compute_shapley_coefficients(
                subsets, source_count - 1
            )
        return indices

    def entropy(self) -> Array:
        """Marichal's entropy over ln n: 1 if all sources have equal weight, 0 if one has all."""
        gains, coefficients = self._compute_marginal_gains()
        return self._normalise_entropy((_compute_entropy_terms(gains) * coefficients).sum((-2, -1)))

    def _normalise_entropy(self, nats: Array) -> Array:
        source_count = self.source_count
        return nats / math.log(source_count) if source_count > 1 else np.ones_like(nats)

    def _compute_marginal_gains(self) -> tuple[Array, Array]:
        """What each source adds to each set without it, and the set's Shapley coefficient."""
        source_count, table = self.source_count, self.compute_table()
        subsets = np.nonzero(~build_membership(source_count).T)[1].reshape(source_count, -1)
        gains = table[..., subsets | 1 << np.arange(source_count)[:, None]] - table[..., subsets]
        return gains, _compute_shapley_coefficients(subsets, source_count)


def _compute_shapley_coefficients(sets: Array, source_count: int) -> Array:
    by_size = [
        1 / (source_count * math.comb(source_count - 1, size)) for size in range(source_count)
    ]
    return np.array(by_size)[np.bitwise_count(sets)]


def _compute_entropy_terms(weights: Array) -> Array:
    return -weights * np.log(np.where(weights > 0, weights, 1.0))


@dataclass(frozen=True, eq=False)
class Lattice(Measure):
    """Any measure, as its value for every set."""

    values: Array  # (..., 2**n)

    @classmethod
    def additive(cls, weights: Array) -> "Lattice":
        """The measure whose integral is the mean with these weights."""
        weights = np.asarray(weights, float)
        return cls(weights / weights.sum(-1, keepdims=True) @ build_membership(weights.shape[-1]).T)

    @property
    def source_count(self) -> int:
        return self.values.shape[-1].bit_length() - 1

    def compute_table(self) -> Array:
        return self.values

    def _compute_gains(self, ranks: Array) -> Array:
        bits = 1 << np.arange(self.source_count)
        starts = np.arange(0, self.values.size, self.values.shape[-1])
        preceding_sets = (ranks[..., None, :] < ranks[..., None]) @ bits
        preceding_sets = preceding_sets + starts.reshape(*self.values.shape[:-1], 1)
        return self.values.take(preceding_sets + bits) - self.values.take(preceding_sets)


@dataclass(frozen=True, eq=False)
class TwoAdditive(Measure):
    """A measure in which only pairs interact. It has no table, so no limit on sources."""

    moebius: Array  # (..., n, n), symmetric: single sources on the diagonal, pairs off it

    @property
    def source_count(self) -> int:
        return self.moebius.shape[-1]

    def compute_table(self) -> Array:
        membership = build_membership(self.source_count)
        return ((membership @ np.triu(self.moebius)) * membership).sum(-1)

    def _compute_gains(self, ranks: Array) -> Array:
        return (self.moebius * (ranks[..., None, :] <= ranks[..., None])).sum(-1)

    def importance(self) -> Array:
        return self.moebius.sum(-1) - self.interaction().sum(-1) / 2

    def interaction(self) -> Array:
        return self.moebius * (1 - np.eye(self.source_count))

    def entropy(self) -> Array:
        """Exact where a table fits; beyond that the mean over a fixed sample of source orders."""
        if self.source_count <= MAX_LATTICE_SOURCES:
            return super().entropy()
        rng = np.random.default_rng(0)
        orders = (rng.permutation(self.source_count) for _ in range(_SAMPLED_ORDERS))
        nats = sum(_compute_entropy_terms(self._compute_gains(order)).sum(-1) for order in orders)
        return self._normalise_entropy(np.asarray(nats) / _SAMPLED_ORDERS)
