"""Teaches a model a sound from a few examples, without the data that it was trained on."""

import logging
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ, Array, Arrays, Progress, ignore_progress
from streamfuse.errors import StreamfuseError
from streamfuse.model.lesson_data import (
    ORIGINAL_WEIGHT,
    Lesson,
    LessonData,
    LessonFrames,
    LessonPoints,
)
from streamfuse.model.model import Model, concatenate_features
from streamfuse.model.systems._kernels import Projection
from streamfuse.model.taught import EventFeatures
from streamfuse.model.trimming import select_loudest_channel, trim_silence
from streamfuse.training.augmentation.segments import (
    SoundWithBackground,
    augment_in_room,
    compute_energy,
    segment_sounds,
)
from streamfuse.training.augmentation.variations import draw_variation
from streamfuse.training.embedding_augmentation import EmbeddingAugmenter, sample_evenly_spaced
from streamfuse.training.examples import ExampleSettings, extract_segment_features
from streamfuse.training.lesson_classifiers import get_lesson_reference
from streamfuse.training.lessons import (
    LessonStore,
    compute_correction_id,
    compute_example_id,
    require_exemplar_system,
)
from streamfuse.training.spelling import find_similar_label, resolve_label

MAX_EXAMPLES = 500  # new ones, in one call
_AUGMENTED_PER_LABEL = 600
_MAX_AUGMENTED = 2000
_AUGMENTED_PER_MIXTURE = 3  # a mixture gives several embeddings
_POSITIVE_FRAMES, _SURROUNDING_FRAMES = 6, 3
_MASKED_FRACTION = 0.6
_EVENT_FEATURES_WEIGHT = 60.0  # it has no augmented examples
_MAX_SINGLE_SOUND_S, _MAX_DURATION_S = 3, 30
_MIN_SEGMENTED_FRACTION = 0.25  # of a file's energy; below it, the sound became the noise floor
_MIN_ENERGY_FRACTION = 0.01  # of the energy of a file's loudest sound: less is some other noise

log = logging.getLogger(__name__)


class Example(NamedTuple):
    label: str
    sound: SoundWithBackground | EventFeatures
    correction: str | None = None  # the name of the corrected clip that it is from

    @property
    def id(self) -> int:
        sound = self.sound
        parts = (
            [*sound.points, sound.embeddings]
            if isinstance(sound, EventFeatures)
            else [sound.samples]
        )
        return compute_example_id(b"".join(part.tobytes() for part in parts if part is not None))


class TeachResult(NamedTuple):
    model: Model
    added_counts: dict[str, int]  # the number of new examples of each label
    removed: int  # earlier examples that got another label, or whose correction was undone


def read_examples(path: Path | str) -> list[SoundWithBackground]:
    """The separate sounds in a file, or all of it if it is one sound with no background to it."""
    samples = select_loudest_channel(read_clip(path))
    if not np.ptp(samples):
        raise StreamfuseError(f"{path} is silent")
    samples = samples - samples.mean()
    whole = SoundWithBackground(trim_silence(samples, RATE_HZ))
    if len(whole.samples) < _MAX_SINGLE_SOUND_S * RATE_HZ:
        return [whole]
    sounds = list(segment_sounds([samples]))
    if sum(map(compute_energy, sounds)) < _MIN_SEGMENTED_FRACTION * compute_energy(whole):
        return [whole._replace(samples=whole.samples[: _MAX_DURATION_S * RATE_HZ])]
    min_energy = _MIN_ENERGY_FRACTION * max(map(compute_energy, sounds))
    return [sound for sound in sounds if compute_energy(sound) >= min_energy]


