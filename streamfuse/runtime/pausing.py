"""The pause state of a live room: a schedule, and a persistent request that overrides it."""

import hashlib
import logging
import os
import threading
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamfuse.defaults import get_default_pause_directory
from streamfuse.disk import PRIVATE_FILE_MODE, create_private_directory, write_atomically
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.hours import Hours
from streamfuse.messaging.messages import PauseCause, Time
from streamfuse.names import get_name_key
from streamfuse.runtime.config import Config

log = logging.getLogger(__name__)


class PauseState(NamedTuple):
    cause: PauseCause
    until: datetime | None  # None: until a request resumes the room


class _StoredRequest(msgspec.Struct, frozen=True):
    paused: bool
    time: Time
    until: Time | None = None


class Pause:
    """A schedule, and the last request, which overrides it. Any thread may make a request.

    Without a duration, a pause request holds until the next request, and a resume request until
    the end of the scheduled pause that it interrupts. The request is stored at `path`.
    """

    def __init__(self, schedule: Hours, path: Path) -> None:
        self.problem: str | None = None  # set while the last request is not stored
        self.schedule, self._path = schedule, path
        self._write_lock = threading.Lock()
        self._request = self._resolve_expiry(self._load_request())

    def submit_request(self, paused: bool, for_s: float | None, now: datetime) -> None:
        request = _StoredRequest(paused, now, now + timedelta(seconds=for_s) if for_s else None)
        with self._write_lock:
            self._request = self._resolve_expiry(request)
            try:
                create_private_directory(self._path.parent)
                write_atomically(
                    self._path, msgspec.json.encode(request), PRIVATE_FILE_MODE, sync=True
                )
            except OSError as error:
                self.problem = (
                    f"the last {'pause' if paused else 'resume'} request will not survive a "
                    f"restart: cannot write {self._path}: {error.strerror}"
                )
                log.warning("%s", self.problem)
            else:
                self.problem = None

    def get_state(self, now: datetime) -> PauseState | None:
        """None if the room is not paused."""
        request = self._request
        if request is None or (request.until and now >= request.until):
            scheduled = now in self.schedule
            return PauseState("schedule", self.schedule.find_end(now)) if scheduled else None
        if not request.paused:
            return None
        # A request that expires within a scheduled pause is extended by it.
        return PauseState("request", request.until and self.schedule.find_end(request.until))

    def _resolve_expiry(self, request: _StoredRequest | None) -> _StoredRequest | None:
        if request is None or request.paused or request.until:
            return request
        if request.time not in self.schedule:
            return None
        return msgspec.structs.replace(request, until=self.schedule.find_end(request.time))

    def _load_request(self) -> _StoredRequest | None:
        if not os.path.exists(self._path):  # noqa: PTH110, as `Path.exists` can raise
            return None
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_StoredRequest)
        except (OSError, msgspec.DecodeError, UnicodeError) as error:
            # The file may have held a pause request, so recording must not start.
            log.warning("cannot read %s (%s): its room is paused until resumed", self._path, error)
            return _StoredRequest(True, datetime.now(UTC))


def load_pause(config: Config, room: str) -> Pause:
    """The room's schedule in `config`, with the request that an earlier monitor stored."""
    # A name of 100 characters can exceed the 255 bytes of a file name.
    digest = hashlib.sha256(get_name_key(room).encode()).hexdigest()[:16]
    return Pause(
        Hours(config.room(room).pause or ()), get_default_pause_directory() / f"{digest}.json"
    )


def reports_alarms_while_paused(config: Config, room: str) -> bool:
    """The room's `alarms_while_paused`, or if unset, whether it has a smoke or CO rule."""
    if (setting := config.room(room).alarms_while_paused) is not None:
        return setting
    return any(rule.covers_life_safety(room) for rule in config.alerts)


def request_pause(
    pauses: Mapping[str, Pause], room: str | None, paused: bool, for_s: float | None
) -> None:
    """Submits a request for `room`, or for all rooms if it is None."""
    names = [name for name in pauses if room is None or get_name_key(name) == get_name_key(room)]
    if room is not None and not names:
        raise StreamfuseError(f"there is no room {room!r:.100}; {format_suggestion(room, pauses)}")
    for name in names:
        pauses[name].submit_request(paused, for_s, datetime.now(UTC))
