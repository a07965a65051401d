"""Finds loud sounds that the segmenter cannot: a transient over other sound, or a slow rise."""

import numpy as np

from streamfuse.audio.bands import (
    ANALYSIS_BLOCK_FRAMES,
    BLOCK_FRAMES,
    power_to_db,
    seconds_to_frames,
)
from streamfuse.detection.results import ChannelLevels
from streamfuse.detection.segmentation.segmenter import Segmenter
from streamfuse.detection.tracker import EventTracker
from streamfuse.names import CONTINUOUS_LABELS

_MASKED_DB = 15.0  # a noise floor this far over that of the quiet room hides ordinary sounds
_FLOOR_INTERVAL_FRAMES = 3 * ANALYSIS_BLOCK_FRAMES
_DRIFT_DB = 1 / 40  # for each interval, so that a lasting rise becomes the usual floor in an hour
_RECENT_FRAMES = 8 * ANALYSIS_BLOCK_FRAMES
_TRANSIENT_RATIO = 10.0  # of power, over the loudest recent frame
_LEAD_FRAMES, _TRANSIENT_FRAMES = 3, seconds_to_frames(0.5)


class LoudnessMonitor:
    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self._rise_db = np.zeros(len(segmenter.floor.power))  # of each floor over the quiet room
        self._quiet_db = np.array(np.inf)
        self._is_rise_reported = False
        self._event_frame = -_FLOOR_INTERVAL_FRAMES  # the latest at which an event was open

    def find_unreported_sound(self, tracker: EventTracker) -> tuple[int, int] | None:
        """Call it after each step. Returns the sound's onset and offset frames."""
        frame, events = self._segmenter.bands.end, tracker.open_events
        self._event_frame = frame if events else max(self._event_frame, tracker.latest_onset_frame)
        if frame % _FLOOR_INTERVAL_FRAMES == 0 and self._has_new_rise():
            return frame - 2 * ANALYSIS_BLOCK_FRAMES, frame
        # These go on for long, and the segmenter cannot report other sounds in them.
        is_masked = any(e.alarm or e.label in CONTINUOUS_LABELS for e in events if not e.is_segment)
        if is_masked and (onset := self._find_transient()):
            is_new = tracker.latest_onset_frame < onset - _LEAD_FRAMES - ANALYSIS_BLOCK_FRAMES
            return (onset - _LEAD_FRAMES, onset + _TRANSIENT_FRAMES) if is_new else None
        return None

    def get_channel_levels(self) -> list[ChannelLevels]:
        segmenter = self._segmenter
        frame, floor, health = segmenter.bands.end, segmenter.floor, segmenter.health
        recent = segmenter.bands.read(max(0, frame - BLOCK_FRAMES), frame)
        levels = recent.sum(axis=2).sum(axis=1) / max(1, recent.shape[1])
        floors = np.where(floor.is_initialised, floor.power.sum(axis=1), levels)
        power = np.array([levels, floors, floors * segmenter.thresholds.onset_threshold], float)
        rows = zip(
            health.get_states(),
            *power_to_db(power).round(1).tolist(),
            health.compute_reliability(~health.silent).tolist(),
            [rise if rise >= _MASKED_DB else None for rise in self._rise_db.round(1).tolist()],
            strict=True,
        )
        return [ChannelLevels(*row) for row in rows]

    def _has_new_rise(self) -> bool:
        """Whether the noise floor has absorbed a sound that had no event."""
        segmenter, floor = self._segmenter, self._segmenter.floor
        is_usable = floor.is_initialised & ~floor.is_silence & ~segmenter.health.crackling
        floor_db = power_to_db(floor.power)
        quiet_db = np.minimum(self._quiet_db + _DRIFT_DB, floor_db)
        self._quiet_db = np.where(is_usable[:, None], quiet_db, np.inf)
        self._rise_db = np.maximum(floor_db - self._quiet_db, 0).max(axis=1)
        was_reported = self._is_rise_reported
        self._is_rise_reported = self._rise_db.max() >= _MASKED_DB / (2 if was_reported else 1)
        had_event = segmenter.bands.end - self._event_frame <= _FLOOR_INTERVAL_FRAMES
        return self._is_rise_reported and not (was_reported or had_event)

    def _find_transient(self) -> int | None:
        """Its onset frame, in the step before the latest, so that its end is known."""
        bands, channels = self._segmenter.bands, self._segmenter.usable_channels
        frame = bands.end - 2 * ANALYSIS_BLOCK_FRAMES
        recent = bands.read(frame - _RECENT_FRAMES, frame + ANALYSIS_BLOCK_FRAMES)
        earlier, latest = np.split(channels @ recent.sum(axis=2), [_RECENT_FRAMES])
        threshold = latest.max() / _TRANSIENT_RATIO
        return frame + int(np.argmax(latest > threshold)) if earlier.max() < threshold else None
