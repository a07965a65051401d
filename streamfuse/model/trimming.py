"""How a whole clip is read, the same in training and in `classify`."""

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features.extractor import remove_dc_offset
from streamfuse.model.recipe import Recipe

_FRAME_S = 0.01
_MIN_POWER_FRACTION = 10 ** (-45 / 10)
_LEAD_FRAMES, _TAIL_FRAMES = 3, 5


def compute_frame_power(samples: Array, rate_hz: int) -> Array:
    """The power of each 10 ms of mono audio."""
    frame_samples = round(_FRAME_S * rate_hz)
    return (
        samples[: len(samples) // frame_samples * frame_samples]
        .reshape(-1, frame_samples)
        .var(axis=1)
    )


def trim_silence(samples: Array, rate_hz: int) -> Array:
    """Mono audio without the silence at its ends."""
    power = compute_frame_power(samples, rate_hz)
    active_frames = np.flatnonzero(power > power.max(initial=0) * _MIN_POWER_FRACTION)
    if not len(active_frames):
        return samples
    frame_samples = round(_FRAME_S * rate_hz)
    return samples[
        max(0, active_frames[0] - _LEAD_FRAMES) * frame_samples : (active_frames[-1] + _TAIL_FRAMES)
        * frame_samples
    ]


def select_loudest_channel(samples: Array) -> Array:
    """Of (channels, samples) or (samples,). In their mean, delayed channels would cancel."""
    channels = np.atleast_2d(np.asarray(samples, np.float32))
    return channels[channels.var(axis=1).argmax()] if channels.size else channels.ravel()


def preprocess_clip(samples: Array, recipe: Recipe) -> Array:
    """The mono audio from which the features of `recipe` are extracted."""
    mono = select_loudest_channel(samples)
    if recipe.kind != "event":
        return mono
    return trim_silence(remove_dc_offset(mono, mono) if mono.size else mono, recipe.rate_hz)
