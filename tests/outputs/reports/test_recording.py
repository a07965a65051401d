import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfuse.conventions import RATE_HZ
from streamfuse.errors import StreamfuseError
from streamfuse.outputs.reports.overview import Overview
from streamfuse.outputs.reports.recording import RecordingPlot, check_plot_path


def synthesise_beep_on_second_microphone():
    samples = np.random.default_rng(0).normal(0, 1e-3, (2, 4 * RATE_HZ)).astype(np.float32)
    samples[1, RATE_HZ : 2 * RATE_HZ] += 0.5 * np.sin(2 * np.pi * np.arange(RATE_HZ) / 8)
    return samples


def test_a_beep_shows_at_its_time_pitch_and_level():
    overview = Overview(20)
    overview.push(synthesise_beep_on_second_microphone() + 0.2)  # a DC offset is not sound
    power_db = overview.get_spectrogram_db()
    row, column = np.unravel_index(power_db.argmax(), power_db.shape)
    assert overview.get_frequencies_hz()[row] == 2000
    assert 1 <= overview.get_edges_s()[column] < 2
    assert power_db.max() == pytest.approx(-6, abs=0.1)
    assert overview.get_levels_db().max(1) == pytest.approx([-59.3, -9], abs=0.5)


@given(st.lists(st.integers(0, 4 * RATE_HZ), max_size=8))
def test_blocks_of_any_size_give_the_same_overview(boundaries):
    samples = synthesise_beep_on_second_microphone()
    whole, chunked = Overview(10), Overview(10)
    whole.push(samples)
    for block in np.split(samples, sorted(boundaries), axis=1):
        chunked.push(block)
    np.testing.assert_allclose(chunked.get_spectrogram_db(), whole.get_spectrogram_db(), atol=0.01)
    np.testing.assert_allclose(chunked.get_levels_db(), whole.get_levels_db(), atol=0.01)


def test_memory_stays_the_same_however_long_the_recording():
    plot, block = RecordingPlot("long"), synthesise_beep_on_second_microphone()
    plot.push(block)
    size = len(pickle.dumps(plot))
    for _ in range(100):
        plot.push(block)
    assert len(pickle.dumps(plot)) < size + 100


def test_the_plot_names_each_label_and_keeps_the_title_as_text(tmp_path):
    plot = RecordingPlot(r"$\oops$ <a>.wav")
    plot.push(synthesise_beep_on_second_microphone())
    plot.save(tmp_path / "room.SVG", [(1, 2, "alarm"), (3, 3.1, "alarm"), (0, 1, "咳")])
    texts = set(ElementTree.parse(tmp_path / "room.SVG").getroot().itertext())
    assert {r"$\oops$ <a>.wav", "alarm (2)", "咳 (1)", "microphone 2"} <= texts


@pytest.mark.parametrize("length", [0, 100, RATE_HZ])
def test_empty_and_silent_recordings_are_drawn(tmp_path, length):
    plot = RecordingPlot("silence")
    plot.push(np.zeros((1, length), np.float32))
    plot.save(tmp_path / "room.png", [])
    assert (tmp_path / "room.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "cause"), [("a.txt", r"\.png"), ("no/a.png", "no directory")])
def test_a_path_that_cannot_be_written_is_named(tmp_path, name, cause):
    with pytest.raises(StreamfuseError, match=cause):
        check_plot_path(tmp_path / name)
