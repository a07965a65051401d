"""Validation and sanitising, applied to audio from every source."""

import numpy as np

from streamfuse.conventions import MAX_MICROPHONES, Array
from streamfuse.errors import StreamfuseError

MIN_RATE_HZ = 4_000
MAX_RATE_HZ = 768_000
# Some programs write floats on the scale of 16-bit integers. Beyond that a value is corrupt, and
# its square could overflow.
_MAX_MAGNITUDE = 65_536.0


def check_layout(rate_hz: int, channels: int) -> None:
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise StreamfuseError(
            f"has a sample rate of {rate_hz} Hz; the limits are {MIN_RATE_HZ} and {MAX_RATE_HZ} Hz"
        )
    if not 1 <= channels <= MAX_MICROPHONES:
        raise StreamfuseError(f"has {channels} channels; the limits are 1 and {MAX_MICROPHONES}")


def sanitise_samples(samples: Array) -> Array:
    """Zeroes NaN, infinite and out-of-range samples, before a filter propagates them."""
    if not samples.size or -_MAX_MAGNITUDE <= samples.min() <= samples.max() <= _MAX_MAGNITUDE:
        return samples
    return np.where(np.abs(samples) <= _MAX_MAGNITUDE, samples, np.float32(0))
