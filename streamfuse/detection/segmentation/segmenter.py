"""Segments the audio of one room, jointly over all its microphones.

All state except the gate's changes only at the end of an analysis block, so the result does not
depend on the size of the pushed arrays.
"""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamfuse.audio.bands import (
    ANALYSIS_BLOCK_FRAMES,
    BAND_COUNT,
    BLOCK_FRAMES,
    FRAME_SAMPLES,
    SILENT_POWER,
    compute_band_power,
    seconds_to_frames,
)
from streamfuse.conventions import Array
from streamfuse.detection.segmentation.floor import NoiseFloor
from streamfuse.detection.segmentation.gate import Gate, SegmentEnd, SegmentStart
from streamfuse.detection.segmentation.ring_buffer import RingBuffer
from streamfuse.detection.segmentation.settings import SegmenterSettings
from streamfuse.detection.segmentation.signal_faults import SignalFaultDetector
from streamfuse.detection.segmentation.thresholds import Thresholds

_ANALYSIS_BLOCK_SAMPLES = ANALYSIS_BLOCK_FRAMES * FRAME_SAMPLES
_WARM_UP_FRAMES = 2 * ANALYSIS_BLOCK_FRAMES
_SILENT_FRAME_POWER = float(SILENT_POWER.sum())
_BLOCK_MEAN = np.full(BLOCK_FRAMES, 1 / BLOCK_FRAMES, np.float32)
_SINGLE_CHANNEL_WEIGHT = 0.15  # the room's score is at least this times any channel's
_MIN_SCORE = 0.5
_TAIL_FRAMES = 8  # after an offset, excluded from the noise floor

# An open segment is absorbed into the noise floor when it is stationary or exceeds an age limit.
_STATIONARY_FRAMES = 6 * BLOCK_FRAMES
_STATIONARY_RATIO = 2.0
_STATIONARY_AGE_FRAMES, _FLUCTUATING_AGE_FRAMES, _LOUD_AGE_FRAMES = (
    seconds_to_frames(4.0),
    seconds_to_frames(5.5),
    seconds_to_frames(60.0),
)
_FLUCTUATING_FRAMES = 4 * ANALYSIS_BLOCK_FRAMES
_LOUD_RATIO = 100.0


class Watermark(NamedTuple):
    """All segment boundaries up to this frame have been yielded."""

    decision_frame: int


class AnalysisBlockEnd(NamedTuple):
    """The noise floor and the signal faults have been updated up to this frame."""

    decision_frame: int


SegmenterOutput = SegmentStart | SegmentEnd | Watermark | AnalysisBlockEnd


