"""Fits the head of one taught label on the frame detector's embedding.

The constants were chosen with `tools/benchmarks/benchmark_lessons.py`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model.detector.heads import HEAD_ONSET_THRESHOLD
from streamfuse.model.detector.network import pool_logits
from streamfuse.model.fitted import HeadWeights
from streamfuse.model.lesson_data import OTHER_SOUNDS, LessonFrames, LessonReference
from streamfuse.model.systems.base import FrameExamples
from streamfuse.model.systems.heads import fit_heads
from streamfuse.training.lesson_effects import Effect, measure_effect

_HIDDEN_UNITS, _STEP_COUNT = 48, 400
# Sampling weights, beside 1 for the reference and the frames around the examples.
_POSITIVE_WEIGHT, _OTHER_LESSONS_WEIGHT = 0.1, 0.07
_FALSE_POSITIVE_RATE = 0.0007  # of the reference's frames, at the onset threshold
_MIN_ONSET_FRACTION = 0.25  # of the median positive logit, which is high if examples vary little


def quantise_embeddings(embeddings: Array) -> Arrays:
    """The `codes` and `steps` of a `LessonReference`. Embeddings are never negative."""
    roots = np.sqrt(np.maximum(embeddings, 0))
    steps = roots.max(axis=(0, 1)) / 255 + 1e-9
    return {"codes": np.rint(roots / steps).astype(np.uint8), "steps": steps.astype(np.float32)}


def fit_lesson_head(
    reference: LessonReference,
    frames: LessonFrames,
    other_lessons: Sequence[LessonFrames],
    is_detected: bool,
) -> tuple[HeadWeights, float, Effect]:
    """The head, its `LessonClassifier.segment_offset`, and its effect on other labels.

    All of `reference` is negative. `is_detected` is false for `unknown`, which starts no event.
    """
    sounds = reference.decode_embeddings()
    positives = frames.embeddings[frames.is_positive]
    surroundings = frames.embeddings[~frames.is_positive]
    parts = [(positives, _POSITIVE_WEIGHT), (np.vstack([*sounds, surroundings]), 1.0)]
    if other_lessons:
        others = LessonFrames.concatenate(other_lessons)
        parts.append((others.embeddings[others.is_positive], _OTHER_LESSONS_WEIGHT))
    embeddings = np.vstack([part for part, _ in parts], dtype=np.float32)
    examples = FrameExamples(
        embeddings,
        np.arange(len(embeddings))[:, None] < len(positives),
        np.concatenate([np.full(len(part), weight / len(part)) for part, weight in parts]),
        np.full(len(embeddings), -1),
    )
    head = fit_heads(examples, _HIDDEN_UNITS, _STEP_COUNT)
    negative_logits, positive_logits = head.compute_logits(sounds), head.compute_logits(positives)
    effect = measure_effect(
        pool_logits(negative_logits)[:, 0],
        reference.targets,
        np.zeros(len(sounds)),
        positive_logits,
    )
    bias = -effect.margin
    if is_detected:
        median = float(np.median(positive_logits))
        # Above the median, it would miss most of its own examples.
        onset_logit = min(median, _find_onset_logit(negative_logits[..., 0], reference))
        onset_logit = max(effect.margin, _MIN_ONSET_FRACTION * median, onset_logit)
        bias = float(np.log(HEAD_ONSET_THRESHOLD / (1 - HEAD_ONSET_THRESHOLD))) - onset_logit
    return replace(head, output_bias=head.output_bias + bias), -bias - effect.margin, effect


def _find_onset_logit(logits: Array, reference: LessonReference) -> float:
    """The logit that `_FALSE_POSITIVE_RATE` of the (sounds, frames) `logits` exceed."""
    is_unlabelled = reference.targets == OTHER_SOUNDS
    high_counts = (logits > np.quantile(logits, 1 - 3 * _FALSE_POSITIVE_RATE)).sum(axis=1)
    # The taught sound may be one of the kinds that have no label.
    nearest_kind = np.bincount(reference.kinds, high_counts * is_unlabelled).argmax()
    is_nearest = is_unlabelled & (reference.kinds == nearest_kind)
    return float(np.quantile(logits[~is_nearest], 1 - _FALSE_POSITIVE_RATE))
