"""Every setting, with its default and its range."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, TypeVar

from msgspec import Meta, Struct, structs

from streamfuse import defaults
from streamfuse.audio.addresses import get_device_key
from streamfuse.conventions import MAX_MICROPHONES
from streamfuse.detection.segmentation.settings import SegmenterSettings
from streamfuse.detection.spatial.layout import check_positions
from streamfuse.hours import Hours
from streamfuse.names import get_name_key
from streamfuse.runtime.config.alert_rules import AlertRule
from streamfuse.runtime.config.output_settings import MqttSettings, WebSettings

MAX_ROOMS = 1000

Settings = TypeVar("Settings", bound=Struct)
Score = Annotated[float, Meta(ge=0, le=1)]
Days = Annotated[float, Meta(gt=0, le=36_500)]
Megabytes = Annotated[float, Meta(ge=1, le=1e9)]
Metres = Annotated[float, Meta(ge=-1000, le=1000)]
Decibels = Annotated[float, Meta(ge=0, le=200)]


def _check_pause(spans: list[str]) -> None:
    try:
        Hours(spans)
    except ValueError as error:
        raise ValueError(f"pause {error}") from None


class MicrophoneSettings(Struct, frozen=True, kw_only=True):
    device: str | None = None  # part of a name, or a stream's address; None for the default device
    channel: Annotated[int, Meta(ge=1, le=MAX_MICROPHONES)] = 1
    position: list[Metres] | None = None

    def __post_init__(self) -> None:
        if self.position is not None and len(self.position) not in (2, 3):
            raise ValueError(
                "position must be [x, y] or [x, y, z] in metres, with decimal points, as in "
                "[0.06, 0]"
            )

    def __repr__(self) -> str:
        return f"MicrophoneSettings(channel={self.channel}, ...)"  # an address may hold a password


def _check_positions(microphones: dict[str, MicrophoneSettings]) -> None:
    positions_by_device: dict[str | None, dict[str, list[float] | None]] = defaultdict(dict)
    for name, microphone in microphones.items():
        positions_by_device[get_device_key(microphone.device)][name] = microphone.position
    try:
        for positions in positions_by_device.values():
            check_positions(positions)
    except ValueError as error:
        raise ValueError(f"microphones: {error}") from None


class RoomSettings(Struct, frozen=True, kw_only=True):
    """A setting that is None is taken from the `Config`."""

    microphones: dict[str, MicrophoneSettings] = {}
    calibration: Path | None = None
    zones: Path | None = None
    ignore_zones: list[str] = []
    labels: list[str] | None = None
    min_score: Score | None = None
    min_scores: dict[str, Score] = {}
    segmenter: SegmenterSettings | None = None
    pause: list[str] | None = None
    alarms_while_paused: bool | None = None
    level_offset_db: Decibels | None = None

    def __post_init__(self) -> None:
        _check_pause(self.pause or [])
        _check_positions(self.microphones)


class HistorySettings(Struct, frozen=True, kw_only=True):
    enabled: bool = True
    path: Path | None = None
    keep_days: Days | None = None  # None: the default limit, or no limit if `path` is set
    max_mb: Megabytes | None = None


class EventAudioSettings(Struct, frozen=True, kw_only=True):
    enabled: bool = False
    folder: Path | None = None
    keep_days: Days = defaults.CLIP_DAYS
    max_mb: Megabytes = defaults.CLIP_MB
    keep_speech: bool = False


class RecordingSettings(Struct, frozen=True, kw_only=True):
    folder: Path | None = None  # None: record nothing
    keep_days: Days = 7.0
    max_mb: Megabytes = 10_000.0  # for each room


class Config(Struct, frozen=True, kw_only=True):
    model: Path | None = None
    scene_model: Path | None = None  # Path("starter") for the bundled one
    pretrained: Path | None = None
    publish: str = defaults.DEFAULT_ENDPOINT
    keys: Path | None = None
    workers: Annotated[int, Meta(ge=0, le=256)] | None = None
    labels: list[str] | None = None  # None: report all
    min_score: Score = 0.0
    min_scores: dict[str, Score] = {}
    segmenter: SegmenterSettings = SegmenterSettings()
    history: HistorySettings = HistorySettings()
    clips: EventAudioSettings = EventAudioSettings()
    recording: RecordingSettings = RecordingSettings()
    pause: list[str] = []  # the hours in which a monitor does not listen
    alarms_while_paused: bool | None = None  # None: in rooms that have a smoke or CO rule
    level_offset_db: Decibels | None = None  # from dB full scale to dB SPL
    alerts: list[AlertRule] = []
    web: WebSettings | None = None
    mqtt: MqttSettings | None = None
    rooms: dict[str, RoomSettings] = {}

    def __post_init__(self) -> None:
        _check_pause(self.pause)

    def room(self, name: str) -> RoomSettings:
        """The effective settings of the room `name`, whether or not it is listed."""
        room_settings = self.rooms.get(name) or next(
            (
                room
                for listed, room in self.rooms.items()
                if get_name_key(listed) == get_name_key(name)
            ),
            RoomSettings(),
        )
        return structs.replace(
            room_settings,
            labels=self.labels if room_settings.labels is None else room_settings.labels,
            min_score=self.min_score
            if room_settings.min_score is None
            else room_settings.min_score,
            min_scores=self.min_scores | room_settings.min_scores,
            segmenter=room_settings.segmenter or self.segmenter,
            pause=self.pause if room_settings.pause is None else room_settings.pause,
            alarms_while_paused=(
                self.alarms_while_paused
                if room_settings.alarms_while_paused is None
                else room_settings.alarms_while_paused
            ),
            level_offset_db=(
                self.level_offset_db
                if room_settings.level_offset_db is None
                else room_settings.level_offset_db
            ),
        )


def apply_overrides(settings: Settings, **overrides: object) -> Settings:
    """A copy of `settings` with those of the `overrides` that are not None."""
    return structs.replace(
        settings, **{name: value for name, value in overrides.items() if value is not None}
    )
