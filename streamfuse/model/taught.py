"""Applies a model's lessons to the fused probabilities.

Each taught label has a kernel classifier on a segment's statistics, a head on the frame detector's
embedding, or both. They were fitted with training sounds as negatives, so the base systems never
change.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model.detector.network import pool_logits
from streamfuse.model.lesson_data import Lessons, compute_lesson_odds
from streamfuse.model.recipe import Recipe, System
from streamfuse.model.systems._kernels import Kernel, Projection
from streamfuse.model.systems.base import Column
from streamfuse.names import UNKNOWN

EMBEDDINGS = "detector.embeddings:sequence"
_HEAD_WEIGHT = 0.4  # of the head's logit, beside the kernel classifier's
_UNKNOWN_ODDS_MULTIPLIER = 2.7  # a lesson with a head needs less evidence for an unlabelled sound


class EventFeatures(NamedTuple):
    """The features of an event that a lesson needs. Audio cannot be recovered from them."""

    basis: int  # the `Model.basis` of the model that computed them
    points: list[Array]  # (microphones, dimensions) for each kernel; empty without a segment
    embeddings: Array | None  # (frames, width)


def get_exemplar_system(recipe: Recipe) -> System | None:
    """The system in whose kernel space exemplars and lessons are stored."""
    systems = recipe.get_active_systems(with_yamnet=False)
    return next((system for system in systems if system.classifier in ("svm", "ridge")), None)


class LessonScorer:
    def __init__(
        self, lessons: Lessons, labels: list[str], feature_names: list[str], kernel_space: Arrays
    ) -> None:
        """`feature_names` and `kernel_space` are those of `get_exemplar_system`."""
        self._classifiers, self._feature_names = lessons.classifiers, feature_names
        self.targets = [labels.index(classifier.label) for classifier in self._classifiers]
        self._project = Projection(kernel_space)
        self._kernels = [
            Kernel(kernel_space | c.kernel) if c.kernel else None for c in self._classifiers
        ]
        is_multiplied = (np.array(labels) == UNKNOWN) & bool(lessons.heads)
        self._odds_multipliers = np.where(is_multiplied, _UNKNOWN_ODDS_MULTIPLIER, 1.0)

    def _compute_logits(self, features: Mapping[str, Column], sound_count: int) -> Array:
        """(sounds, targets): -inf for a target none of whose classifiers has its features."""
        logits = np.full((len(self.targets), sound_count), -np.inf)
        points = None
        if all(name in features for name in self._feature_names):
            points = self._project([features[name] for name in self._feature_names])
        for row, classifier, kernel in zip(logits, self._classifiers, self._kernels, strict=True):
            if points and kernel and (parameters := classifier.kernel):
                row[:] = kernel(points) @ parameters["coefficients"] + parameters["intercepts"]
            if classifier.head and EMBEDDINGS in features:
                frame_logits = map(classifier.head.compute_logits, features[EMBEDDINGS])
                head = (
                    np.concatenate(list(map(pool_logits, frame_logits))) + classifier.segment_offset
                )
                row[:] = row + _HEAD_WEIGHT * (head - row) if points and kernel else head
        return logits.T

    def apply_lessons(
        self, features: Mapping[str, Column], probabilities: Array, label_count: int
    ) -> tuple[Array, Array]:
        """The probabilities of all labels, and for which sounds lessons hold over half."""
        logits = self._compute_logits(features, len(probabilities))
        odds = compute_lesson_odds(logits, self._classifiers)
        total_odds = odds.sum(axis=1, keepdims=True)
        multipliers = self._odds_multipliers[: probabilities.shape[1]]
        retained = probabilities / (1 + total_odds * multipliers)
        reassigned = 1 - retained.sum(axis=1, keepdims=True)
        revised = np.zeros((len(odds), label_count))
        revised[:, : probabilities.shape[1]] = retained
        revised[:, self.targets] += np.maximum(reassigned, 0) * odds / (total_odds + 1e-300)
        return revised, reassigned[:, 0] > 0.5
