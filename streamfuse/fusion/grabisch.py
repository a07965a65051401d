"""Grabisch's gradient learning of a full fuzzy measure (heuristic least mean squares)."""

from typing import Literal

import numpy as np

from streamfuse.conventions import Array
from streamfuse.fusion.measures import Lattice, build_membership

_MAX_EPOCHS = 30
_MAX_STEPS = 50_000


def fit_lattice(
    scores: Array,
    targets: Array,
    class_groups: Array | None = None,
    *,
    loss: Literal["squared", "softmax"] = "squared",
    learning_rate: float = 0.5,
    epochs: int | None = None,
) -> Lattice:
    """A measure for each group of classes, from (sounds, sources, classes) scores.

    `class_groups` numbers each class's group from 0; by default all share one. Without `epochs`,
    large sets get fewer passes than small ones. `learning_rate` decays linearly to 0.
    """
    example_count, source_count, class_count = scores.shape
    groups = np.zeros(class_count, int) if class_groups is None else class_groups
    epochs = epochs or min(_MAX_EPOCHS, -(-_MAX_STEPS // example_count))
    values = Lattice.additive(np.ones((groups.max() + 1, source_count))).values
    visited = np.zeros(values.shape, bool)
    visited[:, [0, -1]] = True

    # A sound's path through the lattice does not depend on the measure.
    descending = -np.sort(-scores.swapaxes(1, 2))
    order = np.argsort(-scores.swapaxes(1, 2), kind="stable")
    paths = np.cumsum(1 << order[..., :-1], axis=-1) + (groups << source_count)[:, None]
    score_gaps, min_scores = -np.diff(descending), descending[..., -1]
    score_range = float(np.ptp(scores)) or 1.0
    learning_rate /= score_range**2 if loss == "squared" else score_range

    flat, flat_visited = values.reshape(-1), visited.reshape(-1)
    rng = np.random.default_rng(0)
    for learning_rates in np.linspace(
        learning_rate, 0, epochs * example_count, endpoint=False
    ).reshape(epochs, example_count):
        for example_index, step in zip(rng.permutation(example_count), learning_rates, strict=True):
            errors = min_scores[example_index] + (
                flat[paths[example_index]] * score_gaps[example_index]
            ).sum(-1)
            if loss == "softmax":
                errors = np.exp(errors - np.logaddexp.reduce(errors))
            errors[targets[example_index]] -= 1
            nodes, node_indices = np.unique(paths[example_index].ravel(), return_inverse=True)
            gradients = np.bincount(
                node_indices, (errors[:, None] * score_gaps[example_index]).ravel()
            )
            _update_nodes(flat, flat_visited, nodes, -step * gradients, source_count)
        values[:] = _smooth_unvisited(_enforce_monotonicity(values, visited), visited)
    return Lattice(values)


def _update_nodes(
    values: Array, visited: Array, nodes: Array, changes: Array, source_count: int
) -> None:
    """Updates `nodes`, bounded by the values of their visited neighbours."""
    bits = 1 << np.arange(source_count)
    for sign, moving in ((-1, changes < 0), (1, changes > 0)):
        moved = nodes[moving]
        neighbours = moved[:, None] ^ bits
        is_bound = visited[neighbours] & (sign * (neighbours - moved[:, None]) > 0)
        limit = np.where(is_bound, sign * values[neighbours], max(sign, 0)).min(-1)
        values[moved] = sign * np.minimum(sign * (values[moved] + changes[moving]), limit)
        visited[moved] = True


def _compute_closure(values: Array, upwards: bool) -> Array:
    """Each node's maximum over its subsets, or its minimum over its supersets."""
    closed = values.copy()
    for source in range(values.shape[-1].bit_length() - 1):
        halves = closed.reshape(-1, 2, 1 << source)
        without, with_source = halves[:, 0], halves[:, 1]
        if upwards:
            np.maximum(without, with_source, out=with_source)
        else:
            np.minimum(without, with_source, out=without)
    return closed


def _enforce_monotonicity(values: Array, visited: Array) -> Array:
    """Clips unvisited nodes to the bounds of visited ones, and averages any that conflict."""
    floor = _compute_closure(np.where(visited, values, 0.0), upwards=True)
    ceiling = _compute_closure(np.where(visited, values, 1.0), upwards=False)
    values = np.where(visited, values, np.minimum(np.maximum(values, floor), ceiling))
    return (_compute_closure(values, upwards=True) + _compute_closure(values, upwards=False)) / 2


def _smooth_unvisited(values: Array, visited: Array) -> Array:
    """Sets unvisited nodes midway between the means of their lower and their upper neighbours."""
    source_count = values.shape[-1].bit_length() - 1
    membership = build_membership(source_count)
    for size in range(1, source_count):
        nodes = np.flatnonzero(membership.sum(-1) == size)
        neighbours = nodes[:, None] ^ 1 << np.arange(source_count)
        lower = values[:, neighbours[membership[nodes]].reshape(-1, size)]
        upper = values[:, neighbours[~membership[nodes]].reshape(-1, source_count - size)]
        middle = np.clip((lower.mean(-1) + upper.mean(-1)) / 2, lower.max(-1), upper.min(-1))
        values[:, nodes] = np.where(visited[:, nodes], values[:, nodes], middle)
    return values
