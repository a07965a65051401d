"""Hysteresis thresholding of one score per frame. It uses frame indices and no audio."""

from collections import deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, FRAME_S, seconds_to_frames
from streamfuse.detection.segmentation.settings import SegmenterSettings

# Cumulative excess over the pre-onset threshold: a loud sound reaches it in one frame, and a faint
# one needs several.
_MIN_EVIDENCE = 12.0
_DYNAMIC_RANGE = 10**-3.3  # relative to the peak; lower scores are reverberation
_MASK_DECAY = 10 ** (-2.0 * FRAME_S)  # 20 dB a second, once the sound has ended
_MAX_RISE_FRAMES = seconds_to_frames(0.25)
_PRE_ONSET_EXPONENT = 0.6  # of the threshold in dB
_MAX_LEAD_FRAMES = seconds_to_frames(1.0)
_PAUSE_FRAMES = 4
_EARLY_SPLIT_FRACTION = 0.8  # of `longest_s`; a later pause splits the segment


class SegmentStart(NamedTuple):
    onset: int
    is_continuation: bool  # it continues the segment that has just ended
    decision_frame: int  # the frame at which the onset was decided


class SegmentEnd(NamedTuple):
    offset: int
    decision_frame: int
    cause: Literal["quiet", "length", "floor"] = "quiet"  # floor: absorbed into the noise floor


class Gate:
    """A score is power over the noise floor, so 1 is the background."""

    def __init__(self, settings: SegmenterSettings) -> None:
        self._hangover = seconds_to_frames(settings.hangover_s)
        self._pre_roll = seconds_to_frames(settings.pre_roll_s)
        self._max_frames = seconds_to_frames(settings.longest_s)
        self.onset: int | None = None  # of the open segment
        self.offset = 0  # the end of the last active frame
        # Of `self.offset`.
        self.recent_offsets: deque[int] = deque(maxlen=2 * ANALYSIS_BLOCK_FRAMES)
        self._peak = 0.0
        self._rise_frame = 0  # where the score last crossed the offset threshold
        self._last_active_frame = -2
        self._evidence = 0.0
        self._pre_onset_start = self._last_pre_onset_frame = -self._hangover

    def scan(
        self, active_frames: Iterable[tuple[int, float]], stop: int, threshold: float
    ) -> list[SegmentStart | SegmentEnd]:
        """Processes the (frame, score) pairs before `stop` that reach the offset threshold."""
        boundaries: list[SegmentStart | SegmentEnd] = []
        for frame, score in active_frames:
            if self.onset is not None and frame - self.offset >= self._hangover:
                boundaries += self.close(self.offset + self._hangover)
            if self.onset is None:
                boundaries += self._detect_onset(frame, score, threshold)
            elif score >= self._peak * _DYNAMIC_RANGE:
                elapsed_frames = frame - self.onset
                is_pause = frame - self.offset >= _PAUSE_FRAMES
                if elapsed_frames >= self._max_frames or (
                    is_pause and elapsed_frames >= _EARLY_SPLIT_FRACTION * self._max_frames
                ):
                    self.onset = max(self.offset, frame - 1 - self._pre_roll)
                    self._peak = 0.0
                    boundaries += [
                        SegmentEnd(self.offset, frame + 1, "length"),
                        SegmentStart(self.onset, True, frame + 1),
                    ]
                self.offset = frame + 1
                self.recent_offsets.append(self.offset)
                if score > self._peak:
                    self._peak = score
        if stop - self.offset >= self._hangover:
            boundaries += self.close(self.offset + self._hangover)
        return boundaries

    def close(self, decision_frame: int) -> list[SegmentEnd]:
        was_open, self.onset = self.onset is not None, None
        return [SegmentEnd(self.offset, decision_frame)] if was_open else []

    def _detect_onset(self, frame: int, score: float, threshold: float) -> list[SegmentStart]:
        if frame != self._last_active_frame + 1:
            self._rise_frame = frame
        self._last_active_frame = frame
        mask = self._peak * _DYNAMIC_RANGE * _MASK_DECAY ** (frame - self.offset)
        if score >= max(threshold**_PRE_ONSET_EXPONENT, mask):
            # A faint sound may begin with bursts just below the onset threshold.
            if frame - self._last_pre_onset_frame >= self._hangover:
                # A score lags by one frame, since it is the minimum of two frames.
                self._pre_onset_start = max(self._rise_frame, frame - _MAX_RISE_FRAMES) - 1
                self._evidence = 0.0
            self._last_pre_onset_frame = frame
            self._evidence += score / threshold**_PRE_ONSET_EXPONENT - 1
        if score < max(threshold, mask) or self._evidence < _MIN_EVIDENCE:
            return []
        self._evidence = 0.0
        rise_frame = max(self._pre_onset_start, frame - _MAX_LEAD_FRAMES)
        self.onset = max(rise_frame - self._pre_roll, self.offset)
        self.offset, self._peak = frame + 1, score
        self.recent_offsets.append(self.offset)
        return [SegmentStart(self.onset, False, frame + 1)]
