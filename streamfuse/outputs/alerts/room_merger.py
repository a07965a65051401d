"""Merges the alerts that one sound triggers in several rooms. Times are the messages' own."""

from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import structs

from streamfuse.messaging.protocol import Alert
from streamfuse.names import ALARM, SAFETY_KINDS, AlarmKind
from streamfuse.outputs.alerts.sounds import Sound, get_end_time
from streamfuse.outputs.alerts.watcher import Trigger
from streamfuse.outputs.alerts.wording import describe_sound
from streamfuse.runtime.config.alert_rules import AlertRule

_CLOCK_TOLERANCE_S = 0.5
_MAX_TRIGGER_DIFFERENCE_S = 5.0
_MAX_ONSET_DIFFERENCE_S = 2.0  # an alarm that starts later than this in another room has spread
_MAX_CONFIRMATION_LAG_S = 30.0  # a distant room needs more cycles to confirm an alarm
_ACTIVE_WITHIN_S = 15.0
_MAX_BEEP_GAP_S = 6.0  # a CO alarm pauses for 5 s between groups
_MAX_TRACKED_EVENTS = 10_000
_MAX_GROUPS = 1000


class _Activity(NamedTuple):
    """A room's latest sound of one label. `onset_s` is that of its chain of events."""

    onset_s: float
    end_s: float
    kind: AlarmKind | None


@dataclass
class _Group:
    rule: AlertRule
    alert: Alert
    suffix: str  # of the text, such as " for 10 min"
    onsets_s: dict[str, float]  # by each room that the alert names
    triggered_rooms: set[str]


class RoomMerger:
    def __init__(self) -> None:
        self._chain_onsets_s: OrderedDict[str, float] = OrderedDict()  # by event id
        self._activity: dict[str, dict[str, _Activity]] = {}  # by label, then by room
        self._groups: deque[_Group] = deque(maxlen=_MAX_GROUPS)

    def observe(self, sound: Sound) -> None:
        """Call it with each update and event, before `merge` gets their triggers."""
        onsets_s, activities = self._chain_onsets_s, self._activity.setdefault(sound.label, {})
        onset_s, end_s, kind = sound.time.timestamp(), get_end_time(sound), sound.kind
        previous = activities.get(sound.room)
        # The beeps before an alarm's confirmation may be separate events.
        if previous and sound.label == ALARM and onset_s - previous.end_s <= _MAX_BEEP_GAP_S:
            onset_s, end_s = min(onset_s, previous.onset_s), max(end_s, previous.end_s)
            kind = kind or previous.kind
        for event_id in filter(None, (sound.id, sound.continues)):
            onset_s = min(onset_s, onsets_s.get(event_id, onset_s))
        onsets_s[sound.id] = onset_s
        if len(onsets_s) > _MAX_TRACKED_EVENTS:
            onsets_s.popitem(last=False)
        activities[sound.room] = _Activity(onset_s, end_s, kind)

    def merge(self, trigger: Trigger) -> tuple[Alert, bool]:
        """The alert that covers `trigger`, and whether it is new. An earlier one is updated."""
        rule, alert = trigger.rule, structs.replace(trigger.alert)
        if alert.id is None or alert.label is None:
            return alert, True
        onset_s = self._chain_onsets_s.get(alert.id, alert.time.timestamp())
        for group in reversed(self._groups):
            if group.rule == rule and _is_same_sound(group, alert, onset_s):
                group.triggered_rooms.add(alert.room)
                _add_rooms(group, {alert.room: onset_s})
                return group.alert, False
        suffix = alert.text.removeprefix(describe_sound(alert.label, alert.kind, alert.rooms))
        group = _Group(rule, alert, suffix, {alert.room: onset_s}, {alert.room})
        if _is_urgent(alert):
            _add_rooms(group, self._find_active_rooms(rule, alert, onset_s))
        self._groups.append(group)
        return alert, True

    def _find_active_rooms(self, rule: AlertRule, alert: Alert, onset_s: float) -> dict[str, float]:
        """An urgent alert cannot wait for other rooms, so it names those that have the sound now.

        Those are rooms with the same confirmed alarm, or with the same label and onset.
        """
        return {
            room: activity.onset_s
            for room, activity in self._activity.get(alert.label or "", {}).items()
            if room != alert.room
            and rule.covers_room(room)
            and abs(activity.end_s - alert.time.timestamp()) <= _ACTIVE_WITHIN_S
            and (
                activity.kind == alert.kind
                if activity.kind
                else abs(activity.onset_s - onset_s) <= _MAX_ONSET_DIFFERENCE_S
            )
        }


def _is_urgent(alert: Alert) -> bool:
    return alert.priority == "critical" or alert.kind in SAFETY_KINDS


def _is_same_sound(group: _Group, alert: Alert, onset_s: float) -> bool:
    first = group.alert
    if alert.room in group.triggered_rooms:
        return False
    if (alert.label, alert.kind) != (first.label, first.kind) or first.past > alert.past:
        return False
    first_onset_s = group.onsets_s[first.room]
    time_s, first_time_s = alert.time.timestamp(), first.time.timestamp()
    overlaps = max(onset_s, first_onset_s) <= min(time_s, first_time_s) + _CLOCK_TOLERANCE_S
    if not _is_urgent(alert):
        return overlaps and abs(time_s - first_time_s) <= _MAX_TRIGGER_DIFFERENCE_S
    is_named = group.onsets_s.get(alert.room) == onset_s
    starts_together = overlaps and abs(onset_s - first_onset_s) <= _MAX_ONSET_DIFFERENCE_S
    return (is_named or starts_together) and abs(time_s - first_time_s) <= _MAX_CONFIRMATION_LAG_S


def _add_rooms(group: _Group, onsets_s: dict[str, float]) -> None:
    alert = group.alert
    group.onsets_s |= onsets_s
    alert.rooms = list(group.onsets_s)
    alert.text = describe_sound(alert.label or "", alert.kind, alert.rooms) + group.suffix
