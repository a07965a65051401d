"""`train --fine-tune` and `--from-scratch`, for a few steps each."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import streamfuse
from streamfuse.cli import build_app
from streamfuse.conventions import RATE_HZ
from streamfuse.errors import StreamfuseError
from streamfuse.model.detector.network import DetectorStream
from streamfuse.model.detector.spectrum import PowerSpectrumStream
from streamfuse.training.detector.recipe import SCRATCH_RECIPE, load_detector_recipe
from streamfuse.training.detector.synthesisers import SYNTHESISERS

RECIPE = """
copies = 1
[[systems]]
name = "heads"
classifier = "heads"
features = ["detector.embeddings:sample"]
options = { base = "starter", mixtures = 4, hidden_units = 8 }
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("detector"), np.random.default_rng(0)
    for label in ("beeps", "knocks"):
        (directory / "sounds" / label).mkdir(parents=True)
        for index in range(3):
            samples = SYNTHESISERS[label](rng)[:RATE_HZ]
            soundfile.write(directory / "sounds" / label / f"{index}.wav", samples, RATE_HZ)
    soundfile.write(directory / "room.wav", rng.normal(0, 0.01, 5 * RATE_HZ), RATE_HZ)
    (directory / "heads.toml").write_text(RECIPE)
    lines = ["steps = 3", "batch_size = 2", "mixture_s = 4.1", "bank_size = 16", "[negatives]"]
    lines += [f"{kind} = {{}}" for kind in load_detector_recipe(SCRATCH_RECIPE).negatives]
    (directory / "short.toml").write_text("\n".join(lines))
    return directory


def compute_outputs(graph, samples):
    return DetectorStream(graph).push(PowerSpectrumStream().push(samples))


def test_fine_tuning_changes_the_graph_and_keeps_its_speech_output(
    torch, shared, starter, directory, monkeypatch
):
    command = "train sounds --out own.sfm --recipe heads.toml --workers 0 --fine-tune"
    options = ["--detector-recipe", "short.toml", "--background", "room.wav"]
    monkeypatch.chdir(directory)
    CliRunner().invoke(build_app(["train"]), [*command.split(), *options], catch_exceptions=False)
    assert not list(directory.glob("*.checkpoint"))
    model = streamfuse.load_model(directory / "own.sfm")
    assert model.detector.labels == ["beeps", "knocks", "speech", "music"]
    assert model.detector_graph != starter.detector_graph
    speech = soundfile.read(shared / "data/speech/audio/103-1240-0000.ogg", dtype="float32")[0]
    logits = compute_outputs(model.detector_graph, speech).logits
    assert logits[:, model.detector.speech_output].max() > 2

    script = "import sys, streamfuse; list(streamfuse.replay('room.wav', model='own.sfm'))"
    script += "; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=directory, check=True)


def test_a_graph_from_scratch_keeps_the_streaming_contract(torch, directory):
    model = streamfuse.train(
        directory / "sounds",
        recipe=directory / "heads.toml",
        from_scratch=True,
        detector_recipe=directory / "short.toml",
    )
    assert model.detector.speech_output is None
    power = PowerSpectrumStream().push(SYNTHESISERS["beeps"](np.random.default_rng(1)))[:96]
    whole = DetectorStream(model.detector_graph).push(power)
    stream = DetectorStream(model.detector_graph)
    parts = [stream.push(part).embeddings for part in np.split(power, [4, 12, 36])]
    assert whole.logits.shape == (24, 2)
    assert whole.embeddings.min() >= 0
    np.testing.assert_allclose(np.concatenate(parts), whole.embeddings, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fine_tune": True, "from_scratch": True}, "not both"),
        ({"detector_recipe": "short.toml"}, "needs --fine-tune or --from-scratch"),
        ({"fine_tune": True, "detector_recipe": "missing.toml"}, "cannot read missing.toml"),
        ({"fine_tune": True, "recipe": "temko"}, "no frame detector to train"),
    ],
)
def test_options_that_cannot_work_are_refused(torch, directory, options, expected):
    with pytest.raises(StreamfuseError, match=expected):
        streamfuse.train(directory / "sounds", **options)


def test_without_pytorch_the_error_names_the_extra(directory, monkeypatch):
    monkeypatch.setattr("streamfuse.extras.find_spec", lambda name: None)
    with pytest.raises(StreamfuseError, match=r"pip install '\.\[train\]'"):
        streamfuse.train(directory / "sounds", fine_tune=True)
