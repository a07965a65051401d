"""Finds one short, isolated chirp of a horn, as an alarm with a low battery gives."""

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, seconds_to_frames
from streamfuse.detection.alarm_patterns.patterns import CHIRP, Observation
from streamfuse.detection.alarm_patterns.tone import WINDOW_FRAMES, Tone

# With its reverberation; the horn may run for only 10 ms.
_MAX_DURATION_FRAMES = seconds_to_frames(0.35)
_ISOLATION_DB, _MIN_CONTRAST_DB = 10.0, 15.0


def find_chirp(tone: Tone) -> Observation | None:
    """A chirp that peaks in the step before the latest, with no other within a second of it."""
    level_db, first_row = tone.level_db, WINDOW_FRAMES - 2 * ANALYSIS_BLOCK_FRAMES
    peak_row = first_row + int(level_db[first_row : first_row + ANALYSIS_BLOCK_FRAMES].argmax())
    context_db = level_db[peak_row - ANALYSIS_BLOCK_FRAMES : peak_row + ANALYSIS_BLOCK_FRAMES]
    peak_db = float(level_db[peak_row])
    loud_rows = (
        np.flatnonzero(context_db > peak_db - _ISOLATION_DB) + peak_row - ANALYSIS_BLOCK_FRAMES
    )
    if (
        context_db.argmax() != ANALYSIS_BLOCK_FRAMES
        or loud_rows[-1] - loud_rows[0] > _MAX_DURATION_FRAMES
    ):
        return None
    contrast_db = peak_db - float(context_db[:ANALYSIS_BLOCK_FRAMES].mean())
    if contrast_db < _MIN_CONTRAST_DB:
        return None
    background = tone.power[loud_rows[0] - 6 : loud_rows[0] - 1].mean(axis=0)
    spectrum = np.maximum(tone.power[loud_rows].mean(axis=0) - 2 * background, background / 4)
    if not tone.has_alarm_timbre(spectrum):
        return None
    return Observation(
        CHIRP,
        tone.first_frame + int(loud_rows[0]),
        tone.first_frame + int(loud_rows[-1]) + 1,
        tone.measure_pitch(spectrum),
        peak_db,
        contrast_db,
    )
