"""Feature vectors from clips: each original clip, and its segmented augmented examples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ, Array, Arrays, MapTasks, Progress
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.errors import StreamfuseError
from streamfuse.model.features.extractor import FittedParameters, extract_features
from streamfuse.model.model import concatenate_features
from streamfuse.model.recipe import Recipe
from streamfuse.model.systems.base import Column
from streamfuse.model.trimming import preprocess_clip
from streamfuse.names import UNKNOWN
from streamfuse.training.augmentation.ambience import augment_scene
from streamfuse.training.augmentation.segments import SoundWithBackground, draw_augmented_example
from streamfuse.training.augmentation.variations import draw_out_of_distribution

_EXAMPLES_PER_TASK = 100
_DRY_SPEEDS = (0.93, 1.07, 0.85, 1.15, 0.965, 1.035, 0.89, 1.11)
_MAX_RECORDING_S = 4 * 3600.0


class ClipTask(NamedTuple):
    """One clip, with its index and its number of augmented examples."""

    clip_index: int
    clip: LabelledClip
    augmented_count: int


@dataclass(frozen=True, eq=False)
class ExampleSettings:
    """The settings that the examples of all clips share."""

    recipe: Recipe
    names: list[str]
    feature_parameters: FittedParameters
    yamnet_path: Path | None = None
    noises: Sequence[Array] = ()
    dry_copies: int = 0
    interferers: Sequence[Array] = ()  # sounds to overlap with; like `noises`, at RATE_HZ


class ExampleTable(NamedTuple):
    features: dict[str, Column]
    clips: Array  # the index of the clip that each example comes from
    original: Array  # true for an unaugmented clip
    weights: Array


def iterate_clip_audio(clips: Sequence[LabelledClip], recipe: Recipe) -> Iterable[Array]:
    """Each clip, prepared for the recipe. Neighbouring clips of a recording share one decoding."""
    path, recording = None, np.empty(0)
    for clip in clips:
        if clip.onset_s is None:
            samples = read_clip(clip.path, recipe.rate_hz)
        else:
            if clip.path != path:
                path, recording = clip.path, read_clip(clip.path, recipe.rate_hz, _MAX_RECORDING_S)
            stop = None if clip.offset_s is None else round(clip.offset_s * recipe.rate_hz)
            samples = recording[:, round(clip.onset_s * recipe.rate_hz) : stop]
            if not samples.size:
                raise StreamfuseError(f"{clip.path} holds no audio at {clip.onset_s:g} s")
        yield preprocess_clip(samples, recipe)


def resample_audio(samples: Array, from_hz: int, to_hz: int) -> Array:
    return samples if from_hz == to_hz else soxr.resample(samples, from_hz, to_hz)


def _extract_features(
    settings: ExampleSettings, samples: Array, background: Array | None = None
) -> Arrays:
    return extract_features(
        samples[None],
        settings.names,
        settings.recipe.rate_hz,
        settings.feature_parameters,
        background=None if background is None else background[None],
        yamnet_path=settings.yamnet_path,
    )


def extract_segment_features(settings: ExampleSettings, sound: SoundWithBackground) -> Arrays:
    parts = [part for part in (sound.samples, sound.background) if part is not None]
    return _extract_features(
        settings, *(resample_audio(part, RATE_HZ, settings.recipe.rate_hz) for part in parts)
    )


def _make_clip_examples(
    settings: ExampleSettings, audio: Array, clip_task: ClipTask
) -> list[Arrays]:
    """The features of the clip, its speed-perturbed examples, then its other augmented examples."""
    rate_hz, augmented_count = settings.recipe.rate_hz, clip_task.augmented_count
    rng = np.random.default_rng(clip_task.clip_index)
    speeds = _DRY_SPEEDS[: settings.dry_copies]
    dry = [soxr.resample(audio, round(rate_hz * speed), rate_hz, "LQ") for speed in speeds]
    dry_features = [_extract_features(settings, samples) for samples in (audio, *dry)]
    if settings.recipe.kind == "scene":
        return dry_features + [
            _extract_features(settings, augment_scene(audio, rate_hz, rng))
            for _ in range(augmented_count)
        ]
    if not (augmented_count and audio.any()):
        return dry_features
    audio = resample_audio(audio, rate_hz, RATE_HZ)
    is_unknown = clip_task.clip.label == UNKNOWN
    sources = (
        draw_out_of_distribution(audio, rng) if is_unknown else audio
        for _ in range(augmented_count)
    )
    augmented = (
        draw_augmented_example(source, rng, settings.noises, settings.interferers)
        for source in sources
    )
    return dry_features + [
        extract_segment_features(settings, example) for example in augmented if example
    ]


def _make_task_examples(
    settings: ExampleSettings, clip_tasks: list[ClipTask]
) -> list[list[Arrays]]:
    audios = iterate_clip_audio([clip_task.clip for clip_task in clip_tasks], settings.recipe)
    return [
        _make_clip_examples(settings, audio, clip_task)
        for clip_task, audio in zip(clip_tasks, audios, strict=True)
    ]


def make_examples(
    settings: ExampleSettings,
    clips: Sequence[LabelledClip],
    augmented_counts: Sequence[int],
    progress: Progress,
    map_tasks: MapTasks,
) -> ExampleTable:
    tasks: list[list[ClipTask]] = []
    task_size = _EXAMPLES_PER_TASK
    for clip_task in map(ClipTask, range(len(clips)), clips, augmented_counts):
        same_file = (
            clip_task.clip_index > 0 and clips[clip_task.clip_index - 1].path == clip_task.clip.path
        )
        if task_size >= _EXAMPLES_PER_TASK and not same_file:
            tasks.append([])
            task_size = 0
        tasks[-1].append(clip_task)
        task_size += 1 + settings.dry_copies + clip_task.augmented_count
    clip_examples: list[list[Arrays]] = []
    for examples in map_tasks(partial(_make_task_examples, settings), tasks):
        clip_examples += examples
        progress("Extracting features", len(clip_examples), len(clips))
    features = concatenate_features(
        [example for examples_of_clip in clip_examples for example in examples_of_clip]
    )
    clip_indices = np.repeat(
        np.arange(len(clip_examples)), [len(examples_of_clip) for examples_of_clip in clip_examples]
    )
    ranks = np.concatenate([np.arange(len(examples_of_clip)) for examples_of_clip in clip_examples])
    weights = np.where(ranks <= settings.dry_copies, settings.recipe.dry_weight, 1.0)
    return ExampleTable(features, clip_indices, ranks == 0, weights)
