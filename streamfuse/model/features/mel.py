"""The log-mel spectrum that the default systems share, and cepstra from it.

It does not depend on gain: the room's background is subtracted, and levels are relative to the
loudest frame so far. Quiet frames have low weights, so silence around a sound does not change it.
"""

from functools import cache

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features.base import (
    FrameFeature,
    FrameHistory,
    Frames,
    SlidingWindows,
    Stage,
    StageSetup,
)
from streamfuse.model.mel_scale import build_mel_filters

BANDS = 48
_WINDOW_S, _HOP_S = 0.032, 0.010
_MIN_HZ, _MAX_HZ = 60.0, 7600.0
_OVERSUBTRACTION = 1.5
_SPECTRAL_FLOOR = np.float32(0.2)  # of the subtracted noise; masks musical noise
_DYNAMIC_RANGE = np.float32(10 ** (-55 / 10))  # the floor, relative to the loudest frame
_WEIGHT_EXPONENT = np.float32(0.3)
_SILENCE = np.float32(1e-20)


@cache
def build_dct_matrix(bands: int, coefficients: int) -> Array:
    """(bands, coefficients) of the orthonormal DCT-II."""
    matrix = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(coefficients)))
    return (matrix / np.linalg.norm(matrix, axis=0)).astype(np.float32)


@cache
def _build_hann_window(size: int) -> Array:
    return np.hanning(size + 1)[:-1].astype(np.float32)


def _compute_power(windows: Array) -> Array:
    spectrum = np.fft.rfft(windows * _build_hann_window(windows.shape[-1]), norm="forward")
    magnitude = np.abs(spectrum)
    return np.square(magnitude, out=magnitude)


def get_window_size(rate_hz: int) -> int:
    return round(_WINDOW_S * rate_hz)


def _open_spectrum(setup: StageSetup) -> Stage:
    windows = SlidingWindows(get_window_size(setup.rate_hz), round(_HOP_S * setup.rate_hz))
    return lambda audio: Frames(_compute_power(windows(audio.values)))


def _open_log_mel(setup: StageSetup) -> Stage:
    size = get_window_size(setup.rate_hz)
    high_hz = min(_MAX_HZ, setup.rate_hz / 2)
    filters = build_mel_filters(setup.rate_hz, size, BANDS, _MIN_HZ, high_hz)
    noise = np.zeros((1, 1, BANDS), np.float32)
    if setup.background is not None and setup.background.shape[1] >= size:
        background_power = _compute_power(SlidingWindows(size, size)(setup.background))
        noise = (
            background_power.sum(axis=1, keepdims=True)
            @ filters
            * (_OVERSUBTRACTION / background_power.shape[1])
        )
    peak = noise.sum(axis=2) + _SILENCE
    ones = np.ones(BANDS, np.float32)

    def process_chunk(spectrum: Frames) -> Frames:
        nonlocal peak
        power = spectrum.values @ filters
        power -= noise
        np.maximum(power, 0, out=power)
        loudness = np.sqrt(np.sqrt(power))
        total = power @ ones + _SILENCE
        peaks = np.maximum(np.maximum.accumulate(total, axis=1), peak)
        if total.shape[1]:
            peak = peaks[:, -1:]
        power += _SPECTRAL_FLOOR * noise
        power /= peaks[..., None]
        power += _DYNAMIC_RANGE
        return Frames(np.log(power, out=power), total**_WEIGHT_EXPONENT, loudness)

    return process_chunk


def _open_downsampling(setup: StageSetup) -> Stage:
    """The mean of each two frames."""
    pairings = [SlidingWindows(2, 2) for _ in Frames._fields]

    def process_chunk(frames: Frames) -> Frames:
        pairs = [
            pair(field) for pair, field in zip(pairings, frames, strict=True) if field is not None
        ]
        return Frames(*[(pair[:, :, 0] + pair[:, :, 1]) * 0.5 for pair in pairs])

    return process_chunk


def _build_cepstra(
    source: FrameFeature, coefficients: int, slope: tuple[float, ...]
) -> FrameFeature:
    """Cepstra, then their slopes: `slope` weighs neighbouring frames."""
    cosines = build_dct_matrix(BANDS, coefficients)
    context_frames = len(slope) // 2

    def open_stage(setup: StageSetup) -> Stage:
        history, weight_history = FrameHistory(2 * context_frames), FrameHistory(context_frames)

        def process_chunk(mel: Frames) -> Frames:
            assert mel.weights is not None
            frame_count = mel.values.shape[1]
            context = history(mel.values @ cosines)
            slopes = sum(
                context[:, shift : shift + frame_count] * weight
                for shift, weight in enumerate(slope)
                if weight
            )
            values = np.concatenate(
                [context[:, context_frames : context_frames + frame_count], slopes], axis=2
            )
            return Frames(values, weight_history(mel.weights)[:, :frame_count])

        return process_chunk

    return FrameFeature(source, open_stage)


SPECTRUM = FrameFeature(None, _open_spectrum)
LOG_MEL = FrameFeature(SPECTRUM, _open_log_mel)
LOG_MEL_20_MS = FrameFeature(LOG_MEL, _open_downsampling)
LOG_MEL_40_MS = FrameFeature(LOG_MEL_20_MS, _open_downsampling)
FRAME_FEATURES = {
    "bands": LOG_MEL,
    "mfcc": _build_cepstra(LOG_MEL, 16, (-1, -0.5, 0, 0.5, 1)),
    "coarse_mfcc": _build_cepstra(LOG_MEL_40_MS, 10, (-1, 0, 1)),
}
