import numpy as np
import pytest

from streamfuse import StreamfuseError
from tests.sounds import synthesise_sound


def test_silence_around_a_sound_gain_and_a_dead_channel_change_nothing(starter):
    knocks = np.pad(synthesise_sound("knocks"), 1600)
    padded = np.pad(knocks, 48_000) / 100
    prediction = starter.classify(np.array([0 * padded, padded]))
    assert prediction.label == "knock"
    assert prediction.scores == pytest.approx(starter.classify(knocks).scores, abs=0.01)


def test_silence_is_unknown(starter):
    assert starter.classify(np.zeros(16_000)).label == "unknown"


@pytest.mark.parametrize(
    ("samples", "cause"),
    [(np.ones((900, 2)), "shaped"), (np.ones(0), "shaped"), (np.full(900, np.nan), "NaN")],
)
def test_what_is_not_audio_is_refused(starter, samples, cause):
    with pytest.raises(StreamfuseError, match=cause):
        starter.classify(samples)
