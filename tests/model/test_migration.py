"""Release 0.2.0 wrote the format 2 files, with a tiny detector graph, and recorded their scores.

`format_2.sfm` was taught glide, then buzz from corrections, and buzz was renamed to fridge.
"""

import json
from pathlib import Path

import pytest

from streamfuse import load_model, save_model
from streamfuse.training.lessons import LessonStore, compute_correction_id
from tests.training.test_lessons import compute_scores

DIRECTORY = Path(__file__).parent
EXPECTED = json.loads((DIRECTORY / "format_2.json").read_text())


def approximate(expected, tolerance=1e-3):
    return [pytest.approx(scores, abs=tolerance) for scores in expected]


def save_and_load(model, tmp_path):
    save_model(model, tmp_path / "saved.sfm")
    return load_model(tmp_path / "saved.sfm", model.yamnet_path)


def test_a_taught_model_keeps_its_scores_detector_and_lessons(tmp_path):
    migrated = load_model(DIRECTORY / "format_2.sfm")
    for model in (migrated, save_and_load(migrated, tmp_path)):
        assert compute_scores(model) == approximate(EXPECTED["taught"][-1])
        detector = model.detector
        assert detector.labels[-2:] == detector.heads.added_labels == ["glide", "fridge"]
        assert (detector.labels[detector.speech_output], detector.speech_gain) == ("speech", 3)
        assert model.decision.min_scores.tolist() == [0.55] * 4
        assert LessonStore(model).count_examples() == {"glide": 3, "fridge": 3}
        assert (
            LessonStore(model).get_labels_by_id("correction_ids")[compute_correction_id("1.wav")]
            == "fridge"
        )


def test_the_undo_history_leads_back_to_the_untaught_model(tmp_path):
    model = load_model(DIRECTORY / "format_2.sfm")
    for change, expected in zip(
        ("rename buzz to fridge", "teach buzz", "teach glide"),
        reversed(EXPECTED["taught"][:-1]),
        strict=True,
    ):
        assert LessonStore(model).last_change == change
        model = save_and_load(LessonStore(model).undo_change(), tmp_path)
        assert model.labels == list(expected[0])
        # An undo refits the classifiers, so only the taught sounds' labels must be as they were.
        for scores, earlier in list(zip(compute_scores(model), expected, strict=True))[::2]:
            assert max(scores, key=scores.get) == max(earlier, key=earlier.get)
    assert model.lessons is None and compute_scores(model) == approximate(EXPECTED["taught"][0])


def test_a_model_of_the_detector_recipe_keeps_its_graph_as_a_feature(tmp_path):
    migrated = load_model(DIRECTORY / "format_2_detector_recipe.sfm")
    for model in (migrated, save_and_load(migrated, tmp_path)):
        assert model.detector is None and model.detector_graph
        assert model.decision.min_scores.tolist() == [0.4] * 4
        assert compute_scores(model) == approximate(EXPECTED["detector_recipe"])


@pytest.mark.parametrize("name", ["official.tflite", "yamnet.tflite"])
def test_the_yamnet_systems_that_match_the_network_are_kept(shared, tmp_path, name):
    migrated = load_model(DIRECTORY / "format_2_two_networks.sfm", shared / "data/yamnet" / name)
    for model in (migrated, save_and_load(migrated, tmp_path)):
        assert compute_scores(model) == approximate(EXPECTED[name], 0.02)
