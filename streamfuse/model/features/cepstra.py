"""Common to Park's cepstral features: the frames, the frequency scales and the deltas."""

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features.base import SlidingWindows
from streamfuse.model.features.mel import build_dct_matrix
from streamfuse.model.mel_scale import build_mel_filters

FRAME_S = 2048 / 44_100
HOP_S = 1024 / 44_100
PRE_EMPHASIS = 0.97
COEFFICIENTS = 20
POWER_FLOOR = 1e-15  # of full scale: well under the noise of 16 bits in one bin

_SLOPE = np.arange(-2, 3) / 10  # HTK's regression over two frames either side
_DYNAMICS = np.array([np.eye(9)[4], np.pad(_SLOPE, 2), np.convolve(_SLOPE, _SLOPE)], np.float32)


def get_fft_size(rate_hz: int) -> int:
    return 1 << (round(FRAME_S * rate_hz) - 1).bit_length()


def compute_bins_hz(rate_hz: int) -> Array:
    return np.fft.rfftfreq(get_fft_size(rate_hz), 1 / rate_hz)


def compute_erb_hz(frequency_hz: Array | float) -> Array:
    """The ear's equivalent rectangular bandwidth (Glasberg and Moore)."""
    return 24.7 + np.asarray(frequency_hz) / 9.26449


def compute_erb_spaced_hz(min_hz: float, limit_hz: float, frequency_count: int) -> Array:
    """Frequencies from `min_hz` to just short of `limit_hz`, equally many bandwidths apart."""
    widths_hz = np.geomspace(
        compute_erb_hz(min_hz), compute_erb_hz(limit_hz), frequency_count, endpoint=False
    )
    return (widths_hz - 24.7) * 9.26449


def build_htk_filters(rate_hz: int, filter_count: int) -> Array:
    """(bins, filter_count), from 0 Hz to half the rate."""
    return build_mel_filters(rate_hz, get_fft_size(rate_hz), filter_count, 0, rate_hz / 2, htk=True)


def apply_dct(bands: Array) -> Array:
    """The first `COEFFICIENTS` of the orthonormal DCT along the last axis."""
    return (bands @ build_dct_matrix(bands.shape[-1], COEFFICIENTS)).astype(np.float32)


class FrameSpectra:
    """From successive chunks of audio to power spectra whose bins sum to the mean square.

    As in HTK, each frame is mean-subtracted and pre-emphasised before the Hamming window.
    """

    def __init__(self, rate_hz: int) -> None:
        length, self._fft_size = round(FRAME_S * rate_hz), get_fft_size(rate_hz)
        self._frames = SlidingWindows(length, round(HOP_S * rate_hz))
        window = np.hamming(length)
        self._window = (window * np.sqrt(2 / self._fft_size / (window @ window))).astype(np.float32)

    def __call__(self, samples: Array) -> Array:
        frames = self._frames(samples)
        frames = frames - frames.mean(axis=2, keepdims=True)
        frames[..., 1:] -= PRE_EMPHASIS * frames[..., :-1]
        frames[..., 0] *= 1 - PRE_EMPHASIS
        spectra = np.fft.rfft(frames * self._window, self._fft_size)
        return spectra.real**2 + spectra.imag**2


class Dynamics:
    """Appends deltas and accelerations. It needs four later frames, so it lags by four."""

    def __init__(self) -> None:
        self._context = SlidingWindows(_DYNAMICS.shape[1], pad=True)

    def __call__(self, statics: Array) -> Array:
        return (_DYNAMICS @ self._context(statics)).reshape(*statics.shape[:2], -1)
