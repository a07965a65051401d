"""A perceptron on the frame detector's frozen embedding, with one logistic output per label.

It is fitted to single frames, so it both detects continuously and scores a whole sound. A score is
a label's log-odds against no labelled sound at all. Lessons are fitted by the same `fit_heads`.
"""

import warnings
from dataclasses import asdict, replace
from typing import Annotated

import msgspec
import numpy as np

from streamfuse.conventions import Arrays
from streamfuse.errors import StreamfuseError
from streamfuse.model.detector.network import pool_logits
from streamfuse.model.fitted import HeadWeights
from streamfuse.model.systems.base import Examples, FrameExamples, Scorer

_BATCH_SIZE, _STAGE_COUNT = 512, 8
_LEARNING_RATE, _L2_PENALTY = 0.005, 0.1
_NOISE = 0.8  # in standard deviations of each dimension
_PERTURBATION_SCALE = 0.3  # times the difference of two random frames: a few clips vary too little
# Negatives are oversampled. This gave the best F1 in `benchmark_train --fold 3`.
_LOGIT_OFFSET = 1.0


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    base: str = "open"  # whose frame detector: "open", "starter" or a model file
    hidden_units: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 96
    mixtures: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 24  # of each clip


def fit_heads(frames: FrameExamples, hidden_units: int, step_count: int) -> HeadWeights:
    """Adam on newly sampled, noisy batches, with a learning rate that falls in stages."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    rng = np.random.default_rng(0)
    mean, deviation = frames.embeddings.mean(axis=0), frames.embeddings.std(axis=0)
    deviation += 0.1 * deviation.mean() + 1e-6
    standardised = (frames.embeddings - mean) / deviation
    row_count = -(-step_count // _STAGE_COUNT) * _BATCH_SIZE
    noise = _NOISE * rng.standard_normal((8 * _BATCH_SIZE, len(mean)), np.float32)
    perceptron = MLPClassifier(
        (hidden_units,),
        alpha=_L2_PENALTY,
        batch_size=_BATCH_SIZE,
        max_iter=1,
        shuffle=False,
        warm_start=True,
        random_state=0,
    )
    for stage in range(_STAGE_COUNT):
        rows = rng.choice(len(frames), row_count, p=frames.weights / frames.weights.sum())
        inputs, targets = standardised[rows], frames.targets[rows]
        positive_rows = np.flatnonzero(targets.any(axis=1))
        first, second = standardised[rng.choice(rows, (2, len(positive_rows)))]
        inputs[positive_rows] += _PERTURBATION_SCALE * (first - second)
        inputs += noise[rng.integers(len(noise), size=row_count)]
        perceptron.set_params(learning_rate_init=_LEARNING_RATE * (1 - stage / _STAGE_COUNT))
        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.simplefilter("ignore", ConvergenceWarning)
            perceptron.fit(inputs, targets if targets.shape[1] > 1 else targets[:, 0])
        if any("interrupted" in str(warning.message) for warning in caught):
            raise KeyboardInterrupt  # scikit-learn turns it into a warning
    (hidden, output), (hidden_bias, output_bias) = perceptron.coefs_, perceptron.intercepts_
    hidden = hidden / deviation[:, None]
    layers = hidden, hidden_bias - mean @ hidden, output, output_bias
    return HeadWeights(*(layer.astype(np.float32) for layer in layers))


def fit(examples: Examples, options: Options) -> Arrays:
    frames = examples.frames
    if frames is None:
        raise StreamfuseError("the classifier 'heads' needs the frames that `train` makes")
    step_count = int(np.clip(np.count_nonzero(frames.groups >= 0) // 24, 80, 4000))
    # `unknown` has no positive frames. Its score stays 0, which stands for no labelled sound.
    has_output = frames.targets.any(axis=0)
    frames = replace(frames, targets=frames.targets[:, has_output])
    heads = fit_heads(frames, options.hidden_units, step_count)
    to_classes = np.eye(examples.class_count, dtype=np.float32)[has_output]
    return asdict(heads) | {
        "output_weights": heads.output_weights @ to_classes,
        "output_bias": (heads.output_bias + _LOGIT_OFFSET) @ to_classes,
    }


def build_scorer(arrays: Arrays) -> Scorer:
    heads = HeadWeights(**arrays)
    return lambda columns: pool_logits(heads.compute_logits(np.asarray(columns[0])))
