"""Learns a zone in a running monitor, on request."""

import logging
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from streamfuse.audio.source import Block
from streamfuse.conventions import RATE_HZ
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import EnrolmentStatus
from streamfuse.messaging.protocol import LearnZoneRequest
from streamfuse.names import get_name_key
from streamfuse.runtime.zones import RoomZones, ZoneEnrolment

if TYPE_CHECKING:
    from streamfuse.runtime.room_runner import RoomRunner

log = logging.getLogger(__name__)

_INPUT_TIMEOUT_S = 10.0


class LiveEnrolment:
    """Any thread may call `start`; the audio loop calls `push_block`. The room reloads the file."""

    def __init__(self, zones: RoomZones) -> None:
        self.status: EnrolmentStatus | None = None  # of the latest request
        self._zones, self._lock = zones, threading.Lock()
        self._enrolment: ZoneEnrolment | None = None
        self._duration_s = self._elapsed_s = 0.0

    def start(self, name: str, duration_s: float) -> None:
        with self._lock:
            if self.status and self.status.state == "listening":
                raise StreamfuseError(f"the room is still learning the zone {self.status.zone!r}")
            enrolment = ZoneEnrolment(name, self._zones.microphones, self._zones.path)
            self._duration_s, self._elapsed_s = duration_s, 0.0
            self.status = EnrolmentStatus(enrolment.name, "listening", duration_s)
            self._enrolment = enrolment

    def push_block(self, block: Block) -> None:
        if (enrolment := self._enrolment) is None:
            return
        enrolment.push_block(block)
        self._elapsed_s += block.samples.shape[1] / RATE_HZ
        remaining_s = max(0.0, self._duration_s - enrolment.duration_s)
        self.status = EnrolmentStatus(enrolment.name, "listening", round(remaining_s, 1))
        if not remaining_s:
            self._enrolment = None
            threading.Thread(target=self._save_zone, args=[enrolment], name="zone").start()
        elif self._elapsed_s > enrolment.duration_s + _INPUT_TIMEOUT_S:
            self._enrolment = None
            reason = "a microphone gave no audio, or the room was paused"
            self.status = EnrolmentStatus(enrolment.name, "failed", reason=reason)

    def _save_zone(self, enrolment: ZoneEnrolment) -> None:
        try:
            enrolment.save_zone()
        except (StreamfuseError, OSError) as error:
            self.status = EnrolmentStatus(enrolment.name, "failed", reason=str(error))
        else:
            log.info("learnt the zone %r, and wrote %s", enrolment.name, self._zones.path)
            self.status = EnrolmentStatus(enrolment.name, "learnt")


def start_enrolment(rooms: Iterable["RoomRunner"], request: LearnZoneRequest) -> None:
    room = next(
        (room for room in rooms if get_name_key(room.name) == get_name_key(request.room)), None
    )
    if room is None:
        raise StreamfuseError(f"this monitor has no room {request.room!r:.100}")
    if room.paused:
        raise StreamfuseError(f"{room.name} is paused: resume it first")
    room.enrolment.start(request.name, request.duration_s)
