"""The last hour's events from the history, for a page that has just opened."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

from streamfuse.messaging.client import BaseClient
from streamfuse.messaging.messages import Event
from streamfuse.messaging.protocol import MAX_FILTER_NAMES, Filter
from streamfuse.outputs.web.room_view import RoomView
from streamfuse.outputs.web.state import MAX_RETAINED_EVENTS, build_live_row

SPAN_S = 3600.0
_PAGE_ROWS = 500
_MAX_CLOCK_OFFSETS = 20


def fetch_recent_events(
    client: BaseClient, rooms: list[RoomView], *, is_filtered: bool
) -> dict[str, Any]:
    """The events, and `complete_s`: how far back none is missing.

    The history is in order of each publisher's own time. Rooms with a clock offset are therefore
    queried separately, or the events of one that is ahead would displace all others.
    """
    by_name = {room.name: room for room in rooms}
    by_minutes_ahead: dict[int, list[str]] = defaultdict(list, {0: []})
    for room in rooms:
        by_minutes_ahead[round(room.clock_ahead_s / 60)].append(room.name)
    rows, complete_s = [], SPAN_S
    for minutes, names in list(by_minutes_ahead.items())[:_MAX_CLOCK_OFFSETS]:
        includes_all_rooms = minutes == 0 and not is_filtered  # including rooms that have stopped
        if not names and not includes_all_rooms:
            continue
        now = datetime.now(UTC) + timedelta(minutes=minutes)
        queried_rooms = () if includes_all_rooms else tuple(names[:MAX_FILTER_NAMES])
        events, covered_s = _fetch_latest_events(client, queried_rooms, now)
        complete_s = min(complete_s, covered_s)
        for event in events:
            room = by_name.get(event.room) or RoomView(event.room, 0)
            if round(room.clock_ahead_s / 60) == minutes and room.is_reported(event):
                rows.append(build_live_row(event, room.get_event_age_s(event)))
    return {"events": rows, "complete_s": complete_s}


def _fetch_latest_events(
    client: BaseClient, rooms: tuple[str, ...], now: datetime
) -> tuple[list[Event], float]:
    """At least a page, so that the list of a quiet room is not empty, and how far back they go."""
    filter = Filter(rooms=rooms, until=now + timedelta(minutes=1))
    events: list[Event] = []
    cursor = None
    while True:
        page, cursor = client.page(filter, limit=_PAGE_ROWS, cursor=cursor)
        events += (event for event in page if isinstance(event, Event))
        covered_s = (now - events[-1].time).total_seconds() if cursor else SPAN_S
        if covered_s >= SPAN_S or len(events) >= MAX_RETAINED_EVENTS:
            return events, covered_s
