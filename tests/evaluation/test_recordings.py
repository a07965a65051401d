from pathlib import Path

from streamfuse.datasets.clips import LabelledRecording
from streamfuse.datasets.labels import Annotation
from streamfuse.evaluation.recordings import (
    RecordingDetections,
    merge_continuations,
    score_recordings,
)
from streamfuse.evaluation.report import write_report
from tools.support.sample_messages import build_event


def test_each_kind_of_mistake_is_counted_in_its_cell_and_the_most_confident_is_first():
    reference = [
        Annotation(onset_s, onset_s + 1, label)
        for onset_s, label in enumerate(["Cough", "knock", "knock", "car"])
    ]
    detected = {
        Annotation(0.1, 0.9, "cough"): 0.9,
        Annotation(1.1, 1.9, "cough"): 0.6,
        Annotation(3.1, 3.9, "unknown"): 0.9,
        Annotation(9, 10, "knock"): 0.8,
    }
    evaluation = score_recordings(
        [(LabelledRecording(Path("a"), reference), RecordingDetections(60, detected))],
        ["cough", "knock"],
    )
    assert evaluation.labels == ["cough", "knock", "unknown", "(nothing)", "(extra)"]
    assert evaluation.confusion[:4, :4].tolist() == [
        [1, 0, 0, 0],
        [1, 0, 0, 1],
        [0, 0, 1, 0],
        [0, 1, 0, 0],
    ]
    assert [(m.truth, m.prediction) for m in evaluation.mistakes] == [
        ("(nothing)", "knock"),
        ("knock", "cough"),
        ("knock", "(nothing)"),
    ]
    assert evaluation.tables["overall"].rows["events"]["error_rate"] == 1
    assert "Not scored: car (1)" in evaluation.summary


def test_mistakes_keep_their_own_label_and_the_worst_label_comes_first(tmp_path):
    reference = [Annotation(0, 9, "cough"), Annotation(20, 21, "car"), Annotation(30, 31, "knock")]
    detected = {
        Annotation(1, 2, "cough"): 0.7,
        Annotation(5, 6, "cough"): 0.9,
        Annotation(20, 21, "alarm"): 0.8,
    }
    evaluation = score_recordings(
        [(LabelledRecording(Path("a"), reference), RecordingDetections(60, detected))],
        ["alarm", "cough", "knock"],
    )
    assert evaluation.confusion[-2:].tolist() == [[0] * 6, [0, 1, 0, 0, 0, 0]]
    by_label = evaluation.tables["labels"].rows
    assert [(label, row["f1"]) for label, row in by_label.items()] == [
        ("knock", 0),
        ("cough", 2 / 3),
        ("alarm", None),
    ]
    page = write_report(evaluation, tmp_path).read_text()
    for expected_text in (
        "cough (an extra detection in it)",
        "car (scored as unknown)",
        "harmonic mean",
    ):
        assert expected_text in page


def test_continuations_are_one_event_until_the_label_changes():
    segments = [
        build_event(
            label, id=str(n), onset=5 * n, offset=5 * n + 5, continues=str(n - 1) if n else None
        )
        for n, label in enumerate(["alarm", "alarm", "alarm", "speech"])
    ]
    assert list(merge_continuations(segments)) == [(0, 15, "alarm"), (15, 20, "speech")]
