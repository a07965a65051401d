"""The zones file: JSON with each zone's averaged signatures, from which no audio can be made."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from streamfuse.audio.addresses import is_address
from streamfuse.conventions import MAX_MICROPHONES
from streamfuse.detection.spatial.layout import MAX_ARRAY_CHANNELS
from streamfuse.detection.spatial.onset_bins import BAND_BIN_COUNT
from streamfuse.detection.spatial.zones import LevelSignature, PhaseSignature, Zone
from streamfuse.disk import write_atomically
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.names import get_label_key, validate_name

MAX_ZONES = 16
_MAX_FILE_BYTES = 16_000_000
_VERSION = 1


class MicrophoneIdentity(Struct, frozen=True):
    """None stands for what a recording, or the default device, does not reveal."""

    device: str | None = None  # as `get_device_key` gives it, without secrets
    channel: int | None = None

    def may_equal(self, other: "MicrophoneIdentity") -> bool:
        if None not in (self.channel, other.channel) and self.channel != other.channel:
            return False
        if self.device is None or other.device is None or self.device == other.device:
            return True
        # A device is named by any part of its name.
        is_substring = self.device in other.device or other.device in self.device
        return is_substring and not (is_address(self.device) or is_address(other.device))


@dataclass(frozen=True)
class ZoneSet:
    """The zones of one set of microphones."""

    microphones: tuple[MicrophoneIdentity, ...]
    zones: tuple[Zone, ...] = ()

    def get_zone(self, name: str) -> Zone:
        for zone in self.zones:
            if get_label_key(zone.name) == get_label_key(name):
                return zone
        names = [zone.name for zone in self.zones]
        hint = format_suggestion(name[:100], names) if names else "learn it with `streamfuse zone`"
        raise StreamfuseError(f"there is no zone {name!r:.100}; {hint}")

    def exclude_zone(self, name: str) -> "ZoneSet":
        zones = tuple(
            zone for zone in self.zones if get_label_key(zone.name) != get_label_key(name)
        )
        return replace(self, zones=zones)

    def add_zone(self, zone: Zone) -> "ZoneSet":
        if len(self.exclude_zone(zone.name).zones) < len(self.zones):
            raise StreamfuseError(f"there is already a zone {self.get_zone(zone.name).name!r}")
        if len(self.zones) >= MAX_ZONES:
            raise StreamfuseError(f"a room has at most {MAX_ZONES} zones")
        return replace(self, zones=(*self.zones, zone))

    def check_microphones(self, microphones: tuple[MicrophoneIdentity, ...]) -> None:
        if len(microphones) != len(self.microphones):
            raise StreamfuseError(
                f"its zones were learnt on {len(self.microphones)} microphones, "
                f"not on these {len(microphones)}"
            )
        for number, pair in enumerate(zip(self.microphones, microphones, strict=True), 1):
            if not pair[0].may_equal(pair[1]):
                stored, current = (
                    f"channel {microphone.channel} of {microphone.device or 'the default device'}"
                    for microphone in pair
                )
                raise StreamfuseError(
                    f"its zones were learnt on other microphones: number {number} was {stored}, "
                    f"and is now {current}"
                )


class _Header(Struct):
    format: Literal["streamfuse-zones"]
    version: int


class _StoredPhase(Struct):
    channels: Annotated[list[int], Meta(min_length=2, max_length=MAX_ARRAY_CHANNELS)]  # from 0
    # (bins, channels, channels), flattened. It is Hermitian, so real + imaginary determines it.
    covariance: list[Annotated[float, Meta(ge=-2, le=2)]]
    threshold: Annotated[float, Meta(ge=0.5, le=1)]


class _StoredZone(Struct):
    name: str
    levels_db: list[Annotated[float, Meta(ge=-200, le=0)]]  # (microphones, bins), flattened
    phase: _StoredPhase | None


class _StoredZoneSet(_Header):
    microphones: Annotated[list[MicrophoneIdentity], Meta(min_length=2, max_length=MAX_MICROPHONES)]
    zones: Annotated[list[_StoredZone], Meta(max_length=MAX_ZONES)]


def load_zones(path: Path) -> ZoneSet:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES:,} bytes")
        if (version := msgspec.json.decode(text, type=_Header).version) > _VERSION:
            raise ValueError(f"it has version {version}, so upgrade streamfuse")
        stored = msgspec.json.decode(text, type=_StoredZoneSet)
        zone_set = ZoneSet(tuple(stored.microphones))
        for zone in stored.zones:
            zone_set = zone_set.add_zone(_decode_zone(zone, len(stored.microphones)))
    except OSError as error:
        raise StreamfuseError(f"cannot read the zones file {path}: {error.strerror}") from None
    except (msgspec.MsgspecError, ValueError, RecursionError, StreamfuseError) as error:
        raise StreamfuseError(f"{path} is not a usable zones file: {error}") from None
    return zone_set


def save_zones(zone_set: ZoneSet, path: Path) -> None:
    zones = [_encode_zone(zone) for zone in zone_set.zones]
    stored = _StoredZoneSet("streamfuse-zones", _VERSION, list(zone_set.microphones), zones)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path.resolve(), msgspec.json.encode(stored) + b"\n", sync=True)


def _encode_zone(zone: Zone) -> _StoredZone:
    stored = _StoredZone(zone.name, zone.levels.levels_db.round(2).ravel().tolist(), None)
    if phase := zone.phase:
        packed = (phase.covariance.real + phase.covariance.imag).astype(float).round(6)
        stored.phase = _StoredPhase(list(phase.channels), packed.ravel().tolist(), phase.threshold)
    return stored


def _decode_zone(stored: _StoredZone, microphone_count: int) -> Zone:
    levels = LevelSignature(np.reshape(stored.levels_db, (microphone_count, BAND_BIN_COUNT)))
    phase = None
    if stored.phase:
        channels = tuple(stored.phase.channels)
        packed = np.reshape(stored.phase.covariance, (BAND_BIN_COUNT, len(channels), len(channels)))
        covariance = ((1 + 1j) * packed + (1 - 1j) * packed.transpose(0, 2, 1)) / 2
        if np.linalg.eigvalsh(covariance).min() < -2e-5:
            raise ValueError(
                f"the covariance of {stored.name!r:.100} is not positive semi-definite"
            )
        phase = PhaseSignature(channels, covariance.astype(np.complex64), stored.phase.threshold)
    return Zone(validate_name(stored.name, "zone"), levels, phase)
