"""One room's pipeline, from samples to labelled events.

`Pipeline` proposes, tracks and accumulates, and gives a `ScoreRequest` for each label that is due.
`classify_event` scores, fuses, adapts and decides. It keeps no state, so any worker may take any
request. All state changes at fixed sample counts, so the block size changes no result.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from streamfuse.audio.bands import ANALYSIS_BLOCK_FRAMES, frames_to_seconds, seconds_to_frames
from streamfuse.conventions import Array
from streamfuse.detection import audioset
from streamfuse.detection.activations import ActivationSet
from streamfuse.detection.alarm_patterns.detector import AlarmPatternDetector
from streamfuse.detection.counting import count_bursts
from streamfuse.detection.decision import LabelFilter, decide_label
from streamfuse.detection.frame_detector import DECISION_FRAMES, FRAME_DETECTOR, FrameDetector
from streamfuse.detection.levels import LevelMeter
from streamfuse.detection.loudness import LoudnessMonitor
from streamfuse.detection.onsets import find_nearest_rise
from streamfuse.detection.results import Detection, EventStart, Location, Prediction, ScoreRequest
from streamfuse.detection.scoring import explain_channels, score_request
from streamfuse.detection.segmentation.gate import SegmentEnd, SegmentStart
from streamfuse.detection.segmentation.segmenter import AnalysisBlockEnd, Segmenter, SegmenterOutput
from streamfuse.detection.segmentation.settings import SegmenterSettings
from streamfuse.detection.spatial.analyzer import SpatialAccumulator
from streamfuse.detection.spatial.layout import MicrophoneLayout
from streamfuse.detection.spatial.zones import Zone
from streamfuse.detection.spectra import RoomSpectra
from streamfuse.detection.statistics import SELECTION_FRAMES, EventStatistics
from streamfuse.detection.tracker import ActiveEvent, EventTracker
from streamfuse.errors import StreamfuseError
from streamfuse.model.model import Model
from streamfuse.model.room_measure import RoomMeasure
from streamfuse.names import ALARM, SAFETY_KINDS

PipelineOutput = EventStart | ScoreRequest

# Shorter intervals cost more, and change no result.
_ACCUMULATION_FRAMES = 2 * ANALYSIS_BLOCK_FRAMES
_MAX_UPDATE_INTERVAL_FRAMES = seconds_to_frames(4.0)


class Pipeline:
    """These attributes may be set at any time.

    `model`: an open event keeps the one that it began with.
    `with_updates`: whether an open event also gives requests that are not final.
    `with_alarm_updates`: whether it does so at once for each match of an alarm pattern.
    `audioset_labels`: the AudioSet classes to detect, which need a model with YAMNet.
    """

    def __init__(
        self,
        model: Model,
        channel_count: int,
        settings: SegmenterSettings | None = None,
        with_updates: bool = False,
    ) -> None:
        if model.recipe.kind != "event":
            raise StreamfuseError("this model names scenes, not events; give it as --scene-model")
        settings = settings or SegmenterSettings()
        self.model, self.with_updates = model, with_updates
        self.with_alarm_updates = with_updates
        self.audioset_labels: tuple[str, ...] = ()
        self._segmenter = Segmenter(channel_count, settings)
        self._spectra = RoomSpectra(channel_count)
        self.frame_detector = FrameDetector(model)
        self._alarm_detector = AlarmPatternDetector(channel_count)
        self.loudness = LoudnessMonitor(self._segmenter)
        self.level_meter = LevelMeter(self._segmenter)
        self._detector_labels = ActivationSet(FRAME_DETECTOR)
        self._audioset_classes = ActivationSet(audioset.AUDIOSET)
        self._tracker = EventTracker(
            seconds_to_frames(settings.longest_s), partial(find_nearest_rise, self._segmenter.bands)
        )
        self._statistics: dict[int, EventStatistics] = {}
        self._last_closed: dict[int | None, EventStatistics] = {}
        self._tracked_frame = 0
        self._is_muted = False
        self._outputs: list[PipelineOutput] = []

    def push_samples(self, samples: Array, *, is_muted: bool = False) -> list[PipelineOutput]:
        """Takes (channels, samples); an absent microphone gives zeros.

        If `is_muted`, only smoke and CO alarms are detected, and all else gets silence.
        """
        if is_muted != self._is_muted or self.model is not self.frame_detector.model:
            self._analyse_spectra()
            self._is_muted = is_muted
            self.frame_detector.set_model(self.model)
        while samples.shape[1]:
            # The spectra run several steps ahead, since one long run costs less than many short.
            run = self._spectra.take_run(samples)
            samples = samples[:, run.shape[1] :]
            self._track_marks(self._segmenter.push(np.zeros_like(run) if is_muted else run))
        return self._pop_outputs()

    def finish(self) -> list[PipelineOutput]:
        """Ends the open events, at the end of the stream."""
        end_frame = self._segmenter.bands.end
        self.level_meter.measure_pending(last=True)
        self._track_marks(self._segmenter.finish())
        self._track_activations(end_frame)
        self._tracker.finish(end_frame)
        self._report_changes(end_frame)
        return self._pop_outputs()

    def set_spatial_layout(self, layout: MicrophoneLayout, zones: Sequence[Zone] = ()) -> None:
        """Locates the events from now on. Those that are open get no location."""
        self._spectra.set_spatial_layout(layout, zones)
        for statistics in self._statistics.values():
            statistics.spatial = None

    # Propose and track

    def _analyse_spectra(self) -> None:
        """The detectors run only when their result is needed."""
        if (power := self._spectra.compute_mixed_power()) is not None:
            self.frame_detector.push_power(np.zeros_like(power) if self._is_muted else power)

    def _track_marks(self, marks: Iterable[SegmenterOutput]) -> None:
        for mark in marks:
            frame = mark.decision_frame
            if isinstance(mark, SegmentStart):
                self._track_activations(frame - 1)
                self._tracker.start_segment(mark)
            elif isinstance(mark, SegmentEnd):
                self._track_activations(frame - 1)
                self._tracker.end_segment(mark, self._alarm_detector.is_confirmation_due)
            elif isinstance(mark, AnalysisBlockEnd):
                self._end_step(frame)
            elif frame % ANALYSIS_BLOCK_FRAMES == 0 or self._list_due_events(frame):
                self._track_activations(frame)
            self._report_changes(frame)

    def _track_activations(self, frame: int) -> None:
        start_frame, stop_frame = self._tracked_frame, frame - frame % DECISION_FRAMES
        if stop_frame <= start_frame:
            return
        self._tracked_frame = stop_frame
        self._analyse_spectra()
        tracker, activation_set = self._tracker, self._detector_labels
        active_labels = self.frame_detector.get_active_labels(start_frame, stop_frame)
        if not (active_labels or activation_set.activations or tracker.open_events):
            return
        for frame in range(start_frame + DECISION_FRAMES, stop_frame + 1, DECISION_FRAMES):
            for activation in activation_set.update(frame, active_labels.get(frame, ())):
                tracker.add_activation(activation)
            tracker.advance(frame)
            self._report_changes(frame)
            for event in self._list_due_events(frame):
                interval_frames = min(frame - event.onset_frame, _MAX_UPDATE_INTERVAL_FRAMES)
                self._statistics[event.index].update_frame = frame + interval_frames
                self._outputs.append(self._build_request(event, frame))

    def _end_step(self, frame: int) -> None:
        tracker = self._tracker
        self._analyse_spectra()
        alarm_events = []
        for match in self._alarm_detector.push_step(self._spectra.pop_step_power()):
            if match.kind in SAFETY_KINDS or not self._is_muted:
                alarm_events.append(tracker.add_alarm(match))
        if self.audioset_labels or self._audioset_classes.activations:
            classes = audioset.detect_classes(self.model, self.audioset_labels, self._segmenter)
            for activation in self._audioset_classes.update(frame, classes):
                tracker.add_activation(activation)
        if span := self.loudness.find_unreported_sound(tracker):
            tracker.add_brief_segment(*span)
        tracker.advance(frame)
        self._report_changes(frame)
        for event in tracker.open_events:
            if frame % _ACCUMULATION_FRAMES == 0 and frame >= event.onset_frame + SELECTION_FRAMES:
                self._accumulate(event, frame)
            if self.with_alarm_updates and event in alarm_events:
                self._outputs.append(self._build_request(event, frame))
        self.level_meter.measure_pending()
        self._spectra.update_weights(self._segmenter)

    # Accumulate and request

    def _report_changes(self, frame: int) -> None:
        for event, is_closed in self._tracker.changes:
            if is_closed:
                self._outputs.append(self._build_request(event, frame, is_final=True))
                self._last_closed = {event.index: self._statistics.pop(event.index)}
                continue
            onset_frame = event.onset_frame
            statistics = EventStatistics(self._segmenter, self.model, onset_frame)
            if (previous := self._last_closed.get(event.continues)) and event.is_segment:
                statistics.continue_from(previous)
            if analyzer := self._spectra.spatial:
                earlier = previous.spatial if previous else None
                statistics.spatial = SpatialAccumulator(analyzer, onset_frame, frame, earlier)
            self._statistics[event.index] = statistics
            self._outputs.append(EventStart(event.index, frames_to_seconds(onset_frame)))
        self._tracker.changes.clear()

    def _list_due_events(self, frame: int) -> list[ActiveEvent]:
        """Those that need a provisional label."""
        events = self._tracker.open_events if self.with_updates else []
        frame -= frame % DECISION_FRAMES
        return [event for event in events if frame >= self._statistics[event.index].update_frame]

    def _accumulate(self, event: ActiveEvent, frame: int, is_final: bool = False) -> int:
        """Adds the frames that are now known to belong to the event, and returns their end."""
        end_frame = event.offset_frame or (
            self._segmenter.get_segment_end(frame) if event.is_segment else event.get_latest_frame()
        )
        statistics = self._statistics[event.index]
        statistics.advance(end_frame, frame, with_features=event.is_segment, is_last=is_final)
        if statistics.spatial:
            statistics.spatial.advance(min(end_frame, frame, self._tracked_frame), frame)
        return min(end_frame, frame)

    def _build_request(
        self, event: ActiveEvent, frame: int, is_final: bool = False
    ) -> ScoreRequest:
        end_frame = self._accumulate(event, frame, is_final)
        statistics = self._statistics[event.index]
        model, levels_db = statistics.model, statistics.levels_db.round(1)
        return ScoreRequest(
            event_index=event.index,
            is_final=is_final,
            onset_s=frames_to_seconds(event.onset_frame),
            offset_s=frames_to_seconds(end_frame if is_final else frame),
            continues=event.continues,
            model_id=model.id,
            level_db=float(levels_db[statistics.channels[0]]),
            snr_db=statistics.snr_db,
            levels_db=levels_db,
            location=statistics.spatial.estimate_location() if statistics.spatial else Location(),
            channels=statistics.channels,
            channel_reliability=statistics.reliability[statistics.channels],
            feature_parts=statistics.get_feature_parts(),
            detector_outputs=self.frame_detector.get_outputs(
                model, event.onset_frame, end_frame, frame
            ),
            excluded_labels=event.get_excluded_labels(model.labels),
            prediction=_get_proposed_prediction(event),
            bands=statistics.read_bands(frame),
            speech=self.frame_detector.get_speech_evidence(event.onset_frame, frame),
        )

    def _pop_outputs(self) -> list[PipelineOutput]:
        outputs, self._outputs = self._outputs, []
        return outputs


def _get_proposed_prediction(event: ActiveEvent) -> Prediction | None:
    if event.alarm:
        return Prediction(ALARM, round(event.alarm.score, 3), "pattern", event.alarm.kind)
    if event.is_audioset and (activation := event.activation):
        return Prediction(activation.label, round(activation.peak_probability, 3), "audioset")
    return None


# Score, fuse, adapt and decide


@dataclass(frozen=True, eq=False)
class RoomContext:
    """The settings of a room that affect its labels."""

    measure: RoomMeasure | None = None
    label_filter: LabelFilter = field(default_factory=LabelFilter)
    with_event_features: bool = False  # whether final detections carry what a lesson needs


def classify_event(model: Model, request: ScoreRequest, room: RoomContext) -> Detection:
    scores = score_request(model, request, room.measure)
    prediction = decide_label(model, request, scores, room.label_filter)
    label_scores = dict(zip(model.labels, scores.probabilities.round(3).tolist(), strict=True))
    event_features, embeddings = None, request.detector_outputs.get("embeddings")
    if room.with_event_features and request.is_final:
        event_features = model.build_event_features(scores.features, embeddings)
    return Detection(
        **vars(prediction),
        **request.get_measurements(),
        scores=label_scores | {prediction.label: prediction.score},
        channels=explain_channels(model, request, scores),
        count=count_bursts(prediction.label, request.bands) if request.is_final else None,
        event_features=event_features,
    )
