"""The requests and responses of the request socket.

A request is one frame of JSON. A response is `ok` and its content, or `error` and a message.
"""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from streamfuse.defaults import ZONE_ENROLMENT_S
from streamfuse.errors import StreamfuseError
from streamfuse.messaging.messages import Counter, Id, Kind, Time, sanitise_text

MAX_PAGE_ROWS = 5000
MAX_PAGE_BYTES = 4 << 20
MAX_COUNT_ROWS = 200_000
MAX_FILTER_NAMES = 2000
SECTOR_DEG = 10

Names = Annotated[tuple[str, ...], Meta(max_length=MAX_FILTER_NAMES)]
Degrees = Annotated[float, Meta(ge=0, le=360)]
Grouping = Literal["hour", "day", "label", "room"]
Cursor = Annotated[str, Meta(pattern=r"^-?\d{1,18}:\d{1,18}$")]
Priority = Literal["low", "normal", "high", "critical"]
DeliveryState = Literal["delivered", "retrying", "failed"]


class Filter(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Selects stored messages with `since <= time < until`. Empty `rooms` or `labels` match all."""

    type: Literal["event", "scene"] = "event"
    since: Time | None = None
    until: Time | None = None
    rooms: Names = ()
    labels: Names = ()
    min_score: float | None = None
    corrected: bool = False  # only events that have a corrected label
    zones: Names = ()
    ignore_zones: Names = ()
    azimuth_deg: tuple[Degrees, Degrees] | None = None  # counter-clockwise from one to the other


class _Request(Struct, kw_only=True, tag_field="request", forbid_unknown_fields=True):
    pass


class OwnerRequest(_Request, kw_only=True, omit_defaults=True):
    """Needs the publisher's token, unless keys or file permissions protect its socket."""

    token: str | None = None


class PageRequest(_Request, tag="history"):
    filter: Filter = Filter()
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS)] = 100
    newest_first: bool = True
    cursor: Cursor | None = None


class CountsRequest(_Request, tag="counts"):
    filter: Filter = Filter()
    by: tuple[Grouping, ...] = ("label",)
    zone: str | None = "UTC"  # the time zone of hours and days; None is the server's


class LevelsRequest(_Request, tag="levels"):
    """Of the filter, only the times and rooms apply."""

    filter: Filter = Filter()
    by: Literal["minute", "hour", "day"] = "hour"
    zone: str | None = "UTC"


class DirectionsRequest(_Request, tag="directions"):
    filter: Filter = Filter()


class ScoreCountsRequest(_Request, tag="score_counts"):
    filter: Filter = Filter()


class LabelSettingsRequest(_Request, tag="label_settings"):
    """The labels of a live monitor's model, with the settings that `room` is running with."""

    room: str


class NamesRequest(_Request, tag="names"):
    type: Literal["event", "scene", "level"] = "event"


class EventRequest(_Request, tag="event"):
    id: Id


class EventAudioRequest(OwnerRequest, tag="clip"):
    id: Id


class CorrectRequest(OwnerRequest, tag="correct"):
    id: Id
    label: str | None


class CorrectionRequest(_Request, tag="correction"):
    id: Id


class CorrectionsRequest(_Request, tag="corrections"):
    pass


class TeachRequest(OwnerRequest, tag="teach"):
    """Makes a monitor learn an event under its corrected label."""

    id: Id


class ForgetRequest(OwnerRequest, tag="forget"):
    """Makes the monitor of `room`, or every monitor if it is None, delete a label's lessons."""

    label: str
    room: str | None = None


class LessonsRequest(_Request, tag="lessons"):
    """Of every monitor, or of the one that detected the event `id`."""

    id: Id | None = None


class PauseRequest(OwnerRequest, tag="pause"):
    """Pauses or resumes `room`, or all of a monitor's rooms if it is None."""

    room: str | None = None
    paused: bool = True
    for_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None


class LearnZoneRequest(OwnerRequest, tag="learn_zone"):
    """Makes a room learn the active source as a zone. Its `status` reports the outcome."""

    room: str
    name: str
    duration_s: Annotated[float, Meta(ge=5, le=120)] = ZONE_ENROLMENT_S


class ActionDelivery(Struct, kw_only=True):
    """The state of one alert at one action. `delivery` is None until its first attempt ends."""

    name: str  # of the service or program, never a URL
    delivery: DeliveryState | None = None
    reason: str | None = None  # why the last attempt failed


class StatusRequest(_Request, tag="status"):
    """The latest status of each room."""


