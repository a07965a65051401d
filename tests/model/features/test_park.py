import json
from pathlib import Path

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfuse.model.features import cepstra, plp, pncc, rcgcc, spcc
from streamfuse.model.features.extractor import (
    Extractor,
    extract_features,
    finalise_features,
    fit_frame_features,
    merge_states,
)

RATE = 16_000
WIDTHS = {"plp": 39, "mfcc": 60, "pncc": 60, "rcgcc": 60, "spcc": 60, "cepscom": 240}
NAMES = [f"park.{track}:sequence" for track in WIDTHS]
ORACLES = json.loads(Path(__file__).with_name("park_oracles.json").read_text())
DELAY = 4  # frames, for the accelerations


def synthesise_chirps(rate):
    time = np.arange(rate // 4) / rate
    partials = enumerate(np.linspace(60, 0.49 * rate, 97))
    waves = (
        np.sin(2 * np.pi * (hz + 90 * k * time) * time + k) / (1 + k % 5) for k, hz in partials
    )
    return (0.02 * sum(waves)).astype("f4")


def synthesise_noise(seconds, seed=0, pole=0.0):
    white = np.random.default_rng(seed).normal(0, 0.01, round(seconds * RATE))
    return scipy.signal.lfilter([1], [1, -pole], white).astype("f4")


def synthesise_tone(hz, seconds, amplitude=0.1):
    return (amplitude * np.sin(2 * np.pi * hz / RATE * np.arange(seconds * RATE))).astype("f4")


def compute_spectra(samples):
    return cepstra.FrameSpectra(RATE)(samples[None])


@pytest.fixture(scope="module")
def fitted_parameters():
    clips = [synthesise_noise(1, seed, pole) for seed, pole in enumerate([0.9, 0.9, -0.5, -0.5])]
    return fit_frame_features(NAMES, RATE, clips, np.array([0, 0, 1, 1]))


def extract_frames(frame_feature, samples, rate=RATE, fitted_parameters=None):
    name = f"park.{frame_feature}:sequence"
    return extract_features(samples[None], [name], rate, fitted_parameters)[name][0]


def test_frames_are_2048_samples_every_1024_and_as_long_at_other_rates():
    for extra, frame_count in [(1023, 10), (1024, 11)]:
        assert (
            len(extract_frames("mfcc", np.zeros(2048 + 9 * 1024 + extra, "f4"), 44_100))
            == frame_count
        )
    counts = {
        len(extract_frames("mfcc", np.zeros(rate, "f4"), rate)) for rate in (8000, RATE, 44_100)
    }
    assert counts == {42}


def test_cepscom_is_the_four_cepstra_in_turn(fitted_parameters):
    actual = extract_features(synthesise_noise(1)[None], NAMES, RATE, fitted_parameters)
    assert [actual[name].shape[2] for name in NAMES] == list(WIDTHS.values())
    np.testing.assert_allclose(np.dstack([actual[name] for name in NAMES[1:5]]), actual[NAMES[5]])


@settings(max_examples=6)
@given(st.lists(st.integers(0, RATE // 2), max_size=6))
def test_any_block_size_and_any_neighbour_give_the_same_frames(fitted_parameters, split_indices):
    samples = np.stack(
        [
            synthesise_noise(0.5) * np.linspace(0.1, 3, RATE // 2, dtype="f4"),
            synthesise_noise(0.5, 1),
        ]
    )
    extractor = Extractor(NAMES, RATE, fitted_parameters)
    streamed = finalise_features(
        merge_states(*map(extractor.push, np.split(samples, sorted(split_indices), axis=1)))
    )
    for name, alone in extract_features(samples[:1], NAMES, RATE, fitted_parameters).items():
        np.testing.assert_allclose(streamed[name][:1], alone, atol=2e-3)


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros(RATE, "f4"),
        np.full(RATE, 0.5, "f4"),
        synthesise_tone(1000, 1, 1.0),
        synthesise_noise(0.001),
        synthesise_noise(0),
    ],
    ids=["silence", "constant", "full-scale tone", "short", "empty"],
)
def test_degenerate_sounds_give_finite_features(fitted_parameters, samples):
    names = [*NAMES, "park.cepscom:covariance"]
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        actual = extract_features(samples[None], names, RATE, fitted_parameters)
    assert all(np.isfinite(actual[name]).all() for name in names)


def test_deltas_and_accelerations_of_a_parabola():
    time = np.arange(30, dtype="f4")
    actual = cepstra.Dynamics()((time**2)[None, :, None])[0, 2 * DELAY :]
    centre = time[DELAY:-DELAY]
    np.testing.assert_allclose(actual, np.c_[centre**2, 2 * centre, 0 * centre + 2], atol=1e-3)


@pytest.mark.parametrize("rate", [RATE, 44_100])
def test_mfcc_equals_kaldi(rate):
    actual = extract_frames("mfcc", synthesise_chirps(rate), rate)[DELAY : DELAY + 3, 1:20]
    np.testing.assert_allclose(actual, ORACLES[f"mfcc_{rate}"], atol=1e-3)


def test_plp_equals_opensmile():
    actual = extract_frames("plp", synthesise_chirps(44_100), 44_100)[DELAY : DELAY + 3, :12]
    np.testing.assert_allclose(actual, ORACLES["plp"], atol=1e-3)


def test_gain_moves_only_the_energy_of_plp():
    difference = extract_frames("plp", 10 * synthesise_noise(0.3)) - extract_frames(
        "plp", synthesise_noise(0.3)
    )
    np.testing.assert_allclose(difference - np.log(100) * np.eye(39)[12], 0, atol=1e-3)


def test_linear_prediction_equals_scipy_and_its_cepstrum_the_definition():
    autocorrelation = np.fft.irfft(np.random.default_rng(0).uniform(0.1, 2, 28))[:13]
    weights = plp.solve_levinson_durbin(autocorrelation)
    expected = scipy.linalg.solve_toeplitz(autocorrelation[:-1], autocorrelation[1:])
    np.testing.assert_allclose(weights, expected)
    log_spectrum = -np.log(abs(np.fft.rfft(np.r_[1, -weights], 4096)) ** 2)
    np.testing.assert_allclose(
        plp.compute_all_pole_cepstrum(weights), np.fft.irfft(log_spectrum)[1:13]
    )


def test_gammatones_equal_scipy():
    for channel in (5, 20, 30):
        centre_hz = cepstra.compute_erb_spaced_hz(200, RATE / 2, 40)[channel]
        taps, _ = scipy.signal.gammatone(centre_hz, "fir", numtaps=1024, fs=RATE)
        response = abs(np.fft.rfft(taps)) ** 2
        actual = pncc.build_gammatone_filters(RATE)[:, channel]
        np.testing.assert_allclose(actual, response / response.sum(), atol=0.01 * actual.max())


def compute_reference_suppression(power):
    """Kim and Stern's weight for one channel, one number at a time."""

    def filter_asymmetrically(level, value):
        smoothing = pncc.RISE if value >= level else pncc.FALL
        return smoothing * level + (1 - smoothing) * value

    bias, floor, peak = 0.9 * power[0], None, 0.0
    for earlier, now in zip([power[0], *power], power, strict=False):
        medium = (earlier + now) / 2
        bias = filter_asymmetrically(bias, medium)
        excess = max(medium - bias, 0)
        floor = filter_asymmetrically(0.9 * excess if floor is None else floor, excess)
        peak *= pncc.MASK_DECAY
        unmasked = excess if excess >= peak else 0.2 * peak
        peak = max(peak, excess)
        yield (max(unmasked, floor) if medium >= 2 * bias else floor) / medium


def test_pncc_suppression_follows_the_equations():
    power = np.random.default_rng(0).lognormal(0, 2, (60, 40))
    weights = np.array([list(compute_reference_suppression(channel)) for channel in power.T])
    smooth = np.array(
        [
            weights[max(0, channel_index - 4) : channel_index + 5].mean(axis=0)
            for channel_index in range(40)
        ]
    ).T
    np.testing.assert_allclose(pncc.Pncc(RATE).suppress_noise(power[None])[0], power * smooth)


def test_pncc_takes_away_a_steady_background_and_keeps_an_onset():
    power = np.ones((1, 200, 40))
    power[:, 150] = 100
    gains = (pncc.Pncc(RATE).suppress_noise(power) / power)[0, :, 20]
    assert gains[149] < 0.1 and gains[150] > 0.95


def test_pncc_does_not_depend_on_gain():
    np.testing.assert_allclose(
        extract_frames("pncc", 30 * synthesise_noise(1)),
        extract_frames("pncc", synthesise_noise(1)),
        atol=1e-3,
    )


def test_the_gammachirp_is_the_spectrum_of_its_impulse_response():
    time = np.arange(1, RATE + 1) / RATE
    envelope = time**3 * np.exp(-2 * np.pi * rcgcc.B1 * cepstra.compute_erb_hz(2000) * time)
    spectrum = abs(np.fft.fft(envelope * np.exp(1j * (4000 * np.pi * time - 2.96 * np.log(time)))))
    actual = rcgcc.compute_passive_gammachirp(np.arange(4000), 2000)
    np.testing.assert_allclose(actual, spectrum[:4000] / spectrum.max(), atol=2e-3)


def test_the_gammachirp_is_asymmetric_and_widens_with_level():
    hz = np.arange(4000)
    soft, loud = (rcgcc.compute_compressive_gammachirp(hz, 2000, level) for level in (30, 80))
    assert loud[loud.argmax() - 500] > 1.5 * loud[loud.argmax() + 500]
    assert (loud > loud.max() / 2).sum() > 1.2 * (soft > soft.max() / 2).sum()


def test_the_auditory_spectrum_is_compressive():
    soft, loud = (
        compute_spectra(synthesise_tone(2000, 1, amplitude)) for amplitude in (1e-3, 1e-1)
    )
    peaks = [rcgcc.compute_auditory_spectra(power, power, RATE)[0].max() for power in (soft, loud)]
    assert 10 < 10 * np.log10(peaks[1] / peaks[0]) < 30  # for 40 dB


def test_the_noise_tracker_ignores_a_burst_and_follows_a_lasting_change():
    power = np.random.default_rng(0).exponential(1, (1, 500, 200))
    power[:, 100:110] *= 1000
    power[:, 200:] *= 100
    level_db = 10 * np.log10(np.median(rcgcc.NoiseTracker()(power)[0], axis=1))
    np.testing.assert_allclose(level_db[[99, 109, 499]], [0, 0, 20], atol=2.5)


def test_rcgcc_weighs_bands_by_their_signal_to_noise_ratio():
    samples = synthesise_noise(3)
    samples[-RATE // 4 :] += synthesise_tone(1000, 0.25)
    bands, weights = rcgcc.Rcgcc(RATE).compute_weighted_bands(compute_spectra(samples))
    band = (bands[0, -1] / bands[0, 100]).argmax()
    assert weights[0, -1, band] > 0.95
    assert weights[0, 80:110].mean() == pytest.approx(1 / (1 + np.e), abs=0.08)  # at 0 dB


def test_rcgcc_is_normalised_in_mean_and_scale():
    statics = extract_frames("rcgcc", synthesise_noise(6, pole=0.9))[100:, :20]
    assert abs(statics).max() <= 1 and abs(statics.mean(axis=0)).max() < 0.1
    assert statics.std(axis=0).min() > 0.1


def test_spcc_keeps_a_known_background_and_removes_a_transient():
    rng = np.random.default_rng(0)
    shapes = rng.uniform(0.5, 2, (2, spcc.RANK, 40))
    clips = [(rng.uniform(0.1, 1, (50, spcc.RANK)) @ shape) ** 3 for shape in shapes]
    fitted_parameters = spcc.fit_subspaces(clips, np.arange(2))
    expected = scipy.fft.dct(np.log(clips[1]), norm="ortho")[:, :20]
    np.testing.assert_allclose(spcc.compute_spcc(clips[1], fitted_parameters), expected, atol=0.01)

    whistled = clips[1] * np.where(np.arange(40) == 17, 30, 1)
    residual = np.log(spcc.project_bands(whistled, fitted_parameters["subspaces"]) / clips[1])
    assert residual[:, 17].mean() < 0.3 * np.log(30)
