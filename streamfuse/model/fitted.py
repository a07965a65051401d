"""The fitted parts of a model, as typed data.

Field names are keys in the model file. A new field needs a default, so that older files still load.
"""

from dataclasses import dataclass, field

import numpy as np

from streamfuse.conventions import Array, Arrays

DEFAULT_MIN_SCORE = 0.4
OFFSET_THRESHOLD = 0.35  # the frame detector's label is active above this probability


def logits_to_probabilities(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits.clip(-30, 30)))


def probabilities_to_logits(probabilities: Array) -> Array:
    clipped = np.clip(probabilities, 1e-6, 1 - 1e-6)
    return np.log(clipped / (1 - clipped))


@dataclass(frozen=True, eq=False)
class LabelCalibration:
    """The affine map `gain * score + bias` from raw scores to logits."""

    gain: float
    bias: Array  # (labels,)


@dataclass(frozen=True, eq=False)
class FittedSystem:
    parameters: Arrays  # the result of its classifier's `fit`
    calibration: LabelCalibration


@dataclass(frozen=True, eq=False)
class FittedFusion:
    rule: Arrays  # the result of `fusion.rules.fit_rule`
    calibration: LabelCalibration


@dataclass(frozen=True, eq=False)
class Decision:
    """Parameters of the final decision. Labels added by lessons lie beyond the arrays' length."""

    # By `decided_by`: "fusion" or "detector". A missing key means the identity.
    calibrations: dict[str, LabelCalibration] = field(default_factory=dict)
    min_scores: Array = field(default_factory=lambda: np.empty(0))  # (labels,)

    def calibrate(self, probabilities: Array, source: str) -> Array:
        """Platt scaling from fused probabilities to each label's probability of being correct."""
        if (calibration := self.calibrations.get(source)) is None:
            return probabilities
        label_count = len(calibration.bias)
        logits = (
            calibration.gain * probabilities_to_logits(probabilities[:label_count])
            + calibration.bias
        )
        return np.concatenate([logits_to_probabilities(logits), probabilities[label_count:]])

    def get_min_score(self, label_index: int) -> float:
        is_fitted = label_index < len(self.min_scores)
        return float(self.min_scores[label_index]) if is_fitted else DEFAULT_MIN_SCORE


@dataclass(frozen=True, eq=False)
class HeadWeights:
    """A perceptron with one hidden ReLU layer, on the frame detector's embedding."""

    hidden_weights: Array  # (embedding width, hidden units)
    hidden_bias: Array
    output_weights: Array  # (hidden units, outputs)
    output_bias: Array

    def compute_logits(self, embeddings: Array) -> Array:
        """From (..., embedding width) to (..., outputs)."""
        # In double precision, the result does not depend on the number of frames in a call.
        hidden = np.maximum(embeddings.astype(float) @ self.hidden_weights + self.hidden_bias, 0)
        return hidden @ self.output_weights + self.output_bias


@dataclass(frozen=True, eq=False)
class FittedDetector:
    """Maps the outputs of `Model.detector_graph` to labels."""

    label_indices: Array  # (outputs,): indices into `Model.labels`
    onset_thresholds: Array  # (outputs,): the smoothed probability at which an event starts
    speech_output: int | None = None  # the graph output that the clip privacy filter reads
    speech_gain: float = 1.0  # multiplies that output's probability, so faint speech counts
    # If set, this gives the outputs, from the graph's embedding. Otherwise the graph's first
    # `len(label_indices)` outputs do.
    output_head: HeadWeights | None = None
    # Beside `output_head`: the graph output and onset threshold of each continuous label that the
    # model lacks. The tracker needs them to separate a sound from the speech or music under it.
    background_outputs: dict[str, tuple[int, float]] = field(default_factory=dict)
