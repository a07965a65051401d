"""Computes each frame feature that a list of features needs once, on audio in chunks."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soxr

from streamfuse.conventions import Array, Arrays
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.model.features.aggregators import AGGREGATORS
from streamfuse.model.features.base import (
    MIN_SOUND_S,
    Aggregator,
    FrameFeature,
    Frames,
    StageSetup,
)
from streamfuse.model.features.registry import FEATURE_MODULES

# Each feature's partial state for one chunk. A feature with no frame in the chunk is omitted.
PartialStates = dict[str, Any]
# The fitted parameters of each trainable frame feature, by its `module.frame_feature` name.
FittedParameters = Mapping[str, Arrays]


class Feature(NamedTuple):
    frame_feature: FrameFeature
    aggregator: Aggregator
    # From the audio up to `frame_feature`, with names where known.
    chain: tuple[tuple[str, FrameFeature], ...]


@cache
def resolve_feature(name: str) -> Feature:
    """Looks up `module.frame_feature:aggregator`."""
    path, _, aggregator_name = name.partition(":")
    module_name, _, frame_feature_name = path.partition(".")
    if module_name not in FEATURE_MODULES:
        hint = format_suggestion(module_name, FEATURE_MODULES)
        raise StreamfuseError(f"there is no feature {name!r}; {hint}")
    frame_features = importlib.import_module(FEATURE_MODULES[module_name]).FRAME_FEATURES
    if frame_feature_name not in frame_features:
        raise StreamfuseError(
            f"there is no feature {name!r}; {format_suggestion(frame_feature_name, frame_features)}"
        )
    frame_feature = frame_features[frame_feature_name]
    aggregators = {**AGGREGATORS, **frame_feature.aggregators}
    if aggregator_name not in aggregators:
        raise StreamfuseError(
            f"feature {name!r} has no such aggregator; "
            f"{format_suggestion(aggregator_name, aggregators)}"
        )
    names = {listed: f"{module_name}.{key}" for key, listed in frame_features.items()}
    chain: list[tuple[str, FrameFeature]] = []
    ancestor = frame_feature
    while ancestor is not None:
        chain.insert(0, (names.get(ancestor, ""), ancestor))
        ancestor = ancestor.source
    return Feature(frame_feature, aggregators[aggregator_name], tuple(chain))


@cache
def _plan_frame_features(names: tuple[str, ...]) -> dict[FrameFeature, str]:
    """Every frame feature needed, sources first."""
    plan: dict[FrameFeature, str] = {}
    for name in names:
        for frame_feature_name, frame_feature in resolve_feature(name).chain:
            plan[frame_feature] = plan.get(frame_feature) or frame_feature_name
    return plan


def remove_dc_offset(samples: Array, reference: Array) -> Array:
    """Subtracts the DC offset of `reference` along the last axis, unless it is insignificant."""
    offset = reference.mean(axis=-1, keepdims=True)
    return samples - offset * (np.abs(offset) > 0.1 * reference.std(axis=-1, keepdims=True))


class Extractor:
    """The features of one sound, on several microphones at once.

    Its samples and `background` are resampled to `rate_hz` if they are at another `input_rate_hz`.
    The DC offset of `background` is removed from both.
    """

    def __init__(
        self,
        names: Sequence[str],
        rate_hz: int,
        fitted_parameters: FittedParameters,
        *,
        background: Array | None = None,
        yamnet_path: Path | None = None,
        input_rate_hz: int | None = None,
    ) -> None:
        self._names, self._background = names, background
        if background is not None:
            background = remove_dc_offset(background, background)
        self._rates_hz = None if input_rate_hz in (None, rate_hz) else (input_rate_hz, rate_hz)
        self._resampler: soxr.ResampleStream | None = None
        if self._rates_hz and background is not None:
            background = soxr.resample(background.T, *self._rates_hz).T
        self._missing_samples = round(MIN_SOUND_S * rate_hz)
        self._stages = {
            frame_feature: frame_feature.open(
                StageSetup(rate_hz, fitted_parameters.get(name, {}), background, yamnet_path)
            )
            for frame_feature, name in _plan_frame_features(tuple(names)).items()
        }

    def push(self, samples: Array, *, last: bool = False) -> PartialStates:
        """The states for the next (microphones, samples). `last` pads a sound that is too short."""
        if self._background is not None:
            samples = remove_dc_offset(samples, self._background)
        if self._rates_hz:
            self._resampler = self._resampler or soxr.ResampleStream(*self._rates_hz, len(samples))
            samples = self._resampler.resample_chunk(np.ascontiguousarray(samples.T), last).T
        self._missing_samples -= samples.shape[1]
        if last and self._missing_samples > 0:
            samples = np.pad(samples, ((0, 0), (0, self._missing_samples)))
        frames: dict[FrameFeature | None, Frames] = {None: Frames(samples)}
        for frame_feature, stage in self._stages.items():
            frames[frame_feature] = stage(frames[frame_feature.source])
        states = {}
        for name in self._names:
            frame_feature, aggregator, _ = resolve_feature(name)
            if frames[frame_feature].values.shape[1]:
                states[name] = aggregator.summarise_chunk(frames[frame_feature])
        return states


def merge_states(*chunk_states: PartialStates) -> PartialStates:
    """Merges the partial states of adjacent chunks, earliest first."""
    names = dict.fromkeys(name for states in chunk_states for name in states)
    return {
        name: reduce(
            resolve_feature(name).aggregator.merge, [p[name] for p in chunk_states if name in p]
        )
        for name in names
    }


def finalise_features(states: PartialStates) -> Arrays:
    """Each feature as float32 (microphones, dimensions), or (microphones, frames, dimensions)."""
    return {
        name: resolve_feature(name).aggregator.finish(state).astype(np.float32, copy=False)
        for name, state in states.items()
    }


def extract_features(
    samples: Array,
    names: Sequence[str],
    rate_hz: int,
    fitted_parameters: FittedParameters | None = None,
    *,
    background: Array | None = None,
    yamnet_path: Path | None = None,
) -> Arrays:
    """The features of a whole clip, shaped (microphones, samples)."""
    extractor = Extractor(
        names, rate_hz, fitted_parameters or {}, background=background, yamnet_path=yamnet_path
    )
    chunk_length = 10 * rate_hz  # bounds the memory of intermediate frame features
    starts = range(0, max(samples.shape[1], 1), chunk_length)
    chunk_states = [
        extractor.push(samples[:, start : start + chunk_length], last=start == starts[-1])
        for start in starts
    ]
    return finalise_features(merge_states(*chunk_states))


def fit_frame_features(
    names: Sequence[str], rate_hz: int, clips: Iterable[Array], targets: Array
) -> dict[str, Arrays]:
    """Fits the trainable frame features on mono clips."""
    fitted_parameters: dict[str, Arrays] = {}
    plan = _plan_frame_features(tuple(names))
    if any(frame_feature.fit for frame_feature in plan):
        min_samples = round(MIN_SOUND_S * rate_hz)
        clips = [np.pad(clip, (0, max(0, min_samples - len(clip)))) for clip in clips]

    def compute_frames(frame_feature: FrameFeature | None, clip: Array) -> Frames:
        if frame_feature is None:
            return Frames(clip[None])
        stage = frame_feature.open(
            StageSetup(rate_hz, fitted_parameters.get(plan[frame_feature], {}))
        )
        return stage(compute_frames(frame_feature.source, clip))

    for frame_feature, name in plan.items():
        if frame_feature.fit:
            sources = [compute_frames(frame_feature.source, clip).values[0] for clip in clips]
            fitted_parameters[name] = frame_feature.fit(sources, targets)
    return fitted_parameters
