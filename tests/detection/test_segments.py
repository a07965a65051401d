import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfuse.audio.files import read_clip
from streamfuse.conventions import RATE_HZ
from streamfuse.detection.pipeline import Pipeline
from tests.sounds import detect_events, simulate_room, synthesise_sound
from tools.support.signals import mix_real_sounds, synthesise_noise

THREE_SOUNDS = simulate_room(
    16,
    (3, synthesise_sound("knocks")),
    (6, synthesise_sound("beeps")),
    (11, synthesise_sound("claps")),
    microphones=4,
)


def list_spans(results):
    return [(result.onset_s, result.offset_s, result.label) for result in results]


def test_one_sound_on_four_microphones_is_one_event(format_1_model):
    results = detect_events(format_1_model, THREE_SOUNDS)
    assert [result.label for result in results] == ["knocks", "beeps", "claps"]
    assert [result.onset_s for result in results] == pytest.approx([3, 6, 11.4], abs=0.1)
    for result in results:
        assert len(result.channels) == 4
        assert sum(channel.weight for channel in result.channels) == pytest.approx(1, abs=0.01)


@settings(max_examples=5)
@given(st.integers(100, 200_000))
def test_events_and_provisional_labels_are_identical_for_any_block_size(model, block):
    results = detect_events(model, THREE_SOUNDS, block, with_updates=True)
    assert results == detect_events(model, THREE_SOUNDS, with_updates=True)


def test_real_sounds_give_the_same_events_20_db_softer(model, shared):
    samples, onsets_s = mix_real_sounds(shared, 60)
    results = detect_events(model, samples)
    assert len(results) >= len(onsets_s)
    assert list_spans(detect_events(model, samples / 10)) == list_spans(results)


def synthesise_fan_and_knock():
    samples = simulate_room(60, (40, synthesise_sound("knocks"), 0.1))
    samples[:, 5 * RATE_HZ :] += 10 * synthesise_noise(55, seed=1)
    return samples


def test_a_fan_that_starts_is_reported_once_and_becomes_background(format_1_model):
    fan, knock = detect_events(format_1_model, synthesise_fan_and_knock())
    assert knock.onset_s == pytest.approx(40, abs=0.1)
    assert fan.onset_s == pytest.approx(5, abs=0.1) and fan.offset_s < 12


def test_a_sound_that_only_the_nearest_microphone_captures_is_reported(format_1_model):
    (results,) = detect_events(
        format_1_model,
        simulate_room(8, (4, synthesise_sound("knocks"), [0, 0, 0.01, 0]), microphones=4),
    )
    assert results.label == "knocks" and results.channels[2].weight > 0.8


def test_a_background_that_drifts_gives_no_event(model):
    drift = 10 ** (0.15 * np.sin(np.arange(120 * RATE_HZ) / RATE_HZ / 10))
    assert detect_events(model, (synthesise_noise(120) * drift).astype(np.float32)) == []


def test_a_sound_between_digital_silences_is_detected(format_1_model):
    samples = np.pad(synthesise_sound("knocks"), 4 * RATE_HZ)[None]
    assert [result.label for result in detect_events(format_1_model, samples)] == ["knocks"]


def _add_hum(samples):
    return samples + 0.02 * np.tanh(4 * np.sin(np.arange(len(samples)) * 2 * np.pi * 50 / RATE_HZ))


def _add_crackle(samples):
    return samples + 0.3 * (np.random.default_rng(0).random(len(samples)) < 2 / RATE_HZ)


FAULTS = {
    "silent": np.zeros_like,
    "humming": _add_hum,
    "crackling": _add_crackle,
    "clipping": lambda samples: np.clip(60 * samples, -1, 1),
}


@pytest.mark.parametrize("state", FAULTS)
def test_a_faulty_microphone_is_named_and_loses_its_weight(format_1_model, state):
    samples = simulate_room(24, (20, synthesise_sound("claps"), [0.06, 0.03, 0.03]), microphones=3)
    assert detect_events(format_1_model, samples)[0].channels[0].weight > 0.4
    samples[0] = FAULTS[state](samples[0])
    (results,) = detect_events(format_1_model, samples)
    assert results.label == "claps" and results.channels[0].weight < 0.1
    pipeline = Pipeline(format_1_model, 3)
    pipeline.push_samples(samples)
    assert [levels.state for levels in pipeline.loudness.get_channel_levels()] == [
        state,
        "ok",
        "ok",
    ]


@pytest.mark.parametrize("name", ["aircon_2", "dishwasher_2", "street_0", "vacuuming_0"])
def test_a_tone_of_the_room_is_no_microphone_s_hum(format_1_model, shared, name):
    sound = read_clip(shared / f"data/noise/test/{name}.ogg")[0]
    loop, pipeline = np.r_[sound, sound[::-1]], Pipeline(format_1_model, 4)
    starts = np.random.default_rng(0).integers(len(loop), size=4)
    samples = np.stack([np.resize(np.roll(loop, start), 160 * RATE_HZ) for start in starts])
    for block in np.split(samples, 10, axis=1):
        pipeline.push_samples(block)
        assert "humming" not in [levels.state for levels in pipeline.loudness.get_channel_levels()]
