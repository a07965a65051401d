"""Turns the public messages into MQTT events and states."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

import msgspec
from paho.mqtt.client import MQTTMessage

from streamfuse.messaging.connection import MAX_LIVE_DELAY_S
from streamfuse.messaging.messages import (
    Event,
    Level,
    Message,
    Scene,
    Start,
    Status,
    Update,
    encode_message,
)
from streamfuse.names import ALARM, UNKNOWN, validate_name
from streamfuse.outputs.active_alarms import AlarmTracker
from streamfuse.outputs.mqtt.broker import OFFLINE, ONLINE, Broker
from streamfuse.outputs.mqtt.event_queue import EventQueue, QueuedEvent
from streamfuse.outputs.mqtt.home_assistant import DiscoveryMessage, MqttTopics, RoomDevice

ON, OFF = b"ON", b"OFF"
OFFLINE_AFTER_S = 10.0
NOISE_FLOOR_INTERVAL_S = 60.0  # Home Assistant stores every change
POLL_INTERVAL_S = 0.1
CONFIRMED_AFTER_S = 10.0  # from then on a provisional label turns its sensor on
_MAX_GAP_S = 1.0  # a sound that starts this soon after an event may continue it
_PENDING_TIMEOUT_S = 60.0  # for a sound that neither ends nor appears in a heartbeat
_ALARM_DEVICE_CLASSES = {
    "smoke": "smoke",
    "co": "carbon_monoxide",
}

Sensor = tuple[str, str]  # its topic's last levels, such as ("sound", "cough")


class _StoredState(msgspec.Struct):
    """The state that is stored across restarts."""

    day: date
    seconds: dict[str, dict[str, float]] = {}  # of that day, by room and label
    labels: dict[str, list[str]] = {}  # Home Assistant drops an event of a type not yet announced


@dataclass
class _BridgedRoom:
    device: RoomDevice
    alarms: AlarmTracker
    last_message_s: float = -math.inf
    floor_sent_at_s: float = -math.inf
    labels: set[str] = field(default_factory=set)
    microphones: set[str] = field(default_factory=set)
    off_at_s: dict[Sensor, float] = field(default_factory=dict)  # for each sensor that is on
    last_event: Event | None = None
    # Sensors that stay on until a sound's event: its id -> the sensors, and their timeout.
    pending: dict[str, tuple[list[Sensor], float]] = field(default_factory=dict)


def list_topic_filters(topics: MqttTopics) -> list[str]:
    """The topic filters that the bridge subscribes to."""
    room_levels = ["availability"], ["sound", "+"], ["alarm", "+"], ["paused", "set"]
    return [topics.birth, *(topics.build_room_topic("+", *levels) for levels in room_levels)]


class Bridge:
    """With `early`, any provisional label turns its sensor on. No `labels` means all of them.

    `on_pause` takes a room and whether to pause it. `state` is from an earlier `encode_state`.
    """

    def __init__(
        self,
        broker: Broker[QueuedEvent],
        topics: MqttTopics,
        *,
        hold_s: float,
        early: bool = False,
        discovery: bool = True,
        labels: Iterable[str] = (),
        unknown: bool = False,
        on_pause: Callable[[str, bool], None] | None = None,
        state: bytes = b"",
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._broker, self._topics, self._clock = broker, topics, clock
        self._hold_s, self._early, self._discovery = hold_s, early, discovery
        self._labels = {validate_name(label, "label") for label in labels}
        if unknown and self._labels:
            self._labels.add(UNKNOWN)
        self._labels_without_sensor = set() if unknown or UNKNOWN in self._labels else {UNKNOWN}
        self._on_pause = on_pause
        self._queue = EventQueue(broker)
        self._rooms: dict[str, _BridgedRoom] = {}
        self._polled_at_s = -math.inf
        self._stored = _StoredState(date.today())
        with suppress(msgspec.DecodeError):  # there is none at first
            self._stored = msgspec.json.decode(state, type=_StoredState)

    @property
    def is_drained(self) -> bool:
        """Whether the broker has acknowledged every event."""
        return self._queue.is_drained

    def encode_state(self) -> bytes:
        return msgspec.json.encode(self._stored)

    def process_message(self, message: Message, late_s: float = 0.0) -> None:
        if message.room not in self._rooms:
            self._add_room(message.room)
        room = self._rooms[message.room]
        room.last_message_s = self._clock()
        self._publish_state(room, ["availability"], ONLINE)
        room.alarms.process_message(message, room.last_message_s, late_s)
        self._publish_alarms(room)
        match message:
            case Status():
                self._handle_status(room, message)
            case Scene():
                self._publish_discovery(room.device.build_scene_entity())
                self._publish_state(room, ["scene"], encode_message(message))
            case Level() if late_s <= MAX_LIVE_DELAY_S:
                self._publish_discovery(room.device.build_level_entity(message.calibrated))
                self._publish_state(room, ["level"], encode_message(message))
            case Start():
                previous = room.last_event
                if (
                    previous
                    and previous.run == message.run
                    and abs(message.onset - previous.offset) < _MAX_GAP_S
                ):
                    self._hold_sensors(room, message.id, self._get_sensors(previous))
            case Update() if self._is_forwarded(message):
                is_confirmed = (
                    message.kind in _ALARM_DEVICE_CLASSES
                    or message.offset - message.onset >= CONFIRMED_AFTER_S
                )
                if is_confirmed or self._early:
                    self._activate_sensors(room, message)
                    self._hold_sensors(room, message.id, self._get_sensors(message))
            case Event():
                room.pending.pop(message.id, None)
                if self._is_forwarded(message):
                    room.last_event = message
                    self._add_labels(room, [message.label])
                    self._add_minutes(room, message)
                    self._queue.put(QueuedEvent(message, room.last_message_s - late_s))
                    self._send_due_events()

    def poll(self) -> None:
        """Handles timeouts and the broker's messages. Call it at least every `POLL_INTERVAL_S`."""
        now_s = self._clock()
        if now_s - self._polled_at_s < POLL_INTERVAL_S:
            return
        self._polled_at_s = now_s
        for received in self._broker.poll():
            self._handle_broker_message(received, now_s)
        self._send_due_events()
        self._reset_daily_totals()
        for room in self._rooms.values():
            if now_s - room.last_message_s > OFFLINE_AFTER_S:
                room.pending.clear()
                if self.is_drained:  # an unavailable entity would hide the pending events
                    self._publish_state(room, ["availability"], OFFLINE)
            self._publish_alarms(room)
            if room.off_at_s:
                self._expire_sensors(room, now_s)

    def _handle_broker_message(self, received: MQTTMessage, now_s: float) -> None:
        if received.topic == self._topics.birth:
            if not received.retain and received.payload in (ONLINE, OFFLINE):
                if received.payload == ONLINE:
                    self._broker.republish_states()
                self._queue.record_home_assistant_status(received.payload == ONLINE, now_s)
        elif received.topic.endswith("/paused/set"):
            room = received.topic.split("/")[-3]
            # A retained command would pause the room again at every start.
            is_valid = room in self._rooms and received.payload in (ON, OFF) and not received.retain
            if self._on_pause and is_valid:
                self._on_pause(room, received.payload == ON)
        elif received.retain and received.payload in (ON, ONLINE):
            # Left by a bridge that was killed, perhaps for a room that never comes back.
            self._broker.set_default_state(
                received.topic, OFF if received.payload == ON else OFFLINE
            )

    def _send_due_events(self) -> None:
        now_s = self._clock()
        for queued in self._queue.pop_due_events(now_s):
            event, past = queued.event, now_s - queued.ended_s > MAX_LIVE_DELAY_S
            if not past:
                room = self._rooms[event.room]
                self._activate_sensors(room, event)
                if (
                    event.kind in _ALARM_DEVICE_CLASSES
                ):  # its hold may have expired during a broker outage
                    room.alarms.process_message(event, now_s)
                    self._publish_alarms(room)
            topic = self._topics.build_room_topic(event.room, "past_event" if past else "event")
            self._broker.send(topic, encode_message(event), queued)

    def _add_room(self, name: str) -> None:
        room = _BridgedRoom(RoomDevice(self._topics, name), AlarmTracker(self._hold_s))
        self._rooms[name] = room
        # Smoke and CO alarms are reported with any model, whatever labels are selected.
        for device_class in _ALARM_DEVICE_CLASSES.values():
            self._publish_discovery(room.device.build_alarm_entity(device_class))
        self._add_labels(room, self._labels or self._stored.labels.get(name, []))

    def _is_forwarded(self, sound: Update | Event) -> bool:
        return (
            not self._labels or sound.label in self._labels or sound.kind in _ALARM_DEVICE_CLASSES
        )

    def _publish_alarms(self, room: _BridgedRoom) -> None:
        active_kinds = {alarm.kind for alarm in room.alarms.get_active_alarms(self._clock())}
        for kind, device_class in _ALARM_DEVICE_CLASSES.items():
            self._publish_state(room, ["alarm", device_class], ON if kind in active_kinds else OFF)

    def _get_sensors(self, sound: Update | Event) -> list[Sensor]:
        return [] if sound.label in self._labels_without_sensor else [("sound", sound.label)]

    def _handle_status(self, room: _BridgedRoom, status: Status) -> None:
        self._stored.labels[status.room] = status.labels
        self._add_labels(room, self._labels or status.labels)
        for id in room.pending.keys() & status.sounding:
            self._hold_sensors(room, id, room.pending[id][0])
        if self._on_pause and status.pausable:
            self._publish_discovery(room.device.build_pause_entity())
        self._publish_state(room, ["paused"], ON if status.paused else OFF)
        states = dict.fromkeys(room.microphones, ("absent", "no longer configured"))
        for microphone in status.microphones:
            if microphone.name not in room.microphones:
                room.microphones.add(microphone.name)
                self._publish_discovery(room.device.build_microphone_entity(microphone.name))
            states[microphone.name] = microphone.state, microphone.why
        for name, (state, reason) in states.items():
            payload = msgspec.json.encode({"state": state, "why": reason})
            self._publish_state(room, ["microphone", name], payload)
        floors_db = [
            microphone.noise_floor_db
            for microphone in status.microphones
            if microphone.state == "ok" and microphone.noise_floor_db is not None
        ]
        if floors_db and room.last_message_s - room.floor_sent_at_s >= NOISE_FLOOR_INTERVAL_S:
            room.floor_sent_at_s = room.last_message_s
            self._publish_discovery(room.device.build_noise_floor_entity())
            self._publish_state(room, ["noise_floor"], b"%.0f" % statistics.median(floors_db))

    def _add_labels(self, room: _BridgedRoom, labels: Iterable[str]) -> None:
        new_labels = set(labels) - room.labels
        for label in sorted(new_labels - self._labels_without_sensor):
            self._publish_discovery(room.device.build_sound_entity(label))
            self._publish_state(room, ["sound", label], OFF)
            self._publish_discovery(room.device.build_minutes_entity(label))
            self._publish_minutes(room, label)
        if new_labels:
            room.labels |= new_labels
            for past in False, True:
                self._publish_discovery(
                    room.device.build_events_entity(room.labels | {ALARM}, past)
                )

    def _add_minutes(self, room: _BridgedRoom, event: Event) -> None:
        self._reset_daily_totals()
        if event.time.astimezone().date() == self._stored.day:
            seconds = self._stored.seconds.setdefault(event.room, {})
            seconds[event.label] = seconds.get(event.label, 0) + event.offset - event.onset
            self._publish_minutes(room, event.label)

    def _publish_minutes(self, room: _BridgedRoom, label: str) -> None:
        if label not in self._labels_without_sensor:
            seconds = self._stored.seconds.get(room.device.room, {}).get(label, 0)
            self._publish_state(room, ["minutes", label], b"%.2f" % (seconds / 60))

    def _reset_daily_totals(self) -> None:
        if self._stored.day != date.today():
            self._stored.day, self._stored.seconds = date.today(), {}
            for room in self._rooms.values():
                for label in room.labels:
                    self._publish_minutes(room, label)

    def _activate_sensors(self, room: _BridgedRoom, sound: Update | Event) -> None:
        self._add_labels(room, [sound.label])
        for sensor in self._get_sensors(sound):
            room.off_at_s[sensor] = self._clock() + self._hold_s
            self._publish_state(room, sensor, ON)

    def _hold_sensors(self, room: _BridgedRoom, id: str, sensors: list[Sensor]) -> None:
        room.pending[id] = sensors, self._clock() + _PENDING_TIMEOUT_S

    def _expire_sensors(self, room: _BridgedRoom, now_s: float) -> None:
        room.pending = {id: held for id, held in room.pending.items() if held[1] > now_s}
        held = {sensor for sensors, _ in room.pending.values() for sensor in sensors}
        for sensor, off_at_s in list(room.off_at_s.items()):
            if off_at_s <= now_s and sensor not in held:
                del room.off_at_s[sensor]
                self._publish_state(room, sensor, OFF)

    def _publish_state(self, room: _BridgedRoom, levels: Iterable[str], payload: bytes) -> None:
        self._broker.set_state(self._topics.build_room_topic(room.device.room, *levels), payload)

    def _publish_discovery(self, message: DiscoveryMessage) -> None:
        if self._discovery:
            self._broker.set_state(*message)
