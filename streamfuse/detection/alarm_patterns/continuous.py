"""Finds a horn that sounds with no pause: regular pulses at 0.8 to 11 Hz, or one steady tone."""

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, FRAME_S, seconds_to_frames
from streamfuse.conventions import Array
from streamfuse.detection.alarm_patterns.gate import POWER_FLOOR
from streamfuse.detection.alarm_patterns.patterns import PULSING, STEADY, Observation, Pattern
from streamfuse.detection.alarm_patterns.tone import (
    MAX_SPREAD_DB,
    WINDOW_FRAMES,
    Tone,
    compute_moving_max,
    compute_moving_mean,
)

SPAN_STEPS = 4
_SPAN_FRAMES = SPAN_STEPS * ANALYSIS_BLOCK_FRAMES
_FFT_SIZE = 2048
_RATE_BINS = slice(round(0.8 * FRAME_S * _FFT_SIZE), round(11 * FRAME_S * _FFT_SIZE))
_MAX_PERIOD_FRAMES = seconds_to_frames(1.25)
_PADDED_ROWS = np.pad(np.arange(_SPAN_FRAMES), _MAX_PERIOD_FRAMES // 2, "edge")
_MAX_RAPID_PERIOD_FRAMES = seconds_to_frames(0.37)
_CRYSTAL_HZ, _CRYSTAL_TOLERANCE_HZ = 4096, 10  # clocks and timers divide 32,768 Hz by eight
_ON_RANGE_DB, _MAX_DEPTH_DB = 8.0, 20.0
_MIN_DUTY, _MIN_DEVIATION_DB = 0.3, 0.7
_BURST_LAGS = range(seconds_to_frames(0.08), seconds_to_frames(0.18) + 1)
_RIPPLE_FRAMES, _MIN_BURST_ROWS, _MIN_BURST_EVIDENCE_S = 7, 12, 0.28
_RIPPLE_ROWS = slice(_RIPPLE_FRAMES // 2, _SPAN_FRAMES - _RIPPLE_FRAMES // 2)


def find_continuous(tone: Tone) -> Observation | None:
    steps_db = tone.swept_db[-_SPAN_FRAMES:].reshape(SPAN_STEPS, -1)
    peaks_db = steps_db.max(axis=1, keepdims=True)
    if np.ptp(peaks_db) > MAX_SPREAD_DB:
        return None
    is_on = steps_db > peaks_db - _ON_RANGE_DB
    if np.count_nonzero(is_on) < _MIN_DUTY * _SPAN_FRAMES:
        return None
    weights = (is_on / is_on.sum(axis=1, keepdims=True)).astype(np.float32)[:, None]
    spectra = (weights @ tone.power[-_SPAN_FRAMES:].reshape(SPAN_STEPS, ANALYSIS_BLOCK_FRAMES, -1))[
        :, 0
    ]
    spectrum = spectra.min(axis=0)
    if not tone.has_alarm_timbre(spectrum):
        return None
    if abs(tone.measure_pitch(spectrum).centre_hz - _CRYSTAL_HZ) > _CRYSTAL_TOLERANCE_HZ:
        envelopes_db = list(tone.envelopes_db[:2])
        if tone.is_clipped:
            envelopes_db += [tone.splatter_db, tone.unclipped_db]
        for index, envelope_db in enumerate(envelopes_db):
            # Movement in a room modulates a fixed pitch at random, and few other sounds have one.
            min_periodicity = 0.4 if index == 0 and tone.has_fixed_pitch else 0.6
            period_frames = _measure_period(tone, envelope_db[-_SPAN_FRAMES:], min_periodicity)
            # The gaps of slow pulses are long enough to show in the primary envelope.
            if period_frames and (
                period_frames <= _MAX_RAPID_PERIOD_FRAMES or (index == 0 and _is_pure(tone))
            ):
                return _build_observation(tone, PULSING, spectrum, period_frames)
    level_db = tone.level_db[-_SPAN_FRAMES:]
    low_db, median_db = np.sort(level_db)[[_SPAN_FRAMES // 50, _SPAN_FRAMES // 2]]
    is_dominant = 10 ** (median_db / 10) >= 0.5 * spectra.sum() / SPAN_STEPS
    if is_dominant and low_db >= median_db - _ON_RANGE_DB:
        return _build_observation(tone, STEADY, spectrum, 1)
    return None


def _measure_period(tone: Tone, level_db: Array, min_periodicity: float) -> float | None:
    """In frames, if the envelope is an uninterrupted train of equal pulses."""
    peak_db = compute_moving_max(level_db[_PADDED_ROWS], _MAX_PERIOD_FRAMES // 2 * 2 + 1)
    if np.ptp(peak_db) > MAX_SPREAD_DB:
        return None
    relative_db = np.maximum(level_db - peak_db, -_MAX_DEPTH_DB)
    deviations_db = relative_db - relative_db.mean()
    variance = deviations_db.dot(deviations_db) / _SPAN_FRAMES
    if variance < _MIN_DEVIATION_DB**2:
        return None
    modulation = np.square(np.abs(np.fft.rfft(deviations_db, _FFT_SIZE)))
    if modulation[_RATE_BINS].max() < 0.15 * modulation[_RATE_BINS.stop :].max():
        return None  # a trill that is too fast for an alarm
    period_frames = _FFT_SIZE / (_RATE_BINS.start + int(modulation[_RATE_BINS].argmax()))
    # Multiples of a short period fall closer to a whole number of frames than the period does.
    multiples = range(1, max(1, min(4, int(ANALYSIS_BLOCK_FRAMES / period_frames))) + 1)
    lags = {round(multiple * period_frames) for multiple in (*multiples, 0.94, 1.06)}
    covariance = max(deviations_db[n:].dot(deviations_db[:-n]) / (_SPAN_FRAMES - n) for n in lags)
    if covariance < min_periodicity * variance:
        return None
    if np.mean(compute_moving_max(relative_db, int(period_frames) + 1) < -_ON_RANGE_DB) > 0.03:
        return None
    if period_frames > _MAX_RAPID_PERIOD_FRAMES and _is_burst(
        relative_db, tone.splatter_db[-_SPAN_FRAMES:], period_frames
    ):
        return None
    return period_frames


def _is_pure(tone: Tone) -> bool:
    """A tree cricket chirps at the pitch and rate of a slow alarm, but each chirp has sidebands."""
    loud_rows = np.argsort(tone.swept_db[-_SPAN_FRAMES:], kind="stable")[-_SPAN_FRAMES // 4 :]
    band = tone.power[-_SPAN_FRAMES:, tone.band][loud_rows] + POWER_FLOOR
    peak_fractions = 3 * compute_moving_mean(band, 3).max(axis=1) / band.sum(axis=1)
    return bool(np.median(peak_fractions) >= 0.85)


def _is_burst(relative_db: Array, splatter_db: Array, period_frames: float) -> bool:
    """Whether each pulse is an alarm clock's burst of short beeps.

    Reverberation and clipping fill the gaps, but the level or the splatter still repeats at the
    beep interval. Room modes make one long beep ripple too, but not periodically.
    """
    is_off = ~compute_moving_max(relative_db > -_ON_RANGE_DB, _RIPPLE_FRAMES)
    is_interior = ~compute_moving_max(np.pad(is_off, _RIPPLE_FRAMES - 1), 2 * _RIPPLE_FRAMES - 1)
    curves_db = np.array([relative_db, splatter_db])
    ripples_db = curves_db[:, _RIPPLE_ROWS] - compute_moving_mean(curves_db, _RIPPLE_FRAMES)
    for lag in _BURST_LAGS:
        rows = np.flatnonzero(is_interior[:-lag] & is_interior[lag:])
        if len(rows) >= _MIN_BURST_ROWS:
            first, second = ripples_db[:, rows], ripples_db[:, rows + lag]
            covariances = (first * second).mean(axis=1) - first.mean(axis=1) * second.mean(axis=1)
            variances = (first.var(axis=1) + second.var(axis=1)) / 2 + 3  # 0 for a flat curve
            correlation = (covariances / variances).clip(0).sum()
            # A short pulse has few frames, which correlate by chance more often.
            if correlation * period_frames * FRAME_S >= _MIN_BURST_EVIDENCE_S:
                return True
    return False


def _build_observation(
    tone: Tone, pattern: Pattern, spectrum: Array, period_frames: float
) -> Observation:
    """It extends back through the window for as long as the pulses are uninterrupted."""
    level_db = tone.envelopes_db[0]
    peak_db = float(level_db[-_SPAN_FRAMES:].reshape(SPAN_STEPS, -1).max(axis=1).min())
    on_rows = np.flatnonzero(level_db > peak_db - _ON_RANGE_DB)
    is_first = np.diff(on_rows, prepend=-WINDOW_FRAMES) > period_frames + 2
    is_first[1:] &= on_rows[1:] < WINDOW_FRAMES - _SPAN_FRAMES + ANALYSIS_BLOCK_FRAMES
    return Observation(
        pattern,
        max(0, tone.first_frame + int(on_rows[is_first][-1])),
        tone.first_frame + int(on_rows[-1]) + 1,
        tone.measure_pitch(spectrum),
        peak_db,
        peak_db - float(np.median(tone.splatter_db[-_SPAN_FRAMES:])),
    )
