from typing import get_args

import numpy as np
import pytest
from pytest import approx

from streamfuse import fusion
from streamfuse.errors import StreamfuseError
from streamfuse.fusion import FusionOptions, apply_rule, fit_rule, rule_measure
from streamfuse.fusion.rules import Rule, build_nearest_measure

LEARNERS = ["grabisch", "two_additive", "densities"]


def generate_scores(skills, example_count=80, seed=0):
    """Probabilities from independent systems, with a skill for each system and class."""
    random, skills = np.random.default_rng(seed), np.array(skills, float)
    targets = np.arange(example_count) % skills.shape[1]
    truth = np.eye(skills.shape[1])[targets][:, None]
    logits = random.normal(size=(example_count, *skills.shape)) + truth * skills
    return np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True)), targets


def assert_is_a_measure(table):
    nodes = np.arange(table.shape[-1])
    assert table[:, 0] == approx(0)
    assert table[:, -1] == approx(1)
    for source in range(table.shape[-1].bit_length() - 1):
        assert (table[:, nodes | 1 << source] >= table - 1e-9).all()


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_learners_favour_the_skilled_system(learner, loss):
    skills = [[0] * 3, [2.5] * 3, [1] * 3, [0] * 3]
    (scores, targets), (unseen, truths) = (
        generate_scores(skills),
        generate_scores(skills, 900, seed=1),
    )
    if loss == "softmax":
        scores, unseen = np.log(scores), np.log(unseen)
    arrays = fit_rule(scores, targets, FusionOptions(learner=learner, loss=loss))
    assert_is_a_measure(rule_measure(arrays).compute_table())
    assert rule_measure(arrays).importance().argmax() == 1
    correct_count = (apply_rule(arrays, unseen).argmax(1) == truths).sum()
    assert correct_count > (unseen.mean(1).argmax(1) == truths).sum()


@pytest.mark.parametrize("learner", LEARNERS)
def test_sharing_decides_which_classes_have_one_measure(learner):
    scores, targets = generate_scores([[4, 0, 4, 0], [0, 4, 0, 4]])

    def compute_first_importance(**options):
        arrays = fit_rule(scores, targets, FusionOptions(learner=learner, **options), list("abcd"))
        assert_is_a_measure(rule_measure(arrays).compute_table())
        return rule_measure(arrays).importance()[:, 0]

    assert len(compute_first_importance()) == 1
    a, b, c, d = compute_first_importance(sharing="per_class")
    assert a != c and min(a, c) > max(b, d)
    a, b, c, d = compute_first_importance(sharing="semi_shared")
    assert a == c > b == d
    a, b, c, d = compute_first_importance(sharing="semi_shared", groups=(("a", "b"),))
    assert a == b != c == d