class Segmenter:
    """Yields boundaries. While the caller handles one, `audio` and `bands` contain its segment."""

    def __init__(self, microphone_count: int, settings: SegmenterSettings) -> None:
        block_count = (
            seconds_to_frames(settings.longest_s + settings.hangover_s) // ANALYSIS_BLOCK_FRAMES + 8
        )
        self.settings = settings
        self.audio = RingBuffer(microphone_count, block_count * _ANALYSIS_BLOCK_SAMPLES)
        self.bands = RingBuffer(microphone_count, block_count * ANALYSIS_BLOCK_FRAMES, BAND_COUNT)
        self.floor = NoiseFloor(microphone_count)
        self.health = SignalFaultDetector(microphone_count)
        self.thresholds = Thresholds(settings.threshold_db)
        self._gate = Gate(settings)
        # Column 0 is the last frame of the previous analysis block.
        self._scores = np.zeros((microphone_count, ANALYSIS_BLOCK_FRAMES + 1), np.float32)
        self._room_scores = np.zeros(ANALYSIS_BLOCK_FRAMES, np.float32)
        self._had_signal = np.zeros(microphone_count, bool)  # while without a floor
        self._scored_end = self._scanned_end = 0
        self._first_signal_frame: int | None = None  # while no microphone has a floor
        self._earliest_onset: int | None = None  # of segments that overlap this analysis block
        self._sound_onset = 0
        self._update_channel_weights()

    def push(self, samples: Array) -> Iterator[SegmenterOutput]:
        while samples.shape[1]:
            free_samples = _ANALYSIS_BLOCK_SAMPLES - self.audio.end % _ANALYSIS_BLOCK_SAMPLES
            self.audio.write(samples[:, :free_samples])
            samples = samples[:, free_samples:]
            start, stop = self.bands.end, self.audio.end // FRAME_SAMPLES
            if stop == start:
                continue
            self.bands.write(compute_band_power(self.read_audio(start, stop)))
            if self._has_floor:
                yield from self._scan_frames(stop)
                yield Watermark(stop)
                if stop % ANALYSIS_BLOCK_FRAMES == 0:
                    yield from self._finish_analysis_block(stop)
            else:
                yield from self._warm_up(start, stop)
                if self._first_signal_frame is None:
                    yield Watermark(stop)
            if stop % ANALYSIS_BLOCK_FRAMES == 0:
                yield AnalysisBlockEnd(stop)

    def finish(self) -> Iterator[SegmenterOutput]:
        if self._first_signal_frame is not None:
            yield from self._initialise_floor(self._first_signal_frame, self.bands.end)
        yield Watermark(self.bands.end)
        yield from self._gate.close(self.bands.end)

    def get_segment_end(self, frame: int) -> int:
        """The end of the open segment, as far as it was known at `frame`."""
        return next((end for end in reversed(self._gate.recent_offsets) if end <= frame), 0)

    def read_audio(self, start: int, stop: int) -> Array:
        """(microphones, samples) of these frames."""
        return self.audio.read(start * FRAME_SAMPLES, stop * FRAME_SAMPLES)

    def compute_snr(self, start: int, stop: int) -> Array:
        """Each microphone's power over its floor, as a mean over bands and frames."""
        return (self.bands.read(start, stop) @ self.whitening).sum(axis=(1, 2)) / (stop - start)

    def _update_channel_weights(self) -> None:
        usable = self.floor.is_initialised & ~self.health.crackling
        if not usable.any():
            usable = self.floor.is_initialised
        self._has_floor = bool(usable.any())
        self.whitening = (self.floor.is_initialised[:, None] / (BAND_COUNT * self.floor.power))[
            ..., None
        ]
        self.usable_channels = usable

    def _scan_frames(self, stop: int) -> Iterator[SegmenterOutput]:
        scores, end_index = self._scores, (stop - 1) % ANALYSIS_BLOCK_FRAMES + 1
        new_scores = (self.bands.read(self._scored_end, stop) @ self.whitening)[..., 0]
        scores[:, end_index + 1 - new_scores.shape[1] : end_index + 1] = new_scores
        self._scored_end = stop
        may_wait = self._gate.onset is None and end_index < ANALYSIS_BLOCK_FRAMES
        if may_wait and new_scores.max() < self.thresholds.onset_threshold:
            return  # no segment can start, and one long scan costs less than many short ones
        start, self._scanned_end = self._scanned_end, stop
        start_index = start % ANALYSIS_BLOCK_FRAMES
        # The minimum of two frames rejects electrical clicks, which are shorter.
        sustained = np.minimum(
            scores[:, start_index:end_index], scores[:, start_index + 1 : end_index + 1]
        )[self.usable_channels]
        # A geometric mean, so that a single channel needs a high score to trigger the room.
        geometric_mean = np.exp(
            np.log(np.maximum(sustained, _MIN_SCORE)).sum(axis=0) / len(sustained)
        )
        room_scores = np.maximum(geometric_mean, sustained.max(axis=0) * _SINGLE_CHANNEL_WEIGHT)
        self._room_scores[start_index:end_index] = room_scores
        if end_index == ANALYSIS_BLOCK_FRAMES:
            scores[:, 0] = scores[:, -1]

        active_indices = (room_scores >= self.thresholds.offset_threshold).nonzero()[0]
        if not len(active_indices) and self._gate.onset is None:
            return
        pairs = zip(
            (active_indices + start).tolist(), room_scores[active_indices].tolist(), strict=True
        )
        for boundary in self._gate.scan(pairs, stop, self.thresholds.onset_threshold):
            if isinstance(boundary, SegmentStart) and not boundary.is_continuation:
                self._sound_onset = boundary.onset
                if self._earliest_onset is None:
                    self._earliest_onset = boundary.onset
            yield boundary

    def _read_blocks(self, start: int, stop: int) -> tuple[Array, Array]:
        """Mean band power and audio, each with an axis of blocks."""
        shape = (len(self._scores), (stop - start) // BLOCK_FRAMES, -1)
        power = _BLOCK_MEAN @ self.bands.read(start, stop).reshape(*shape, BAND_COUNT)
        return power, self.read_audio(start, stop).reshape(shape)

    def _finish_analysis_block(self, stop: int) -> Iterator[SegmenterOutput]:
        start = stop - ANALYSIS_BLOCK_FRAMES
        blocks, audio = self._read_blocks(start, stop)
        active_start = stop if self._earliest_onset is None else self._earliest_onset
        is_open = self._gate.onset is not None
        active_end = stop if is_open else self._gate.offset + _TAIL_FRAMES
        self._earliest_onset = start if is_open else None
        quiet_indices = [
            index
            for index, block_start in enumerate(range(start, stop, BLOCK_FRAMES))
            if block_start + BLOCK_FRAMES <= active_start or block_start >= active_end
        ]

        silent = blocks.sum(axis=2).max(axis=1) < _SILENT_FRAME_POWER
        if silent.any():
            # Digital silence after a real background is a fault, and must not update the floor.
            self.floor.is_initialised &= ~silent | self.floor.is_silence
        if quiet_indices:
            self.floor.add(blocks, audio, quiet_indices)
            # A channel is initialised one analysis block after its first signal, so that the
            # preceding zeros are not used as its noise floor.
            joining = ~self.floor.is_initialised & self._had_signal
            if joining.any():
                self.floor.reset_channels(
                    joining, blocks[:, quiet_indices], audio[:, quiet_indices]
                )
                self._had_signal &= ~joining
        peaks = self._room_scores.reshape(-1, BLOCK_FRAMES).max(axis=1).tolist()
        self.thresholds.update_levels(
            [peaks[index] for index in quiet_indices], int(self.usable_channels.sum())
        )
        self._had_signal |= ~self.floor.is_initialised & ~silent
        self.health.silent = silent
        self.health.update_faults(
            audio.reshape(len(audio), -1), self._scores[:, 1:], self.floor.sample
        )
        if is_open and (not self.floor.is_initialised.any() or self._absorb_into_floor(stop)):
            self._earliest_onset = None
            yield from (boundary._replace(cause="floor") for boundary in self._gate.close(stop))
        self._update_channel_weights()

    def _absorb_into_floor(self, stop: int) -> bool:
        """Absorbs the open segment into the noise floor, if due.

        The frame detector is unaffected."""
        age = stop - self._sound_onset
        if age < _STATIONARY_AGE_FRAMES:
            return False
        start = stop - _STATIONARY_FRAMES
        levels = self._read_blocks(start, stop)[0][self.usable_channels].sum(axis=0)
        level_ratios = levels.max(axis=0) / (levels.min(axis=0) + SILENT_POWER)
        if (
            max(statistics.median(level_ratios.tolist()), level_ratios[levels.sum(axis=0).argmax()])
            > _STATIONARY_RATIO
        ):
            start = stop - _FLUCTUATING_FRAMES
            is_loud = self.compute_snr(start, stop).max() >= _LOUD_RATIO
            if age < (_LOUD_AGE_FRAMES if is_loud else _FLUCTUATING_AGE_FRAMES):
                return False
        self.floor.reset_channels(self.floor.is_initialised, *self._read_blocks(start, stop))
        return True

    def _warm_up(self, start: int, stop: int) -> Iterator[SegmenterOutput]:
        """Without a noise floor, defers scanning until `_WARM_UP_FRAMES` of signal are buffered."""
        if self._first_signal_frame is None:
            has_signal = (self.bands.read(start, stop).sum(axis=2) >= _SILENT_FRAME_POWER).any(
                axis=0
            )
            if has_signal.any():
                self._first_signal_frame = start + int(has_signal.argmax())
        if stop % ANALYSIS_BLOCK_FRAMES == 0:
            max_power = (
                self._read_blocks(stop - ANALYSIS_BLOCK_FRAMES, stop)[0].sum(axis=2).max(axis=1)
            )
            self.health.silent = max_power < _SILENT_FRAME_POWER
            if (
                self._first_signal_frame is not None
                and stop - self._first_signal_frame >= _WARM_UP_FRAMES
            ):
                yield from self._initialise_floor(self._first_signal_frame, stop)

    def _initialise_floor(self, first_frame: int, stop: int) -> Iterator[SegmenterOutput]:
        self._first_signal_frame = None
        self._had_signal[:] = False
        start = stop - (stop - first_frame) // BLOCK_FRAMES * BLOCK_FRAMES
        if start == stop:
            return
        blocks, audio = self._read_blocks(start, stop)
        has_signal = self.bands.read(start, stop).sum(axis=2) >= _SILENT_FRAME_POWER
        # If another channel has a real background, zeros mean a late start: it is initialised
        # later.
        channel_mask = has_signal.all(axis=1)
        if not channel_mask.any():
            channel_mask = blocks.sum(axis=2).max(axis=1) >= _SILENT_FRAME_POWER
        self.floor.reset_channels(channel_mask, blocks, audio)
        self._update_channel_weights()
        self._scored_end, self._scanned_end, self._scores[:] = first_frame, first_frame, 0
        while self._has_floor and self._scored_end < stop:
            yield from self._scan_frames(
                min(stop, (self._scored_end // ANALYSIS_BLOCK_FRAMES + 1) * ANALYSIS_BLOCK_FRAMES)
            )
