"""The steady source of a room, such as a television, and the gain that suppresses it."""

from typing import NamedTuple

import numpy as np

from streamfuse.conventions import Array
from streamfuse.detection.spatial.onset_bins import MIN_POWER, compute_power, exclude_outliers

_ADAPTATION_RATE = 0.15  # for each update: a time constant of 13 s
_MAX_BOOST = 8.0  # of power, over the background's gain of 1
_OVERSUBTRACTION = 1.5
_MAX_LEAKAGE = 1 / 3
_MAX_RELATIVE_LEAKAGE = 0.65  # of a steady source; spatially white noise has 1
_SPEECH_BINS = slice(10, 128)  # 300 to 4,000 Hz


class Background(NamedTuple):
    """An immutable estimate. All but `power` is for the channels of the array."""

    power: Array  # (channels, bins)
    usable: Array  # (array channels,) bool
    beamformer: Array  # (array channels, bins): the conjugate of the principal eigenvector
    leakage: Array  # (bins,) the fraction of the background's power outside that eigenvector
    residual_power: Array  # (bins,) the geometric mean of that power
    is_directional: bool = False

    def compute_residual(self, spectrum: Array, power: Array) -> Array:
        """The part of the usable channels' `power` that remains with a null on the background."""
        beam = (spectrum * self.beamformer[:, None]).sum(axis=0)
        return np.maximum(power - compute_power(beam), MIN_POWER)

    def compute_gain(self, spectrum: Array) -> Array:
        """(frames, bins) of power gain: over 1 where the background does not explain the residual.

        The background itself is left as it is, so the detector still labels its sounds.
        """
        if not self.is_directional:
            return np.ones(spectrum.shape[1:], np.float32)
        power = compute_power(spectrum if self.usable.all() else spectrum[self.usable]).sum(axis=0)
        residual = self.compute_residual(spectrum, power)
        expected = np.maximum(self.leakage * power, self.residual_power)
        ratio = _sum_adjacent_bins(expected) / _sum_adjacent_bins(residual)
        return np.maximum(1 + _MAX_BOOST - _MAX_BOOST * _OVERSUBTRACTION * ratio, 1)


class BackgroundEstimator:
    """Averages over seconds, with each update weighted equally however loud it is."""

    def __init__(self, channel_count: int, array_channels: list[int], bin_count: int) -> None:
        array_size = len(array_channels)
        self._array_channels = array_channels
        self._update_count = 0
        self._covariance = np.zeros((array_size, array_size, bin_count), np.complex64)
        self._log_power = np.zeros((channel_count, bin_count), np.float32)
        self._log_residual = np.zeros(bin_count, np.float32)
        self.background = Background(
            power=np.zeros((channel_count, bin_count), np.float32),
            usable=np.ones(array_size, bool),
            beamformer=np.zeros((array_size, bin_count), np.complex64),
            leakage=np.ones(bin_count, np.float32),
            residual_power=np.zeros(bin_count, np.float32),
        )

    def update(self, spectrum: Array, usable: Array) -> None:
        """Takes a sample of the frames since the last update, for all the room's channels."""
        self._update_count += 1
        rate = max(1 / self._update_count, _ADAPTATION_RATE)
        power = compute_power(spectrum)
        log_power = np.log(power.sum(axis=1) / power.shape[1] + MIN_POWER)
        self._log_power += rate * (log_power - self._log_power)
        self.background = self.background._replace(power=np.exp(self._log_power))
        if channels := self._array_channels:
            usable = exclude_outliers(np.exp(log_power[channels].mean(axis=1)), usable[channels])
            spectrum = spectrum[channels]
            spectrum[~usable] = 0
            self._update_array(spectrum, power[channels][usable].sum(axis=0), usable, rate)

    def _update_array(self, spectrum: Array, power: Array, usable: Array, rate: float) -> None:
        # Weighted by magnitude, not power, so that a short loud sound counts for little.
        magnitude = np.sqrt(power + MIN_POWER)
        weighted = spectrum.conj() * (rate / (magnitude * magnitude.sum(axis=0)))
        self._covariance *= 1 - rate
        for row, channel in zip(self._covariance, spectrum, strict=True):
            row += (weighted * channel).sum(axis=1)

        # Power iteration from the last estimate. The offset restarts it after silence.
        mask = usable[:, None].astype(np.float32)
        eigenvector = (self.background.beamformer.conj() + 1e-3) * mask
        for _ in range(2):
            eigenvector = (self._covariance * eigenvector).sum(axis=1) * mask
            eigenvalue = np.sqrt(compute_power(eigenvector).sum(axis=0)) + MIN_POWER
            eigenvector *= 1 / eigenvalue
        trace = self._covariance.diagonal().real @ mask[:, 0] + MIN_POWER
        leakage = 1 - eigenvalue / trace
        white_leakage = 1 - 1 / max(1, usable.sum())
        background = self.background._replace(
            usable=usable,
            beamformer=eigenvector.conj(),
            leakage=leakage.clip(1e-3, _MAX_LEAKAGE),
            is_directional=leakage[_SPEECH_BINS].mean() < _MAX_RELATIVE_LEAKAGE * white_leakage,
        )
        log_residual = np.log(background.compute_residual(spectrum, power)).mean(axis=0)
        self._log_residual += rate * (log_residual - self._log_residual)
        self.background = background._replace(residual_power=np.exp(self._log_residual))


def _sum_adjacent_bins(values: Array) -> Array:
    sums = values.copy()
    sums[:, 1:] += values[:, :-1]
    sums[:, :-1] += values[:, 1:]
    return sums
