import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from streamfuse import fusion
from streamfuse.errors import StreamfuseError
from streamfuse.fusion import Lattice, TwoAdditive
from streamfuse.fusion.measures import build_membership

PYFMTOOLS = json.loads(Path(__file__).with_name("pyfmtools.json").read_text())["outputs"]
generators = st.integers(0, 10**6).map(np.random.default_rng)


def generate_two_additive(random, source_count):
    pairs = np.triu(random.uniform(-1, 1, (source_count, source_count)), 1)
    pairs += pairs.T
    moebius = pairs + np.diag(np.maximum(-pairs, 0).sum(1) + random.random(source_count))
    return TwoAdditive(moebius / np.triu(moebius).sum())


@pytest.mark.parametrize("stored", PYFMTOOLS, ids=lambda stored: len(stored["densities"]))
def test_results_equal_those_of_pyfmtools(stored):
    case = {name: np.array(value) for name, value in stored.items()}
    measure = Lattice(case["values"])
    assert measure.integral(case["scores"]) == approx(case["integral"])
    assert measure.importance() == approx(case["importance"])
    assert measure.interaction() == approx(case["interaction"])
    assert measure.entropy() * np.log(measure.source_count) == approx(case["entropy_nats"])
    assert fusion.compute_sugeno_lambda(case["densities"]) == approx(case["lambda"], abs=1e-4)
    assert fusion.sugeno_measure(case["densities"]).values == approx(case["sugeno"], abs=1e-4)


@given(generators, st.sampled_from(PYFMTOOLS))
def test_the_integral_is_a_monotone_mean_that_follows_shift_and_scale(random, stored):
    measure = Lattice(np.array(stored["values"]))
    scores = random.normal(size=measure.source_count)
    value = measure.integral(scores)
    assert scores.min() <= value <= scores.max()
    assert measure.integral(scores + random.random(len(scores))) >= value
    assert measure.integral(3 * scores - 7) == approx(3 * value - 7)
    assert measure.integral(build_membership(len(scores))) == approx(measure.values)


@given(generators, st.integers(1, 6))
def test_a_two_additive_measure_acts_as_its_table(random, source_count):
    pairs = generate_two_additive(random, source_count)
    table, scores = Lattice(pairs.compute_table()), random.normal(size=(5, source_count)).round()
    assert pairs.integral(scores) == approx(table.integral(scores))
    assert pairs.importance() == approx(table.importance())
    assert pairs.interaction() == approx(table.interaction())
    assert pairs.importance().sum() == approx(1)


@given(generators)
def test_a_missing_source_is_left_out_not_taken_as_zero(random):
    pairs, scores = generate_two_additive(random, 4), random.normal(size=3)
    restricted = TwoAdditive(pairs.moebius[1:, 1:] / np.triu(pairs.moebius[1:, 1:]).sum())
    for measure in (pairs, Lattice(pairs.compute_table())):
        assert measure.integral(np.r_[np.nan, scores], np.arange(4) > 0) == approx(
            restricted.integral(scores)
        )


def test_sources_of_no_weight_are_averaged_when_only_they_are_left():
    assert Lattice.additive([1, 0, 0]).integral([9, 2, 4], np.array([False, True, True])) == 3


def test_entropy_runs_from_one_source_to_all_alike():
    assert Lattice.additive([0, 1, 0]).entropy() == approx(0)
    assert Lattice.additive([1, 1, 1]).entropy() == approx(1)
    assert TwoAdditive(np.eye(40) / 40).entropy() == approx(1)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=7), generators)
def test_sugeno_weights_give_the_integral_over_the_lambda_measure(densities, random):
    scores = random.normal(size=(len(densities), 3))
    weights = fusion.compute_sugeno_weights(np.array(densities), scores)
    assert weights.min() >= 0
    assert weights.sum(0) == approx(1)
    expected = fusion.sugeno_measure(np.array(densities)).integral(scores.T)
    assert (weights * scores).sum(0) == approx(expected, abs=1e-9)


@pytest.mark.parametrize("density", [1e-9, 1 / 64, 0.999])
def test_sugeno_weights_take_64_sources(density):
    densities = np.r_[0, np.full(63, density)]
    weights = fusion.compute_sugeno_weights(densities, np.random.default_rng(0).random((64, 4)))
    assert weights.sum(0) == approx(1)
    assert not weights[0].any()


def test_selection_by_interaction_passes_over_a_redundant_source():
    redundant = TwoAdditive(np.array([[0.55, -0.3, 0], [-0.3, 0.5, 0], [0, 0, 0.25]]))
    assert fusion.select_by_importance(redundant, 2) == [0, 1]
    assert fusion.select_by_interaction(redundant, 2) == [0, 2]
    with pytest.raises(StreamfuseError, match="cannot select 4 of 3"):
        fusion.select_by_importance(redundant, 4)
