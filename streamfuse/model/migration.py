"""Converts the named array groups of formats 1 and 2 to a `Model`.

Release 0.2.0 saved a format 1 model as format 2 without converting its content, so each step here
tests the content and not the version. The masked and early measures, the second opinion (`frames`)
and `least_claim` are dropped: `classify` never read them.
"""

import hashlib
import re
from dataclasses import replace
from itertools import count, pairwise, takewhile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model import fitted, lesson_data
from streamfuse.model.lesson_data import (
    Lesson,
    LessonClassifier,
    LessonData,
    LessonPoints,
    LessonState,
)
from streamfuse.model.model import Model
from streamfuse.model.pretrained import YAMNET_FEATURE, matches_yamnet
from streamfuse.model.recipe import Recipe
from streamfuse.names import SPEECH

Groups = dict[str, Arrays]

_SECOND_YAMNET_PREFIX = "other network/"


class _StoredLesson(msgspec.Struct):
    label: str
    group: str
    margin: float = 0.0
    takes: dict[str, float] | None = None
    narrowed: bool = False


class _StoredState(msgspec.Struct):
    change: str
    lessons: list[_StoredLesson]


class _StoredRecord(msgspec.Struct):
    states: list[_StoredState]


def migrate_model(
    recipe: Recipe,
    labels: list[str],
    card: dict[str, Any],
    groups: Groups,
    yamnet_path: Path | None,
) -> Model:
    """Of two stored sets of YAMNet systems, the result keeps the one that matches `yamnet_path`."""
    second_set = _select_groups(groups, _SECOND_YAMNET_PREFIX)
    if (
        yamnet_path
        and second_set
        and matches_yamnet(second_set[f"learnt/{YAMNET_FEATURE}"], yamnet_path)
    ):
        groups = groups | second_set
    features = _select_groups(groups, "learnt/")
    graphs = [features.pop(name)["graph"] for name in list(features) if "detector." in name]
    if "rule/pretrained" in groups and YAMNET_FEATURE not in features:
        # Release 0.1.0 fitted to YAMNet's rounded scores, and kept a hash prefix on the card.
        prefix = bytes.fromhex(re.findall(r"[0-9a-f]{12}", card["network"])[-1])
        features[YAMNET_FEATURE] = {
            "sha256": np.frombuffer(prefix, np.uint8),
            "from_scores": np.array(True),
        }
    systems = {
        name: fitted.FittedSystem(parameters, _convert_calibration(groups[f"scale/{name}"]))
        for name, parameters in _select_groups(groups, "system/").items()
    }
    trained_count = len(next(iter(systems.values())).calibration.bias)
    min_score = groups.get("detector", {}).get("least_score", fitted.DEFAULT_MIN_SCORE)
    min_raw_score = float(groups["familiar"]["least_score"])
    exemplars = None
    if stored_exemplars := groups.get("memory"):
        exemplars = lesson_data.Exemplars(
            _stack_points(stored_exemplars), stored_exemplars["targets"]
        )
        exemplars = exemplars.select(stored_exemplars["taught"] == 0)
    return Model(
        recipe=recipe,
        labels=labels,
        fitted_systems=systems,
        fitted_features=features,
        fusion=_convert_fusion(groups, "plain"),
        yamnet_fusion=_convert_fusion(groups, "pretrained"),
        min_in_distribution_score=None if min_raw_score == -np.inf else min_raw_score,
        decision=fitted.Decision(min_scores=np.full(trained_count, float(min_score))),
        detector_graph=graphs[0].tobytes() if graphs else None,
        fitted_detector=_convert_detector(groups.get("detector"), labels),
        exemplars=exemplars,
        lesson_reference=_convert_reference(groups.get("reference")),
        lessons=_convert_lessons(groups, labels, card.get("lessons")),
        card={key: value for key, value in card.items() if key != "lessons"},
    )


def _select_groups(groups: Groups, prefix: str) -> Groups:
    return {name.removeprefix(prefix): g for name, g in groups.items() if name.startswith(prefix)}


def _stack_points(group: Arrays) -> Array:
    names = takewhile(group.__contains__, (f"points{index}" for index in count()))
    return np.hstack([group[name] for name in names])


def _convert_calibration(group: Arrays) -> fitted.LabelCalibration:
    return fitted.LabelCalibration(float(group["gain"]), group["bias"])


def _convert_fusion(groups: Groups, key: str) -> fitted.FittedFusion | None:
    if f"rule/{key}" not in groups:
        return None
    return fitted.FittedFusion(groups[f"rule/{key}"], _convert_calibration(groups[f"fused/{key}"]))


