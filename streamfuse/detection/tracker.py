"""Merges proposed intervals into events, and sets their boundaries, indices and continuations.

The proposals are the segmenter's segments, label activations and alarm patterns. A sound that rises
out of quiet is bounded by its segment. Any other sound is bounded by its activation or pattern.
The tracker chooses no label: it only keeps concurrent events from having the same one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from streamfuse.audio.bands import seconds_to_frames
from streamfuse.detection.activations import Activation
from streamfuse.detection.alarm_patterns.detector import AlarmMatch
from streamfuse.detection.segmentation.gate import SegmentEnd, SegmentStart
from streamfuse.names import ALARM, CONTINUOUS_LABELS, UNKNOWN, AlarmKind

_LONG_CHUNK_FRAMES, _AUDIOSET_CHUNK_FRAMES = seconds_to_frames(300.0), seconds_to_frames(30.0)
_MAX_LINK_GAP_FRAMES = seconds_to_frames(1.5)
_RESOLUTION_FRAMES = seconds_to_frames(0.3)  # the frame detector cannot separate closer onsets
# An activation must outlast a reported sound by this much.
_MIN_REMAINDER_FRAMES = seconds_to_frames(0.9)
# The beeps of one group are further apart than the hangover.
_BEEP_GAP_FRAMES = seconds_to_frames(0.9)
_ALARM_WAIT_FRAMES = seconds_to_frames(2.5)  # the pattern detector needs the silence after a group


@dataclass(eq=False)
class ActiveEvent:
    index: int
    onset_frame: int
    continues: int | None = None
    is_segment: bool = False  # it is alone in its segment, so its features describe one sound
    activation: Activation | None = None
    alarm: AlarmMatch | None = None
    is_audioset: bool = False  # a separate vocabulary, so nothing competes with it
    is_alarm_due: bool = False  # it began when an alarm's next group was expected
    competing_labels: set[str] = field(default_factory=set)  # those of concurrent events
    offset_frame: int | None = None  # set once it has ended
    close_frame: int | None = None  # set while an ended segment waits for more beeps

    @property
    def label(self) -> str:
        """That of its activation, or empty. It is not the event's final label."""
        return self.activation.label if self.activation else ""

    @property
    def may_be_alarm(self) -> bool:
        """Whether it may be the beeps of an alarm that is not yet confirmed."""
        return self.alarm is None and (self.is_alarm_due or self.label in ("", ALARM))

    def is_active(self, frame: int) -> bool:
        return bool(self.activation and frame - self.activation.active_frame < _RESOLUTION_FRAMES)

    def ends_after(self, frame: int) -> bool:
        return self.offset_frame is None or self.offset_frame > frame

    def get_excluded_labels(self, labels: Sequence[str]) -> frozenset[str]:
        """Outside a segment, speech and music are separate events from the sounds over them."""
        excluded_labels = self.competing_labels
        if self.label and not self.is_segment:
            is_continuous = self.label in CONTINUOUS_LABELS
            excluded_labels = excluded_labels.union(labels if is_continuous else CONTINUOUS_LABELS)
        return frozenset(label for label in excluded_labels if label not in (self.label, UNKNOWN))

    def get_latest_frame(self) -> int:
        """The end of what its proposals have covered so far."""
        # Lessons change activations, so the pattern alone bounds an alarm that has a kind.
        activation = None if self.alarm and self.alarm.kind else self.activation
        offsets = [proposal.offset_frame for proposal in (self.alarm, activation) if proposal]
        return max([self.onset_frame + 1, *offsets])


