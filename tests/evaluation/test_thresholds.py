import itertools
import tomllib
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.datasets.clips import LabelledRecording
from streamfuse.datasets.labels import Annotation
from streamfuse.detection.decision import LabelFilter
from streamfuse.evaluation import metrics
from streamfuse.evaluation.recordings import RecordingDetections, score_recordings
from streamfuse.evaluation.report import write_report
from streamfuse.evaluation.threshold_tables import add_min_scores
from streamfuse.evaluation.thresholds import (
    MIN_SCORES,
    choose_min_scores,
    format_min_scores,
    sum_curves,
    sweep_min_scores,
)

LABELS = ["cough", "dog bark"]
EVENTS = st.builds(
    lambda onset_s, duration_s, label: Annotation(onset_s, onset_s + duration_s, label),
    st.integers(0, 15),
    st.integers(1, 3),
    st.sampled_from(LABELS),
)
TRUE_EVENTS = st.lists(EVENTS, max_size=8)
DETECTIONS = st.dictionaries(EVENTS, st.sampled_from([0.405, 0.57, 0.9, 1.0]), max_size=12)


@given(TRUE_EVENTS, DETECTIONS)
def test_a_curve_equals_scoring_the_filtered_detections(reference, scores):
    curves = sweep_min_scores([(reference, scores)] * 2, LABELS, 3600)
    for index in (0, 40, 41, 57, 58, 91, 100):
        detected = [event for event, score in scores.items() if score >= MIN_SCORES[index]]
        counts = metrics.count_event_matches(reference, detected, metrics.has_overlap)
        for label, curve in curves.items():
            assert curve.hit_counts[index] == 2 * counts.hits[label]
            assert curve.false_alarm_counts[index] == 2 * (counts.detected - counts.hits)[label]


@given(TRUE_EVENTS, DETECTIONS, st.integers(0, 5))
def test_the_choice_equals_an_exhaustive_search(reference, scores, rate):
    curves = list(sweep_min_scores([(reference, scores)], LABELS, 3600).values())

    def get_sort_key(indices):
        total = sum_curves(curves, indices)
        false_alarms = total.false_alarm_counts[0]
        return max(0, false_alarms - rate), -total.hit_counts[0], false_alarms

    candidates = itertools.product((0, 41, 58, 91), repeat=2)
    assert get_sort_key(choose_min_scores(curves, rate)) == min(map(get_sort_key, candidates))


def test_the_settings_to_paste_keep_the_configured_scores(tmp_path):
    reference = [Annotation(0, 1, "dog bark"), Annotation(5, 6, "cough")]
    scores = {reference[0]: 0.9, reference[1]: 0.8, Annotation(9, 10, "dog bark"): 0.635}
    results = [(LabelledRecording(Path("a"), reference), RecordingDetections(1800, scores))]
    evaluation = add_min_scores(
        score_recordings(results, LABELS), 1, LabelFilter(min_scores={"cough": 0.7})
    )
    pasted = tomllib.loads(format_min_scores(evaluation.min_scores))
    assert pasted == {"min_scores": {"cough": 0.7, "dog bark": 0.64}}
    assert evaluation.tables["sweep"].rows["0.60"]["false_alarms_per_hour"] == 2
    assert evaluation.tables["thresholds"].rows["(all)"]["f1"] == 1
    assert "3 hours" in evaluation.min_scores_note
    precision = [point["precision"] for point in evaluation.to_json()["curves"]["dog bark"]]
    assert np.array_equal(precision[63:65], [0.5, 1])
    assert write_report(evaluation, tmp_path).read_text().count("<svg") == 2
