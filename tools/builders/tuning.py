"""Adds the frame detector to the other systems, and fits the measure and the decision.

All of it is fitted on validation audio, for the frame detector and systems that are bundled.
"""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
from sklearn.linear_model import LogisticRegression

from streamfuse.audio.files import read_clip
from streamfuse.conventions import Array
from streamfuse.detection.scoring import compute_features, score_request
from streamfuse.fusion.rules import apply_rule, fit_rule
from streamfuse.messaging.storage.event_audio import SPEECH_PROBABILITY
from streamfuse.model.calibration import fit_calibration
from streamfuse.model.features.detector import LOGITS
from streamfuse.model.fitted import (
    DEFAULT_MIN_SCORE,
    Decision,
    FittedDetector,
    FittedFusion,
    FittedSystem,
    LabelCalibration,
    probabilities_to_logits,
)
from streamfuse.model.model import Model, concatenate_features
from streamfuse.model.recipe import System
from streamfuse.names import CONTINUOUS_LABELS, MUSIC, SPEECH, UNKNOWN
from tools.builders.corpora import Clip
from tools.builders.segment_systems import sample_evenly
from tools.support.faint_speech import measure_min_speech
from tools.support.labelled_requests import LabelledRequest

_SYSTEM = System("detector", "linear", [LOGITS])
ONSET_THRESHOLD = 0.6  # it opens an event; the fitted minimum score decides its label
_THRESHOLD_GRID = np.arange(0.3, 0.96, 0.025)
_WRONG_LABEL_COST = 2 / 3  # in missed sounds: F / (2 - F) maximises an F1 of about 0.8
_REGULARISATION = 50.0  # of the measure: the maximum that did not raise the cross-validated loss
_UTILITY_NOISE = 3.0
# The validation clips share their corpora with the training clips of the segment systems, and so
# overrate those. The fitted measure has this weight, and the frame detector alone has the rest.
_FITTED_MEASURE_WEIGHT = 0.25
# Clips may hold 1 in 100 of the voices this far under a sound. Half of that is left for new voices.
_FAINT_SPEECH_DB, _MISSED_SPEECH_FRACTION, _FAINT_SPEECH_TRIALS = 12, 0.005, 400


def add_detector(model: Model, graph: bytes, output_names: Sequence[str]) -> Model:
    """The systems have equal weights. The last output is intelligible speech, not a label."""
    labels = output_names[:-1]
    indices = [model.labels.index(label) for label in labels]
    recipe = msgspec.structs.replace(model.recipe, systems=[*model.recipe.systems, _SYSTEM])
    identity = LabelCalibration(1.0, np.zeros(len(model.labels)))
    # Each logit is a label's odds against nothing, so `unknown` scores 0.
    coefficients = np.vstack([np.eye(len(model.labels))[indices], identity.bias])
    is_detected = np.isin(model.labels, [*labels, UNKNOWN])
    parameters = {"coefficients": coefficients, "intercepts": np.where(is_detected, 0.0, -5.0)}
    thresholds = np.full(len(labels), ONSET_THRESHOLD)
    system_count = len(recipe.systems)
    return replace(
        model,
        recipe=recipe,
        fitted_systems=model.fitted_systems | {"detector": FittedSystem(parameters, identity)},
        fusion=FittedFusion({"moebius": np.eye(system_count)[None] / system_count}, identity),
        detector_graph=graph,
        fitted_detector=FittedDetector(np.array(indices), thresholds, len(labels)),
    )


def fit_fusion(model: Model, examples: Sequence[LabelledRequest]) -> Model:
    """On the best channel of each segment that holds one label or none."""
    segments = [e for e in examples if e.request.feature_parts and len(e.labels) < 2]
    labels = [min(e.labels & set(model.labels), default=UNKNOWN) for e in segments]
    targets = np.array([model.labels.index(label) for label in labels])
    all_channels = (compute_features(model, example.request) for example in segments)
    features = concatenate_features(
        [{name: rows[:1] for name, rows in row.items()} for row in all_channels]
    )
    detector = model.fitted_systems["detector"]
    logits = features[LOGITS] @ detector.parameters["coefficients"]
    calibration = fit_calibration(logits + detector.parameters["intercepts"], targets, biased=False)
    systems = model.fitted_systems | {"detector": replace(detector, calibration=calibration)}
    model = replace(model, fitted_systems=systems)

    scores = model.score(features).systems
    options = msgspec.structs.replace(model.recipe.fusion, regularisation=_REGULARISATION)
    rule = fit_rule(scores, targets, options)
    rule["moebius"] = _FITTED_MEASURE_WEIGHT * rule["moebius"]
    rule["moebius"][0, -1, -1] += 1 - _FITTED_MEASURE_WEIGHT
    integrals = apply_rule(rule, scores)
    predictions = np.concatenate([scores, integrals[:, None]], axis=1).argmax(axis=2)
    accuracies = np.mean(predictions == targets[:, None], axis=0).round(3)
    print(f"Accuracy on {len(targets)} segments of each system and their fusion:", *accuracies)
    fusion = FittedFusion(rule, fit_calibration(integrals, targets, biased=False))
    return replace(model, fusion=fusion)


