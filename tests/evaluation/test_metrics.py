import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, precision_score, recall_score

from streamfuse.datasets.labels import Annotation
from streamfuse.evaluation import metrics

SED_EVAL = json.loads(Path(__file__).with_name("sed_eval.json").read_text())["outputs"]
MATCH_COUNTERS = {
    "onset": partial(metrics.count_event_matches, is_match=metrics.has_same_onset),
    "bounds": partial(metrics.count_event_matches, is_match=metrics.has_same_bounds),
    "segment": metrics.count_segment_matches,
}


@pytest.mark.parametrize("name", MATCH_COUNTERS)
def test_metrics_equal_those_of_sed_eval(name):
    total = metrics.DetectionCounts()
    for sides in SED_EVAL["recordings"]:
        total += MATCH_COUNTERS[name](*([Annotation(*event) for event in side] for side in sides))
    actual, expected = total.compute_overall_metrics(duration_s=1800), SED_EVAL[name]
    assert actual["f1"] == pytest.approx(expected["f_measure"])
    for metric in ("precision", "recall", "error_rate"):
        assert actual[metric] == pytest.approx(expected[metric])
    assert actual["false_alarms_per_hour"] == 2 * expected["false_alarms"]
    for label, f1 in expected["labels"].items():
        assert total.compute_label_metrics(label)["f1"] == pytest.approx(f1)


def test_false_alarms_count_in_a_recording_with_no_events():
    actual = metrics.count_event_matches(
        [], [Annotation(1, 2, "knock")], metrics.has_overlap
    ).compute_overall_metrics(600)
    assert (actual["f1"], actual["error_rate"], actual["false_alarms_per_hour"]) == (0, None, 6)


def test_matching_is_optimal_and_one_to_one():
    reference = [Annotation(0, 3, "a"), Annotation(0.5, 1, "a")]
    detected = [Annotation(0.6, 0.9, "a"), Annotation(2, 3, "a"), Annotation(2.5, 3, "a")]
    assert metrics.count_event_matches(reference, detected, metrics.has_overlap).hits == {"a": 2}
    assert not metrics.count_event_matches(
        reference, [Annotation(0, 60, "a")], metrics.has_overlap
    ).hits


def test_clip_metrics_equal_those_of_scikit_learn():
    targets, predictions = np.random.default_rng(0).integers(0, [[4], [3]], (2, 60))
    assert metrics.compute_clip_metrics(
        metrics.compute_confusion_matrix(targets, predictions, 5)
    ) == pytest.approx(
        {
            "accuracy": accuracy_score(targets, predictions),
            "recall": recall_score(targets, predictions, average="macro"),
            "precision": precision_score(targets, predictions, average="macro", zero_division=0),
        }
    )
