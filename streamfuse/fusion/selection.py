"""Selects sources, such as feature types, by the indices of a fitted measure."""

import numpy as np

from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError
from streamfuse.fusion.measures import Measure


def select_by_importance(measure: Measure, count: int) -> list[int]:
    """The `count` sources with the highest Shapley values, best first."""
    return np.argsort(-_compute_mean_importance(measure, count), kind="stable")[:count].tolist()


def select_by_interaction(measure: Measure, count: int) -> list[int]:
    """`count` sources that are important and complement each other, in the order chosen.

    The most important comes first. Each further one has the highest sum of its importance and its
    interactions with those already chosen, so a redundant source ranks lower.
    """
    priorities = _compute_mean_importance(measure, count)
    interaction = measure.interaction().reshape(-1, len(priorities), len(priorities)).mean(0)
    selected: list[int] = []
    for _ in range(count):
        selected.append(int(priorities.argmax()))
        priorities += interaction[selected[-1]]
        priorities[selected[-1]] = -np.inf
    return selected


def _compute_mean_importance(measure: Measure, count: int) -> Array:
    if not 0 < count <= measure.source_count:
        raise StreamfuseError(f"cannot select {count} of {measure.source_count} sources")
    return measure.importance().reshape(-1, measure.source_count).mean(0)
