import numpy as np
import pytest

from streamfuse.conventions import RATE_HZ
from streamfuse.detection.levels import LevelMeter
from streamfuse.detection.segmentation.segmenter import Segmenter
from streamfuse.detection.segmentation.settings import SegmenterSettings

# IEC 61672-1, table 3: the third-octave bands from 10 Hz to 6.3 kHz. Class 2 allows at least 1 dB.
A_WEIGHTING_DB = [
    *(-70.4, -63.4, -56.7, -50.5, -44.7, -39.4, -34.6, -30.2, -26.2, -22.5, -19.1, -16.1, -13.4),
    *(-10.9, -8.6, -6.6, -4.8, -3.2, -1.9, -0.8, 0.0, 0.6, 1.0, 1.2, 1.3, 1.2, 1.0, 0.5, -0.1),
]


def synthesise_tone(frequency_hz, duration_s):
    """At -20 dB full scale."""
    times_s = np.arange(round(duration_s * RATE_HZ)) / RATE_HZ
    return 0.1 * np.sqrt(2) * np.sin(2 * np.pi * frequency_hz * times_s)


def measure_levels(samples, block_samples=RATE_HZ):
    samples = np.atleast_2d(samples).astype(np.float32)
    segmenter = Segmenter(len(samples), SegmenterSettings())
    meter = LevelMeter(segmenter)
    for start in range(0, samples.shape[1], block_samples):
        list(segmenter.push(samples[:, start : start + block_samples]))
        meter.measure_pending()
    meter.measure_pending(last=True)
    return meter.pop_minutes()


def test_the_frequency_weighting_is_within_0_4_db_of_the_standard():
    for band, expected_db in enumerate(A_WEIGHTING_DB, -20):
        tone = synthesise_tone(1000 * 10 ** (band / 10), 8)
        tone[:RATE_HZ] *= np.hanning(2 * RATE_HZ)[:RATE_HZ]  # an abrupt onset is broadband
        (level,) = measure_levels(tone)
        assert level.max_db + 20 == pytest.approx(expected_db, abs=0.35), band
        assert level.leq_db + 20.35 == pytest.approx(expected_db, abs=0.35), band


@pytest.mark.parametrize(
    ("duration_s", "expected_db"), [(1.0, 0.0), (0.2, -1.0), (0.002, -18.0), (0.00025, -27.0)]
)
def test_a_toneburst_has_the_fast_response_of_the_standard_at_any_position(duration_s, expected_db):
    burst = synthesise_tone(4000, duration_s)
    steady_db = measure_levels(synthesise_tone(4000, 5))[0].max_db
    for start in range(64000 - 280, 64000 + 40, 29):  # across a frame and a chunk boundary
        samples = np.zeros(6 * RATE_HZ)
        samples[start : start + len(burst)] = burst
        assert measure_levels(samples)[0].max_db - steady_db == pytest.approx(expected_db, abs=0.3)


def test_levels_depend_on_neither_block_size_nor_dc_offset():
    noise = np.random.default_rng(0).normal(0, 1e-3, (2, 70 * RATE_HZ))
    noise[1, 30 * RATE_HZ :] *= 3
    expected = measure_levels(noise)
    assert [(level.start_s, level.duration_s) for level in expected] == [(0, 60), (60, 10)]
    assert measure_levels(noise, 3001) == measure_levels(noise + np.c_[[0.3, -0.2]]) == expected


def test_the_level_is_the_mean_power_of_the_microphones_that_have_a_signal():
    noise = np.random.default_rng(0).normal(0, 1e-2, (3, 10 * RATE_HZ))
    (single,), (room,) = measure_levels(noise[0]), measure_levels(noise * [[1], [0], [3]])
    assert room.leq_db - single.leq_db == pytest.approx(10 * np.log10(5), abs=0.2)
