"""Edits the lessons of a model, and refits their classifiers."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from streamfuse.errors import StreamfuseError
from streamfuse.model.file import MAX_LABELS
from streamfuse.model.lesson_data import (
    OTHER_SOUNDS,
    SMOKE_ALARMS,
    Lesson,
    LessonClassifier,
    LessonData,
    Lessons,
    LessonState,
)
from streamfuse.model.model import Model
from streamfuse.model.recipe import System
from streamfuse.model.taught import get_exemplar_system
from streamfuse.names import UNKNOWN
from streamfuse.training.lesson_classifiers import fit_lesson_classifier, get_prefixes
from streamfuse.training.lesson_effects import Effect, SoundGroup, find_groups_over_limit

_COUNTS_KEY = "taught examples"
_MAX_UNDO_STEPS = 10
_MIN_RECALL = 0.5  # on its positives, after a lesson has been narrowed
_MIN_REPORTED_FRACTION = 0.005


def require_exemplar_system(model: Model) -> System:
    system = get_exemplar_system(model.recipe)
    if system is None or model.exemplars is None:
        raise StreamfuseError(
            f"a model of the recipe {model.recipe.name} cannot be taught: that needs an event "
            "model with an svm or ridge system"
        )
    return system


def compute_example_id(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def compute_correction_id(clip_name: str) -> int:
    return compute_example_id(clip_name.encode(errors="replace"))


class LessonStore:
    """A model's lessons, opened for reading or for one change. The model is never mutated."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._data = dict(model.lessons.data) if model.lessons else {}
        self._states = model.lessons.states if model.lessons else [LessonState("", [])]
        self.trained_labels = model.trained_labels
        self.lessons = list(self._states[-1].lessons)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(self.trained_labels + [lesson.label for lesson in self.lessons]))

    @property
    def last_change(self) -> str | None:
        """The change that `undo_change` would revert."""
        return self._states[-1].change if len(self._states) > 1 else None

    @property
    def unmeasured_labels(self) -> list[str]:
        """Trained labels of which the model stores no exemplars."""
        exemplar_targets = set(
            self._model.exemplars.targets.tolist() if self._model.exemplars else ()
        )
        return [label for n, label in enumerate(self.trained_labels) if n not in exemplar_targets]

    def get_labels_by_id(self, column: str) -> dict[int, str]:
        """The label of each id in `column`: "example_ids" or "correction_ids"."""
        return {id: lesson.label for lesson in self.lessons for id in self._get_ids(lesson, column)}

    def _get_ids(self, lesson: Lesson, column: str) -> set[int]:
        data = self._data[lesson.data_key]
        tables = filter(None, (data.points, data.frames))
        return {id for table in tables for id in np.unique(getattr(table, column)).tolist()} - {0}

    def count_examples(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for lesson in self.lessons:
            counts[lesson.label] += len(self._get_ids(lesson, "example_ids"))
        return dict(counts)

    def add_data(self, data: LessonData) -> str:
        """Returns its `Lesson.data_key`, a hash of the content."""
        tables = filter(None, (data.points, data.frames))
        content = b"".join(array.tobytes() for table in tables for array in vars(table).values())
        key = hashlib.sha256(content).hexdigest()[:16]
        self._data[key] = data
        return key

    def remove(self, column: str, ids: Collection[int]) -> list[Lesson]:
        """Removes the examples with these `ids` from the lessons, and returns them as lessons."""
        retained: list[Lesson] = []
        removed: list[Lesson] = []
        id_array = np.array(list(ids), np.uint64)
        for lesson in self.lessons:
            if self._get_ids(lesson, column).isdisjoint(ids):
                retained.append(lesson)
                continue
            points, frames = self._data[lesson.data_key].points, self._data[lesson.data_key].frames
            for is_removed, lessons in ((False, retained), (True, removed)):
                data = LessonData(
                    points.select(np.isin(getattr(points, column), id_array) == is_removed),
                    frames
                    and frames.select(np.isin(getattr(frames, column), id_array) == is_removed),
                )
                if data.points or data.frames:
                    lessons.append(msgspec.structs.replace(lesson, data_key=self.add_data(data)))
        self.lessons = retained
        return removed

    def commit_change(self, change: str, new: Sequence[Lesson] = ()) -> Model:
        """The model with the current `lessons`. Those that are `new` are narrowed or refused."""
        if self.lessons == self._states[-1].lessons:
            return self._model
        if len(self.labels) > MAX_LABELS:
            raise StreamfuseError(
                f"{len(self.labels):,} labels are over the limit of {MAX_LABELS:,}"
            )
        history = self._states[-_MAX_UNDO_STEPS:]
        classifiers = self._fit_classifiers({lesson.label for lesson in new})
        return self._build_model([*history, LessonState(change, self.lessons)], classifiers)

    def undo_change(self) -> Model:
        if self.last_change is None:
            raise StreamfuseError("there is no change to undo")
        self.lessons = self._states[-2].lessons
        return self._build_model(self._states[:-1], self._fit_classifiers(set()))

    def _fit_classifiers(self, new_labels: Collection[str]) -> list[LessonClassifier]:
        """Reuses each stored classifier whose lessons, and all before them, are unchanged."""
        stored = (
            {c.label: c for c in self._model.lessons.classifiers} if self._model.lessons else {}
        )
        stored_prefixes = get_prefixes(self._states[-1].lessons)
        classifiers: list[LessonClassifier] = []
        for label, prefix in get_prefixes(self.lessons).items():
            is_new = label in new_labels
            stored_keys = _get_keys(stored_prefixes.get(label, ()))
            is_valid = not is_new and label in stored and _get_keys(prefix) == stored_keys
            if is_valid and not stored[label].overrides_earlier:
                # It comes from an older format, and can compete only with others of that format.
                is_valid = not any(earlier.overrides_earlier for earlier in classifiers)
            if is_valid:
                classifiers.append(stored[label])
                continue
            classifier, margin, effects = fit_lesson_classifier(
                self._model, self.labels, prefix, self._data, is_new=is_new
            )
            classifiers.append(classifier)
            if is_new:
                self._record_effects(label, margin, effects)
        return classifiers

    def _get_group_name(self, group: SoundGroup) -> str:
        names = {SMOKE_ALARMS: "smoke alarms", OTHER_SOUNDS: UNKNOWN}
        return names.get(group.target) or self.labels[group.target] + " (taught)" * group.taught

    def _record_effects(self, label: str, margin: float, effects: Sequence[Effect]) -> None:
        self._check_reassignment(label, effects)
        fractions = sorted(
            (f, group) for effect in effects for group, f in effect.reassigned.items()
        )
        max_fractions = {
            self._get_group_name(group): round(fraction, 3)
            for fraction, group in fractions
            if fraction > _MIN_REPORTED_FRACTION
        }
        takes = dict(sorted(max_fractions.items(), key=lambda item: -item[1]))
        narrowed = any(effect.margin for effect in effects)
        self.lessons = [
            Lesson(label, x.data_key, margin, takes, narrowed) if x.label == label else x
            for x in self.lessons
        ]

    def _check_reassignment(self, label: str, effects: Sequence[Effect]) -> None:
        """The first effect decides: the kernel's if there is one, as it scores whole sounds."""
        for effect in effects[:1]:
            over_limit = find_groups_over_limit(effect.reassigned_before)
            if over_limit and effect.recall < _MIN_RECALL:
                losses = [
                    f"{effect.reassigned_before[group]:.0%} of {self._get_group_name(group)}"
                    for group in over_limit
                ]
                remedy = ", or forget or rename the earlier lesson" if over_limit[0].taught else ""
                nearest = self._get_group_name(over_limit[0]._replace(taught=False))
                raise StreamfuseError(
                    f"{label} would take {' and '.join(losses)}, and if narrowed it "
                    "would miss most of its own sounds, so nothing was changed. Give examples "
                    f"that differ more from {nearest}{remedy}"
                )

    def _build_model(self, states: list[LessonState], classifiers: list[LessonClassifier]) -> Model:
        keys = sorted({lesson.data_key for state in states for lesson in state.lessons})
        card = {key: value for key, value in self._model.card.items() if key != _COUNTS_KEY}
        if self.lessons:
            card[_COUNTS_KEY] = self.count_examples()
        data = {key: self._data[key] for key in keys}
        lessons = Lessons(states, data, classifiers) if data else None
        return replace(self._model, labels=self.labels, lessons=lessons, card=card, id="")


def _get_keys(lessons: Sequence[Lesson]) -> list[tuple[str, str]]:
    return [(lesson.label, lesson.data_key) for lesson in lessons]
