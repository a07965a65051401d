"""Hermansky's perceptual linear prediction, in the form that HTK computes."""

from functools import cache

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features import cepstra
from streamfuse.model.mel_scale import compute_mel_edges_hz

CHANNELS = 26
ORDER = 12
LOUDNESS_EXPONENT = 0.33
_LIFTER = 1 + 11 * np.sin(np.pi * np.arange(1, ORDER + 1) / 22)


def compute_equal_loudness(frequency_hz: Array) -> Array:
    """The ear's sensitivity to power at about 40 dB."""
    square = frequency_hz**2
    return (square / (square + 1.6e5)) ** 2 * (square + 1.44e6) / (square + 9.61e6)


@cache
def _build_tables(rate_hz: int) -> tuple[Array, Array]:
    """Each channel's sensitivity, and the inverse DFT of the channels with both ends repeated."""
    centres_hz = compute_mel_edges_hz(CHANNELS, 0, rate_hz / 2)[1:-1]
    extended = np.pad(np.eye(CHANNELS), ((0, 0), (1, 1)), mode="edge")
    return compute_equal_loudness(centres_hz), np.fft.irfft(extended)[:, : ORDER + 1]


def solve_levinson_durbin(autocorrelation: Array) -> Array:
    """The weights (..., order) of earlier samples that best predict the next (Levinson-Durbin)."""
    weights = np.zeros_like(autocorrelation[..., 1:])
    error = autocorrelation[..., 0]
    for order in range(weights.shape[-1]):
        explained = (weights[..., :order] * autocorrelation[..., order:0:-1]).sum(axis=-1)
        reflection = (autocorrelation[..., order + 1] - explained) / error
        weights[..., :order] -= reflection[..., None] * weights[..., :order][..., ::-1]
        weights[..., order] = reflection
        error = error * (1 - reflection**2)
    return weights


def compute_all_pole_cepstrum(weights: Array) -> Array:
    """Coefficients 1 and up of the cepstrum of the filter that a predictor defines."""
    cepstrum = weights.copy()
    for order in range(1, weights.shape[-1]):
        terms = cepstrum[..., :order] * weights[..., :order][..., ::-1]
        cepstrum[..., order] += terms @ np.arange(1, order + 1) / (order + 1)
    return cepstrum


def compute_plp(spectra: Array, rate_hz: int) -> Array:
    """From power spectra (..., bins) to 12 liftered coefficients and the log energy."""
    sensitivity, inverse_dft = _build_tables(rate_hz)
    bands = spectra @ cepstra.build_htk_filters(rate_hz, CHANNELS) + cepstra.POWER_FLOOR
    autocorrelation = (bands * sensitivity) ** LOUDNESS_EXPONENT @ inverse_dft
    cepstrum = compute_all_pole_cepstrum(solve_levinson_durbin(autocorrelation)) * _LIFTER
    energy = np.log(spectra.sum(axis=-1, keepdims=True) + cepstra.POWER_FLOOR)
    return np.concatenate([cepstrum, energy], axis=-1, dtype=np.float32)
