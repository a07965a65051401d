"""Aligns the files of separate recorders in time, using the onsets that they have in common.

Each 30 s window of onset strength gives a lag estimate by cross-correlation. A line fitted to the
longest chain of estimates consistent with `MAX_DRIFT` gives the offset and the drift.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import soxr

from streamfuse.audio.formats.file_blocks import generate_absent_blocks
from streamfuse.audio.source import Block, IncompleteAudioError
from streamfuse.conventions import RATE_HZ, Array

MAX_OFFSET_S = 10.0
MAX_DRIFT = 300e-6
_FRAME = RATE_HZ // 100
_FRAME_S = _FRAME / RATE_HZ
_WINDOW_FRAMES = 3000  # `MAX_DRIFT` shifts an onset by less than a frame in this time
_RISE_FRAMES = 3  # an onset is a rise over the frames before it
_TOLERANCE_S = 0.04  # propagation time across a large room; a smaller lag is not corrected
_PEAK_FRAMES = 10  # half the width of a correlation peak
_MAX_CHAIN_LOOKBACK = 500  # in estimates; bounds the run time for a long recording

# None of these is critical: `tools/benchmarks/benchmark_alignment.py` varies each in turn.
MIN_RISE_DB = 3.0  # steady noise rises by less
MIN_WINDOW_CORRELATION = 0.3  # of one window, for a lag estimate
MAX_SIDE_LOBE_RATIO = 0.9  # of the second peak to the first: periodic sounds match at many lags
MIN_SHARED_S = 3  # seconds with a common onset; any two single onsets can be aligned
MIN_OVERALL_CORRELATION = 0.4  # unrelated rooms stay under 0.2, and one room's microphones over 0.5


class Lag(NamedTuple):
    """Time `t` of the reference is time `offset_s + (1 + drift) * t` of this recording."""

    offset_s: float
    drift: float


NO_LAG = Lag(0.0, 0.0)


class _WindowLag(NamedTuple):
    position_s: float
    lag_s: float
    shared_s: int


def compute_onset_strength(blocks: Iterator[Block]) -> Array:
    """For each 10 ms, the level increase in dB."""
    powers, remainder = [np.zeros(0, np.float32)], None
    with suppress(IncompleteAudioError):  # the second pass reports it
        for block in blocks:
            samples = block.samples if remainder is None else np.hstack([remainder, block.samples])
            aligned_length = samples.shape[1] // _FRAME * _FRAME
            frames, remainder = (
                samples[:, :aligned_length].reshape(len(samples), -1, _FRAME),
                samples[:, aligned_length:],
            )
            powers.append(np.square(np.diff(frames)).mean(axis=(0, 2)))  # the difference removes DC
    power = np.concatenate(powers)
    level_db = 10 * np.log10(power + np.float32(1e-10))
    frame_count = max(0, len(power) - _RISE_FRAMES)
    preceding_db = np.max(
        [level_db[shift : shift + frame_count] for shift in range(_RISE_FRAMES)], axis=0
    )
    rise_db = np.maximum(level_db[_RISE_FRAMES:] - preceding_db - MIN_RISE_DB, 0)
    # The square root limits the weight of one sharp onset; smoothing tolerates room delays.
    return np.convolve(np.append(np.sqrt(rise_db), 0), [1, 2, 3, 2, 1], "same").astype(np.float32)


def find_lag(reference: Array, other: Array) -> Lag | None:
    """From two results of `compute_onset_strength`. None if they share too few onsets."""
    starts = range(0, len(reference), _WINDOW_FRAMES)
    chain = _find_longest_chain(
        [
            estimate
            for start_frame in starts
            if (estimate := _estimate_window_lag(reference, other, start_frame))
        ]
    )
    if sum(estimate.shared_s for estimate in chain) < MIN_SHARED_S:
        return None
    position_s, lag_s, weights = np.array(chain).T
    drift = np.polyfit(position_s, lag_s, 1, w=np.sqrt(weights))[0] if len(chain) > 2 else 0.0
    if abs(drift) * np.ptp(position_s) < _TOLERANCE_S / 2:
        drift = 0.0
    drift = np.clip(drift, -MAX_DRIFT, MAX_DRIFT)
    offset_s = np.average(lag_s - drift * position_s, weights=weights)
    if np.abs(offset_s + drift * position_s).max() <= _TOLERANCE_S:
        return NO_LAG
    lag = Lag(float(offset_s), float(drift))
    return lag if _compute_correlation(reference, other, lag) >= MIN_OVERALL_CORRELATION else None


def _compute_correlation(reference: Array, other: Array, lag: Lag) -> float:
    """The correlation over the whole overlap. A few windows can agree by chance."""
    moments = np.zeros((3, 3))
    for start_frame in range(0, len(reference), _WINDOW_FRAMES):
        reference_indices = np.arange(
            start_frame, min(start_frame + _WINDOW_FRAMES, len(reference))
        )
        other_indices = np.rint(
            lag.offset_s / _FRAME_S + (1 + lag.drift) * reference_indices
        ).astype(int)
        in_range = (other_indices >= 0) & (other_indices < len(other))
        rows = np.array(
            [
                reference[reference_indices[in_range]],
                other[other_indices[in_range]],
                np.ones(in_range.sum()),
            ]
        )
        moments += rows @ rows.T
    scatter = moments[:2, :2] - np.outer(moments[2, :2], moments[2, :2]) / moments[2, 2]
    return float(scatter[0, 1] / np.sqrt(scatter[0, 0] * scatter[1, 1]))


def _estimate_window_lag(reference: Array, other: Array, start_frame: int) -> _WindowLag | None:
    window = reference[start_frame : start_frame + _WINDOW_FRAMES].astype(float)
    max_lag = (
        round(MAX_OFFSET_S / _FRAME_S + MAX_DRIFT * (start_frame + len(window))) + _PEAK_FRAMES
    )
    search_region = np.zeros(len(window) + 2 * max_lag)
    available = other[max(0, start_frame - max_lag) : start_frame + len(window) + max_lag]
    search_region[max(0, max_lag - start_frame) :][: len(available)] = available
    if not (window.any() and search_region.any()):
        return None
    fft_size = 1 << len(search_region).bit_length()
    spectrum = (
        np.fft.rfft(search_region, fft_size) * np.fft.rfft(window - window.mean(), fft_size).conj()
    )
    correlation = np.fft.irfft(spectrum, fft_size)[: 2 * max_lag + 1]
    peak_index = int(correlation.argmax())
    side_lobes = correlation[np.abs(np.arange(len(correlation)) - peak_index) > _PEAK_FRAMES]
    matched = search_region[peak_index : peak_index + len(window)]
    min_correlation = MIN_WINDOW_CORRELATION * len(window) * window.std() * matched.std()
    shared = window * matched
    if (
        correlation[peak_index] <= min_correlation
        or side_lobes.max() > MAX_SIDE_LOBE_RATIO * correlation[peak_index]
        or not shared.any()
    ):
        return None
    times_s = (start_frame + np.arange(len(window))) * _FRAME_S
    shared_s = len(np.unique(times_s[shared > 0.1 * shared.max()].astype(int)))
    return _WindowLag(
        float(np.average(times_s, weights=shared)), (peak_index - max_lag) * _FRAME_S, shared_s
    )


def _find_longest_chain(estimates: list[_WindowLag]) -> list[_WindowLag]:
    if not estimates:
        return []
    position_s, lag_s, totals = np.array(estimates).T
    previous = np.full(len(estimates), -1)
    for index in range(1, len(estimates)):
        earlier = np.arange(max(0, index - _MAX_CHAIN_LOOKBACK), index)
        allowed_s = _TOLERANCE_S + MAX_DRIFT * (position_s[index] - position_s[earlier])
        earlier = earlier[np.abs(lag_s[index] - lag_s[earlier]) <= allowed_s]
        if len(earlier):
            previous[index] = earlier[totals[earlier].argmax()]
            totals[index] += totals[previous[index]]
    chain, index = [], int(totals.argmax())
    while index >= 0:
        chain.append(estimates[index])
        index = previous[index]
    return chain[::-1]


def compensate_lag(blocks: Iterator[Block], microphone_count: int, lag: Lag) -> Iterator[Block]:
    """The blocks on the reference's clock. Samples before the reference's start are dropped."""
    skip_samples = round(lag.offset_s / (1 + lag.drift) * RATE_HZ)
    yield from generate_absent_blocks(microphone_count, -skip_samples)
    for samples, present in (
        _resample_drift(blocks, microphone_count, lag.drift) if lag.drift else blocks
    ):
        if samples.shape[1] > max(0, skip_samples):
            yield Block(samples[:, max(0, skip_samples) :], present)
        skip_samples -= samples.shape[1]


def _resample_drift(
    blocks: Iterator[Block], microphone_count: int, drift: float
) -> Iterator[Block]:
    stream = soxr.ResampleStream(RATE_HZ * (1 + drift), RATE_HZ, microphone_count)
    present = np.ones(microphone_count, bool)
    for samples, present in blocks:
        frames = stream.resample_chunk(np.ascontiguousarray(samples.T))
        yield Block(frames.T * present[:, None], present)
    frames = stream.resample_chunk(np.zeros((0, microphone_count), np.float32), last=True)
    yield Block(frames.T * present[:, None], present)
