"""Metrics for classified clips and for detected events. Those for events are sed_eval's.

Over all labels, a ratio with a zero denominator is 0. For one label it is None.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from streamfuse.conventions import Array
from streamfuse.datasets.labels import Annotation

COLLAR_S = 0.2
OVERHANG_S = 1.5

# Whether a reference and a detected event match in time. A match must be within `COLLAR_S` of
# touching, and the detection may not begin more than `OVERHANG_S` early.
MatchPredicate = Callable[[Annotation, Annotation], bool]


def divide_or_zero(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else 0.0


def compute_confusion_matrix(targets: Array, predicted: Array, class_count: int) -> Array:
    """Counts, with the true class in rows and the predicted one in columns."""
    cells = np.bincount(targets * class_count + predicted, minlength=class_count**2)
    return cells.reshape(class_count, class_count)


def compute_clip_metrics(confusion: Array) -> dict[str, float]:
    """Accuracy, and the mean recall and precision of the classes that occur."""
    correct, reference, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    return {
        "accuracy": divide_or_zero(correct.sum(), reference.sum()),
        "recall": float((correct / np.maximum(reference, 1))[reference > 0].mean()),
        "precision": float((correct / np.maximum(predicted, 1))[reference > 0].mean()),
    }


@dataclass
class DetectionCounts:
    """Counts by label, which add up over recordings."""

    reference: Counter[str] = field(default_factory=Counter)
    detected: Counter[str] = field(default_factory=Counter)
    hits: Counter[str] = field(default_factory=Counter)
    substitutions: int = 0  # a miss and a false alarm that are one wrong label

    def __add__(self, other: "DetectionCounts") -> "DetectionCounts":
        return DetectionCounts(
            self.reference + other.reference,
            self.detected + other.detected,
            self.hits + other.hits,
            self.substitutions + other.substitutions,
        )

    def compute_label_metrics(self, label: str) -> dict[str, float | None]:
        """F1 and recall are None without a reference event, and precision without a detection."""
        reference, detected = self.reference[label], self.detected[label]
        undefined = [
            *(() if reference else ("f1", "recall")),
            *(() if detected else ("precision",)),
        ]
        return {
            **_compute_retrieval_metrics(reference, detected, self.hits[label]),
            **dict.fromkeys(undefined),
        }

    def compute_overall_metrics(self, duration_s: float) -> dict[str, float | None]:
        """Over all labels. The error rate is None if there is no reference event."""
        reference, detected, hits = self.reference.total(), self.detected.total(), self.hits.total()
        errors = reference + detected - 2 * hits - self.substitutions
        return {
            **_compute_retrieval_metrics(reference, detected, hits),
            "error_rate": errors / reference if reference else None,
            "false_alarms_per_hour": divide_or_zero(detected - hits, duration_s / 3600),
        }


def _compute_retrieval_metrics(reference: int, detected: int, hits: int) -> dict[str, float]:
    return {
        "true": reference,
        "found": detected,
        "f1": divide_or_zero(2 * hits, reference + detected),
        "recall": divide_or_zero(hits, reference),
        "precision": divide_or_zero(hits, detected),
    }


def has_overlap(reference: Annotation, detected: Annotation) -> bool:
    """They overlap, and the detection overhangs by at most `OVERHANG_S` at each end."""
    return (
        detected.onset_s < reference.offset_s
        and reference.onset_s < detected.offset_s
        and reference.onset_s - detected.onset_s <= OVERHANG_S
        and detected.offset_s - reference.offset_s <= OVERHANG_S
    )


def has_same_onset(reference: Annotation, detected: Annotation) -> bool:
    return abs(reference.onset_s - detected.onset_s) <= COLLAR_S


def has_same_bounds(reference: Annotation, detected: Annotation) -> bool:
    """The offsets also match, within the collar or half the reference duration."""
    tolerance_s = max(COLLAR_S, (reference.offset_s - reference.onset_s) / 2)
    return (
        has_same_onset(reference, detected)
        and abs(reference.offset_s - detected.offset_s) <= tolerance_s
    )


def find_candidate_pairs(
    reference: Sequence[Annotation], detected: Sequence[Annotation], is_match: MatchPredicate
) -> list[tuple[int, int]]:
    """The indices of all pairs that match in time. `detected` is in order of onset."""
    onsets = np.array([event.onset_s for event in detected])
    return [
        (row, column)
        for row, event in enumerate(reference)
        for column in range(
            *onsets.searchsorted([event.onset_s - 2 * OVERHANG_S, event.offset_s + 2 * COLLAR_S])
        )
        if is_match(event, detected[column])
    ]


def match_events(
    reference: Sequence[Annotation], detected: Sequence[Annotation], is_match: MatchPredicate
) -> dict[int, int]:
    """One-to-one pairs, as indices from `reference` to `detected`; both are sorted by onset.

    As many as possible have the same label. The remainder are then paired regardless of label.
    """
    candidates = find_candidate_pairs(reference, detected, is_match)
    pairs: dict[int, int] = {}
    if same_label_pairs := [
        (r, c) for r, c in candidates if reference[r].label == detected[c].label
    ]:
        cells = tuple(np.array(same_label_pairs, np.int32).T)
        graph = csr_array(
            (np.ones(len(same_label_pairs)), cells), shape=(len(reference), len(detected))
        )
        matched = maximum_bipartite_matching(graph, perm_type="column").tolist()
        pairs = {row: column for row, column in enumerate(matched) if column >= 0}
    matched_columns = set(pairs.values())
    for row, column in candidates:
        if row not in pairs and column not in matched_columns:
            pairs[row] = column
            matched_columns.add(column)
    return pairs


def count_event_matches(
    reference: Sequence[Annotation], detected: Sequence[Annotation], is_match: MatchPredicate
) -> DetectionCounts:
    reference, detected = sorted(reference), sorted(detected)
    pairs = match_events(reference, detected, is_match)
    hits = Counter(
        reference[r].label for r, c in pairs.items() if reference[r].label == detected[c].label
    )
    return DetectionCounts(
        Counter(event.label for event in reference),
        Counter(event.label for event in detected),
        hits,
        len(pairs) - hits.total(),
    )


def count_segment_matches(
    reference: Sequence[Annotation], detected: Sequence[Annotation]
) -> DetectionCounts:
    """Compares the labels that are active in each second."""
    seconds: dict[int, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for side, events in enumerate((reference, detected)):
        for onset_s, offset_s, label in events:
            for second in range(math.floor(onset_s), math.ceil(offset_s)):
                seconds[second][side].add(label)
    counts = DetectionCounts()
    for reference_labels, detected_labels in seconds.values():
        counts.reference.update(reference_labels)
        counts.detected.update(detected_labels)
        counts.hits.update(reference_labels & detected_labels)
        counts.substitutions += min(
            len(reference_labels - detected_labels), len(detected_labels - reference_labels)
        )
    return counts
