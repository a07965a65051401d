"""Scoring from plain arrays equals the libraries' own."""

import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from streamfuse.model.systems import hmm, linear, ridge, svm
from streamfuse.model.systems._kernels import Projection
from streamfuse.model.systems.base import Examples

RNG = np.random.default_rng(0)
TARGETS = np.repeat([0, 1, 2], [40, 25, 10])
COLUMNS = [(RNG.normal(size=(75, size)) + TARGETS[:, None]).astype("f4") for size in (6, 4)]
EXAMPLES = Examples(COLUMNS, TARGETS, np.arange(75) // 5, 3)
NEW = [RNG.normal(1, 1, (20, size)).astype("f4") for size in (6, 4)]


def test_svm_equals_scikit_learn():
    arrays = svm.fit(EXAMPLES, svm.Options(joint=8, cost=2, gamma=0.8))
    (training_points,), (test_points,) = Projection(arrays)(COLUMNS), Projection(arrays)(NEW)
    weights = (25 / np.bincount(TARGETS))[TARGETS]
    classifiers = [
        SVC(C=2, gamma=0.8).fit(training_points, target == TARGETS, weights) for target in range(3)
    ]
    expected = np.transpose(
        [classifier.decision_function(test_points) for classifier in classifiers]
    )
    assert svm.build_scorer(arrays)(NEW) == pytest.approx(expected, abs=0.02)


def test_ridge_with_every_example_as_a_kernel_centre_equals_scikit_learn():
    arrays = ridge.fit(EXAMPLES, ridge.Options(joint=8, penalty=0.3, gamma=0.8))
    (training_points,), (test_points,) = Projection(arrays)(COLUMNS), Projection(arrays)(NEW)
    weights = np.sqrt(25 / np.bincount(TARGETS))[TARGETS]
    library = KernelRidge(0.3, kernel="rbf", gamma=0.8).fit(
        training_points, np.eye(3)[TARGETS] - 1 / 3, weights
    )
    assert ridge.build_scorer(arrays)(NEW) == pytest.approx(
        library.predict(test_points) + 1 / 3, abs=0.01
    )


@pytest.mark.parametrize("class_count", [2, 3])
def test_linear_equals_scikit_learn(class_count):
    def rescale_columns(original):
        """Columns of different scales, and one that is constantly zero."""
        return [50 * original[0] + 200, original[1] / 20, np.zeros((len(original[0]), 1), "f4")]

    targets = np.minimum(TARGETS, class_count - 1)
    examples = Examples(rescale_columns(COLUMNS), targets, EXAMPLES.groups, class_count)
    arrays = linear.fit(examples, linear.Options(cost=0.5))
    scaler = StandardScaler().fit(np.hstack(examples.columns))
    training_points, test_points = (
        scaler.transform(np.hstack(rescale_columns(original_columns)))
        for original_columns in (COLUMNS, NEW)
    )
    weights = np.sqrt(75 / class_count / np.bincount(targets))[targets]
    expected = (
        LogisticRegression(C=0.5).fit(training_points, targets, weights).predict_proba(test_points)
    )
    assert softmax(linear.build_scorer(arrays)(rescale_columns(NEW)), axis=1) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("length", [1, 2, 3, 200])
def test_hmm_equals_hmmlearn(length):
    rng = np.random.default_rng(length)
    sequences = [rng.normal(size=(30, 4)) + np.linspace(-1, 1, 30)[:, None] for _ in range(5)]
    library = hmm.fit_class(sequences, hmm.Options())
    arrays = {"centre": np.zeros(4), "scale": np.ones(4)}
    for name in ("transmat", "weights", "means", "covars"):
        arrays[name] = getattr(library, f"{name}_")[None]
    frames = rng.normal(size=(length, 4))
    assert hmm.Likelihoods(arrays)(frames) == pytest.approx([library.score(frames)])
    assert not np.tril(library.transmat_, -1).any()


def test_the_batched_expectation_step_equals_that_of_hmmlearn():
    lengths = [3, 40, 1, 17]
    frames = np.random.default_rng(0).normal(size=(sum(lengths), 5))
    model = hmm.fit_class(np.split(frames, np.cumsum(lengths)[:-1]), hmm.Options())
    statistics, total = model._do_estep(frames, lengths)
    expected, expected_total = GMMHMM._do_estep(model, frames, lengths)
    assert total == pytest.approx(expected_total)
    for name in ("trans", "post_sum", "post_mix_sum", "m_n", "c_n"):
        assert statistics[name] == pytest.approx(expected[name]), name


def test_hmm_learns_from_few_frames_of_digital_silence():
    sounds = [np.zeros((2, 3), "f4")] * 2 + [RNG.normal(size=(4, 3)).astype("f4") for _ in range(2)]
    arrays = hmm.fit(Examples([sounds], np.array([0, 0, 1, 1]), np.arange(4), 2), hmm.Options())
    assert hmm.build_scorer(arrays)([sounds]).argmax(axis=1).tolist() == [0, 0, 1, 1]
