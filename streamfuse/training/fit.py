"""Fits the systems, their calibrations and the fusion rule to a table of examples."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streamfuse.conventions import Array, Arrays, MapTasks, Progress
from streamfuse.fusion.rules import apply_rule, fit_rule
from streamfuse.model.calibration import fit_calibration, rescale_scores
from streamfuse.model.fitted import DEFAULT_MIN_SCORE, Decision, FittedFusion, FittedSystem
from streamfuse.model.lesson_data import Exemplars
from streamfuse.model.model import Model
from streamfuse.model.recipe import Recipe, System
from streamfuse.model.systems._kernels import Projection, sample_balanced_rows
from streamfuse.model.systems.base import Examples, FrameExamples, select_rows
from streamfuse.model.systems.registry import get_classifier
from streamfuse.model.taught import get_exemplar_system
from streamfuse.names import UNKNOWN
from streamfuse.training.examples import ExampleTable

_SCORING_BATCH = 1000
_MAX_FUSION_EXAMPLES = 6000
_MAX_EXEMPLARS = 6000
_REJECTED_FRACTION = 0.05  # of held-out sounds that were classified correctly


def _fit_system(
    table: ExampleTable,
    frames: FrameExamples | None,
    targets: Array,
    folds: Array,
    task: tuple[System, int | None],
) -> Arrays | Array:
    """A system's scores on one held-out fold, or with no fold its fitted parameters."""
    system, fold = task
    columns = [table.features[name] for name in system.features]
    frames = frames if system.classifier == "heads" else None
    class_count = int(targets.max()) + 1
    examples = Examples(columns, targets, table.clips, class_count, table.weights, frames)
    module = get_classifier(system.classifier)
    if fold is None:
        return module.fit(examples, system.parse_options())
    score = module.build_scorer(
        module.fit(examples.select_subset(np.flatnonzero(folds != fold)), system.parse_options())
    )
    held_out = np.flatnonzero(folds == fold)
    batches = np.array_split(held_out, -(-len(held_out) // _SCORING_BATCH))
    return np.concatenate(
        [score([select_rows(column, rows) for column in columns]) for rows in batches]
    )


def fit_model(
    recipe: Recipe,
    table: ExampleTable,
    labels: Sequence[str],
    targets: Array,
    folds: Array,
    yamnet_cases: Sequence[bool],
    progress: Progress,
    map_tasks: MapTasks,
    frames: FrameExamples | None = None,
) -> tuple[Model, dict[str, float]]:
    """A model without fitted features, and each system's out-of-fold accuracy on the clips."""
    systems = recipe.get_active_systems(any(yamnet_cases))
    tasks = [(system, fold) for system in systems for fold in [None, *np.unique(folds).tolist()]]
    parameters: dict[str, Arrays] = {}
    raw_scores = {system.name: np.zeros((len(targets), len(labels))) for system in systems}
    results = map_tasks(partial(_fit_system, table, frames, targets, folds), tasks)
    for completed_count, ((system, fold), result) in enumerate(zip(tasks, results, strict=True), 1):
        if fold is None:
            parameters[system.name] = result
        else:
            raw_scores[system.name][folds == fold] = result
        progress("Training systems", completed_count, len(tasks))

    def compute_accuracy(scores: Array) -> float:
        return round(float((scores.argmax(axis=1) == targets)[table.original].mean()), 3)

    rows = np.random.default_rng(0).permutation(len(targets))[:_MAX_FUSION_EXAMPLES]
    scaled, fitted_systems, fusions = {}, {}, {}
    for system in systems:
        calibration = fit_calibration(raw_scores[system.name][rows], targets[rows], biased=True)
        fitted_systems[system.name] = FittedSystem(parameters[system.name], calibration)
        scaled[system.name] = rescale_scores(raw_scores[system.name], system.scale, calibration)
    accuracies = {name: compute_accuracy(scores) for name, scores in scaled.items()}
    for with_yamnet in yamnet_cases:
        scores = np.stack([scaled[s.name] for s in recipe.get_active_systems(with_yamnet)], axis=1)
        rule = fit_rule(scores[rows], targets[rows], recipe.fusion, labels)
        fused = apply_rule(rule, scores)
        calibration = fit_calibration(fused[rows], targets[rows], biased=False)
        fusions[with_yamnet] = FittedFusion(rule, calibration)
        accuracies["fused, with the network" if with_yamnet else "fused"] = compute_accuracy(fused)

    # Without heads or examples of `unknown`, a low top score of the first system indicates it.
    first_scores = raw_scores[systems[0].name]
    correct_scores = first_scores.max(axis=1)[first_scores.argmax(axis=1) == targets]
    by_score = UNKNOWN not in labels and not recipe.head_system and len(correct_scores) > 0
    model = Model(
        recipe,
        list(labels),
        fitted_systems,
        fusion=fusions.get(False),
        yamnet_fusion=fusions.get(True),
        min_in_distribution_score=(
            float(np.quantile(correct_scores, _REJECTED_FRACTION)) if by_score else None
        ),
        decision=Decision(min_scores=np.full(len(labels), DEFAULT_MIN_SCORE)),
        exemplars=_select_exemplars(recipe, table, targets, parameters),
    )
    return model, accuracies


def _select_exemplars(
    recipe: Recipe, table: ExampleTable, targets: Array, parameters: dict[str, Arrays]
) -> Exemplars | None:
    system = get_exemplar_system(recipe)
    if system is None or recipe.kind != "event":
        return None
    rows = sample_balanced_rows(targets, _MAX_EXEMPLARS)
    project = Projection(parameters[system.name])
    points = project([select_rows(table.features[name], rows) for name in system.features])
    return Exemplars(np.hstack(points).astype(np.float16), targets[rows])
