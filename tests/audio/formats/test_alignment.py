import logging
from contextlib import closing

import numpy as np
import pytest
import soxr

import streamfuse
from streamfuse.audio.files import open_recording, read_clip
from streamfuse.audio.source import iterate_blocks
from streamfuse.conventions import RATE_HZ
from tests import sounds
from tests.runtime.conftest import STUB_MODEL
from tools.support import signals


def synthesise_room(length_s, seed=0):
    rng = np.random.default_rng(seed)
    onsets_s = np.cumsum(rng.uniform(4, 9, length_s // 4))
    played = [
        (
            onset_s,
            sounds.synthesise_sound(
                rng.choice(list(sounds.SOUND_SYNTHESISERS)), int(onset_s) + seed
            ),
        )
        for onset_s in onsets_s[onsets_s < length_s - 4]
    ]
    return sounds.simulate_room(length_s, *played, seed=seed)


def write_recorder_files(directory, samples, offset_s, ppm=0):
    """Two files, of which the second has each sound `offset_s` later, and a clock of its own."""
    shift = round(offset_s * RATE_HZ)
    second = soxr.resample(samples[1], RATE_HZ, RATE_HZ * (1 + ppm / 1e6))
    second = np.append(signals.synthesise_noise(max(0, offset_s), 1, 5), second[max(0, -shift) :])
    return [
        signals.write_audio(directory / f"{n}.wav", row)
        for n, row in enumerate([samples[0], second])
    ]


def read_samples(paths):
    with closing(open_recording(paths)) as source:
        return np.hstack([block.samples for block in iterate_blocks(source)])


@pytest.mark.parametrize("offset_s", [0.36, -0.36, 10, -10])
def test_a_late_or_early_recorder_adds_no_event(tmp_path, offset_s):
    def detect_onsets_s(offset_s):
        paths = write_recorder_files(tmp_path, synthesise_room(50), offset_s)
        return [e.onset for e in streamfuse.replay(paths, together=True, model=STUB_MODEL)]

    expected = detect_onsets_s(0)
    assert detect_onsets_s(offset_s) == pytest.approx(expected, abs=0.05) and len(expected) >= 6


def test_drift_is_taken_out_to_the_end(tmp_path):
    samples = synthesise_room(600)
    aligned = read_samples(write_recorder_files(tmp_path, samples, 2.5, ppm=-250))[1]
    for start_sample in 0, 570 * RATE_HZ:
        part = slice(start_sample, start_sample + 25 * RATE_HZ)
        spectra = np.fft.rfft([aligned[part], samples[1, part]])
        lag = np.fft.fftshift(np.fft.irfft(spectra[0] * spectra[1].conj())).argmax()
        assert abs(lag / RATE_HZ - 12.5) < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_files_in_step_or_of_other_sounds_are_left_as_they_are(tmp_path, caplog, seed):
    samples = np.array([synthesise_room(100)[0], synthesise_room(100, seed)[1]])
    paths = [signals.write_audio(tmp_path / f"{n}.wav", row) for n, row in enumerate(samples)]
    with caplog.at_level(logging.INFO):
        assert np.array_equal(read_samples(paths), np.vstack([read_clip(path) for path in paths]))
    assert ("too few sounds" in caplog.text) == (seed > 0)
