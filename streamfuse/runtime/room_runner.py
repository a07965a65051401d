"""Runs one room: receives its blocks, and emits its messages in stream order."""

import heapq
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from streamfuse.audio.source import Block, Source
from streamfuse.conventions import RATE_HZ, Array
from streamfuse.detection.pipeline import Pipeline, PipelineOutput, RoomContext
from streamfuse.detection.results import Detection, EventStart, SceneReport, ScoreRequest
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.message_factory import MessageFactory
from streamfuse.messaging.messages import NO_INPUT, Drops, Message, MicrophoneStatus, Status
from streamfuse.model.model import Model
from streamfuse.model.room_measure import load_room_measure
from streamfuse.model.taught import EventFeatures
from streamfuse.names import UNKNOWN
from streamfuse.runtime.config import RoomSettings, SegmenterSettings
from streamfuse.runtime.health_log import build_device_status, build_microphone_status
from streamfuse.runtime.pacing import concatenate_blocks
from streamfuse.runtime.room_labels import RoomLabels
from streamfuse.runtime.workers.scene_worker import STEP_SAMPLES, SceneStep, SceneWorker
from streamfuse.runtime.workers.score_queue import PendingRequest, ScoreQueue
from streamfuse.runtime.zone_requests import LiveEnrolment
from streamfuse.runtime.zones import RoomZones

log = logging.getLogger(__name__)

_MAX_UNSENT = 4096
_MAX_SCENE_STEPS = 3
_MINUTE_SAMPLES = 60 * RATE_HZ
_MAX_MISSING_FRACTION = 0.1  # of a minute that gets a level; the error is at most 0.5 dB
_STALE_LEVELS_S = 1.5  # after a skip, the channel levels describe zeros for this long
_TOP_SCORE_COUNT = 5
_TOP_SCORE_WINDOW_S = 2.0  # long enough to read the score of a short sound
_CLIP_MARGIN_S = 0.1
_CLIP_SLACK_S = 6.0  # segment end to label, allowing for one block and a hung worker


@dataclass
class Outbox:
    """Messages that are ready, and for clips the events' audio by id."""

    messages: list[Message] = field(default_factory=list)
    audio: dict[str, Array] = field(default_factory=dict)


class _AudioBuffer:
    def __init__(self, length_s: float) -> None:
        self._max_samples = length_s * RATE_HZ
        self._blocks: deque[tuple[int, Array]] = deque()

    def add(self, first_sample: int, samples: Array) -> None:
        self._blocks.append((first_sample, samples))
        while self._blocks[0][0] + self._blocks[0][1].shape[1] < first_sample - self._max_samples:
            self._blocks.popleft()

    def get_samples(self, begin_s: float, end_s: float) -> Array:
        begin, end = round(begin_s * RATE_HZ), round(end_s * RATE_HZ)
        return np.hstack(
            [
                samples[:, max(0, begin - block_start) : max(0, end - block_start)]
                for block_start, samples in self._blocks
            ]
        )


