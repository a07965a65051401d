"""What a model stores about lessons, as typed data. Field names are keys in the model file."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.model.fitted import HeadWeights
from streamfuse.model.table import Table

ORIGINAL_WEIGHT = 8.0  # of an example itself; each augmented example weighs 1
SMOKE_ALARMS = -1  # the target of the smoke and CO alarms in a `LessonReference`
OTHER_SOUNDS = -2  # the target of sounds that have no label


@dataclass(frozen=True, eq=False)
class Exemplars(Table):
    """Training sounds in the kernel space of `get_exemplar_system`: the negatives for lessons."""

    points: Array  # (rows, dimensions), the coordinates of all kernels side by side
    targets: Array


@dataclass(frozen=True, eq=False)
class LessonReference:
    """The negatives and backgrounds for fitting heads on one frame detector."""

    basis: int  # the `Model.basis` that it is valid for
    codes: Array  # (sounds, frames, width), uint8: an embedding is (codes * steps) ** 2
    steps: Array  # (width,)
    targets: Array  # (sounds,): a label index, `SMOKE_ALARMS` or `OTHER_SOUNDS`
    kinds: Array  # (sounds,): a finer class index
    backgrounds: Array  # (kinds, excerpts, frames, mel bands), uint8: speech and music
    alarm_points: Array  # smoke and CO alarms, like `Exemplars.points`

    def decode_embeddings(self) -> Array:
        return np.square(self.codes * self.steps)


@dataclass(frozen=True, eq=False)
class LessonPoints(Table):
    """A lesson's examples and augmented examples in the kernel space."""

    points: Array
    weights: Array
    example_ids: Array
    correction_ids: Array  # 0 unless the example comes from a corrected event


@dataclass(frozen=True, eq=False)
class LessonFrames(Table):
    """A lesson's frame detector embeddings."""

    embeddings: Array
    is_positive: Array  # false for a frame before or after the sound
    example_ids: Array
    correction_ids: Array


@dataclass(frozen=True, eq=False)
class LessonData:
    points: LessonPoints
    frames: LessonFrames | None = None


class Lesson(msgspec.Struct, frozen=True):
    """All fields but `data_key` belong to the label, and are equal in all its lessons."""

    label: str
    data_key: str  # into `Lessons.data`
    margin: float = 0.0
    takes: dict[str, float] | None = None  # fractions of other labels' sounds, if measured
    narrowed: bool = False


class LessonState(msgspec.Struct, frozen=True):
    change: str  # the one that led to this state
    lessons: list[Lesson]


@dataclass(frozen=True, eq=False)
class LessonClassifier:
    """The binary classifiers of one taught label. It has at least one."""

    label: str
    kernel: Arrays | None = None  # for `KernelScorer`, in the space of `get_exemplar_system`
    head: HeadWeights | None = None
    segment_offset: float = 0.0  # added to the head's logit, pooled over a segment
    # If false, it was fitted jointly with the earlier classifiers, and competes with them by odds.
    overrides_earlier: bool = True


@dataclass(frozen=True, eq=False)
class Lessons:
    """The classifiers are a function of the last state, so an undo restores earlier scores."""

    states: list[LessonState]  # the undo history, oldest first; the last is in effect
    data: dict[str, LessonData]
    classifiers: list[LessonClassifier]  # in the order of each label's latest lesson

    @property
    def heads(self) -> list[LessonClassifier]:
        return [classifier for classifier in self.classifiers if classifier.head]

    def __post_init__(self) -> None:
        keys = {lesson.data_key for state in self.states for lesson in state.lessons}
        if not self.states or keys - self.data.keys():
            raise ValueError("its list of lessons is damaged: some are missing")


def compute_lesson_odds(logits: Array, classifiers: Sequence[LessonClassifier]) -> Array:
    """Each taught label's odds against no lesson at all, from (rows, classifiers) `logits`.

    A classifier that overrides takes its probability first, and the others share the remainder.
    """
    odds = np.exp(np.minimum(logits, 30.0))
    total_odds = np.ones(len(odds))
    for column, classifier in zip(odds.T, classifiers, strict=True):
        if classifier.overrides_earlier:
            column *= total_odds
        total_odds = np.minimum(total_odds + column, 1e200)
    return odds
