from itertools import combinations

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from streamfuse.errors import StreamfuseError
from streamfuse.model.systems import voting_svm
from streamfuse.model.systems.base import Examples


def build_examples(inputs, targets):
    return Examples([inputs], targets, np.arange(len(targets)), targets.max() + 1)


def generate_blobs(sizes, seed=0):
    targets = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(size=(len(targets), 4))
    return (noise + 1.5 * np.eye(4)[targets]) * [1, 1000, 0.001, 5], targets


@pytest.mark.parametrize("sizes", [(30, 8), (40, 12, 6, 20)])
def test_votes_equal_those_of_scikit_learn(sizes):
    inputs, targets = generate_blobs(sizes)
    unseen = generate_blobs([50] * 4, seed=1)[0]
    arrays = voting_svm.fit(build_examples(inputs, targets), voting_svm.Options(widths=(0.5,)))
    votes = np.zeros((len(unseen), len(sizes)))
    for a, b in combinations(range(len(sizes)), 2):
        weights = {a: sizes[b] / sizes[a], b: sizes[a] / sizes[b]}
        classifier = SVC(C=10, gamma=1 / (2 * 0.5**2 * 4), class_weight=weights, tol=1e-6)
        rows = np.isin(targets, [a, b])
        pipeline = make_pipeline(MinMaxScaler((-1, 1)), classifier).fit(inputs[rows], targets[rows])
        votes[np.arange(len(unseen)), pipeline.predict(unseen)] += 1
    assert np.array_equal(voting_svm.build_scorer(arrays)([unseen]), votes)


@pytest.mark.parametrize("leave_one_out_up_to", [0, 300])
def test_cross_validation_finds_the_narrow_kernel_that_stripes_need(leave_one_out_up_to):
    inputs = np.random.default_rng(0).uniform(0, 6, (70, 1))
    targets = inputs[:, 0].astype(int) % 2
    options = voting_svm.Options(widths=(2, 0.125, 1e-4), leave_one_out_up_to=leave_one_out_up_to)
    assert voting_svm.fit(build_examples(inputs, targets), options)["width"] == [0.125]


def test_a_single_example_and_a_constant_input_are_fitted():
    inputs, targets = np.array([[0, 3.0], [0.1, 3], [5, 3], [9, 3]]), np.array([0, 0, 1, 2])
    arrays = voting_svm.fit(build_examples(inputs, targets), voting_svm.Options())
    assert voting_svm.build_scorer(arrays)([inputs]).argmax(1).tolist() == [0, 0, 1, 2]


def test_sequences_are_refused():
    with pytest.raises(StreamfuseError, match="aggregated features"):
        voting_svm.fit(build_examples([np.ones((3, 2))] * 2, np.arange(2)), voting_svm.Options())
