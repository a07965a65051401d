"""Prepares audio for detector training: trims it, and marks the frames in which it is active."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

from streamfuse.audio.bands import FRAME_SAMPLES
from streamfuse.conventions import RATE_HZ, Array, MapTasks
from streamfuse.training.augmentation.synthesis import mix_at_onsets
from streamfuse.training.detector.recipe import DetectorRecipe, SoundClass
from streamfuse.training.detector.synthesisers import SYNTHESISERS

SYNTHESISED = "synthesised"  # the source of synthesised sounds
_MAX_SAMPLES = 12 * RATE_HZ  # longer audio is split, so that it is drawn more often
_MAX_IMPACT_SAMPLES = int(0.8 * RATE_HZ)
_LEAD_FRAMES, _TAIL_FRAMES = 3, 12
_MAX_GAP_FRAMES = 36  # shorter pauses count as active
_NARROW_BAND_RATIO = 3e-3  # the power over 4.4 kHz to that from 2.5 to 3.5 kHz
_SYNTHESIS_BATCH = 25


class SoundInfo(NamedTuple):
    label: str | None  # None for a negative
    kind: str  # the finer class: for a negative, its name in the recipe
    source: str = ""  # sources are balanced within a class
    group: str = ""  # the recording or speaker; groups are balanced within a source
    uncertain: tuple[str, ...] = ()  # labels that may be present, beside those of its class


class Sound(NamedTuple):
    info: SoundInfo
    samples: Array  # float16 with a peak of 1, a whole number of frames
    active: Array  # bool, for each frame
    start_frames: Array  # where an excerpt may start


def _mark_activity(samples: Array, info: SoundInfo, continuous: bool) -> Sound:
    samples = np.pad(samples / np.abs(samples).max(), (0, -len(samples) % FRAME_SAMPLES))
    power = samples.reshape(-1, FRAME_SAMPLES).var(axis=1)
    power = power + np.r_[0, power[:-1]]
    threshold = power.max() / 1000
    if not continuous:  # the recording's noise floor is not part of the sound
        threshold = np.clip(4 * np.percentile(power, 15), power.max() / 300, power.max() / 10)
    loud = np.pad(power >= threshold, _MAX_GAP_FRAMES)
    active = ndimage.binary_closing(loud, np.ones(_MAX_GAP_FRAMES + 1))
    active = active[_MAX_GAP_FRAMES:-_MAX_GAP_FRAMES]
    first_frame, last_frame = np.flatnonzero(active)[[0, -1]]
    start, stop = max(0, first_frame - _LEAD_FRAMES), last_frame + _TAIL_FRAMES
    strong = power[start:stop] >= max(threshold, power.max() / 30)
    if not continuous:  # only the onsets of bursts
        strong &= ~np.r_[False, strong[:-1]]
    start_frames = np.maximum(np.flatnonzero(strong) - _LEAD_FRAMES, 0)
    samples = samples[start * FRAME_SAMPLES : stop * FRAME_SAMPLES].astype(np.float16)
    return Sound(info, samples, active[start:stop], start_frames)


def _is_narrow_band(samples: Array) -> bool:
    power = np.square(
        np.abs(np.fft.rfft(np.resize(samples, (len(samples) // 320 + 1, 320)) * np.hanning(320)))
    )
    return bool(power[:, 88:].mean() < _NARROW_BAND_RATIO * power[:, 50:70].mean())


def _extend_bandwidth(samples: Array, rng: np.random.Generator) -> Array:
    """Rectification adds harmonics over 4 kHz, whose absence would identify a corpus."""
    high_pass = signal.butter(6, 3700, "high", fs=RATE_HZ, output="sos")
    harmonics = signal.sosfilt(high_pass, np.abs(np.diff(samples, prepend=samples[0])))
    return samples + harmonics * rng.uniform(0.5, 2.5)


def _repeat_impact(samples: Array, interval_s: float, rng: np.random.Generator) -> Array:
    starts_s = np.cumsum(interval_s * rng.lognormal(0, 0.03 / interval_s**1.2, 40))
    starts_s = starts_s[starts_s <= starts_s[0] + rng.uniform(2, 5)] - starts_s[0]
    return mix_at_onsets([(start_s, samples * rng.lognormal(0, 0.3)) for start_s in starts_s])


def prepare_sounds(samples: Array, info: SoundInfo, settings: SoundClass) -> list[Sound]:
    """The sounds that mono audio at `RATE_HZ` gives: none if it is silent."""
    samples = np.trim_zeros(np.asarray(samples, np.float32))
    if len(samples) < FRAME_SAMPLES:
        return []
    rng = np.random.default_rng(zlib.crc32(samples.tobytes()))
    parts = np.array_split(samples, -(-len(samples) // _MAX_SAMPLES))
    parts = [part - part.mean() for part in parts if np.ptp(part) > 0]
    if settings.repeat_interval_s and len(samples) < _MAX_IMPACT_SAMPLES:
        intervals_s = rng.uniform(
            min(settings.repeat_interval_s), max(settings.repeat_interval_s), 3
        )
        parts = [
            _repeat_impact(part, interval_s, rng) for part in parts for interval_s in intervals_s
        ]
    if info.source != SYNTHESISED:
        parts += [_extend_bandwidth(part, rng) for part in parts if _is_narrow_band(part)]
    return [_mark_activity(part, info, settings.continuous) for part in parts]


def _synthesise_batch(task: tuple[SoundInfo, SoundClass, str, range, int]) -> list[Sound]:
    info, settings, name, indices, seed = task
    sounds = []
    for index in indices:
        rng = np.random.default_rng([seed, zlib.crc32(name.encode()), index])
        sounds += prepare_sounds(SYNTHESISERS[name](rng), info, settings)
    return sounds


def synthesise_sounds(recipe: DetectorRecipe, map_tasks: MapTasks = map) -> Iterator[Sound]:
    """The clips of every synthesiser that `recipe` names. A labelled one's kind is that name."""
    classes = [(label, None, settings) for label, settings in recipe.labels.items()]
    tasks = [
        (
            SoundInfo(label, kind or name, SYNTHESISED),
            settings,
            name,
            range(start, min(clip_count, start + _SYNTHESIS_BATCH)),
            recipe.seed,
        )
        for label, kind, settings in [
            *classes,
            *((None, *item) for item in recipe.negatives.items()),
        ]
        for name, clip_count in settings.synthesisers.items()
        for start in range(0, clip_count, _SYNTHESIS_BATCH)
    ]
    for sounds in map_tasks(_synthesise_batch, tasks):
        yield from sounds
