"""Loudness envelope features: rhythm over a whole sound, and level changes within milliseconds."""

import numpy as np

from streamfuse.conventions import Array
from streamfuse.model.features.aggregators import Histogram, Summary
from streamfuse.model.features.base import (
    FrameFeature,
    FrameHistory,
    Frames,
    SlidingWindows,
    Stage,
    StageSetup,
)
from streamfuse.model.features.mel import BANDS, LOG_MEL_20_MS

_ZONES = np.repeat(np.eye(3, dtype=np.float32), BANDS // 3, axis=0)
_SPANS = 2 ** np.arange(6)  # in frames of 20 ms
_MAX_SPAN = int(_SPANS[-1])
_PERIOD_GROUPS = (3, 5, 8, 12, 20, 32)  # first lags
_MAX_PERIOD = 64
_TREND_FRAMES = 15

_JUMP_FRAME_S = 0.003
_JUMP_LAGS = (1, 2, 4)
_JUMP_BINS = 10
_BINS_PER_NEPER = 1.6


def _open_loudness(setup: StageSetup) -> Stage:
    """Of the whole spectrum, then of its low, middle and high thirds."""

    def process_chunk(mel: Frames) -> Frames:
        assert mel.weights is not None and mel.cell_weights is not None
        zones = (np.square(np.square(mel.cell_weights)) @ _ZONES) ** np.float32(0.3)
        return Frames(np.concatenate([mel.weights[..., None], zones], axis=2))

    return process_chunk


def _compute_fluctuations(loudness: Array, sums: Array) -> list[Array]:
    """The magnitude and the skewness of the difference between adjacent spans of each length."""
    frame_count = loudness.shape[2] + 2 * _MAX_SPAN
    differences = np.empty((len(_SPANS), *loudness.shape[:2], frame_count), np.float32)
    for difference, span in zip(differences, _SPANS.tolist(), strict=True):
        start_index = 2 * (_MAX_SPAN - span)
        spans = sums[..., start_index + span :] - sums[..., start_index:-span]
        np.subtract(spans[..., span : span + frame_count], spans[..., :frame_count], out=difference)
    differences /= _SPANS[:, None, None, None].astype(np.float32)
    magnitudes, squares = np.abs(differences), np.square(differences)
    statistics = [
        np.log(magnitudes.sum(axis=3) / (loudness.sum(axis=2) + 1e-3) + 0.01),
        np.log(squares.sum(axis=3) / (np.vecdot(loudness, loudness) + 1e-4) + 1e-3) / 2,
        2 * np.vecdot(squares, differences) / (np.vecdot(squares, magnitudes) + 1e-6),
    ]
    return [statistic.swapaxes(0, 1).reshape(len(loudness), -1) for statistic in statistics]


def _compute_periodicity(broadband: Array, sums: Array) -> Array:
    """The highest autocorrelation in each range of periods."""
    frame_count = broadband.shape[1]
    start_index = 2 * _MAX_SPAN - _TREND_FRAMES // 2
    trend = (
        sums[:, start_index + _TREND_FRAMES :][:, :frame_count]
        - sums[:, start_index : start_index + frame_count]
    )
    detrended = np.zeros((len(broadband), frame_count + _MAX_PERIOD - 1), np.float32)
    detrended[:, :frame_count] = broadband - trend / _TREND_FRAMES
    products = np.array([np.correlate(row, row[:frame_count]) for row in detrended])
    return np.maximum.reduceat(products, _PERIOD_GROUPS, axis=1) / (products[:, :1] + 1e-9)


def _compute_rhythm(frames: Array) -> Array:
    loudness = frames.swapaxes(1, 2) / frames[..., :1].max(axis=1, keepdims=True)
    frame_count = loudness.shape[2]
    padded = np.zeros((*loudness.shape[:2], frame_count + 4 * _MAX_SPAN), np.float32)
    padded[..., 2 * _MAX_SPAN + 1 :][..., :frame_count] = loudness
    sums = padded.cumsum(axis=2)

    broadband = loudness[:, 0]
    energy = broadband * broadband * broadband
    energy /= energy.sum(axis=1, keepdims=True)
    times = np.arange(frame_count, dtype=np.float32)
    centre = energy @ times
    offsets = times - centre[:, None]
    squares = offsets * offsets
    spread = np.sqrt(np.vecdot(energy, squares) + 0.25)
    skew = np.vecdot(energy, squares * offsets) / spread**3
    total = sums[:, 0, -1]
    lengths = 2 * np.log(
        [np.full(len(broadband), frame_count), total + 0.5, spread, np.sqrt(centre + 0.5)]
    )
    shape = np.array([*lengths, np.arcsinh(skew), 3 * total / frame_count]).T
    periodicity = 3 * _compute_periodicity(broadband, sums[:, 0])
    return np.concatenate([*_compute_fluctuations(loudness, sums), shape, periodicity], axis=1)


def _compute_frame_powers(frames: Array) -> Array:
    """(microphones, frames, 2): the power of the samples, and of their differences."""
    power = np.vecdot(frames, frames)
    # Rounding may take the difference of two sums below zero.
    difference_power = np.abs(power - np.vecdot(frames[..., 1:], frames[..., :-1]))
    return np.stack([power, difference_power], axis=2)


def _open_jumps(setup: StageSetup) -> Stage:
    size = round(_JUMP_FRAME_S * setup.rate_hz)
    windows, max_lag = SlidingWindows(size, size), max(_JUMP_LAGS)
    past_levels, past_weights = FrameHistory(max_lag), FrameHistory(max_lag)
    noise = peak = np.zeros((1, 1, 2), np.float32)
    if setup.background is not None and setup.background.shape[1] >= size:
        noise = _compute_frame_powers(SlidingWindows(size, 4 * size)(setup.background)).mean(
            1, keepdims=True
        )
    code_offsets = (np.arange(2 * len(_JUMP_LAGS)) * _JUMP_BINS).astype(np.uint8)

    def process_chunk(audio: Frames) -> Frames:
        nonlocal peak
        power = _compute_frame_powers(windows(audio.values))
        if not power.shape[1]:
            return Frames(power)
        peaks = np.maximum(np.maximum.accumulate(power, axis=1), peak)
        peak = peaks[:, -1:]
        levels = past_levels(np.log(power + 1e-5 * peaks + 1e-20) * _BINS_PER_NEPER)
        weights = past_weights(np.sqrt(np.sqrt(np.maximum(power - noise, 0))))
        jumps = [levels[:, max_lag:] - levels[:, max_lag - lag : -lag] for lag in _JUMP_LAGS]
        cells = [weights[:, max_lag:] + weights[:, max_lag - lag : -lag] for lag in _JUMP_LAGS]
        bins = (np.concatenate(jumps, axis=2) + (_JUMP_BINS - 1) / 2).clip(0, _JUMP_BINS - 1)
        return Frames(bins.astype(np.uint8) + code_offsets, None, np.concatenate(cells, axis=2))

    return process_chunk


_JUMP_GROUPS = 2 * len(_JUMP_LAGS)
FRAME_FEATURES = {
    "loudness": FrameFeature(
        LOG_MEL_20_MS, _open_loudness, aggregators={"rhythm": Summary(_compute_rhythm)}
    ),
    "jumps": FrameFeature(
        None,
        _open_jumps,
        aggregators={"histogram": Histogram(_JUMP_GROUPS * _JUMP_BINS, _JUMP_GROUPS)},
    ),
}
