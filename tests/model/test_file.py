import io
import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfuse import StreamfuseError, load_config, load_model, save_model
from streamfuse.conventions import RATE_HZ
from streamfuse.defaults import get_taught_open_path
from streamfuse.model import file
from streamfuse.runtime.models import ModelWatch

STORED = Path(__file__).with_name("format_1.sfm")
TIME_S = np.arange(RATE_HZ) / RATE_HZ
# No random numbers: these must be the same in every release of NumPy.
SOUND = np.sin(2000 * TIME_S + 9000 * TIME_S**2) * np.exp(-20 * (TIME_S % 0.25))
SOUND += 0.01 * np.sin(np.arange(RATE_HZ) ** 2 / 7.3)


def rewrite_archive(path, transform, source=STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, transform(name, old.read(name)))
    return path


def test_a_model_of_format_1_still_gives_its_scores():
    """It uses every default feature and has a lesson. Changing a feature needs a new name."""
    expected = json.loads(STORED.with_suffix(".json").read_text())
    prediction = load_model(STORED).classify(SOUND)
    assert prediction.scores == pytest.approx(expected["scores"], abs=0.003)
    for name, scores in expected["systems"].items():
        assert prediction.systems[name] == pytest.approx(scores, abs=0.003)


def test_saving_and_loading_changes_nothing(tmp_path):
    save_model(load_model(STORED), tmp_path / "new" / "copy.sfm")
    assert load_model(tmp_path / "new/copy.sfm").classify(SOUND) == load_model(STORED).classify(
        SOUND
    )


def test_the_starter_is_small_and_states_its_terms(starter):
    assert file.STARTER.stat().st_size <= 15_000_000
    assert "non-commercial" in starter.card["licence"] and "accuracy" in starter.card
    assert len(starter.labels) == 24


def test_a_model_with_nan_leaves_the_old_file_alone(tmp_path):
    model, path = load_model(STORED), tmp_path / "model.sfm"
    save_model(model, path)
    before = path.read_bytes()
    broken = replace(model.decision, min_scores=np.array([np.nan]))
    with pytest.raises(StreamfuseError, match="NaN"):
        save_model(replace(model, decision=broken), path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE")
def test_a_process_that_is_killed_while_it_writes_leaves_no_file(tmp_path):
    script = (
        "import os, pathlib, sys; from streamfuse.disk import write_atomically;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "write_atomically(pathlib.Path(sys.argv[1]), b'content', sync=True)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "m.sfm"]).returncode == -9
    assert not list(tmp_path.iterdir())


def test_open_names_the_bundled_file_and_its_lessons_are_stored_apart(tmp_path):
    (tmp_path / "site.toml").write_text('model = "open"\n')
    watch = ModelWatch(load_config(tmp_path / "site.toml"))
    assert watch.load().id == load_model("open").id == load_model(file.OPEN).id
    assert watch.path == get_taught_open_path()


def test_another_kind_of_file_is_not_overwritten(tmp_path):
    (tmp_path / "take.wav").write_bytes(b"RIFF")
    with pytest.raises(StreamfuseError, match="not be overwritten"):
        save_model(load_model(STORED), tmp_path / "take.wav")


def test_a_newer_format_is_refused_by_name(tmp_path):
    path = rewrite_archive(
        tmp_path / "m", lambda _, data: data.replace(b'"version": 1', b'"version": 4')
    )
    with pytest.raises(StreamfuseError, match="format version 4"):
        load_model(path)


def test_a_pickle_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    pickled = io.BytesIO()
    np.save(pickled, np.array([Touch()]))
    path = rewrite_archive(
        tmp_path / "m", lambda n, data: pickled.getvalue() if "npy" in n else data
    )
    with pytest.raises(StreamfuseError, match="not numbers"):
        load_model(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("member", "damage", "cause"),
    [
        ("detector.onnx", lambda data: data[: len(data) // 2], "detector cannot be loaded"),
        ("detector.onnx", lambda data: b"", "detector cannot be loaded"),
        ("detector.onnx", lambda data: bytes(len(data)), "detector cannot be loaded"),
        (
            "model.json",
            lambda data: data.replace(b'"speech_output": ', b'"speech_output": 9'),
            "detector does not fit its labels",
        ),
    ],
    ids=["truncated", "empty", "zeroed", "output out of range"],
)
def test_a_damaged_detector_is_named(tmp_path, capfd, member, damage, cause):
    save_model(load_model(STORED.with_name("format_2.sfm")), intact := tmp_path / "intact.sfm")
    path = rewrite_archive(
        tmp_path / "home.sfm", lambda name, data: damage(data) if name == member else data, intact
    )
    with pytest.raises(StreamfuseError, match=rf"home\.sfm.*{cause}") as raised:
        load_model(path)
    assert "\n" not in str(raised.value) and capfd.readouterr() == ("", "")


def test_content_over_the_limit_is_refused_unread(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "m", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/b.npy", bytes(1_000_000))
    monkeypatch.setattr(file, "MAX_MODEL_BYTES", 100_000)
    with pytest.raises(StreamfuseError, match="size limit"):
        load_model(tmp_path / "m")


@pytest.fixture(scope="module", params=[1, 3], ids=["format 1", "format 3"])
def intact(request, tmp_path_factory):
    if request.param == 1:
        return STORED
    path = tmp_path_factory.mktemp("intact") / "m.sfm"
    save_model(load_model(STORED.with_name("format_2.sfm")), path)
    return path


@settings(max_examples=100)
@given(st.randoms(use_true_random=False), st.booleans())
def test_damage_gives_a_refusal_or_a_working_model(tmp_path_factory, intact, random, inside):
    def corrupt_bytes(data):
        index = random.randrange(len(data) if random.random() < 0.5 else min(len(data), 128))
        return (
            data[:index]
            + random.randbytes(random.randrange(3))
            + data[index + random.randrange(3) :]
        )

    path = tmp_path_factory.mktemp("fuzz") / "m"
    if inside:
        corrupted_member = random.choice(
            [*zipfile.ZipFile(intact).namelist(), *["model.json"] * 20]
        )
        rewrite_archive(
            path,
            lambda name, data: corrupt_bytes(data) if name == corrupted_member else data,
            intact,
        )
    else:
        path.write_bytes(corrupt_bytes(intact.read_bytes()))
    try:
        model = load_model(path)
    except StreamfuseError as error:
        assert str(path) in str(error)
    else:
        assert model.classify(SOUND).label in model.labels
