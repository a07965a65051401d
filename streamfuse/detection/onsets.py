"""Moves the detector's onsets, which come late by a varying amount, to a rise in the spectrum."""

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, SILENT_POWER, seconds_to_frames
from streamfuse.detection.segmentation.ring_buffer import RingBuffer

# `tools.builders.fit_onsets` fits `_EARLIER_FRAMES` and `_DISTANCE_COST`.
_EARLIER_FRAMES, _LATER_FRAMES = seconds_to_frames(0.8), seconds_to_frames(0.2)
_BEFORE_FRAMES, _AFTER_FRAMES = seconds_to_frames(0.25), seconds_to_frames(0.1)
_DISTANCE_COST = 0.01  # for each frame, in mean log rise: of two equal rises, the nearer wins


def find_nearest_rise(bands: RingBuffer, onset_frame: int, current_frame: int) -> int:
    if onset_frame < _EARLIER_FRAMES:
        return 0  # the sound may be older than the stream
    start = max(0, onset_frame - _EARLIER_FRAMES - _BEFORE_FRAMES)
    stop = min(current_frame, onset_frame + _LATER_FRAMES + _AFTER_FRAMES)
    span = _BEFORE_FRAMES + _AFTER_FRAMES
    if start <= current_frame + ANALYSIS_BLOCK_FRAMES - bands.capacity or stop - start <= span:
        return onset_frame
    sums = (bands.read(start, stop).sum(axis=0) + SILENT_POWER).cumsum(axis=0, dtype=float)
    middle = sums[_BEFORE_FRAMES:-_AFTER_FRAMES]
    before, after = (middle - sums[:-span]) / _BEFORE_FRAMES, (sums[span:] - middle) / _AFTER_FRAMES
    rises = np.log(np.maximum(after / before, 1)).mean(axis=1)
    candidates = start + _BEFORE_FRAMES + 1 + np.arange(len(rises))
    return int(candidates[(rises - _DISTANCE_COST * np.abs(candidates - onset_frame)).argmax()])
