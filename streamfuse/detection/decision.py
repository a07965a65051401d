"""Decides an event's label: alarm priority, then the label's threshold, then the room's filter."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from streamfuse.detection.results import Prediction, ScoreRequest
from streamfuse.detection.scoring import EventScores
from streamfuse.model.model import Model
from streamfuse.names import SAFETY_KINDS, UNKNOWN, get_label_key

# An early provisional label is a best guess: the model's minimum score is reached only at this age.
_FULL_EVIDENCE_S = 2.0


@dataclass(frozen=True)
class LabelFilter:
    """A room's settings `labels`, `min_score`, `min_scores` and `ignore_zones`, resolved."""

    labels: frozenset[str] | None = None  # None: all
    min_score: float = 0.0
    min_scores: Mapping[str, float] = field(default_factory=dict)
    ignored_zone_keys: frozenset[str] = frozenset()  # as `get_label_key` gives them

    def includes(self, label: str) -> bool:
        return self.labels is None or label in self.labels

    def get_min_score(self, label: str) -> float:
        return self.min_scores.get(label, self.min_score)

    def accepts(self, label: str, score: float, zone: str | None = None) -> bool:
        if zone and get_label_key(zone) in self.ignored_zone_keys:
            return False
        return self.includes(label) and score >= self.get_min_score(label)


def decide_label(
    model: Model, request: ScoreRequest, scores: EventScores, label_filter: LabelFilter
) -> Prediction:
    """A sound that is not reported becomes `unknown`, since its `start` still needs an end."""
    prediction, min_score = request.prediction, 0.0
    if prediction and prediction.kind in SAFETY_KINDS:
        return prediction
    if prediction is None:
        probabilities = dict(zip(model.labels, scores.probabilities.round(3).tolist(), strict=True))
        unknown_score = probabilities.pop(UNKNOWN, 0.0)
        label = max(probabilities, key=probabilities.__getitem__)
        prediction = Prediction(label, probabilities[label], scores.source)
        min_score = max(model.decision.get_min_score(model.labels.index(label)), unknown_score)
    if not request.is_final:
        min_score *= min(1.0, (request.offset_s - request.onset_s) / _FULL_EVIDENCE_S)
    label, score = prediction.label, prediction.score
    if score >= min_score and label_filter.accepts(label, score, request.location.zone):
        return prediction
    return replace(prediction, label=UNKNOWN, score=round(1 - score, 3), kind=None)
