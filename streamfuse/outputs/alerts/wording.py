"""The phrases in an alert's text."""

import math
from collections.abc import Sequence

_MAX_LISTED_ROOMS = 10
_KIND_NAMES = {
    "smoke": "smoke alarm or carbon monoxide alarm",  # European CO alarms use the smoke patterns
    "co": "carbon monoxide alarm",
    "low_battery": "low battery chirp",
}


def describe_sound(label: str, kind: str | None, rooms: Sequence[str]) -> str:
    """Such as "Dog bark in hall and kitchen"."""
    name = _KIND_NAMES.get(kind or "") or label.replace("_", " ")
    if len(rooms) > _MAX_LISTED_ROOMS + 1:
        rooms = [*rooms[:_MAX_LISTED_ROOMS], f"{len(rooms) - _MAX_LISTED_ROOMS} other rooms"]
    room_list = " and ".join(filter(None, [", ".join(rooms[:-1]), rooms[-1]]))
    return f"{name[0].upper()}{name[1:]} in {room_list}"


def format_duration(duration_s: float) -> str:
    minutes = math.floor(duration_s / 60)
    if minutes < 2:
        return f"{duration_s:.0f} s"
    hours, minutes = divmod(minutes, 60)
    return " ".join(f"{count} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count)
