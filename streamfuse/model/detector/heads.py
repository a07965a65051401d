"""Applies the heads of lessons to the frame detector's logits."""

from collections.abc import Sequence

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.fitted import OFFSET_THRESHOLD, logits_to_probabilities
from streamfuse.model.lesson_data import LessonClassifier, compute_lesson_odds
from streamfuse.names import CONTINUOUS_LABELS, UNKNOWN

HEAD_ONSET_THRESHOLD = 0.6  # fitting sets each head's bias for this threshold


class Heads:
    def __init__(
        self, classifiers: Sequence[LessonClassifier], trained_labels: Sequence[str]
    ) -> None:
        """`classifiers` all have a head. `trained_labels` are the detector's own outputs."""
        self.labels = [classifier.label for classifier in classifiers]
        self.added_labels = [
            label for label in self.labels if label not in (*trained_labels, UNKNOWN)
        ]
        self._classifiers = classifiers
        outputs = [*trained_labels, *self.added_labels]
        self._head_to_output = np.array(
            [[label == output for output in outputs] for label in self.labels], float
        )
        # Speech and music continue under a taught sound, so a lesson never suppresses them.
        self._is_suppressible = np.array(
            [label not in CONTINUOUS_LABELS for label in trained_labels]
        )

    def compute_logits(self, embeddings: Array) -> Array:
        """(frames, heads)."""
        return np.hstack([c.head.compute_logits(embeddings) for c in self._classifiers if c.head])

    def apply_lessons(self, logits: Array, embeddings: Array) -> Array:
        """The logits of the trained and the added labels. Heads take their probability first."""
        odds = compute_lesson_odds(self.compute_logits(embeddings), self._classifiers)
        head_probabilities = odds / (1 + odds.sum(axis=1, keepdims=True))
        probabilities = head_probabilities @ self._head_to_output
        trained = logits_to_probabilities(logits.astype(float))
        # A head has a low probability on many other sounds, which must not hide a faint one.
        total_probability = head_probabilities.sum(axis=1, keepdims=True)
        is_suppressed = self._is_suppressible & (total_probability >= OFFSET_THRESHOLD)
        scale = np.where(is_suppressed, 1 - total_probability, 1)
        probabilities[:, : logits.shape[1]] += trained * scale
        probabilities = probabilities.clip(1e-9, 1 - 1e-9)
        return np.log(probabilities / (1 - probabilities)).astype(np.float32)
