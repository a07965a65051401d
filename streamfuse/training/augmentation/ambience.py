"""Augmented examples of a scene. They are not segmented, since a scene has no onset."""

import numpy as np
import soxr

from streamfuse.conventions import Array
from streamfuse.detection.scene_tracker import WINDOW_S


def augment_scene(clip: Array, rate_hz: int, rng: np.random.Generator) -> Array:
    """An excerpt of mono audio no longer than the monitor's window, a little faster or slower."""
    speed = np.exp(rng.uniform(-0.1, 0.1))
    length = round(WINDOW_S * rate_hz * speed)
    start = rng.integers(max(1, len(clip) - length))
    excerpt = soxr.resample(clip[start : start + length], rate_hz * speed, rate_hz)
    return excerpt * np.float32(10 ** (rng.uniform(-6, 6) / 20))
