"""Prepares the frames on which `train` fits heads, and turns the heads into a frame detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from streamfuse.conventions import Array, MapTasks, Progress
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.errors import StreamfuseError
from streamfuse.model.detector.heads import HEAD_ONSET_THRESHOLD
from streamfuse.model.detector.network import DetectorStream
from streamfuse.model.detector.spectrum import PowerSpectrumStream
from streamfuse.model.file import load_model
from streamfuse.model.fitted import FittedDetector, HeadWeights
from streamfuse.model.lesson_data import OTHER_SOUNDS, LessonReference
from streamfuse.model.model import Model
from streamfuse.model.recipe import Recipe, System
from streamfuse.model.systems.base import FrameExamples
from streamfuse.names import CONTINUOUS_LABELS, UNKNOWN, get_name_key
from streamfuse.training.augmentation.variations import draw_variation
from streamfuse.training.embedding_augmentation import (
    EmbeddingAugmenter,
    encode_background,
    sample_evenly_spaced,
)
from streamfuse.training.examples import iterate_clip_audio
from streamfuse.training.head_fit import quantise_embeddings
from streamfuse.training.lesson_classifiers import get_lesson_reference

_MAX_MIXTURES, _MIXTURES_PER_TASK = 8000, 150
_MASKED_FRACTION = 0.7
_POSITIVE_FRAMES, _SURROUNDING_FRAMES = 8, 3  # of each mixture
# Sampling weights, beside 1 for the base model's reference.
_LABEL_WEIGHT, _MAX_POSITIVE_WEIGHT = 0.12, 1.0
_SURROUNDING_WEIGHT, _USER_NEGATIVE_WEIGHT = 0.3, 0.4
_MASKER_ONSET_COUNT, _MASKER_ONSET_WEIGHT = 300, 0.2
_SAME_KIND_FRACTION = 0.3  # of a label's frames whose nearest reference sound is of one kind
_NEIGHBOUR_QUERIES = 300  # for each label
_REFERENCE_SOUNDS_PER_LABEL = 60


def load_base_model(name: str) -> Model:
    """The model whose frame detector is reused: `open`, `starter` or a file."""
    base = load_model(None if name == "starter" else Path(name))
    if not (base.detector and get_lesson_reference(base)):
        raise StreamfuseError(f"the base model {name} has no frame detector to fit heads on")
    return base


@dataclass(frozen=True, eq=False)
class HeadExamples:
    frames: FrameExamples
    reference: LessonReference  # for lessons on the new model, except for its `basis`


def _embed_clips(
    graph: bytes,
    backgrounds: Sequence[Array],
    recipe: Recipe,
    task: list[tuple[int, LabelledClip, int]],
) -> list[tuple[int, bool, Array, Array]]:
    """For each mixture: the clip's index, whether it is masked, and both kinds of frames."""
    mixtures = []
    audios = iterate_clip_audio([clip for _, clip, _ in task], recipe)
    for (clip_index, _, mixture_count), audio in zip(task, audios, strict=True):
        rng = np.random.default_rng(clip_index)
        augmenter = EmbeddingAugmenter(graph, backgrounds, rng)
        for index in range(mixture_count if np.ptp(audio) else 0):
            is_masked = index > 0 and rng.random() < _MASKED_FRACTION
            embeddings = augmenter.embed_mixture(draw_variation(audio, rng), masked=is_masked)
            frames = (
                sample_evenly_spaced(embeddings.sound, _POSITIVE_FRAMES),
                sample_evenly_spaced(embeddings.surrounding, _SURROUNDING_FRAMES),
            )
            mixtures.append((clip_index, is_masked, *frames))
    return mixtures


def _split_tasks(
    clips: Sequence[LabelledClip], mixture_counts: Sequence[int]
) -> Iterator[list[tuple[int, LabelledClip, int]]]:
    """Neighbouring clips of one recording stay together, so that it is decoded once."""
    task: list[tuple[int, LabelledClip, int]] = []
    for index, (clip, mixture_count) in enumerate(zip(clips, mixture_counts, strict=True)):
        if sum(entry[2] for entry in task) >= _MIXTURES_PER_TASK and task[-1][1].path != clip.path:
            yield task
            task = []
        task.append((index, clip, mixture_count))
    yield task


