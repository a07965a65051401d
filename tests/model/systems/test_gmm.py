import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from streamfuse.errors import StreamfuseError
from streamfuse.model.systems import gmm
from streamfuse.model.systems.base import Examples


def build_examples(sounds, targets):
    return Examples([sounds], np.array(targets), np.arange(len(targets)), max(targets) + 1)


def generate_crossed(seed, target):
    """Two classes of equal mean and variance, which only a mixture tells apart."""
    rng = np.random.default_rng(seed)
    corners = rng.choice([-3, 3], (80, 1)) * [1, 1 - 2 * target]
    return (100 + corners + rng.normal(size=(80, 2))).astype("f4")


def test_scores_equal_scikit_learn_and_tell_the_classes_apart():
    targets = [0, 1] * 3
    training = build_examples([generate_crossed(*pair) for pair in enumerate(targets)], targets)
    arrays = gmm.fit(training, gmm.Options(mixtures=4))
    sounds = [generate_crossed(10, 0), generate_crossed(11, 1)[:7], generate_crossed(12, 1) * 3]
    scores = gmm.build_scorer(arrays)([sounds])
    assert scores[:2].argmax(axis=1).tolist() == [0, 1]
    for target in (0, 1):
        library = GaussianMixture(4, covariance_type="diag")
        library.weights_, library.means_ = arrays["weights"][target], arrays["means"][target]
        library.precisions_cholesky_ = arrays["variances"][target] ** -0.5
        expected = [library.score((s - arrays["centre"]) / arrays["spread"]) for s in sounds]
        np.testing.assert_allclose(scores[:, target], expected, rtol=1e-4)
    refitted = gmm.fit(training, gmm.Options(mixtures=4))
    assert all(np.array_equal(arrays[name], refitted[name]) for name in arrays)


def test_a_single_frame_and_constant_frames_can_be_fitted():
    sounds = [np.ones((1, 3), "f4"), np.zeros((200, 3), "f4")]
    scores = gmm.build_scorer(gmm.fit(build_examples(sounds, [0, 1]), gmm.Options(mixtures=64)))(
        [sounds]
    )
    assert np.isfinite(scores).all() and scores.argmax(axis=1).tolist() == [0, 1]


def test_an_aggregated_feature_is_refused():
    with pytest.raises(StreamfuseError, match="sequence"):
        gmm.fit(build_examples(np.zeros((2, 3)), [0, 1]), gmm.Options())
