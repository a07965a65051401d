"""The changes that `streamfuse setup` makes to a config, from its prompts or its options."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import tomlkit
from tomlkit import TOMLDocument

from streamfuse.audio.addresses import is_address
from streamfuse.defaults import LOOPBACK
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.names import get_label_key, get_name_key
from streamfuse.runtime.config.alert_rules import AlertRule
from streamfuse.runtime.config.editor import add_alert, remove_alert, set_value, update_alert
from streamfuse.runtime.config.settings import Config, MicrophoneSettings

STANDARD_ALERTS: dict[str, dict[str, Any]] = {
    "smoke": {"name": "Smoke or CO alarm", "kinds": ["smoke", "co"]},
    "doorbell": {"name": "Doorbell", "labels": ["doorbell"], "cooldown": "1m"},
    "baby": {"name": "Baby crying", "labels": ["baby_cry"]},
    "glass": {"name": "Breaking glass", "labels": ["glass_break"]},
    "input": {"name": "Lost input", "deaf": True},
}
_HEADER = "Written by `streamfuse setup`. You may edit it: a running monitor reloads it."


@dataclass
class SetupPlan:
    """What is not named here stays as it is."""

    devices: list[tuple[str, str | None]] = field(default_factory=list)  # room, device
    removed_rooms: list[str] = field(default_factory=list)
    notify: list[str] = field(default_factory=list, repr=False)  # for the standard alerts
    alerts: dict[str, bool] = field(default_factory=dict)  # by key of `STANDARD_ALERTS`
    web: str | None = None  # off, local or network
    mqtt_broker: str | None = None


def find_standard_alert(config: Config, key: str) -> int | None:
    """The index of the rule of that name, or of an unrestricted one for the same sounds."""
    standard_rule = msgspec.convert(STANDARD_ALERTS[key], AlertRule)

    def get_selectors(rule: AlertRule) -> object:
        sounds = [sorted(map(get_label_key, names)) for names in (rule.labels, rule.kinds)]
        return sounds, rule.deaf, rule.rooms, rule.hours, rule.lasting, rule.times, rule.summary

    rules = list(enumerate(config.alerts))
    matches = [index for index, rule in rules if rule.name == standard_rule.name]
    matches += [
        index for index, rule in rules if get_selectors(rule) == get_selectors(standard_rule)
    ]
    return matches[0] if matches else None


def list_notify_urls(config: Config) -> list[str]:
    """Those of the first standard alert that has any, or else of any rule."""
    indices = [find_standard_alert(config, key) for key in STANDARD_ALERTS]
    rules = [*(config.alerts[index] for index in indices if index is not None), *config.alerts]
    return next((rule.notify for rule in rules if rule.notify), [])


def apply_plan(plan: SetupPlan, document: TOMLDocument, config: Config) -> None:
    """`config` is the parsed `document`."""
    if not document.as_string():
        document.add(tomlkit.comment(_HEADER))
    _apply_rooms(plan, document, config)
    _apply_alerts(plan, document, config)
    web = config.web
    if plan.web == "off" and web:
        set_value(document, ["web", "enabled"], False)
    elif plan.web in ("local", "network"):
        set_value(document, ["web", "enabled"], True)
        if plan.web == "local" or web is None or web.host in (LOOPBACK, "localhost", "::1"):
            set_value(document, ["web", "host"], LOOPBACK if plan.web == "local" else "0.0.0.0")
    if plan.mqtt_broker:
        set_value(document, ["mqtt", "broker"], plan.mqtt_broker)
        set_value(document, ["mqtt", "enabled"], None)


def _apply_rooms(plan: SetupPlan, document: TOMLDocument, config: Config) -> None:
    microphones = {
        get_name_key(name): dict(room.microphones) for name, room in config.rooms.items()
    }
    for room in dict.fromkeys(plan.removed_rooms):
        if microphones.pop(get_name_key(room), None) is None:
            hint = format_suggestion(room, config.rooms)
            raise StreamfuseError(f"the config has no room {room!r:.100}; {hint}")
        set_value(document, ["rooms", room], None)
    # A sole room uses the default device implicitly, which one of several cannot.
    planned_rooms = {get_name_key(room) for room, _ in plan.devices}
    implicit_rooms = [
        room
        for room, room_microphones in microphones.items()
        if not room_microphones and planned_rooms
    ]
    implicit_devices = [(room, None) for room in implicit_rooms if room not in planned_rooms]
    for room, device in [*implicit_devices, *plan.devices]:
        room_microphones = microphones.setdefault(get_name_key(room), {})
        if any(microphone.device == device for microphone in room_microphones.values()):
            continue
        stem = "camera" if is_address(device) else "microphone"
        names = (stem, *(f"{stem}-{number}" for number in range(2, len(room_microphones) + 2)))
        name = next(name for name in names if name not in map(get_name_key, room_microphones))
        room_microphones[name] = MicrophoneSettings(device=device)
        set_value(document, ["rooms", room, "microphones", name], device or {})


def _apply_alerts(plan: SetupPlan, document: TOMLDocument, config: Config) -> None:
    removed_indices = set()
    removed_rooms = set(map(get_name_key, plan.removed_rooms))
    removed_rooms -= {get_name_key(room) for room, _ in plan.devices}
    for rule_index, rule in enumerate(config.alerts):
        if rooms := [room for room in rule.rooms if get_name_key(room) not in removed_rooms]:
            update_alert(document, rule_index, {"rooms": rooms} if rooms != rule.rooms else {})
        elif rule.rooms:  # with no rooms left, it would apply to every room
            removed_indices.add(rule_index)
    notify = plan.notify or list_notify_urls(config)
    for key, values in STANDARD_ALERTS.items():
        index, is_selected = find_standard_alert(config, key), plan.alerts.get(key)
        if index is None or index in removed_indices:
            if is_selected:
                add_alert(document, values | {"notify": notify or None})
        elif is_selected is False:
            removed_indices.add(index)
        elif plan.notify:
            update_alert(document, index, {"notify": plan.notify})
    for index in sorted(removed_indices, reverse=True):
        remove_alert(document, index)
