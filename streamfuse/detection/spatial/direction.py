"""Azimuth by steered response power with the phase transform (SRP-PHAT), for far sources."""

from dataclasses import dataclass

import numpy as np

from streamfuse.conventions import RATE_HZ, Array
from streamfuse.detection.spatial.layout import MIN_SPACING_M
from streamfuse.detection.spatial.onset_bins import (
    BAND,
    BAND_BIN_COUNT,
    MIN_POWER,
    OnsetBins,
    compute_power,
)
from streamfuse.model.detector.spectrum import BIN_HZ

_SPEED_OF_SOUND_M_S = 343.0
_FREQUENCIES_HZ = np.arange(BAND.start, BAND.stop) * BIN_HZ
_LAG_STEP_S = 1 / (8 * RATE_HZ)
_AZIMUTH_STEP_DEG = 2
_ELEVATIONS_DEG = (0, 20, 35, 50, 65)
_MIN_NOVELTY = 0.01  # the background's own sounds have a direction too
_MIN_Z_SCORE = 4.0


@dataclass
class DirectionStatistics:
    """Sums over an event's weighted bins. The pairs are those of `np.triu_indices(channels, 1)`."""

    cross_spectra: Array  # (bins, pairs) complex
    variance: float  # of the steered response, if the sound field were diffuse
    diffuse_response: Array  # (bins, pairs): the expectation of `cross_spectra` in such a field
    usable: Array  # (channels,) bool: the channels that contributed

    def copy(self) -> "DirectionStatistics":
        return DirectionStatistics(
            self.cross_spectra.copy(),
            self.variance,
            self.diffuse_response.copy(),
            self.usable.copy(),
        )


class DirectionEstimator:
    """A line of microphones measures the angle from its axis, so it reports one half-plane."""

    def __init__(self, positions_m: Array) -> None:
        self._positions_m = positions_m
        self._first, self._second = np.triu_indices(len(positions_m), 1)
        baselines_m = positions_m[self._first] - positions_m[self._second]
        lengths_s = np.linalg.norm(baselines_m, axis=1) / _SPEED_OF_SOUND_M_S
        self._diffuse_coherence = np.sinc(2 * np.outer(_FREQUENCIES_HZ, lengths_s)).astype("f4")
        self._axis_deg = _find_axis(positions_m)
        self._azimuths_deg, directions = self._build_grid()
        lags = directions @ baselines_m.T / (_SPEED_OF_SOUND_M_S * _LAG_STEP_S)
        max_lag = int(np.abs(lags).max()) + 1
        lags_s = np.arange(-max_lag, max_lag + 2) * _LAG_STEP_S
        self._transform = np.exp(-2j * np.pi * np.outer(lags_s, _FREQUENCIES_HZ)).astype("c8")
        # Flat indices into the (lags, pairs) cross-correlations, which are interpolated linearly.
        lower_lags = np.floor(lags).astype(int) + max_lag
        self._lower_indices = lower_lags * len(baselines_m) + np.arange(len(baselines_m))
        self._fractions = (lags % 1).astype(np.float32)

    def create_statistics(self) -> DirectionStatistics:
        shape = BAND_BIN_COUNT, len(self._first)
        usable = np.zeros(len(self._positions_m), bool)
        return DirectionStatistics(np.zeros(shape, "c8"), 0.0, np.zeros(shape, "f4"), usable)

    def accumulate(
        self, statistics: DirectionStatistics, bins: OnsetBins, beamformer: Array
    ) -> None:
        """A bin counts less the closer it is to the background, whose `beamformer` is given."""
        beam = np.einsum("kc,kc->k", bins.vectors, beamformer.T[bins.frequency_indices])
        novelty = 1 + _MIN_NOVELTY - compute_power(beam) / bins.power
        weights = np.square(novelty * bins.onset_power / bins.power)
        phases = bins.vectors * (1 / (np.abs(bins.vectors) + MIN_POWER))
        products = phases.take(self._first, axis=1) * phases.conj().take(self._second, axis=1)
        bins.add_by_frequency(statistics.cross_spectra, products * weights[:, None])

        pair_mask = bins.usable[self._first] & bins.usable[self._second]
        sums, squares = (
            np.bincount(bins.frequency_indices, values, BAND_BIN_COUNT)
            for values in (weights, np.square(weights))
        )
        statistics.diffuse_response += np.outer(sums, pair_mask) * self._diffuse_coherence
        statistics.variance += float(squares @ (1 - self._diffuse_coherence**2) @ pair_mask) / 2
        statistics.usable |= bins.usable

    def estimate_azimuth(self, statistics: DirectionStatistics) -> float | None:
        """None if the peak is no higher than a diffuse field gives, or has a mirror image."""
        if not statistics.variance or self._is_ambiguous(statistics.usable):
            return None
        correlations = (self._transform @ statistics.cross_spectra).real.ravel()
        lower = correlations.take(self._lower_indices)
        upper = correlations.take(self._lower_indices + len(self._first))
        response = (lower + self._fractions * (upper - lower)).sum(axis=1)
        peak_index = response.argmax()
        steering = self._transform[self._lower_indices[peak_index] // len(self._first)].real.T
        excess = response[peak_index] - (steering * statistics.diffuse_response).sum()
        if excess < _MIN_Z_SCORE * np.sqrt(statistics.variance):
            return None
        return float(self._azimuths_deg[peak_index])

    def _is_ambiguous(self, usable: Array) -> bool:
        """Whether the usable microphones of a two-dimensional array lie on one line."""
        if self._axis_deg is not None or usable.all():
            return False
        return _find_axis(self._positions_m[usable]) is not None

    def _build_grid(self) -> tuple[Array, Array]:
        """Azimuths, and the unit vectors of the candidate directions that have them."""
        is_level = np.ptp(self._positions_m[:, 2]) < MIN_SPACING_M
        elevations_deg = {*_ELEVATIONS_DEG, *(() if is_level else np.negative(_ELEVATIONS_DEG))}
        azimuths_deg = np.arange(0, 360, _AZIMUTH_STEP_DEG)
        if self._axis_deg is not None:
            azimuths_deg = self._axis_deg + azimuths_deg[azimuths_deg <= 180]
            if np.linalg.matrix_rank(self._positions_m - self._positions_m[0], MIN_SPACING_M) < 2:
                elevations_deg = {0}
        azimuths, elevations = map(np.ravel, np.meshgrid(azimuths_deg, sorted(elevations_deg)))
        horizontal = np.exp(1j * np.radians(azimuths)) * np.cos(np.radians(elevations))
        vertical = np.sin(np.radians(elevations))
        return azimuths % 360, np.stack([horizontal.real, horizontal.imag, vertical], axis=1)


def _find_axis(positions_m: Array) -> int | None:
    """The azimuth, from 0 to 179, of the line on which the positions lie when seen from above."""
    centred_m = positions_m[:, :2] - positions_m[:, :2].mean(axis=0)
    along, across = np.linalg.svd(centred_m)[2]
    if np.ptp(centred_m @ across) >= MIN_SPACING_M:
        return None
    return round(np.degrees(np.arctan2(along[1], along[0]))) % 180
