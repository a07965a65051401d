import numpy as np
import pytest

from streamfuse.audio.bands import compute_band_power
from streamfuse.conventions import RATE_HZ
from streamfuse.detection.counting import count_bursts
from streamfuse.detection.pipeline import Pipeline
from tests.sounds import detect_events, load_clips, simulate_room, synthesise_sound
from tools.support.signals import mix_television, synthesise_noise


def test_ten_minutes_of_television_are_a_few_long_chunks(starter, shared):
    results = detect_events(starter, mix_television(shared, 600, 0), 30 * RATE_HZ)
    assert len(results) <= 20
    for label in ("speech", "music"):
        assert sum(e.offset_s - e.onset_s for e in results if e.label == label) > 540


def test_knocks_are_detected_6_db_over_the_television(starter, shared):
    samples, onsets_s = mix_television(shared, 100, 1), range(15, 95, 8)
    level = 2 * samples.std()
    for onset_s, knock in zip(onsets_s, load_clips(shared, "office", "knock"), strict=False):
        samples[0, onset_s * RATE_HZ :][: len(knock)] += knock * level / knock.std()
    knocks = [
        result.onset_s for result in detect_events(starter, samples) if result.label == "knock"
    ]
    assert (
        sum(
            any(abs(detected_s - reference_s) < 0.6 for detected_s in knocks)
            for reference_s in onsets_s
        )
        >= 8
    )


def test_a_transient_over_the_television_has_an_event(starter, shared):
    samples = mix_television(shared, 40, 2)
    samples[0, 30 * RATE_HZ :][:8000] += np.random.default_rng(0).normal(0, 0.4, 8000)
    assert any(abs(result.onset_s - 30) < 0.6 for result in detect_events(starter, samples))


@pytest.mark.parametrize("pitch_hz", [3100, 700, None], ids=["3.1 kHz", "700 Hz", "noise"])
def test_a_sound_that_fades_in_has_an_event_and_shows_in_the_channel_levels(model, pitch_hz):
    samples, times = synthesise_noise(130, 1), np.arange(120 * RATE_HZ) / RATE_HZ
    sound = (
        np.sin(2 * np.pi * pitch_hz * times) if pitch_hz else synthesise_noise(120, 1, seed=1)[0]
    )
    gains = 10 ** (np.minimum(times / 4 - 5, 22) / 20)
    samples[0, 10 * RATE_HZ :] += sound * gains * samples.std() / sound.std()
    assert detect_events(model, samples, 10 * RATE_HZ)
    pipeline = Pipeline(model, 1)
    pipeline.push_samples(samples[:, : 10 * RATE_HZ])
    assert not pipeline.loudness.get_channel_levels()[0].masked_db
    pipeline.push_samples(samples[:, 10 * RATE_HZ :])
    assert pipeline.loudness.get_channel_levels()[0].masked_db


def test_claps_that_begin_with_the_stream_are_detected(model):
    results = detect_events(
        model,
        simulate_room(22, (0.3, np.tile(synthesise_sound("claps", 1)[RATE_HZ // 2 :], 13), 0.1)),
    )
    assert sum(result.offset_s - result.onset_s for result in results) > 15


def test_a_dc_offset_changes_no_label(model):
    samples = simulate_room(
        16,
        (3, synthesise_sound("knocks")),
        (6, synthesise_sound("beeps")),
        (11, synthesise_sound("claps")),
    )
    plain, shifted = (
        detect_events(model, signal) for signal in (samples, samples + np.float32(0.05))
    )
    assert [(e.label, e.onset_s) for e in shifted] == [(e.label, e.onset_s) for e in plain]
    assert [e.score for e in shifted] == pytest.approx([e.score for e in plain], abs=0.02)
    assert (
        model.classify(synthesise_sound("knocks") + 0.05).label
        == model.classify(synthesise_sound("knocks")).label
    )


@pytest.mark.parametrize("knocks", [1, 2, 5])
def test_knocks_are_counted(knocks):
    impact = np.random.default_rng(0).normal(size=3200) * np.exp(-np.arange(3200) / 300)
    samples = simulate_room(4.096, (1, np.tile(impact, knocks)), microphones=1)
    assert count_bursts("knock", compute_band_power(samples)[0]) == knocks
    assert count_bursts("speech", compute_band_power(samples)[0]) is None


def test_minutes_have_the_a_weighted_level(starter):
    times = np.arange(90 * RATE_HZ) / RATE_HZ
    tone = 0.1 * np.sqrt(2) * np.sin(2 * np.pi * np.where(times < 60, 1000, 250) * times)
    pipeline = Pipeline(starter, 1)
    pipeline.push_samples(tone.astype(np.float32)[None])
    pipeline.finish()
    first, second = pipeline.level_meter.pop_minutes()
    assert (first.duration_s, first.leq_db) == pytest.approx((60, -20), abs=0.3)
    assert (second.duration_s, second.leq_db) == pytest.approx((30, -28.6), abs=1)
    assert pipeline.level_meter.pop_minutes() == []
