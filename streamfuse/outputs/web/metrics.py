"""The dashboard's state as Prometheus metrics and as a health check."""

from collections.abc import Iterator
from typing import Any

import msgspec
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamfuse.conventions import RATE_HZ
from streamfuse.outputs.web.alerts_api import AlertSummary
from streamfuse.outputs.web.room_view import RoomView
from streamfuse.outputs.web.state import DashboardState

_ROOM, _LABEL, _MICROPHONE = ["room"], ["room", "label"], ["room", "microphone"]

# A name that ends in `_total` is a counter, any other a gauge.
FAMILIES = {
    "events_total": (_LABEL, "Events since the dashboard started"),
    "sound_seconds_total": (_LABEL, "The summed length of those events"),
    "scene": (_LABEL, "1 for the room's current scene"),
    "room_up": (_ROOM, "1 while the room's heartbeat arrives"),
    "room_healthy": (_ROOM, "1 while it is up, with every microphone ok and no other problem"),
    "status_age_seconds": (_ROOM, "Time since the room's last heartbeat"),
    "room_paused": (_ROOM, "1 while the room is paused"),
    "lag_seconds": (_ROOM, "How far processing is behind the audio"),
    "dropped_total": (["room", "kind"], "Work dropped under overload, by kind"),
    "microphone_ok": (_MICROPHONE, "1 while the microphone's state is ok"),
    "microphone_state": ([*_MICROPHONE, "state"], "1 for the microphone's current state"),
    "microphone_level_dbfs": (_MICROPHONE, "The microphone's level"),
    "microphone_noise_floor_dbfs": (_MICROPHONE, "Its noise floor"),
    "microphone_threshold_dbfs": (_MICROPHONE, "The level that starts a sound"),
    "microphone_lost_seconds_total": (_MICROPHONE, "Audio that the device did not deliver"),
    "missed_messages_total": ([], "Messages that the dashboard missed and could not fetch again"),
}


def _collect_samples(room: RoomView) -> Iterator[tuple[str, list[str], float | None]]:
    """Each family's name, the labels after `room`, and the value if there is one."""
    yield "room_up", [], room.is_up
    yield "room_healthy", [], room.is_healthy
    yield "status_age_seconds", [], room.age_s
    status = room.status
    # Starting at zero lets `increase()` see a label's first event.
    for label in sorted({*room.events, *(status.labels if status else ())}):
        yield "events_total", [label], room.events[label]
        yield "sound_seconds_total", [label], room.sound_s.get(label, 0)
    if status is None or not room.is_up:
        return
    if room.scene:
        yield "scene", [room.scene.label], 1
    yield "room_paused", [], status.paused
    yield "lag_seconds", [], status.lag_s
    for kind, count in msgspec.structs.asdict(status.drops).items():
        yield "dropped_total", [kind], count
    for microphone in status.microphones:
        name = [microphone.name]
        yield "microphone_ok", name, microphone.state == "ok"
        yield "microphone_state", [*name, microphone.state], 1
        yield "microphone_level_dbfs", name, microphone.level_db
        yield "microphone_noise_floor_dbfs", name, microphone.noise_floor_db
        yield "microphone_threshold_dbfs", name, microphone.threshold_db
        yield "microphone_lost_seconds_total", name, microphone.lost_samples / RATE_HZ


class DashboardCollector(Collector):
    def __init__(self, dashboard_state: DashboardState) -> None:
        self._dashboard_state = dashboard_state

    def collect(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, (labels, description) in FAMILIES.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            families[name] = kind(f"streamfuse_{name}", description, labels=labels)
        families["missed_messages_total"].add_metric([], self._dashboard_state.missed_count)
        for room in self._dashboard_state.list_rooms():
            for name, labels, value in _collect_samples(room):
                if value is not None:
                    families[name].add_metric([room.name, *labels], value)
        yield from families.values()


def build_health_report(
    dashboard_state: DashboardState, alerts: AlertSummary | None = None
) -> dict[str, Any]:
    """Counts only, with no names: this is served without the token."""
    rooms = dashboard_state.list_rooms()
    alerts = alerts or AlertSummary()
    healthy_count = sum(room.is_healthy for room in rooms)
    status = "ok" if healthy_count == len(rooms) and not alerts.problems else "degraded"
    return {
        "status": status if any(room.has_input for room in rooms) else "down",
        "rooms": len(rooms),
        "hearing": sum(room.has_input and not room.is_paused for room in rooms),
        "paused": sum(room.is_paused for room in rooms),
        "healthy": healthy_count,
        "alerts_retrying": alerts.retrying_count,
        "alerts_failed": alerts.failed_count,
    }
