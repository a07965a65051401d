"""Fusion rules: from each system's scores for each class to one score for each class.

Scores are probability-like, or log-probabilities if any training score is negative. A fitted rule
is plain arrays, and applying it needs NumPy alone. A system that is not `present` is left out.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.fusion.grabisch import fit_lattice
from streamfuse.fusion.measures import (
    Lattice,
    Measure,
    TwoAdditive,
    build_membership,
    normalise_weights,
)
from streamfuse.fusion.sugeno import sugeno_measure
from streamfuse.fusion.two_additive import DEFAULT_REGULARISATION, Loss, fit_two_additive

Rule = Literal["choquet", "confidence", "weighted_mean", "sum", "product", "max", "min"]
_EPSILON = 1e-300


class FusionOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[fusion]` table of a recipe. All but `rule` concern the Choquet integral."""

    rule: Rule = "choquet"
    learner: Literal["grabisch", "two_additive", "densities"] = "two_additive"
    sharing: Literal["shared", "semi_shared", "per_class"] = "shared"
    loss: Loss = "squared"
    regularisation: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = DEFAULT_REGULARISATION
    # For semi_shared: labels that share a measure. Those not named share one more.
    groups: tuple[tuple[str, ...], ...] = ()


def fit_rule(
    scores: Array, targets: Array, options: FusionOptions, labels: Sequence[str] = ()
) -> Arrays:
    """Fits a rule to out-of-fold (sounds, systems, classes) scores and the true class indices.

    `labels` names the classes, and is needed only for `options.groups`.
    """
    scores, targets = _validate_inputs(scores, targets)
    system_count, class_count = scores.shape[1:]
    logarithmic = bool(scores.min() < 0)
    if options.rule == "choquet":
        return _fit_choquet(scores, targets, options, labels)
    if options.rule == "confidence":
        true_positives, predicted, _ = _count_outcomes(scores, targets)
        confidence = np.where(
            predicted > 0, true_positives / np.maximum(predicted, 1), 1 / class_count
        )
        return {"log_confidence" if logarithmic else "confidence": confidence}
    if options.rule == "weighted_mean":
        error = (scores.argmax(-1) != targets[:, None]).mean(0)
        weights = error**error * (1 - error) ** (1 - error)
        return {"moebius": np.diag(weights / weights.sum())[None]}
    if options.rule == "sum" or (options.rule == "product" and logarithmic):
        return {"moebius": np.eye(system_count)[None] / system_count}
    return {options.rule: np.ones(system_count)}


def rule_measure(arrays: Arrays) -> Measure | None:
    """The rule's measures, one for all classes or one for each; None if it is not an integral."""
    if "moebius" in arrays:
        return TwoAdditive(arrays["moebius"])
    return Lattice(arrays["lattice"]) if "lattice" in arrays else None


def build_nearest_measure(arrays: Arrays) -> Measure:
    """Measures that describe any rule. Confidences become each class's additive measure."""
    if measure := rule_measure(arrays):
        return measure
    ((rule, values),) = arrays.items()
    if rule in ("max", "min"):
        membership = build_membership(len(values))
        return Lattice(np.array([membership.any(1) if rule == "max" else membership.all(1)], float))
    weights = normalise_weights(np.atleast_2d(values.T), np.ones(len(values), bool))
    return TwoAdditive(weights[..., None] * np.eye(len(values)))


def apply_rule(arrays: Arrays, scores: Array, present: Array | None = None) -> Array:
    """From (..., systems, classes) to (..., classes). `present` is (..., systems), bool."""
    columns = np.swapaxes(scores, -1, -2)
    if present is not None:
        present = np.asarray(present, bool)[..., None, :]
        if not present.any(-1).all():
            raise StreamfuseError("there is nothing to fuse: no source is present")
        columns = np.where(present, columns, 0.0)
    weights = _compute_weights(arrays, columns, present)
    if "product" in arrays:
        return np.exp((weights * np.log(np.maximum(columns, _EPSILON))).sum(-1))
    if "log_confidence" in arrays:
        return np.log(np.maximum((weights * np.exp(columns)).sum(-1), _EPSILON))
    return (weights * columns).sum(-1)


