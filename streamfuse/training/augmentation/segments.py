"""Augmented examples of a clip: a variation in a simulated room, segmented as by a monitor."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamfuse.audio.bands import frames_to_seconds
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.detection.segmentation.gate import SegmentEnd, SegmentStart
from streamfuse.detection.segmentation.segmenter import Segmenter
from streamfuse.detection.segmentation.settings import SegmenterSettings
from streamfuse.training.augmentation.acoustics import simulate_recording
from streamfuse.training.augmentation.variations import draw_variation

_KIND_PROBABILITIES = {"whole": 0.83, "head": 0.08, "middle": 0.04, "overlapped": 0.05}
_MIN_MIDDLE_SAMPLES = RATE_HZ


class SoundWithBackground(NamedTuple):
    """One sound, mono at `RATE_HZ`, and a sample of the background under it."""

    samples: Array
    background: Array | None = None
    onset_s: float = 0.0


def segment_sounds(blocks: Iterable[Array]) -> Iterator[SoundWithBackground]:
    """Each sound that the segmenter finds in successive blocks of mono audio."""
    segmenter = Segmenter(1, SegmenterSettings())
    pushed = chain.from_iterable(segmenter.push(block[None]) for block in blocks)
    for boundary in chain(pushed, segmenter.finish()):
        if isinstance(boundary, SegmentStart):
            onset, background = boundary.onset, segmenter.floor.sample[0].copy()
        elif isinstance(boundary, SegmentEnd):
            samples = segmenter.read_audio(onset, boundary.offset)[0].copy()
            yield SoundWithBackground(samples, background, frames_to_seconds(onset))


def compute_energy(sound: SoundWithBackground) -> float:
    return float(sound.samples @ sound.samples)


def augment_in_room(
    clip: Array, rng: np.random.Generator, noises: Sequence[Array]
) -> SoundWithBackground | None:
    """A variation of `clip` in a simulated room, or None if the segmenter finds no sound."""
    stream = simulate_recording(draw_variation(clip, rng), rng, noises)
    return max(segment_sounds([stream]), key=compute_energy, default=None)


def _draw_split_index(sound: SoundWithBackground, rng: np.random.Generator) -> int:
    """The sample at which another sound begins, or a provisional label is due."""
    return round(max(RATE_HZ / 4, min(len(sound.samples), 3 * RATE_HZ) * rng.uniform(0.2, 0.7)))


def draw_augmented_example(
    clip: Array, rng: np.random.Generator, noises: Sequence[Array], interferers: Sequence[Array]
) -> SoundWithBackground | None:
    """The result of `augment_in_room`, or a part of it such as the engine may have to classify."""
    example, kind = (
        augment_in_room(clip, rng, noises),
        rng.choice(list(_KIND_PROBABILITIES), p=list(_KIND_PROBABILITIES.values())),
    )
    if example is None or kind == "whole":
        return example
    head, remainder = np.split(example.samples, [_draw_split_index(example, rng)])
    if kind == "head":
        return example._replace(samples=head)
    if kind == "overlapped" and interferers:
        interferer = augment_in_room(interferers[int(rng.integers(len(interferers)))], rng, noises)
        return _mix_interferer(example, interferer, rng) if interferer else example
    if len(remainder) < _MIN_MIDDLE_SAMPLES:
        return example
    middle = remainder[: round(len(remainder) * rng.uniform(0.5, 0.9))]
    return SoundWithBackground(middle, example.background)


def _mix_interferer(
    example: SoundWithBackground, interferer: SoundWithBackground, rng: np.random.Generator
) -> SoundWithBackground:
    gain = np.float32(
        example.samples.std() / interferer.samples.std() * 10 ** (rng.uniform(-15, -3) / 20)
    )
    tail = interferer.samples[_draw_split_index(interferer, rng) :][: len(example.samples)]
    example.samples[: len(tail)] += tail * gain
    return example