def _find_same_kinds(reference: LessonReference, label_frames: Sequence[Array]) -> Array:
    """(reference sounds,): true for a kind that is one of the labels, and so is no negative."""
    sounds = reference.decode_embeddings()
    mean, deviation = sounds.mean(axis=(0, 1)), sounds.std(axis=(0, 1)) + 1e-6
    keys = (sounds.mean(axis=1) - mean) / deviation
    keys /= np.linalg.norm(keys, axis=1, keepdims=True) + 1e-9
    is_same = np.zeros(len(keys), bool)
    for frames in label_frames:
        queries = (sample_evenly_spaced(frames, _NEIGHBOUR_QUERIES) - mean) / deviation
        votes = np.bincount(reference.kinds[(queries @ keys.T).argmax(axis=1)])
        is_same |= np.isin(
            reference.kinds, np.flatnonzero(votes >= _SAME_KIND_FRACTION * len(queries))
        )
    return is_same


def _mark_continuous_labels(
    base: Model, labels: list[str], frames: FrameExamples, reference: LessonReference
) -> None:
    """Speech and music lie under most mixtures, so a label of that name is true there too."""
    from sklearn.linear_model import LogisticRegression

    sounds = reference.decode_embeddings().mean(axis=1)
    for index, label in enumerate(labels):
        if label in CONTINUOUS_LABELS and label in base.labels:
            is_label = reference.targets == base.labels.index(label)
            probe = LogisticRegression(C=0.05, class_weight="balanced", max_iter=300)
            frames.targets[:, index] |= probe.fit(sounds, is_label).predict(frames.embeddings)


def make_head_examples(
    base: Model,
    recipe: Recipe,
    clips: Sequence[LabelledClip],
    labels: list[str],
    targets: Array,
    background_audio: Sequence[Array],
    progress: Progress,
    map_tasks: MapTasks,
) -> HeadExamples:
    """`background_audio` is from `read_backgrounds`."""
    graph, reference, system = base.detector_graph, base.lesson_reference, recipe.head_system
    assert graph and reference and system
    backgrounds = list(reference.backgrounds)
    if background_audio:
        backgrounds.append(np.array([encode_background(excerpt) for excerpt in background_audio]))
    fractions = np.bincount(targets)[targets] ** -0.5
    total = min(system.parse_options().mixtures * len(clips), _MAX_MIXTURES)
    mixture_counts = np.ceil(total * fractions / fractions.sum()).astype(int).tolist()
    mixtures = []
    embed = partial(_embed_clips, graph, backgrounds, recipe)
    for results in map_tasks(embed, list(_split_tasks(clips, mixture_counts))):
        mixtures += results
        progress("Mixing under speech and music", len(mixtures), sum(mixture_counts))
    clip_indices, is_masked, positives, surroundings = map(np.array, zip(*mixtures, strict=True))
    mixture_targets = targets[clip_indices]
    detected = [index for index, label in enumerate(labels) if label != UNKNOWN]

    def flatten(sounds: Array) -> Array:
        return sounds.reshape(-1, sounds.shape[-1])

    unmasked = [flatten(positives[~is_masked & (mixture_targets == index)]) for index in detected]
    keys = {get_name_key(label) for label in labels if label != UNKNOWN}
    matching_indices = [
        index for index, label in enumerate(base.labels) if get_name_key(label) in keys
    ]
    is_negative = ~(
        _find_same_kinds(reference, unmasked) | np.isin(reference.targets, matching_indices)
    )
    negatives = reference.decode_embeddings()[is_negative]

    def build_table(
        sounds: Array, weight: float, groups: Array | int = -1, target: int | None = None
    ) -> FrameExamples:
        embeddings = flatten(sounds)
        return FrameExamples(
            embeddings,
            np.tile(np.arange(len(labels)) == target, (len(embeddings), 1)),
            np.full(len(embeddings), weight / max(1, len(embeddings))),
            np.broadcast_to(groups, len(sounds)).repeat(sounds.shape[1]),
        )

    tables = [
        build_table(negatives, 1),
        build_table(surroundings, _SURROUNDING_WEIGHT, clip_indices),
    ]
    label_weight = min(_LABEL_WEIGHT, _MAX_POSITIVE_WEIGHT / len(detected))
    for index, label in enumerate(labels):
        rows = mixture_targets == index
        weight, target = (
            (_USER_NEGATIVE_WEIGHT, None) if label == UNKNOWN else (label_weight, index)
        )
        tables.append(build_table(positives[rows], weight, clip_indices[rows], target))
    # The start of a word resembles an impact, and the reference has few frames of one.
    augmenter = EmbeddingAugmenter(graph, backgrounds, np.random.default_rng(0))
    onsets = np.array([augmenter.embed_masker_onset() for _ in range(_MASKER_ONSET_COUNT)])
    tables.append(build_table(onsets, _MASKER_ONSET_WEIGHT))
    if background_audio:
        rooms = [
            DetectorStream(graph).push(PowerSpectrumStream().push(x)).embeddings
            for x in background_audio
        ]
        tables.append(build_table(np.array(rooms), _USER_NEGATIVE_WEIGHT))
    frames = FrameExamples.concatenate(tables)
    _mark_continuous_labels(base, labels, frames, reference)
    return HeadExamples(
        frames, _extend_reference(reference, is_negative, positives, mixture_targets)
    )


