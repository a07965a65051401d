"""Robust compressive gammachirp filterbank cepstral coefficients, after Alam et al.

A level-dependent, asymmetric auditory spectrum is weighted by a sigmoid of each band's
signal-to-noise ratio, compressed by a power law, and its cepstrum normalised over 1.5 s.
"""

from functools import cache

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features import cepstra
from streamfuse.model.features.base import SlidingWindows

CHANNELS = 64
MIN_HZ = 100.0
EXPONENT = 1 / 15
FULL_SCALE_DB_SPL = 100.0  # microphones are not calibrated, so this is an assumption
LEVELS_DB_SPL = np.arange(30.0, 91.0, 15.0)  # responses in between are interpolated
MIN_SNR_DB = -4.0
SIGMOID_CENTRE_DB = SIGMOID_WIDTH_DB = 4.5
NORMALISING_FRAMES = round(1.5 / cepstra.HOP_S)

# Irino and Patterson's fit to human masking data.
ORDER, B1, C1, B2, C2 = 4, 1.81, -2.96, 2.17, 2.20
RATIO_AT_0_DB, RATIO_PER_DB = 0.466, 0.0109

# Gerkmann and Hendriks' noise tracker, whose factors are for a hop of 16 ms.
_SIGNAL_SNR = 10 ** (15 / 10)
_NOISE_SMOOTHING = 0.8 ** (cepstra.HOP_S / 0.016)
_PRESENCE_SMOOTHING = 0.9 ** (cepstra.HOP_S / 0.016)


def compute_passive_gammachirp(frequency_hz: Array, asymptote_hz: Array | float) -> Array:
    """The amplitude response of a gammachirp, 1 at its peak."""

    def compute_gain(angle: Array) -> Array:
        return np.cos(angle) ** ORDER * np.exp(C1 * angle)

    angle = np.arctan((frequency_hz - asymptote_hz) / (B1 * cepstra.compute_erb_hz(asymptote_hz)))
    return compute_gain(angle) / compute_gain(np.arctan(C1 / ORDER))


def compute_compressive_gammachirp(
    frequency_hz: Array, asymptote_hz: Array | float, level_db_spl: float
) -> Array:
    """The passive response times a high-pass function that moves up as the level rises."""
    peak_hz = asymptote_hz + C1 * B1 * cepstra.compute_erb_hz(asymptote_hz) / ORDER
    edge_hz = (RATIO_AT_0_DB + RATIO_PER_DB * level_db_spl) * peak_hz
    angle = np.arctan((frequency_hz - edge_hz) / (B2 * cepstra.compute_erb_hz(edge_hz)))
    return compute_passive_gammachirp(frequency_hz, asymptote_hz) * np.exp(C2 * angle)


@cache
def _build_filters(rate_hz: int) -> tuple[Array, Array]:
    """Power responses: passive (bins, channels) and compressive (bins, levels * channels)."""
    frequency_hz = cepstra.compute_bins_hz(rate_hz)[:, None]
    asymptotes_hz = cepstra.compute_erb_spaced_hz(MIN_HZ, rate_hz / 2, CHANNELS)
    passive = compute_passive_gammachirp(frequency_hz, asymptotes_hz) ** 2
    levels = [
        compute_compressive_gammachirp(frequency_hz, asymptotes_hz, db) for db in LEVELS_DB_SPL
    ]
    compressive = np.stack(levels, axis=1) ** 2
    compressive /= compressive[:, 0].max(axis=0)
    return passive.astype(np.float32), compressive.reshape(len(passive), -1).astype(np.float32)


def compute_auditory_spectra(spectra: Array, noise: Array, rate_hz: int) -> tuple[Array, Array]:
    """Both through the filters that the level of `spectra` sets in each frame and channel."""
    passive, compressive = _build_filters(rate_hz)
    level_db = 10 * np.log10(spectra @ passive + cepstra.POWER_FLOOR) + FULL_SCALE_DB_SPL
    level_db = level_db.clip(LEVELS_DB_SPL[0], LEVELS_DB_SPL[-1])[:, :, None]
    spacing_db = LEVELS_DB_SPL[1] - LEVELS_DB_SPL[0]
    level_weights = np.maximum(1 - abs(level_db - LEVELS_DB_SPL[:, None]) / spacing_db, 0)
    filtered = (np.stack([spectra, noise]) @ compressive).reshape(2, *level_weights.shape)
    signal_bands, noise_bands = (filtered * level_weights).sum(axis=3) + cepstra.POWER_FLOOR
    return signal_bands, noise_bands


class NoiseTracker:
    """The noise power in each bin, updated by the probability of signal absence."""

    def __init__(self) -> None:
        self._noise: Array | None = None
        self._presence: Array | float = 0.5

    def __call__(self, spectra: Array) -> Array:
        spectra = spectra + cepstra.POWER_FLOOR
        noise = spectra[:, 0] if self._noise is None else self._noise
        tracked = np.empty_like(spectra)
        for frame in range(spectra.shape[1]):
            power = spectra[:, frame]
            exponent = np.minimum(power / noise, 50) * (-_SIGNAL_SNR / (1 + _SIGNAL_SNR))
            presence = 1 / (1 + (1 + _SIGNAL_SNR) * np.exp(exponent))
            self._presence = presence + _PRESENCE_SMOOTHING * (self._presence - presence)
            # Without this cap the estimate would never follow a noise that jumps up.
            np.minimum(presence, 0.99, out=presence, where=self._presence > 0.99)
            noise = noise + (1 - _NOISE_SMOOTHING) * (1 - presence) * (power - noise)
            tracked[:, frame] = noise
        self._noise = noise
        return tracked


def _gather_neighbourhoods(history: SlidingWindows, values: Array) -> Array:
    """(microphones, frames, 9, channels): three adjacent channels of the last three frames."""
    padded = history(np.concatenate([values[..., :1], values, values[..., -1:]], axis=2))
    return np.concatenate([padded[..., :-2], padded[..., 1:-1], padded[..., 2:]], axis=2)


class Rcgcc:
    """From successive chunks of power spectra, none empty, to static coefficients."""

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._noise = NoiseTracker()
        self._median_windows = SlidingWindows(3, pad=True)
        self._mean_windows = SlidingWindows(3, pad=True)
        self._recent = SlidingWindows(NORMALISING_FRAMES, pad=True)

    def __call__(self, spectra: Array) -> Array:
        bands, weights = self.compute_weighted_bands(spectra)
        statics = cepstra.apply_dct((bands * weights) ** EXPONENT)
        recent = self._recent(statics)
        # The addend keeps rounding error on a constant signal from being scaled up to 1.
        return (statics - recent.mean(axis=2)) / (np.ptp(recent, axis=2) + 1e-4)

    def compute_weighted_bands(self, spectra: Array) -> tuple[Array, Array]:
        """The auditory spectrum, and weights that approach 1 where the SNR is high."""
        bands, noise = compute_auditory_spectra(spectra, self._noise(spectra), self._rate_hz)
        snr_db = np.maximum(10 * np.log10(bands / noise), MIN_SNR_DB)
        weights = 1 / (1 + np.exp((SIGMOID_CENTRE_DB - snr_db) / SIGMOID_WIDTH_DB))
        medians = np.sort(_gather_neighbourhoods(self._median_windows, weights), axis=2)[:, :, 4]
        return bands, _gather_neighbourhoods(self._mean_windows, medians).mean(axis=2)
