"""The content of the page's banners. They cover all rooms, whatever the page filters on."""

from collections import defaultdict
from typing import Any

from streamfuse.outputs.web.room_view import RoomView

_MAX_GROUP_COUNT = 3
_MAX_NAMED_ROOMS = 3


def list_alarms(rooms: list[RoomView]) -> list[dict[str, Any]]:
    return [
        {"room": room.name, "kind": alarm.kind, "id": alarm.event_id, "time": alarm.time}
        for room in rooms
        for alarm in room.alarms
    ]


def summarise_pauses(rooms: list[RoomView]) -> dict[str, Any]:
    """The paused rooms, grouped by cause, end and whether they report alarms."""
    groups = defaultdict(list)
    for room in rooms:
        if room.is_paused and (status := room.status):
            key = status.paused_by, status.paused_until, status.alarms_while_paused
            groups[key].append(room.name)
    return _truncate_groups(groups, ("paused_by", "paused_until", "alarms_while_paused"))


def summarise_problems(rooms: list[RoomView]) -> dict[str, Any]:
    """The unhealthy rooms, grouped by problem, with those that have no input first."""
    groups = defaultdict(list)
    for room in sorted(rooms, key=lambda room: room.has_input):
        if problem := room.problem:
            groups[problem,].append(room.name)
    return _truncate_groups(groups, ("problem",))


def _truncate_groups(groups: dict[Any, list[str]], fields: tuple[str, ...]) -> dict[str, Any]:
    """`groups` maps the values of `fields` to room names."""
    items = list(groups.items())
    return {
        "groups": [
            dict(zip(fields, values, strict=True))
            | {"rooms": names[:_MAX_NAMED_ROOMS], "room_count": len(names)}
            for values, names in items[:_MAX_GROUP_COUNT]
        ],
        "other_room_count": sum(len(names) for _, names in items[_MAX_GROUP_COUNT:]),
    }
