"""Hysteresis over each label's probability. It counts frames and knows no audio."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from streamfuse.audio.bands import seconds_to_frames
from streamfuse.names import ALARM, CONTINUOUS_LABELS

_MIN_DURATION_FRAMES = seconds_to_frames(0.2)
# A longer activation may contain a longer pause.
_PAUSE_FRACTION, _MAX_PAUSE_FRAMES = 0.2, seconds_to_frames(2.0)
# These sounds have long pauses: between the groups of an alarm pattern, and between speakers.
_MIN_PAUSE_FRAMES = {ALARM: seconds_to_frames(6.0)} | dict.fromkeys(
    CONTINUOUS_LABELS, seconds_to_frames(3.0)
)
_BACKGROUND_AGE_FRAMES, _BACKGROUND_PAUSE_FRAMES = seconds_to_frames(10.0), seconds_to_frames(8.0)


class ProbabilitySource(NamedTuple):
    """A network that gives label probabilities, and how late they follow a sound."""

    name: Literal["detector", "audioset"]
    onset_lag_frames: int
    offset_lag_frames: int
    min_pause_frames: int


class LabelProbability(NamedTuple):
    """A label that is over its source's offset threshold."""

    label: str
    probability: float
    onset_threshold: float


@dataclass(eq=False)
class Activation:
    """An interval in which one label is active, apart from short pauses."""

    source: ProbabilitySource
    label: str
    onset_frame: int
    rise_frame: int  # the onset after its latest pause
    active_frame: int  # the latest frame at which it was over the offset threshold
    peak_probability: float = 0.0
    is_confident: bool = False  # whether it is over the onset threshold now
    has_ended: bool = False
    reported_index: int | None = None  # of the latest closed event that held it
    reported_frame: int = 0  # that event's offset

    @property
    def offset_frame(self) -> int:
        lagged_frame = self.active_frame - self.source.offset_lag_frames
        return max(self.rise_frame + _MIN_DURATION_FRAMES, lagged_frame)

    @property
    def is_continuous(self) -> bool:
        """Whether it is speech or music, over which other sounds are separate events."""
        return self.label in CONTINUOUS_LABELS

    @property
    def is_background(self) -> bool:
        """Whether it is a conversation or a programme rather than a single utterance."""
        return self.is_continuous and self.offset_frame - self.onset_frame > _BACKGROUND_AGE_FRAMES

    @property
    def max_pause_frames(self) -> float:
        if self.is_background:
            return _BACKGROUND_PAUSE_FRAMES
        return max(
            min(_MAX_PAUSE_FRAMES, _PAUSE_FRACTION * (self.offset_frame - self.onset_frame)),
            _MIN_PAUSE_FRAMES.get(self.label, self.source.min_pause_frames),
        )


class ActivationSet:
    """The open activations of one source, by label."""

    def __init__(self, source: ProbabilitySource) -> None:
        self._source = source
        self.activations: dict[str, Activation] = {}

    def update(self, frame: int, active_labels: Iterable[LabelProbability]) -> list[Activation]:
        """Returns the activations that are confident at `frame`, most probable first."""
        onset_frame = max(0, frame - self._source.onset_lag_frames)
        paused = dict(self.activations)
        confident = []
        for label, probability, threshold in sorted(active_labels, key=lambda entry: -entry[1]):
            activation = paused.pop(label, None)
            if activation is None:
                activation = Activation(self._source, label, onset_frame, onset_frame, frame)
                self.activations[label] = activation
            elif activation.active_frame < onset_frame:
                activation.rise_frame = onset_frame
            activation.active_frame = frame
            activation.peak_probability = max(activation.peak_probability, probability)
            activation.is_confident = probability >= threshold
            if activation.is_confident:
                confident.append(activation)
        for activation in paused.values():
            activation.is_confident = False
            if frame - activation.active_frame > activation.max_pause_frames:
                activation.has_ended = True
                del self.activations[activation.label]
        return confident
