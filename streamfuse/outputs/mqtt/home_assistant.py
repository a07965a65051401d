"""The MQTT topics, and their Home Assistant discovery payloads."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from streamfuse.errors import StreamfuseError

# A discovery topic and its payload.
DiscoveryMessage = tuple[str, bytes]

_PREFIX = re.compile(r"[\w.-]+( [\w.-]+)*(/[\w.-]+( [\w.-]+)*)*")
_EVENT_TEMPLATE = (
    "{{ {'event_type': value_json.label, 'id': value_json.id, 'time': value_json.time,"
    " 'score': value_json.score, 'level_db': value_json.level_db,"
    " 'kind': value_json.kind, 'count': value_json.count,"
    " 'azimuth_deg': value_json.azimuth_deg, 'zone': value_json.zone,"
    " 'duration_s': (value_json.offset - value_json.onset) | round(2)} | tojson }}"
)
# Home Assistant drops an attribute that is named `state`.
_MICROPHONE_TEMPLATE = "{{ {'condition': value_json.state, 'why': value_json.why} | tojson }}"
_get_version = cache(version)


@dataclass(frozen=True)
class MqttTopics:
    """Valid names hold no `/`, `+` or `#`, so each is one level of a topic as it stands."""

    prefix: str = "streamfuse"
    discovery_prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        for prefix in self.prefix, self.discovery_prefix:
            if len(prefix) > 200 or not _PREFIX.fullmatch(prefix):
                raise StreamfuseError(
                    f"{prefix[:200]!r} cannot begin a topic: use up to 200 letters, digits and "
                    "_-. with / between levels"
                )

    @property
    def status(self) -> str:
        return f"{self.prefix}/status"

    @property
    def birth(self) -> str:
        """The topic of Home Assistant's birth message."""
        return f"{self.discovery_prefix}/status"

    def build_room_topic(self, room: str, *levels: str) -> str:
        return "/".join([self.prefix, room, *levels])


def _build_identifier(*names: str) -> str:
    """In the few characters that discovery allows; the hash keeps similar names apart."""
    path = "/".join(names)
    readable = re.sub(r"[^a-z0-9]+", "_", path.lower())[:60].strip("_")
    return f"{readable}_{hashlib.sha256(path.encode()).hexdigest()[:10]}"


def _format_title(name: str) -> str:
    return name[0].upper() + name[1:].replace("_", " ")


@dataclass(frozen=True)
class RoomDevice:
    """A room, as a device in Home Assistant."""

    topics: MqttTopics
    room: str

    def build_sound_entity(self, label: str) -> DiscoveryMessage:
        return self._build_entity(
            "binary_sensor", ("sound", label), _format_title(label), device_class="sound"
        )

    def build_minutes_entity(self, label: str) -> DiscoveryMessage:
        return self._build_entity(
            "sensor",
            ("minutes", label),
            f"{_format_title(label)} today",
            device_class="duration",
            unit_of_measurement="min",
            state_class="total_increasing",
            suggested_display_precision=1,
        )

    def build_alarm_entity(self, hazard: str) -> DiscoveryMessage:
        return self._build_entity(
            "binary_sensor", ("alarm", hazard), _format_title(hazard), device_class=hazard
        )

    def build_events_entity(self, labels: Iterable[str], past: bool = False) -> DiscoveryMessage:
        return self._build_entity(
            "event",
            ("past_event" if past else "event",),
            "Past sound" if past else "Sound",
            event_types=sorted(labels),
            value_template=_EVENT_TEMPLATE,
            icon="mdi:history" if past else "mdi:ear-hearing",
            qos=1,
        )

    def build_level_entity(self, calibrated: bool) -> DiscoveryMessage:
        """One entity for each unit: Home Assistant stops the statistics of a unit that changes.

        Both read one topic, and each is unknown while the messages have the other's unit.
        """
        unit = {"unit_of_measurement": "dBA", "device_class": "sound_pressure"}
        topic = self.topics.build_room_topic(self.room, "level")
        condition = "value_json.calibrated" if calibrated else "not value_json.calibrated"
        return self._build_entity(
            "sensor",
            ("sound_pressure_level" if calibrated else "level",),
            "Sound pressure level" if calibrated else "Sound level",
            state_topic=topic,
            value_template=f"{{{{ value_json.leq_db if {condition} else None }}}}",
            json_attributes_topic=topic,
            json_attributes_template="{{ {'max_db': value_json.max_db} | tojson }}",
            state_class="measurement",
            icon="mdi:waveform",
            **(unit if calibrated else {"unit_of_measurement": "dBFS"}),
        )

    def build_pause_entity(self) -> DiscoveryMessage:
        command_topic = self.topics.build_room_topic(self.room, "paused", "set")
        return self._build_entity(
            "switch", ("paused",), "Paused", command_topic=command_topic, icon="mdi:microphone-off"
        )

    def build_scene_entity(self) -> DiscoveryMessage:
        template = "{{ value_json.label }}"
        return self._build_entity("sensor", ("scene",), "Scene", value_template=template)

    def build_noise_floor_entity(self) -> DiscoveryMessage:
        return self._build_entity(
            "sensor",
            ("noise_floor",),
            "Noise floor",
            unit_of_measurement="dBFS",
            state_class="measurement",
            entity_category="diagnostic",
            icon="mdi:waveform",
        )

    def build_microphone_entity(self, name: str) -> DiscoveryMessage:
        return self._build_entity(
            "binary_sensor",
            ("microphone", name),
            f"Microphone {name}",
            device_class="problem",
            entity_category="diagnostic",
            value_template="{{ 'OFF' if value_json.state == 'ok' else 'ON' }}",
            json_attributes_topic=self.topics.build_room_topic(self.room, "microphone", name),
            json_attributes_template=_MICROPHONE_TEMPLATE,
        )

    def _build_entity(
        self, component: str, levels: tuple[str, ...], name: str, **settings: Any
    ) -> DiscoveryMessage:
        topics, release = self.topics, _get_version("streamfuse")
        unique_id = _build_identifier(topics.prefix, self.room, *levels)
        payload = {
            "name": name,
            "unique_id": unique_id,
            "state_topic": topics.build_room_topic(self.room, *levels),
            "availability": [
                {"topic": topics.status},
                {"topic": topics.build_room_topic(self.room, "availability")},
            ],
            "availability_mode": "all",
            "device": {
                "identifiers": [_build_identifier(topics.prefix, self.room)],
                "name": _format_title(self.room),
                "manufacturer": "streamfuse",
                "model": "Acoustic event monitor",
                "sw_version": release,
            },
            "origin": {"name": "streamfuse", "sw_version": release},
            **settings,
        }
        topic = f"{topics.discovery_prefix}/{component}/{unique_id}/config"
        return topic, msgspec.json.encode(payload)
