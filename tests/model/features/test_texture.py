import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfuse.model.features import texture
from streamfuse.model.features.base import Frames
from streamfuse.model.features.extractor import (
    Extractor,
    extract_features,
    finalise_features,
    merge_states,
)

RATE = 16_000
NAMES = [
    f"texture.{name}:{aggregator}"
    for name, frame_feature in texture.FRAME_FEATURES.items()
    for aggregator in frame_feature.aggregators
]
TIME = np.arange(4 * RATE) / RATE
NOISE = np.random.default_rng(0).normal(0, 0.01, len(TIME))


def extract_feature(name, samples):
    return extract_features(samples[None].astype("f4"), [f"texture.{name}"], RATE)[
        f"texture.{name}"
    ][0]


@settings(max_examples=8)
@given(st.lists(st.integers(0, RATE), max_size=6))
def test_any_block_size_and_any_neighbour_give_the_same_statistics(split_indices):
    samples = NOISE[: 2 * RATE].reshape(2, -1).astype("f4")
    extractor = Extractor(NAMES, RATE, {})
    streamed = finalise_features(
        merge_states(*map(extractor.push, np.split(samples, sorted(split_indices), axis=1)))
    )
    for name, alone in extract_features(samples[1:], NAMES, RATE).items():
        np.testing.assert_allclose(streamed[name][1:], alone, atol=0.01, err_msg=name)


@pytest.mark.parametrize("rate", [8000, RATE, 44_100])
@pytest.mark.parametrize("samples", [0 * TIME, 0 * TIME + 0.5, NOISE[:10], NOISE[:0]])
def test_silence_a_constant_and_a_short_clip_give_finite_features(samples, rate):
    actual = extract_features(samples[None, :rate].astype("f4"), NAMES, rate)
    assert all(np.isfinite(actual[name]).all() for name in NAMES)


def test_only_the_level_depends_on_gain():
    soft, loud = (
        extract_features((gain * NOISE[None]).astype("f4"), NAMES, RATE) for gain in (1, 10)
    )
    for name in NAMES:
        shift = np.log(100) if name.endswith(":level") else 0
        np.testing.assert_allclose(loud[name], soft[name] + shift, atol=0.02, err_msg=name)


def test_shape_equals_scipy():
    values = np.random.default_rng(0).gamma(2, 3, 1000)
    values -= values.mean()
    aggregator = texture.Shape()
    expected = [
        np.log(values.std()),
        np.arcsinh(scipy.stats.skew(values)),
        np.log(scipy.stats.kurtosis(values, fisher=False)),
    ]
    actual = aggregator.finish(aggregator.summarise_chunk(Frames(values[None, :, None])))[0]
    np.testing.assert_allclose(actual, expected, atol=0.005)


@pytest.mark.parametrize(("rate_hz", "octave"), [(9, 2), (2.2, 4), (0.55, 6)])
def test_a_modulation_shows_in_its_octave(rate_hz, octave):
    power = extract_feature("ripples:power", NOISE * np.exp(np.sin(2 * np.pi * rate_hz * TIME)))
    assert power.reshape(7, -1)[:, 0].argmax() == octave


def test_a_steady_tone_persists_in_its_zone():
    hummed = extract_feature("tonality:persistence", NOISE + 0.02 * np.sin(2 * np.pi * 800 * TIME))
    max_lag_values = hummed.reshape(4, -1)[-1]
    assert max_lag_values.argmax() == 4 and max_lag_values[4] > 2  # 625 to 1,000 Hz


def test_clicks_raise_the_kurtosis_of_crackle():
    clicks = np.arange(len(TIME)) % 5001 == 0
    steady, crackling = (
        extract_feature("crackle:shape", x).reshape(3, -1) for x in (NOISE, NOISE + clicks)
    )
    assert (crackling[2] - steady[2]).mean() > 1


def test_a_rising_sound_has_the_pattern_of_later_neighbours_above():
    pulses = (np.arange(RATE // 2) % 160 == 0) * np.exp(20 * (TIME[: RATE // 2] - 0.5))
    fractions = extract_feature("patterns:histogram", pulses) ** 2
    assert fractions.sum() == pytest.approx(1)
    assert fractions.reshape(3, 64).sum(axis=0).argmax() == 0b010010
