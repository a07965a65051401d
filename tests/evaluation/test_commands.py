"""`evaluate` and `explain` as users run them, on real training and the real engine."""

import base64
import io
import json
import re
import stat

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from streamfuse.cli import build_app
from streamfuse.conventions import RATE_HZ
from streamfuse.datasets.clips import read_clips
from streamfuse.errors import StreamfuseError
from streamfuse.model.file import load_model, save_model
from streamfuse.training.augmentation.demo_room import synthesise_demo_room
from streamfuse.training.train import train

HTML_FILE_NAME = "<img src=x>.wav"


def run_command(*arguments):
    return CliRunner().invoke(build_app([arguments[0]]), [str(argument) for argument in arguments])


def run_for_json(*arguments):
    result = run_command(*arguments, "--format", "jsonl")
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    """Beeps and hisses, and one beep that is filed as a hiss."""
    directory, rng = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0)
    rows = ["path,label,fold"]
    for index in range(17):
        is_beep = index % 2 == 0
        tone = np.sin(2 * np.pi * rng.uniform(900, 1100) * np.arange(4000) / RATE_HZ)
        name = HTML_FILE_NAME if index == 16 else f"{index}.wav"
        noise = rng.normal(0, 0.003 if is_beep else 0.1, 4000)
        soundfile.write(directory / name, 0.3 * is_beep * tone + noise, RATE_HZ)
        rows.append(f"{name},{'beep' if is_beep and index < 16 else 'hiss'},{index // 2 % 2}")
    (directory / "clips.csv").write_text("\n".join(rows))
    return directory / "clips.csv"


@pytest.fixture(scope="module")
def types_model(sounds):
    save_model(train(read_clips(sounds)[:8], "temko-types"), sounds.with_name("types.sfm"))
    return sounds.with_name("types.sfm")


def test_cross_validation_reports_each_system_and_plays_the_worst_mistake(sounds, tmp_path):
    output_json = run_for_json(
        "evaluate", sounds, "--recipe", "temko", "--report", tmp_path, "--workers", 0
    )
    assert list(output_json["systems"]) == ["svm", "hmm_ffbe", "hmm_delta", "fused"]
    assert output_json["confusion"] == {"labels": ["beep", "hiss"], "counts": [[8, 0], [1, 8]]}
    assert output_json["systems"]["fused"] == pytest.approx(
        {"accuracy": 16 / 17, "recall": 17 / 18, "precision": 17 / 18}
    )
    page = (tmp_path / "index.html").read_text()
    assert stat.S_IMODE((tmp_path / "index.html").stat().st_mode) == 0o600
    assert "&lt;img src=x&gt;.wav" in page and "<img" not in page
    (encoded,) = re.findall(r'src="data:audio/flac;base64,([^"]*)"', page)
    played, _ = soundfile.read(io.BytesIO(base64.b64decode(encoded)))
    assert np.corrcoef(played, soundfile.read(sounds.with_name(HTML_FILE_NAME))[0])[0, 1] > 0.999


def test_a_model_is_tested_on_clips_alike_with_and_without_workers(sounds, types_model):
    output_json = run_for_json("evaluate", sounds, "--model", types_model, "--workers", 0)
    assert output_json["confusion"]["counts"] == [[8, 0], [1, 8]]
    assert run_for_json("evaluate", sounds, "--model", types_model, "--workers", 2) == output_json
    assert re.search(
        r"fused +0\.941",
        run_command("evaluate", sounds, "--model", types_model, "--workers", 0).stdout,
    )


def test_a_model_is_tested_on_recordings_and_a_bad_one_is_named(tmp_path):
    samples, events = synthesise_demo_room()
    for name, labels in (("labelled", events), ("quiet", [])):
        soundfile.write(tmp_path / f"{name}.wav", samples[0], RATE_HZ)
        lines = (f"{onset}\t{offset}\t{label.upper()}\n" for onset, offset, label in labels)
        (tmp_path / f"{name}.txt").write_text("".join(lines))
    (tmp_path / "broken.wav").write_text("no audio")
    (tmp_path / "broken.txt").touch()
    result = run_command(
        "evaluate", tmp_path, "--format", "jsonl", "--workers", 0, "--report", tmp_path
    )
    assert isinstance(result.exception, StreamfuseError) and "broken.wav" in str(result.exception)
    output_json = json.loads(result.stdout)["overall"]["events"]
    hits = round(output_json["recall"] * output_json["true"])
    assert (
        1 <= hits <= output_json["found"] / 2
    )  # the same sounds are false alarms in the second file
    hours = 2 * samples.shape[1] / RATE_HZ / 3600
    assert output_json["false_alarms_per_hour"] == pytest.approx(
        (output_json["found"] - hits) / hours
    )
    assert "<audio" in (tmp_path / "index.html").read_text()


