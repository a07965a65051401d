"""The public messages. On the wire each is two frames: its topic, and itself as UTF-8 JSON.

`onset`, `offset` and `position` are seconds since the stream began; levels are dB full scale.
"""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct

from streamfuse.errors import StreamfuseError
from streamfuse.names import AlarmKind, DecidedBy, validate_name

SCHEMA_VERSION = 1
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TYPES = ("start", "update", "event", "scene", "status", "level")
STORED_TYPES = ("event", "scene", "level")

ID_PATTERN = r"^[0-9A-Za-z][0-9A-Za-z_-]{0,79}(?![\s\S])"  # `$` would let a final newline through
Id = Annotated[str, Meta(pattern=ID_PATTERN)]
Time = Annotated[datetime, Meta(tz=True)]
SoundId = Annotated[Id, Meta(description="The sound's name in messages, history and clips")]
OnsetSeconds = Annotated[float, Meta(description="Its start, in seconds since the stream began")]
OffsetSeconds = Annotated[
    float, Meta(description="Its end so far, in seconds since the stream began")
]
Counter = Annotated[int, Meta(ge=0, le=2**53)]
MicrophoneState = Literal["ok", "absent", "frozen", "silent", "humming", "crackling", "clipping"]
NO_INPUT = ("absent", "frozen", "silent")
Activity = Literal["no_input", "below_threshold", "sounding", "rejected", "detected", "paused"]
PauseCause = Literal["schedule", "request"]
Kind = Annotated[AlarmKind | None, Meta(description="For an alarm, which kind it is")]
Source = Annotated[
    DecidedBy | None, Meta(description="What decided the label; null if it was not classified")
]
ZoneName = Annotated[
    str | None, Meta(description="The zone that it came from; null if none matches")
]
Azimuth = Annotated[
    Annotated[float, Meta(ge=0, le=360)] | None,
    Meta(description="Its direction, counter-clockwise from the x axis; null if unknown"),
]
NoClip = Literal["off", "speech", "no_speech_label", "failed"]

_checked_name = lru_cache(maxsize=16384)(validate_name)


class _Message(Struct, kw_only=True, tag_field="type"):
    """The publisher fills in `run`, `seq`, `order` and `sent`."""

    type: ClassVar[str]
    schema: Annotated[int, Meta(description="Changes only if a field is removed or redefined")] = (
        SCHEMA_VERSION
    )
    room: Annotated[str, Meta(description="The room's name, as in the topic")]
    time: Annotated[Time, Meta(description="When it happened: for a sound, its onset")]
    run: Annotated[Id, Meta(description="New each time a publisher starts")] = "0"
    seq: Annotated[Counter, Meta(description="Counts from 1 for each topic of a run")] = 0
    order: Annotated[Counter, Meta(description="Counts from 1 over all topics of a run")] = 0
    sent: Annotated[Time, Meta(description="When it was published")] = EPOCH

    def __post_init__(self) -> None:
        self.room = _checked_name(self.room, "room")

    @property
    def topic(self) -> str:
        return f"{self.type}/{self.room}/"


class _Labelled(_Message, kw_only=True):
    label: Annotated[str, Meta(description="The class of the sound or scene, as in the topic")]
    score: Annotated[float, Meta(description="The probability that the label is right")]
    scores: Annotated[
        dict[str, float], Meta(description="Scores by label, which need not sum to 1")
    ]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.label = _checked_name(self.label, "label")

    @property
    def topic(self) -> str:
        return f"{self.type}/{self.label}/{self.room}/"


class Start(_Message, kw_only=True, tag="start"):
    """A sound has begun. Exactly one event with the same id follows."""

    type: ClassVar[str] = "start"
    id: SoundId
    onset: OnsetSeconds


class Update(_Labelled, kw_only=True, tag="update"):
    """A provisional label for an active sound, from its audio up to `offset`."""

    type: ClassVar[str] = "update"
    id: SoundId
    onset: OnsetSeconds
    offset: OffsetSeconds
    kind: Kind = None
    continues: Annotated[Id | None, Meta(description="The previous event of a long sound")] = None
    decided_by: Source = None
    zone: ZoneName = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.zone = self.zone and _checked_name(self.zone, "zone")


class MicrophoneVote(Struct, kw_only=True):
    """One microphone's contribution to an event. An unselected one has weight 0 and no systems."""

    name: Annotated[str, Meta(description="The microphone's name")]
    snr_db: Annotated[float, Meta(description="The sound's level over this one's noise floor")]
    weight: Annotated[float, Meta(description="Its weight in the decision, from 0 to 1")]
    systems: Annotated[dict[str, dict[str, float]], Meta(description="Each system's best scores")]
    system_weights: Annotated[
        dict[str, float], Meta(description="Each system's weight on this microphone")
    ] = {}
    level_db: Annotated[float | None, Meta(description="The sound's peak level here")] = None


