"""Connects a room's settings and source to its microphone layout and its zones file."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from streamfuse.audio.addresses import get_device_key, redact_secrets
from streamfuse.audio.source import Block, Source
from streamfuse.defaults import get_default_zones_path
from streamfuse.detection.spatial.enrolment import ZoneLearner
from streamfuse.detection.spatial.layout import MicrophoneLayout, build_layout
from streamfuse.detection.spatial.zone_file import (
    MAX_ZONES,
    MicrophoneIdentity,
    ZoneSet,
    load_zones,
    save_zones,
)
from streamfuse.detection.spatial.zones import Zone
from streamfuse.errors import StreamfuseError
from streamfuse.names import validate_name
from streamfuse.runtime.config import RoomSettings
from streamfuse.runtime.models import read_file_stamp

log = logging.getLogger(__name__)


class RoomMicrophones:
    """The config describes a source's channels if it lists as many microphones."""

    def __init__(self, settings: RoomSettings, source: Source) -> None:
        microphones = list(settings.microphones.values())
        file_indices = [device.file_index for device in source.get_device_states()]
        self.layout: MicrophoneLayout = build_layout(file_indices)
        self.identities = (MicrophoneIdentity(),) * len(file_indices)
        self.is_configured = len(microphones) == len(file_indices)
        if self.is_configured:
            devices = [get_device_key(microphone.device) for microphone in microphones]
            clocks = list(zip(devices, file_indices, strict=True))
            self.layout = build_layout(clocks, [microphone.position for microphone in microphones])
            self.identities = tuple(
                MicrophoneIdentity(device and redact_secrets(device), microphone.channel)
                for device, microphone in zip(devices, microphones, strict=True)
            )
        if self.layout.positions_m is None and any(
            microphone.position for microphone in microphones
        ):
            reason = "no two microphones with a position are channels of one device or file"
            if not self.is_configured:
                reason = f"the config lists {len(microphones)} microphones, not {len(file_indices)}"
            log.warning("events get no azimuth_deg: %s", reason)

    def load_zones(self, path: Path | None) -> ZoneSet:
        """Refuses the zones of other microphones."""
        zone_set = load_zones(path) if path else ZoneSet(self.identities)
        if not zone_set.zones:
            return ZoneSet(self.identities)
        try:
            zone_set.check_microphones(self.identities)
        except StreamfuseError as error:
            raise StreamfuseError(f"{path}: {error}. Learn them again, into a new file") from None
        return zone_set


class ZoneEnrolment:
    """Learns one zone and adds it to a file, replacing any zone of that name."""

    def __init__(self, name: str, microphones: RoomMicrophones, path: Path) -> None:
        self.name = validate_name(name, "zone")
        self._learner = ZoneLearner(microphones.layout)
        self._microphones, self._path = microphones, path
        if len(self._load_other_zones().zones) >= MAX_ZONES:
            raise StreamfuseError(f"{path} has {MAX_ZONES} zones, which is the limit for a room")

    @property
    def duration_s(self) -> float:
        return self._learner.duration_s

    def push_block(self, block: Block) -> None:
        if block.present.all():
            self._learner.push_samples(block.samples)

    def save_zone(self) -> Zone:
        other_zones = self._load_other_zones()
        zone = self._learner.build_zone(self.name, other_zones.zones)
        save_zones(other_zones.add_zone(zone), self._path)
        return zone

    def _load_other_zones(self) -> ZoneSet:
        path = self._path if self._path.exists() else None
        return self._microphones.load_zones(path).exclude_zone(self.name)


class RoomZones:
    """Calls `apply_zones` with a room's layout and zones, initially and at each file change.

    A room with no `zones` setting uses its default file, if that exists and fits its microphones.
    """

    def __init__(
        self,
        room: str,
        settings: RoomSettings,
        source: Source,
        apply_zones: Callable[[MicrophoneLayout, Sequence[Zone]], None],
    ) -> None:
        self.microphones = RoomMicrophones(settings, source)
        self.path = settings.zones or get_default_zones_path(room)
        self.names: list[str] = []
        self.problems: list[str] = []  # for `status`
        self._room, self._settings, self._apply_zones = room, settings, apply_zones
        self._stamp = read_file_stamp(self.path)
        try:
            self._load_file()
        except StreamfuseError as error:
            if settings.zones or settings.ignore_zones:
                raise StreamfuseError(f"room {room!r}: {error}") from None
            self._report_problem(error)
            apply_zones(self.microphones.layout, ())

    def reload_if_changed(self) -> None:
        """A file that cannot be used leaves the previous zones in effect."""
        if (stamp := read_file_stamp(self.path)) != self._stamp:
            self._stamp = stamp
            try:
                self._load_file()
            except StreamfuseError as error:
                self._report_problem(error)

    def _load_file(self) -> None:
        has_file = self._settings.zones or (self._stamp and self.microphones.is_configured)
        zone_set = self.microphones.load_zones(self.path if has_file else None)
        for name in self._settings.ignore_zones:
            try:
                zone_set.get_zone(name)
            except StreamfuseError as error:
                raise StreamfuseError(f"ignore_zones: {error}") from None
        self._apply_zones(self.microphones.layout, zone_set.zones)
        self.names, self.problems = [zone.name for zone in zone_set.zones], []

    def _report_problem(self, error: StreamfuseError) -> None:
        self.problems = [f"the zones file was not loaded: {error}"]
        log.warning("%s: %s", self._room, self.problems[0])
