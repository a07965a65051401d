from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.model.features.base import Frames
from streamfuse.model.features.extractor import (
    Extractor,
    extract_features,
    finalise_features,
    merge_states,
)
from streamfuse.model.features.temko import TYPES
from streamfuse.model.features.temko_statistics import BINS, EventStatistics, Grid
from streamfuse.model.mel_scale import build_mel_filters

FFBE = ["ffbe.static:sequence", "ffbe.delta:sequence", "ffbe.both:sequence"]


def extract_frames(frame_feature, samples, rate_hz=8000):
    name = f"{frame_feature}:sequence"
    return extract_features(np.float32(samples)[None], [name], rate_hz)[name][0]


def synthesise_voice(pitch_hz, rate_hz, seconds=0.4):
    harmonics = np.arange(1, 3600 // pitch_hz + 1)[:, None]
    times = np.arange(round(seconds * rate_hz)) / rate_hz
    noise = np.random.default_rng(0).normal(0, 1e-3, len(times))
    return 0.1 * (np.sin(2 * np.pi * pitch_hz * harmonics * times) / harmonics).sum(0) + noise


def compute_log_bands(frame, bands):
    power = np.abs(np.fft.rfft(32768 * frame * np.hamming(128))) ** 2
    return np.log(power @ build_mel_filters(8000, 128, bands, 0.0, 4000.0) + np.e)


def test_measures_follow_the_papers_equations():
    samples = synthesise_voice(200, 8000) + np.random.default_rng(1).normal(0, 0.02, 3200)
    start = 10 * 64
    frame = samples[start : start + 128]
    a, f = np.abs(np.fft.rfft(frame * np.hamming(128))), np.fft.rfftfreq(128, 1 / 8000)
    x = compute_log_bands(frame, 20).reshape(4, 5)
    y = compute_log_bands(samples[start - 64 : start + 64], 20).reshape(4, 5)
    correlations = np.array(
        [[np.corrcoef(x[j], np.roll(y[j], d))[0, 1] for d in range(5)] for j in range(4)]
    )
    centroid = f @ a / a.sum()
    expected = {
        "zcr": sum(samples[n] * samples[n - 1] < 0 for n in range(start, start + 128)),
        "energy": frame @ frame,
        "band_energy": x.sum(1),
        "band_distribution": 100 * x.sum(1) / x.sum(),
        "band_correlation": np.abs(correlations).max(1),
        "plain_band_correlation": correlations[:, 0],
        "band_difference": (x - y).sum(1),
        "centroid": centroid,
        "roll_off": f[np.searchsorted(a.cumsum(), 0.95 * a.sum())],
        "bandwidth": np.sqrt((f - centroid) ** 2 @ a**2 / (a @ a)),
    }
    for name, value in expected.items():
        assert extract_frames(f"temko.{name}", samples)[10] == pytest.approx(value, 1e-4, 1e-3), (
            name
        )
    by_type = np.hstack([extract_frames(f"temko.{name}", samples) for name in TYPES])
    assert by_type.shape == (49, 22)
    assert np.array_equal(by_type, extract_frames("temko.all", samples))


@pytest.mark.parametrize("rate_hz", [8000, 16000])
def test_pitch_is_found_from_70_to_500_hz(rate_hz):
    for pitch_hz in [70, 71, 85, 110, 150, 220, 263, 330, 410, 470, 500]:
        actual = extract_frames("temko.pitch", synthesise_voice(pitch_hz, rate_hz), rate_hz)[4:, 0]
        assert actual == pytest.approx(pitch_hz, rel=0.02)


def test_noise_has_no_pitch():
    pitch = extract_frames("temko.pitch", np.random.default_rng(0).normal(0, 0.1, 16000))
    assert (pitch > 0).mean() < 0.02


def test_ffbe_is_the_difference_of_neighbouring_bands_and_delta_its_slope():
    samples = np.random.default_rng(0).normal(0, 0.1, 2000)
    static, delta = extract_frames("ffbe.static", samples), extract_frames("ffbe.delta", samples)
    bands = np.pad(compute_log_bands(samples[320:448], 13), 1)
    assert static[5] == pytest.approx(bands[2:] - bands[:-2], abs=1e-3)
    assert delta[9] == pytest.approx(np.polyfit(range(5), static[5:10], 1)[0], abs=1e-4)
    assert np.array_equal(extract_frames("ffbe.both", samples)[9], np.r_[static[7], delta[9]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("samples", [np.zeros(4000), np.ones(4000), np.eye(1, 4000, 999), [], [1]])
@pytest.mark.parametrize("rate_hz", [8000, 44100])
def test_silence_constants_and_clicks_give_finite_features(samples, rate_hz):
    features = extract_features(
        np.float32(samples).reshape(1, -1), ["temko.all:temko", *FFBE], rate_hz
    )
    assert features["temko.all:temko"].shape == (1, 88)
    assert all(np.isfinite(values).all() and values.size for values in features.values())


@given(st.lists(st.integers(0, 2000), max_size=6))
def test_blocks_of_any_size_give_the_frames_of_the_whole(split_indices):
    samples = np.float32(
        [synthesise_voice(150, 8000, 0.25), np.random.default_rng(0).normal(0, 0.1, 2000)]
    )
    names = ["temko.all:sequence", *FFBE]
    extractor = Extractor(names, 8000, {})
    streamed = finalise_features(
        merge_states(*map(extractor.push, np.split(samples, sorted(split_indices), axis=1)))
    )
    for name, whole in extract_features(samples, names, 8000).items():
        np.testing.assert_allclose(streamed[name], whole, rtol=1e-4, atol=1e-3)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(0, 99))
def test_merged_statistics_equal_a_batch_computation(lengths, seed):
    values = np.random.default_rng(seed).normal(50, 2, (2, sum(lengths), 2)).astype(np.float32)
    values[..., 1] = 7.3
    aggregator = EventStatistics([Grid(30, 70), Grid(1, 100, logarithmic=True)])
    chunks = np.split(values, np.cumsum(lengths)[:-1], axis=1)
    state = reduce(
        aggregator.merge, [aggregator.summarise_chunk(Frames(chunk)) for chunk in chunks]
    )
    assert max(state.head.shape[1], state.tail.shape[1]) <= 2
    for row, series in zip(aggregator.finish(state), values[..., 0].astype(float), strict=True):
        centred = series - series.mean()
        lag_2 = centred[:-2] @ centred[2:] / (centred @ centred or 1)
        probabilities = np.histogram(series, BINS, (30, 70))[0] / len(series)
        entropy = -sum(
            probability * np.log2(probability) for probability in probabilities if probability
        )
        assert row[::2] == pytest.approx([series.mean(), series.std(), lag_2, entropy], abs=1e-4)
        assert row[1::2] == pytest.approx([7.3, 0, 0, 0])