def fit_decision(model: Model, examples: Sequence[LabelledRequest], idle_cost: float) -> Model:
    """Calibrates each event's best label, then chooses one minimum score for all labels.

    `idle_cost` is that of a false alarm where there is nothing to report, in missed sounds.
    """
    model = replace(model, decision=Decision())
    examples = [example for example in examples if example.request.prediction is None]
    results = [score_request(model, example.request, None) for example in examples]
    probabilities = np.array([result.probabilities for result in results])
    probabilities[:, model.unknown_index] = 0
    best_indices = probabilities.argmax(axis=1)
    labels = [model.labels[index] for index in best_indices]
    is_correct = np.array([label in e.labels for label, e in zip(labels, examples, strict=True)])
    inputs = probabilities_to_logits(probabilities.max(axis=1))[:, None]
    calibrations, scores = {}, np.zeros(len(examples))
    for source in ("fusion", "detector"):
        rows = np.array([result.source == source for result in results])
        regression = LogisticRegression(C=3.0, max_iter=1000).fit(inputs[rows], is_correct[rows])
        bias = np.full(len(model.labels), regression.intercept_[0])
        scores[rows] = regression.predict_proba(inputs[rows])[:, 1]
        bias[model.unknown_index] = -regression.intercept_[0]
        calibrations[source] = LabelCalibration(float(regression.coef_[0, 0]), bias)
    utilities = [_get_utility(*pair, idle_cost) for pair in zip(examples, labels, strict=True)]
    min_score = _select_threshold(scores, np.array(utilities))
    print(f"Minimum score: {min_score:.3f}")
    min_scores = np.where(np.isin(model.labels, CONTINUOUS_LABELS), DEFAULT_MIN_SCORE, min_score)
    return replace(model, decision=Decision(calibrations, min_scores))


def fit_speech_gain(model: Model, clips: Sequence[Clip]) -> Model:
    """Scales the speech output so that nearly every faint voice reaches the clip filter's limit."""
    voices = sample_evenly([clip for clip in clips if clip.label == SPEECH], 80)
    sounds = [clip for clip in clips if clip.label not in (None, SPEECH, MUSIC)]
    model = replace(model, fitted_detector=replace(model.fitted_detector, speech_gain=1.0))
    sound_samples, voice_samples = (
        [read_clip(clip.path)[0] for clip in selected]
        for selected in (sample_evenly(sounds, _FAINT_SPEECH_TRIALS), voices)
    )
    evidence = measure_min_speech(model, sound_samples, voice_samples, _FAINT_SPEECH_DB)
    gain = SPEECH_PROBABILITY / max(np.quantile(evidence, _MISSED_SPEECH_FRACTION), 0.001)
    print(f"Speech gain: {gain:.2f}")
    return replace(model, fitted_detector=replace(model.fitted_detector, speech_gain=float(gain)))


def _get_utility(example: LabelledRequest, label: str, idle_cost: float) -> float:
    """The utility of reporting `label` for `example`."""
    if label in CONTINUOUS_LABELS or (
        example.is_idle and label == "water"
    ):  # rain is among the idle sounds
        return 0
    return 1 if label in example.labels else -(idle_cost if example.is_idle else _WRONG_LABEL_COST)


def _select_threshold(scores: Array, utilities: Array) -> float:
    """The mean of the thresholds, each weighted by how close its total utility is to the best."""
    totals = utilities @ (scores[:, None] >= _THRESHOLD_GRID)
    weights = np.exp((totals - totals.max()) / _UTILITY_NOISE)
    return float(np.average(_THRESHOLD_GRID, weights=weights))
