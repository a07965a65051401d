"""Forgets, renames and relabels what a model was taught."""

import msgspec

from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.model.lesson_data import Lesson
from streamfuse.model.model import Model
from streamfuse.training.lessons import LessonStore, compute_correction_id
from streamfuse.training.spelling import resolve_label


def resolve_taught_label(store: LessonStore, label: str) -> str:
    taught, name = store.count_examples(), resolve_label(label, store.labels)
    if name in taught:
        return name
    if name in store.trained_labels:
        raise StreamfuseError(f"{name!r} comes from the model's training, and has no lesson")
    hint = format_suggestion(name, taught) if taught else "the model has none"
    raise StreamfuseError(f"there is no lesson for {name!r}; {hint}")


def forget_label(model: Model, label: str) -> Model:
    """The model without the lessons of this label."""
    store = LessonStore(model)
    label = resolve_taught_label(store, label)
    store.lessons = [lesson for lesson in store.lessons if lesson.label != label]
    return store.commit_change(f"forget {label}")


def relabel_correction(model: Model, correction: str, label: str | None) -> Model:
    """The model with the examples of `correction` moved to `label`, or removed if that is None."""
    store = LessonStore(model)
    label = label and resolve_label(label, store.labels)
    if store.get_labels_by_id("correction_ids").get(compute_correction_id(correction)) in (
        label,
        None,
    ):
        return model
    removed = store.remove("correction_ids", [compute_correction_id(correction)])
    moved = [Lesson(label, entry.data_key) for entry in removed] if label else []
    store.lessons += moved
    return store.commit_change(f"teach {label}" if label else "remove an undone correction", moved)


def rename_label(model: Model, old: str, new: str) -> Model:
    """The model with the lessons of `old` under another label, which may be a known one."""
    store = LessonStore(model)
    old = resolve_taught_label(store, old)
    other_labels = [
        entry for entry in store.labels if entry != old or entry in store.trained_labels
    ]
    new = resolve_label(new, other_labels)
    data_keys = {lesson.data_key for lesson in store.lessons if lesson.label == old}
    store.lessons = [
        msgspec.structs.replace(lesson, label=new) if lesson.label == old else lesson
        for lesson in store.lessons
    ]
    # Moved to or from a known label, the lessons compete with other sounds than before.
    moved = [
        lesson
        for lesson in store.lessons
        if lesson.data_key in data_keys and (old in other_labels or new in other_labels)
    ]
    return store.commit_change(f"rename {old} to {new}", moved)
