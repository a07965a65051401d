"""Logistic regression, for features that are already close to scores."""

from typing import Annotated

import msgspec
import numpy as np

from streamfuse.conventions import Arrays
from streamfuse.model.systems.base import Examples, Scorer


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cost: Annotated[float, msgspec.Meta(gt=0)] = 0.1


def fit(examples: Examples, options: Options) -> Arrays:
    from sklearn.linear_model import LogisticRegression

    points = np.hstack([np.asarray(column) for column in examples.columns])
    mean, deviation = points.mean(axis=0), points.std(axis=0) + 1e-6
    regression = LogisticRegression(C=options.cost, max_iter=500)
    regression.fit(
        (points - mean) / deviation, examples.targets, examples.compute_balanced_weights(0.5)
    )
    # For two classes there is one row, that of the second.
    missing_rows = examples.class_count - len(regression.coef_)
    coefficients = np.pad(regression.coef_ / deviation, ((missing_rows, 0), (0, 0))).T
    intercepts = np.pad(regression.intercept_, (missing_rows, 0)) - mean @ coefficients
    return {"coefficients": coefficients, "intercepts": intercepts}


def build_scorer(arrays: Arrays) -> Scorer:
    return lambda columns: (
        np.hstack([np.asarray(column) for column in columns]) @ arrays["coefficients"]
        + arrays["intercepts"]
    )
