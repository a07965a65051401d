"""What the pipeline reports. Times are seconds since the stream began, levels dB full scale."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamfuse.conventions import Array, Arrays
from streamfuse.detection.segmentation.signal_faults import State
from streamfuse.model.features.extractor import PartialStates
from streamfuse.model.taught import EventFeatures
from streamfuse.names import AlarmKind, DecidedBy


@dataclass(frozen=True)
class EventStart:
    """A sound has begun. Exactly one final `ScoreRequest` with the same index follows."""

    event_index: int  # counts up from 0 in each stream
    onset_s: float


@dataclass(frozen=True)
class Prediction:
    """A label, the probability that it is right, and where it comes from."""

    label: str
    score: float
    decided_by: DecidedBy | None = None  # None if the sound was not classified
    kind: AlarmKind | None = None


class Location(NamedTuple):
    """Where a sound came from. None is unknown."""

    azimuth_deg: float | None = None
    zone: str | None = None


@dataclass(frozen=True, kw_only=True)
class MeasuredEvent:
    """What is known of an event whatever its label."""

    event_index: int
    onset_s: float
    offset_s: float
    continues: int | None  # the `event_index` of the previous chunk of a long sound
    level_db: float
    speech: float | None = None  # the frame detector's evidence of speech in and around it
    location: Location = field(default_factory=Location)

    def get_measurements(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in MeasuredEvent.__annotations__}


@dataclass(frozen=True)
class ScoreRequest(MeasuredEvent):
    """All that is needed to label an event. It holds no audio, and can be sent again."""

    is_final: bool  # false while the sound goes on
    model_id: str
    snr_db: Array  # of every channel
    levels_db: Array  # likewise
    channels: Array  # the selected ones, best first
    channel_reliability: Array  # of those
    feature_parts: PartialStates  # of those; empty unless the sound was alone in a segment
    detector_outputs: Arrays  # `logits` and `embeddings`; empty without a frame detector
    excluded_labels: frozenset[str]  # they belong to other events
    prediction: Prediction | None  # of an alarm pattern or an AudioSet class, which need no scoring
    bands: Array  # (frames, bands) of power on the best channel


@dataclass
class ChannelScores:
    """One channel's part in a detection. One that was not selected has weight 0 and no scores."""

    snr_db: float
    level_db: float
    weight: float = 0.0
    systems: dict[str, dict[str, float]] = field(default_factory=dict)  # each one's best labels
    system_weights: dict[str, float] = field(default_factory=dict)  # in this channel's integral


@dataclass(frozen=True, kw_only=True)
class Detection(MeasuredEvent, Prediction):
    """A labelled sound."""

    scores: dict[str, float] = field(default_factory=dict)
    channels: list[ChannelScores] = field(default_factory=list)  # one for each microphone
    count: int | None = None  # of the coughs, barks, knocks or snores in it
    event_features: EventFeatures | None = field(default=None, compare=False)  # only if requested


@dataclass(frozen=True)
class ChannelLevels:
    """How a microphone sounds now."""

    state: State
    level_db: float
    floor_db: float
    threshold_db: float  # for a sound with the background's spectrum; others trigger sooner
    reliability: float
    masked_db: float | None  # how far a lasting sound has raised the noise floor, if that matters


@dataclass(frozen=True)
class MinuteLevel:
    """A room's A-weighted level over a minute, or over the shorter end of a stream."""

    start_s: float
    duration_s: float
    leq_db: float
    max_db: float  # with the Fast time weighting


@dataclass(frozen=True)
class SceneReport:
    """A room's scene, reported at each change and periodically."""

    label: str
    score: float
    scores: dict[str, float]
    since_s: float
    at_s: float
    changed: bool
