"""Validates and converts in-memory sample arrays, and wraps them as a source."""

from collections import deque
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike

from streamfuse.audio.resampling import Resampler
from streamfuse.audio.samples import check_layout, sanitise_samples
from streamfuse.audio.source import Block, DeviceState
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.errors import StreamfuseError

_CHUNK_SAMPLES = 1 << 18  # over all channels


def validate_array(samples: ArrayLike) -> Array:
    """One or two dimensions of floats with full scale at 1, or of PCM integers."""
    try:
        array = np.asarray(samples)
    except ValueError:
        raise StreamfuseError("the channels of the audio differ in length") from None
    if array.dtype.kind != "f" and array.dtype.name not in ("uint8", "int16", "int32"):
        raise StreamfuseError(
            f"audio must hold floats, or int16, int32 or uint8 samples, not {array.dtype.name}"
        )
    if array.ndim not in (1, 2):
        raise StreamfuseError(f"audio must have one or two dimensions, not shape {array.shape}")
    return array


def orient_channels(samples: ArrayLike) -> Array:
    """A whole recording as (channels, samples): the longer axis is time."""
    array = np.atleast_2d(validate_array(samples))
    if not array.size:
        raise StreamfuseError("the audio holds no samples")
    return array.T if len(array) > array.shape[1] else array


def validate_layout(rate_hz: float | None, channels: int) -> int:
    """The rate as an integer: sounddevice reports it as a float."""
    if rate_hz is None:
        raise StreamfuseError("an array needs its sample rate: give rate_hz")
    if not isinstance(rate_hz, int | float | np.number) or rate_hz % 1:
        raise StreamfuseError(f"rate_hz must be a whole number, not {rate_hz!r:.40}")
    try:
        check_layout(int(rate_hz), channels)
    except StreamfuseError as error:
        raise StreamfuseError(f"the audio {error}") from None
    return int(rate_hz)


def convert_to_float32(samples: Array) -> Array:
    """A float32 copy, since callers often reuse their buffer."""
    if samples.dtype.kind == "f":
        return sanitise_samples(samples).astype(np.float32)
    full_scale = np.float32(2 ** (8 * samples.itemsize - 1))
    floats: Array = samples.astype(np.float32) / full_scale
    return floats - 1 if samples.dtype.kind == "u" else floats


class ArraySource:
    """Returns appended samples in blocks at `to_hz`. `read` returns None after `end_input`."""

    started_at: datetime | None = None
    duration_s: float | None = None

    def __init__(self, rate_hz: int, channels: int, to_hz: int = RATE_HZ) -> None:
        self.microphones = [str(channel + 1) for channel in range(channels)]
        self._resampler = None if rate_hz == to_hz else Resampler(rate_hz, to_hz, channels)
        self._chunks: deque[Array] = deque()
        self._ended = False

    @property
    def is_drained(self) -> bool:
        """Whether all appended samples have been read."""
        return not self._chunks

    def append_samples(self, samples: Array) -> None:
        """Takes (channels, samples), which must stay unchanged until they have been read."""
        chunk_length = _CHUNK_SAMPLES // len(samples)
        self._chunks.extend(
            samples[:, start : start + chunk_length]
            for start in range(0, samples.shape[1], chunk_length)
        )

    def end_input(self) -> None:
        self._ended = True

    def read(self) -> Block | None:
        channel_count = len(self.microphones)
        if self._chunks:
            samples = convert_to_float32(self._chunks.popleft())
            if self._resampler:
                samples = self._resampler.push(np.ascontiguousarray(samples.T)).T
        elif not self._ended:
            samples = np.zeros((channel_count, 0), np.float32)
        elif self._resampler:
            samples, self._resampler = self._resampler.finish().T, None
        else:
            return None
        return Block(np.ascontiguousarray(samples), np.ones(channel_count, bool))

    def get_device_states(self) -> list[DeviceState]:
        return [DeviceState() for _ in self.microphones]

    def close(self) -> None:
        self._chunks.clear()
        self._ended, self._resampler = True, None


def open_array_source(samples: Array, rate_hz: int, to_hz: int = RATE_HZ) -> ArraySource:
    """A recording of (channels, samples)."""
    source = ArraySource(rate_hz, len(samples), to_hz)
    source.duration_s = samples.shape[1] / rate_hz
    source.append_samples(samples)
    source.end_input()
    return source
