import json

import numpy as np
import pytest

import streamfuse
from streamfuse import StreamfuseError
from streamfuse.conventions import RATE_HZ
from streamfuse.datasets.clips import read_clips
from tests.commands import call_streamfuse
from tests.sounds import (
    SOUND_SYNTHESISERS,
    detect_events,
    load_clips,
    simulate_room,
    synthesise_sound,
    write_clip_set,
    write_synthetic_set,
)
from tools.support import signals
from tools.support.harness import run_streamfuse


def test_three_examples_a_class_give_the_same_model_on_any_workers(tmp_path):
    data = write_synthetic_set(tmp_path / "sounds")
    for workers in (0, 2):
        result = run_streamfuse(
            "train", data, "--out", tmp_path / f"{workers}.sfm", "--workers", workers
        )
        assert result.returncode == 0 and "fused" in result.stdout
    assert (tmp_path / "0.sfm").read_bytes() == (tmp_path / "2.sfm").read_bytes()
    model = streamfuse.load_model(tmp_path / "0.sfm")
    samples = simulate_room(
        16, *((3 + 4 * n, synthesise_sound(kind, 9)) for n, kind in enumerate(SOUND_SYNTHESISERS))
    )
    assert [event.label for event in detect_events(model, samples)] == list(SOUND_SYNTHESISERS)


def test_one_real_sound_against_unknown(tmp_path, shared):
    knocks = load_clips(shared, "office", "knock")
    others = [
        load_clips(shared, "office", label) for label in ("speech", "phone", "pageturn", "cough")
    ]
    unknown = [clip for clips in others for clip in clips[:2]]
    model = streamfuse.train(write_clip_set(tmp_path, {"knock": knocks[:5], "unknown": unknown}))
    assert {model.classify(clip).label for clip in knocks[-5:]} == {"knock"}
    assert {model.classify(clips[-1]).label for clips in others} == {"unknown"}


def test_the_spectral_recipe_takes_nothing_from_a_bundled_model(tmp_path):
    model = streamfuse.train(
        write_synthetic_set(tmp_path, 2, kinds=["beeps", "knocks"]), recipe="spectral"
    )
    assert not {"licence", "data"} & set(model.card)
    assert model.detector_graph is None


def test_steady_tones_and_clips_that_are_mostly_silence(tmp_path):
    tones = [0.3 * np.sin(np.arange(RATE_HZ) * step) for step in (0.3, 0.31, 0.33, 0.32)]
    ticks = [np.pad(synthesise_sound("knocks", seed)[:800], 2 * RATE_HZ) for seed in range(4)]
    model = streamfuse.train(write_clip_set(tmp_path, {"tone": tones[:3], "tick": ticks[:3]}))
    assert [model.classify(clip).label for clip in (tones[3], ticks[3])] == ["tone", "tick"]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({}, "only 'claps'"),
        ({"bell": [synthesise_sound("beeps")]}, "too few clips to learn 'bell'"),
        ({"hush": [np.zeros(RATE_HZ)] * 3}, "every clip of 'hush' is silent"),
    ],
)
def test_what_cannot_be_trained_is_refused_by_name(tmp_path, other, cause):
    write_clip_set(write_synthetic_set(tmp_path, kinds=["claps"]), other)
    with pytest.raises(StreamfuseError, match=cause):
        streamfuse.train(tmp_path)


def test_a_bad_file_is_named_and_the_rest_are_trained_and_classified(tmp_path):
    data, model = (
        write_synthetic_set(tmp_path / "sounds", kinds=["beeps", "knocks"]),
        tmp_path / "m.sfm",
    )
    (data / "beeps/broken.wav").write_text("not audio")
    trained = call_streamfuse("train", data, "--recipe", "spectral", "--out", model, "--workers", 0)
    classified = call_streamfuse("classify", data, "--model", model, "--format", "jsonl")
    for result in (trained, classified):
        assert result.returncode == 1
        assert "broken.wav" in result.stderr and "Traceback" not in result.stderr
    predictions = [json.loads(line) for line in classified.stdout.splitlines()]
    assert [prediction["label"] for prediction in predictions] == ["beeps"] * 3 + ["knocks"] * 3
    assert all(
        list(prediction) == ["file", "label", "score", "scores"] for prediction in predictions
    )


def test_a_model_trained_with_yamnet_names_the_file_it_needs(tmp_path, shared):
    yamnet_path, path = shared / "data/yamnet/yamnet.tflite", tmp_path / "m.sfm"
    data = write_synthetic_set(tmp_path / "sounds", kinds=["beeps", "claps"])
    streamfuse.save_model(streamfuse.train(data, recipe="spectral", pretrained=yamnet_path), path)
    prediction = streamfuse.load_model(path, yamnet_path).classify(synthesise_sound("claps", 9))
    assert prediction.label == "claps" and prediction.systems["yamnet"]["claps"] > 0.5
    with pytest.raises(StreamfuseError, match=r"needs the network YAMNet.*yamnet\.tflite"):
        streamfuse.load_model(path)
    with pytest.raises(StreamfuseError, match="not a TFLite network"):
        streamfuse.load_model(path, data / "claps/0.wav")


def test_unknown_in_any_letter_case_is_the_label_that_rejects(tmp_path):
    write_clip_set(
        write_synthetic_set(tmp_path, kinds=["claps"]),
        {"Unknown": [synthesise_sound("beeps"), synthesise_sound("knocks")]},
    )
    assert {clip.label for clip in read_clips(tmp_path)} == {"claps", "unknown"}


def test_a_bad_file_is_named_when_it_leaves_too_few_clips(tmp_path):
    write_clip_set(
        write_synthetic_set(tmp_path, kinds=["claps"]), {"bell": [synthesise_sound("beeps")]}
    )
    (tmp_path / "bell/broken.wav").write_text("not audio")
    result = call_streamfuse("train", tmp_path, "--out", tmp_path / "m.sfm", "--workers", 0)
    assert result.returncode == 1
    assert "too few clips" in result.stderr and "broken.wav" in result.stderr


def test_a_negative_number_of_workers_is_refused(tmp_path):
    with pytest.raises(StreamfuseError, match="0 or more"):
        streamfuse.train(write_synthetic_set(tmp_path), workers=-1)


def test_the_api_takes_a_model_or_its_path(tmp_path):
    model = streamfuse.train(
        write_synthetic_set(tmp_path / "sounds", kinds=["beeps", "claps"]), recipe="spectral"
    )
    path = tmp_path / "m.sfm"
    streamfuse.save_model(model, path)
    recording = signals.write_audio(
        tmp_path / "take.wav", simulate_room(7, (3, synthesise_sound("claps", 9)))
    )
    for model_or_path in (model, path):
        assert [event.label for event in streamfuse.replay(recording, model=model_or_path)] == [
            "claps"
        ]
        assert (
            streamfuse.classify(tmp_path / "sounds/beeps/0.wav", model=model_or_path).label
            == "beeps"
        )
    with pytest.raises(StreamfuseError, match="save_model"):
        next(streamfuse.monitor(model=model))
