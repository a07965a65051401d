"""Evaluation on whole clips: of a recipe by cross-validation, or of a trained model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from streamfuse.conventions import Array, MapTasks, Progress, ignore_progress
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.errors import StreamfuseError
from streamfuse.evaluation.metrics import (
    DetectionCounts,
    compute_clip_metrics,
    compute_confusion_matrix,
)
from streamfuse.evaluation.results import (
    Evaluation,
    MetricTable,
    Mistake,
    describe_model,
    sort_worst_first,
)
from streamfuse.model.model import Model
from streamfuse.model.recipe import Recipe, load_recipe
from streamfuse.names import UNKNOWN, get_name_key
from streamfuse.training.examples import ExampleSettings, make_examples
from streamfuse.training.readable import process_readable_clips
from streamfuse.training.validate import Validation, cross_validate

_BATCH_CLIP_COUNT = 2000


def evaluate_recipe(
    clips: Sequence[LabelledClip],
    recipe: Recipe | str | Path = "default",
    pretrained: Path | None = None,
    *,
    progress: Progress = ignore_progress,
    map_tasks: MapTasks = map,
) -> Evaluation:
    """Trains once for each fold, and scores each clip with the model that was not trained on it."""
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    evaluate = partial(_cross_validate_clips, recipe, pretrained, progress, map_tasks)
    return _evaluate_readable(evaluate, clips, map_tasks)


def evaluate_clips(
    clips: Sequence[LabelledClip],
    model: Model,
    *,
    progress: Progress = ignore_progress,
    map_tasks: MapTasks = map,
) -> Evaluation:
    """Labels that the model lacks are scored as `unknown`, or excluded if it has no such label."""
    return _evaluate_readable(partial(_test_model, model, progress, map_tasks), clips, map_tasks)


def _evaluate_readable(
    evaluate: Callable[[Sequence[LabelledClip]], Evaluation],
    clips: Sequence[LabelledClip],
    map_tasks: MapTasks,
) -> Evaluation:
    evaluation, failures = process_readable_clips(evaluate, clips, map_tasks)
    return replace(evaluation, failures=failures)


def _cross_validate_clips(
    recipe: Recipe,
    pretrained: Path | None,
    progress: Progress,
    map_tasks: MapTasks,
    clips: Sequence[LabelledClip],
) -> Evaluation:
    validation = cross_validate(clips, recipe, pretrained, progress, map_tasks)
    fold_count = len(set(validation.folds))
    summary = (
        f"{len(validation.clips)} clips of {len(validation.labels)} labels, "
        f"cross-validated over {fold_count} fold{'s' * (fold_count > 1)}."
    )
    if len({clip.fold for clip in clips}) == 1:
        summary += " The data name no folds, so a speaker or source may be on both sides."
    return _build_evaluation(validation, summary, f"Recipe {recipe.name}.")


def _test_model(
    model: Model, progress: Progress, map_tasks: MapTasks, clips: Sequence[LabelledClip]
) -> Evaluation:
    label_indices = {get_name_key(label): position for position, label in enumerate(model.labels)}
    missing_labels = sorted(
        {clip.label for clip in clips if get_name_key(clip.label) not in label_indices}
    )
    if all(get_name_key(clip.label) not in label_indices for clip in clips):
        raise StreamfuseError(f"no clip has one of the model's labels: {', '.join(model.labels)}")
    retained = [
        clip
        for clip in clips
        if UNKNOWN in label_indices or get_name_key(clip.label) in label_indices
    ]
    targets = np.array(
        [label_indices.get(get_name_key(clip.label), model.unknown_index) for clip in retained]
    )

    example_settings = ExampleSettings(
        model.recipe, model.feature_names, model.feature_parameters, model.yamnet_path
    )
    fused = np.zeros((len(retained), len(model.labels)))
    systems = np.zeros((len(retained), len(model.systems), len(model.labels)))
    for start in range(0, len(retained), _BATCH_CLIP_COUNT):
        rows = slice(start, start + _BATCH_CLIP_COUNT)
        table = make_examples(
            example_settings, retained[rows], [0] * len(retained[rows]), progress, map_tasks
        )
        scores = model.score(table.features)
        fused[rows] = scores.probabilities
        # The base systems have no scores for taught labels.
        systems[rows, :, : scores.systems.shape[2]] = model.compute_system_probabilities(
            scores.systems
        )

    summary = f"{len(retained)} clips."
    if missing_labels:
        treatment = "Counted as unknown" if UNKNOWN in label_indices else "Left out"
        summary += f" {treatment}, as the model lacks them: {', '.join(missing_labels)}."
    names, folds = [system.name for system in model.systems], [clip.fold or "" for clip in retained]
    validation = Validation(retained, model.labels, names, targets, folds, fused, systems)
    return _build_evaluation(validation, summary, describe_model(model))


def _build_evaluation(validation: Validation, summary: str, subject: str) -> Evaluation:
    labels, targets, predictions = validation.labels, validation.targets, validation.fused.argmax(1)

    def compute_confusion(predicted_indices: Array, rows: Array | slice = slice(None)) -> Array:
        return compute_confusion_matrix(targets[rows], predicted_indices[rows], len(labels))

    by_system = dict(zip(validation.system_names, validation.systems.argmax(2).T, strict=True))
    systems = {
        name: compute_clip_metrics(compute_confusion(c))
        for name, c in (by_system | {"fused": predictions}).items()
    }
    tables = {"systems": MetricTable("Each system, and fused", "system", systems)}
    if len(set(validation.folds)) > 1:
        folds = np.array(validation.folds)
        by_fold = {
            fold: compute_clip_metrics(compute_confusion(predictions, folds == fold))
            for fold in sorted(set(validation.folds), key=lambda fold: (len(fold), fold))
        }
        tables["folds"] = MetricTable("Fused, by fold", "fold", by_fold)

    counts = DetectionCounts()
    counts.reference.update(labels[index] for index in targets)
    counts.detected.update(labels[index] for index in predictions)
    counts.hits.update(labels[index] for index in predictions[predictions == targets])
    by_label = {
        label: counts.compute_label_metrics(label)
        for label in labels
        if label in counts.reference | counts.detected
    }
    tables["labels"] = MetricTable("Fused, by label", "label", sort_worst_first(by_label))

    mistakes = [
        Mistake(
            clip.path,
            clip.onset_s,
            clip.offset_s,
            clip.label,
            labels[prediction],
            float(score),
            ""
            if get_name_key(clip.label) == get_name_key(labels[truth])
            else f"scored as {UNKNOWN}",
        )
        for clip, truth, prediction, score in zip(
            validation.clips, targets, predictions, validation.fused.max(1), strict=True
        )
        if truth != prediction
    ]
    mistakes.sort(key=lambda mistake: -(mistake.score or 0))
    return Evaluation(
        summary, tables, labels, compute_confusion(predictions), mistakes, subject=subject
    )
