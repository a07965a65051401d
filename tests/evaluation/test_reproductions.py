"""The papers' tools from end to end, on small synthetic sets in the format of the real ones."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter

from streamfuse.datasets.clips import read_clips
from streamfuse.evaluation.clips import evaluate_recipe
from streamfuse.training.train import encode_labels
from tools.reproductions import reproduce_park, reproduce_temko

ROOT = Path(__file__).parents[2]
RATE_HZ = 16_000


def run_tool(tool, *arguments):
    command = [sys.executable, "-m", tool.__name__, *map(str, arguments), "--workers", "0"]
    return subprocess.check_output(command, cwd=ROOT, encoding="utf-8")


@pytest.fixture(scope="module")
def tut(tmp_path_factory):
    """Two places, eight recordings of each, and two clips of every recording."""
    directory, rng = tmp_path_factory.mktemp("tut"), np.random.default_rng(0)
    (directory / "audio").mkdir()
    (directory / "evaluation_setup").mkdir()
    rows = []
    for number in range(32):
        label, pole = ("cafe/restaurant", -0.5) if number < 16 else ("car", 0.9)
        name = f"audio/a{number // 2:03}_{number % 2 * 30}_{number % 2 * 30 + 30}.wav"
        noise = lfilter([1], [1, -pole], rng.normal(0, 0.02, RATE_HZ // 2))
        soundfile.write(directory / name, noise, RATE_HZ)
        rows.append(f"{name}\t{label}\n")
    (directory / "meta.txt").write_text("".join(rows))
    (directory / "evaluation_setup/fold1_train.txt").write_text("".join(rows[8:24]))
    (directory / "evaluation_setup/fold1_evaluate.txt").write_text("".join(rows[:8] + rows[24:]))
    return directory


def test_a_tut_set_is_evaluated_on_its_own_split(tut):
    evaluation = evaluate_recipe(read_clips(tut), "scene")
    assert evaluation.confusion.tolist() == [[8, 0], [0, 8]]


def test_parks_protocol_trains_on_every_quarter_and_keeps_recordings_whole(tut):
    clips = read_clips(tut)
    splits = reproduce_park.split_as_in_paper(clips, encode_labels(clips)[1])
    assert len({tuple(training) for training, _ in splits}) == 28
    for training, test in splits:
        assert (len(training), len(test)) == (8, 24)
        assert not set(training // 2) & set(test // 2)


def test_parks_results_are_printed_beside_the_papers(tut, tmp_path):
    output = run_tool(reproduce_park, tut, "--mixtures", 2, "--out", tmp_path)
    assert "| PLP-GMM | 100.0 | 68.43 |" in output
    assert all(f"\n| {feature} | " in output for feature in reproduce_park.FEATURES)
    assert {path.name for path in tmp_path.iterdir()} == {"figure-3.png", "figure-4.png"}


def test_temkos_tables_are_printed_beside_the_papers(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for speaker in range(10):
        for index, label in enumerate(reproduce_temko.LABELS):
            tone = 0.3 * np.sin(0.25 * (index + 1) * np.arange(RATE_HZ // 8))
            name = f"{speaker}_{label}.wav"
            soundfile.write(tmp_path / name, tone + rng.normal(0, 0.01, len(tone)), RATE_HZ)
            rows.append(f"{name},{label}\n")
    (tmp_path / "clips.csv").write_text("".join(rows))
    output = run_tool(reproduce_temko, tmp_path / "clips.csv", "--splits", 1, "--out", tmp_path)
    assert "50 clips of 10 speakers" in output
    assert "| FI | 100.0±0.0 | 100.0±0.0 | 100.0±0.0 | 81.22±1.8 |" in output
    assert all(f"### Table {number}" in output for number in (2, 3, 4, 5))
    assert len(list(tmp_path.glob("figure-[456].png"))) == 3
