"""A room's labels and thresholds as the page sees and changes them."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec
from tomlkit import TOMLDocument

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.protocol import LabelSetting, ScoreCount
from streamfuse.names import get_label_key
from streamfuse.runtime.config import Config, RoomSettings
from streamfuse.runtime.config.editor import set_value


class LabelChange(msgspec.Struct, forbid_unknown_fields=True):
    room: str
    label: str
    enabled: bool | msgspec.UnsetType = msgspec.UNSET
    # None removes the room's own threshold.
    min_score: Annotated[float, msgspec.Meta(ge=0, le=1)] | msgspec.UnsetType | None = msgspec.UNSET


class Suggestion(NamedTuple):
    """The threshold with the fewest errors, and its effect on the corrected events."""

    percent: int
    false_alarm_count: int
    suppressed_count: int  # of the false alarms
    confirmed_count: int
    retained_count: int  # of the confirmed events


def score_to_percent(score: float) -> int:
    """Rounded up, so that every score in that histogram bin reaches `score`."""
    return math.ceil(round(100 * score, 6))


def get_configured_setting(room: RoomSettings, running: LabelSetting) -> LabelSetting:
    """`running` as it will be once the monitor has applied `room`."""
    key = get_label_key(running.label)
    min_scores = {get_label_key(label): score for label, score in room.min_scores.items()}
    return msgspec.structs.replace(
        running,
        enabled=room.labels is None or key in map(get_label_key, room.labels),
        min_score=min_scores.get(key, room.min_score or 0.0),
    )


def suggest_threshold(
    counts: Sequence[ScoreCount], current_percent: int, min_percent: int
) -> Suggestion | None:
    """From one label's histogram. Among thresholds with equal errors, the nearest to the current.

    None if no corrected event reaches `min_percent`, the model's own minimum score.
    """
    counts = [row for row in counts if row.correct is not None and row.percent >= min_percent]
    if not counts:
        return None

    def count_events(is_correct: bool, from_percent: int = 0) -> int:
        return sum(
            row.count for row in counts if row.correct == is_correct and row.percent >= from_percent
        )

    def compute_cost(percent: int) -> tuple[int, int]:
        missed_count = count_events(True) - count_events(True, percent)
        return count_events(False, percent) + missed_count, abs(percent - current_percent)

    percent = min(range(min_percent, 101), key=compute_cost)
    return Suggestion(
        percent,
        false_alarm_count=count_events(False),
        suppressed_count=count_events(False) - count_events(False, percent),
        confirmed_count=count_events(True),
        retained_count=count_events(True, percent),
    )


def apply_label_change(
    document: TOMLDocument, config: Config, known_labels: Sequence[str], change: LabelChange
) -> None:
    """`config` is that of `document`, and `known_labels` are all that the room can report."""
    if change.label not in known_labels:
        raise StreamfuseError(f"the model has no label {change.label!r:.100}")
    if change.min_score is not msgspec.UNSET:
        set_value(document, ["rooms", change.room, "min_scores", change.label], change.min_score)
    if change.enabled is msgspec.UNSET:
        return
    labels = config.room(change.room).labels
    labels = list(known_labels) if labels is None else labels
    if not change.enabled:
        labels = [label for label in labels if get_label_key(label) != get_label_key(change.label)]
    elif get_label_key(change.label) not in map(get_label_key, labels):
        labels = [*labels, change.label]
    # Without a list of its own, the room also reports labels that are taught later.
    inherited_labels = known_labels if config.labels is None else config.labels
    is_inherited = set(map(get_label_key, labels)) == set(map(get_label_key, inherited_labels))
    set_value(document, ["rooms", change.room, "labels"], None if is_inherited else labels)
