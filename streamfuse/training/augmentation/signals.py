"""Sources, filters and envelopes for the synthesisers."""

import numpy as np
from numpy.random import Generator
from scipy import fft

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.training.augmentation.synthesis import draw_log_uniform


def interpolate_knots(length: int, knots: Array | list[float]) -> Array:
    return np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots)


def draw_drift(rng: Generator, length: int, rate_hz: float, depth: float) -> Array:
    """A factor that wanders about 1."""
    return np.exp(
        interpolate_knots(length, rng.normal(0, depth, 2 + int(length / RATE_HZ * rate_hz)))
    )


def build_envelope(length: int, rise: float, fall: float) -> Array:
    """An envelope that rises and falls over these fractions of its length."""
    position = np.linspace(0, 1, length)
    return np.minimum(1, position / rise) * np.minimum(1, (1 - position) / fall) ** 1.5


def apply_formants(
    rng: Generator, samples: Array, formants_hz: Array | list[float], width: float
) -> Array:
    """At unit level, through parallel resonances whose bandwidth is `width` of their frequency."""
    size = fft.next_fast_len(len(samples) + 256, real=True)
    hz = fft.rfftfreq(size, 1 / RATE_HZ).astype(np.float32) + 1
    response = sum(
        np.float32(draw_log_uniform(rng, 0.3, 1) * 0.7**rank)
        / (1 + 1j * (hz / centre - centre / hz) / width)
        for rank, centre in enumerate(map(float, formants_hz))
    )
    result = fft.irfft(fft.rfft(samples.astype(np.float32), size) * response, size)[: len(samples)]
    return result / (result.std() + 1e-12)


def generate_pulses(pitch_hz: Array, harmonics_below_hz: float = 7600) -> Array:
    """A band-limited pulse train at unit level."""
    half_phase = np.cumsum(pitch_hz) * (np.pi / RATE_HZ) + 1e-3
    harmonic_count = max(1, int(harmonics_below_hz / pitch_hz.max()))
    return (np.sin((2 * harmonic_count + 1) * half_phase) / np.sin(half_phase) - 1) / np.sqrt(
        2 * harmonic_count
    )


def sum_modes(frequencies_hz: Array, decays_s: Array, strengths: Array, duration_s: float) -> Array:
    """A struck object."""
    times = np.arange(int(duration_s * RATE_HZ), dtype=np.float32) / RATE_HZ
    audible = frequencies_hz < 7800
    hz, decays = (values[audible, None].astype(np.float32) for values in (frequencies_hz, decays_s))
    return strengths[audible] @ (np.sin(2 * np.pi * hz * times) * np.exp(-times / decays))
