"""Synthetic sources around a microphone array, for tests that need no recorded audio."""

from functools import cache

import numpy as np

from streamfuse.conventions import RATE_HZ, Array
from tools.support.room_simulation import SimulatedRoom, convolve_response, make_circular_array

CIRCLE_M = make_circular_array(4, 0.045)
NOISE_LEVEL = 3e-4
_ROOM_SIZE_M, _CENTRE_M = np.array([7.0, 6.0, 2.8]), np.array([3.3, 2.9, 1.1])


def synthesise_bursts(duration_s: float, seed: int) -> Array:
    """Noise bursts of random level and spectral tilt, at about the rate of syllables."""
    rng = np.random.default_rng(seed)
    envelope = np.exp(-np.arange(RATE_HZ // 5) / (0.04 * RATE_HZ))
    bursts = [
        np.convolve(rng.normal(size=len(envelope)), [1, rng.uniform(-0.9, 0.9)], "same")
        * (rng.uniform(0.02, 0.1) * envelope)
        for _ in range(round(5 * duration_s))
    ]
    return np.concatenate(bursts)


@cache
def _build_room(array_m: tuple[float, ...], rt60_s: float) -> SimulatedRoom:
    return SimulatedRoom(_ROOM_SIZE_M, rt60_s, _CENTRE_M + np.reshape(array_m, (-1, 3)))


def play_from(
    samples: Array, azimuth_deg: float, array_m: Array = CIRCLE_M, rt60_s: float = 0.25
) -> Array:
    """(microphones, samples) for a source 2.2 m from the array's centre, without sensor noise."""
    angle = np.radians(azimuth_deg)
    source_m = _CENTRE_M + np.array([2.2 * np.cos(angle), 2.2 * np.sin(angle), 0.2])
    response = _build_room(tuple(array_m.ravel()), rt60_s).compute_response(source_m)
    return convolve_response(samples, response)[:, : len(samples)]


def add_sensor_noise(samples: Array, seed: int = 0) -> Array:
    noise = np.random.default_rng(seed).standard_normal(samples.shape, np.float32)
    return (samples + NOISE_LEVEL * noise).astype(np.float32)