def _convert_detector(group: Arrays | None, labels: list[str]) -> fitted.FittedDetector | None:
    if group is None:
        return None
    outputs = [labels[index] for index in group["labels"]]
    return fitted.FittedDetector(
        group["labels"],
        group["thresholds"],
        outputs.index(SPEECH) if SPEECH in outputs else None,
        float(group["speech_gain"]),
    )


def _convert_reference(group: Arrays | None) -> lesson_data.LessonReference | None:
    if group is None:
        return None
    return lesson_data.LessonReference(
        basis=int(group["basis"]),
        backgrounds=group["beds"],
        alarm_points=_stack_points(group),
        **{name: group[name] for name in ("codes", "steps", "targets", "kinds")},
    )


def _convert_lessons(groups: Groups, labels: list[str], record: Any) -> lesson_data.Lessons | None:
    if "memory" in groups and groups["memory"]["taught"].any():
        states, lesson_groups = _split_appended_lessons(groups["memory"], labels)
    elif record:
        states = [
            LessonState(state.change, [Lesson(*msgspec.structs.astuple(s)) for s in state.lessons])
            for state in msgspec.convert(record, _StoredRecord).states
        ]
        lesson_groups = {name: g for name, g in groups.items() if name.startswith("lesson/")}
    else:
        return None
    data = {name: _convert_lesson_data(name, group) for name, group in lesson_groups.items()}
    return lesson_data.Lessons(states, data, _split_classifiers(groups, labels))


def _split_classifiers(groups: Groups, labels: list[str]) -> list[LessonClassifier]:
    """All labels were fitted jointly, and stored as the columns of one kernel and one head."""
    kernel, head = (
        groups.get(name, {"targets": np.empty(0, int)}) for name in ("lessons", "heads")
    )
    classifiers = {
        target: LessonClassifier(labels[target], overrides_earlier=False)
        for target in np.union1d(kernel["targets"], head["targets"]).tolist()
    }
    centres = {name: array for name, array in kernel.items() if name.startswith("anchors")}
    for column, target in enumerate(kernel["targets"].tolist()):
        weights = {name: kernel[name][..., column] for name in ("coefficients", "intercepts")}
        classifiers[target] = replace(classifiers[target], kernel=centres | weights)
    for column, target in enumerate(head["targets"].tolist()):
        units = np.flatnonzero(head["outputs"][:, column])
        layers = fitted.HeadWeights(
            head["hidden"][:, units],
            head["offsets"][units],
            head["outputs"][units, column, None],
            head["intercepts"][column, None],
        )
        offset = float(head["cut_offsets"][column])
        classifiers[target] = replace(classifiers[target], head=layers, segment_offset=offset)
    return list(classifiers.values())


def _split_appended_lessons(
    stored_exemplars: Arrays, labels: list[str]
) -> tuple[list[LessonState], Groups]:
    """Release 0.1.0 appended each lesson to `memory`: its examples, then its augmented examples."""
    taught = {
        name: array[stored_exemplars["taught"] > 0] for name, array in stored_exemplars.items()
    }
    targets = taught["targets"]
    taught["examples"] = taught["corrections"] = np.zeros(len(targets), np.uint64)
    is_start = (np.diff(targets) != 0) | (np.diff(taught["taught"]) > 0)
    states, groups = [LessonState("", [])], {}
    for start, stop in pairwise([0, *(np.flatnonzero(is_start) + 1), len(targets)]):
        lesson = Lesson(labels[targets[start]], f"lesson/{start}")
        groups[lesson.data_key] = {name: array[start:stop] for name, array in taught.items()}
        states.append(LessonState(f"teach {lesson.label}", [*states[-1].lessons, lesson]))
    return states, groups


def _convert_lesson_data(name: str, group: Arrays) -> LessonData:
    example_ids = group["examples"]
    if not example_ids.all():
        # Release 0.1.0 stored no ids. Each original example gets one, so that it is counted.
        first_id = np.uint64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:7]))
        is_original = group["taught"] == lesson_data.ORIGINAL_WEIGHT
        example_ids = first_id + np.cumsum(is_original, dtype=np.uint64).clip(1)
    points = LessonPoints(_stack_points(group), group["taught"], example_ids, group["corrections"])
    if "tick_embeddings" not in group:
        return LessonData(points)
    columns = ("embeddings", "during", "examples", "corrections")
    return LessonData(points, lesson_data.LessonFrames(*(group[f"tick_{c}"] for c in columns)))