class RoomRunner:
    """A `live` room cannot wait for its workers, so it drops work and counts that."""

    def __init__(
        self,
        name: str,
        source: Source,
        settings: RoomSettings,
        model: Model,
        score_queue: ScoreQueue,
        scene_worker: SceneWorker | None,
        *,
        live: bool,
        started_at: datetime | None,
        is_lenient: bool = False,
    ) -> None:
        self.name, self.source = name, source
        self.labels = RoomLabels(settings, model, is_lenient=is_lenient)
        self.emits_updates = False  # provisional labels
        self.on_block: Callable[[Block], None] | None = None
        self.on_request: Callable[[ScoreRequest], None] | None = None  # for final ones
        # Its first argument is the event's id.
        self.on_event_features: Callable[[str, EventFeatures], None] | None = None
        self.is_shedding_load = False  # skips provisional labels and scenes
        self.drop_counts: Counter[str] = Counter()
        self.error: BaseException | None = None  # the last classification error
        self.has_ended = self.paused = False
        self.alarms_while_paused = False  # whether smoke and CO are reported while `paused`
        # Replay names channels as the config does, if they can be the same microphones.
        has_same_count = len(settings.microphones) == len(source.microphones)
        self.microphones = list(settings.microphones if has_same_count else source.microphones)
        started_at = started_at or source.started_at or datetime.now(UTC)
        self.message_factory = MessageFactory(name, self.microphones, started_at)
        segmenter = settings.segmenter or SegmenterSettings()
        self._pipeline = Pipeline(model, len(self.microphones), segmenter)
        self.zones = RoomZones(name, settings, source, self._pipeline.set_spatial_layout)
        self.enrolment = LiveEnrolment(self.zones)
        self._measure = load_room_measure(settings.calibration) if settings.calibration else None
        if self._measure and len(self._measure.moebius) != len(self.microphones):
            raise StreamfuseError(
                f"{settings.calibration} is for {len(self._measure.moebius)} microphones, "
                f"but room {name!r} has {len(self.microphones)}"
            )
        self._settings, self._score_queue, self._scene_worker = settings, score_queue, scene_worker
        self._is_live = live
        self._level_offset_db = settings.level_offset_db
        self._missing_samples: Counter[int] = Counter()  # samples with no microphone, by minute
        self._position = 0
        self._latest_scores: dict[str, float] = {}
        self._skipped_until_s = -_STALE_LEVELS_S
        self._unsent: deque[EventStart | PendingRequest] = deque()
        self._scene_blocks: list[Block] = []
        self._scene_futures: deque[Future[list[SceneReport]]] = deque()
        self._buffer_duration_s = segmenter.longest_s + segmenter.hangover_s + _CLIP_SLACK_S
        self._audio_buffer: _AudioBuffer | None = None
        self.set_model(model)

    @property
    def position_s(self) -> float:
        return self._position / RATE_HZ

    @property
    def fraction_done(self) -> float:
        return min(1.0, self.position_s / self.source.duration_s) if self.source.duration_s else 0.0

    @property
    def is_full(self) -> bool:
        """Whether to apply backpressure to the source."""
        is_behind = len(self._unsent) >= _MAX_UNSENT or len(self._scene_futures) >= _MAX_SCENE_STEPS
        return is_behind or self._score_queue.is_full

    @property
    def is_finished(self) -> bool:
        return self.has_ended and not self._unsent and not self._scene_futures

    def enable_audio_buffer(self) -> None:
        """From now on, each event is published with its audio."""
        self._audio_buffer = _AudioBuffer(self._buffer_duration_s)

    def apply_settings(self, settings: RoomSettings, model: Model) -> None:
        """Takes new labels, minimum scores and level offset. Open sounds continue."""
        self._settings = settings
        self._level_offset_db = settings.level_offset_db
        self.set_model(model)

    def set_model(self, model: Model) -> None:
        """The new model may lack labels that the settings name, so that is no error here."""
        self.labels = RoomLabels(self._settings, model, is_lenient=True)
        for problem in self.labels.problems:
            log.warning("%s: %s", self.name, problem)
        self._pipeline.model = model
        self._pipeline.audioset_labels = self.labels.audioset_labels
        self.message_factory.labels = self.labels.reported_labels

    def push(self, block: Block, alarm_samples: Array | None = None) -> None:
        """`alarm_samples` replace those of a silent `block`, for smoke and CO alarms alone."""
        self._pipeline.with_updates = self.emits_updates and not self.is_shedding_load
        self._pipeline.with_alarm_updates = self.emits_updates
        self.enrolment.push_block(block)
        if self.on_block:
            self.on_block(block)
        if self._audio_buffer:
            self._audio_buffer.add(self._position, block.samples)
        if not block.present.any():
            self._count_missing_samples(self._position, self._position + block.samples.shape[1])
        is_muted = alarm_samples is not None
        remainder = block.samples if alarm_samples is None else alarm_samples
        while remainder.shape[1]:
            # Scenes take the channels' reliability at fixed positions, whatever the block size.
            step_remainder = STEP_SAMPLES - self._position % STEP_SAMPLES
            sample_count = step_remainder if self._scene_worker else remainder.shape[1]
            samples, remainder = remainder[:, :sample_count], remainder[:, sample_count:]
            self._enqueue_outputs(self._pipeline.push_samples(samples, is_muted=is_muted))
            self._position += samples.shape[1]
            if self._scene_worker:
                self._scene_blocks.append(Block(samples * (not is_muted), block.present))
                if self._position % STEP_SAMPLES == 0:
                    self._submit_scene_step(self._scene_worker, is_last=False)

    def skip(self, block: Block) -> None:
        """Processes `block` as silence, during a pause or under overload."""
        detects_alarms = self.alarms_while_paused or not self.paused
        silence = Block(np.zeros_like(block.samples), np.zeros_like(block.present))
        self.push(silence, block.samples if detects_alarms else None)
        self._skipped_until_s = self.position_s
        self._latest_scores = {}

    def end(self) -> None:
        """Ends the active events. `drain` emits them like any other."""
        if not self.has_ended:
            self.has_ended = True
            self._enqueue_outputs(self._pipeline.finish())
            if self._scene_worker:
                self._submit_scene_step(self._scene_worker, is_last=True)

    def drain(self, outbox: Outbox) -> None:
        """Moves the ready messages to `outbox`, up to the first that is still pending."""
        while self._unsent and (isinstance(head := self._unsent[0], EventStart) or head.is_done):
            self._unsent.popleft()
            if isinstance(head, EventStart):
                outbox.messages.append(
                    self.message_factory.build_start(head.event_index, head.onset_s)
                )
            else:
                self._emit_label(head, outbox)
        while self._scene_futures and self._scene_futures[0].done():
            future = self._scene_futures.popleft()
            if error := future.exception():
                log.error("%s: the scene could not be classified: %r", self.name, error)
                self.error = error
                self.drop_counts["scenes"] += 1
            else:
                outbox.messages += map(self.message_factory.build_scene, future.result())
        for minute in self._pipeline.level_meter.pop_minutes():
            missing_s = self._missing_samples.pop(round(minute.start_s / 60), 0) / RATE_HZ
            if missing_s <= _MAX_MISSING_FRACTION * minute.duration_s:
                outbox.messages.append(
                    self.message_factory.build_level(minute, self._level_offset_db)
                )

    def get_microphone_statuses(self) -> list[MicrophoneStatus]:
        devices, channel_levels = (
            self.source.get_device_states(),
            self._pipeline.loudness.get_channel_levels(),
        )
        if self.paused or self.position_s < self._skipped_until_s + _STALE_LEVELS_S:
            return list(map(build_device_status, self.microphones, devices))
        return list(map(build_microphone_status, self.microphones, devices, channel_levels))

    def get_status(self, lag_s: float = 0.0, problems: Sequence[str] = ()) -> Status:
        drops = Drops(**self.drop_counts)
        status = self.message_factory.build_status(
            self.position_s,
            self.get_microphone_statuses(),
            drops,
            lag_s,
            [*problems, *self.labels.problems, *self.zones.problems],
            paused=self.paused,
        )
        status.zones, status.enrolment = self.zones.names, self.enrolment.status
        if not self.paused and any(channel.state not in NO_INPUT for channel in status.microphones):
            status.top_scores = self._get_top_scores()
        return status

    def _get_top_scores(self) -> dict[str, float]:
        scores = self._pipeline.frame_detector.get_peak_probabilities(_TOP_SCORE_WINDOW_S)
        if scores is None:
            scores = self._latest_scores
        labels = (label for label in scores if label != UNKNOWN)
        top_labels = heapq.nlargest(_TOP_SCORE_COUNT, labels, key=scores.__getitem__)
        return {label: round(scores[label], 3) for label in top_labels}

    def _count_missing_samples(self, first_sample: int, end: int) -> None:
        for minute in range(first_sample // _MINUTE_SAMPLES, end // _MINUTE_SAMPLES + 1):
            begin = minute * _MINUTE_SAMPLES
            self._missing_samples[minute] += min(end, begin + _MINUTE_SAMPLES) - max(
                first_sample, begin
            )

    def _enqueue_outputs(self, outputs: Iterable[PipelineOutput]) -> None:
        for output in outputs:
            if isinstance(output, EventStart):
                self._unsent.append(output)
                continue
            if output.is_final and self.on_request:
                self.on_request(output)
            if output.is_final and self.is_shedding_load:
                self.drop_counts["updates"] += 1  # none was requested, so one for each sound
            room = RoomContext(
                self._measure, self.labels.filter, self.on_event_features is not None
            )
            self._unsent.append(self._score_queue.add_request(output, room))

    def _submit_scene_step(self, scene_worker: SceneWorker, is_last: bool) -> None:
        blocks, self._scene_blocks = self._scene_blocks, []
        if self._is_live and (
            self.is_shedding_load or len(self._scene_futures) >= _MAX_SCENE_STEPS
        ):
            self.drop_counts["scenes"] += 1
            return
        first_sample = self._position - sum(block.samples.shape[1] for block in blocks)
        channel_reliability = np.array(
            [levels.reliability for levels in self._pipeline.loudness.get_channel_levels()]
        )
        self._scene_futures.append(
            scene_worker.submit(
                SceneStep(
                    self.name,
                    first_sample,
                    concatenate_blocks(blocks),
                    channel_reliability,
                    is_last,
                )
            )
        )

    def _emit_label(self, pending: PendingRequest, outbox: Outbox) -> None:
        request, detection = pending.request, pending.detection
        if detection is None:
            self.drop_counts["events" if request.is_final else "updates"] += 1
        else:
            self._latest_scores = detection.scores
        if request.is_final:
            self.error = pending.error or self.error
            detection = detection or Detection(UNKNOWN, 0.0, **request.get_measurements())
            self._emit_event(detection, outbox)
        elif detection:
            outbox.messages.append(self.message_factory.build_update(detection))

    def _emit_event(self, detection: Detection, outbox: Outbox) -> None:
        event = self.message_factory.build_event(detection)
        outbox.messages.append(event)
        if self.on_event_features and detection.event_features:
            self.on_event_features(event.id, detection.event_features)
        if self._audio_buffer:
            span_s = event.onset - _CLIP_MARGIN_S, event.offset + _CLIP_MARGIN_S
            if (samples := self._audio_buffer.get_samples(*span_s)).any():
                outbox.audio[event.id] = samples
            else:  # an alarm during a pause
                event.no_clip = "off"