class Event(_Labelled, kw_only=True, tag="event"):
    """A sound has ended."""

    type: ClassVar[str] = "event"
    id: SoundId
    onset: OnsetSeconds
    offset: OffsetSeconds
    level_db: Annotated[float, Meta(description="The sound's level, in dB full scale")]
    microphones: Annotated[
        list[MicrophoneVote], Meta(description="Each microphone's contribution to the label")
    ]
    continues: Annotated[Id | None, Meta(description="The previous event of a long sound")] = None
    clip: Annotated[bool, Meta(description="Whether its audio was saved")] = False
    no_clip: Annotated[NoClip | None, Meta(description="Why its audio was not saved")] = None
    kind: Kind = None
    count: Annotated[Counter | None, Meta(description="Coughs, barks, knocks or snores")] = None
    speech: Annotated[float | None, Meta(description="Evidence of speech in or near it")] = None
    taught: Annotated[bool, Meta(description="A lesson decided its label")] = False
    interrupted: Annotated[bool, Meta(description="The monitor crashed during the sound")] = False
    decided_by: Source = None
    azimuth_deg: Azimuth = None
    zone: ZoneName = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.zone = self.zone and _checked_name(self.zone, "zone")


class Scene(_Labelled, kw_only=True, tag="scene"):
    """A room's scene, from `onset` up to `offset`. Sent at each change and periodically."""

    type: ClassVar[str] = "scene"
    onset: OnsetSeconds
    offset: OffsetSeconds
    changed: Annotated[bool, Meta(description="False for a periodic repeat of the same scene")]


class Level(_Message, kw_only=True, tag="level"):
    """A room's A-weighted sound level over a minute, or over the shorter end of a stream."""

    type: ClassVar[str] = "level"
    onset: OnsetSeconds
    offset: OffsetSeconds
    leq_db: Annotated[float, Meta(description="The A-weighted equivalent continuous level")]
    max_db: Annotated[
        float, Meta(description="The maximum A-weighted level, with Fast time weighting")
    ]
    calibrated: Annotated[bool, Meta(description="dB SPL if true, else dB full scale")] = False


class MicrophoneStatus(Struct, kw_only=True):
    """A microphone's health. Levels are null while there is nothing to measure."""

    name: Annotated[str, Meta(description="The microphone's name")]
    state: Annotated[
        MicrophoneState, Meta(description="Whether it gives usable audio, or its fault")
    ]
    why: Annotated[str, Meta(description="What is wrong or masks it, in words")] = ""
    level_db: Annotated[float | None, Meta(description="Its current level, in dB full scale")] = (
        None
    )
    noise_floor_db: Annotated[
        float | None, Meta(description="Its background, in dB full scale")
    ] = None
    threshold_db: Annotated[float | None, Meta(description="The level that starts a sound")] = None
    masked_db: Annotated[
        float | None, Meta(description="How far a continuous sound has raised the noise floor")
    ] = None
    lost_samples: Annotated[int, Meta(description="At 16 kHz, since the stream began")] = 0

    def __post_init__(self) -> None:
        self.name = _checked_name(self.name, "microphone")
        self.why = sanitise_text(self.why)


class Drops(Struct, kw_only=True):
    """Work dropped under overload since the stream began."""

    updates: Annotated[int, Meta(description="Provisional labels that were skipped")] = 0
    scenes: Annotated[int, Meta(description="Scene classifications that were skipped")] = 0
    events: Annotated[int, Meta(description="Sounds ended as unknown without being classified")] = 0
    samples: Annotated[int, Meta(description="Audio skipped, at 16 kHz")] = 0
    messages: Annotated[int, Meta(description="Messages neither stored nor sent")] = 0
    history: Annotated[int, Meta(description="Messages sent but never stored")] = 0
    clips: Annotated[int, Meta(description="Clips that could not be saved in time")] = 0


class EnrolmentStatus(Struct):
    """The progress or the outcome of a request to learn a zone."""

    zone: Annotated[str, Meta(description="The name of the zone")]
    state: Annotated[
        Literal["listening", "learnt", "failed"], Meta(description="How far the request has got")
    ]
    remaining_s: Annotated[float, Meta(description="Seconds of audio still needed")] = 0.0
    reason: Annotated[str | None, Meta(description="Why it failed")] = None


