"""Fits the classifier of a taught label from the lessons up to its latest one.

A classifier never depends on a later lesson, and overrides those before it. So a new lesson takes
sounds for its own label only, and cannot move one between two other labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from streamfuse.conventions import Array
from streamfuse.model.lesson_data import (
    OTHER_SOUNDS,
    SMOKE_ALARMS,
    Lesson,
    LessonClassifier,
    LessonData,
    LessonFrames,
    LessonReference,
)
from streamfuse.model.model import Model
from streamfuse.model.taught import get_exemplar_system
from streamfuse.names import UNKNOWN
from streamfuse.training.head_fit import fit_lesson_head
from streamfuse.training.lesson_effects import Effect
from streamfuse.training.lesson_fit import KernelExamples, fit_kernel, measure_kernel_effect

_MAX_AUGMENTED_PER_LABEL = 1600


def get_lesson_reference(model: Model) -> LessonReference | None:
    """The negatives for heads, unless they were made for another frame detector."""
    reference = model.lesson_reference
    return reference if reference and reference.basis == model.basis else None


def get_prefixes(lessons: Sequence[Lesson]) -> dict[str, Sequence[Lesson]]:
    """For each label, in the order of their latest lessons, the lessons up to that one."""
    stops = {lesson.label: index + 1 for index, lesson in enumerate(lessons)}
    return {label: lessons[: stops[label]] for label in sorted(stops, key=stops.__getitem__)}


def fit_lesson_classifier(
    model: Model,
    labels: list[str],
    lessons: Sequence[Lesson],
    data: Mapping[str, LessonData],
    *,
    is_new: bool,
) -> tuple[LessonClassifier, float, list[Effect]]:
    """For the label of the last of `lessons`: its classifier, its kernel's margin, and its effects.

    With `is_new` that margin is measured, and the kernel's effect comes first.
    """
    label, margin = lessons[-1].label, lessons[-1].margin
    classifier, effects = LessonClassifier(label), []
    with threadpool_limits(1):
        examples = _collect_kernel_examples(model, labels, lessons, data)
        if examples.is_positive.any() and (system := get_exemplar_system(model.recipe)):
            space = model.fitted_systems[system.name].parameters
            if is_new:
                effects.append(measure_kernel_effect(space, examples))
                margin = effects[0].margin
            classifier = replace(classifier, kernel=fit_kernel(space, examples, margin))
        frames = [(x.label, table) for x in lessons if (table := data[x.data_key].frames)]
        label_frames = [table for name, table in frames if name == label]
        if label_frames and (reference := get_lesson_reference(model)):
            targets = _mark_unlabelled(model, reference.targets)
            rows = targets != (OTHER_SOUNDS if label == UNKNOWN else labels.index(label))
            codes, kinds = reference.codes[rows], reference.kinds[rows]
            negatives = replace(reference, codes=codes, targets=targets[rows], kinds=kinds)
            head, segment_offset, effect = fit_lesson_head(
                negatives,
                LessonFrames.concatenate(label_frames),
                [table for name, table in frames if name != label],
                is_detected=label != UNKNOWN,
            )
            classifier = replace(classifier, head=head, segment_offset=segment_offset)
            effects.append(effect)
    return classifier, margin, effects


def _mark_unlabelled(model: Model, targets: Array) -> Array:
    return np.where(targets == model.unknown_index, OTHER_SOUNDS, targets)


def _collect_kernel_examples(
    model: Model, labels: list[str], lessons: Sequence[Lesson], data: Mapping[str, LessonData]
) -> KernelExamples:
    assert model.exemplars is not None
    label = lessons[-1].label
    exemplars = model.exemplars.select(model.exemplars.targets != labels.index(label))
    points, targets = exemplars.points, _mark_unlabelled(model, exemplars.targets)
    if reference := get_lesson_reference(model):
        points = np.vstack([points, reference.alarm_points])
        targets = np.r_[targets, np.full(len(reference.alarm_points), SMOKE_ALARMS)]
    row_count = len(targets)
    tables = [KernelExamples(points, targets, np.zeros(row_count, "f2"), np.zeros(row_count, bool))]
    for lesson in lessons:
        rows = data[lesson.data_key].points
        targets = np.full(len(rows), labels.index(lesson.label))
        is_positive = np.full(len(rows), lesson.label == label)
        tables.append(KernelExamples(rows.points, targets, rows.weights, is_positive))
    examples = KernelExamples.concatenate(tables)
    is_retained = np.ones(len(examples), bool)
    for target in np.unique(examples.targets):
        augmented = np.flatnonzero((examples.targets == target) & (examples.lesson_weights == 1))
        surplus = np.random.default_rng(0).permutation(augmented)[_MAX_AUGMENTED_PER_LABEL:]
        is_retained[surplus] = False
    return examples.select(is_retained)
