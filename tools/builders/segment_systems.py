"""Trains the systems that score a segment by its statistics: all but the frame detector."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
import numpy as np
import soundfile

from streamfuse.audio.files import read_clip
from streamfuse.cli.output import show_progress
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.model.model import Model
from streamfuse.model.recipe import load_recipe
from streamfuse.model.trimming import compute_frame_power
from streamfuse.names import UNKNOWN
from streamfuse.runtime.workers.tasks import open_task_map
from streamfuse.training.augmentation import objects
from streamfuse.training.augmentation.synthesis import SYNTHESISERS
from streamfuse.training.train import train
from tools.builders.corpora import Clip

# Negatives that may well hold a labelled sound.
AMBIGUOUS_KINDS = {"beep", "chime", "microwave", "instrument", "children", "shout", "sobbing"} | {
    "boiling_water",
    "clean_dishes",
    "cupboard",
    "typewriter",
}
_NOISE_KINDS = {"rain", "wind", "engine", "washing_machine", "airplane", "train", "air_conditioner"}
_SYNTHESISED_COUNTS = {"alarm": 100, "clapping": 40, "doorbell": 80, "knock": 24, UNKNOWN: 100}
_SYNTHESISERS = SYNTHESISERS | {
    "alarm": [*SYNTHESISERS["alarm"], objects.synthesise_sounder, objects.synthesise_sounder],
    "doorbell": [
        objects.synthesise_door_chime,
        objects.synthesise_door_chime,
        objects.synthesise_door_ringer,
    ],
}
_CLIPS_PER_LABEL, _UNKNOWN_CLIPS = 130, 1100
_COPIES_PER_LABEL, _UNKNOWN_COPIES, _SYNTHESISED_COPIES, _MAX_COPIES = 520, 2200, 4, 16
_FOLD_COUNT = 2


def sample_evenly(clips: Sequence[Clip], count: int) -> list[Clip]:
    """Takes clips from each source and kind in turn, so that no corpus dominates a label."""
    strata = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(clips)):
        strata[clips[index].source, clips[index].kind].append(clips[index])
    ranked = [(rank, clip) for stratum in strata.values() for rank, clip in enumerate(stratum)]
    return [clip for _, clip in sorted(ranked, key=lambda entry: entry[0])[:count]]


def _synthesise_clips(directory: Path) -> list[LabelledClip]:
    rng = np.random.default_rng(0)
    clips = []
    for label, count in _SYNTHESISED_COUNTS.items():
        for index in range(count):
            path, synthesisers = directory / f"{label}-{index}.wav", _SYNTHESISERS[label]
            soundfile.write(path, synthesisers[index % len(synthesisers)](rng), RATE_HZ)
            clips.append(LabelledClip(path, label, str(rng.integers(_FOLD_COUNT))))
    return clips


def _load_steady_noises(clips: Sequence[Clip]) -> list[Array]:
    noises = [read_clip(clip.path)[0] for clip in clips if clip.corpus == "noise"] * 8
    for clip in clips:
        if clip.kind in _NOISE_KINDS:
            samples = read_clip(clip.path)[0]
            low, high = np.percentile(compute_frame_power(samples, RATE_HZ), [2, 98])
            if high < 10 * low:
                noises.append(samples)
    return noises


def train_segment_systems(
    clips: Sequence[Clip], workers: int | None, excluded_labels: Collection[str] = ()
) -> Model:
    by_label = defaultdict(list)
    for clip in clips:
        if clip.corpus != "noise" and not clip.also and clip.kind not in AMBIGUOUS_KINDS:
            by_label[clip.label or UNKNOWN].append(clip)
    labelled_clips, copy_counts = [], []
    for label in sorted(by_label.keys() - set(excluded_labels)):
        is_unknown = label == UNKNOWN
        selected = sample_evenly(
            by_label[label], _UNKNOWN_CLIPS if is_unknown else _CLIPS_PER_LABEL
        )
        labelled_clips += [
            LabelledClip(clip.path, label, str(clip.fold % _FOLD_COUNT)) for clip in selected
        ]
        copy_count = (_UNKNOWN_COPIES if is_unknown else _COPIES_PER_LABEL) / len(selected)
        copy_counts += [min(_MAX_COPIES, round(copy_count))] * len(selected)
    recipe = load_recipe("spectral")
    systems = [system for system in recipe.systems if system.name in ("ridge", "svm", "hmm")]
    recipe = msgspec.structs.replace(recipe, systems=systems, dry_copies=0, dry_weight=1.5)
    with tempfile.TemporaryDirectory() as directory, show_progress() as progress:
        synthesised = [
            clip for clip in _synthesise_clips(Path(directory)) if clip.label not in excluded_labels
        ]
        with open_task_map(workers) as map_tasks:
            return train(
                labelled_clips + synthesised,
                recipe,
                None,
                progress,
                map_tasks,
                noises=_load_steady_noises(clips),
                copies=copy_counts + [_SYNTHESISED_COPIES] * len(synthesised),
            )
