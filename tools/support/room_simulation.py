"""Microphone arrays in simulated rooms, by the image-source method (Allen and Berkley, 1979).

Sources and microphones are omnidirectional, and all walls absorb all frequencies equally.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.signal import butter, oaconvolve, resample_poly, sosfilt

from streamfuse.conventions import RATE_HZ, Array

_OVERSAMPLING = 16  # arrival times are rounded to 1.3 mm of travel
_RESPONSE_DECAY_DB = 40
# All reflections are positive, so without a high-pass filter they add up to a DC offset.
_HIGH_PASS = butter(2, 60, "highpass", fs=RATE_HZ, output="sos")


def make_circular_array(microphone_count: int, radius_m: float) -> Array:
    angles = 2 * np.pi * np.arange(microphone_count) / microphone_count
    return radius_m * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)


def measure_rt60(response: Array) -> float:
    """Extrapolates Schroeder's decay curve of a mono response from -5 to -25 dB."""
    energy = np.cumsum(np.square(response[::-1]))[::-1]
    start, stop = (np.argmax(energy < energy[0] * 10 ** (-db / 10)) for db in (5, 25))
    return 3 * (stop - start) / RATE_HZ


def convolve_response(samples: Array, response: Array) -> Array:
    """(microphones, samples) for a mono signal. The reverberant tail is included."""
    return oaconvolve(samples[None].astype(np.float32), response, axes=1)


@dataclass(frozen=True, eq=False)
class SimulatedRoom:
    size_m: Array  # (3,)
    rt60_s: float
    microphones_m: Array  # (microphones, 3), from the room's corner

    @cached_property
    def reflection_coefficient(self) -> float:
        """Eyring's estimate, corrected once by the decay that it gives in this room."""
        mean_free_path_m = 2 / np.sum(1 / self.size_m)
        log_coefficient = -3 * np.log(10) * mean_free_path_m / (343 * self.rt60_s)
        response = self._sum_images(0.3 * self.size_m, np.exp(log_coefficient), 343.0)
        return float(np.exp(log_coefficient * measure_rt60(response[0]) / self.rt60_s))

    def compute_response(self, source_m: Array, speed_m_s: float = 343.0) -> Array:
        """(microphones, samples) from a source at `source_m`."""
        return self._sum_images(source_m, self.reflection_coefficient, speed_m_s)

    def _sum_images(self, source_m: Array, coefficient: float, speed_m_s: float) -> Array:
        sample_count = round((0.03 + self.rt60_s * _RESPONSE_DECAY_DB / 60) * RATE_HZ)
        radius_m = speed_m_s * sample_count / RATE_HZ
        coordinates, gains = [], []
        for length_m, position_m in zip(self.size_m, source_m, strict=True):
            orders = np.arange(-int(radius_m / length_m) - 1, int(radius_m / length_m) + 2)
            mirrored_m = np.where(orders % 2, length_m - position_m, position_m)
            coordinates.append(orders * length_m + mirrored_m)
            gains.append(coefficient ** np.abs(orders))
        gain = np.einsum("i,j,k", *gains)
        bin_count = sample_count * _OVERSAMPLING
        responses = []
        for microphone_m in self.microphones_m:
            squares = (np.square(c - m) for c, m in zip(coordinates, microphone_m, strict=True))
            distance_m = np.sqrt(sum(np.ix_(*squares))).ravel()
            arrivals = np.rint(distance_m * (bin_count / radius_m)).astype(int)
            responses.append(np.bincount(arrivals, gain.ravel() / distance_m)[:bin_count])
        response = resample_poly(responses, 1, _OVERSAMPLING, axis=1) * _OVERSAMPLING
        return sosfilt(_HIGH_PASS, response).astype(np.float32)
