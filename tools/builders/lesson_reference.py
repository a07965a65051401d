"""Builds the negative exemplars and backgrounds on which the heads of lessons are fitted.

They are valid only for that model's detector and systems.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.model.lesson_data import SMOKE_ALARMS, LessonReference
from streamfuse.model.model import Model
from streamfuse.model.trimming import trim_silence
from streamfuse.names import ALARM, CONTINUOUS_LABELS, MUSIC, SPEECH, UNKNOWN
from streamfuse.training.augmentation import synthesis
from streamfuse.training.augmentation.acoustics import simulate_recording
from streamfuse.training.augmentation.objects import synthesise_sounder, synthesise_warbling_sounder
from streamfuse.training.augmentation.segments import compute_energy, segment_sounds
from streamfuse.training.augmentation.variations import draw_variation
from streamfuse.training.embedding_augmentation import (
    EmbeddingAugmenter,
    encode_background,
    sample_evenly_spaced,
)
from streamfuse.training.head_fit import quantise_embeddings
from streamfuse.training.teach import project_sounds
from tools.builders.corpora import LABELS, Clip
from tools.builders.segment_systems import sample_evenly

_CLIPS_PER_KIND = 18
_CLIP_COUNTS = dict.fromkeys(LABELS, 32) | {
    MUSIC: 200,
    SPEECH: 200,
    "effect": 200,
    "instrument": 80,
}
_FRAMES_PER_SOUND, _MAX_FRAMES = 4, 20_000
_MASKED_FRACTION = 0.35
_BACKGROUND_COUNT, _BACKGROUND_SAMPLES = 48, 2 * RATE_HZ
_SMOKE_ALARMS = {synthesise_sounder: 200, synthesise_warbling_sounder: 100}
_OTHER_ALARMS = {synthesis.synthesise_beeps: 160, synthesis.synthesise_siren: 60}


def _load_sounds(clips: Sequence[Clip]) -> list[tuple[str, Array]]:
    """Each with its label or, for a negative, its kind."""
    by_kind = defaultdict(list)
    for clip in clips:
        if clip.corpus != "noise":
            by_kind[clip.label or clip.kind].append(clip)
    sounds = [
        (kind, read_clip(clip.path)[0])
        for kind, members in sorted(by_kind.items())
        for clip in sample_evenly(members, _CLIP_COUNTS.get(kind, _CLIPS_PER_KIND))
    ]
    return [(kind, trim_silence(samples, RATE_HZ)) for kind, samples in sounds if samples.any()]


def _encode_backgrounds(clips: list[Array], rng: np.random.Generator) -> Array:
    long_clips = [
        clip[RATE_HZ // 2 :] for clip in clips if len(clip) > _BACKGROUND_SAMPLES + RATE_HZ
    ]
    return np.array(
        [
            encode_background(long_clips[n][:_BACKGROUND_SAMPLES])
            for n in rng.permutation(len(long_clips))[:_BACKGROUND_COUNT]
        ]
    )


def _compute_alarm_points(model: Model, alarms: list[Array], rng: np.random.Generator) -> Array:
    segments = (
        max(segment_sounds([simulate_recording(alarm, rng, ())]), key=compute_energy, default=None)
        for alarm in alarms
    )
    return project_sounds(model, [segment for segment in segments if segment])


def add_lesson_reference(model: Model, training_clips: Sequence[Clip]) -> Model:
    rng = np.random.default_rng(0)
    clips = _load_sounds(training_clips)
    backgrounds = np.array(
        [
            _encode_backgrounds([c for kind, c in clips if kind == label], rng)
            for label in CONTINUOUS_LABELS
        ]
    )
    alarms = [
        synthesise(rng).astype(np.float32)
        for synthesise, n in _SMOKE_ALARMS.items()
        for _ in range(n)
    ]
    sources = [(kind, draw_variation(clip, rng)) for kind, clip in clips]
    sources += [(kind, clip[: 6 * RATE_HZ]) for kind, clip in clips if kind in LABELS]
    sources += [("sounder", alarm) for alarm in alarms[::2]]
    # The recorded alarms are a few dozen clocks, too few to keep a lesson off other devices.
    sources += [
        (ALARM, synthesise(rng)) for synthesise, n in _OTHER_ALARMS.items() for _ in range(n)
    ]
    sources = [
        sources[n] for n in rng.permutation(len(sources))[: _MAX_FRAMES // _FRAMES_PER_SOUND]
    ]
    augmenter = EmbeddingAugmenter(model.detector.graph, backgrounds, rng)
    with threadpool_limits(1):
        embeddings = [
            augmenter.embed_mixture(sound, masked=rng.random() < _MASKED_FRACTION)
            for _, sound in sources
        ]
        points = _compute_alarm_points(model, alarms, rng)
    kinds = [kind for kind, _ in sources]
    targets = {label: n for n, label in enumerate(model.labels)} | {"sounder": SMOKE_ALARMS}
    reference = LessonReference(
        basis=model.basis,
        **quantise_embeddings(
            np.array(
                [sample_evenly_spaced(mixture.sound, _FRAMES_PER_SOUND) for mixture in embeddings]
            )
        ),
        targets=np.array([targets.get(kind, targets[UNKNOWN]) for kind in kinds], np.int16),
        kinds=np.unique(kinds, return_inverse=True)[1].astype(np.uint8),
        backgrounds=backgrounds,
        alarm_points=points,
    )
    return replace(model, lesson_reference=reference, id="")
