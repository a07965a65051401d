"""Collects the sounds for a user's detector: their clips and backgrounds, and bundled negatives."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy import signal

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ, Array, MapTasks, Progress
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.errors import StreamfuseError
from streamfuse.model.detector.network import DetectorStream
from streamfuse.model.detector.spectrum import (
    FFT_SIZE,
    MEL_FILTERS,
    SAMPLES_PER_OUTPUT,
    PowerSpectrumStream,
)
from streamfuse.model.trimming import select_loudest_channel
from streamfuse.names import CONTINUOUS_LABELS, UNKNOWN
from streamfuse.training.detector.recipe import DetectorRecipe
from streamfuse.training.detector.sounds import SYNTHESISED, Sound, SoundInfo, prepare_sounds

BUNDLED = "bundled"  # the source of the speech and music that a base model stores
MAX_RECORDING_S = 4 * 3600.0
_BACKGROUND = "background"
_GAP_MARGIN_S, _GAP_CHUNK_S = 0.5, 10
_MAX_GAP_PIECES = 60  # of one recording
_SIMILAR_KINDS, _SOUNDS_PER_CENTROID = 2, 8


def _prepare(samples: Array, info: SoundInfo, recipe: DetectorRecipe) -> list[Sound]:
    return prepare_sounds(samples, info, recipe.get_class(info.label, info.kind))


def prepare_background(samples: Array, name: str, recipe: DetectorRecipe) -> list[Sound]:
    return _prepare(
        samples, SoundInfo(None, _BACKGROUND, group=name, uncertain=CONTINUOUS_LABELS), recipe
    )


def _list_gaps(spans_s: list[tuple[float, float]], duration_s: float) -> list[tuple[float, float]]:
    """Chunks of a recording that lie outside `spans_s`, evenly spread over it."""
    chunks, start_s = [], 0.0
    for onset_s, offset_s in [*sorted(spans_s), (duration_s + _GAP_MARGIN_S, duration_s)]:
        stop_s = min(onset_s - _GAP_MARGIN_S, duration_s)
        starts_s = np.arange(start_s, stop_s - 1, _GAP_CHUNK_S).tolist()
        chunks += [
            (chunk_start_s, min(chunk_start_s + _GAP_CHUNK_S, stop_s)) for chunk_start_s in starts_s
        ]
        start_s = max(start_s, offset_s + _GAP_MARGIN_S)
    return chunks[:: 1 + len(chunks) // _MAX_GAP_PIECES]


def _read_file(recipe: DetectorRecipe, clips: list[LabelledClip]) -> list[Sound]:
    """The sounds of the `clips` in one file. What a recording leaves unlabelled is background."""
    path, sounds = clips[0].path, []
    samples = read_clip(path, RATE_HZ, MAX_RECORDING_S)
    duration_s = samples.shape[1] / RATE_HZ
    spans_s = [(clip.onset_s or 0.0, clip.offset_s or duration_s) for clip in clips]
    onsets_s, offsets_s = np.array(spans_s).T

    def read_span(onset_s: float, offset_s: float) -> Array:
        return select_loudest_channel(
            samples[:, round(onset_s * RATE_HZ) : round(offset_s * RATE_HZ)]
        )

    for clip, (onset_s, offset_s) in zip(clips, spans_s, strict=True):
        overlapping = np.flatnonzero((onsets_s < offset_s) & (offsets_s > onset_s))
        uncertain = tuple(sorted({clips[index].label for index in overlapping} - {UNKNOWN}))
        label = None if clip.label == UNKNOWN else clip.label
        info = SoundInfo(label, clip.label, group=path.name, uncertain=uncertain)
        sounds += _prepare(read_span(onset_s, offset_s), info, recipe)
    for gap_s in _list_gaps(spans_s, duration_s):
        sounds += prepare_background(read_span(*gap_s), path.name, recipe)
    return sounds


def read_sounds(
    clips: Sequence[LabelledClip], recipe: DetectorRecipe, progress: Progress, map_tasks: MapTasks
) -> list[Sound]:
    by_path: dict[Path, list[LabelledClip]] = defaultdict(list)
    for clip in clips:
        by_path[clip.path].append(clip)
    sounds = []
    for index, file_sounds in enumerate(map_tasks(partial(_read_file, recipe), by_path.values())):
        sounds += file_sounds
        progress("Reading sounds for the detector", index + 1, len(by_path))
    for label in sorted({c.label for c in clips} - {s.info.label for s in sounds} - {UNKNOWN}):
        raise StreamfuseError(f"every clip of {label!r} is silent, or shorter than 16 ms")
    return sounds


def invert_mel(mel: Array, rng: np.random.Generator) -> Array:
    """Audio for each of (excerpts, frames, bands) of mel power, by fast Griffin-Lim."""
    magnitude = np.sqrt(np.maximum(mel @ np.linalg.pinv(MEL_FILTERS), 0)).mT.astype(np.float32)
    window = {"nperseg": FFT_SIZE, "noverlap": FFT_SIZE - FRAME_SAMPLES}
    estimate = np.exp(2j * np.pi * rng.random(magnitude.shape)).astype(np.complex64)
    previous = np.zeros_like(estimate)
    for _ in range(8):
        samples = signal.istft(magnitude * estimate / (np.abs(estimate) + 1e-20), **window)[1]
        consistent = signal.stft(samples, **window)[2]
        estimate, previous = 1.9 * consistent - 0.9 * previous, consistent
    return samples


def prepare_speech_and_music(
    mels: Array, labels: Sequence[str], recipe: DetectorRecipe
) -> Iterator[Sound]:
    """`mels` is (`CONTINUOUS_LABELS`, excerpts, frames, bands) of power, in the stored form."""
    rng = np.random.default_rng(recipe.seed)
    for kind, excerpts in zip(CONTINUOUS_LABELS, mels, strict=True):
        info = SoundInfo(
            kind if kind in labels else None, kind, BUNDLED, uncertain=CONTINUOUS_LABELS
        )
        for samples in invert_mel(excerpts, rng):
            yield from _prepare(samples, info, recipe)


def _compute_centroid(sounds: Sequence[Sound], graph: bytes) -> Array:
    rng, embeddings = np.random.default_rng(0), []
    for sound in sounds[:: 1 + len(sounds) // _SOUNDS_PER_CENTROID]:
        samples = np.pad(
            sound.samples[: 3 * RATE_HZ].astype(np.float32),
            (8 * SAMPLES_PER_OUTPUT, 6 * SAMPLES_PER_OUTPUT),
        )
        power = PowerSpectrumStream().push(samples + rng.normal(0, 1e-3, len(samples)))
        embeddings.append(DetectorStream(graph).push(power).embeddings[11:].mean(axis=0))
    return np.mean(embeddings, axis=0)


def exempt_similar_negatives(sounds: Sequence[Sound], graph: bytes) -> list[Sound]:
    """Makes each label uncertain in the synthesised kinds that lie nearest in `graph`'s embedding.

    A synthesised knock must not be a negative of a user's label for knocking, whatever its name.
    """
    labelled: dict[str, list[Sound]] = defaultdict(list)
    synthesised: dict[str, list[Sound]] = defaultdict(list)
    for sound in sounds:
        if sound.info.label:
            labelled[sound.info.label].append(sound)
        elif sound.info.source == SYNTHESISED:
            synthesised[sound.info.kind].append(sound)
    if not synthesised:
        return list(sounds)
    kinds = list(synthesised)
    centroids = np.array([_compute_centroid(synthesised[kind], graph) for kind in kinds])
    mean = centroids.mean(axis=0)
    directions = (centroids - mean) / (np.linalg.norm(centroids - mean, axis=1)[:, None] + 1e-9)
    exempt: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for label, members in labelled.items():
        similarities = directions @ (_compute_centroid(members, graph) - mean)
        for index in np.argsort(-similarities)[:_SIMILAR_KINDS]:
            exempt[kinds[index]] += (label,)
    return [
        sound._replace(info=sound.info._replace(uncertain=exempt[sound.info.kind]))
        if sound.info.source == SYNTHESISED and not sound.info.label
        else sound
        for sound in sounds
    ]
