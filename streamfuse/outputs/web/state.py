"""The current state of all rooms, built from the messages, for the page and the metrics."""

import re
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import Event, Level, Message, Scene, Start, Status, Update
from streamfuse.names import get_name_key
from streamfuse.outputs.web.banners import list_alarms, summarise_pauses, summarise_problems
from streamfuse.outputs.web.room_view import RoomView, get_top_label

ROOM_EXPIRY_S = 24 * 3600.0
ROOMS_PER_PAGE = 24
MAX_RETAINED_EVENTS = 5000


@lru_cache(maxsize=4096)
def _get_natural_sort_key(name: str) -> tuple[str, str]:
    """Sorts `room 2` before `room 10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), get_name_key(name)), name


def summarise_event(event: Event) -> dict[str, Any]:
    """What a list or a timeline needs of an event."""
    return {
        "id": event.id,
        "time": event.time,
        "room": event.room,
        "label": event.label,
        "likeliest": get_top_label(event),
        "kind": event.kind,
        "count": event.count,
        "score": event.score,
        "duration_s": event.offset - event.onset,
        "level_db": event.level_db,
        "zone": event.zone,
        "clip": event.clip,
        "interrupted": event.interrupted,
    }


def build_live_row(event: Event, ended_ago_s: float) -> dict[str, Any]:
    """Pages order events by this age, which no publisher's clock can distort."""
    return summarise_event(event) | {"ended_ago_s": ended_ago_s}


class _RecentEvent(NamedTuple):
    event: Event
    ended_at_s: float  # by the clock of `DashboardState`


class DashboardState:
    """One thread calls `process_message`; any may read."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._rooms: dict[str, RoomView] = {}
        self._events: deque[_RecentEvent] = deque(maxlen=MAX_RETAINED_EVENTS)
        self._event_count = 0
        self._instance = secrets.token_hex(4)
        self._pruned_at_s = clock()
        self.missed_count = 0

    def process_message(self, message: Message, late_s: float = 0.0) -> None:
        """`late_s` is the age of a message that was fetched from the history."""
        now_s = self._clock()
        with self._lock:
            if now_s - self._pruned_at_s > 60:
                self._remove_expired_rooms(now_s)
            if message.room not in self._rooms:
                self._rooms[message.room] = RoomView(message.room, now_s)
            room = self._rooms[message.room]
            room.alarm_tracker.process_message(message, now_s, late_s)
            match message:
                case Status(removed=True):
                    del self._rooms[message.room]
                case Status():
                    room.status, room.last_status_s = message, now_s
                    room.clock_ahead_s = message.time.timestamp() - time.time()
                    if room.scene and room.scene.run != message.run:
                        room.scene = None
                    room.retain_sounds(message.sounding)
                case Scene():
                    room.scene = message
                case Level():
                    room.level = message
                case Event():
                    if room.status is None:
                        room.clock_ahead_s = message.sent.timestamp() - time.time()
                    room.retain_sounds(room.sounds.keys() - {message.id})
                    # Replaced and not mutated, since snapshots share them.
                    room.events = room.events + Counter([message.label])
                    total_s = room.sound_s.get(message.label, 0) + message.offset - message.onset
                    room.sound_s = room.sound_s | {message.label: total_s}
                    if room.is_reported(message):
                        self._events.append(
                            _RecentEvent(message, now_s - room.get_event_age_s(message))
                        )
                        self._event_count += 1
                case Start() | Update():
                    room.sounds = room.sounds | {message.id: message}

    def list_rooms(self, search_text: str = "") -> list[RoomView]:
        """A copy of each room whose name contains `search_text`, by name."""
        with self._lock:
            now_s = self._clock()
            rooms = [room.take_snapshot(now_s) for room in self._rooms.values()]
        matches = (room for room in rooms if get_name_key(search_text) in get_name_key(room.name))
        return sorted(matches, key=lambda room: _get_natural_sort_key(room.name))

    def dismiss_room(self, name: str) -> None:
        """Removes a room that has ended, and its events, until it sends again."""
        with self._lock:
            room = self._rooms.get(name)
            if room and room.take_snapshot(self._clock()).is_up:
                raise StreamfuseError(f"{name} is still sending")
            self._rooms.pop(name, None)
            retained = (entry for entry in self._events if entry.event.room != name)
            self._events = deque(retained, maxlen=MAX_RETAINED_EVENTS)
            self._instance = secrets.token_hex(4)  # pages then reload their events

    def find_event(self, id: str) -> Event | Start | Update | None:
        """A recent event or one in progress, which can be opened with no history."""
        with self._lock:
            for room in self._rooms.values():
                if id in room.sounds and room.take_snapshot(self._clock()).is_up:
                    return room.sounds[id]
            return next((event for event, _ in reversed(self._events) if event.id == id), None)

    def build_view(self, search_text: str = "", cursor: str = "") -> dict[str, Any]:
        """The rooms whose name contains `search_text`, and their events since `cursor`."""
        rooms = self.list_rooms()
        search_text = get_name_key(search_text)
        matches = [room for room in rooms if search_text in get_name_key(room.name)]
        if len(matches) > ROOMS_PER_PAGE:
            matches.sort(
                key=lambda room: (
                    get_name_key(room.name) != search_text,
                    not room.alarms,
                    room.is_healthy,
                )
            )
        instance, _, seen_count = cursor.partition("-")
        with self._lock:
            next_cursor, event_count = f"{self._instance}-{self._event_count}", self._event_count
            now_s = self._clock()
            is_valid = (
                instance == self._instance and seen_count.isdecimal() and len(seen_count) < 20
            )
            new_events = list(
                islice(
                    reversed(self._events),
                    max(0, event_count - int(seen_count)) if is_valid else None,
                )
            )
        return {
            "cursor": next_cursor,
            "room_count": len(rooms),
            "rooms_up": sum(room.is_up for room in rooms),
            "rooms_with_input": sum(room.has_input for room in rooms),
            "rooms_paused": sum(room.is_paused for room in rooms),
            "alarms": list_alarms(rooms),
            "pauses": summarise_pauses(rooms),
            "problems": summarise_problems(rooms),
            "found_count": len(matches),
            "rooms": [
                {
                    "name": room.name,
                    "age_s": room.age_s,
                    "up": room.is_up,
                    "clock_ahead_s": room.clock_ahead_s,
                    "status": room.status,
                    "scene": room.scene,
                    "sound": next(reversed(room.sounds.values()), None),
                    "alarms": room.alarms,
                    "level": room.level,
                }
                for room in matches[:ROOMS_PER_PAGE]
            ],
            "events": [
                build_live_row(event, now_s - ended_at_s)
                for event, ended_at_s in new_events
                if search_text in get_name_key(event.room)
            ],
        }

    def _remove_expired_rooms(self, now_s: float) -> None:
        self._pruned_at_s = now_s
        for name, room in list(self._rooms.items()):
            if now_s - room.last_status_s > ROOM_EXPIRY_S:
                del self._rooms[name]
