"""Builds rooms from a list of devices, for use without a config file."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from streamfuse.audio.addresses import is_address, redact_secrets
from streamfuse.conventions import MAX_MICROPHONES
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.names import MAX_NAME_CHARACTERS, get_name_key, sanitise_name, validate_name
from streamfuse.runtime.config.alert_rules import AlertRule
from streamfuse.runtime.config.settings import Config, MicrophoneSettings, RoomSettings

DEFAULT_ROOM = "room"


def _get_device_name(device: str | None) -> str:
    if device is not None and is_address(device):
        device = redact_secrets(device).partition("://")[2].strip(".") or "stream"
    return sanitise_name((device or "default")[: MAX_NAME_CHARACTERS - 10])


def _build_microphones(
    devices: Sequence[str | None], channels: int
) -> dict[str, MicrophoneSettings]:
    if len(set(devices)) < len(devices):
        raise StreamfuseError("a device is given twice: for more of its channels use --channels")
    if not 1 <= len(devices) * channels <= MAX_MICROPHONES:
        raise StreamfuseError(f"a room has 1 to {MAX_MICROPHONES} microphones")
    names = [_get_device_name(device) for device in devices]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return {
        f"{name}-{channel}" if channels > 1 else name: MicrophoneSettings(
            device=device, channel=channel
        )
        for name, device in zip(names, devices, strict=True)
        for channel in range(1, channels + 1)
    }


def assign_devices(
    config: Config,
    devices: Sequence[str] = (),
    channels: int | None = None,
    room: str | None = None,
) -> Config:
    """The config in which every room has microphones: its own, or these, or the default one.

    `room` selects one of the config's rooms, or names the only room if it lists none.
    """
    rooms = config.rooms or {validate_name(room or DEFAULT_ROOM, "room"): RoomSettings()}
    if room and config.rooms:
        rooms = {
            name: settings
            for name, settings in rooms.items()
            if get_name_key(name) == get_name_key(room)
        }
        if not rooms:
            raise StreamfuseError(
                f"the config has no room {room!r:.100}; {format_suggestion(room, config.rooms)}"
            )
    has_overrides = bool(devices) or channels is not None
    if has_overrides and len(rooms) > 1:
        raise StreamfuseError("the config has several rooms: choose one with --room")
    unassigned_rooms = [
        name for name, settings in rooms.items() if has_overrides or not settings.microphones
    ]
    if unassigned_rooms and len(rooms) > 1:
        raise StreamfuseError(
            f"room {unassigned_rooms[0]!r} has no microphones: "
            "list them under [rooms.NAME.microphones]"
        )
    for name in unassigned_rooms:
        microphones = _build_microphones(devices or [None], 1 if channels is None else channels)
        rooms = {name: structs.replace(rooms[name], microphones=microphones)}
    return structs.replace(config, rooms=rooms, alerts=_restrict_alerts(config, rooms))


def _restrict_alerts(config: Config, active_rooms: Iterable[str]) -> list[AlertRule]:
    """The rules, restricted to `active_rooms` among the config's rooms."""
    excluded_keys = set(map(get_name_key, config.rooms)) - set(map(get_name_key, active_rooms))
    rules = []
    for rule in config.alerts:
        rooms = [room for room in rule.rooms if get_name_key(room) not in excluded_keys]
        if rooms or not rule.rooms:
            rules.append(structs.replace(rule, rooms=rooms))
    return rules
