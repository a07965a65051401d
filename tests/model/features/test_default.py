import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfuse.conventions import RATE_HZ
from streamfuse.errors import StreamfuseError
from streamfuse.model.features.base import Frames, StageSetup
from streamfuse.model.features.detector import LOGITS
from streamfuse.model.features.extractor import (
    Extractor,
    extract_features,
    finalise_features,
    merge_states,
    resolve_feature,
)
from streamfuse.model.features.patterns import FRAME_FEATURES, SLANTED
from tests.sounds import simulate_room, synthesise_sound

SAMPLES = simulate_room(3, (1, synthesise_sound("claps")))
BACKGROUND, SOUND = SAMPLES[:, :12_000], SAMPLES[:, RATE_HZ:]


def extract_chunks(model, chunks, background=BACKGROUND):
    names = [name for name in model.feature_names if name != LOGITS]
    extractor = Extractor(names, RATE_HZ, model.feature_parameters, background=background)
    *earlier, last = chunks
    return finalise_features(
        merge_states(*map(extractor.push, earlier), extractor.push(last, last=True))
    )


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert np.linalg.norm(actual[name] - expected[name]) < 0.01 * np.linalg.norm(expected[name])


@settings(max_examples=15)
@given(st.lists(st.integers(0, SOUND.shape[1]), max_size=12).map(sorted))
def test_accumulated_features_equal_those_of_the_whole_sound(starter, split_indices):
    assert_close(
        extract_chunks(starter, np.split(SOUND, split_indices, axis=1)),
        extract_chunks(starter, [SOUND]),
    )


def test_gain_does_not_matter(starter):
    assert_close(
        extract_chunks(starter, [SOUND / 30], BACKGROUND / 30), extract_chunks(starter, [SOUND])
    )


@pytest.mark.parametrize("length", [0, 1, 700, 40_000])
@pytest.mark.parametrize("level", [0, 1e-12, 1])
def test_silence_a_constant_and_tiny_sounds_give_finite_features(starter, length, level):
    with np.errstate(invalid="raise", divide="raise", over="raise"):
        actual = extract_chunks(starter, [np.full((1, length), level, np.float32)], None)
    assert [*actual, LOGITS] == starter.feature_names
    assert all(np.isfinite(values).all() for values in actual.values())


def test_patterns_equal_a_cell_by_cell_comparison():
    levels = np.random.default_rng(0).normal(size=(2, 9, 48)).astype(np.float32)
    codes = FRAME_FEATURES["fast"].open(StageSetup(RATE_HZ))(Frames(levels)).values
    for microphone, frame, band in np.ndindex(2, 5, 46):
        neighbourhood = levels[microphone, frame : frame + 5, band : band + 3]
        bits = "".join(
            str(int(neighbourhood[2 + t, 1 + b] > neighbourhood[2, 1] + 0.75)) for t, b in SLANTED
        )
        assert codes[microphone, frame + 4, band] == band * 3 // 46 * 64 + int(bits, 2)


def test_rhythm_shows_the_period_and_voicing_a_steady_pitch():
    time_s = np.arange(3 * RATE_HZ) / RATE_HZ
    noise = np.random.default_rng(0).normal(size=len(time_s))
    sounds = np.array([noise * (time_s % 0.3 < 0.1), time_s * 220 % 1 - 0.5], np.float32)
    names = ["envelope.loudness:rhythm", "voicing.harmonics:statistics"]
    rhythm, voicing = extract_features(sounds, names, RATE_HZ).values()
    assert rhythm[0, -6:].argmax() == 3  # lags of 240 to 400 ms
    assert voicing[1, 6] > 2.5 > 1 > voicing[0, 6]


@pytest.mark.parametrize("name", ["mell.mfcc:moments", "mel.mfc:moments", "mel.mfcc:moment"])
def test_a_misspelt_feature_gets_a_suggestion(name):
    with pytest.raises(StreamfuseError, match="did you mean"):
        resolve_feature(name)
