"""Resolves a room's `labels` and minimum scores against the labels of a model."""

from streamfuse.detection.decision import LabelFilter
from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.messaging.messages import Stored
from streamfuse.messaging.protocol import LabelSetting
from streamfuse.model.features.audioset import read_class_labels
from streamfuse.model.model import Model
from streamfuse.names import ALARM, SAFETY_KINDS, UNKNOWN, get_label_key
from streamfuse.runtime.config import RoomSettings


class RoomLabels:
    """A name that the model lacks is an error, unless `is_lenient` or it is a forgotten lesson's.

    Such a name is then listed in `problems`.
    """

    def __init__(self, settings: RoomSettings, model: Model, *, is_lenient: bool = False) -> None:
        self.problems: list[str] = []
        self._model, self._is_lenient = model, is_lenient
        labels = (
            None
            if settings.labels is None
            else frozenset(map(self._resolve_label, settings.labels))
        )
        min_scores = {
            self._resolve_label(label): score for label, score in settings.min_scores.items()
        }
        zone_keys = frozenset(map(get_label_key, settings.ignore_zones))
        self.filter = LabelFilter(labels, settings.min_score or 0.0, min_scores, zone_keys)
        # A label of the model takes precedence over an AudioSet class of the same name.
        requested = set(labels or ()) - {*model.labels}
        self.audioset_labels = tuple(
            filter(requested.__contains__, read_class_labels(model.yamnet_path))
        )
        self.reported_labels = [*filter(self.filter.includes, model.labels), *self.audioset_labels]

    def is_result(self, message: Stored) -> bool:
        """Whether a published message is also a result to print."""
        if message.type != "event":
            return True
        return getattr(message, "kind", None) in SAFETY_KINDS or self.filter.includes(message.label)

    def list_settings(self) -> list[LabelSetting]:
        """Of every label that the room can report, including those that its `labels` exclude."""
        model_min_scores = dict.fromkeys([ALARM, *self.audioset_labels], 0.0)
        for index, label in enumerate(self._model.labels):
            model_min_scores[label] = self._model.decision.get_min_score(index)
        return [
            LabelSetting(
                label, self.filter.includes(label), self.filter.get_min_score(label), min_score
            )
            for label, min_score in sorted(model_min_scores.items())
            if label != UNKNOWN
        ]

    def _resolve_label(self, label: str) -> str:
        classes = read_class_labels(self._model.yamnet_path)
        known_labels = [*self._model.labels, UNKNOWN, ALARM, *classes]
        matches = [name for name in known_labels if get_label_key(name) == get_label_key(label)]
        if matches:
            return label if label in matches else matches[0]
        if get_label_key(label) in map(get_label_key, self._model.forgotten_labels):
            problem = f"the config names the label {label!r:.100}, whose lessons were forgotten"
        else:
            hint = "" if classes else " (`--pretrained yamnet` adds AudioSet's classes)"
            problem = (
                f"the model has no label {label!r:.100}; "
                f"{format_suggestion(label, set(known_labels))}{hint}"
            )
            if not self._is_lenient:
                raise StreamfuseError(problem)
        if problem not in self.problems:
            self.problems.append(problem)
        return label
