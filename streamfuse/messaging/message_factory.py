"""Converts engine outputs to messages. Wall-clock time and ids are attached here."""

import math
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from streamfuse.detection import results
from streamfuse.messaging.messages import (
    NO_INPUT,
    Activity,
    Drops,
    Event,
    Level,
    MicrophoneStatus,
    MicrophoneVote,
    Scene,
    Start,
    Status,
    Update,
)
from streamfuse.names import UNKNOWN

# How long `activity` reports the outcome of the last event.
RECENT_EVENT_S = 5.0
_MAX_MAGNITUDE = 999.0


def _round_number(value: float, digits: int) -> float:
    """Clamps and rounds `value`, since JSON has no infinity and no NaN."""
    if -_MAX_MAGNITUDE < value < _MAX_MAGNITUDE:
        return round(float(value), digits)
    return _MAX_MAGNITUDE if value > 0 else -_MAX_MAGNITUDE


def _round_scores(scores: dict[str, float]) -> dict[str, float]:
    return {label: _round_number(score, 4) for label, score in scores.items()}


def _round_level(level_db: float | None) -> float | None:
    return _round_number(level_db, 1) if level_db is not None and math.isfinite(level_db) else None


def _round_seconds(time_s: float) -> float:
    return round(float(time_s), 4)


def _build_microphone_scores(microphone: str, channel: results.ChannelScores) -> MicrophoneVote:
    return MicrophoneVote(
        name=microphone,
        snr_db=_round_number(channel.snr_db, 1),
        level_db=_round_number(channel.level_db, 1),
        weight=_round_number(channel.weight, 4),
        systems={system: _round_scores(scores) for system, scores in channel.systems.items()},
        system_weights=_round_scores(channel.system_weights),
    )


class MessageFactory:
    """Builds the messages of one room's stream. `started_at` and `labels` may be reassigned."""

    def __init__(
        self,
        room: str,
        microphones: Sequence[str],
        started_at: datetime,
        labels: Sequence[str] = (),
    ) -> None:
        self.labels = labels
        self.room = room
        self.microphones = list(microphones)
        self.started_at = started_at
        self._stream_id = secrets.token_hex(6)
        self._active_ids: set[str] = set()
        self._event_count = 0
        self._rejected_count = 0
        self._last_event: Event | None = None

    def get_event_id(self, event_index: int) -> str:
        """The id of an event in messages, history and clips."""
        return f"{self._stream_id}-{event_index}"

    def build_start(self, event_index: int, onset_s: float) -> Start:
        id = self.get_event_id(event_index)
        self._active_ids.add(id)
        return Start(
            room=self.room,
            time=self._position_to_time(onset_s),
            id=id,
            onset=_round_seconds(onset_s),
        )

    def build_update(self, detection: results.Detection) -> Update:
        return Update(
            room=self.room,
            time=self._position_to_time(detection.onset_s),
            id=self.get_event_id(detection.event_index),
            label=detection.label,
            score=_round_number(detection.score, 4),
            scores=_round_scores(detection.scores),
            onset=_round_seconds(detection.onset_s),
            offset=_round_seconds(detection.offset_s),
            kind=detection.kind,
            continues=self._get_previous_id(detection),
            decided_by=detection.decided_by,
            zone=detection.location.zone,
        )

    def build_event(self, detection: results.Detection) -> Event:
        is_rejected = detection.label == UNKNOWN
        event = Event(
            room=self.room,
            time=self._position_to_time(detection.onset_s),
            id=self.get_event_id(detection.event_index),
            label=detection.label,
            score=_round_number(detection.score, 4),
            scores=_round_scores(detection.scores),
            onset=_round_seconds(detection.onset_s),
            offset=_round_seconds(detection.offset_s),
            level_db=_round_number(detection.level_db, 1),
            microphones=list(map(_build_microphone_scores, self.microphones, detection.channels)),
            continues=self._get_previous_id(detection),
            kind=detection.kind,
            count=None if detection.count is None or is_rejected else int(detection.count),
            speech=None if detection.speech is None else _round_number(detection.speech, 4),
            taught=detection.decided_by == "lesson",
            decided_by=detection.decided_by,
            azimuth_deg=detection.location.azimuth_deg,
            zone=detection.location.zone,
        )
        self._active_ids.discard(event.id)
        self._event_count += 1
        self._rejected_count += is_rejected
        self._last_event = event
        return event

    def build_scene(self, scene: results.SceneReport) -> Scene:
        return Scene(
            room=self.room,
            time=self._position_to_time(scene.at_s),
            label=scene.label,
            score=_round_number(scene.score, 4),
            scores=_round_scores(scene.scores),
            onset=_round_seconds(scene.since_s),
            offset=_round_seconds(scene.at_s),
            changed=bool(scene.changed),
        )

    def build_level(self, minute: results.MinuteLevel, offset_db: float | None = None) -> Level:
        """`offset_db` is the room's calibration: the dB SPL of a full-scale signal."""
        return Level(
            room=self.room,
            time=self._position_to_time(minute.start_s),
            onset=_round_seconds(minute.start_s),
            offset=_round_seconds(minute.start_s + minute.duration_s),
            leq_db=_round_number(minute.leq_db + (offset_db or 0), 1),
            max_db=_round_number(minute.max_db + (offset_db or 0), 1),
            calibrated=offset_db is not None,
        )

    def build_status(
        self,
        position_s: float,
        microphones: Sequence[MicrophoneStatus],
        drops: Drops | None = None,
        lag_s: float = 0.0,
        problems: Sequence[str] = (),
        paused: bool = False,
    ) -> Status:
        return Status(
            room=self.room,
            time=self._position_to_time(position_s),
            activity="paused" if paused else self._get_activity(position_s, microphones),
            microphones=[
                MicrophoneStatus(
                    name=microphone.name,
                    state=microphone.state,
                    why=microphone.why,
                    level_db=_round_level(microphone.level_db),
                    noise_floor_db=_round_level(microphone.noise_floor_db),
                    threshold_db=_round_level(microphone.threshold_db),
                    masked_db=_round_level(microphone.masked_db),
                    lost_samples=int(microphone.lost_samples),
                )
                for microphone in microphones
            ],
            drops=drops or Drops(),
            lag_s=_round_seconds(lag_s),
            position=_round_seconds(position_s),
            events=self._event_count,
            rejected=self._rejected_count,
            labels=list(self.labels),
            problems=list(problems),
            sounding=sorted(self._active_ids),
            paused=paused,
        )

    def _get_activity(self, position_s: float, microphones: Sequence[MicrophoneStatus]) -> Activity:
        if all(microphone.state in NO_INPUT for microphone in microphones):
            return "no_input"
        if self._active_ids:
            return "sounding"
        if self._last_event and position_s - self._last_event.offset < RECENT_EVENT_S:
            return "rejected" if self._last_event.label == UNKNOWN else "detected"
        return "below_threshold"

    def _get_previous_id(self, detection: results.Detection) -> str | None:
        return None if detection.continues is None else self.get_event_id(detection.continues)

    def _position_to_time(self, position_s: float) -> datetime:
        return self.started_at.astimezone(UTC) + timedelta(seconds=float(position_s))
