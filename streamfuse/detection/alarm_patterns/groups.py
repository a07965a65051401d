"""Finds one group of the standard patterns: three long beeps (smoke) or four short ones (CO)."""

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, FRAME_S, seconds_to_frames
from streamfuse.conventions import Array
from streamfuse.detection.alarm_patterns.gate import POWER_FLOOR
from streamfuse.detection.alarm_patterns.patterns import (
    TEMPORAL_FOUR,
    TEMPORAL_THREE,
    Observation,
    Pattern,
)
from streamfuse.detection.alarm_patterns.tone import (
    MAX_SPREAD_DB,
    WINDOW_FRAMES,
    Tone,
    compute_moving_max,
    compute_moving_mean,
    power_to_db,
)

_HALF_FRAMES = seconds_to_frames(0.18)  # half of the shortest long beep
# (5, hypotheses): the first rows of the three beeps, and of the empty slots before and after them.
# A hypothesis is an onset and a period, and each is tested in exactly one step.
_LONG_SLOTS = np.add.outer(
    np.rint(np.outer(np.arange(-4, 1), np.linspace(0.84, 1.2, 10) / FRAME_S)).astype(int),
    WINDOW_FRAMES - 2 * _HALF_FRAMES - 2 - np.arange(0, ANALYSIS_BLOCK_FRAMES, 2),
).reshape(5, -1)
_MIN_LONG_CONTRAST_DB = 5.0
_MAX_FIXED_DIP_DB, _MAX_MOVING_DIP_DB = 25.0, 15.0

_SHORT_FRAMES, _GROUP_FRAMES, _SILENCE_FRAMES = map(seconds_to_frames, (0.08, 0.64, 1.0))
# One step of possible onsets, and a margin so that a maximum at the boundary is in either step.
_ONSET_ROWS = WINDOW_FRAMES - seconds_to_frames(2.3) + np.arange(-ANALYSIS_BLOCK_FRAMES - 3, 1)
_SHORT_PERIODS = np.linspace(0.168, 0.248, 21) / FRAME_S
# (periods, cycles, phases): the fractional rows of four beeps and of the empty slot after them.
_CYCLE_ROWS = np.multiply.outer(_SHORT_PERIODS, np.arange(60).reshape(5, 12) / 12) - 1
_PAIR_WEIGHTS = np.array([0.2, 0.4, 0.4, 0])  # the first beep lacks the others' reverberation
_MIN_ISOLATION_DB, _MAX_DEPTH_DB, _MAX_DECAY_DB = 6.0, 20.0, 4.0
_MIN_CONCORDANCE, _MIN_WARBLE_CONCORDANCE = 0.35, 0.6
_MIN_FOURTH_BEEP_DB, _MIN_END_DB = 2.0, 4.0
_MODULATION_FFT_SIZE = 256
_MIN_BEEP_RATE_DB, _MIN_EDGE_RATE_DB = -23.0, -6.0  # relative to the strongest faster modulation


