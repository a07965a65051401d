"""Harmonicity, pitch range and the persistence of harmonics over time."""

import numpy as np

from streamfuse.conventions import Array
from streamfuse.errors import StreamfuseError
from streamfuse.model.features.aggregators import Summary
from streamfuse.model.features.base import (
    FrameFeature,
    FrameHistory,
    Frames,
    SlidingWindows,
    Stage,
    StageSetup,
)
from streamfuse.model.features.mel import SPECTRUM, build_dct_matrix, get_window_size

_FIRST_BIN, _BINS = 2, 128  # up to 4 kHz
_RIPPLES = build_dct_matrix(_BINS, _BINS)[:, 12:120].copy()  # of pitches from 670 Hz down to 67 Hz
_PITCH_GROUPS = (0, 8, 18, 30, 46, 70)
_LAGS = (1, 2, 4, 8)  # in frames of 20 ms
_DYNAMIC_RANGE = np.float32(1e-4)
_ONES = np.ones(_BINS, np.float32)


def _open_harmonics(setup: StageSetup) -> Stage:
    """Cepstral peaks, their persistence, and last the frame's weight."""
    if get_window_size(setup.rate_hz) // 2 < _FIRST_BIN + _BINS:
        raise StreamfuseError("the feature voicing.harmonics needs a rate_hz over 8,200")
    max_lag = max(_LAGS)
    pairs, history = SlidingWindows(2, 2), FrameHistory(max_lag, silent=True)

    def process_chunk(spectrum: Frames) -> Frames:
        power = pairs(spectrum.values[..., _FIRST_BIN : _FIRST_BIN + _BINS])[:, :, 0]
        total = (power @ _ONES)[..., None] + np.float32(1e-20)
        cepstra = np.log(power + total * (_DYNAMIC_RANGE / 4)) @ _RIPPLES
        norm = np.sqrt(np.vecdot(cepstra, cepstra) + 1e-3)[..., None]
        shapes = history(cepstra / norm)
        values = np.empty((*power.shape[:2], len(_PITCH_GROUPS) + len(_LAGS) + 3), np.float32)
        peaks = np.maximum.reduceat(np.abs(cepstra), _PITCH_GROUPS, axis=2) / 4
        values[..., : len(_PITCH_GROUPS)] = peaks
        for column, lag in enumerate(_LAGS, len(_PITCH_GROUPS)):
            values[..., column] = 3 * np.vecdot(
                shapes[:, max_lag:], shapes[:, max_lag - lag : -lag]
            )
        values[..., -3] = peaks.max(axis=2)
        values[..., -2:-1] = norm / 4
        values[..., -1:] = total ** np.float32(0.6)
        return Frames(values)

    return process_chunk


def _compute_statistics(frames: Array) -> Array:
    """Mean, deviation, skew, and covariance with the persistence over one frame."""
    values, weights = frames[..., :-1], frames[:, None, :, -1]
    weights = weights / weights.sum(axis=2, keepdims=True)
    mean = weights @ values
    centred = values - mean
    squares = centred * centred
    covariance = (weights * centred[:, None, :, len(_PITCH_GROUPS)]) @ centred
    moments = [mean, np.sqrt(weights @ squares), np.cbrt(weights @ (squares * centred)), covariance]
    return np.concatenate(moments, axis=2)[:, 0]


FRAME_FEATURES = {
    "harmonics": FrameFeature(
        SPECTRUM, _open_harmonics, aggregators={"statistics": Summary(_compute_statistics)}
    )
}