class EventTracker:
    """Its methods take proposals in time order, and append to `changes`.

    `refine_onset(onset_frame, current_frame)` improves the onset of an activation.
    """

    def __init__(self, max_duration_frames: int, refine_onset: Callable[[int, int], int]) -> None:
        self.open_events: list[ActiveEvent] = []
        self.changes: list[tuple[ActiveEvent, bool]] = []  # with whether it closed or opened
        self.latest_onset_frame = -_LONG_CHUNK_FRAMES
        self._max_frames = max_duration_frames
        self._refine_onset = refine_onset
        self._event_count = 0
        self._segment: ActiveEvent | None = None  # the event of the segmenter's open segment
        self._last_segment: ActiveEvent | None = None
        self._last_alarms: dict[AlarmKind | None, ActiveEvent] = {}  # closed; None: of no kind

    def start_segment(self, start: SegmentStart) -> None:
        frame = start.decision_frame
        unbounded = [event for event in self._get_detector_events() if not event.is_segment]
        if self._get_alarm_event() or any(
            event.is_active(frame) or (event.activation and event.activation.is_background)
            for event in unbounded
        ):
            return  # the rise in level is most likely that sound
        for event in unbounded:
            self._close(event)
        previous = self._last_segment
        gap_frames = start.onset - (previous.offset_frame or 0) if previous else 0
        if previous and previous.close_frame and gap_frames <= _BEEP_GAP_FRAMES:
            self._segment, self._last_segment = previous, None
            previous.offset_frame = previous.close_frame = None
            return
        if not start.is_continuation or gap_frames > _MAX_LINK_GAP_FRAMES:
            previous = None
        self._segment = self._open(start.onset, previous)
        self._segment.is_segment = True
        if previous and previous.activation and not previous.activation.has_ended:
            self._attach(self._segment, previous.activation)

    def end_segment(self, end: SegmentEnd, is_alarm_due: Callable[[int], bool]) -> None:
        """A beep stays open for the next one, and for the pattern if an alarm's group was due."""
        event, self._segment = self._segment, None
        if event is None:
            return
        activation = event.activation
        outlasts_segment = activation and (end.cause == "floor" or activation.is_background)
        if activation and outlasts_segment and not activation.has_ended:
            event.is_segment = False
            return
        event.offset_frame, self._last_segment = end.offset, event
        is_short = end.offset - event.onset_frame < self._max_frames // 2
        may_be_beep = end.cause == "quiet" and is_short
        event.is_alarm_due = may_be_beep and is_alarm_due(event.onset_frame)
        if event.is_alarm_due:
            event.close_frame = end.decision_frame + _ALARM_WAIT_FRAMES
        elif may_be_beep and event.label == ALARM:
            event.close_frame = end.offset + _BEEP_GAP_FRAMES
        else:
            self._close(event)

    def add_brief_segment(self, onset_frame: int, offset_frame: int) -> None:
        """Reports a loud sound that no other proposal covers."""
        event = self._open(onset_frame)
        event.is_segment, event.offset_frame = True, offset_frame
        event.competing_labels.update(other.label for other in self._get_detector_events())
        self._close(event)

    def add_activation(self, activation: Activation) -> None:
        """Takes an activation at each frame at which it is confident."""
        if any(event.activation is activation for event in self.open_events):
            return
        if activation.source.name == "audioset":
            self._attach(self._open(activation.rise_frame), activation)
            return
        segment, reported_frame = self._segment, activation.reported_frame
        if self._last_segment:
            reported_frame = max(reported_frame, self._last_segment.offset_frame or 0)
        if activation.rise_frame < reported_frame > activation.offset_frame - _MIN_REMAINDER_FRAMES:
            return  # the tail of a sound that has been reported
        onset_frame = max(activation.rise_frame, reported_frame)
        if event := self._find_same_sound(activation, onset_frame):
            rival = event.activation
            min_probability = rival.peak_probability if rival and rival.is_confident else 0
            if activation.peak_probability > min_probability:
                self._attach(event, activation)
            return
        if onset_frame > reported_frame:
            refined_frame = self._refine_onset(onset_frame, activation.active_frame)
            onset_frame = max(refined_frame, reported_frame)
        earliest_frame = activation.offset_frame - self._max_frames // 2
        self._attach(self._open(max(onset_frame, earliest_frame)), activation)
        if segment and segment.activation and not segment.activation.has_ended:
            # The segment now holds two sounds, so it bounds neither.
            segment.is_segment, self._segment = False, None

    def add_alarm(self, match: AlarmMatch) -> ActiveEvent:
        """Takes each match of a confirmed alarm. All events of one alarm form one chain."""
        for event in list(self.open_events):
            if event.alarm and event.alarm.kind in (match.kind, None):
                is_too_long = match.offset_frame - event.onset_frame > self._max_frames
                if event.alarm.kind == match.kind and not is_too_long:
                    event.alarm = match
                    return event
                event.offset_frame = event.alarm.offset_frame
                self._close(event)
        # Until an alarm is confirmed, its beeps are reported as ordinary events.
        earlier_events = self._last_alarms.get(match.kind), self._last_alarms.get(None)
        previous = next((e for e in earlier_events if e and e.ends_after(match.onset_frame)), None)
        events = [e for e in self.open_events if e.may_be_alarm and e.ends_after(match.onset_frame)]
        if not events:
            onset_frame = match.group_onset_frame if previous else match.onset_frame
            events = [self._open(max(onset_frame, (previous and previous.offset_frame) or 0))]
        for event in events:
            if event is self._segment:
                self._segment = None
            event.alarm, event.is_segment, event.close_frame = match, False, None
            event.continues = previous.index if previous else event.continues
            if event is not events[-1]:
                self._close(previous := event)
        event.offset_frame = None
        return event

    def advance(self, frame: int) -> None:
        """Closes the events whose proposals have ended, and splits those that are too long."""
        for event in list(self.open_events):
            activation = event.activation
            if event.alarm:
                if frame >= event.alarm.expiry_frame:
                    self._close(event)
            elif event.is_segment:
                if event.close_frame is not None and frame >= event.close_frame:
                    self._close(event)
            elif activation and activation.has_ended:
                self._close(event)
            elif activation and activation.active_frame == frame:
                max_frames = _LONG_CHUNK_FRAMES if activation.is_continuous else self._max_frames
                max_frames = _AUDIOSET_CHUNK_FRAMES if event.is_audioset else max_frames
                if activation.offset_frame - event.onset_frame >= max_frames:
                    self._close(event)
                    self._attach(self._open(activation.offset_frame, event), activation)

    def finish(self, frame: int) -> None:
        """Closes every event, at the end of the stream."""
        for event in list(self.open_events):
            if not (event.alarm or event.is_segment) and event.is_active(frame):
                event.offset_frame = frame
            self._close(event)

    def _get_alarm_event(self) -> ActiveEvent | None:
        return next((event for event in self.open_events if event.alarm), None)

    def _get_detector_events(self) -> list[ActiveEvent]:
        return [event for event in self.open_events if event.label and not event.is_audioset]

    def _find_same_sound(self, activation: Activation, onset_frame: int) -> ActiveEvent | None:
        """The open event that `activation` describes, if it is not a new sound."""
        alarm_event = self._get_alarm_event()  # a lesson may give its beeps another label
        if alarm_event and activation.label in (ALARM, alarm_event.label):
            return alarm_event
        if self._segment and self._segment.label in ("", activation.label):
            return self._segment
        for event in self._get_detector_events():
            rival = event.activation
            if not rival or rival.is_continuous or activation.is_continuous or event.close_frame:
                continue
            # Two labels for one sound share its probability; two sounds make both confident.
            shares_probability = event.is_active(activation.active_frame) and not rival.is_confident
            if shares_probability or onset_frame - event.onset_frame < _RESOLUTION_FRAMES:
                return event
        return None

    def _attach(self, event: ActiveEvent, activation: Activation) -> None:
        event.activation, event.is_audioset = activation, activation.source.name == "audioset"
        for other in () if event.is_audioset else self._get_detector_events():
            if other is not event and other.offset_frame is None:
                other.competing_labels.add(activation.label)
                event.competing_labels.add(other.label)
        is_adjacent = activation.label == ALARM or event.onset_frame <= activation.reported_frame
        if event.continues is None and is_adjacent:
            event.continues = activation.reported_index

    def _open(self, onset_frame: int, previous: ActiveEvent | None = None) -> ActiveEvent:
        event = ActiveEvent(self._event_count, onset_frame, previous.index if previous else None)
        self._event_count += 1
        self.latest_onset_frame = max(self.latest_onset_frame, onset_frame)
        self.open_events.append(event)
        self.changes.append((event, False))
        return event

    def _close(self, event: ActiveEvent) -> None:
        offset_frame = max(event.offset_frame or event.get_latest_frame(), event.onset_frame + 1)
        event.offset_frame, event.close_frame = offset_frame, None
        self.open_events.remove(event)
        self.changes.append((event, True))
        if activation := event.activation:
            activation.reported_index, activation.reported_frame = event.index, offset_frame
        if event.alarm or event.may_be_alarm:
            self._last_alarms[event.alarm and event.alarm.kind] = event
