"""A left-to-right hidden Markov model with Gaussian mixtures for each class.

A sound's score is its log-likelihood per frame, less the mean of that over the classes.
"""

import logging
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.errors import StreamfuseError
from streamfuse.model.systems.base import Column, Examples, Scorer

_MAX_TRAINING_FRAMES = 1000


class Options(msgspec.Struct, forbid_unknown_fields=True):
    states: Annotated[int, msgspec.Meta(ge=1, le=32)] = 3
    mixtures: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    iterations: Annotated[int, msgspec.Meta(ge=1, le=100)] = 6
    most_examples: Annotated[int, msgspec.Meta(ge=1)] = 60  # of each class


def _stack_sequences(columns: Sequence[Column]) -> list[Array]:
    """Each sound's features concatenated per frame."""
    if any(column[0].ndim != 2 for column in columns):
        raise StreamfuseError("an hmm needs features with the aggregator 'sequence'")
    if len(columns) == 1:
        return list(columns[0])
    return [
        np.hstack([sequence[: min(map(len, sequences))] for sequence in sequences])
        for sequences in zip(*columns, strict=True)
    ]


def fit_class(sequences: Sequence[Array], options: Options) -> Any:
    """An hmmlearn model of sequences with unit variance."""
    from hmmlearn import _hmmc
    from hmmlearn.hmm import GMMHMM

    class SeededHMM(GMMHMM):
        def _init(self, frames: Array, lengths: Any = None) -> None:
            # The library's initialisation ignores time order, and runs k-means even when unused.
            self.n_features = frames.shape[1]
            self._init_covar_priors()
            self._fix_priors_shape()

        def _do_estep(self, frames: Array, lengths: Sequence[int]) -> tuple[Arrays, float]:
            # The library evaluates the mixtures for each sequence, at many times the cost.
            statistics = self._initialize_sufficient_statistics()
            emissions = self._compute_log_likelihood(frames)
            posteriors, total = [], 0.0
            for lattice in np.split(emissions, np.cumsum(lengths)[:-1]):
                score, forward = _hmmc.forward_log(self.startprob_, self.transmat_, lattice)
                backward = _hmmc.backward_log(self.startprob_, self.transmat_, lattice)
                transitions = _hmmc.compute_log_xi_sum(forward, self.transmat_, backward, lattice)
                statistics["trans"] += np.exp(transitions)
                posteriors.append(np.exp(forward + backward - score))
                total += score
            # A lattice of one frame adds no transitions, so only the mixtures' sums are updated.
            self._accumulate_sufficient_statistics(
                statistics, frames, emissions[:1], np.concatenate(posteriors), None, None
            )
            return statistics, total

    states, mixtures = options.states, options.mixtures
    allowed = np.eye(states) + np.eye(states, k=1)
    # Without these priors, few frames or digital silence give NaN covariances.
    model = SeededHMM(
        states,
        mixtures,
        n_iter=options.iterations,
        params="tmcw",
        init_params="",
        covars_prior=0.5,
        covars_weight=0.5,
        weights_prior=2,
        means_weight=0.01,
        transmat_prior=1 + 0.1 * allowed,
    )
    sequences = [np.repeat(frames, -(-states // len(frames)), axis=0) for frames in sequences]
    slices = zip(*(np.array_split(frames, states) for frames in sequences), strict=True)
    seeds = [np.concatenate(frames) for frames in slices]
    rng = np.random.default_rng(0)
    model.startprob_ = np.eye(states)[0]
    model.transmat_ = (allowed + 8 * np.eye(states)) / (allowed.sum(axis=1, keepdims=True) + 8)
    model.weights_ = np.full((states, mixtures), 1 / mixtures)
    model.means_ = np.array([(rng.choice(s, mixtures) + s.mean(axis=0)) / 2 for s in seeds], float)
    model.covars_ = np.array([np.tile(s.var(axis=0) + 0.05, (mixtures, 1)) for s in seeds], float)
    # With priors, the likelihood alone may fall a little, which the library logs.
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    return model.fit(np.concatenate(sequences, dtype=float), [len(s) for s in sequences])


def fit(examples: Examples, options: Options) -> Arrays:
    sequences = _stack_sequences(examples.columns)
    rng = np.random.default_rng(0)
    selected = [
        [
            sequences[row][:_MAX_TRAINING_FRAMES]
            for row in rng.permutation(np.flatnonzero(examples.targets == target))[
                : options.most_examples
            ]
        ]
        for target in range(examples.class_count)
    ]
    frames = np.concatenate([frames for class_sequences in selected for frames in class_sequences])
    centre, scale = frames.mean(axis=0), frames.std(axis=0) + 1e-6
    models = [
        fit_class([(s - centre) / scale for s in class_sequences], options)
        for class_sequences in selected
    ]
    return {"centre": centre, "scale": scale} | {
        name: np.array([getattr(model, f"{name}_") for model in models], np.float32)
        for name in ("transmat", "weights", "means", "covars")
    }


class Likelihoods:
    """The forward algorithm for all classes at once."""

    def __init__(self, arrays: Arrays) -> None:
        self._centre, self._scale = arrays["centre"], arrays["scale"]
        # Axes become (mixtures, states, classes), so that each reduction runs over whole rows.
        means, variances = (arrays[name].transpose(2, 1, 0, 3) for name in ("means", "covars"))
        self._shape = means.shape[:3]
        terms = np.concatenate([means / variances, -0.5 / variances], axis=3)
        self._terms = terms.reshape(-1, terms.shape[3])
        exponents = (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=3)
        self._constants = (np.log(arrays["weights"].T) - exponents / 2).reshape(-1, 1)
        self._stay = np.log(arrays["transmat"].diagonal(0, 1, 2).T[..., None], dtype=float)
        self._advance = np.log(arrays["transmat"].diagonal(1, 1, 2).T[..., None], dtype=float)

    def __call__(self, frames: Array) -> Array:
        standard = (frames - self._centre) / self._scale
        joint = self._terms @ np.hstack([standard, standard**2]).T + self._constants
        joint = joint.reshape(*self._shape, -1)
        max_joint = joint.max(axis=0)
        emissions = max_joint + np.log(np.exp(np.maximum(joint - max_joint, -30)).sum(axis=0))
        # Staying in a state from any frame to any later one is a difference of running sums,
        # so the recursion needs a loop over states only.
        cumulative = np.cumsum(emissions + self._stay, axis=2)
        forward = cumulative[0] - self._stay[0]
        total = forward[:, -1]
        for state in range(1, min(len(cumulative), len(frames))):
            entering = forward[:, :-1] + (self._advance[state - 1] - self._stay[state])
            entering -= cumulative[state, :, state - 1 : -1]
            forward = np.logaddexp.accumulate(entering, axis=1) + cumulative[state, :, state:]
            total = np.logaddexp(total, forward[:, -1])
        return total


def build_scorer(arrays: Arrays) -> Scorer:
    likelihoods = Likelihoods(arrays)

    def score_columns(columns: Sequence[Column]) -> Array:
        scores = np.array(
            [likelihoods(frames) / len(frames) for frames in _stack_sequences(columns)]
        )
        return scores - scores.mean(axis=1, keepdims=True)

    return score_columns
