"""Sweeps each label's minimum score, and chooses those that keep to a false alarm rate.

Events are matched as in the `events` row of an evaluation. A config can only raise a model's own
thresholds, so a curve is flat below those.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from streamfuse.conventions import Array
from streamfuse.datasets.labels import Annotation
from streamfuse.evaluation import metrics

MIN_SCORES = np.arange(101) / 100
Metrics = dict[str, float | None]


@dataclass(frozen=True, eq=False)
class Curve:
    """One label's counts at each of `MIN_SCORES`."""

    true_count: int
    hit_counts: Array
    false_alarm_counts: Array
    duration_s: float

    def compute_metrics(self, index: int) -> Metrics:
        """Precision is None without a detection; recall and F1 are None without a true event."""
        hits, false_alarms = int(self.hit_counts[index]), int(self.false_alarm_counts[index])
        detected = hits + false_alarms
        return {
            "min_score": float(MIN_SCORES[index]),
            "precision": hits / detected if detected else None,
            "recall": hits / self.true_count if self.true_count else None,
            "f1": 2 * hits / (detected + self.true_count) if self.true_count else None,
            "false_alarms_per_hour": metrics.divide_or_zero(false_alarms, self.duration_s / 3600),
        }


def _count_hits(reference: list[Annotation], scores: Mapping[Annotation, float]) -> Array:
    """For one label in one recording: the size of the best matching at each of `MIN_SCORES`."""
    detected = sorted(scores)
    pairs = np.array(
        metrics.find_candidate_pairs(sorted(reference), detected, metrics.has_overlap), np.int32
    )
    hit_counts = np.zeros(len(MIN_SCORES), int)
    if len(pairs):
        pair_scores = np.array([scores[event] for event in detected])[pairs[:, 1]]
        # The matching changes only at the steps that drop a detection.
        stops = np.unique(MIN_SCORES.searchsorted(pair_scores, "right"))
        for stop in stops[::-1]:
            rows, columns = pairs[pair_scores >= MIN_SCORES[stop - 1]].T
            graph = csr_array(
                (np.ones(len(rows)), (rows, columns)), (len(reference), len(detected))
            )
            hit_counts[:stop] = np.count_nonzero(maximum_bipartite_matching(graph) >= 0)
    return hit_counts


def sweep_min_scores(
    recordings: Iterable[tuple[Sequence[Annotation], Mapping[Annotation, float]]],
    labels: Iterable[str],
    duration_s: float,
) -> dict[str, Curve]:
    """From each recording's true events and its detections' scores."""
    counts = {label: np.zeros((3, len(MIN_SCORES)), int) for label in labels}
    for reference, scores in recordings:
        reference_by_label, scores_by_label = defaultdict(list), defaultdict[str, dict](dict)
        for event in reference:
            reference_by_label[event.label].append(event)
        for event, score in scores.items():
            scores_by_label[event.label][event] = score
        for label in counts.keys() & {*reference_by_label, *scores_by_label}:
            label_scores = np.sort(list(scores_by_label[label].values()))
            counts[label][0] += len(reference_by_label[label])
            counts[label][1] += _count_hits(reference_by_label[label], scores_by_label[label])
            counts[label][2] += len(label_scores) - label_scores.searchsorted(MIN_SCORES)
    return {
        label: Curve(int(true_counts[0]), hit_counts, detection_counts - hit_counts, duration_s)
        for label, (true_counts, hit_counts, detection_counts) in counts.items()
    }


def sum_curves(curves: Sequence[Curve], indices: Sequence[int] | None = None) -> Curve:
    """All labels together: at a common minimum score or, with `indices`, each at its own."""
    selections: Sequence[int | slice] = indices or [slice(None)] * len(curves)
    zeros = np.zeros(len(MIN_SCORES), int)
    pairs = list(zip(curves, selections, strict=True))
    return Curve(
        sum(curve.true_count for curve in curves),
        sum((curve.hit_counts[selection] for curve, selection in pairs), zeros),
        sum((curve.false_alarm_counts[selection] for curve, selection in pairs), zeros),
        max((curve.duration_s for curve in curves), default=0),
    )


def choose_min_scores(curves: Sequence[Curve], false_alarms_per_hour: float) -> list[int]:
    """An index into `MIN_SCORES` for each curve: the most hits within the total rate.

    Ties go to fewer false alarms, then to the lower score. If no choice keeps to the rate, only the
    false alarms that no minimum score removes remain. This is a multiple-choice knapsack.
    """
    costs = [curve.false_alarm_counts - curve.false_alarm_counts.min() for curve in curves]
    total = sum_curves(curves)
    allowed = min(false_alarms_per_hour * total.duration_s / 3600, total.false_alarm_counts[0])
    budget = max(0, int(allowed + 1e-9) - int(total.false_alarm_counts[-1]))
    best_hits = np.zeros(budget + 1)  # of the labels so far, for each budget
    choices = []
    for curve, cost in zip(curves, costs, strict=True):
        remaining = np.arange(budget + 1) - cost[:, None]
        hits = best_hits[remaining.clip(0)] + curve.hit_counts[:, None]
        hits[remaining < 0] = -np.inf
        choices.append(hits.argmax(axis=0).astype(np.uint8))
        best_hits = hits.max(axis=0)
    budget, indices = int(best_hits.argmax()), []
    for choice, cost in zip(choices[::-1], costs[::-1], strict=True):
        indices.append(int(choice[budget]))
        budget -= int(cost[indices[-1]])
    return indices[::-1]


def format_min_scores(min_scores: Mapping[str, float]) -> str:
    """A line of TOML for a config."""
    entries = [f"{json.dumps(k, ensure_ascii=False)} = {v:g}" for k, v in min_scores.items()]
    return f"min_scores = {{ {', '.join(entries)} }}" if entries else "min_scores = {}"