@pytest.mark.parametrize("learn", [fusion.fit_lattice, fusion.fit_two_additive])
def test_systems_that_must_agree_come_out_complementary(learn):
    targets = np.arange(100) % 2
    scores = np.eye(2)[targets][:, None].repeat(2, axis=1)
    scores[np.arange(100), np.arange(100) // 50, 1 - targets] = 0.9  # each has its false alarms
    assert learn(scores, targets).interaction()[0, 0, 1] > 0.7


def test_one_gradient_step_moves_the_path_and_smooths_the_rest():
    scores = np.array([[[0.0], [1.0], [0.5]]])
    values = fusion.fit_lattice(scores, np.array([0]), learning_rate=0.1, epochs=1).values[0]
    step = 0.1 * (1 - 0.5) * 0.5  # rate, error of the plain mean, gap between the scores
    assert values[[0b010, 0b110]] == approx([1 / 3 + step, 2 / 3 + step])
    assert values[0b100] == approx((0 + (2 / 3 + values[0b110]) / 2) / 2)


@pytest.mark.parametrize("seed", range(8))
def test_a_sparsely_visited_lattice_stays_monotone_under_large_steps(seed):
    scores, targets = generate_scores(np.random.default_rng(seed).uniform(-3, 3, (7, 3)), 9, seed)
    assert_is_a_measure(fusion.fit_lattice(scores, targets, learning_rate=2, epochs=3).values)


def test_regularisation_leads_to_the_plain_mean_and_many_systems_need_no_table():
    scores, targets = generate_scores(np.linspace(0, 3, 20)[:, None].repeat(3, axis=1))
    strict = fusion.fit_two_additive(scores, targets, regularisation=1e6)
    assert strict.importance()[0] == approx(1 / 20, abs=1e-3)
    with pytest.raises(StreamfuseError, match="use the two_additive learner"):
        fusion.fit_lattice(scores, targets)


def test_plain_rules_follow_their_formulas():
    scores = np.eye(2)[[[0, 0], [0, 0], [0, 1], [1, 1]]]  # the first system errs once
    targets = np.array([0, 0, 1, 1])
    new = np.array([[0.9, 0.1], [0.4, 0.6]])
    weight = 0.25**0.25 * 0.75**0.75
    expected = {
        "sum": [0.65, 0.35],
        "product": np.sqrt([0.36, 0.06]),
        "max": [0.9, 0.6],
        "min": [0.4, 0.1],
        "weighted_mean": (weight * new[0] + new[1]) / (weight + 1),
        "confidence": [2 / 3 * 0.9 + 0.4, 0.1 + 0.6],
    }
    for rule, fused in expected.items():
        assert apply_rule(fit_rule(scores, targets, FusionOptions(rule)), new) == approx(fused)
    for rule in ("product", "confidence"):
        on_logs = fit_rule(np.log(scores + 1e-9), targets, FusionOptions(rule))
        assert np.exp(apply_rule(on_logs, np.log(new))) == approx(expected[rule])


@pytest.mark.parametrize("rule", get_args(Rule))
def test_every_rule_leaves_a_missing_system_out_and_takes_batches(rule):
    scores, targets = generate_scores([[3] * 3] * 3)
    arrays = fit_rule(scores, targets, FusionOptions(rule))
    present = np.array([True, False, True])
    masked = np.where(present[:, None], scores, np.nan)
    fused = apply_rule(arrays, masked.reshape(4, 20, 3, 3), present).reshape(80, 3)
    assert fused[7] == approx(apply_rule(arrays, scores[7], present))
    assert apply_rule(arrays, np.full((3, 3), 0.5), present) == approx(
        apply_rule(arrays, np.full((3, 3), 0.5)), rel=0.1 if rule == "confidence" else 1e-9
    )
    weights = fusion.compute_source_weights(arrays, scores[0], 1, present)
    assert weights.sum() == approx(1) and weights[1] == 0
    with pytest.raises(StreamfuseError, match="no source is present"):
        apply_rule(arrays, scores, np.zeros(3, bool))


@pytest.mark.parametrize("learner", LEARNERS)
def test_one_system_passes_through(learner):
    scores, targets = generate_scores([[1, 1]], 6)
    arrays = fit_rule(scores, targets, FusionOptions(learner=learner, sharing="semi_shared"))
    assert apply_rule(arrays, scores) == approx(scores[:, 0])


def test_bad_input_is_named():
    scores, targets = generate_scores([[1, 1]] * 2, 4)
    grouped = FusionOptions(sharing="semi_shared", groups=(("cuogh",),))
    for arguments, message in [
        ((scores * np.nan, targets, FusionOptions()), "NaN"),
        ((scores[0], targets, FusionOptions()), "shaped"),
        ((scores, targets + 1, FusionOptions()), "from 0 to 1"),
        ((scores, targets, grouped, ["cough", "knock"]), "did you mean 'cough'"),
    ]:
        with pytest.raises(StreamfuseError, match=message):
            fit_rule(*arguments)


@pytest.mark.parametrize("rule", get_args(Rule))
def test_every_rule_is_described_by_a_measure(rule):
    scores, targets = generate_scores([[3] * 3, [0] * 3])
    arrays = fit_rule(scores, targets, FusionOptions(rule))
    measure = build_nearest_measure(arrays)
    assert_is_a_measure(measure.compute_table())
    if rule == "confidence":
        assert (measure.importance()[:, 0] > 0.6).all()
    elif rule != "product":
        assert measure.integral(scores.swapaxes(1, 2)) == approx(apply_rule(arrays, scores))