def teach(
    model: Model,
    examples: Sequence[Example],
    progress: Progress = ignore_progress,
    *,
    undone_corrections: Iterable[str] = (),
) -> TeachResult:
    """A model with lessons for `examples`, whose labels may be new, existing or `unknown`.

    The examples are a set: a stored one changes nothing, or moves if it has another label now.
    """
    require_exemplar_system(model)
    store = LessonStore(model)
    count_before = sum(store.count_examples().values())
    store.remove("correction_ids", set(map(compute_correction_id, undone_corrections)))
    new_examples = _select_new_examples(store, examples)
    if (example_count := sum(map(len, new_examples.values()))) > MAX_EXAMPLES:
        raise StreamfuseError(
            f"{example_count:,} examples are over the limit of {MAX_EXAMPLES}; use train"
        )
    store.remove(
        "example_ids",
        [example.id for label_examples in new_examples.values() for example in label_examples],
    )
    removed = count_before - sum(store.count_examples().values())

    new_lessons = []
    for index, (label, label_examples) in enumerate(new_examples.items()):
        progress("Learning", index, len(new_examples) + 1)
        augmented_count = min(_AUGMENTED_PER_LABEL, _MAX_AUGMENTED // len(new_examples))
        with threadpool_limits(1):
            rows = _compute_lesson_points(model, label_examples, augmented_count)
            frames = _compute_lesson_frames(
                model, label_examples, augmented_count // _AUGMENTED_PER_MIXTURE
            )
        new_lessons.append(Lesson(label, store.add_data(LessonData(rows, frames))))
    progress("Learning", len(new_examples), len(new_examples) + 1)
    store.lessons += new_lessons
    change = f"teach {', '.join(new_examples)}" if new_examples else "remove undone corrections"
    added_counts = {label: len(label_examples) for label, label_examples in new_examples.items()}
    return TeachResult(store.commit_change(change, new_lessons), added_counts, removed)


def warn_of_similar_label(label: str, model: Model) -> None:
    """For non-interactive callers."""
    if similar_label := find_similar_label(label, model.labels):
        log.warning("%r is a new label, one letter away from %r", label, similar_label)


def _select_new_examples(
    store: LessonStore, examples: Sequence[Example]
) -> dict[str, list[Example]]:
    """By label, those that the model does not hold under that label."""
    labels = store.labels
    stored_labels = store.get_labels_by_id("example_ids")
    new_examples: dict[str, list[Example]] = {}
    for id, example in {example.id: example for example in examples}.items():
        label = resolve_label(example.label, [*labels, *new_examples])
        if stored_labels.get(id) != label:
            new_examples.setdefault(label, []).append(example)
    return new_examples


def project_sounds(model: Model, sounds: Sequence[SoundWithBackground]) -> Array:
    """The sounds' coordinates in the kernel space of `get_exemplar_system`."""
    system = require_exemplar_system(model)
    example_settings = ExampleSettings(model.recipe, system.features, model.feature_parameters)
    features = concatenate_features(
        [extract_segment_features(example_settings, sound) for sound in sounds]
    )
    project = Projection(model.fitted_systems[system.name].parameters)
    points = project([features[name] for name in system.features])
    return np.hstack(points).astype(np.float16)


def _cycle_audio(examples: Sequence[Example], count: int) -> Iterable[tuple[int, Array]]:
    """The index and audio of each example that has audio, cyclically, `count` times in all."""
    sounds = enumerate(example.sound for example in examples)
    return islice(
        cycle((n, s.samples) for n, s in sounds if not isinstance(s, EventFeatures)), count
    )


def _get_id_columns(examples: Sequence[Example], sources: Sequence[int]) -> Arrays:
    corrections = [
        compute_correction_id(example.correction) if example.correction else 0
        for example in examples
    ]
    return {
        "example_ids": np.array([example.id for example in examples], np.uint64)[list(sources)],
        "correction_ids": np.array(corrections, np.uint64)[list(sources)],
    }


def _compute_lesson_points(
    model: Model, examples: Sequence[Example], augmented_count: int
) -> LessonPoints:
    """The examples and their augmented examples. They do not depend on the earlier lessons."""
    rng = np.random.default_rng(0)
    segments = [
        (n, e.sound) for n, e in enumerate(examples) if not isinstance(e.sound, EventFeatures)
    ]
    weights = [ORIGINAL_WEIGHT] * len(segments)
    for source, samples in _cycle_audio(examples, augmented_count):
        if augmented := augment_in_room(samples, rng, ()):
            segments.append((source, augmented))
            weights.append(1)
    sources = [source for source, _ in segments]
    assert model.exemplars is not None
    parts = [model.exemplars.points[:0]]
    parts += [project_sounds(model, [sound for _, sound in segments])] if segments else []
    for source, example in enumerate(examples):
        if isinstance(example.sound, EventFeatures) and (points := example.sound.points):
            parts.append(np.hstack(points))
            sources += [source] * len(points[0])
            weights += [_EVENT_FEATURES_WEIGHT / len(points[0])] * len(points[0])
    return LessonPoints(
        np.vstack(parts), np.array(weights, np.float16), **_get_id_columns(examples, sources)
    )


def _compute_lesson_frames(
    model: Model, examples: Sequence[Example], mixture_count: int
) -> LessonFrames | None:
    """The detector's embeddings of the examples, in quiet and under speech and music."""
    if not ((reference := get_lesson_reference(model)) and model.detector):
        return None
    rng = np.random.default_rng(0)
    augmenter = EmbeddingAugmenter(model.detector.graph, reference.backgrounds, rng)
    parts = []
    for source, samples in _cycle_audio(examples, mixture_count):
        mixture = augmenter.embed_mixture(
            draw_variation(samples, rng), masked=rng.random() < _MASKED_FRACTION
        )
        parts.append((source, True, sample_evenly_spaced(mixture.sound, _POSITIVE_FRAMES)))
        parts.append(
            (source, False, sample_evenly_spaced(mixture.surrounding, _SURROUNDING_FRAMES))
        )
    for source, example in enumerate(examples):
        if isinstance(example.sound, EventFeatures) and example.sound.embeddings is not None:
            parts.append(
                (source, True, sample_evenly_spaced(example.sound.embeddings, 4 * _POSITIVE_FRAMES))
            )
    if not parts:
        return None
    sources, is_positive, embeddings = zip(*parts, strict=True)
    counts = list(map(len, embeddings))
    return LessonFrames(
        np.concatenate(embeddings).astype(np.float16),
        np.repeat(is_positive, counts),
        **_get_id_columns(examples, np.repeat(sources, counts).tolist()),
    )