def compute_source_weights(
    arrays: Arrays, scores: Array, class_index: int, present: Array | None = None
) -> Array:
    """Each system's normalised weight in the fused score of one class, for (systems, classes)
    scores.
    """
    weights = _compute_weights(arrays, scores.T, present)[class_index]
    return normalise_weights(weights, np.ones(len(weights), bool) if present is None else present)


def _compute_weights(arrays: Arrays, columns: Array, present: Array | None) -> Array:
    """Weights shaped like `columns`, which is (..., classes, systems)."""
    if measure := rule_measure(arrays):
        return measure.compute_weights(columns, present)
    system_count = columns.shape[-1]
    present_mask = np.broadcast_to(True if present is None else present, columns.shape)
    uniform_weights = present_mask / present_mask.sum(-1, keepdims=True)
    if "product" in arrays:
        return uniform_weights
    if "max" in arrays or "min" in arrays:
        chosen = np.where(present_mask, columns if "max" in arrays else -columns, -np.inf).argmax(
            -1
        )
        return np.eye(system_count)[chosen]
    return (
        arrays["confidence" if "confidence" in arrays else "log_confidence"].T
        * uniform_weights
        * system_count
    )


def _validate_inputs(scores: Array, targets: Array) -> tuple[Array, Array]:
    scores, targets = np.asarray(scores, float), np.asarray(targets)
    if scores.ndim != 3 or not scores.size or targets.shape != scores.shape[:1]:
        raise StreamfuseError(
            "fusion needs scores shaped (sounds, systems, classes) and one target for each sound, "
            f"not {scores.shape} and {targets.shape}"
        )
    if not np.isfinite(scores).all():
        raise StreamfuseError("fusion cannot learn from scores that hold NaN or infinity")
    if not np.isin(targets, np.arange(scores.shape[2])).all():
        raise StreamfuseError(f"targets must be class indices from 0 to {scores.shape[2] - 1}")
    return scores, targets.astype(int)


def _count_outcomes(scores: Array, targets: Array) -> tuple[Array, Array, Array]:
    """For each system and class: the counts of true positives, predictions and targets."""
    classes = np.arange(scores.shape[2])
    predicted, actual = scores.argmax(-1)[..., None] == classes, targets[:, None, None] == classes
    return (predicted & actual).sum(0), predicted.sum(0), actual.sum(0)


def _fit_choquet(
    scores: Array, targets: Array, options: FusionOptions, labels: Sequence[str]
) -> Arrays:
    true_positives, predicted, actual = _count_outcomes(scores, targets)
    # F1 of each system on each class.
    f1_scores = 2 * true_positives / np.maximum(predicted + actual, 1)
    groups = _assign_class_groups(f1_scores, options, labels)
    rows = groups if groups.any() else groups[:1]
    if options.learner == "two_additive":
        pairs = fit_two_additive(
            scores, targets, groups, loss=options.loss, regularisation=options.regularisation
        )
        return {"moebius": pairs.moebius[rows]}
    if options.learner == "grabisch":
        return {"lattice": fit_lattice(scores, targets, groups, loss=options.loss).values[rows]}
    return {
        "lattice": np.array(
            [sugeno_measure(f1_scores[:, groups == g].mean(1)).values for g in rows]
        )
    }


def _assign_class_groups(f1_scores: Array, options: FusionOptions, labels: Sequence[str]) -> Array:
    """The index of the measure that each class uses."""
    class_count = f1_scores.shape[1]
    if options.sharing != "semi_shared":
        return (
            np.arange(class_count) if options.sharing == "per_class" else np.zeros(class_count, int)
        )
    if not options.groups:
        # Two groups, of classes on which the same systems do well.
        profiles = f1_scores - f1_scores.mean(0)
        profiles -= profiles.mean(1, keepdims=True)
        groups = np.linalg.svd(profiles, full_matrices=False)[2][0] > 0
        return (groups != groups[0]).astype(int)
    group_indices: dict[str, int] = {}
    for group_index, group in enumerate(options.groups):
        for label in group:
            if label not in labels:
                hint = format_suggestion(label, labels) if labels else "pass the labels to fit_rule"
                raise StreamfuseError(f"fusion groups: there is no label {label!r}; {hint}")
            if group_indices.setdefault(label, group_index) != group_index:
                raise StreamfuseError(f"fusion groups: {label!r} is in two groups")
    return np.unique([group_indices.get(label, -1) for label in labels], return_inverse=True)[1]
