"""Class-weighted support vector machines, one against the rest, on RBF kernels."""

from typing import Annotated

import msgspec
import numpy as np

from streamfuse.conventions import Arrays
from streamfuse.model.systems import _kernels
from streamfuse.model.systems.base import Examples, Scorer


class Options(_kernels.Options):
    cost: Annotated[float, msgspec.Meta(gt=0)] = 10.0
    gamma: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    most_examples: Annotated[int, msgspec.Meta(ge=100, le=12_000)] = 4000


def fit(examples: Examples, options: Options) -> Arrays:
    from sklearn import config_context
    from sklearn.svm import SVC

    arrays = _kernels.fit_space(examples, options)
    examples = examples.select_subset(
        _kernels.sample_balanced_rows(examples.targets, options.most_examples)
    )
    points = _kernels.Projection(arrays)(examples.columns)
    gram = _kernels.Kernel(arrays | _kernels.pack_kernel_centres(points))(points).astype(np.float64)
    sample_weights = examples.compute_balanced_weights(1)

    coefficients = np.zeros((len(gram), examples.class_count), np.float32)
    intercepts = np.zeros(examples.class_count, np.float32)
    for target in range(examples.class_count):
        classifier = SVC(C=options.cost, kernel="precomputed", tol=0.01)
        with config_context(assume_finite=True):
            classifier.fit(gram, examples.targets == target, sample_weight=sample_weights)
        coefficients[classifier.support_, target] = classifier.dual_coef_[0]
        intercepts[target] = classifier.intercept_[0]

    support = coefficients.any(axis=1)
    arrays |= _kernels.pack_kernel_centres([kernel_points[support] for kernel_points in points])
    return arrays | {"coefficients": coefficients[support], "intercepts": intercepts}


def build_scorer(arrays: Arrays) -> Scorer:
    return _kernels.KernelScorer(arrays)
