"""Runs a model's frame detector on a room, and keeps its recent output."""

import numpy as np

from streamfuse.audio.bands import seconds_to_frames
from streamfuse.conventions import Array, Arrays
from streamfuse.detection.activations import LabelProbability, ProbabilitySource
from streamfuse.detection.segmentation.ring_buffer import RingBuffer
from streamfuse.detection.spectra import MAX_RUN_FRAMES
from streamfuse.model.detector.network import (
    DELAY_FRAMES,
    HOLD_FRAMES,
    DetectorOutputs,
    DetectorStream,
)
from streamfuse.model.detector.spectrum import FRAMES_PER_OUTPUT
from streamfuse.model.fitted import OFFSET_THRESHOLD, logits_to_probabilities
from streamfuse.model.model import Model

DECISION_FRAMES = 2 * FRAMES_PER_OUTPUT  # the smoothed probabilities need only every second output
_SMOOTHED_OUTPUTS = 8
_SMOOTHED_FRAMES = _SMOOTHED_OUTPUTS * FRAMES_PER_OUTPUT
FRAME_DETECTOR = ProbabilitySource(
    "detector", DELAY_FRAMES + _SMOOTHED_FRAMES * 3 // 8, HOLD_FRAMES + _SMOOTHED_FRAMES // 2, 0
)
_KNOWN_FRAMES = seconds_to_frames(38.0)  # the longest chunk and its pause
_HISTORY_OUTPUTS = 6 * MAX_RUN_FRAMES // FRAMES_PER_OUTPUT  # those and a run ahead


def _smooth(probabilities: Array) -> Array:
    """The mean of each `_SMOOTHED_OUTPUTS` successive rows."""
    for width in (1, 2, 4):
        probabilities = probabilities[width:] + probabilities[:-width]
    return probabilities / _SMOOTHED_OUTPUTS


class FrameDetector:
    """A model without a detector graph gives no output."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._stream = DetectorStream(model.detector_graph) if model.detector_graph else None
        self._histories: dict[str, RingBuffer] = {}
        self._start_frame = self._end_frame = 0  # of this graph's output

    def set_model(self, model: Model) -> None:
        """The graph keeps its state if only the lessons differ."""
        if model.detector_graph != self.model.detector_graph:
            self._stream = DetectorStream(model.detector_graph) if model.detector_graph else None
            self._histories, self._start_frame = {}, self._end_frame
        if model is not self.model:
            self._histories.pop("probabilities", None)
        self.model = model

    def push_power(self, power: Array) -> None:
        """Takes (frames, bins) for a whole number of outputs, within one run of `RoomSpectra`."""
        if self._stream:
            outputs = self._stream.push(power)
            columns = outputs._asdict()
            if detector := self.model.detector:
                columns["probabilities"] = logits_to_probabilities(detector.compute_logits(outputs))
            for name, rows in columns.items():
                if name not in self._histories:
                    self._histories[name] = RingBuffer(1, _HISTORY_OUTPUTS, rows.shape[1])
                    self._histories[name].end = self._end_frame // FRAMES_PER_OUTPUT
                self._histories[name].write(rows[None])
        self._end_frame += len(power)

    def _read(self, name: str, start_frame: int, stop_frame: int) -> Array:
        """The outputs that end after `start_frame`, up to `stop_frame`. Unknown ones are 0."""
        start, stop = start_frame // FRAMES_PER_OUTPUT, stop_frame // FRAMES_PER_OUTPUT
        return self._histories[name].read(start, max(start, stop))[0]

    def _read_smoothed(self, start_frame: int, stop_frame: int) -> Array:
        start_frame -= _SMOOTHED_FRAMES - FRAMES_PER_OUTPUT
        return _smooth(self._read("probabilities", start_frame, stop_frame))

    def get_active_labels(
        self, start_frame: int, stop_frame: int
    ) -> dict[int, list[LabelProbability]]:
        """By frame, for the multiples of `DECISION_FRAMES` after `start_frame`."""
        active_labels: dict[int, list[LabelProbability]] = {}
        if (detector := self.model.detector) and "probabilities" in self._histories:
            probabilities = self._read_smoothed(start_frame, stop_frame)[1::2]
            for row, column in np.argwhere(probabilities >= OFFSET_THRESHOLD).tolist():
                label, threshold = detector.labels[column], detector.onset_thresholds[column]
                active_labels.setdefault(start_frame + (row + 1) * DECISION_FRAMES, []).append(
                    LabelProbability(label, probabilities.item(row, column), threshold)
                )
        return active_labels

    def get_peak_probabilities(self, duration_s: float) -> dict[str, float] | None:
        """Each label's maximum over the last `duration_s`. None if there is no output."""
        if not ((detector := self.model.detector) and "probabilities" in self._histories):
            return None
        start_frame = self._end_frame - seconds_to_frames(duration_s)
        peaks = self._read_smoothed(start_frame, self._end_frame).max(axis=0)
        return dict(zip(detector.labels, peaks.tolist(), strict=True))

    def get_outputs(self, model: Model, onset_frame: int, offset_frame: int, frame: int) -> Arrays:
        """The `logits` and `embeddings` that describe a sound, if they are from `model`'s graph."""
        start_frame = min(onset_frame + DELAY_FRAMES, frame - FRAMES_PER_OUTPUT)
        start_frame = max(start_frame, frame - _KNOWN_FRAMES, self._start_frame)
        stop_frame = min(frame, offset_frame + HOLD_FRAMES, self._end_frame)
        is_empty = stop_frame // FRAMES_PER_OUTPUT <= start_frame // FRAMES_PER_OUTPUT
        if is_empty or not self._stream or model.detector_graph != self.model.detector_graph:
            return {}
        return {n: self._read(n, start_frame, stop_frame).copy() for n in DetectorOutputs._fields}

    def get_speech_evidence(self, onset_frame: int, frame: int) -> float | None:
        """From 0 to 1. Audio that is no longer known may have held speech, so it gives 1."""
        detector = self.model.detector
        if detector is None or detector.speech_output is None:
            return None
        if onset_frame < max(frame - _KNOWN_FRAMES, self._start_frame) or not self._histories:
            return 1.0
        start_frame = max(onset_frame - _SMOOTHED_FRAMES, self._start_frame)
        logits = self._read("logits", start_frame, min(frame, self._end_frame))
        probabilities = logits_to_probabilities(logits[:, detector.speech_output])
        peak = float(_smooth(np.r_[np.zeros(_SMOOTHED_OUTPUTS), probabilities]).max())
        return round(min(1.0, peak * detector.speech_gain), 3)