def find_temporal_three(tone: Tone) -> Observation | None:
    """Three sustained beeps, with no beep in the slot before or after them.

    Arrays are (envelopes, beeps, hypotheses), or a part of that.
    """
    slots = _LONG_SLOTS
    means_db = compute_moving_mean(tone.envelopes_db, _HALF_FRAMES)
    held_db = np.minimum(means_db[:, :-_HALF_FRAMES], means_db[:, _HALF_FRAMES:])
    beeps_db = held_db[:, 1:].take(slots[1:-1], axis=1)
    # The loudest half beep that overlaps an empty slot, however it is aligned.
    nearby_db = compute_moving_max(means_db, 2 * _HALF_FRAMES)
    isolation_db = beeps_db.sum(axis=1) / 3 - np.maximum(
        nearby_db.take(slots[0] - _HALF_FRAMES // 2, axis=1),
        nearby_db.take(slots[-1] - _HALF_FRAMES + 3, axis=1),
    )
    if isolation_db.max() < _MIN_LONG_CONTRAST_DB:
        return None
    # Each gap is measured just before the next slot, where reverberation has decayed most.
    gaps_db = means_db.take(slots[1:] - _HALF_FRAMES - 1, axis=1)
    contrasts_db = (beeps_db - np.maximum(gaps_db[:, :-1], gaps_db[:, 1:])).min(axis=1)
    contrasts_db = np.minimum(contrasts_db, isolation_db)
    if contrasts_db.max() < _MIN_LONG_CONTRAST_DB:
        return None
    # A struck note decays as fast during the beep as after it.
    early_db, late_db = (means_db.take(slots[1:-1] + 1 + lag, axis=1) for lag in (0, _HALF_FRAMES))
    is_valid = (early_db - late_db).sum(axis=1) < 0.2 * (late_db - gaps_db[:, 1:]).sum(axis=1)
    is_valid &= np.ptp(beeps_db, axis=1) <= MAX_SPREAD_DB
    scores_db = np.where(is_valid, contrasts_db, 0)
    scores_db = scores_db[(scores_db.max(axis=1) >= _MIN_LONG_CONTRAST_DB).argmax()]  # first match
    index = scores_db.argmax()
    beep_rows = slots[1:-1, index, None] + 1 + np.arange(2 * _HALF_FRAMES)
    if scores_db[index] < _MIN_LONG_CONTRAST_DB or not _has_unbroken_beeps(tone, beep_rows):
        return None
    return _build_observation(tone, TEMPORAL_THREE, slots[1:, index], beep_rows, scores_db[index])


def _has_unbroken_beeps(tone: Tone, beep_rows: Array) -> bool:
    """Rejects pairs of short beeps, and animal calls. Room modes can fade a fixed pitch deeply."""
    if tone.is_square_wave:
        return True
    dip_db = np.median(np.ptp(compute_moving_mean(tone.swept_db[beep_rows], 3), axis=1))
    return bool(dip_db <= (_MAX_FIXED_DIP_DB if tone.has_fixed_pitch else _MAX_MOVING_DIP_DB))


def find_temporal_four(tone: Tone) -> Observation | None:
    """Four short beeps, with a second of silence before and after them.

    Reverberation and clipping distort a beep beyond any template, but they distort each beep
    alike. So the test is that the envelope and the splatter repeat, and exactly four times.
    """
    means_db = compute_moving_mean(tone.envelopes_db, 4)
    silence_db = compute_moving_max(means_db, _SILENCE_FRAMES)
    before_rows = _ONSET_ROWS - _SILENCE_FRAMES - 4
    group_db = compute_moving_mean(tone.envelopes_db[0], _GROUP_FRAMES)[1:]
    onsets_db = np.minimum(group_db[_ONSET_ROWS], means_db[0][_ONSET_ROWS + 1])
    index = (onsets_db - silence_db[0][before_rows] / 2).argmax()
    if not 0 < index < len(_ONSET_ROWS) - 1:
        return None
    onset_row, before_db = _ONSET_ROWS[index], silence_db[:, before_rows[index], None]
    # The mean of the peaks in four windows of 0.18 s, against the silence for each period.
    beeps_db = means_db[:, onset_row : onset_row + 44].reshape(-1, 4, 11).max(axis=2).mean(axis=1)
    after_db = silence_db.take(onset_row + np.rint(5 * _SHORT_PERIODS).astype(int), axis=1)
    isolations_db = (beeps_db[:, None] - np.maximum(before_db, after_db)).max(axis=0)
    if isolations_db.max() < _MIN_ISOLATION_DB:
        return None
    curves_db = (
        np.maximum(tone.envelopes_db[0], group_db[onset_row] - _MAX_DEPTH_DB),
        tone.splatter_db,
    )
    rows = np.arange(WINDOW_FRAMES) - onset_row
    cycles_db = np.array([np.interp(_CYCLE_ROWS, rows, curve_db) for curve_db in curves_db])
    concordances = _compute_concordances(cycles_db)
    curve_scores = concordances @ _PAIR_WEIGHTS
    scores = 0.75 * curve_scores.max(axis=0) + 0.25 * curve_scores.min(axis=0)
    index = scores.argmax()
    if scores[index] < _MIN_CONCORDANCE or isolations_db[index] < _MIN_ISOLATION_DB:
        return None
    pair_concordances = concordances[curve_scores[:, index].argmax(), index]
    if not _ends_after_fourth_beep(cycles_db[:, index], pair_concordances, scores[index]):
        return None
    slots = onset_row + np.rint(np.arange(5) * _SHORT_PERIODS[index]).astype(int)
    beep_rows = slots[:-1, None] + 1 + np.arange(_SHORT_FRAMES)
    # A knock or a struck note decays from its onset. A beep that a room mode fades rises again.
    shapes_db = tone.level_db[slots[:-1, None] + np.arange(1, 9)]
    if (shapes_db[:, :2].max(axis=1) - shapes_db[:, 3:].max(axis=1)).min() > _MAX_DECAY_DB:
        return None
    if not _has_identical_beeps(tone, beep_rows, scores[index]):
        return None
    if _is_trill(curves_db[0][onset_row:], _SHORT_PERIODS[index]):
        return None
    return _build_observation(tone, TEMPORAL_FOUR, slots, beep_rows, isolations_db[index])


def _compute_concordances(cycles_db: Array) -> Array:
    """The correlation of each of (..., cycles, phases) with the next, less for unequal means."""
    phase_count = cycles_db.shape[-1]
    means_db = cycles_db @ np.full(phase_count, 1 / phase_count)
    deviations_db = cycles_db - means_db[..., None]
    variances = np.vecdot(deviations_db, deviations_db) / phase_count + 0.15  # 0 for a flat curve
    covariances = np.vecdot(deviations_db[..., 1:, :], deviations_db[..., :-1, :]) / phase_count
    return 2 * covariances / (variances[..., 1:] + variances[..., :-1] + np.diff(means_db) ** 2 / 2)


def _ends_after_fourth_beep(cycles_db: Array, pair_concordances: Array, score: float) -> bool:
    """Whether the fourth slot has a beep, and the fifth has none.

    Reverberation can fill an empty slot, but with another waveform and with less splatter.
    """
    levels_db, splatter_db = power_to_db((10 ** (cycles_db / 10)).mean(axis=2))
    gain_db = levels_db[3] - levels_db[:3].mean() + splatter_db[3] - splatter_db[:3].min()
    fourth_beep_db = gain_db + 10 * pair_concordances[2]
    end_db = levels_db[1:4].mean() - levels_db[4] + 5 * (score - pair_concordances[3])
    return bool(fourth_beep_db >= _MIN_FOURTH_BEEP_DB and end_db >= _MIN_END_DB)


def _is_trill(level_db: Array, period_frames: float) -> bool:
    """Whether each period holds several pulses. A trill also repeats at multiples of its period.

    At a room's null little remains of a beep but its two edges, at twice the beep rate.
    """
    amplitude = 10 ** (level_db[int(period_frames / 2) : int(4 * period_frames - 1)] / 20)
    modulation = (amplitude / amplitude.mean() - 1) * np.hanning(len(amplitude) + 2)[1:-1]
    spectrum_db = power_to_db(np.abs(np.fft.rfft(modulation, _MODULATION_FFT_SIZE)) ** 2)
    rate_bin = round(_MODULATION_FFT_SIZE / period_frames)
    beep_db, edge_db = spectrum_db[[rate_bin, 2 * rate_bin]]
    return bool(
        beep_db - spectrum_db[int(1.6 * rate_bin) :].max() < _MIN_BEEP_RATE_DB
        or max(beep_db, edge_db) - spectrum_db[int(2.4 * rate_bin) :].max() < _MIN_EDGE_RATE_DB
    )


def _has_identical_beeps(tone: Tone, beep_rows: Array, concordance: float) -> bool:
    """Rejects birdsong and melodies, whose pitch moves. A warbling horn must repeat exactly."""
    if tone.is_square_wave:
        return True
    spectra = tone.power[beep_rows, tone.band].mean(axis=1) + POWER_FLOOR
    # Interference only adds power, so equal beeps show in their common spectrum whatever it adds.
    common = spectra.min(axis=0)
    peak = slice(max(0, int(common.argmax()) - 1), int(common.argmax()) + 2)
    tone_power, max_tone_power = common[peak].sum(), spectra[:, peak].sum(axis=1).max()
    if tone_power >= max(0.9 * common.sum(), max_tone_power / 2):
        return True
    amplitudes = np.sqrt(spectra / spectra.sum(axis=1, keepdims=True))
    similarity = (amplitudes @ amplitudes.T).min()
    if tone.has_fixed_pitch:
        return bool(similarity >= 0.8)
    return bool(similarity >= 0.98 and concordance >= _MIN_WARBLE_CONCORDANCE)


def _build_observation(
    tone: Tone, pattern: Pattern, slots: Array, beep_rows: Array, contrast_db: float
) -> Observation | None:
    """None if the beeps do not have an alarm's timbre. `slots` ends with the empty slot."""
    spectrum = tone.measure_common_spectrum(beep_rows)
    if not tone.has_alarm_timbre(spectrum):
        return None
    return Observation(
        pattern,
        max(0, tone.first_frame + int(slots[0])),
        tone.first_frame + int(slots[-2] + slots[-1]) // 2,
        tone.measure_pitch(spectrum),
        float(tone.level_db[beep_rows].mean()),
        float(contrast_db),
    )
