"""Power-normalised cepstral coefficients, in the online form of Kim and Stern.

Their first form subtracts a power bias found from a whole utterance. This later one estimates the
bias as frames arrive, as a stream needs. Its time constants are kept at our longer hop.
"""

from functools import cache

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features import cepstra
from streamfuse.model.features.base import SlidingWindows

CHANNELS = 40
MIN_HZ = 200.0
EXPONENT = 1 / 15
_HOPS = cepstra.HOP_S / 0.010  # the published factors are for a hop of 10 ms
RISE = 0.999**_HOPS
FALL = 0.5**_HOPS
MASK_DECAY = 0.85**_HOPS
MASKED_FRACTION = 0.2
EXCITATION = 2.0
MEDIUM_FRAMES = 2  # they span 70 ms, the published five frames 66 ms
NEIGHBOURS = 4


@cache
def build_gammatone_filters(rate_hz: int) -> Array:
    """(bins, channels): the power responses of fourth-order gammatones, each of unit sum."""
    centres_hz = cepstra.compute_erb_spaced_hz(MIN_HZ, rate_hz / 2, CHANNELS)
    detuning = (cepstra.compute_bins_hz(rate_hz)[:, None] - centres_hz) / cepstra.compute_erb_hz(
        centres_hz
    )
    response = (1 + (detuning / 1.019) ** 2) ** -4
    response[response < 0.005**2] = 0
    return (response / response.sum(axis=0)).astype(np.float32)


def compute_lower_envelope(power: Array, initial_level: Array | None) -> Array:
    """Follows (microphones, frames, channels) slowly upwards and quickly downwards."""
    level = 0.9 * power[:, 0] if initial_level is None else initial_level
    envelope = np.empty_like(power)
    for frame in range(power.shape[1]):
        step = power[:, frame] - level
        level = envelope[:, frame] = level + np.minimum((1 - RISE) * step, (1 - FALL) * step)
    return envelope


class Pncc:
    """From successive chunks of power spectra, none empty, to static coefficients."""

    def __init__(self, rate_hz: int) -> None:
        self._filters = build_gammatone_filters(rate_hz)
        self._medium = SlidingWindows(MEDIUM_FRAMES, pad=True)
        self._bias: Array | None = None
        self._floor: Array | None = None
        self._peak: Array | float = 0.0
        self._total: Array | float = 0.0
        self._weight = 0.0
        is_neighbour = abs(np.arange(CHANNELS)[:, None] - np.arange(CHANNELS)) <= NEIGHBOURS
        self._smoothing = is_neighbour / is_neighbour.sum(axis=0)

    def __call__(self, spectra: Array) -> Array:
        power = (spectra @ self._filters).astype(float) + cepstra.POWER_FLOOR
        return cepstra.apply_dct(self._normalise_mean_power(self.suppress_noise(power)) ** EXPONENT)

    def suppress_noise(self, power: Array) -> Array:
        """Channel powers less their slowly varying bias and what an onset masks."""
        medium = self._medium(power).mean(axis=2)
        bias = compute_lower_envelope(medium, self._bias)
        excess = np.maximum(medium - bias, 0)
        floor = compute_lower_envelope(excess, self._floor)
        self._bias, self._floor = bias[:, -1], floor[:, -1]
        excited = np.maximum(self._apply_temporal_masking(excess), floor)
        retained = np.where(medium >= EXCITATION * bias, excited, floor)
        return power * ((retained / medium) @ self._smoothing)

    def _apply_temporal_masking(self, excess: Array) -> Array:
        masks = np.empty_like(excess)
        for frame in range(excess.shape[1]):
            masks[:, frame] = MASK_DECAY * self._peak
            self._peak = np.maximum(masks[:, frame], excess[:, frame])
        return np.where(excess >= masks, excess, MASKED_FRACTION * masks)

    def _normalise_mean_power(self, power: Array) -> Array:
        # Dividing by the cumulative weight avoids an initial level tuned to one corpus.
        means = power.mean(axis=2)
        for frame in range(power.shape[1]):
            self._total = RISE * self._total + means[:, frame]
            self._weight = RISE * self._weight + 1
            means[:, frame] = self._total / self._weight
        return power / np.maximum(means[..., None], np.finfo(float).tiny)
