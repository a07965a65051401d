"""Which part of a running monitor a change of the config affects.

A setting that is not listed here restarts its room, or the whole monitor if it is top-level.
"""

from msgspec import Struct, structs

from streamfuse.runtime.config.settings import Config, RoomSettings

_APPLIED_IN_PLACE = {
    *("labels", "min_score", "min_scores", "level_offset_db"),
    *("pause", "alarms_while_paused"),
}
_APPLIED_WITHOUT_MONITOR_RESTART = {
    *RoomSettings.__struct_fields__,
    *("rooms", "recording", "alerts", "web", "mqtt"),
}


def _list_changed_fields(old: Struct, new: Struct) -> set[str]:
    return {name for name, value in structs.asdict(new).items() if getattr(old, name) != value}


def needs_monitor_restart(old: Config, new: Config) -> bool:
    return not _list_changed_fields(old, new) <= _APPLIED_WITHOUT_MONITOR_RESTART


def needs_room_restart(old: Config, new: Config, room: str) -> bool:
    if room not in old.rooms or old.recording != new.recording:
        return True
    old_room, new_room = old.room(room), new.room(room)
    is_reordered = list(old_room.microphones) != list(new_room.microphones)
    return is_reordered or not _list_changed_fields(old_room, new_room) <= _APPLIED_IN_PLACE