def _extend_reference(
    reference: LessonReference, is_negative: Array, positives: Array, targets: Array
) -> LessonReference:
    """The base model's negatives, which now have no label, and some mixtures of each label."""
    rows = np.concatenate(
        [
            np.unique(
                sample_evenly_spaced(np.flatnonzero(targets == target), _REFERENCE_SOUNDS_PER_LABEL)
            )
            for target in np.unique(targets)
        ]
    )
    frame_indices = sample_evenly_spaced(np.arange(positives.shape[1]), reference.codes.shape[1])
    sounds = reference.decode_embeddings()[is_negative], positives[rows][:, frame_indices]
    old_targets = reference.targets[is_negative]
    return replace(
        reference,
        **quantise_embeddings(np.concatenate(sounds)),  # type: ignore[arg-type]
        targets=np.r_[np.where(old_targets < 0, old_targets, OTHER_SOUNDS), targets[rows]],
        kinds=np.r_[reference.kinds[is_negative], int(reference.kinds.max()) + 1 + targets[rows]],
    )


def get_background_outputs(base: Model, labels: Sequence[str]) -> dict[str, tuple[int, float]]:
    """`FittedDetector.background_outputs` for a model of `labels` on `base`'s graph."""
    fitted = base.fitted_detector
    assert fitted
    outputs = fitted.background_outputs
    if not fitted.output_head:
        outputs = {
            base.labels[label_index]: (output, float(fitted.onset_thresholds[output]))
            for output, label_index in enumerate(fitted.label_indices)
        }
    return {
        name: outputs[name] for name in CONTINUOUS_LABELS if name in outputs and name not in labels
    }


def attach_detector(model: Model, system: System, base: Model, examples: HeadExamples) -> Model:
    """`model` with the heads of `system` as the outputs of `base`'s frame detector."""
    assert base.fitted_detector
    heads = HeadWeights(**model.fitted_systems[system.name].parameters)
    indices = np.flatnonzero(np.array(model.labels) != UNKNOWN)
    detector = FittedDetector(
        indices,
        np.full(len(indices), HEAD_ONSET_THRESHOLD),
        base.fitted_detector.speech_output,
        base.fitted_detector.speech_gain,
        replace(
            heads,
            output_weights=heads.output_weights[:, indices],
            output_bias=heads.output_bias[indices],
        ),
        get_background_outputs(base, model.labels),
    )
    model = replace(model, fitted_detector=detector)
    if model.exemplars is None:
        return model
    reference = replace(
        examples.reference, basis=model.basis, alarm_points=model.exemplars.points[:0]
    )
    return replace(model, lesson_reference=reference)