class Alert(Struct, kw_only=True):
    """A rule has fired. `past` if that was found only afterwards, while catching up.

    `time`, `rule` and `room` identify it: storing it again replaces the other fields.
    """

    rule: str
    room: str
    time: Time
    text: Annotated[str, Meta(max_length=2000)]
    label: str | None = None
    kind: Kind = None
    score: float | None = None
    id: Id | None = None  # of the event that triggered it
    past: bool = False
    priority: Priority = "normal"
    rooms: list[str] = []  # every room that detected the sound, `room` first
    delivery: DeliveryState | None = None  # the worst among `actions`
    reason: str | None = None  # of that action, unless it was delivered
    actions: list[ActionDelivery] = []

    def __post_init__(self) -> None:
        self.rooms = self.rooms or [self.room]


class AlertPage(Struct):
    """Alerts, newest first, and the cursor of the next page if there is one."""

    alerts: list[Alert]
    cursor: str | None


class StoreAlertRequest(OwnerRequest, tag="note_alert"):
    alert: Alert


class AlertsRequest(_Request, tag="alerts"):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS)] = 100


class AlertPageRequest(_Request, tag="alert_page"):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS)] = 100
    cursor: Cursor | None = None


class HistoryCursor(Struct, frozen=True):
    """A position in one history, in write order."""

    history: str
    position: Counter


class CatchUpRequest(_Request, tag="catch_up"):
    """The stored messages on `topics` after the cursor `after` that were sent from `since` on."""

    topics: Names = ("",)
    after: HistoryCursor | None = None
    since: Time | None = None
    within_s: Annotated[float, Meta(ge=0, le=1e9)] | None = None  # `since`, by the server's clock
    bodies: bool = True


Request = (
    PageRequest
    | CountsRequest
    | DirectionsRequest
    | ScoreCountsRequest
    | LabelSettingsRequest
    | NamesRequest
    | EventRequest
    | EventAudioRequest
    | CorrectRequest
    | CorrectionRequest
    | CorrectionsRequest
    | TeachRequest
    | ForgetRequest
    | LessonsRequest
    | LevelsRequest
    | PauseRequest
    | LearnZoneRequest
    | StatusRequest
    | StoreAlertRequest
    | AlertsRequest
    | AlertPageRequest
    | CatchUpRequest
)


class RawPage(Struct):
    """Messages as they were published, and the cursor of the next page if there is one."""

    messages: list[msgspec.Raw]
    cursor: str | None
    corrected_labels: list[str | None] = []  # one for each message


class Count(Struct, omit_defaults=True):
    """How many messages one group has. `time` is the start of its hour or day."""

    count: int
    time: datetime | None = None
    label: str | None = None
    room: str | None = None
    seconds: float = 0.0  # their durations, added up
    bursts: int | None = None  # their `count` fields, added up; None if none has one


class LevelSummary(Struct):
    """A room's level over the minute, hour or day from `time`, of which `seconds` were measured."""

    time: datetime
    room: str
    leq_db: float
    max_db: float
    seconds: float
    calibrated: bool


class DirectionCount(Struct):
    """A room's events from one zone, or none, in the sector that is centred on `azimuth_deg`."""

    room: str
    zone: str | None
    azimuth_deg: int
    count: int


class ScoreCount(Struct):
    """The events whose top-scoring label was `label`, with this score in percent, rounded down."""

    label: str
    percent: int
    reported: bool  # False if they were published as `unknown`
    correct: bool | None  # whether their correction is `label`; None if they have none
    count: int


class LabelSetting(Struct):
    """A room reports `label` if it is `enabled` and the score reaches both minimums."""

    label: str
    enabled: bool
    min_score: float
    model_min_score: float


class KnownNames(Struct):
    rooms: list[str]
    labels: list[str]
    zones: list[str] = []


class TaughtLabel(Struct):
    label: str
    examples: int
    takes: dict[str, float] | None  # the fraction of each other label's sounds, if measured


class Lessons(Struct):
    """One monitor's lessons. If the request has an `id`, the fields after `labels` refer to it."""

    rooms: list[str]
    model: str  # the file that stores them
    labels: list[TaughtLabel]
    busy: bool  # a change is in progress
    problem: str | None  # why the last change failed
    taught_as: str | None = None
    unteachable: str | None = None  # why the event cannot be taught


class Entry(Struct, array_like=True):
    position: int
    run: str
    topic: str
    seq: int
    body: msgspec.Raw


class Backlog(Struct):
    """The response to a catch-up. `bookmark` is None if the publisher has no history."""

    entries: list[Entry] = []
    bookmark: HistoryCursor | None = None
    more: bool = False
    now: Time | None = None  # by the server's clock


def unpack_response(frames: list[bytes]) -> bytes:
    """The content of an `ok` response. Any other response raises `StreamfuseError`."""
    if len(frames) == 2 and frames[0] == b"ok":
        return frames[1]
    raise StreamfuseError(sanitise_text(frames[-1][:1000].decode(errors="replace")))
