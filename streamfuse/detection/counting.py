"""Counts the coughs of a bout, and barks, knocks and snores, from the bursts in their level."""

import numpy as np

from streamfuse.audio.bands import power_to_db, seconds_to_frames
from streamfuse.conventions import Array

# Per label: the lowest band, the minimum interval in frames, and the minimum dip in dB.
_BURST_PARAMETERS = {
    "cough": (2, seconds_to_frames(0.25), 14.0),
    "dog_bark": (2, seconds_to_frames(0.15), 7.0),
    "knock": (0, seconds_to_frames(0.08), 6.0),
    "snoring": (0, seconds_to_frames(1.5), 8.0),
}
_RANGE_DB = 15.0  # below the loudest burst; weaker peaks are breaths and echoes


def count_bursts(label: str, bands: Array) -> int | None:
    if label not in _BURST_PARAMETERS:
        return None
    lowest_band, min_interval_frames, dip_db = _BURST_PARAMETERS[label]
    power = bands[:, lowest_band:].sum(axis=1)
    levels_db = power_to_db(np.convolve(power, [0.5, 0.5], "same"))
    min_level_db = levels_db.max() - _RANGE_DB
    burst_count, last_burst_frame, trough_db = 0, -min_interval_frames, -np.inf
    for frame, level_db in enumerate(levels_db.tolist()):
        if level_db >= max(min_level_db, trough_db + dip_db):
            if frame - last_burst_frame >= min_interval_frames:
                burst_count, last_burst_frame = burst_count + 1, frame
            trough_db = np.inf
        elif trough_db == np.inf or level_db < trough_db:
            trough_db = level_db
    return burst_count
