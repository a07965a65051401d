import numpy as np
import pytest
import scipy.linalg
from sklearn.neighbors import NearestNeighbors

from streamfuse.errors import StreamfuseError
from streamfuse.model.features.aggregators import AGGREGATORS
from streamfuse.model.features.base import Frames
from streamfuse.model.systems import cdl
from streamfuse.model.systems.base import Examples

TARGETS = np.array([0, 1, 2] * 7 + [2] * 3)


def aggregate_covariance(sounds):
    return AGGREGATORS["covariance"].finish(
        AGGREGATORS["covariance"].summarise_chunk(Frames(sounds))
    )


def generate_correlated(seed, frames, dimensions):
    """The classes differ only in which dimension follows the first."""
    sounds = np.random.default_rng(seed).normal(size=(len(TARGETS), frames, dimensions))
    for sound, target in zip(sounds, TARGETS, strict=True):
        sound[:, 0] *= 5
        sound[:, 1 + target] += sound[:, 0]
    return sounds


def fit_cdl(column):
    return cdl.fit(Examples([column], TARGETS, np.arange(len(TARGETS)), 3), cdl.Options())


@pytest.mark.filterwarnings("ignore:logm result")
def test_the_kernel_is_the_trace_of_the_product_of_matrix_logarithms():
    sounds = generate_correlated(0, 50, 5)[:2]
    covariances = [np.cov(sound.T, bias=True) for sound in sounds]
    logs = [scipy.linalg.logm(c + 0.01 * np.trace(c) / 5 * np.eye(5)) for c in covariances]
    first, second = aggregate_covariance(sounds)
    assert first @ second == pytest.approx(np.trace(logs[0] @ logs[1]), rel=1e-4)


def test_scores_equal_scipy_discriminants_and_scikit_learn_neighbours():
    train, test = (
        aggregate_covariance(generate_correlated(0, 50, 5)),
        aggregate_covariance(generate_correlated(1, 50, 5)),
    )
    centred = train - train.mean(axis=0)
    ridge = 0.01 * (centred**2).sum(axis=1).mean()
    class_means = np.array([centred[target == TARGETS].mean(axis=0) for target in TARGETS])
    total = centred.T @ centred + ridge * np.eye(15)
    directions = scipy.linalg.eigh(class_means.T @ class_means, total)[1][:, -2:]
    scores = cdl.build_scorer(fit_cdl(train))([test])
    for target in range(3):
        library = NearestNeighbors(n_neighbors=1).fit(train[target == TARGETS] @ directions)
        distances = library.kneighbors(test @ directions)[0][:, 0]
        np.testing.assert_allclose(-scores[:, target], distances, atol=1e-4)


def test_it_learns_from_fewer_frames_than_dimensions():
    scores = cdl.build_scorer(fit_cdl(aggregate_covariance(generate_correlated(0, 15, 20))))(
        [aggregate_covariance(generate_correlated(1, 15, 20))]
    )
    assert (scores.argmax(axis=1) == TARGETS).all()


def test_identical_sounds_give_finite_scores():
    column = np.ones((len(TARGETS), 6), "f4")
    assert np.isfinite(cdl.build_scorer(fit_cdl(column))([column])).all()


def test_a_sequence_is_refused():
    with pytest.raises(StreamfuseError, match="covariance"):
        fit_cdl(list(generate_correlated(0, 5, 5)))