def test_a_rooms_settings_apply_to_its_recordings(tmp_path):
    samples, events = synthesise_demo_room()
    recording, config = tmp_path / "room.wav", tmp_path / "home.toml"
    soundfile.write(recording, samples[0], RATE_HZ)
    recording.with_suffix(".txt").write_text("".join(f"{a}\t{b}\t{c}\n" for a, b, c in events))
    config.write_text('[rooms.hall]\nlabels = ["alarm"]\n[rooms.attic]\ncalibration = "none.json"')
    arguments = ["evaluate", recording, "--config", config, "--workers", 0]
    assert list(run_for_json(*arguments, "--room", "Hall")["labels"]) == ["alarm"]
    assert "none.json" in str(run_command(*arguments, "--room", "attic").exception)
    assert "choose one with --room" in str(run_command(*arguments).exception)
    assert "did you mean 'hall'" in str(run_command(*arguments, "--room", "hal").exception)
    config.write_text("[rooms.hall]")
    baseline_count = run_for_json(*arguments)["overall"]["events"]["found"]
    config.write_text("[rooms.hall.segmenter]\nthreshold_db = 60\n[rooms.hall]\nmin_score = 1.0")
    assert run_for_json(*arguments)["overall"]["events"]["found"] < baseline_count


def test_a_bad_clip_is_named_and_the_rest_are_scored(sounds, types_model, tmp_path):
    (tmp_path / "beep").mkdir()
    (tmp_path / "beep/broken.wav").write_text("no audio")
    result = run_command("evaluate", sounds, tmp_path, "--model", types_model, "--workers", 0)
    assert result.stdout.startswith("17 clips")
    assert isinstance(result.exception, StreamfuseError) and "broken.wav" in str(result.exception)


def test_a_cluster_gives_the_same_figures(sounds, types_model):
    from distributed import LocalCluster

    arguments = ["evaluate", sounds, "--model", types_model]
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        on_cluster = run_for_json(*arguments, "--scheduler", cluster.scheduler_address)
    assert on_cluster == run_for_json(*arguments, "--workers", 0)


def test_options_that_do_not_fit_are_refused(sounds, types_model):
    for arguments, message in [
        (["--model", types_model, "--recipe", "temko"], "not both"),
        (["--label", "beep"], "labelled recordings"),
        (["--recipe", "temco"], "did you mean 'temko'"),
    ]:
        assert message in str(run_command("evaluate", sounds, *arguments).exception)


def test_explain_gives_the_measures_indices_and_draws_them(types_model, tmp_path):
    output_json = run_for_json("explain", types_model, "--plot", tmp_path)
    assert output_json["card"]["clips"] == {"beep": 4, "hiss": 4}
    assert sum(row["importance"] for row in output_json["systems"].values()) == pytest.approx(1)
    assert output_json["interaction"]["zcr"]["pitch"] == output_json["interaction"]["pitch"]["zcr"]
    assert 0 < output_json["entropy"] <= 1
    for name in ("importance.png", "interaction.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def test_explain_shows_the_starter_by_default():
    starter, output = load_model(), run_command("explain").stdout
    assert all(
        argument in output for argument in [starter.id, *starter.labels, *starter.card, "Entropy"]
    )


def test_explain_weighs_the_starters_detector_with_its_other_systems(starter, tmp_path):
    output_json = run_for_json("explain", "--plot", tmp_path)
    assert list(output_json["systems"]) == [system.name for system in starter.systems]
    assert any("detector." in row["features"] for row in output_json["systems"].values())
    assert sum(row["importance"] for row in output_json["systems"].values()) == pytest.approx(1)
    assert output_json["card"]["licence"] == starter.card["licence"]
    assert (tmp_path / "importance.png").read_bytes().startswith(b"\x89PNG")
