"""The running statistics of one open event. Each frame enters them once for each channel."""

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, power_to_db, seconds_to_frames
from streamfuse.conventions import Array
from streamfuse.detection.segmentation.segmenter import Segmenter
from streamfuse.detection.spatial.analyzer import SpatialAccumulator
from streamfuse.model.features.base import MIN_SOUND_S
from streamfuse.model.features.extractor import PartialStates, merge_states
from streamfuse.model.model import Model

SELECTION_FRAMES = seconds_to_frames(0.42)  # the channels are selected from the start of a sound
_MIN_CHUNK_FRAMES = seconds_to_frames(1.5)  # a shorter chunk is scored with the one before it
_MIN_FRAMES = seconds_to_frames(MIN_SOUND_S) + 1


class EventStatistics:
    """The noise floor and the channels' reliability are those at the event's start.

    `channels` are the selected channels, best first. They are known after the first `advance`.
    """

    def __init__(self, segmenter: Segmenter, model: Model, onset_frame: int) -> None:
        self.model = model
        self.channels = np.empty(0, int)
        self.reliability = segmenter.health.compute_reliability(segmenter.floor.is_initialised)
        self.levels_db = np.full(len(self.reliability), -np.inf)  # of each loudest frame
        self.spatial: SpatialAccumulator | None = None  # in a room with positions or zones
        self.update_frame = onset_frame + SELECTION_FRAMES  # of the next provisional label
        self._segmenter, self._whitening = segmenter, segmenter.whitening
        self._parts: PartialStates = {}  # empty unless it is alone in a segment
        self._previous_parts: PartialStates = {}
        self._background = segmenter.floor.sample.copy()
        self._onset_frame = self._end_frame = onset_frame
        self._snr_sum, self._frame_count = np.zeros(len(self.reliability)), 0

    @property
    def snr_db(self) -> Array:
        """Of every channel."""
        return _excess_to_db(self._snr_sum / self._frame_count).round(1)

    def continue_from(self, previous: "EventStatistics") -> None:
        if previous._parts and previous.model is self.model:
            self.channels, self._previous_parts = previous.channels, previous._parts

    def get_feature_parts(self) -> PartialStates:
        is_short = self._parts and self._frame_count < _MIN_CHUNK_FRAMES
        return merge_states(self._previous_parts, self._parts) if is_short else self._parts

    def advance(
        self, stop_frame: int, current_frame: int, *, with_features: bool, is_last: bool = False
    ) -> None:
        """Adds the frames up to `stop_frame` that have not been added."""
        start_frame = max(self._end_frame, self._get_oldest_frame(current_frame))
        if not self._frame_count:
            start_frame = min(start_frame, current_frame - 1)
            stop_frame = max(stop_frame, start_frame + _MIN_FRAMES)
            self._select_channels(start_frame, min(current_frame, start_frame + SELECTION_FRAMES))
        if not with_features:
            self._parts = {}
        elif not self._frame_count:
            names, background = self.model.audio_feature_names, self._background[self.channels]
            self._extractor = self.model.build_extractor(names, background)
        stop_frame = min(stop_frame, current_frame)
        if stop_frame <= start_frame:
            return
        bands = self._segmenter.bands.read(start_frame, stop_frame)
        self._snr_sum += (bands @ self._whitening).sum(axis=(1, 2))
        self._frame_count += stop_frame - start_frame
        self.levels_db = np.maximum(self.levels_db, power_to_db(bands.sum(axis=2).max(axis=1)))
        if with_features:
            samples = self._segmenter.read_audio(start_frame, stop_frame)[self.channels]
            self._parts = merge_states(self._parts, self._extractor.push(samples, last=is_last))
        self._end_frame = stop_frame

    def read_bands(self, current_frame: int) -> Array:
        """(frames, bands) of the best channel. Of a long event only the end is known."""
        start_frame = max(self._onset_frame, self._get_oldest_frame(current_frame))
        stop_frame = max(start_frame + 1, self._end_frame)
        return self._segmenter.bands.read(start_frame, stop_frame)[self.channels[0]].copy()

    def _get_oldest_frame(self, current_frame: int) -> int:
        """The buffers hold this frame however far the segmenter has run ahead."""
        return current_frame + 3 * ANALYSIS_BLOCK_FRAMES - self._segmenter.bands.capacity

    def _select_channels(self, start_frame: int, stop_frame: int) -> None:
        segmenter = self._segmenter
        samples = segmenter.read_audio(start_frame, stop_frame)
        self.reliability *= segmenter.health.compute_clipping_weights(samples)
        snr = (segmenter.bands.read(start_frame, stop_frame) @ self._whitening).mean((1, 2))
        quality_db = _excess_to_db(snr) + 3 * power_to_db(self.reliability)
        count = min(segmenter.settings.judged_microphones, np.count_nonzero(self.reliability))
        if not len(self.channels):
            self.channels = np.argsort(-quality_db, kind="stable")[: max(1, count)]


def _excess_to_db(power_ratio: Array) -> Array:
    """The signal-to-noise ratio of a sound with this power over the noise floor."""
    return power_to_db(np.maximum(power_ratio - 1, 0.01))
