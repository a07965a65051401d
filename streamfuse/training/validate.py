"""Cross-validation: a whole training for each fold, so no scored clip influences its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamfuse.conventions import Array, MapTasks, Progress, ignore_progress
from streamfuse.datasets.labelled_clip import TRAINING_FOLD, LabelledClip
from streamfuse.errors import StreamfuseError
from streamfuse.model.recipe import Recipe, load_recipe
from streamfuse.training.examples import ExampleSettings, make_examples
from streamfuse.training.folds import assign_outer_folds
from streamfuse.training.train import encode_labels, train


@dataclass(frozen=True)
class Validation:
    """One row for each clip that was held out."""

    clips: list[LabelledClip]
    labels: list[str]
    system_names: list[str]
    targets: Array
    folds: list[str]
    fused: Array  # (clips, labels) probabilities
    systems: Array  # (clips, systems, labels), from 0 to 1


def cross_validate(
    clips: Sequence[LabelledClip],
    recipe: Recipe | str | Path = "default",
    pretrained: Path | str | None = None,
    progress: Progress = ignore_progress,
    map_tasks: MapTasks = map,
) -> Validation:
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    labels, targets = encode_labels(clips)
    folds: Array = np.array(assign_outer_folds(clips, targets))
    names = [system.name for system in recipe.get_active_systems(pretrained is not None)]
    fused = np.zeros((len(clips), len(labels)))
    systems = np.zeros((len(clips), len(names), len(labels)))
    held_out_folds = sorted(set(folds.tolist()) - {TRAINING_FOLD})
    progress("Folds", 0, len(held_out_folds))
    for completed_count, fold in enumerate(held_out_folds, 1):
        training = [clip for clip, clip_fold in zip(clips, folds, strict=True) if clip_fold != fold]
        try:
            model = train(training, recipe, pretrained, progress, map_tasks)
        except StreamfuseError as error:
            raise StreamfuseError(f"with fold {fold} held out: {error}") from None
        rows = np.flatnonzero(folds == fold)
        held_out = [clips[row] for row in rows.tolist()]
        settings = ExampleSettings(
            recipe, model.feature_names, model.feature_parameters, model.yamnet_path
        )
        table = make_examples(settings, held_out, [0] * len(rows), progress, map_tasks)
        scores = model.score(table.features)
        columns = np.array([labels.index(label) for label in model.labels])
        fused[np.ix_(rows, columns)] = scores.probabilities
        probabilities = model.compute_system_probabilities(scores.systems)
        systems[np.ix_(rows, np.arange(len(names)), columns)] = probabilities
        progress("Folds", completed_count, len(held_out_folds))
    rows = np.flatnonzero(folds != TRAINING_FOLD)
    scored = [clips[row] for row in rows.tolist()]
    return Validation(
        scored, labels, names, targets[rows], folds[rows].tolist(), fused[rows], systems[rows]
    )
