"""`Model.score` with absent systems."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from streamfuse import StreamfuseError, load_model
from streamfuse.conventions import RATE_HZ
from streamfuse.fusion.rules import rule_measure
from streamfuse.model.calibration import apply_calibration
from streamfuse.model.features.extractor import extract_features
from tests.training.test_lessons import synthesise_buzz


def extract_model_features(model):
    return extract_features(
        synthesise_buzz(102)[None].astype("f4"),
        model.feature_names,
        RATE_HZ,
        model.feature_parameters,
    )


def test_the_integral_is_over_the_present_systems(format_1_model):
    model = replace(format_1_model, lessons=None)
    features = extract_model_features(model)
    complete = model.score(features)
    del features["mel.mfcc:moments"]
    partial = model.score(features)
    assert complete.present.all() and partial.present.tolist() == [False, True, True]
    integral = rule_measure(model.fusion.rule).integral(complete.systems[0].T, partial.present)
    assert np.log(partial.probabilities[0]) == pytest.approx(
        apply_calibration(integral, model.fusion.calibration)
    )
    weights = model.compute_system_weights(partial, 0, 0)
    assert weights[0] == 0 and weights.sum() == pytest.approx(1)
    with pytest.raises(StreamfuseError, match="no system"):
        model.score({})


@pytest.mark.parametrize("name", ["ridge", "detector"])
def test_one_present_system_gives_its_own_scores_and_lessons_still_apply(name):
    model = load_model(Path(__file__).with_name("format_2.sfm"))
    features = {
        feature: values
        for feature, values in extract_model_features(model).items()
        if feature.startswith("detector.") == (name == "detector")
    }
    untaught = replace(model, lessons=None).score(features)
    assert untaught.present.tolist() == [system.name == name for system in model.systems]
    system_scores = np.exp(untaught.systems[:, untaught.present][:, 0])
    assert untaught.probabilities == pytest.approx(system_scores, abs=1e-4)
    taught = model.score(features)
    assert taught.taught[0] and model.labels[taught.probabilities.argmax()] == "fridge"
