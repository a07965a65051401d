"""Temko's SVM: a Gaussian SVM for each pair of classes, whose scores are the votes won.

Each pair scales its own inputs to [-1, 1] and weighs its two classes by their sizes.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from streamfuse.conventions import Array, Arrays
from streamfuse.errors import StreamfuseError
from streamfuse.model.systems.base import Column, Examples, Scorer

_Positive = Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]
_FOLDS = 3
_MAX_SEARCHED_PAIRS = 60
_BATCH_CELLS = 2_000_000


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    k: _Positive = 10.0  # a class's C is k times the other class's size over its own
    # Kernel widths to try: sigma over the square root of the number of inputs.
    widths: Annotated[tuple[_Positive, ...], msgspec.Meta(min_length=1)] = (1, 0.5, 2, 0.25, 0.125)
    leave_one_out_up_to: Annotated[int, msgspec.Meta(ge=0)] = 300  # sounds; three folds beyond


class _Pair(NamedTuple):
    rows: Array
    is_first_class: Array  # true for sounds of the first class
    scales: Array  # of each input's squared difference
    distances: Array  # squared, and per input


def _concatenate_columns(columns: Sequence[Column]) -> Array:
    if not all(isinstance(column, np.ndarray) and column.ndim == 2 for column in columns):
        raise StreamfuseError("voting_svm needs aggregated features, not sequences of frames")
    return np.concatenate(columns, axis=1, dtype=float)


def _build_pair(inputs: Array, targets: Array, classes: tuple[int, int]) -> _Pair:
    from sklearn.metrics.pairwise import euclidean_distances

    rows = np.flatnonzero(np.isin(targets, classes))
    span = np.ptp(inputs[rows], axis=0)
    scales = np.divide(4 / len(span), span**2, out=np.zeros_like(span), where=span > 1e-6)
    distances = euclidean_distances(inputs[rows] * np.sqrt(scales), squared=True)
    return _Pair(rows, targets[rows] == classes[0], scales, distances)


def _fit_svm(kernel: Array, is_first_class: Array, k: float) -> Any:
    from sklearn.svm import SVC

    ratio = (len(is_first_class) - is_first_class.sum()) / is_first_class.sum()
    weights = np.where(is_first_class, ratio, 1 / ratio)
    return SVC(C=k, kernel="precomputed").fit(kernel, is_first_class, sample_weight=weights)


def _compute_margins(classifier: Any, kernel: Array) -> Array:
    return kernel[:, classifier.support_] @ classifier.dual_coef_[0] + classifier.intercept_[0]


def _count_held_out_errors(
    pair: _Pair, folds: Array, width: float, k: float, max_errors: float
) -> float:
    """The number of held-out sounds that get the wrong class, counted up to `max_errors`."""
    kernel = np.exp(pair.distances / (-2 * width**2))
    full_classifier = _fit_svm(kernel, pair.is_first_class, k)
    margins = np.where(pair.is_first_class, 1, -1) * _compute_margins(full_classifier, kernel)
    error = 0.0
    # Leaving out a sound that is no support vector changes nothing, and it is classified correctly.
    for fold in np.unique(folds[full_classifier.support_]):
        held_out = folds == fold
        training_rows = np.flatnonzero(~held_out)
        if (margins[held_out] < 0).all():  # wrong even when trained on
            error += held_out.sum()
        elif 0 < pair.is_first_class[training_rows].sum() < len(training_rows):
            classifier = _fit_svm(
                kernel[training_rows][:, training_rows], pair.is_first_class[training_rows], k
            )
            misclassified = (
                _compute_margins(classifier, kernel[held_out][:, training_rows]) > 0
            ) != pair.is_first_class[held_out]
            error += misclassified.sum()
        if error >= max_errors:
            break
    return error


def _select_width(inputs: Array, examples: Examples, pairs: Array, options: Options) -> float:
    """The width with the minimum held-out error over the pairs; the earliest of equals."""
    folds = np.unique(examples.groups, return_inverse=True)[1]
    if len(inputs) > options.leave_one_out_up_to:
        folds = np.random.default_rng(0).permutation(folds.max() + 1)[folds] % _FOLDS
    searched = np.random.default_rng(0).permutation(pairs)[:_MAX_SEARCHED_PAIRS]
    best_width, min_error = options.widths[0], np.inf
    for width in options.widths:
        error = 0.0
        for classes in searched:
            if error < min_error:
                pair = _build_pair(inputs, examples.targets, classes)
                error += _count_held_out_errors(
                    pair, folds[pair.rows], width, options.k, min_error - error
                )
        if error < min_error:
            best_width, min_error = width, error
    return best_width


def fit(examples: Examples, options: Options) -> Arrays:
    from sklearn import config_context

    raw = _concatenate_columns(examples.columns)
    centre, span = raw.mean(0), np.ptp(raw, axis=0)
    span[span == 0] = 1
    inputs = (raw - centre) / span
    pairs = np.array(list(combinations(range(examples.class_count), 2)))
    scales, rows, coefficients, intercepts = [], [], [], []
    with config_context(assume_finite=True, skip_parameter_validation=True):
        width = options.widths[0]
        if len(options.widths) > 1:
            width = _select_width(inputs, examples, pairs, options)
        for classes in pairs:
            pair = _build_pair(inputs, examples.targets, classes)
            classifier = _fit_svm(
                np.exp(pair.distances / (-2 * width**2)), pair.is_first_class, options.k
            )
            scales.append(pair.scales)
            rows.append(pair.rows[classifier.support_])
            coefficients.append(classifier.dual_coef_[0])
            intercepts.append(classifier.intercept_[0])
    used, vector_indices = np.unique(np.concatenate(rows), return_inverse=True)
    return {
        "centre": centre,
        "span": span,
        "width": np.array([width], float),
        "vectors": inputs[used],
        "pairs": pairs,
        "scales": np.array(scales),
        "intercepts": np.array(intercepts),
        "counts": np.array([len(pair_rows) for pair_rows in rows]),
        "places": vector_indices,
        "coefficients": np.concatenate(coefficients),
    }


def build_scorer(arrays: Arrays) -> Scorer:
    pairs, counts = arrays["pairs"], arrays["counts"]
    scales = arrays["scales"] / (2 * arrays["width"] ** 2)
    pair_indices = np.repeat(np.arange(len(pairs)), counts)
    vectors = arrays["vectors"][arrays["places"]]
    scaled_vectors = 2 * vectors * scales[pair_indices]
    norms = (vectors * scaled_vectors).sum(1) / 2
    starts = np.cumsum(counts) - counts
    first_classes, second_classes = np.eye(pairs.max() + 1)[pairs.T]

    def count_votes(inputs: Array) -> Array:
        exponents = inputs @ scaled_vectors.T - norms - (inputs**2 @ scales.T)[:, pair_indices]
        terms = np.exp(exponents, out=exponents) * arrays["coefficients"]
        first_wins = np.add.reduceat(terms, starts, axis=1) + arrays["intercepts"] > 0
        return first_wins @ first_classes + ~first_wins @ second_classes

    def score_columns(columns: Sequence[Column]) -> Array:
        inputs = (_concatenate_columns(columns) - arrays["centre"]) / arrays["span"]
        batches = np.array_split(inputs, len(inputs) * len(pair_indices) // _BATCH_CELLS + 1)
        return np.concatenate([count_votes(batch) for batch in batches])

    return score_columns
