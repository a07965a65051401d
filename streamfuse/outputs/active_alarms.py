"""Which smoke and CO alarms are active in a room, for outputs that show a state."""

from dataclasses import dataclass
from datetime import datetime

from streamfuse.messaging.messages import Event, Message, Start, Status, Update

# How long an alarm stays active after its last message. A CO alarm on battery power sounds only
# one group of beeps a minute.
HOLD_S = {"smoke": 10.0, "co": 90.0}
_MAX_CONTINUATION_GAP_S = 1.0


@dataclass(frozen=True)
class ActiveAlarm:
    kind: str
    event_id: str  # of its first event
    time: datetime


@dataclass
class _TrackedAlarm:
    alarm: ActiveAlarm
    expiry_s: float
    open_id: str | None = None  # of the event in progress, which `Status.sounding` keeps active
    last_offset_s: float | None = None  # of the last event that ended


class AlarmTracker:
    """Follows one room's messages. `now_s` is any monotonic clock."""

    def __init__(self, min_hold_s: float = 0.0) -> None:
        self._hold_s = {kind: max(hold_s, min_hold_s) for kind, hold_s in HOLD_S.items()}
        self._tracked: dict[str, _TrackedAlarm] = {}

    def process_message(self, message: Message, now_s: float, late_s: float = 0.0) -> None:
        """`late_s` is the age of a message that was fetched from the history."""
        if isinstance(message, Update | Event) and message.kind in HOLD_S:
            self._extend_alarm(message.kind, message, now_s, late_s)
            return
        for kind, tracked in self._tracked.items():
            match message:
                case Status() if tracked.open_id in message.sounding:
                    tracked.expiry_s = now_s + self._hold_s[kind]
                case Start() if tracked.last_offset_s is not None and now_s < tracked.expiry_s:
                    # A continuation has no label until its first update, which overload can drop.
                    gap_s = abs(message.onset - tracked.last_offset_s)
                    if gap_s < _MAX_CONTINUATION_GAP_S and tracked.open_id is None:
                        tracked.open_id = message.id
                case Update() | Event() if message.id == tracked.open_id:
                    tracked.open_id = None

    def get_active_alarms(self, now_s: float) -> list[ActiveAlarm]:
        return [tracked.alarm for tracked in self._tracked.values() if now_s < tracked.expiry_s]

    def _extend_alarm(
        self, kind: str, message: Update | Event, now_s: float, late_s: float
    ) -> None:
        expiry_s = now_s - late_s + self._hold_s[kind]
        tracked = self._tracked.get(kind)
        if tracked is None or tracked.expiry_s <= now_s:
            alarm = ActiveAlarm(kind, message.id, message.time)
            tracked = self._tracked[kind] = _TrackedAlarm(alarm, expiry_s)
        tracked.expiry_s = max(tracked.expiry_s, expiry_s)
        if isinstance(message, Update):
            tracked.open_id = message.id
        else:
            tracked.last_offset_s = message.offset
            if tracked.open_id == message.id:
                tracked.open_id = None
