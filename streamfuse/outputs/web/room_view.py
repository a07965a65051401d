"""One room's current state, as the dashboard derives it from the messages."""

import time
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field, replace
from itertools import chain

from streamfuse.messaging.messages import NO_INPUT, Event, Level, Scene, Start, Status, Update
from streamfuse.names import UNKNOWN
from streamfuse.outputs.active_alarms import ActiveAlarm, AlarmTracker

STALE_AFTER_S = 5.0


def get_top_label(event: Event) -> str:
    """`event.label`, or for `unknown` the label that the config or a low score suppressed."""
    if event.label != UNKNOWN:
        return event.label
    return max(event.scores, key=event.scores.__getitem__, default=UNKNOWN)


@dataclass
class RoomView:
    """Its collections are replaced and never mutated, since snapshots share them."""

    name: str
    last_status_s: float  # by the clock of `DashboardState`
    status: Status | None = None
    scene: Scene | None = None
    sounds: dict[str, Start | Update] = field(default_factory=dict)  # in progress, by event id
    level: Level | None = None
    clock_ahead_s: float = 0.0  # of its publisher, against this machine
    events: Counter[str] = field(default_factory=Counter)
    sound_s: dict[str, float] = field(default_factory=dict)
    alarm_tracker: AlarmTracker = field(default_factory=AlarmTracker)
    # Set by `take_snapshot`:
    age_s: float = 0.0
    alarms: list[ActiveAlarm] = field(default_factory=list)

    @property
    def is_up(self) -> bool:
        return self.status is not None and self.age_s < STALE_AFTER_S

    @property
    def is_paused(self) -> bool:
        return self.is_up and self.status is not None and self.status.paused

    @property
    def has_input(self) -> bool:
        if self.status is None or not self.is_up:
            return False
        if self.status.paused:  # `activity` is then "paused", whatever the microphones' states
            return any(microphone.state not in NO_INPUT for microphone in self.status.microphones)
        return self.status.activity != "no_input"

    @property
    def is_healthy(self) -> bool:
        return not self.problem

    @property
    def problem(self) -> str:
        """A short description of the most severe problem, or an empty string."""
        if self.status is None or not self.is_up:
            return "no heartbeat"
        if not self.has_input:
            return "no input"
        faults = (
            f"microphone {microphone.name} is {microphone.state}"
            for microphone in self.status.microphones
            if microphone.state != "ok"
        )
        return next(chain(faults, self.status.problems), "")

    def take_snapshot(self, now_s: float) -> "RoomView":
        alarms = self.alarm_tracker.get_active_alarms(now_s)
        return replace(self, age_s=now_s - self.last_status_s, alarms=alarms)

    def retain_sounds(self, ids: Container[str]) -> None:
        self.sounds = {id: sound for id, sound in self.sounds.items() if id in ids}

    def is_reported(self, event: Event) -> bool:
        """A sound that the room's `labels` exclude is published too, as `unknown`."""
        labels = self.status.labels if self.status else []
        return (
            event.label != UNKNOWN
            or event.interrupted
            or not labels
            or get_top_label(event) in labels
        )

    def get_event_age_s(self, event: Event) -> float:
        ended_s = event.time.timestamp() + event.offset - event.onset
        return max(0.0, time.time() + self.clock_ahead_s - ended_s)