class Status(_Message, kw_only=True, tag="status"):
    """A room's heartbeat."""

    type: ClassVar[str] = "status"
    activity: Annotated[Activity, Meta(description="Why events are or are not coming")]
    microphones: Annotated[
        list[MicrophoneStatus], Meta(description="The health of each microphone")
    ]
    drops: Annotated[Drops, Meta(description="What was dropped since the stream began")] = (
        msgspec.field(default_factory=Drops)
    )
    lag_s: Annotated[float, Meta(description="How far processing is behind the audio")] = 0.0
    position: Annotated[float, Meta(description="Seconds of audio since the stream began")] = 0.0
    events: Annotated[int, Meta(description="Events since the stream began")] = 0
    rejected: Annotated[int, Meta(description="How many of them were unknown")] = 0
    labels: Annotated[list[str], Meta(description="The labels that this room can report")] = []
    top_scores: Annotated[
        dict[str, float],
        Meta(description="The five highest current scores by label, highest first; none if paused"),
    ] = {}
    problems: Annotated[list[str], Meta(description="Other faults, such as a full disk")] = []
    sounding: Annotated[list[Id], Meta(description="The ids of the active sounds")] = []
    paused: Annotated[bool, Meta(description="Paused, by its schedule or on request")] = False
    paused_by: Annotated[PauseCause | None, Meta(description="Why the room is paused")] = None
    paused_until: Annotated[
        Time | None, Meta(description="When the pause ends; null if only a request ends it")
    ] = None
    alarms_while_paused: Annotated[
        bool, Meta(description="Whether smoke and CO alarms are reported during a pause")
    ] = False
    pausable: Annotated[bool, Meta(description="False for a replay or the demo")] = True
    removed: Annotated[bool, Meta(description="A reload has removed the room")] = False
    zones: Annotated[list[str], Meta(description="The zones that this room has learnt")] = []
    enrolment: Annotated[
        EnrolmentStatus | None, Meta(description="The latest request to learn a zone")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.labels = [_checked_name(label, "label") for label in self.labels]
        for label in self.top_scores:
            _checked_name(label, "label")
        self.problems = [sanitise_text(problem) for problem in self.problems]


class MicrophoneLevel(Struct, gc=False):
    """The fields of a `MicrophoneVote` that tables show."""

    name: str
    snr_db: float
    weight: float
    level_db: float | None = None


class TableRow(Struct, gc=False):
    """The fields of an event or scene that tables show. It decodes several times faster."""

    type: Literal["event", "scene"]
    time: Time
    room: str
    label: str
    score: float
    onset: float
    offset: float
    level_db: float | None = None
    id: Id | None = None
    kind: Kind = None
    count: Counter | None = None
    run: str = "0"
    order: int = 0
    continues: str | None = None
    corrected_label: str | None = None
    azimuth_deg: float | None = None
    zone: str | None = None
    microphones: list[MicrophoneLevel] = []

    def __post_init__(self) -> None:
        self.zone = self.zone and _checked_name(self.zone, "zone")
        self.room = _checked_name(self.room, "room")
        self.label = _checked_name(self.label, "label")


Message = Start | Update | Event | Scene | Status | Level
Stored = Event | Scene
HistoryMessage = Stored | Level  # every type that a history stores

_decoder = msgspec.json.Decoder(Message)


def sanitise_text(text: str) -> str:
    """`text` with spaces for its non-printable characters, which could control a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def encode_message(message: Message | TableRow) -> bytes:
    """The second frame of a message."""
    return msgspec.json.encode(message)


def decode_message(body: bytes | msgspec.Raw) -> Message:
    """The message in a second frame. Fields that a later release added are ignored."""
    try:
        message: Message = _decoder.decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise StreamfuseError(f"not a streamfuse message: {sanitise_text(str(error))}") from None
    if message.schema > SCHEMA_VERSION:
        raise StreamfuseError(f"a message has schema {message.schema}: upgrade streamfuse")
    return message


def build_json_schema() -> dict[str, Any]:
    """The JSON Schema that every message satisfies."""
    schema = msgspec.json.schema(Message)
    for definition in schema["$defs"].values():
        # Defaults serve constructors: on the wire every field is present.
        definition["required"] = list(definition["properties"])
        for field in definition["properties"].values():
            field.pop("default", None)
        if tag := definition["properties"].get("type"):
            tag["description"] = "The kind of message, as in the topic"
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"streamfuse message, schema {SCHEMA_VERSION}",
        **schema,
    }
