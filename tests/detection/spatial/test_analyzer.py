"""Direction, zones and steering, with the true times of synthetic sounds in a simulated room."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import ShortTimeFFT

from streamfuse.conventions import RATE_HZ
from streamfuse.detection.spatial.analyzer import SpatialAccumulator, SpatialAnalyzer
from streamfuse.detection.spatial.enrolment import ZoneLearner
from streamfuse.detection.spatial.layout import build_layout
from streamfuse.errors import StreamfuseError
from tools.support.array_signals import CIRCLE_M, add_sensor_noise, play_from, synthesise_bursts

LINE_M = np.array([[x, 0, 0] for x in (-0.09, -0.03, 0.03, 0.09)])
IRREGULAR_M = np.array([[0, 0, 0], [0.13, 0.02, 0.05], [0.03, 0.09, -0.04], [-0.05, -0.02, 0.08]])
DISTRIBUTED_M = np.array([[1.5, 0.9, 0.3], [-1.6, 0.4, 0], [0.1, -1.7, 0.6]])
TELEVISION_DEG = 40
ONSET_FRAME, OFFSET_FRAME = 500, 660  # 8 s and 10.6 s
STFT = ShortTimeFFT(np.hanning(513)[:-1], 256, RATE_HZ, scale_to="magnitude")


def compute_spectrum(samples):
    spectrum = STFT.stft(samples, p0=0, p1=OFFSET_FRAME)
    return np.ascontiguousarray(spectrum.transpose(0, 2, 1), np.complex64)


def build_array_layout(array_m):
    return build_layout([0] * len(array_m), array_m.tolist())


def render_scene(azimuth_deg, array_m=CIRCLE_M, television_gain=0.0):
    sound = np.concatenate([np.zeros(8 * RATE_HZ), synthesise_bursts(3, seed=1)])
    samples = play_from(sound, azimuth_deg, array_m)
    if television_gain:
        programme = synthesise_bursts(11.2, seed=2)[RATE_HZ // 10 :][: len(sound)]
        samples += television_gain * play_from(programme, TELEVISION_DEG, array_m)
    return add_sensor_noise(samples)


def locate_event(samples, layout, zones=(), faulty_channels=()):
    analyzer, spectrum = SpatialAnalyzer(layout, zones), compute_spectrum(samples)
    analyzer.usable[list(faulty_channels)] = False
    analyzer.push_spectrum(spectrum, np.abs(spectrum) ** 2)
    return estimate_location(analyzer)


def estimate_location(analyzer):
    accumulator = SpatialAccumulator(analyzer, ONSET_FRAME, OFFSET_FRAME)
    accumulator.advance(OFFSET_FRAME, OFFSET_FRAME)
    return accumulator.estimate_location()


def learn_zone(name, samples, layout, other_zones=()):
    learner = ZoneLearner(layout)
    learner.push_samples(add_sensor_noise(samples, seed=3))
    return learner.build_zone(name, other_zones)


@cache
def learn_television():
    samples = play_from(synthesise_bursts(10, seed=4), TELEVISION_DEG)
    return learn_zone("television", samples, build_array_layout(CIRCLE_M))


@pytest.mark.parametrize(
    ("array_m", "azimuth_deg", "expected_deg"),
    [
        (CIRCLE_M, 10, 10),
        (CIRCLE_M, 250, 250),
        (IRREGULAR_M, 310, 310),
        (LINE_M, 125, 125),
        (LINE_M, 300, 60),
        (LINE_M[:, [1, 0, 2]], 20, 160),
    ],
)
def test_azimuth_is_counter_clockwise_from_the_x_axis(array_m, azimuth_deg, expected_deg):
    location = locate_event(render_scene(azimuth_deg, array_m), build_array_layout(array_m))
    assert location.azimuth_deg == pytest.approx(expected_deg, abs=6)


def test_a_louder_television_does_not_decide_azimuth_or_zone():
    samples, layout = render_scene(200, television_gain=1.5), build_array_layout(CIRCLE_M)
    location = locate_event(samples, layout, [learn_television()])
    assert location == (pytest.approx(200, abs=8), None)


def test_the_televisions_own_sound_has_its_azimuth_and_zone():
    samples = render_scene(TELEVISION_DEG, television_gain=0.7)
    location = locate_event(samples, build_array_layout(CIRCLE_M), [learn_television()])
    assert location == (pytest.approx(TELEVISION_DEG, abs=8), "television")


@pytest.mark.parametrize("noise_level", [0, 3e-4, 0.2], ids=["zeros", "self-noise", "hiss"])
def test_a_dead_or_hissing_channel_is_excluded(noise_level):
    samples = render_scene(TELEVISION_DEG)
    samples[1] = np.random.default_rng(5).normal(0, noise_level, samples.shape[1])
    location = locate_event(samples, build_array_layout(CIRCLE_M), [learn_television()])
    assert location == (pytest.approx(TELEVISION_DEG, abs=8), "television")


def test_azimuth_is_null_if_the_usable_channels_of_a_circle_are_collinear():
    layout = build_array_layout(CIRCLE_M)
    assert locate_event(render_scene(250), layout, faulty_channels=[1, 3]).azimuth_deg is None


@pytest.mark.parametrize("level", [0, 0.05], ids=["silence", "incoherent noise"])
def test_location_is_null_without_a_source(level):
    samples = np.random.default_rng(6).normal(0, level, (4, 11 * RATE_HZ))
    samples[:, : 8 * RATE_HZ] *= 0.01
    assert locate_event(samples, build_array_layout(CIRCLE_M), [learn_television()]) == (None, None)


def test_separate_devices_match_by_level_despite_a_delay_and_give_no_azimuth():
    layout = build_layout(["a", "b", "c"], DISTRIBUTED_M.tolist())
    enrolment = play_from(synthesise_bursts(12, seed=4), TELEVISION_DEG, DISTRIBUTED_M)
    zones = [learn_zone("television", enrolment, layout)]
    for azimuth_deg, expected_zone in (TELEVISION_DEG, "television"), (90, None), (200, None):
        samples = render_scene(azimuth_deg, DISTRIBUTED_M)
        samples[1] = np.roll(samples[1], 900)
        assert locate_event(samples, layout, zones) == (None, expected_zone)


def test_equal_levels_on_separate_devices_do_not_suffice():
    with pytest.raises(StreamfuseError, match="no source that these microphones can locate"):
        learn_zone("television", np.tile(synthesise_bursts(8, 4), (2, 1)), build_layout("ab"))


def test_enrolment_refuses_a_similar_zone_by_name_and_accepts_a_distinct_one():
    layout, signal = build_array_layout(CIRCLE_M), synthesise_bursts(8, seed=7)
    with pytest.raises(StreamfuseError, match="'radio' is too similar to the zone 'television'"):
        learn_zone("radio", play_from(signal, TELEVISION_DEG), layout, [learn_television()])
    zones = [learn_television(), learn_zone("door", play_from(signal, 200), layout)]
    assert locate_event(render_scene(200), layout, zones).zone == "door"


@pytest.mark.parametrize(
    ("duration_s", "message"), [(3, "at least 5 s of audio"), (8, "no source that")]
)
def test_enrolment_refuses_short_or_quiet_audio(duration_s, message):
    with pytest.raises(StreamfuseError, match=message):
        learn_zone("television", np.zeros((4, duration_s * RATE_HZ)), build_array_layout(CIRCLE_M))


@pytest.fixture(scope="module")
def masked_spectrum():
    return compute_spectrum(render_scene(200, television_gain=1.0))


def run_analyzer(spectrum, chunk_frames):
    analyzer = SpatialAnalyzer(build_array_layout(CIRCLE_M), [learn_television()])
    chunks = np.split(spectrum, range(chunk_frames, OFFSET_FRAME, chunk_frames), axis=1)
    power = np.concatenate([analyzer.push_spectrum(chunk, np.abs(chunk) ** 2) for chunk in chunks])
    return power, estimate_location(analyzer)


def test_steering_raises_a_sound_relative_to_the_television(masked_spectrum):
    power, _ = run_analyzer(masked_spectrum, 128)
    gain = power.sum(axis=1) / (np.abs(masked_spectrum) ** 2).sum(axis=(0, 2))
    is_in_burst = np.arange(OFFSET_FRAME - ONSET_FRAME) % 12.5 < 6  # the television is in between
    assert np.median(gain[ONSET_FRAME:][is_in_burst]) > 2.5 * np.median(gain[300:ONSET_FRAME])


@settings(max_examples=4)
@given(st.integers(1, 128))
def test_chunk_size_changes_no_result(masked_spectrum, output_frame_count):
    expected_power, expected_location = run_analyzer(masked_spectrum, 128)
    power, location = run_analyzer(masked_spectrum, 4 * output_frame_count)
    np.testing.assert_array_equal(power, expected_power)
    assert location == expected_location
