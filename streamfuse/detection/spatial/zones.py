"""A zone's signatures, and how an event is matched against them.

Within one device, each onset bin is tested against the zone's full-rank spatial covariance, which
includes its early reflections and both loudspeakers of a stereo source. Across devices only level
differences can be compared.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from streamfuse.conventions import Array
from streamfuse.detection.spatial.onset_bins import MIN_POWER, OnsetBins, get_pair_indices

_COVARIANCE_SMOOTHING_BINS = 15
# Diagonal loading: a multiple of the power outside the principal eigenvector, and a constant.
_ZONE_LOADING, _ALTERNATIVE_LOADING = (0.1, 1e-3), (0.3, 4e-3)
_MAX_CACHED_MASKS = 8

_LEVEL_SMOOTHING_BINS = 31
_LEVEL_RANGE_DB = 30.0
_MAX_LEVEL_ERROR_DB = 3.0
_MIN_RIPPLE_CORRELATION = 0.45
_MIN_EFFECTIVE_BINS = 20
_FREE_FIELD_RIPPLE_DB, _MIN_CONTRAST_DB = 1.0, 6.0


@dataclass(frozen=True, eq=False)
class PhaseSignature:
    channels: tuple[int, ...]
    covariance: Array  # (bins, channels, channels) with unit trace
    threshold: float  # the fraction of an event's onset power that must match
    _discriminants: dict[bytes, Array] = field(default_factory=dict, init=False, repr=False)

    def sum_matching_power(self, bins: OnsetBins, products: Array) -> float:
        """The onset power of the bins that are likelier from this zone than from elsewhere."""
        key = bins.usable.tobytes()
        if key not in self._discriminants:
            if len(self._discriminants) >= _MAX_CACHED_MASKS:
                self._discriminants.clear()
            self._discriminants[key] = _build_discriminant(self.covariance, bins.usable)
        coefficients = self._discriminants[key][bins.frequency_indices]
        is_match = np.einsum("kp,kp->k", products.view(np.float32), coefficients) > 0
        return float(bins.onset_power[is_match].sum())


@dataclass(frozen=True, eq=False)
class LevelSignature:
    levels_db: Array  # (channels, bins), relative to the loudest channel of each bin

    @cached_property
    def _ripple_db(self) -> Array:
        """The part of the levels that reflections cause. Gains and responses are smoother."""
        padded = np.pad(self.levels_db, [(0, 0), (_LEVEL_SMOOTHING_BINS // 2,) * 2], "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, _LEVEL_SMOOTHING_BINS, axis=1)
        return self.levels_db - np.median(windows, axis=2)

    def score_match(self, magnitudes: Array, usable: Array) -> float | None:
        """From 0 to 1, or None unless the levels both agree and are specific to this zone.

        Equal broadband levels are not enough: in a diffuse field every source has them.
        """
        weights = magnitudes[usable].mean(axis=0) if usable.sum() > 1 else np.zeros(1)
        if not weights.any():
            return None
        weights = weights / weights.sum()
        levels_db, ripple_db, observed_db = (
            values - values.mean(axis=0)
            for values in (
                self.levels_db[usable],
                self._ripple_db[usable],
                compute_relative_levels(magnitudes[usable]),
            )
        )
        error_db = (observed_db - levels_db) @ weights
        if np.ptp(error_db) > _MAX_LEVEL_ERROR_DB:
            return None
        observed_ripple_db = observed_db - (levels_db - ripple_db) - error_db[:, None]
        covariance, variance, observed_variance = (
            (values @ weights).mean()
            for values in (ripple_db * observed_ripple_db, ripple_db**2, observed_ripple_db**2)
        )
        correlation = covariance / np.sqrt(variance * observed_variance + MIN_POWER)
        has_same_ripple = (
            correlation >= _MIN_RIPPLE_CORRELATION and weights @ weights <= 1 / _MIN_EFFECTIVE_BINS
        )
        # Without reflections, levels follow distance, and a large difference is specific.
        has_free_field_contrast = (
            variance < _FREE_FIELD_RIPPLE_DB**2 and np.ptp(levels_db @ weights) >= _MIN_CONTRAST_DB
        )
        if has_same_ripple or has_free_field_contrast:
            return float(1 - np.ptp(error_db) / _MAX_LEVEL_ERROR_DB)
        return None


@dataclass(frozen=True, eq=False)
class Zone:
    name: str
    levels: LevelSignature
    phase: PhaseSignature | None  # None if the microphones are not coherent enough


def compute_relative_levels(magnitudes: Array) -> Array:
    ratios = (magnitudes + MIN_POWER) / (magnitudes.max(axis=0) + MIN_POWER)
    return np.maximum(20 * np.log10(ratios), -_LEVEL_RANGE_DB)


def _build_discriminant(covariance: Array, usable: Array) -> Array:
    """Coefficients of a quadratic form whose sign is that of the log-likelihood ratio.

    Both hypotheses are complex angular central Gaussian. The alternative is the zone's covariance
    without what is specific to its position: the phase, and the ripple across frequency.
    """
    indices = np.flatnonzero(usable)
    block = np.s_[:, indices[:, None], indices]
    zone = covariance[block].astype(complex)
    zone /= np.einsum("fii->f", zone).real[:, None, None] + MIN_POWER
    leakage = 1 - np.linalg.eigvalsh(zone)[:, -1, None, None].clip(max=1)
    identity = np.eye(len(indices)) / len(indices)
    padded = np.pad(zone.real, [(_COVARIANCE_SMOOTHING_BINS // 2,) * 2, (0, 0), (0, 0)], "reflect")
    smoothed = np.lib.stride_tricks.sliding_window_view(padded, len(zone), axis=0).mean(axis=0)
    alternative = (
        np.moveaxis(smoothed, -1, 0) + np.polyval(_ALTERNATIVE_LOADING, leakage) * identity
    )
    zone += np.polyval(_ZONE_LOADING, leakage) * identity
    log_ratio = (np.linalg.slogdet(alternative)[1] - np.linalg.slogdet(zone)[1]) / len(indices)
    form = np.zeros(covariance.shape, np.complex64)
    form[block] = np.exp(log_ratio)[:, None, None] * np.linalg.inv(alternative) - np.linalg.inv(
        zone
    )
    first, second = get_pair_indices(len(usable))
    coefficients = form[:, first, second] * np.where(first == second, 1, 2)
    return np.ascontiguousarray(coefficients, np.complex64).view(np.float32)
